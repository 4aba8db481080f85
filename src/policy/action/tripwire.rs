//! The level at which waiting for a victim is no longer safe.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{LineKind, Signal};
use crate::policy::gauge::{Gauge, Mark};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tripwire {
    signal: Signal,
    kind: LineKind,
    headroom: i64,
    /// The first of an unbroken run of readings below it.
    below_ms: Option<i64>,
}

impl Tripwire {
    /// Three quarters of the way to the line.
    pub fn new(gauge: &Gauge, mark: &Mark) -> Self {
        let left = gauge.headroom(mark);
        // A floor has room below it for a late start. Past a hard line kubelet may evict at any moment.
        let slack = if mark.kind == LineKind::Hard && left > 0 { 0 } else { (2 * gauge.step()).min(mark.level / 4) };
        Self { signal: gauge.signal, kind: mark.kind, headroom: (left / 4).min(left - slack), below_ms: None }
    }

    pub fn is_for(&self, gauge: &Gauge, mark: &Mark) -> bool {
        (self.signal, self.kind) == (gauge.signal, mark.kind)
    }

    /// It takes two readings in a row.
    pub fn is_tripped(&mut self, gauges: &BTreeMap<Signal, Gauge>) -> bool {
        let gauge = &gauges[&self.signal];
        let below = gauge.mark(self.kind).is_some_and(|mark| gauge.headroom(mark) < self.headroom);
        self.below_ms = below.then(|| self.below_ms.unwrap_or(gauge.reading.at_ms));
        self.below_ms.is_some_and(|first_ms| first_ms < gauge.reading.at_ms)
    }
}

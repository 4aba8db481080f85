//! One signal against its lines: when it is time to act.

use serde::{Deserialize, Serialize};

use super::ledger::{Growth, Ledger};
use super::trend::{Trend, scale};
use crate::config::{Config, Floors};
use crate::model::{Line, LineKind, LineView, Reading, Resource, Signal, SignalView};

/// A reading this old says nothing about the present.
const STALE_MS: i64 = 15_000;
/// A soft line is met this long before its grace ends, which is what an eviction takes.
const SOFT_LEAD_MS: i64 = 5_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    pub signal: Signal,
    pub reading: Reading,
    pub trend: Trend,
    pub ledger: Ledger,
    /// Nearest first.
    pub marks: Vec<Mark>,
    /// When a line that is due was last put to a decision.
    pub weighed_ms: Option<i64>,
}

/// A line, at its level on this node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub kind: LineKind,
    pub level: i64,
    pub minimum_reclaim: i64,
    pub source: String,
    grace_ms: i64,
    /// What will give way by itself before the line matters.
    pub credit: i64,
    pub crossed_ms: Option<i64>,
    /// The first of an unbroken run of readings in which it was due.
    pub due_ms: Option<i64>,
}

impl Gauge {
    pub fn new(signal: Signal, reading: Reading) -> Self {
        let (trend, ledger) = Default::default();
        Self { signal, reading, trend, ledger, marks: Vec::new(), weighed_ms: None }
    }

    pub fn is_fresh(&self, now_ms: i64) -> bool {
        now_ms - self.reading.at_ms <= STALE_MS
    }

    /// The furthest from a line that the guard acts.
    pub fn max_margin(&self, config: &Config) -> i64 {
        (self.reading.capacity as f64 * config.timing.max_margin_percent / 100.0) as i64
    }

    /// The smallest change that is not noise: 0.5% of capacity.
    pub fn step(&self) -> i64 {
        (self.reading.capacity / 200).max(1)
    }

    /// The smallest amount that is worth a pod. A step of a large node can be more than its whole floor.
    pub fn least(&self) -> i64 {
        self.marks.iter().map(|mark| mark.level / 8).fold(self.step() / 2, i64::min).max(1)
    }

    pub fn growth(&self) -> Option<Growth> {
        self.ledger.growth(self.step(), self.least() / 4 + 1)
    }

    /// What may be used up while a pod stops. The fall over the whole lead bounds it too, so a spike counts for no
    /// more than its size.
    pub fn margin(&self, config: &Config) -> i64 {
        let lead_ms = config.timing.lead.as_millis() as i64;
        let forecast = scale(self.trend.falling_per_s(), lead_ms, 1_000);
        forecast.min(self.trend.fall_within(lead_ms)).min(self.max_margin(config))
    }

    pub fn headroom(&self, mark: &Mark) -> i64 {
        self.reading.available + mark.credit - mark.level
    }

    pub fn mark(&self, kind: LineKind) -> Option<&Mark> {
        self.marks.iter().find(|mark| mark.kind == kind)
    }

    /// A line that two readings in a row have found due. A hard line or a floor comes before a soft one.
    pub fn due(&self) -> Option<&Mark> {
        let confirmed = self.marks.iter().filter(|mark| mark.due_ms.is_some_and(|ms| ms < self.reading.at_ms));
        confirmed.min_by_key(|mark| mark.kind == LineKind::Soft)
    }

    pub fn reached_in_ms(&self, headroom: i64) -> Option<i64> {
        let rate = self.trend.falling_per_s();
        (rate > 0).then(|| scale(headroom.max(0), 1_000, rate))
    }

    /// Sets the lines in force. One that stays where it was keeps its clocks.
    pub fn set_lines(&mut self, kubelet: &[Line], floors: Option<&Floors>) {
        let capacity = self.reading.capacity;
        let mark = |kind, level, source: &str| {
            let old = self.mark(kind).filter(|old| old.level == level);
            let (crossed_ms, due_ms) = old.map_or((None, None), |old| (old.crossed_ms, old.due_ms));
            Mark { kind, level, minimum_reclaim: 0, source: source.into(), grace_ms: 0, credit: 0, crossed_ms, due_ms }
        };
        let kubelet = kubelet.iter().filter(|line| line.signal == self.signal).map(|line| Mark {
            minimum_reclaim: line.minimum_reclaim.as_ref().map_or(0, |amount| amount.of(capacity)),
            grace_ms: line.grace_ms,
            ..mark(line.kind, line.level.of(capacity), &line.source)
        });
        let floor = floors.map(|floors| floor(self.signal.resource(), capacity, floors));
        let floor = floor.map(|(level, source)| mark(LineKind::Floor, level, source));
        let mut marks: Vec<_> = kubelet.chain(floor).filter(|mark| mark.level > 0).collect();
        marks.sort_by_key(|mark| -mark.level);
        self.marks = marks;
    }

    /// Runs the lines' clocks on to the present reading.
    pub fn judge(&mut self, config: &Config) {
        let margin = self.margin(config);
        let Reading { at_ms, available, .. } = self.reading;
        for mark in &mut self.marks {
            mark.crossed_ms = (available < mark.level).then(|| mark.crossed_ms.unwrap_or(at_ms));
            let headroom = available + mark.credit - mark.level;
            let due = if mark.kind == LineKind::Soft && mark.grace_ms > 0 {
                let patience_ms = (mark.grace_ms - SOFT_LEAD_MS).max(mark.grace_ms / 2);
                headroom < 0 && mark.crossed_ms.is_some_and(|crossed_ms| at_ms - crossed_ms >= patience_ms)
            } else {
                headroom < margin
            };
            mark.due_ms = due.then(|| mark.due_ms.unwrap_or(at_ms));
        }
    }

    pub fn view(&self) -> SignalView {
        let line = |mark: &Mark| {
            let headroom = self.reading.available - mark.level;
            let reached_in_ms = self.reached_in_ms(headroom);
            LineView { kind: mark.kind, level: mark.level, source: mark.source.clone(), headroom, reached_in_ms }
        };
        SignalView {
            signal: self.signal,
            available: self.reading.available,
            capacity: self.reading.capacity,
            falling_per_s: self.trend.falling_per_s(),
            lines: self.marks.iter().map(line).collect(),
        }
    }
}

/// The guard's own line and its source. Defaults grow with the node only so far: 2% of 512 GiB is no emergency.
fn floor(resource: Resource, capacity: i64, floors: &Floors) -> (i64, &'static str) {
    let (configured, key, default) = match resource {
        // A small node thrashes below about 100 MiB, which is the mapped code of kubelet and the runtime.
        Resource::Memory => (&floors.memory, "floors.memory", ((96 << 20) + capacity / 100).min(2 << 30)),
        Resource::Disk => (&floors.disk, "floors.disk", (capacity / 50).min(2 << 30)),
        Resource::Inodes => (&floors.inodes, "floors.inodes", (capacity / 50).min(50_000)),
        Resource::Pids => (&floors.pids, "floors.pids", (capacity / 20).min(2_000)),
    };
    configured.as_ref().map_or((default, "the guard's default"), |amount| (amount.of(capacity), key))
}

//! The room that an action has above one threshold, and what each part of it calls for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{HoldKind, LineKind, NodeState, PodId, Resource, Signal};
use crate::policy::attribution::Growth;
use crate::policy::holds::{Hold, HoldSet};
use crate::policy::scale;
use crate::policy::thresholds::{Breach, SignalState};
use crate::policy::tuning::*;

/// From the mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    None,
    /// There is no room left for a victim to go on growing in.
    KillLevel,
    /// The level that must not be crossed has been.
    PastLimit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KillLevel {
    pub signal: Signal,
    pub kind: LineKind,
    /// The pods that may be held for it.
    pub growers: BTreeMap<PodId, Growth>,
    limit: i64,
    /// Above the limit, when the action began.
    room: i64,
    /// How fast the signal was falling then.
    demand_per_s: i64,
    /// For later restarts.
    kept_back: i64,
    /// The time of the last reading; what it and the one before left above the limit.
    read_ms: i64,
    left: [i64; 2],
}

impl KillLevel {
    pub fn new(breach: &Breach) -> Self {
        let (available, kind) = (breach.state.available(breach.threshold), breach.threshold.kind);
        // A floor leaves some room even after a late start. Past a hard threshold kubelet may evict at any moment.
        let latest = if kind == LineKind::Floor { scale(available, FLOOR_TOLERATED_PERCENT, 100) } else { i64::MAX };
        let limit = breach.threshold.limit().min(latest);
        let (room, read_ms) = (available - limit, breach.state.reading.at_ms);
        Self {
            signal: breach.signal(),
            kind,
            growers: BTreeMap::new(),
            limit,
            room,
            demand_per_s: breach.state.demand_per_s(),
            kept_back: 0,
            read_ms,
            left: [room; 2],
        }
    }

    pub fn record(&mut self, state: &SignalState) {
        if state.reading.at_ms > self.read_ms {
            let left =
                state.threshold(self.kind).map_or(i64::MAX / 2, |it| state.available(it) - self.limit - self.kept_back);
            (self.read_ms, self.left) = (state.reading.at_ms, [left, self.left[0]]);
        }
    }

    /// Starts again with a part of what is left, for a writer whose files will still be there when it has been stopped.
    pub fn ration(&mut self) {
        let left = self.left[0] + self.kept_back;
        self.room = left / RATION_PARTS;
        (self.kept_back, self.left) = (left - self.room, [self.room; 2]);
    }

    fn part(&self, percent: i64) -> i64 {
        scale(self.room, percent, 100).max(0)
    }

    /// A fast pod takes more before a kill has stopped it. Its own rate is an average over readings that may be far
    /// apart, so it counts as no slower than its share of the signal's.
    fn left_at_kill(&self) -> i64 {
        let per_s = self.growers.values().map(|growth| growth.per_s).max();
        let per_s = per_s.map_or(0, |own| own.max(self.demand_per_s / self.growers.len() as i64));
        scale(per_s, KILL_AHEAD_MS, 1_000).clamp(self.part(KILL_AT_ROOM_PERCENT), self.part(FREEZE_AT_ROOM_PERCENT))
    }

    /// One reading may be a glitch, so it takes two in a row, or one after another that called for a freeze.
    pub fn urgency(&self) -> Urgency {
        match self.left[0].max(self.left[1]) {
            ..0 => Urgency::PastLimit,
            left if left < self.left_at_kill() => Urgency::KillLevel,
            left if left < self.part(FREEZE_AT_ROOM_PERCENT) && self.left[0] < self.left_at_kill() => {
                Urgency::KillLevel
            }
            _ => Urgency::None,
        }
    }

    /// Adds the holds that it takes to make the room last this long.
    pub fn add_holds(&self, holds: &mut HoldSet, node: &NodeState, state: &SignalState, for_ms: i64) {
        let (resource, spare) = (state.resource(), self.left[0] - self.left_at_kill());
        let lasts = |ms| scale(state.demand_per_s(), ms, 1_000) < spare;
        let is_low = self.left[0] < self.part(FREEZE_AT_ROOM_PERCENT);
        let (throttles, freezes) = (is_low || !lasts(for_ms), is_low || !lasts(FREEZE_AHEAD_MS));
        let kinds = match resource {
            Resource::Memory => [throttles.then_some(HoldKind::MemoryHigh), freezes.then_some(HoldKind::Freeze)],
            Resource::Pids => [throttles.then_some(HoldKind::PidsMax), None],
            Resource::Disk | Resource::Inodes => [None, freezes.then_some(HoldKind::Freeze)],
        };
        // Half is kept back, since a pod with many threads gains more than this reckons with.
        let allowance = spare / 2 / self.growers.len().max(1) as i64;
        for (pod, &growth) in &self.growers {
            for kind in kinds.into_iter().flatten() {
                let memory = node.memory(pod).filter(|_| kind == HoldKind::MemoryHigh);
                let high_bytes = memory.map(|it| memory_high(it.working_set + it.inactive_cache, allowance, for_ms));
                holds.entry(pod.clone()).or_default().entry(kind).or_insert(Hold {
                    resource,
                    growth: Some(growth),
                    high_bytes,
                });
            }
        }
    }
}

/// The `memory.high` under which a thread gains no more than its allowance in this time. The kernel slows a pod by how
/// far over it is, so the value is below the pod's usage.
fn memory_high(usage_bytes: i64, allowance_bytes: i64, for_ms: i64) -> i64 {
    let per_s = allowance_bytes.max(1) as f64 * 1e3 / for_ms as f64;
    let excess = (THROTTLE_BYTES_PER_S / per_s).sqrt().clamp(THROTTLE_EXCESS.0, THROTTLE_EXCESS.1);
    (usage_bytes as f64 / (1.0 + excess)) as i64
}

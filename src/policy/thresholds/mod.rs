//! The first stage: from a signal's readings to which threshold is breached, and how soon.

mod breach;
mod credit;
#[cfg(test)]
mod tests;
mod trend;

use serde::{Deserialize, Serialize};

pub use self::breach::{Breach, Nearness};
pub use self::credit::Credits;
use self::trend::Trend;
use super::scale;
use super::tuning::*;
use crate::config::{Floors, Timing};
use crate::model::{Line, LineKind, LineView, Reading, Resource, Signal, SignalView};

/// One signal against its thresholds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignalState {
    pub signal: Signal,
    pub reading: Reading,
    trend: Trend,
    falling_per_s: i64,
    /// How fast the pods that are held would take it if they were let go.
    held_per_s: i64,
    /// It is being taken by a pod that writes to a local volume.
    pub has_local_writer: bool,
    /// Highest first.
    pub thresholds: Vec<ActiveThreshold>,
}

/// A threshold, at its level on this node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActiveThreshold {
    pub kind: LineKind,
    pub level: i64,
    pub minimum_reclaim: i64,
    pub source: String,
    grace_ms: i64,
    /// What will give way by itself before the threshold matters.
    credit: i64,
    /// The level at which it is due.
    due_level: i64,
    /// Each is the first of an unbroken run of readings that found it so.
    pub crossed_ms: Option<i64>,
    pub watched_ms: Option<i64>,
    early_ms: Option<i64>,
    near_ms: Option<i64>,
    pub due_ms: Option<i64>,
}

impl ActiveThreshold {
    /// The level that must not be crossed. Kubelet may evict at any moment under its own; a floor has room beneath it.
    pub fn limit(&self) -> i64 {
        if self.kind == LineKind::Floor { scale(self.level, FLOOR_KEPT_PERCENT, 100) } else { self.level }
    }

    /// The lowest level at which the node can be left to rest.
    fn tolerated(&self) -> i64 {
        if self.kind == LineKind::Floor { scale(self.level, FLOOR_TOLERATED_PERCENT, 100) } else { self.level }
    }
}

impl SignalState {
    pub fn new(signal: Signal, reading: Reading) -> Self {
        Self {
            signal,
            reading,
            trend: Trend::default(),
            falling_per_s: 0,
            held_per_s: 0,
            has_local_writer: false,
            thresholds: Vec::new(),
        }
    }

    pub fn resource(&self) -> Resource {
        self.signal.resource()
    }

    pub fn is_fresh(&self, now_ms: i64) -> bool {
        now_ms - self.reading.at_ms <= STALE_MS
    }

    pub fn share(&self, ppm: i64) -> i64 {
        scale(self.reading.capacity, ppm, 1_000_000)
    }

    pub fn step(&self) -> i64 {
        self.share(STEP_PPM).max(1)
    }

    /// The least growth that is more than drift.
    pub fn material(&self) -> i64 {
        self.material_part(1)
    }

    /// A part of that, but never just a few MiB.
    pub fn material_part(&self, parts: i64) -> i64 {
        let least = if matches!(self.resource(), Resource::Memory | Resource::Disk) { MATERIAL_BYTES } else { 1 };
        (self.material_share() / parts).max(least)
    }

    /// The least that a growing pod must use for its removal to be of any help.
    pub fn least_victim(&self) -> i64 {
        self.material_share() / LAST_MOMENT_PARTS
    }

    fn material_share(&self) -> i64 {
        let highest = self.thresholds.first().map_or(i64::MAX, |threshold| threshold.level);
        self.share(MATERIAL_PPM).min(highest / MATERIAL_PARTS_OF_THRESHOLD)
    }

    pub fn falling_per_s(&self) -> i64 {
        self.falling_per_s
    }

    pub fn fall_within(&self, span_ms: i64) -> i64 {
        self.trend.fall_within(span_ms)
    }

    /// How fast it would fall with no pod held.
    pub fn demand_per_s(&self) -> i64 {
        self.falling_per_s().max(self.held_per_s)
    }

    /// The reading, and what will give way by itself before this threshold matters.
    pub fn available(&self, threshold: &ActiveThreshold) -> i64 {
        self.reading.available + threshold.credit
    }

    pub fn headroom(&self, threshold: &ActiveThreshold) -> i64 {
        self.available(threshold) - threshold.level
    }

    pub fn threshold(&self, kind: LineKind) -> Option<&ActiveThreshold> {
        self.thresholds.iter().find(|threshold| threshold.kind == kind)
    }

    /// The part of its floor that is never given up. With no floor, it is that of the default one.
    pub fn never_used(&self) -> i64 {
        let default = || floor(self.resource(), self.reading.capacity, &Floors::default()).0;
        scale(self.threshold(LineKind::Floor).map_or_else(default, |floor| floor.level), FLOOR_KEPT_PERCENT, 100)
    }

    /// How long the signal takes to fall this far at its present rate, if it is falling.
    pub fn falls_in_ms(&self, distance: i64) -> Option<i64> {
        let rate = self.falling_per_s();
        (rate > 0).then(|| scale(distance.max(0), 1_000, rate))
    }

    /// How far the signal is from where this threshold comes due.
    pub fn until_due(&self, threshold: &ActiveThreshold) -> i64 {
        self.available(threshold) - threshold.due_level
    }

    /// Sets the thresholds in force. One that stays about where it was keeps its clocks.
    pub fn set_thresholds(&mut self, kubelet: &[Line], floors: Option<&Floors>) {
        let capacity = self.reading.capacity;
        let threshold = |kind, level: i64, source: &str, grace_ms, minimum_reclaim| {
            let old = self.threshold(kind).filter(|old| old.level.abs_diff(level) < self.step() as u64);
            let [crossed_ms, watched_ms, early_ms, near_ms, due_ms] =
                old.map_or([None; 5], |old| [old.crossed_ms, old.watched_ms, old.early_ms, old.near_ms, old.due_ms]);
            let (source, credit, due_level) = (source.into(), 0, level);
            ActiveThreshold {
                kind,
                level,
                minimum_reclaim,
                source,
                grace_ms,
                credit,
                due_level,
                crossed_ms,
                watched_ms,
                early_ms,
                near_ms,
                due_ms,
            }
        };
        let kubelet = kubelet.iter().filter(|line| line.signal == self.signal).map(|line| {
            let minimum_reclaim = line.minimum_reclaim.as_ref().map_or(0, |amount| amount.of(capacity));
            threshold(line.kind, line.level.of(capacity), &line.source, line.grace_ms, minimum_reclaim)
        });
        let floor = floors.map(|floors| floor(self.resource(), capacity, floors));
        let floor = floor.map(|(level, source)| threshold(LineKind::Floor, level, source, 0, 0));
        let mut thresholds: Vec<_> = kubelet.chain(floor).filter(|threshold| threshold.level > 0).collect();
        thresholds.sort_by_key(|threshold| -threshold.level);
        self.thresholds = thresholds;
    }

    pub fn record(&mut self, reading: Reading, held_per_s: i64) {
        (self.reading, self.held_per_s) = (reading, held_per_s);
        self.trend.record(reading.at_ms, reading.available);
        self.falling_per_s = self.trend.falling_per_s();
    }

    /// What the signal will lose in this time. Its fall over as long bounds that, so a spike counts for no more than
    /// its size.
    fn forecast(&self, ahead_ms: i64) -> i64 {
        scale(self.falling_per_s(), ahead_ms, 1_000).min(self.trend.fall_within(ahead_ms))
    }

    /// As late as a hold can still keep the signal above the limit, and for a floor no sooner than the floor itself.
    fn due_level(&self, threshold: &ActiveThreshold, max_margin: i64, thrashing: bool) -> i64 {
        let reaction_ms = if self.has_local_writer { LOCAL_REACTION_MS } else { REACTION_MS };
        // The rate is an average, which is too low just after a burst has begun.
        let reaction = scale(self.demand_per_s(), reaction_ms, 1_000).max(self.trend.fall_within(REACTION_MS));
        let max_margin = max_margin.min(self.share(GREATEST_MARGIN_PPM));
        let limit = threshold.limit();
        if threshold.kind != LineKind::Floor {
            let least_bytes = if self.resource() == Resource::Memory { LEAST_MARGIN_BYTES } else { 0 };
            return limit + reaction.max(self.share(LEAST_MARGIN_PPM)).max(least_bytes).min(max_margin);
        }
        let slow = if thrashing { threshold.level } else { limit + scale(self.demand_per_s(), SLOW_MS, 1_000) };
        slow.clamp(threshold.tolerated(), threshold.level).max(limit + reaction.min(max_margin))
    }

    /// Runs the thresholds' clocks on to the present reading.
    pub fn judge(&mut self, timing: &Timing, thrashing: bool) {
        let lead_ms = timing.lead.as_millis() as i64;
        let max_margin = if lead_ms == 0 { 0 } else { self.share((timing.max_margin_percent * 1e4) as i64) };
        let early_margin = self.forecast(lead_ms).min(max_margin);
        let near_margin = self.share(GREATEST_MARGIN_PPM);
        let watch_margin = self.forecast(WATCH_MS).min(self.share(WATCH_PPM));
        let Reading { at_ms, available: read, .. } = self.reading;
        let run = |since_ms: &mut Option<i64>, holds: bool| *since_ms = holds.then(|| since_ms.unwrap_or(at_ms));
        for index in 0..self.thresholds.len() {
            let due_level = self.due_level(&self.thresholds[index], max_margin, thrashing);
            let threshold = &mut self.thresholds[index];
            let available = read + threshold.credit;
            run(&mut threshold.crossed_ms, read < threshold.level);
            let (is_due, is_early) = if threshold.kind == LineKind::Soft && threshold.grace_ms > 0 {
                let patience_ms = (threshold.grace_ms - SOFT_LEAD_MS).max(threshold.grace_ms / 2);
                (available < threshold.level && threshold.crossed_ms.is_some_and(|ms| at_ms - ms >= patience_ms), false)
            } else {
                (available < due_level, threshold.kind != LineKind::Floor && available < threshold.level + early_margin)
            };
            threshold.due_level = due_level;
            run(&mut threshold.due_ms, is_due);
            run(&mut threshold.near_ms, is_due || (is_early && available < threshold.level + near_margin));
            run(&mut threshold.early_ms, is_due || is_early);
            run(&mut threshold.watched_ms, is_due || is_early || available < threshold.level + watch_margin);
        }
    }

    /// The nearest threshold that two readings in a row agree on. A hard one or a floor comes before a soft one.
    pub fn breach(&self) -> Option<Breach<'_>> {
        let is_confirmed = |since_ms: Option<i64>| since_ms.is_some_and(|ms| ms < self.reading.at_ms);
        let breaches = self.thresholds.iter().filter_map(|threshold| {
            let clocks = [
                (threshold.due_ms, Nearness::Due),
                (threshold.near_ms, Nearness::Near),
                (threshold.early_ms, Nearness::Early),
                (threshold.watched_ms, Nearness::Watched),
            ];
            let (_, nearness) = clocks.into_iter().find(|&(since_ms, _)| is_confirmed(since_ms))?;
            Some(Breach { state: self, threshold, nearness })
        });
        breaches.min_by_key(|breach| (std::cmp::Reverse(breach.nearness), breach.is_soft(), breach.room()))
    }

    pub fn view(&self) -> SignalView {
        let line = |threshold: &ActiveThreshold| {
            let ActiveThreshold { kind, level, .. } = *threshold;
            let headroom = self.reading.available - level;
            LineView {
                kind,
                level,
                source: threshold.source.clone(),
                headroom,
                reached_in_ms: self.falls_in_ms(headroom),
            }
        };
        SignalView {
            signal: self.signal,
            available: self.reading.available,
            capacity: self.reading.capacity,
            falling_per_s: self.falling_per_s(),
            lines: self.thresholds.iter().map(line).collect(),
        }
    }
}

/// The guard's own threshold and its source.
pub fn floor(resource: Resource, capacity: i64, floors: &Floors) -> (i64, &'static str) {
    let (configured, key, base, (percent, most)) = match resource {
        Resource::Memory => (&floors.memory, "floors.memory", MEMORY_FLOOR_BASE_BYTES, MEMORY_FLOOR),
        Resource::Disk => (&floors.disk, "floors.disk", 0, DISK_FLOOR),
        Resource::Inodes => (&floors.inodes, "floors.inodes", 0, INODES_FLOOR),
        Resource::Pids => (&floors.pids, "floors.pids", 0, PIDS_FLOOR),
    };
    let default = (base + scale(capacity, percent, 100)).min(most);
    match configured.as_ref().map(|amount| amount.of(capacity)) {
        // Such a floor would always be breached, and every pod that grows would be stopped.
        Some(level) if level >= capacity => {
            (default, "the guard's default, since the configured floor is above capacity")
        }
        Some(level) => (level, key),
        None => (default, "the guard's default"),
    }
}

//! Who took what a signal has lost.
//!
//! Growth is measured over a distance and not over a time: since the signal last stood a set amount higher. That is
//! the last 100 ms of a burst and the last day of a slow leak, with no window to tune.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::trend::scale;
use crate::model::PodId;

/// Growth is shared out over this many steps.
const STEPS_BACK: i64 = 4;
/// The shortest time over which a pod's present rate is taken.
const PRESENT_MS: i64 = 500;

/// A pod's part in one signal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// As the signal counts it.
    pub counted: i64,
    /// Without page cache, which is no reason to remove a pod.
    pub real: i64,
    /// The part that is under a limit of the pod's own.
    pub limited: i64,
}

/// `None` is a pod that was there but could not be read.
pub type Holdings = BTreeMap<PodId, Option<Holding>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub at_ms: i64,
    pub level: i64,
    pub pods: Arc<Holdings>,
    /// The last figures of the pods that could not be read. Later growth is measured from these, or one missed
    /// reading would put a pod's growth down to the host.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    last_known: BTreeMap<PodId, Holding>,
}

impl Checkpoint {
    pub fn new(at_ms: i64, level: i64, pods: Holdings) -> Self {
        Self { at_ms, level, pods: Arc::new(pods), last_known: BTreeMap::new() }
    }

    fn known(&self, pod: &PodId) -> Option<Holding> {
        self.pods.get(pod).map_or(Some(Holding::default()), |read| read.or(self.last_known.get(pod).copied()))
    }

    /// A pod that had never been read is taken to have stood where it is first seen.
    fn learn_from(&mut self, later: &Self) {
        for (pod, _) in self.pods.iter().filter(|(_, read)| read.is_none()) {
            if let Some(&Some(first)) = later.pods.get(pod) {
                self.last_known.entry(pod.clone()).or_insert(first);
            }
        }
    }

    /// How much more the pod holds than it did at `earlier`. A pod that is new since then started from nothing.
    fn gain(&self, pod: &PodId, earlier: &Self) -> Option<Holding> {
        let now = (*self.pods.get(pod)?)?;
        let then = earlier.known(pod)?;
        Some(Holding {
            counted: now.counted - then.counted,
            real: now.real - then.real,
            limited: now.limited - then.limited,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The latest checkpoint at each step above the present level, highest first, and last the present one.
    steps: Vec<Checkpoint>,
    /// Where it stood highest, which serves until it has fallen a whole step.
    peak: Option<Checkpoint>,
    /// When the signal came to its present step.
    arrived_ms: i64,
    /// Two checkpoints that take turns, so that one is always a little old.
    older: Option<Checkpoint>,
    newer: Option<Checkpoint>,
}

/// How a fall is shared out.
#[derive(Debug)]
pub struct Growth {
    /// The fall, or all pods' gains if others' losses hid some.
    pub total: i64,
    pub span_ms: i64,
    /// The size and the length of the last step.
    pub last_step: (i64, i64),
    /// The pods that gained.
    pub pods: BTreeMap<PodId, Gain>,
}

#[derive(Clone, Copy, Debug)]
pub struct Gain {
    pub amount: Holding,
    /// It had a part in the last step too, so it has not stopped and left the rest to another.
    pub ongoing: bool,
    pub present_per_s: i64,
}

impl Ledger {
    pub fn record(&mut self, mut checkpoint: Checkpoint, step: i64) {
        let unread = checkpoint.pods.iter().filter(|(_, read)| read.is_none());
        checkpoint.last_known = unread.filter_map(|(pod, _)| Some((pod.clone(), self.latest()?.known(pod)?))).collect();
        for earlier in self.steps.iter_mut().chain(&mut self.peak).chain(&mut self.older).chain(&mut self.newer) {
            earlier.learn_from(&checkpoint);
        }
        let step_of = |checkpoint: &Checkpoint| checkpoint.level.div_euclid(step);
        if self.latest().map(step_of) != Some(step_of(&checkpoint)) {
            self.arrived_ms = checkpoint.at_ms;
        }
        if self.newer.as_ref().is_none_or(|newer| checkpoint.at_ms - newer.at_ms >= PRESENT_MS) {
            self.older = self.newer.replace(checkpoint.clone());
        }
        if self.peak.as_ref().is_none_or(|peak| checkpoint.level >= peak.level) {
            self.peak = Some(checkpoint.clone());
        }
        self.steps.retain(|kept| step_of(kept) > step_of(&checkpoint));
        // One step more than is looked back, because noise lifts the level again.
        let far = self.steps.iter().rposition(|kept| kept.level - checkpoint.level >= (STEPS_BACK + 1) * step);
        self.steps.drain(..far.unwrap_or(0));
        self.steps.push(checkpoint);
    }

    pub fn latest(&self) -> Option<&Checkpoint> {
        self.steps.last()
    }

    fn above(&self, distance: i64) -> Option<&Checkpoint> {
        let level = self.latest()?.level;
        self.steps.iter().rfind(|checkpoint| checkpoint.level - level >= distance)
    }

    /// Whether the signal has just come down in one leap, so that it is not yet known who is still growing.
    pub fn has_just_leapt(&self, step: i64, now_ms: i64) -> bool {
        let leap = self.above(step).zip(self.latest()).map_or(0, |(near, latest)| near.level - latest.level);
        leap > 2 * STEPS_BACK * step && now_ms - self.arrived_ms < 200
    }

    /// `None` while the signal has never been seen to fall by `least`.
    pub fn growth(&self, step: i64, least: i64) -> Option<Growth> {
        let level = self.latest()?.level;
        let near = self.above(step).or(self.peak.as_ref().filter(|peak| peak.level - level >= least))?;
        let far = self
            .above(STEPS_BACK * step)
            .or(self.steps.first().filter(|first| first.level > near.level))
            .unwrap_or(near);
        let present = self.older.as_ref().filter(|older| older.at_ms > near.at_ms).unwrap_or(near);
        Some(share_out(self.latest()?, far, near, present))
    }

    /// Growth over the last moments however small it is, for showing and never for acting.
    pub fn present_growth(&self) -> Option<Growth> {
        let older = self.older.as_ref()?;
        Some(share_out(self.latest()?, older, older, older))
    }
}

fn share_out(now: &Checkpoint, far: &Checkpoint, near: &Checkpoint, present: &Checkpoint) -> Growth {
    let gains = now.pods.keys().filter_map(|pod| Some((pod, now.gain(pod, far)?)));
    let gains: Vec<_> = gains.filter(|(_, gain)| gain.counted > 0).collect();
    let total = (far.level - now.level).max(gains.iter().map(|(_, gain)| gain.counted).sum());
    let since = |pod, earlier| now.gain(pod, earlier).map_or(0, |gain| gain.counted);
    let pods = gains.into_iter().map(|(pod, amount)| {
        let expected = scale(near.level - now.level, amount.counted, total);
        let ongoing = since(pod, near) > expected.max(0) / 4;
        let present_per_s = scale(since(pod, present), 1_000, now.at_ms - present.at_ms);
        (pod.clone(), Gain { amount, ongoing, present_per_s })
    });
    Growth {
        total,
        span_ms: now.at_ms - far.at_ms,
        last_step: (near.level - now.level, now.at_ms - near.at_ms),
        pods: pods.collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: i64 = 10;

    /// Each row is a time and the holdings of pods `a` and `b`, out of 1,000.
    fn ledger(rows: impl IntoIterator<Item = (i64, Option<i64>, i64)>) -> Ledger {
        let mut ledger = Ledger::default();
        for (at_ms, a, b) in rows {
            let holding = |counted| Holding { counted, real: counted, limited: 0 };
            let pods = [("a".into(), a.map(holding)), ("b".into(), Some(holding(b)))].into();
            ledger.record(Checkpoint::new(at_ms, 1_000 - a.unwrap_or(500) - b, pods), STEP);
        }
        ledger
    }

    #[test]
    fn a_leak_of_days_is_charged_to_its_pod_in_bounded_space() {
        let ledger = ledger((0..400).map(|hour| (hour * 3_600_000, Some(500), hour)));
        let growth = ledger.growth(STEP, STEP).unwrap();
        assert_eq!(growth.pods.keys().map(|pod| &**pod).collect::<Vec<_>>(), ["b"]);
        assert!(growth.pods["b"].ongoing && ledger.steps.len() <= 8);
    }

    #[test]
    fn a_pod_that_has_stopped_is_not_blamed_for_the_next_one() {
        let growth =
            ledger([(0, Some(0), 0), (1_000, Some(500), 0), (9_000, Some(500), 15)]).growth(STEP, STEP).unwrap();
        assert!(!growth.pods["a"].ongoing && growth.pods["b"].ongoing);
    }

    #[test]
    fn one_missed_reading_does_not_hide_a_pods_growth() {
        let growth = ledger([(0, Some(500), 0), (1_000, None, 0), (2_000, Some(560), 0)]).growth(STEP, STEP).unwrap();
        assert_eq!(growth.pods["a"].amount.counted, 60);
    }

    #[test]
    fn a_pod_that_was_missed_at_first_is_charged_from_its_first_reading() {
        let growth = ledger([(0, None, 0), (1_000, Some(505), 0), (2_000, Some(540), 0)]).growth(STEP, STEP).unwrap();
        assert_eq!(growth.pods["a"].amount.counted, 35);
    }

    #[test]
    fn a_missing_reading_is_not_growth_from_zero() {
        let growth = ledger([(0, None, 0), (1_000, Some(500), 50)]).growth(STEP, STEP).unwrap();
        assert!(!growth.pods.contains_key("a"));
    }
}

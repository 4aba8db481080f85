//! Limits on how much the guard does, whatever the readings say.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Obstacle, Pod, Resource};

const VICTIM_WINDOW_MS: i64 = 600_000;
const FAILURES_TO_OPEN: u32 = 3;
const OPEN_MS: i64 = 300_000;

/// Saved across restarts, so that a crash loop of the guard does not lift them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brakes {
    victims: Vec<Victim>,
    breakers: BTreeMap<Resource, Breaker>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Victim {
    at_ms: i64,
    workload: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Breaker {
    failures: u32,
    last_failure_ms: i64,
}

/// The pods of one controller count as one, since each replacement has a new UID.
fn workload(pod: &Pod) -> &str {
    pod.api.owner.as_ref().map_or(&pod.api.uid, |owner| &owner.uid)
}

impl Brakes {
    fn recent(&self, now_ms: i64) -> impl Iterator<Item = &Victim> {
        self.victims.iter().filter(move |victim| now_ms - victim.at_ms < VICTIM_WINDOW_MS)
    }

    pub fn victims(&self, now_ms: i64) -> usize {
        self.recent(now_ms).count()
    }

    /// Once the time has passed one action is let through, and opens it again if it fails too.
    pub fn is_open(&self, resource: Resource, now_ms: i64) -> bool {
        let open = |it: &Breaker| it.failures >= FAILURES_TO_OPEN && now_ms - it.last_failure_ms < OPEN_MS;
        self.breakers.get(&resource).is_some_and(open)
    }

    /// A culprit that keeps coming back must still be stopped, so it is counted once.
    fn is_repeat(&self, pod: &Pod, growing: bool, now_ms: i64) -> bool {
        growing && self.recent(now_ms).any(|victim| victim.workload == workload(pod))
    }

    pub fn forbid(&self, resource: Resource, pod: &Pod, growing: bool, cap: usize, now_ms: i64) -> Option<Obstacle> {
        if self.is_open(resource, now_ms) {
            return Some(Obstacle::Breaker);
        }
        (self.victims(now_ms) >= cap && !self.is_repeat(pod, growing, now_ms)).then_some(Obstacle::VictimCap)
    }

    pub fn count_victim(&mut self, pod: &Pod, growing: bool, now_ms: i64) {
        self.victims.retain(|victim| now_ms - victim.at_ms < VICTIM_WINDOW_MS);
        match self.victims.iter_mut().rfind(|victim| growing && victim.workload == workload(pod)) {
            Some(repeat) => repeat.at_ms = now_ms,
            None => self.victims.push(Victim { at_ms: now_ms, workload: workload(pod).into() }),
        }
    }

    pub fn count_ending(&mut self, resource: Resource, relieved: bool, now_ms: i64) {
        let breaker = self.breakers.entry(resource).or_default();
        *breaker = if relieved {
            Breaker::default()
        } else {
            Breaker { failures: breaker.failures + 1, last_failure_ms: now_ms }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Owner, PodRef};

    fn replica(uid: &str) -> Pod {
        let owner = Some(Owner { uid: "set".into(), ..Owner::default() });
        Pod { api: PodRef { uid: uid.into(), owner, ..PodRef::default() }, ..Pod::default() }
    }

    #[test]
    fn a_culprit_that_comes_back_passes_the_cap_but_its_steady_siblings_do_not() {
        let mut brakes = Brakes::default();
        brakes.count_victim(&replica("a"), true, 0);
        let forbid = |growing, now_ms| brakes.forbid(Resource::Memory, &replica("b"), growing, 1, now_ms);
        assert_eq!(
            [forbid(true, 1), forbid(false, 1), forbid(false, VICTIM_WINDOW_MS)],
            [None, Some(Obstacle::VictimCap), None]
        );
    }

    #[test]
    fn three_failures_open_one_breaker_and_a_failed_retry_opens_it_again() {
        let mut brakes = Brakes::default();
        for failure in 1..=3 {
            assert!(!brakes.is_open(Resource::Disk, failure));
            brakes.count_ending(Resource::Disk, false, failure);
        }
        assert!(brakes.is_open(Resource::Disk, 4) && !brakes.is_open(Resource::Memory, 4));
        assert!(!brakes.is_open(Resource::Disk, 3 + OPEN_MS));
        brakes.count_ending(Resource::Disk, false, 3 + OPEN_MS);
        assert!(brakes.is_open(Resource::Disk, 4 + OPEN_MS));
    }
}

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

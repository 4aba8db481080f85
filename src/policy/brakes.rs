//! Limits on how much the guard does, whatever the readings say.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::barred::LocalWriters;
use super::tuning::{BREAKER_FAILURES, BREAKER_MS, VICTIM_WINDOW_MS};
use crate::model::{NodeState, Pod, Resource};

/// Saved across restarts, so that a crash loop of the guard does not lift them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brakes {
    victims: Vec<Victim>,
    breakers: BTreeMap<Resource, Breaker>,
    /// The workloads that a steady pod has made room for, and when.
    #[serde(default)]
    given_room_ms: BTreeMap<String, i64>,
    #[serde(default)]
    pub(super) local_writers: LocalWriters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Victim {
    at_ms: i64,
    workload: String,
    /// How many times in a row the workload's next victim was a pod that had come since the last.
    #[serde(default)]
    returns: u32,
    /// The workload's pods on the node when the victim was picked.
    #[serde(default)]
    pods: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Breaker {
    failures: u32,
    last_failure_ms: i64,
}

impl Brakes {
    fn recent(&self, now_ms: i64) -> impl DoubleEndedIterator<Item = &Victim> {
        self.victims.iter().filter(move |victim| now_ms - victim.at_ms < VICTIM_WINDOW_MS)
    }

    pub fn victims(&self, now_ms: i64) -> usize {
        self.recent(now_ms).count()
    }

    /// Once the time has passed one action is let through, and opens it again if it fails too.
    pub fn is_open(&self, resource: Resource, now_ms: i64) -> bool {
        let open = |it: &Breaker| it.failures >= BREAKER_FAILURES && now_ms - it.last_failure_ms < BREAKER_MS;
        self.breakers.get(&resource).is_some_and(open)
    }

    pub fn may_make_room(&self, grower: &Pod, cap: usize, now_ms: i64) -> bool {
        self.victims(now_ms) < cap && !self.given_room_ms.contains_key(grower.workload())
    }

    /// How many times in a row this pod's workload has come back to the node after being stopped.
    pub fn returns(&self, pod: &Pod, now_ms: i64) -> u32 {
        let last = self.recent(now_ms).rfind(|victim| victim.workload == pod.workload());
        last.map_or(0, |last| last.returns + u32::from(!last.pods.contains(&pod.api.uid)))
    }

    /// A grower's workload is counted once, however often it comes back. A steady pod made room for `growers`.
    pub fn count_victim(
        &mut self,
        node: &NodeState,
        pod: &Pod,
        replicas: BTreeSet<String>,
        growers: &[String],
        now_ms: i64,
    ) {
        let returns = if growers.is_empty() { self.returns(pod, now_ms) } else { 0 };
        let is_recent = |at_ms: i64| now_ms - at_ms < VICTIM_WINDOW_MS;
        self.victims.retain(|it| is_recent(it.at_ms) && (!growers.is_empty() || it.workload != pod.workload()));
        self.victims.push(Victim { at_ms: now_ms, workload: pod.workload().into(), returns, pods: replicas });
        // However slowly it grows, a workload that stays on the node is never made room for twice.
        let stays = |workload: &str| node.pods.values().any(|it| it.workload() == workload);
        self.given_room_ms.retain(|workload, at_ms| is_recent(*at_ms) || stays(workload));
        self.given_room_ms.extend(growers.iter().map(|workload| (workload.clone(), now_ms)));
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
    use std::sync::Arc;

    use super::*;
    use crate::model::{Owner, PodRef};

    fn replica(uid: &str, workload: &str) -> Pod {
        let owner = Some(Owner { uid: workload.into(), ..Owner::default() });
        Pod { id: uid.into(), api: PodRef { uid: uid.into(), owner, ..PodRef::default() }, ..Pod::default() }
    }

    fn node(pods: &[&Pod]) -> NodeState {
        let pods = pods.iter().map(|&pod| (pod.id.clone(), Arc::new(pod.clone()))).collect();
        NodeState { pods: Arc::new(pods), ..NodeState::default() }
    }

    #[test]
    fn a_replacement_counts_as_a_return_and_a_sibling_does_not() {
        let [first, sibling, second, third] = ["a", "b", "c", "d"].map(|uid| replica(uid, "set"));
        let mut brakes = Brakes::default();
        // The replacement can be on the node before the API server's answer has come.
        brakes.count_victim(&node(&[&sibling, &second]), &first, node(&[&first, &sibling]).replicas(&first), &[], 0);
        assert_eq!([&sibling, &second].map(|pod| brakes.returns(pod, 1)), [0, 1]);
        brakes.count_victim(&node(&[&second]), &second, ["c".into()].into(), &[], 1);
        assert_eq!((brakes.returns(&third, 2), brakes.victims(2)), (2, 1));
        assert_eq!(brakes.returns(&third, 1 + VICTIM_WINDOW_MS), 0);
    }

    #[test]
    fn room_is_made_once_for_a_workload_and_never_past_the_cap() {
        let (steady, grower, other) = (replica("a", "steady"), replica("b", "grower"), replica("c", "other"));
        let mut brakes = Brakes::default();
        brakes.count_victim(&node(&[&steady, &grower]), &steady, BTreeSet::new(), &["grower".into()], 0);
        assert!(brakes.may_make_room(&other, 2, 1) && !brakes.may_make_room(&other, 1, 1));
        brakes.count_victim(&node(&[&grower]), &other, BTreeSet::new(), &[], 2 * VICTIM_WINDOW_MS);
        assert!(!brakes.may_make_room(&grower, 9, 2 * VICTIM_WINDOW_MS));
    }

    #[test]
    fn three_failures_open_one_breaker_and_a_failed_retry_opens_it_again() {
        let mut brakes = Brakes::default();
        for failure in 1..=3 {
            assert!(!brakes.is_open(Resource::Disk, failure));
            brakes.count_ending(Resource::Disk, false, failure);
        }
        assert!(brakes.is_open(Resource::Disk, 4) && !brakes.is_open(Resource::Memory, 4));
        assert!(!brakes.is_open(Resource::Disk, 3 + BREAKER_MS));
        brakes.count_ending(Resource::Disk, false, 3 + BREAKER_MS);
        assert!(brakes.is_open(Resource::Disk, 4 + BREAKER_MS));
    }
}

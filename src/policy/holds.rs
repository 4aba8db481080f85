//! The holds that are in place, each with its deadline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::attribution::Growth;
use super::context::StepContext;
use super::tuning::{HOLD_MS, HOLD_REST_MS, RELEASED_MS};
use crate::model::{Command, HoldKind, PodId, Resource, Rung};

/// By the file that each changes, so that two reasons to hold one pod make one change.
pub type HoldSet = BTreeMap<PodId, BTreeMap<HoldKind, Hold>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub resource: Resource,
    /// How the pod was growing. Its readings say nothing of that while it is held.
    pub growth: Option<Growth>,
    pub high_bytes: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holds {
    in_place: HoldSet,
    /// Since when each pod has been held without a break.
    since_ms: BTreeMap<PodId, i64>,
    released: BTreeMap<PodId, (Hold, i64)>,
    /// Pods whose hold ran out or failed, and until when they are left alone.
    resting_ms: BTreeMap<PodId, i64>,
}

impl Holds {
    pub fn has(&self, pod: &PodId, kind: HoldKind) -> bool {
        self.in_place.get(pod).is_some_and(|kinds| kinds.contains_key(&kind))
    }

    pub fn held_for_ms(&self, pod: &PodId, now_ms: i64) -> Option<i64> {
        self.since_ms.get(pod).map(|since_ms| now_ms - since_ms)
    }

    pub fn is_resting(&self, pod: &PodId) -> bool {
        self.resting_ms.contains_key(pod)
    }

    /// The pods that are held for this resource, and how each was growing.
    pub fn held(&self, resource: Resource) -> impl Iterator<Item = (&PodId, Growth)> {
        let growth = move |kinds: &BTreeMap<_, Hold>| kinds.values().find(|it| it.resource == resource)?.growth;
        self.in_place.iter().filter_map(move |(pod, kinds)| Some((pod, growth(kinds)?)))
    }

    /// The same for those that were let go a moment ago.
    pub fn released(&self, resource: Resource) -> impl Iterator<Item = (&PodId, Growth)> {
        self.released
            .iter()
            .filter(move |(_, (hold, _))| hold.resource == resource)
            .filter_map(|(pod, (hold, _))| Some((pod, hold.growth?)))
    }

    pub fn rest(&mut self, pod: &PodId, now_ms: i64) {
        self.resting_ms.insert(pod.clone(), now_ms + HOLD_REST_MS);
    }

    /// It has been dealt with, so it is no longer known to be growing.
    pub fn forget(&mut self, pod: &PodId) {
        self.in_place.get_mut(pod).into_iter().flatten().for_each(|(_, hold)| hold.growth = None);
        self.released.remove(pod);
    }

    /// Its containers have been stopped, so what runs in it next is new.
    pub fn end_rest(&mut self, pod: &PodId) {
        self.resting_ms.remove(pod);
    }

    /// Brings the holds in line with those that are wanted. Going by difference means that nothing is left behind
    /// however an action ends, and that a hold passes from one action to the next without a gap.
    ///
    /// New holds go before all other commands, since they cannot wait. Releases go last, after any signal.
    pub fn settle(&mut self, context: &mut StepContext, mut wanted: HoldSet) {
        let now_ms = context.now_ms;
        self.resting_ms.retain(|_, until_ms| now_ms < *until_ms);
        let expired = self.since_ms.iter().filter(|(_, since_ms)| now_ms - **since_ms >= HOLD_MS);
        self.resting_ms.extend(expired.map(|(pod, _)| (pod.clone(), now_ms + HOLD_REST_MS)));
        wanted.retain(|id, kinds| {
            let is_protected = context.node.pods.get(id).is_some_and(|pod| pod.protection.is_some());
            context.may(Rung::Hold) && !kinds.is_empty() && !is_protected && !self.is_resting(id)
        });
        let new: Vec<_> = missing(&wanted, &self.in_place)
            .map(|(pod, kind, Hold { resource, high_bytes, .. })| Command::Hold { pod, resource, kind, high_bytes })
            .collect();
        self.released.retain(|_, (_, at_ms)| now_ms - *at_ms < RELEASED_MS);
        for (pod, kind, hold) in missing(&self.in_place, &wanted) {
            context.commands.push(Command::Release { pod: pod.clone(), resource: hold.resource, kind });
            self.released.insert(pod, (hold, now_ms));
        }
        context.commands.splice(..0, new);
        self.since_ms =
            wanted.keys().map(|pod| (pod.clone(), self.since_ms.get(pod).copied().unwrap_or(now_ms))).collect();
        self.in_place = wanted;
    }
}

/// The holds of the first set that the second lacks.
fn missing<'a>(set: &'a HoldSet, other: &'a HoldSet) -> impl Iterator<Item = (PodId, HoldKind, Hold)> + 'a {
    set.iter().flat_map(move |(pod, kinds)| {
        let lacks = move |kind: &HoldKind| other.get(pod).is_none_or(|kinds| !kinds.contains_key(kind));
        kinds.iter().filter(move |(kind, _)| lacks(kind)).map(move |(&kind, &hold)| (pod.clone(), kind, hold))
    })
}

//! Attempts that came to nothing lately.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Outcome, PodId, Resource, Verdict};
use crate::policy::tuning::FAILURE_MS;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EvictionFailure {
    /// The API server said no: for a budget, for admission control, or for want of permission.
    Refused,
    /// It gave no answer, or none of use.
    Unanswered,
    NoRelief,
}

impl EvictionFailure {
    pub fn of(verdict: Verdict) -> Option<Self> {
        match verdict {
            Verdict::Done | Verdict::Gone => None,
            Verdict::Refused | Verdict::Forbidden => Some(Self::Refused),
            Verdict::Unanswered | Verdict::Failed => Some(Self::Unanswered),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failures {
    pods: BTreeMap<PodId, (EvictionFailure, i64)>,
    /// The growers that could not be evicted, for what, and when.
    causes: BTreeMap<PodId, (Resource, i64)>,
    /// When the API server last left an eviction unanswered, unless it has answered one since.
    silent_ms: Option<i64>,
}

impl Failures {
    pub fn add(&mut self, pod: &PodId, failure: EvictionFailure, now_ms: i64) {
        self.pods.retain(|_, (_, at_ms)| now_ms - *at_ms < FAILURE_MS);
        self.pods.insert(pod.clone(), (failure, now_ms));
    }

    pub fn on_eviction(&mut self, outcome: &Outcome, now_ms: i64) {
        let failure = EvictionFailure::of(outcome.verdict);
        self.silent_ms = (failure == Some(EvictionFailure::Unanswered)).then_some(now_ms);
        match failure {
            Some(failure) => self.add(&outcome.pod, failure, now_ms),
            None => drop(self.pods.remove(&outcome.pod)),
        }
    }

    pub fn add_cause(&mut self, pod: &PodId, resource: Resource, now_ms: i64) {
        self.causes.retain(|_, (_, at_ms)| now_ms - *at_ms < FAILURE_MS);
        self.causes.insert(pod.clone(), (resource, now_ms));
    }

    pub fn causes(&self, resource: Resource, now_ms: i64) -> impl Iterator<Item = &PodId> {
        self.causes.iter().filter(move |(_, it)| it.0 == resource && now_ms - it.1 < FAILURE_MS).map(|(pod, _)| pod)
    }

    pub fn of(&self, pod: &PodId, now_ms: i64) -> Option<EvictionFailure> {
        self.pods.get(pod).filter(|(_, at_ms)| now_ms - at_ms < FAILURE_MS).map(|&(failure, _)| failure)
    }

    /// A silent server may still act on each request when it returns, so it is not asked for one pod after another.
    pub fn is_server_silent(&self, now_ms: i64) -> bool {
        self.silent_ms.is_some_and(|at_ms| now_ms - at_ms < FAILURE_MS)
    }
}

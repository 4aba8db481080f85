//! The order in which the guard would stop pods, and why it would spare the rest.

use std::sync::Arc;

use crate::model::{NodeState, Pod, Resource, Role};
use crate::policy::attribution::{Attribution, Counted, UsageHistory};
use crate::policy::scale;
use crate::policy::thresholds::{ActiveThreshold, SignalState};
use crate::policy::tuning::WORTHWHILE_MS;

#[derive(Clone, Debug)]
pub struct Candidate {
    pub pod: Arc<Pod>,
    /// What removing it frees. For a writer to a local volume, it is what the pod has written.
    pub usage: Option<i64>,
    /// Set if it is a cause.
    pub growth_per_s: Option<i64>,
    pub counted: Counted,
    /// The protected pod in whose place it goes.
    pub stands_in_for: Option<Arc<Pod>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spared {
    Protected,
    Unread,
    WithinRequest,
    /// It would come straight back at the same size.
    SteadyDaemon,
    /// It is not growing, and the pod that is has no higher priority.
    Steady,
    TooSmall,
}

pub struct Ranking {
    /// Best victim first.
    pub order: Vec<Candidate>,
    pub spared: Vec<(Candidate, Spared)>,
    /// The grower that a steady pod would make room for, and what that pod would have to free.
    pub grower: Option<Arc<Pod>>,
    pub need: i64,
    /// What is in use by pods that are terminating, or that the API server no longer lists.
    pub leaving: i64,
    /// Every pod was read whole last time, so kubelet's queue is known.
    pub is_complete: bool,
}

impl Candidate {
    pub fn is_growing(&self) -> bool {
        self.growth_per_s.is_some()
    }

    fn is_leaving_cause(&self) -> bool {
        self.is_growing() && self.pod.deleted_by_unix_ms.is_some()
    }

    pub fn frees(&self) -> i64 {
        self.usage.unwrap_or(0)
    }

    pub fn role(&self, resource: Resource) -> Role {
        match self {
            _ if self.stands_in_for.is_some() => Role::StandIn,
            _ if self.pod.volunteers && (!self.is_growing() || self.excess(resource) <= 0) => Role::Volunteer,
            _ if !self.is_growing() => Role::MakesRoom,
            _ if self.counted == Counted::WithLocal => Role::LocalWriter,
            _ => Role::Cause,
        }
    }

    /// No request covers a local volume.
    pub fn excess(&self, resource: Resource) -> i64 {
        self.frees() - if self.counted == Counted::WithLocal { 0 } else { self.pod.requests.of(resource) }
    }
}

impl Ranking {
    pub fn all(&self) -> impl Iterator<Item = &Candidate> {
        self.order.iter().chain(self.spared.iter().map(|(candidate, _)| candidate))
    }

    pub fn growers(&self) -> impl Iterator<Item = &Pod> {
        self.all().filter(|it| it.is_growing()).map(|it| &*it.pod)
    }

    /// The unprotected pods over their request.
    pub fn holdable(&self, resource: Resource) -> impl Iterator<Item = &Pod> {
        let is_exempt = |why| matches!(why, Spared::Protected | Spared::Unread | Spared::WithinRequest);
        let spared = self.spared.iter().filter(move |(_, why)| !is_exempt(*why)).map(|(candidate, _)| candidate);
        self.order.iter().chain(spared).filter(move |it| it.excess(resource) > 0).map(|candidate| &*candidate.pod)
    }
}

/// With no grower, the order is that in which the pods would go if they all grew.
pub fn rank(
    node: &NodeState,
    state: &SignalState,
    threshold: Option<&ActiveThreshold>,
    history: &UsageHistory,
    attribution: &Attribution,
) -> Ranking {
    let resource = state.resource();
    let candidate = |pod: &Arc<Pod>| {
        let (growth, counted) = (attribution.growers.get(&pod.id), attribution.counted_for(&pod.id));
        Candidate {
            pod: pod.clone(),
            usage: history.usage(&pod.id).map(|usage| counted.of(&usage)),
            growth_per_s: growth.filter(|it| !it.is_minor).map(|it| it.per_s),
            counted,
            stands_in_for: None,
        }
    };
    let mut candidates: Vec<_> = node.pods.values().map(candidate).collect();
    // Kubelet's own order, but for a grower that is leaving anyway, and growers before their steady equals.
    candidates.sort_by_key(|it| (!it.is_leaving_cause(), it.pod.priority, !it.is_growing(), -it.excess(resource)));
    let growers = || candidates.iter().filter(|it| it.is_growing());
    let grower = growers().find(|it| it.excess(resource) > 0).or(growers().next()).map(|it| it.pod.clone());

    let shortfall = threshold.map_or(0, |it| (it.minimum_reclaim - state.headroom(it)).max(0));
    let coming = growers().map(|it| {
        // One that is within its request is owed only the rest of that, since afterwards it can be stopped itself.
        let owed = Some(-it.excess(resource)).filter(|&owed| owed > state.step()).unwrap_or(i64::MAX);
        scale(it.growth_per_s.unwrap_or(0), WORTHWHILE_MS, 1_000).min(owed)
    });
    let need = (shortfall + coming.sum::<i64>()).max(state.material());

    // A volunteer that would be no help must not hold up the pod that would.
    let goes_first = |it: &Candidate| it.pod.volunteers && !it.pod.is_daemon() && it.frees() >= need;
    let exemption = |it: &Candidate| match it {
        _ if it.pod.protection.is_some() => Some(Spared::Protected),
        _ if it.usage.is_none() => Some(Spared::Unread),
        _ if goes_first(it) => None,
        _ if it.excess(resource) <= 0 => Some(Spared::WithinRequest),
        _ if it.is_growing() => (it.frees() < state.least_victim()).then_some(Spared::TooSmall),
        _ if it.pod.is_daemon() => Some(Spared::SteadyDaemon),
        _ if grower.as_ref().is_some_and(|grower| it.pod.priority >= grower.priority) => Some(Spared::Steady),
        _ => (it.frees() < need).then_some(Spared::TooSmall),
    };
    let (mut order, mut spared) = (Vec::new(), Vec::new());
    for candidate in candidates.iter().cloned() {
        match exemption(&candidate) {
            Some(reason) => spared.push((candidate, reason)),
            None => order.push(candidate),
        }
    }
    order.sort_by_key(|it| (!it.is_leaving_cause(), !goes_first(it)));
    spared.sort_by_key(|(candidate, _)| -candidate.frees());
    let leaving = history.usages().filter(|(pod, _)| !node.is_staying(pod)).map(|(_, it)| Counted::Freed.of(&it)).sum();
    let is_complete = history.latest().is_some_and(|latest| history.usages().count() == latest.pods.len());
    Ranking { order, spared, grower, need, leaving, is_complete }
}

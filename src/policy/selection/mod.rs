//! The third stage: from a breach and who is growing to waiting, declining, or stopping one pod.

mod failures;
mod ranking;
mod stand_in;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use self::failures::{EvictionFailure, Failures};
pub use self::ranking::{Candidate, Ranking, Spared, rank};
use self::stand_in::stand_in;
use super::attribution::{Attribution, Cause, Counted};
use super::brakes::Brakes;
use super::context::StepContext;
use super::explain::foreign_cause;
use super::scale;
use super::thresholds::{Breach, Nearness};
use super::tuning::{BREAKER_FAILURES, EVICTION_MS, STOPPED_MS, TEARDOWN_MS};
use crate::model::{Obstacle, Pod, PodId, Rung};

#[derive(Debug)]
pub enum Selection {
    Wait,
    Decline { obstacle: Obstacle, pod: Option<Arc<Pod>>, why: String },
    Stop(Candidate),
}

/// What the guard is already doing about this resource.
#[derive(Default)]
pub struct UnderWay {
    /// Victims, but for those whose eviction was refused and that another pod could still replace.
    pub victims: BTreeSet<PodId>,
    /// What they are about to give back.
    pub relief: i64,
    /// A steady pod is already making room, in some resource.
    pub is_making_room: bool,
    /// Growers that cannot be kept waiting much longer.
    pub overdue: BTreeSet<PodId>,
}

/// Everything that one selection rests on.
pub struct Facts<'a> {
    pub breach: Breach<'a>,
    pub attribution: &'a Attribution,
    pub ranking: &'a Ranking,
    pub under_way: &'a UnderWay,
    pub failures: &'a Failures,
    pub brakes: &'a Brakes,
}

pub fn select(context: &StepContext, facts: &Facts) -> Selection {
    let Facts { breach, attribution, under_way, .. } = *facts;
    let decline = |obstacle, pod: Option<&Arc<Pod>>, why| Selection::Decline { obstacle, pod: pod.cloned(), why };
    let is_busy = !under_way.victims.is_empty();
    let stop = |victim: &Candidate| match hindrance(context, facts, victim) {
        Some((obstacle, why)) => decline(obstacle, Some(&victim.pod), why),
        None => Selection::Stop(victim.clone()),
    };
    let picked = pick(context, facts);
    if let Some(victim) = picked.is_none().then(|| stand_in(context, facts)).flatten() {
        return stop(&victim);
    }
    if let Some((obstacle, pod, why)) = foreign_cause(attribution, breach.resource()) {
        // While an action runs, its victim's teardown moves memory and files about.
        return if is_busy { Selection::Wait } else { decline(obstacle, pod, why) };
    }
    if !is_time(context, facts) || (is_busy && is_covered(context, facts)) {
        return Selection::Wait;
    }
    match attribution.cause {
        Cause::Nobody if is_busy || breach.threshold.crossed_ms.is_none_or(|ms| context.now_ms - ms < STOPPED_MS) => {
            return Selection::Wait;
        }
        Cause::Nobody => return decline(Obstacle::NoCandidate, None, "no pod is growing".into()),
        Cause::Cache if !context.node.protected_is_next(breach.signal()) => {
            let why = "the growth is page cache, which only kubelet counts, and no protected pod is next in its queue";
            return decline(Obstacle::CacheOnly, None, why.into());
        }
        _ if ends_by_itself(context, facts) => return Selection::Wait,
        _ => {}
    }
    match picked {
        Some(victim) => stop(victim),
        None if is_busy => Selection::Wait,
        None => {
            let why = "no pod over its request is growing and large enough to help, and none can make room";
            decline(Obstacle::NoCandidate, facts.ranking.grower.as_ref(), why.into())
        }
    }
}

/// With no brake the guard goes early, but only to save a pod that is not the cause from kubelet.
fn is_time(context: &StepContext, Facts { breach, attribution, .. }: &Facts) -> bool {
    match breach.nearness {
        Nearness::Watched => false,
        // Nothing holds page cache back.
        Nearness::Early | Nearness::Near if context.has_brake() && attribution.cause != Cause::Cache => false,
        // It stopped short before.
        Nearness::Early | Nearness::Near if attribution.growers.values().all(|growth| growth.is_returning) => false,
        Nearness::Early => context.node.protected_is_next(breach.signal()),
        Nearness::Near => context
            .node
            .kubelets_victim(breach.signal())
            .is_some_and(|next| !attribution.growers.contains_key(&next.id)),
        Nearness::Due => true,
    }
}

/// Whether the victims so far will keep the signal above its limit.
fn is_covered(context: &StepContext, Facts { breach, ranking, under_way, .. }: &Facts) -> bool {
    let others = || ranking.order.iter().filter(|it| !under_way.victims.contains(&it.pod.id));
    let unbraked_per_s: i64 = others().filter_map(|it| it.growth_per_s).filter(|_| !context.has_brake()).sum();
    !others().any(|it| under_way.overdue.contains(&it.pod.id))
        && breach.room() + under_way.relief >= scale(unbraked_per_s, EVICTION_MS + TEARDOWN_MS, 1_000)
}

/// Whether the growers will stop short, or a pod that is terminating makes room in time.
fn ends_by_itself(context: &StepContext, Facts { breach, attribution, ranking, under_way, .. }: &Facts) -> bool {
    let until_stop: Option<i64> = attribution.growers.values().map(|growth| growth.until_stop).sum();
    let leaves_in_time = |it: &Candidate| {
        let in_time = |deadline_ms: i64| (0..breach.left_ms()).contains(&(deadline_ms - context.unix_ms));
        it.pod.deleted_by_unix_ms.is_some_and(in_time)
            && it.counted != Counted::WithLocal
            && it.frees() >= ranking.need
            && !under_way.victims.contains(&it.pod.id)
    };
    until_stop.is_some_and(|amount| amount < breach.harmless_room())
        || (breach.room() > 0 && ranking.all().any(leaves_in_time))
}

fn pick<'a>(context: &StepContext, facts: &Facts<'a>) -> Option<&'a Candidate> {
    let Facts { breach, attribution, ranking, under_way, failures, brakes } = *facts;
    let now_ms = context.now_ms;
    let may_make_room = under_way.victims.is_empty()
        && !under_way.is_making_room
        && !failures.is_server_silent(now_ms)
        && context.counts_on(Rung::Evict)
        // Room that is made for a local volume is gone for good.
        && ranking.grower.as_ref().is_some_and(|grower| attribution.counted_for(&grower.id) != Counted::WithLocal)
        && ranking.growers().all(|grower| brakes.may_make_room(grower, context.config.max_victims, now_ms));
    // A pod that peaks as it did before is short of room only because the cause has yet to go.
    let waits_for_cause = |pod: &Pod| {
        let is_another = |cause: &PodId| *cause != pod.id && context.node.pods.contains_key(cause);
        attribution.growers.get(&pod.id).is_some_and(|growth| growth.is_returning)
            && (!under_way.victims.is_empty() || failures.causes(breach.resource(), now_ms).any(is_another))
    };
    let may_make_room = may_make_room && !ranking.growers().all(waits_for_cause);
    let is_eligible = |it: &&Candidate| {
        !under_way.victims.contains(&it.pod.id)
            && !waits_for_cause(&it.pod)
            && (it.is_growing() || (may_make_room && it.pod.deleted_by_unix_ms.is_none()))
    };
    let eligible = || ranking.order.iter().filter(is_eligible);
    if eligible().map(Candidate::frees).sum::<i64>() + under_way.relief < -breach.room() {
        return None;
    }
    let failure = |it: &Candidate| failures.of(&it.pod.id, now_ms);
    // A grower whose eviction failed is still the cause, so it is kept as the last resort.
    let last_resort = || eligible().find(|it| it.is_growing() && failure(it) != Some(EvictionFailure::NoRelief));
    eligible().find(|it| failure(it).is_none()).or_else(last_resort)
}

/// What keeps the guard from stopping the pod that it has picked.
fn hindrance(context: &StepContext, facts: &Facts, victim: &Candidate) -> Option<(Obstacle, String)> {
    let pod = &victim.pod.api;
    let can_signal = !facts.breach.is_soft() && context.counts_on(Rung::Signal);
    if context.node.paused {
        Some((Obstacle::Paused, format!("the guard is paused, or it would stop {pod}")))
    } else if facts.brakes.is_open(facts.breach.resource(), context.now_ms) {
        let why = format!("the last {BREAKER_FAILURES} actions brought no relief, or the guard would stop {pod}");
        Some((Obstacle::Breaker, why))
    } else if !can_signal && victim.pod.deleted_by_unix_ms.is_some() {
        Some((Obstacle::Terminating, format!("{pod} is already terminating, and that cannot be hurried")))
    } else if !can_signal && !context.counts_on(Rung::Evict) {
        Some((Obstacle::Api, format!("{pod} cannot be evicted, because that rung is unavailable")))
    } else {
        None
    }
}

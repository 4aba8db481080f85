//! When kubelet is about to evict a protected pod and no cause can be stopped, its next victim goes instead.

use super::{Candidate, Facts};
use crate::model::{LineKind, Rung};
use crate::policy::attribution::Cause;
use crate::policy::context::StepContext;
use crate::policy::scale;
use crate::policy::thresholds::Nearness;
use crate::policy::tuning::{LEAST_MARGIN_PPM, MATERIAL_BYTES, STAND_IN_BUYS_MS, STOPPED_MS, WORTHWHILE_MS};

/// The caller has found no pod over its request that can help.
pub fn stand_in(context: &StepContext, facts: &Facts) -> Option<Candidate> {
    let Facts { breach, attribution, ranking, failures, .. } = *facts;
    let need = is_allowed(context, facts).then(|| need(context, facts))?.filter(|&need| ranking.leaving < need)?;
    let queue = context.node.kubelet_queue(breach.signal());
    let mut queue = queue.iter().filter(|entry| !entry.pod.kubelet_exempt);
    // A pod with no figures is put first, but it may as well have gone.
    let first = &queue.next().filter(|entry| entry.usage.is_some())?.pod;
    // Where the protected pod is itself the cause, kubelet has the right victim.
    let protected =
        Some(first).filter(|&pod| pod.protection.is_some() && attribution.cause != Cause::Protected(pod.clone()))?;
    // Kubelet would go straight on past a pod that frees next to nothing, or comes back at once.
    let next = queue
        .map(|entry| &entry.pod)
        .filter(|pod| pod.protection.is_none() && pod.deleted_by_unix_ms.is_none() && !pod.is_daemon())
        .filter_map(|pod| ranking.all().find(|it| it.pod.id == pod.id))
        .find(|it| it.frees() >= breach.state.material())?;
    (next.frees() >= need && failures.of(&next.pod.id, context.now_ms).is_none())
        .then(|| Candidate { stands_in_for: Some(protected.clone()), ..next.clone() })
}

/// One at a time, and not for a cause that is only waiting for its own eviction.
fn is_allowed(context: &StepContext, Facts { breach, ranking, under_way, failures, brakes, .. }: &Facts) -> bool {
    let now_ms = context.now_ms;
    // Kubelet deletes unused images before it evicts, and may then have no need to.
    let has_images =
        breach.resource().is_on_disk() && context.node.spare_images.values().sum::<i64>() >= MATERIAL_BYTES;
    breach.threshold.kind == LineKind::Hard
        && !has_images
        && breach.nearness >= Nearness::Near
        // A stand-in has done no harm, so it waits for the least margin however fast the growth is.
        && breach.headroom() < breach.state.share(LEAST_MARGIN_PPM)
        && context.counts_on(Rung::StandIn)
        && context.counts_on(Rung::Evict)
        && ranking.is_complete
        && under_way.victims.is_empty()
        && !under_way.is_making_room
        && !failures.is_server_silent(now_ms)
        && failures.causes(breach.resource(), now_ms).all(|cause| !context.node.pods.contains_key(cause))
        && brakes.victims(now_ms) < context.config.max_victims
}

/// What the stand-in has to free, if the threshold is going to be crossed at all.
fn need(context: &StepContext, Facts { breach, attribution, ranking, .. }: &Facts) -> Option<i64> {
    let (per_s, is_past) = (breach.state.falling_per_s(), breach.is_past_kubelets());
    let buys_ms = match attribution.cause {
        // Growth within requests has an end. Past them, a pod can be stopped itself.
        Cause::Pods | Cause::Cache => {
            let until_stop = |it: &Candidate| {
                let within_request = -it.excess(breach.resource());
                Some(within_request.min(attribution.growers.get(&it.pod.id)?.until_stop.unwrap_or(i64::MAX)).max(0))
            };
            let coming: i64 = ranking.all().filter_map(until_stop).sum();
            (coming > breach.harmless_room()).then_some(STAND_IN_BUYS_MS)
        }
        Cause::Protected(_) | Cause::Outside { .. } => (is_past || per_s > 0).then_some(WORTHWHILE_MS),
        // By then a slow grower would have shown.
        Cause::Nobody => {
            let has_lasted = breach.threshold.crossed_ms.is_some_and(|ms| context.now_ms - ms >= STOPPED_MS);
            (is_past && has_lasted).then_some(WORTHWHILE_MS)
        }
        Cause::UnknownPod => None,
    }?;
    let cause_per_s = if is_past { 0 } else { scale(attribution.amount, 1_000, attribution.span_ms) };
    let shortfall = if is_past { breach.threshold.minimum_reclaim - breach.headroom() } else { 0 };
    Some((shortfall + scale(per_s.max(cause_per_s), buys_ms, 1_000)).max(breach.state.material()))
}

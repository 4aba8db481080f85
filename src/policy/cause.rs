//! What a signal's fall comes from, and so whether removing a pod can help.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ledger::{Gain, Growth};
use super::trend::scale;
use super::world::World;
use crate::model::{Pod, PodId, Signal};

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// Pods that the guard may act on.
    Pods,
    /// The same, but through page cache, which only kubelet counts.
    Cache,
    /// Pods whose own limits stop them short of the line.
    SelfLimiting,
    Protected(Arc<Pod>),
    /// A cgroup or directory of a pod that the API server has not named.
    UnknownPod,
    /// The host, an image pull or the kernel.
    Outside,
    /// No fall has been seen.
    Standing,
}

pub struct Blame {
    pub cause: Cause,
    /// The unprotected pods that are a large part of the fall, with their rates per second.
    pub growers: BTreeMap<PodId, i64>,
    /// How fast the signal falls, per second.
    pub rate: i64,
    /// How fast unprotected pods have grown in the last moments, per second.
    pub present_rate: i64,
    /// How much of the fall, and over how long, is put down to the cause.
    pub amount: i64,
    pub span_ms: i64,
}

/// `headroom` is as of the latest checkpoint, so that it matches the pods' figures.
pub fn blame(world: &World, signal: Signal, growth: Option<&Growth>, headroom: i64, trend_rate: i64) -> Blame {
    let Some(growth) = growth.filter(|growth| growth.total > 0) else {
        let growers = BTreeMap::new();
        return Blame { cause: Cause::Standing, growers, rate: trend_rate, present_rate: 0, amount: 0, span_ms: 0 };
    };
    let (mut tenants, mut protected, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for (id, gain) in growth.pods.iter().filter(|(_, gain)| gain.ongoing) {
        match world.pods.get(id) {
            Some(pod) if pod.protection.is_some() => protected.push((id, gain)),
            Some(_) => tenants.push((id, gain)),
            None => unknown.push((id, gain)),
        }
    }
    let sum = |gains: &[(&PodId, &Gain)]| gains.iter().map(|(_, gain)| gain.amount.counted).sum::<i64>();
    let is_major = |amount: i64| amount * 3 >= growth.total;
    let largest = [&tenants, &protected, &unknown].into_iter().flatten().map(|(_, gain)| gain.amount.counted).max();
    let is_large = |gain: &Gain| gain.amount.counted * 3 >= largest.unwrap_or(0);

    let room = |&(id, gain): &(&PodId, &Gain)| {
        let limit = world.own_limit(id, signal.resource())?;
        (is_large(gain) && gain.amount.limited * 5 >= gain.amount.real * 4).then_some((limit.limit - limit.used).max(0))
    };
    let mut self_limiting = Vec::new();
    if tenants.iter().filter_map(room).sum::<i64>() < headroom {
        (self_limiting, tenants) = tenants.into_iter().partition(|entry| room(entry).is_some());
    }

    let top_protected = protected.iter().max_by_key(|(_, gain)| gain.amount.counted);
    let (cause, amount) = if is_major(sum(&tenants)) {
        let real: i64 = tenants.iter().map(|(_, gain)| gain.amount.real.max(0)).sum();
        (if is_major(real) { Cause::Pods } else { Cause::Cache }, sum(&tenants))
    } else if is_major(sum(&self_limiting)) {
        (Cause::SelfLimiting, sum(&self_limiting))
    } else if let Some((id, gain)) = top_protected.filter(|_| is_major(sum(&protected))) {
        (Cause::Protected(world.pods[*id].clone()), gain.amount.counted)
    } else if is_major(sum(&unknown)) {
        (Cause::UnknownPod, sum(&unknown))
    } else {
        (Cause::Outside, growth.total - growth.pods.values().map(|gain| gain.amount.counted).sum::<i64>())
    };

    // Pods that have since stopped may have taken most of the fall, leaving only the last step to the outside.
    let (amount, span_ms) =
        if cause == Cause::Outside && !is_major(amount) { growth.last_step } else { (amount, growth.span_ms) };

    // A burst after a quiet spell is faster than its average since the last checkpoint.
    let rate = scale(growth.total, 1_000, growth.span_ms).max(trend_rate);
    let present_rate = tenants.iter().map(|(_, gain)| gain.present_per_s).sum();
    let amount_of = |gain: &Gain| if cause == Cause::Cache { gain.amount.counted } else { gain.amount.real };
    let largest = tenants.iter().map(|(_, gain)| amount_of(gain)).max().unwrap_or(0);
    let growers = tenants
        .iter()
        .filter(|(_, gain)| matches!(cause, Cause::Pods | Cause::Cache) && amount_of(gain) * 3 >= largest);
    let growers = growers.map(|(id, gain)| ((*id).clone(), scale(rate, amount_of(gain), growth.total))).collect();
    Blame { cause, growers, rate, present_rate, amount, span_ms }
}

//! The second stage: from the pods' usage to who is growing, how fast and since when.

mod history;
#[cfg(test)]
mod tests;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::history::UsageHistory;
use self::window::{Measure, Share, latest_growth};
use super::thresholds::SignalState;
use super::tuning::{BLAME_STEPS, MAJOR_PARTS, NOW_MS};
use crate::model::{NodeState, Pod, PodId, Resource, Usage};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cause {
    /// Nothing is growing by more than drift.
    #[default]
    Nobody,
    /// Pods that the guard may act on.
    Pods,
    /// The same, but through page cache, which only kubelet counts.
    Cache,
    Protected(Arc<Pod>),
    /// A cgroup or directory of a pod that the API server has not named.
    UnknownPod,
    /// The host, an image pull or the kernel; or a pod that could not be read, if there was one.
    Outside {
        has_unread: bool,
        /// The host's cgroup that did it, if that is known.
        unit: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Growth {
    pub per_s: i64,
    /// It is only coming back up to its recent peak.
    pub is_returning: bool,
    /// It may be held, but another pod is the cause: that one is far faster, or this one is returning.
    pub is_minor: bool,
    /// It writes to a local volume, so stopping it gives nothing back.
    pub is_local: bool,
    /// How much more it will take, if a limit of its own or its former peak says so.
    pub until_stop: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attribution {
    pub cause: Cause,
    /// The unprotected pods that are a large part of the growth.
    pub growers: BTreeMap<PodId, Growth>,
    /// How much the cause took, and in how long.
    pub amount: i64,
    pub span_ms: i64,
}

/// What counts as a pod's usage, which depends on how it grows.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Counted {
    Freed,
    WithCache,
    WithLocal,
}

impl Counted {
    pub fn of(self, usage: &Usage) -> i64 {
        match self {
            Self::Freed => usage.real - usage.kept,
            Self::WithCache => usage.counted,
            Self::WithLocal => usage.real,
        }
    }
}

impl Attribution {
    pub fn counted_for(&self, pod: &PodId) -> Counted {
        match self.growers.get(pod) {
            _ if self.cause == Cause::Cache => Counted::WithCache,
            Some(growth) if growth.is_local && !growth.is_minor => Counted::WithLocal,
            _ => Counted::Freed,
        }
    }

    /// Adds pods that are known to be growing although their readings do not show it.
    pub fn add_growers<'a>(&mut self, known: impl Iterator<Item = (&'a PodId, Growth)>) {
        let known: Vec<_> = known.collect();
        let Some(fastest_per_s) = known.iter().filter(|(_, it)| !it.is_minor).map(|(_, it)| it.per_s).max() else {
            return;
        };
        self.growers
            .values_mut()
            .for_each(|it| it.is_minor |= it.is_returning || it.per_s * MAJOR_PARTS < fastest_per_s);
        self.growers.extend(known.into_iter().map(|(pod, growth)| (pod.clone(), growth)));
        self.cause = Cause::Pods;
    }
}

/// How much growth it takes to matter.
#[derive(Clone, Copy)]
pub struct Materiality {
    /// Of unprotected pods: an amount, or else a rate that they keep up evenly.
    pub pods: i64,
    pub even_per_s: Option<i64>,
    /// Of anyone else. With `None` only pods are looked at.
    pub others: Option<i64>,
    /// How far a signal moves between two readings of its pods.
    pub step: i64,
    pub lately: Lately,
}

/// The time that is taken for the present where pods are read seldom, and the highest that the signal was in it.
#[derive(Clone, Copy)]
pub struct Lately {
    pub span_ms: i64,
    pub highest: i64,
    /// How far apart in time a sample's figures for a pod and for the signal can be.
    pub measuring_ms: i64,
}

impl Materiality {
    pub fn of(state: &SignalState, node: &NodeState) -> Self {
        let measuring_ms = node.measuring_ms(state.resource());
        let (step, span_ms) = (state.step(), 2 * (NOW_MS + measuring_ms));
        let lately = Lately { span_ms, highest: state.reading.available + state.fall_within(span_ms), measuring_ms };
        Self { pods: state.material(), even_per_s: None, others: Some(BLAME_STEPS * step), step, lately }
    }
}

pub fn attribute(history: &UsageHistory, node: &NodeState, resource: Resource, material: Materiality) -> Attribution {
    let counted = |material| share_out(history, node, resource, &|_, gain| gain.counted, material);
    let found = counted(material);
    match found.cause {
        Cause::Nobody | Cause::Cache => found,
        Cause::Pods => look_behind_peaks(history, node, resource, material, found),
        Cause::Protected(_) | Cause::UnknownPod | Cause::Outside { .. } => {
            let confirmed =
                counted(Materiality { pods: material.others.unwrap_or(material.pods), even_per_s: None, ..material });
            if confirmed.growers.is_empty() { confirmed } else { Attribution::default() }
        }
    }
}

/// A pod that peaks as it did before has come to the threshold only because another has grown since.
fn look_behind_peaks(
    history: &UsageHistory,
    node: &NodeState,
    resource: Resource,
    material: Materiality,
    mut found: Attribution,
) -> Attribution {
    // A peak may have come between two readings, so the one that was seen can be this much too low.
    let slack = material.step;
    let until_peak = |pod| Some((PodId::clone(pod), history.until_former_peak(pod, slack)?));
    let returning: BTreeMap<_, _> = found.growers.keys().filter_map(until_peak).collect();
    if returning.is_empty() {
        return found;
    }
    for (pod, growth) in &mut found.growers {
        growth.is_returning = returning.contains_key(pod);
        let until_peak = returning.get(pod).copied().filter(|&until| until >= 0);
        growth.until_stop = growth.until_stop.into_iter().chain(until_peak).min();
    }
    let above_peak = |pod: &PodId, gain: &Usage| gain.peak - if returning.contains_key(pod) { slack } else { 0 };
    // What is left over for the host means little beside a pod that swings, so it is left out.
    let mut new = share_out(history, node, resource, &above_peak, Materiality { others: None, ..material });
    let frees: i64 = new.growers.keys().filter_map(|pod| history.usage(pod)).map(|usage| usage.real).sum();
    if frees <= returning.values().map(|&until| until.max(0)).sum() {
        return found;
    }
    for (pod, growth) in found.growers {
        new.growers.entry(pod).or_insert(Growth { is_minor: growth.is_returning, ..growth });
    }
    new
}

fn share_out(
    history: &UsageHistory,
    node: &NodeState,
    resource: Resource,
    measure: Measure,
    material: Materiality,
) -> Attribution {
    let Some(window) = latest_growth(history, measure, material) else {
        return Attribution::default();
    };
    let (mut tenants, mut protected, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for share in &window.pods {
        match node.pods.get(share.pod) {
            Some(pod) if pod.protection.is_some() => protected.push(share),
            Some(_) => tenants.push(share),
            None => unknown.push(share),
        }
    }
    let sum = |shares: &[&Share]| shares.iter().map(|share| share.amount).sum::<i64>();
    let total = window.outside + window.pods.iter().map(|share| share.amount).sum::<i64>();
    // Half, because the window is cut to fit and its shares are then discounted.
    let is_major = |amount: i64| amount * MAJOR_PARTS >= total && 2 * amount >= window.least;
    let named = |cause, amount| Attribution { cause, amount, span_ms: window.span_ms, growers: BTreeMap::new() };
    if !is_major(sum(&tenants)) {
        return match protected.iter().max_by_key(|share| share.amount) {
            Some(top) if is_major(sum(&protected)) => named(Cause::Protected(node.pods[top.pod].clone()), top.amount),
            _ if is_major(sum(&unknown)) => named(Cause::UnknownPod, sum(&unknown)),
            _ if is_major(window.outside) => {
                named(Cause::Outside { has_unread: window.has_unread, unit: None }, window.outside)
            }
            _ => Attribution::default(),
        };
    }

    let real = |share: &Share| share.amount.min(share.gain.real).max(0);
    let is_cache = tenants.iter().map(|share| real(share)).sum::<i64>() * MAJOR_PARTS < sum(&tenants);
    let size = |share: &Share| if is_cache { share.amount } else { real(share) };
    let largest = tenants.iter().map(|share| size(share)).max().unwrap_or(0);
    let growers = tenants.iter().filter(|share| size(share) * MAJOR_PARTS >= largest).map(|share| {
        let is_limited = share.gain.limited * 5 >= share.gain.real * 4;
        let limit = node.own_limit(share.pod, resource).filter(|_| is_limited && !is_cache);
        let until_stop = limit.map(|limit| (limit.limit - limit.used).max(0));
        let is_local = 2 * share.gain.kept > share.gain.real;
        (share.pod.clone(), Growth { per_s: share.per_s, is_returning: false, is_minor: false, is_local, until_stop })
    });
    Attribution {
        growers: growers.collect(),
        ..named(if is_cache { Cause::Cache } else { Cause::Pods }, sum(&tenants))
    }
}

//! Decisions in words and in tables.

use std::sync::Arc;

use super::action::Action;
use super::attribution::{Attribution, Cause, Counted};
use super::selection::{Candidate, Ranking, Spared};
use super::thresholds::{Breach, SignalState};
use crate::model::text::{duration, printable};
use crate::model::{Evidence, LineKind, NodeState, Obstacle, Orders, Pod, Ranked, Resource, Role, Signal, Victim};

/// How much of each order a report carries, beside the protected pods.
const EVIDENCE_ROWS: usize = 8;

/// "imagefs.available is 700Mi and falling 40Mi/s, 120Mi above kubelet's hard line of 580Mi (default)"
pub fn situation(&Breach { state, threshold, .. }: &Breach) -> String {
    let show = |amount| state.resource().show(amount);
    let (available, rate) = (state.reading.available, state.falling_per_s());
    let falling = if rate > 0 { format!(" and falling {}/s", show(rate)) } else { String::new() };
    let side = if available < threshold.level { "below" } else { "above" };
    let line = match threshold.kind {
        LineKind::Floor => "the floor".to_owned(),
        kind => format!("kubelet's {kind} line"),
    };
    let (distance, level) = (show((available - threshold.level).abs()), show(threshold.level));
    format!(
        "{} is {}{falling}, {distance} {side} {line} of {level} ({})",
        state.signal,
        show(available),
        threshold.source
    )
}

/// "it holds 2.1Gi on a request of 0 at priority 1000, and grows 40Mi/s"
pub fn merits(victim: &Candidate, resource: Resource) -> String {
    let mut holds = resource.amount(victim.frees());
    if let (Counted::WithLocal, Some(rate)) = (victim.counted, victim.growth_per_s) {
        return format!("it has written {holds} to a local volume, and adds {}/s", resource.show(rate));
    }
    if matches!(resource, Resource::Memory | Resource::Disk) {
        holds += &format!(" on a request of {}", resource.show(victim.pod.requests.of(resource)));
    }
    let why = match (&victim.stands_in_for, victim.growth_per_s) {
        (Some(protected), _) => {
            format!("goes in place of protected pod {}, which kubelet would evict just before it", protected.api)
        }
        _ if victim.role(resource) == Role::Volunteer => "has volunteered to go first".to_owned(),
        (None, Some(rate)) => format!("grows {}/s", resource.show(rate)),
        (None, None) => "makes room for a growing pod of a higher priority".to_owned(),
    };
    format!("it holds {holds} at priority {}, and {why}", victim.pod.priority)
}

/// Why a cause rules out every action, if it does.
pub fn foreign_cause(attribution: &Attribution, resource: Resource) -> Option<(Obstacle, Option<&Arc<Pod>>, String)> {
    let took = || format!("took {} in the last {}", resource.show(attribution.amount), duration(attribution.span_ms));
    match &attribution.cause {
        Cause::Protected(pod) => Some((
            Obstacle::ProtectedCause,
            Some(pod),
            format!("protected pod {} is the cause and {}", pod.api, took()),
        )),
        Cause::UnknownPod => {
            Some((Obstacle::Blind, None, format!("a pod that the API server has not named {}", took())))
        }
        Cause::Outside { has_unread, unit } => {
            let suspects = match (unit.as_deref().map(printable), resource.is_on_disk()) {
                // What a unit writes may go to another disk, or over its own files.
                (Some(unit), true) => format!("the host, most likely {unit},"),
                (Some(unit), false) => unit,
                (None, true) => "the host or an image pull".into(),
                (None, false) => "the host or the kernel".into(),
            };
            let doubt = if *has_unread { ", unless it was a pod that could not be measured" } else { "" };
            Some((Obstacle::OutsideCause, None, format!("the cause is outside the pods: {suspects} {}{doubt}", took())))
        }
        Cause::Pods | Cause::Cache | Cause::Nobody => None,
    }
}

fn row(pod: &Pod, usage: Option<i64>, request: i64, growth_per_s: Option<i64>) -> Ranked {
    Ranked {
        place: None,
        namespace: pod.api.namespace.clone(),
        name: pod.api.name.clone(),
        priority: pod.priority,
        usage,
        request,
        growth_per_s,
        protected: pod.protection.clone(),
        skipped: None,
    }
}

/// The first `head` pods, and every protected one that has a place.
fn kubelet_rows(node: &NodeState, signal: Signal, attribution: &Attribution, head: usize) -> Vec<Ranked> {
    let mut places = 1..;
    let rows = node.kubelet_queue(signal).into_iter().enumerate().filter_map(|(index, entry)| {
        let pod = &*entry.pod;
        let place = if pod.kubelet_exempt { None } else { places.next() };
        (index < head || (place.is_some() && pod.protection.is_some())).then(|| Ranked {
            place,
            skipped: pod.kubelet_exempt.then(|| "critical or static".into()),
            ..row(pod, entry.usage, entry.request, attribution.growers.get(&pod.id).map(|growth| growth.per_s))
        })
    });
    rows.collect()
}

/// Where the protected pods stand in kubelet's queue, and no more.
pub fn exposure(node: &NodeState, signal: Signal) -> Orders {
    Orders { kubelet: kubelet_rows(node, signal, &Attribution::default(), 0), ..Orders::default() }
}

/// The first `head` rows of each order.
pub fn orders(
    node: &NodeState,
    state: &SignalState,
    attribution: &Attribution,
    ranking: &Ranking,
    head: usize,
) -> Orders {
    let resource = state.resource();
    let own_row = |it: &Candidate| row(&it.pod, it.usage, it.pod.requests.of(resource), it.growth_per_s);
    let reason = |spared| match spared {
        Spared::Protected => "protected".into(),
        Spared::Unread => "no reading".into(),
        Spared::WithinRequest => "within its request".into(),
        Spared::SteadyDaemon => "a DaemonSet's pod that is not growing".into(),
        Spared::Steady => "not growing, and of no lower priority than the pod that is".into(),
        Spared::TooSmall => format!("frees too little: {} is needed", resource.show(ranking.need)),
    };
    let (guard, spared) = (ranking.order.iter().take(head), ranking.spared.iter().take(head));
    Orders {
        kubelet: kubelet_rows(node, state.signal, attribution, head),
        guard: guard.zip(1..).map(|(it, place)| Ranked { place: Some(place), ..own_row(it) }).collect(),
        spared: spared.map(|(it, why)| Ranked { skipped: Some(reason(*why)), ..own_row(it) }).collect(),
    }
}

pub fn evidence(
    node: &NodeState,
    state: &SignalState,
    attribution: &Attribution,
    ranking: &Ranking,
    victim: Option<Victim>,
) -> Evidence {
    Evidence { signal: state.view(), orders: orders(node, state, attribution, ranking, EVIDENCE_ROWS), victim }
}

pub fn victim_facts(breach: &Breach, victim: &Candidate, action: &Action) -> Victim {
    Victim {
        role: victim.role(breach.resource()),
        usage: victim.frees(),
        growth_per_s: victim.growth_per_s,
        threshold: breach.threshold.level,
        is_evicted: action.evicts(),
        grace_s: action.grace_s,
    }
}

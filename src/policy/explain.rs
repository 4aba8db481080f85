//! Decisions in words and in tables.

use std::collections::BTreeMap;

use super::cause::{Blame, Cause};
use super::choice::{Candidate, Choice, Spared};
use super::gauge::{Gauge, Mark};
use super::world::World;
use crate::model::text::duration;
use crate::model::{Evidence, LineKind, Obstacle, Orders, Pod, PodId, Ranked, Resource, Signal};

/// How much of each order a report carries, beside the protected pods.
const EVIDENCE_ROWS: usize = 8;

/// "imagefs.available is 700Mi and falling 40Mi/s, 120Mi above kubelet's hard line of 580Mi (default)"
pub fn situation(gauge: &Gauge, mark: &Mark) -> String {
    let show = |amount| gauge.signal.resource().show(amount);
    let (available, rate) = (gauge.reading.available, gauge.trend.falling_per_s());
    let falling = if rate > 0 { format!(" and falling {}/s", show(rate)) } else { String::new() };
    let side = if available < mark.level { "below" } else { "above" };
    let line = match mark.kind {
        LineKind::Floor => "the floor".to_owned(),
        kind => format!("kubelet's {kind} line"),
    };
    let (distance, level) = (show((available - mark.level).abs()), show(mark.level));
    format!("{} is {}{falling}, {distance} {side} {line} of {level} ({})", gauge.signal, show(available), mark.source)
}

/// "it holds 2.1Gi on a request of 0 at priority 1000, and grows 40Mi/s"
pub fn merits(victim: &Candidate, resource: Resource) -> String {
    let mut holds = resource.amount(victim.frees());
    if matches!(resource, Resource::Memory | Resource::Disk) {
        holds += &format!(" on a request of {}", resource.show(victim.pod.requests.of(resource)));
    }
    let why = match victim.growth_per_s {
        Some(rate) => format!("grows {}/s", resource.show(rate)),
        None => "is the lowest in priority of those that free enough".to_owned(),
    };
    format!("it holds {holds} at priority {}, and {why}", victim.pod.priority)
}

/// Why a cause rules out every action, if it does.
pub fn foreign_cause(blame: &Blame, resource: Resource) -> Option<(Obstacle, String)> {
    let took = format!("{} in the last {}", resource.show(blame.amount), duration(blame.span_ms));
    match &blame.cause {
        Cause::Protected(pod) => {
            Some((Obstacle::ProtectedCause, format!("protected pod {} is the cause and took {took}", pod.api)))
        }
        Cause::UnknownPod => Some((Obstacle::Blind, format!("a pod that the API server has not named took {took}"))),
        Cause::Outside => {
            let suspects = if resource.is_on_disk() {
                "the host, a hostPath volume or an image pull"
            } else {
                "the host or the kernel"
            };
            Some((Obstacle::OutsideCause, format!("the cause is outside the pods: {suspects} took {took}")))
        }
        Cause::Pods | Cause::Cache | Cause::SelfLimiting | Cause::Standing => None,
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
fn kubelet_rows(world: &World, signal: Signal, growers: &BTreeMap<PodId, i64>, head: usize) -> Vec<Ranked> {
    let mut places = 1..;
    let rows = world.kubelet_queue(signal).into_iter().enumerate().filter_map(|(index, entry)| {
        let pod = &*entry.pod;
        let place = if pod.kubelet_exempt { None } else { places.next() };
        (index < head || (place.is_some() && pod.protection.is_some())).then(|| Ranked {
            place,
            skipped: pod.kubelet_exempt.then(|| "critical or static".into()),
            ..row(pod, entry.usage, entry.request, growers.get(&pod.id).copied())
        })
    });
    rows.collect()
}

/// Where the protected pods stand in kubelet's queue, and no more.
pub fn exposure(world: &World, signal: Signal) -> Orders {
    Orders { kubelet: kubelet_rows(world, signal, &BTreeMap::new(), 0), ..Orders::default() }
}

/// The first `head` rows of each order.
pub fn orders(world: &World, gauge: &Gauge, choice: &Choice, head: usize) -> Orders {
    let resource = gauge.signal.resource();
    let own_row = |it: &Candidate| row(&it.pod, it.usage, it.pod.requests.of(resource), it.growth_per_s);
    let reason = |spared| match spared {
        Spared::Protected => "protected".into(),
        Spared::Unread => "no reading".into(),
        Spared::WithinRequest => "within its request".into(),
        Spared::SteadyDaemon => "a DaemonSet's pod that is not growing".into(),
        Spared::TooSmall => format!("frees too little: {} is needed", resource.show(choice.need)),
    };
    let (guard, spared) = (choice.order.iter().take(head), choice.spared.iter().take(head));
    Orders {
        kubelet: kubelet_rows(world, gauge.signal, &choice.blame.growers, head),
        guard: guard.zip(1..).map(|(it, place)| Ranked { place: Some(place), ..own_row(it) }).collect(),
        spared: spared.map(|(it, why)| Ranked { skipped: Some(reason(*why)), ..own_row(it) }).collect(),
    }
}

pub fn evidence(world: &World, gauge: &Gauge, choice: &Choice) -> Evidence {
    Evidence { signal: gauge.view(), orders: orders(world, gauge, choice, EVIDENCE_ROWS) }
}

//! Decisions in words and in tables.

use super::cause::{Blame, Cause};
use super::choice::{Candidate, Choice, Spared};
use super::gauge::{Gauge, Mark};
use super::world::World;
use crate::model::text::duration;
use crate::model::{Evidence, LineKind, Obstacle, Orders, Pod, Ranked, Resource};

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

pub fn orders(world: &World, gauge: &Gauge, choice: &Choice) -> Orders {
    let resource = gauge.signal.resource();
    let row = |pod: &Pod, usage, request| Ranked {
        place: None,
        namespace: pod.api.namespace.clone(),
        name: pod.api.name.clone(),
        priority: pod.priority,
        usage,
        request,
        growth_per_s: choice.blame.growers.get(&pod.id).copied(),
        protected: pod.protection.clone(),
        skipped: None,
    };
    let own_row = |it: &Candidate| row(&it.pod, it.usage, it.pod.requests.of(resource));
    let mut places = 1..;
    let kubelet = world.kubelet_queue(gauge.signal).into_iter().map(|entry| Ranked {
        place: if entry.pod.kubelet_exempt { None } else { places.next() },
        skipped: entry.pod.kubelet_exempt.then(|| "critical or static".into()),
        ..row(&entry.pod, entry.usage, entry.request)
    });
    let reason = |spared| match spared {
        Spared::Protected => "protected".into(),
        Spared::Unread => "no reading".into(),
        Spared::WithinRequest => "within its request".into(),
        Spared::SteadyDaemon => "a DaemonSet's pod that is not growing".into(),
        Spared::TooSmall => format!("frees too little: {} is needed", resource.show(choice.need)),
    };
    Orders {
        kubelet: kubelet.collect(),
        guard: choice.order.iter().zip(1..).map(|(it, place)| Ranked { place: Some(place), ..own_row(it) }).collect(),
        spared: choice.spared.iter().map(|(it, why)| Ranked { skipped: Some(reason(*why)), ..own_row(it) }).collect(),
    }
}

pub fn evidence(world: &World, gauge: &Gauge, choice: &Choice) -> Evidence {
    let mut orders = orders(world, gauge, choice);
    for order in [&mut orders.kubelet, &mut orders.guard, &mut orders.spared] {
        let mut rows = 0..;
        order.retain(|row| rows.next() < Some(EVIDENCE_ROWS) || (row.protected.is_some() && row.place.is_some()));
        order.shrink_to_fit();
    }
    Evidence { signal: gauge.view(), orders }
}

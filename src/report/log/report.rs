//! A decision and its evidence as one log line.

use std::fmt::Write;

use crate::model::{Happening, Orders, Ranked, Report, Resource};
use crate::report::render;

/// Keeps a line well under the 16 KiB at which container runtimes split it.
const MAX_PODS: usize = 12;

/// Amounts are bytes, inodes or tasks. A field that does not apply is left out.
pub fn report(report: &Report) {
    let signal = report.evidence.as_ref().map(|evidence| &evidence.signal);
    let line = signal.and_then(|signal| signal.lines.first());
    let orders = report.evidence.as_ref().map(|evidence| &evidence.orders);
    let order = |pick: fn(&Orders) -> &[Ranked]| Some(pods(report.resource, pick(orders?), orders?));
    let (obstacle, relief) = match report.happening {
        Happening::Blocked(obstacle) => (Some(obstacle.name()), None),
        Happening::Ended { predicted, measured, .. } => (None, Some((predicted, measured))),
        _ => (None, None),
    };
    // A level is part of a call site, so it cannot be a variable.
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                id = report.id(),
                reason = report.happening.reason(),
                resource = report.resource.name(),
                pod = report.pod.as_ref().map(ToString::to_string),
                obstacle,
                predicted = relief.map(|(predicted, _)| predicted),
                measured = relief.map(|(_, measured)| measured),
                signal = signal.map(|signal| signal.signal.name()),
                available = signal.map(|signal| signal.available),
                capacity = signal.map(|signal| signal.capacity),
                falling_per_s = signal.map(|signal| signal.falling_per_s),
                line = line.map(|line| line.kind.name()),
                line_level = line.map(|line| line.level),
                line_source = line.map(|line| line.source.as_str()),
                reached_in_ms = line.and_then(|line| line.reached_in_ms),
                kubelet_queue = order(|orders| &orders.kubelet),
                guard_order = order(|orders| &orders.guard),
                spared = order(|orders| &orders.spared),
                "{}",
                report.message
            )
        };
    }
    if report.happening.is_routine() { log!(info) } else { log!(warn) }
}

/// `1. shop/leak (priority 0, uses 900Mi, requests 64Mi, +30Mi/s); 2. …`
fn pods(resource: Resource, pods: &[Ranked], orders: &Orders) -> String {
    let shown = render::head(pods, MAX_PODS).take(2 * MAX_PODS);
    let mut entries: Vec<_> = shown.map(|pod| entry(resource, pod, orders.usage_of(pod))).collect();
    let left_out = pods.len() - entries.len();
    if left_out > 0 {
        entries.push(format!("{left_out} more"));
    }
    entries.join("; ")
}

fn entry(resource: Resource, pod: &Ranked, usage: Option<i64>) -> String {
    let mut entry = pod.place.map(|place| format!("{place}. ")).unwrap_or_default();
    let usage = usage.map_or("not measured yet".into(), |usage| format!("uses {}", resource.show(usage)));
    let request = resource.show(pod.request);
    let _ = write!(entry, "{}/{} (priority {}, {usage}, requests {request}", pod.namespace, pod.name, pod.priority);
    let growth = render::growth(resource, pod);
    for remark in growth.into_iter().chain(render::note(pod)) {
        let _ = write!(entry, ", {remark}");
    }
    entry + ")"
}

//! The gauges that come from a view. What is not known has no series.

use std::time::Duration;

use super::{Page, seconds, unit};
use crate::model::{Orders, Resource, SignalView, View};
use crate::report::knows_pods;

/// How many protected pods get a series in each metric. For a queue, they are those that kubelet would evict first.
const MAX_QUEUED_PODS: usize = 8;

pub fn write(page: &mut Page, view: &View, age: Duration) {
    page.gauge("info", "The guard's version, mode and node.")
        .add(&[("version", env!("CARGO_PKG_VERSION")), ("mode", view.mode.name()), ("node_name", &view.node)], 1.0);
    if knows_pods(view) {
        page.gauge("pods", "Pods that the guard knows on this node.").add(&[], view.pods as f64);
        page.gauge("protected_pods", "Pods that the guard never touches.").add(&[], view.protected_pods as f64);
    }
    for pod in view.exposed_pods.iter().take(MAX_QUEUED_PODS) {
        page.gauge("exposed_pod", "Present for a networking pod that kubelet may evict.")
            .add(&[("pod_namespace", &pod.namespace), ("pod_name", &pod.name)], 1.0);
    }
    if let Some(bytes) = view.unreserved_bytes {
        page.gauge(
            "unreserved_host_memory_bytes",
            "Present while the host uses more memory than kubelet reserves for it.",
        )
        .add(&[], bytes as f64);
    }
    for signal_view in &view.signals {
        signal(page, signal_view);
    }
    for (resource, orders) in &view.orders {
        queue(page, *resource, orders);
    }
    ladder(page, view);
    for problem in view.problems.keys() {
        page.gauge("problem", "Present while there is something that the guard cannot see or do.")
            .add(&[("problem", problem)], 1.0);
    }
    for shortage in view.shortages.keys() {
        page.gauge("shortage", "Present while the node is short of something that no eviction is known to cure.")
            .add(&[("shortage", shortage)], 1.0);
    }
    for (data, age_ms) in &view.data_age_ms {
        page.gauge("data_age_seconds", "How old each kind of data is.")
            .add(&[("data", data)], seconds(age_ms.saturating_add(age.as_millis() as i64)));
    }
}

fn signal(page: &mut Page, view: &SignalView) {
    let (signal, unit) = (("signal", view.signal.name()), unit(view.signal.resource()));
    page.gauge(&format!("available_{unit}"), "What is left of a signal.").add(&[signal], view.available as f64);
    page.gauge(&format!("capacity_{unit}"), "A signal's capacity.").add(&[signal], view.capacity as f64);
    for line in &view.lines {
        let labels = [signal, ("kind", line.kind.name())];
        page.gauge(&format!("line_{unit}"), "A level that a signal must stay above.").add(&labels, line.level as f64);
        if let Some(ms) = line.reached_in_ms {
            page.gauge("time_to_line_seconds", "Time until a falling signal reaches a line at its present rate.")
                .add(&labels, seconds(ms));
        }
    }
    if let Some(headroom) = view.lines.iter().map(|line| line.headroom).min()
        && view.capacity > 0
    {
        page.gauge("headroom_ratio", "Distance to a signal's nearest line over its capacity; negative past the line.")
            .add(&[signal], headroom as f64 / view.capacity as f64);
    }
}

fn queue(page: &mut Page, resource: Resource, orders: &Orders) {
    let exposed = orders.kubelet.iter().filter(|pod| pod.protected.is_some());
    for (pod, place) in exposed.filter_map(|pod| Some((pod, pod.place?))).take(MAX_QUEUED_PODS) {
        // Not `namespace` and `pod`: Prometheus gives those names to the guard's own pod.
        let labels = [("resource", resource.name()), ("pod_namespace", &pod.namespace), ("pod_name", &pod.name)];
        page.gauge("protected_pod_queue_place", "Where a protected pod stands in kubelet's eviction queue; 1 is next.")
            .add(&labels, place as f64);
    }
}

fn ladder(page: &mut Page, view: &View) {
    for (rung, unavailable) in &view.rungs {
        page.gauge("rung_available", "Whether a rung that the mode allows can be used.")
            .add(&[("rung", rung.name())], unavailable.is_none().into());
    }
    let brakes = &view.brakes;
    for resource in Resource::ALL {
        page.gauge("breaker_open", "1 while the guard holds back after actions that brought no relief.")
            .add(&[("resource", resource.name())], brakes.open_breakers.contains(resource).into());
    }
    page.gauge("paused", "1 while an operator has paused the guard.").add(&[], brakes.paused.into());
    page.gauge("recent_victims", "Workloads that lost a pod in the last ten minutes.").add(&[], brakes.victims as f64);
    page.gauge("max_victims", "The cap on recent victims.").add(&[], brakes.max_victims as f64);
    page.gauge("actions_in_progress", "Victims that are being stopped.").add(&[], view.actions.len() as f64);
    page.gauge("held_pods", "Pods whose growth is being held.")
        .add(&[], view.actions.iter().map(|action| action.held_pods as f64).sum());
}

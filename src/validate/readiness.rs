//! What a pod's or a node's status says is wrong.

use crate::model::api::{Condition, ContainerStatus, Node, Pod};

/// Why the pod is not ready, if it is not.
pub fn pod_problem(pod: &Pod) -> Option<String> {
    let status = &pod.status;
    if pod.metadata.deletion_timestamp.is_some() {
        return Some("terminating".into());
    }
    if status.is_finished() {
        return Some(joined(&[&status.phase, &status.reason, &status.message]));
    }
    if pod.spec.node_name.is_empty() {
        let scheduler = condition(&status.conditions, "PodScheduled");
        return Some(joined(&["not scheduled", scheduler.map_or("", |c| &c.message)]));
    }
    let ready = condition(&status.conditions, "Ready");
    if status.phase == "Running" && ready.is_some_and(|c| c.status == "True") {
        return None;
    }
    // An init container that is stuck explains the containers that wait for it.
    let unready = status.all_containers().find(|container| !container.ready);
    Some(unready.map(container_problem).unwrap_or_else(|| {
        let phase = if status.phase == "Running" { "running but not ready" } else { &status.phase };
        joined(&[phase, ready.map_or("", |c| &c.message)])
    }))
}

fn container_problem(container: &ContainerStatus) -> String {
    let state = container.state.waiting.as_ref().or(container.state.terminated.as_ref());
    let mut text = joined(&[&format!("container {} is not ready", container.name), state.map_or("", |s| &s.reason)]);
    if let Some(last) = container.last_state.terminated.as_ref().filter(|_| container.restart_count > 0) {
        text += &format!(" (restarts: {}, last exit: {})", container.restart_count, last.reason);
    }
    text
}

/// What the node itself says against its network.
pub fn network_problem(node: &Node) -> Option<String> {
    let unavailable = condition(&node.status.conditions, "NetworkUnavailable").filter(|c| c.status == "True");
    let no_plugin = unready(node).filter(|c| c.message.contains("NetworkPluginNotReady"));
    unavailable.or(no_plugin).map(|c| joined(&[&c.reason, &c.message]))
}

/// The node's `Ready` condition, unless that is true.
pub fn unready(node: &Node) -> Option<&Condition> {
    condition(&node.status.conditions, "Ready").filter(|c| c.status != "True")
}

fn condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

fn joined(parts: &[&str]) -> String {
    parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

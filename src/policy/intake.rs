//! From a pod in the API to what the policy needs of it.

use std::sync::Arc;

use crate::config::Protect;
use crate::kubelet::requests;
use crate::model::{Container, KubeletVersion, Pod, PodRef, Protection, api};
use crate::protection;

const DEFAULT_GRACE_S: i64 = 30;
const VOLUNTEER_ANNOTATION: &str = "evictguard/evict-first";

/// `None` for a pod that has finished, which kubelet no longer ranks.
pub fn admit(pod: &api::Pod, protect: &Protect, version: KubeletVersion) -> Option<Pod> {
    let api::Pod { metadata, spec, status } = pod;
    if status.is_finished() {
        return None;
    }
    // A pod that runs can have any `config.hash` annotation, but never this one.
    let static_id = metadata.annotations.get("kubernetes.io/config.mirror");
    let limited = |container: &api::Container| container.resources.limits.contains_key("memory");
    let started = status.all_containers().filter_map(|status| {
        let requests = spec.all_containers().find(|it| it.name == status.name).map(requests::of_container);
        let container = Container { name: status.name.clone(), requests: requests.unwrap_or_default() };
        Some((status.container_id.split_once("://")?.1.to_owned(), container))
    });
    let (mut container_ids, mut containers): (Vec<_>, Vec<_>) = started.unzip();
    container_ids.shrink_to_fit();
    containers.shrink_to_fit();
    Some(Pod {
        id: static_id.unwrap_or(&metadata.uid).as_str().into(),
        api: PodRef::of(pod),
        priority: spec.priority.unwrap_or(0),
        priority_class: spec.priority_class_name.clone(),
        labels: metadata.labels.clone().into_iter().collect(),
        kubelet_requests: requests::for_eviction(pod, version),
        requests: requests::promised(pod),
        protection: protection::of(pod, protect),
        kubelet_exempt: protection::kubelet_exempt(pod),
        grace_s: spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_S),
        deleted_by_unix_ms: metadata.deletion_timestamp.map(|deadline| deadline.as_millisecond()),
        restarts: restarts(pod),
        partly_limited: spec.all_containers().any(limited) && !spec.all_containers().all(limited),
        idle: status.all_containers().all(|container| container.state.running.is_none()),
        volunteers: metadata.annotations.get(VOLUNTEER_ANNOTATION).is_some_and(|it| it.eq_ignore_ascii_case("true")),
        container_ids,
        containers,
    })
}

/// Whether every container that may be running would be started again after exiting 0. An init container would not:
/// it would count as finished, and the pod would go on without its work.
fn restarts(api::Pod { spec, status, .. }: &api::Pod) -> bool {
    let always = |policy: &String| matches!(policy.as_str(), "Always" | "");
    let is_initialized = status.conditions.iter().any(|it| it.kind == "Initialized" && it.status == "True");
    // The condition stays true when a new sandbox runs the init containers again.
    let is_finished = |init: &api::Container| {
        let mut statuses = status.init_container_statuses.iter().filter(|it| it.name == init.name);
        is_initialized && statuses.all(|it| it.state.running.is_none())
    };
    always(&spec.restart_policy)
        && spec.containers.iter().all(|container| always(&container.restart_policy))
        && spec.init_containers.iter().all(|init| init.restart_policy == "Always" || is_finished(init))
}

/// Adds the protection that the operator's settings give now. Taking any away waits for the pod's full spec.
pub fn reprotect(pod: &Arc<Pod>, protect: &Protect) -> Arc<Pod> {
    if pod.protection.is_some() || *protect == Protect::default() {
        return pod.clone();
    }
    let mut outline = api::Pod::default();
    outline.metadata.namespace.clone_from(&pod.api.namespace);
    outline.metadata.labels = pod.labels.iter().cloned().collect();
    outline.spec.priority_class_name.clone_from(&pod.priority_class);
    match protection::of(&outline, protect) {
        protection @ Some(Protection::Configured(_)) => Arc::new(Pod { protection, ..Pod::clone(pod) }),
        _ => pod.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pod_counts_as_restarting_only_if_no_container_that_runs_could_finish() {
        let restarts = |spec: Value, initialized: &str, state: &str| {
            let conditions = json!([{"type": "Initialized", "status": initialized}]);
            let status =
                json!({"conditions": conditions, "initContainerStatuses": [{"name": "a", "state": {state: {}}}]});
            restarts(&serde_json::from_value(json!({"spec": spec, "status": status})).unwrap())
        };
        let init = || json!({"initContainers": [{"name": "a"}]});
        assert!(restarts(init(), "True", "terminated"));
        assert!(!restarts(init(), "False", "waiting") && !restarts(init(), "False", "running"));
        assert!(!restarts(init(), "True", "running"), "a new sandbox runs it again");
        assert!(restarts(json!({"initContainers": [{"name": "a", "restartPolicy": "Always"}]}), "True", "running"));
        assert!(!restarts(json!({"containers": [{"restartPolicy": "Never"}]}), "True", "terminated"));
        assert!(!restarts(json!({"restartPolicy": "OnFailure"}), "True", "terminated"));
    }
}

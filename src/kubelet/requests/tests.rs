use serde_json::{Value, json};

use super::*;

const MI: i64 = 1 << 20;

fn container(name: &str, memory_mi: i64) -> Value {
    json!({"name": name, "resources": {"requests": {"memory": format!("{memory_mi}Mi"), "ephemeral-storage": "1Mi"}}})
}

fn sidecar(name: &str, memory_mi: i64) -> Value {
    let mut sidecar = container(name, memory_mi);
    sidecar["restartPolicy"] = "Always".into();
    sidecar
}

fn pod(spec: Value, status: Value) -> Pod {
    serde_json::from_value(json!({"spec": spec, "status": status})).unwrap()
}

/// On 1.32, 1.33 and 1.34, and as promised.
fn memory_mi(pod: &Pod) -> [i64; 4] {
    let on = |minor| for_eviction(pod, KubeletVersion(minor));
    [on(32), on(33), on(34), promised(pod)].map(|requests| requests.memory_bytes / MI)
}

#[test]
fn app_containers_add_up_unless_an_init_container_is_larger() {
    let with =
        |mi| json!({"containers": [container("a", 100), container("b", 50)], "initContainers": [container("i", mi)]});
    assert_eq!(memory_mi(&pod(with(120), json!({}))), [150; 4]);
    assert_eq!(memory_mi(&pod(with(400), json!({}))), [400; 4]);
    assert_eq!(promised(&pod(with(400), json!({}))).disk_bytes, 2 * MI);
}

#[test]
fn sidecars_count_as_init_containers_before_1_34() {
    let spec = json!({"containers": [container("a", 100)], "initContainers": [sidecar("s", 60)]});
    assert_eq!(memory_mi(&pod(spec, json!({}))), [100, 100, 160, 160]);
}

#[test]
fn an_init_container_runs_beside_only_the_sidecars_before_it() {
    let init = [sidecar("before", 10), container("init", 500), sidecar("after", 20)];
    let spec = json!({"containers": [container("a", 100)], "initContainers": init});
    assert_eq!(memory_mi(&pod(spec, json!({}))), [500, 500, 510, 510]);
}

#[test]
fn kubelet_adds_overhead_only_to_a_request() {
    let with = |mi| pod(json!({"containers": [container("a", mi)], "overhead": {"memory": "30Mi"}}), json!({}));
    assert_eq!(memory_mi(&with(100)), [130; 4]);
    assert_eq!(memory_mi(&with(0)), [0, 0, 0, 30]);
}

#[test]
fn pod_level_resources_replace_every_container_request_from_1_34() {
    let with = |resources| pod(json!({"containers": [container("a", 100)], "resources": resources}), json!({}));
    let pod = with(json!({"requests": {"memory": "300Mi"}}));
    assert_eq!(memory_mi(&pod), [100, 100, 300, 300]);
    assert_eq!([for_eviction(&pod, KubeletVersion(34)).disk_bytes, promised(&pod).disk_bytes], [0, MI]);
    assert_eq!(memory_mi(&with(json!({"limits": {"cpu": 1}}))), [100, 100, 0, 100]);
}

fn resizing(from_mi: i64, to_mi: i64, reason: &str) -> Pod {
    let status = json!({
        "conditions": [{"type": "PodResizePending", "reason": reason}],
        "containerStatuses": [{"name": "a", "allocatedResources": {"memory": format!("{from_mi}Mi")}}],
    });
    pod(json!({"containers": [container("a", to_mi)]}), status)
}

#[test]
fn during_a_resize_kubelet_goes_by_its_allocation_and_the_promise_by_the_larger() {
    assert_eq!(memory_mi(&resizing(100, 400, "Deferred")), [400, 100, 100, 400]);
    assert_eq!(memory_mi(&resizing(400, 100, "Deferred")), [100, 400, 400, 400]);
    assert_eq!(for_eviction(&resizing(100, 400, "Deferred"), KubeletVersion(34)).disk_bytes, MI);
}

#[test]
fn an_infeasible_resize_promises_nothing() {
    assert_eq!(memory_mi(&resizing(100, 9_000_000, "Infeasible"))[1..], [100; 3]);
}

#[test]
fn an_infeasible_first_request_promises_nothing() {
    let mut pod = resizing(0, 9_000_000, "Infeasible");
    pod.status.container_statuses[0].allocated_resources.clear();
    assert_eq!(memory_mi(&pod)[1..], [0; 3]);
}

#[test]
fn a_pod_level_resize_counts_like_a_containers() {
    let resizing = |to: &str, reason: &str, allocated: Value| {
        let spec = json!({
            "containers": [container("a", 100)],
            "resources": {"requests": {"memory": to}},
            "overhead": {"memory": "30Mi"},
        });
        let conditions = json!([{"type": "PodResizePending", "reason": reason}]);
        let [.., ranked, promised] =
            memory_mi(&pod(spec, json!({"conditions": conditions, "allocatedResources": allocated})));
        [ranked, promised]
    };
    assert_eq!(resizing("9Ti", "Infeasible", json!({"memory": "330Mi"})), [330, 330]);
    assert_eq!(resizing("9Ti", "Infeasible", json!({})), [0, 130]);
    assert_eq!(resizing("500Mi", "Deferred", json!({"memory": "330Mi"})), [330, 530]);
    assert_eq!(resizing("200Mi", "Deferred", json!({"memory": "330Mi"})), [330, 330]);
}

#[test]
fn huge_requests_do_not_overflow() {
    let huge = json!({"resources": {"requests": {"memory": "7Ei"}}});
    let pod = pod(json!({"containers": [huge, huge], "overhead": {"memory": 1}}), json!({}));
    assert_eq!([promised(&pod), for_eviction(&pod, KubeletVersion(34))].map(|it| it.memory_bytes), [i64::MAX; 2]);
}

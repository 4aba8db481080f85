//! `evictguard drain` against a real API server. The tests play kubelet: a pod is gone when they say so.

mod control_plane;
mod program;

use std::process::{Child, Stdio};
use std::time::Duration;

use control_plane::objects::{blocking_budget, node, pod, pod_of, with, workload};
use control_plane::{ControlPlane, eventually, path_of, said};
use serde_json::{Value, json};

fn start(plane: &ControlPlane, arguments: &str) -> Child {
    let mut command = plane.evictguard_command();
    command.arg("drain").args(arguments.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

fn finish(child: Child) -> (i32, String) {
    said(child.wait_with_output().unwrap())
}

struct Residents {
    web: Value,
    dns: Value,
    cni: Value,
}

/// Node `a` with a workload, DNS, and a CNI that has no priority class.
fn populate(plane: &ControlPlane) -> Residents {
    plane.create(node("a"));
    let add =
        |kind, namespace, name, spec| plane.create(pod_of(&plane.create(workload(kind, namespace, name, spec)), "a"));
    Residents {
        web: add("ReplicaSet", "shop", "web", json!({"terminationGracePeriodSeconds": 20})),
        dns: add("ReplicaSet", "kube-system", "kube-dns", json!({"priorityClassName": "system-cluster-critical"})),
        cni: add("DaemonSet", "kube-system", "cilium", json!({"hostNetwork": true})),
    }
}

/// The pods that are terminating, each with its grace.
fn terminating(plane: &ControlPlane) -> Vec<String> {
    let describe = |pod: Value| {
        let metadata = &pod["metadata"];
        Some(format!("{} {}s", metadata["name"].as_str()?, metadata.get("deletionGracePeriodSeconds")?))
    };
    plane.list("/api/v1/pods").into_iter().filter_map(describe).collect()
}

fn is_cordoned(plane: &ControlPlane) -> bool {
    plane.get("/api/v1/nodes/a").unwrap()["spec"]["unschedulable"] == true
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn networking_outlasts_a_slow_shutdown_an_interruption_and_a_recreated_daemon() {
    let plane = ControlPlane::shared();
    let Residents { web, dns, cni } = populate(&plane);
    let logs = plane.create(workload("DaemonSet", "ops", "logs", json!({})));
    let first_logs = plane.create(pod_of(&logs, "a"));
    plane.create(pod("shop", "elsewhere", "b"));

    let mut interrupted = start(&plane, "a --include-daemonsets --timeout 1m");
    eventually("the workload is evicted", || terminating(&plane) == ["web-a 20s"]);
    interrupted.kill().unwrap();
    interrupted.wait().unwrap();
    let drain = start(&plane, "a --include-daemonsets --timeout 1m");
    std::thread::sleep(Duration::from_millis(2500));
    assert!(is_cordoned(&plane));
    assert_eq!(terminating(&plane), ["web-a 20s"]);

    plane.delete(&path_of(&web));
    eventually("the ordinary DaemonSet is next", || terminating(&plane) == ["logs-a 30s"]);
    plane.create(with(pod_of(&logs, "a"), json!({"metadata": {"name": "logs-again"}})));
    plane.delete(&path_of(&first_logs));
    eventually("DNS is next", || terminating(&plane) == ["kube-dns-a 30s"]);
    plane.delete(&path_of(&dns));
    eventually("the CNI is last", || terminating(&plane) == ["cilium-a 30s"]);
    plane.delete(&path_of(&cni));

    let (code, text) = finish(drain);
    assert!(code == 0 && text.contains("a is drained: 4 pods gone, 1 pod left."), "{text}");
    assert!(text.contains("s] node networking: 1 pod\n") && text.contains("s]   shop/web-a gone\n"), "{text}");
    assert_eq!((plane.list("/api/v1/pods").len(), terminating(&plane).len()), (2, 0));
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_blocking_budget_ends_at_the_timeout_by_name_with_networking_untouched() {
    let plane = ControlPlane::shared();
    populate(&plane);
    plane.create(blocking_budget("shop", "keep-web", json!({"k8s-app": "web"})));
    let output = start(&plane, "a --include-daemonsets --timeout 3s -o json").wait_with_output().unwrap();
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &result["result"]), (Some(1), &json!("timed-out")));
    let states: Vec<_> = result["pods"].as_array().unwrap().iter().map(|pod| &pod["state"]).collect();
    assert_eq!(states, ["refused", "planned", "planned"]);
    assert!(result["pods"][0]["detail"].as_str().unwrap().contains("keep-web"));
    assert!(terminating(&plane).is_empty());

    assert_eq!(finish(start(&plane, "a --disable-eviction --grace-period 5 --timeout 2s")).0, 1);
    assert_eq!(terminating(&plane), ["web-a 5s"]);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_drain_goes_on_when_its_budget_relents_and_when_the_server_returns() {
    let mut plane = ControlPlane::shared();
    let Residents { web, dns, cni } = populate(&plane);
    let budget = plane.create(blocking_budget("shop", "keep-web", json!({"k8s-app": "web"})));
    let drain = start(&plane, "a --ignore-daemonsets --grace-period -1 --timeout 3m");
    eventually("the node is cordoned", || is_cordoned(&plane));
    std::thread::sleep(Duration::from_secs(1));
    plane.stop_api_server();
    std::thread::sleep(Duration::from_millis(1500));
    plane.start_api_server();
    plane.patch(&format!("{}/status", path_of(&budget)), json!({"status": {"disruptionsAllowed": 1}}));
    for (pod, expected) in [(web, "web-a 20s"), (dns, "kube-dns-a 30s")] {
        eventually(expected, || terminating(&plane) == [expected]);
        plane.delete(&path_of(&pod));
    }
    let (code, text) = finish(drain);
    assert!(code == 0 && text.contains("waiting: cannot reach the API server"), "{text}");
    assert_eq!(plane.get(&path_of(&cni)), Some(cni));
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_dry_run_and_a_safeguard_change_nothing() {
    let plane = ControlPlane::shared();
    populate(&plane);
    plane.create(with(pod("shop", "debug", "a"), json!({"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}})));
    let before = plane.list("/api/v1/pods");
    let plan = "\
TIER                     POD                     STATE
1 workloads, priority 0  shop/debug              planned
1 workloads, priority 0  shop/web-a              planned
2 networking services    kube-system/kube-dns-a  planned
-                        kube-system/cilium-a    stays: a DaemonSet's pod

Dry run: 3 pods would leave a.
";
    assert_eq!(finish(start(&plane, "a --dry-run --force --delete-emptydir-data")), (0, plan.into()));
    let (code, text) = finish(start(&plane, "a"));
    assert!(code == 1 && text.contains("(--force)") && text.contains("(--delete-emptydir-data)"), "{text}");
    assert!(!is_cordoned(&plane));
    assert_eq!(plane.list("/api/v1/pods"), before);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn an_unknown_node_and_a_missing_permission_are_each_one_line() {
    let plane = ControlPlane::shared();
    populate(&plane);
    assert_eq!(finish(start(&plane, "b")), (2, "evictguard: the cluster has no node named b\n".into()));

    plane.kubectl(&["create", "clusterrole", "viewer", "--verb=get,list", "--resource=nodes,pods"]);
    plane.kubectl(&["create", "clusterrolebinding", "viewer", "--clusterrole=viewer", "--user=viewer"]);
    let as_viewer = format!("a --kubeconfig {}", plane.kubeconfig_for("viewer", "viewer", "viewers").display());
    eventually("reading is enough for a dry run", || finish(start(&plane, &format!("{as_viewer} --dry-run"))).0 == 0);
    let (code, text) = finish(start(&plane, &as_viewer));
    assert!(code == 2 && text.lines().count() == 1 && text.starts_with("evictguard: cannot cordon a: "), "{text}");

    plane.patch("/api/v1/nodes/a", json!({"spec": {"unschedulable": true}}));
    let (code, text) = finish(start(&plane, &as_viewer));
    assert!(code == 2 && text.contains(r#"cannot create resource "pods/eviction""#), "{text}");
}

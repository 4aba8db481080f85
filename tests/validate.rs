//! `evictguard validate` against a real API server.

mod control_plane;
mod program;

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use control_plane::objects::{node, pod, pod_of, with, workload};
use control_plane::{ControlPlane, eventually, path_of, said};
use serde_json::{Value, json};

fn validate(plane: &ControlPlane, arguments: &str) -> (i32, String) {
    said(plane.evictguard_command().arg("validate").args(arguments.split_whitespace()).output().unwrap())
}

fn readiness(status: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
}

/// Node `a` with a ready CNI pod.
fn healthy(plane: &ControlPlane) -> Value {
    plane.create(node("a"));
    let cni = plane.create(workload("DaemonSet", "kube-system", "cilium", json!({"hostNetwork": true})));
    plane.create(pod_of(&cni, "a"))
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn nodes_without_their_cni_fail_by_name_though_the_daemon_set_counts_itself_complete() {
    let mut plane = ControlPlane::shared();
    plane.start_controllers("daemonset");
    plane.start_scheduler();
    plane.create(node("good"));
    plane.create(with(node("tainted"), json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})));
    let containers = json!([{"name": "agent", "image": "agent", "resources": {"requests": {"cpu": "250m"}}}]);
    let cni = plane.create(workload("DaemonSet", "kube-system", "calico-node", json!({"containers": containers})));
    let bound = || plane.list("/api/v1/pods").into_iter().find(|pod| pod["spec"]["nodeName"] == "good");
    eventually("the pod is scheduled", || bound().is_some());
    let name = bound().unwrap()["metadata"]["name"].as_str().unwrap().to_owned();
    let running = with(readiness("True"), json!({"status": {"phase": "Running"}}));
    plane.patch(&format!("/api/v1/namespaces/kube-system/pods/{name}/status"), running);
    eventually("the DaemonSet is content", || {
        let status = &plane.get(&path_of(&cni)).unwrap()["status"];
        status["numberReady"] == 1 && status["desiredNumberScheduled"] == 1
    });

    let expected = "\
NODE     PROBLEM      OBJECT                   REASON
tainted  missing-pod  kube-system/calico-node  no calico-node pod: it does not tolerate the taint gpu:NoSchedule

FAILED: 1 failure; checked 1 critical pod on 2 nodes.
";
    assert_eq!(validate(&plane, ""), (1, expected.into()));
    let others = "--node-selector kubernetes.io/hostname!=tainted";
    assert_eq!(validate(&plane, others), (0, "OK: 1 critical pod on 1 node, all ready.\n".into()));

    plane.create(with(node("full"), json!({"status": {"allocatable": {"cpu": "30m"}}})));
    eventually("the scheduler's reason is given", || validate(&plane, others).1.contains("Insufficient cpu"));
    let result: Value = serde_json::from_str(&validate(&plane, &format!("{others} -o json")).1).unwrap();
    let [failure] = result["failures"].as_array().unwrap().as_slice() else { panic!("{result}") };
    assert_eq!((&result["ok"], &failure["node"], &failure["id"]), (&json!(false), &json!("full"), &json!("not-ready")));
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn classes_widen_the_check_and_filters_narrow_it() {
    let plane = ControlPlane::shared();
    healthy(&plane);
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000});
    plane.create(with(class, json!({"metadata": {"name": "gold"}})));
    for (namespace, class) in [("theirs", "system-cluster-critical"), ("ours", "gold")] {
        let broken = with(pod(namespace, "broken", "a"), readiness("False"));
        plane.create(with(broken, json!({"spec": {"priorityClassName": class}})));
    }
    let config = plane.directory.join("config.yaml");
    std::fs::write(&config, "protect: {priorityClasses: [gold]}").unwrap();
    for (arguments, code, text) in [
        ("", 1, "theirs/broken"),
        ("--exclude-namespace theirs", 0, "OK: 1 critical pod"),
        ("-n kube-system,ours -n kube-system", 0, "OK: 1 critical pod"),
        ("-l k8s-app=cilium", 0, "OK: 1 critical pod"),
        ("-n ours --priority-class gold", 1, "ours/broken"),
        (&format!("-n ours --config {}", config.display()), 1, "ours/broken"),
        ("-n ours --priority-class glod", 0, "no pod has the priority class glod"),
        ("-l k8s-app=cilum", 1, "no live pod matches k8s-app=cilum"),
        ("-n kube-system --require k8s-app=kube-dns", 1, "no live pod matches k8s-app=kube-dns"),
        ("-n ../secrets", 2, "lower-case letters"),
        ("--wait 5", 2, "such as 90s"),
    ] {
        let result = validate(&plane, arguments);
        assert!(result.0 == code && result.1.contains(text), "{arguments}: {result:?}");
    }
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn waiting_shows_progress_and_ends_with_recovery_or_at_its_limit() {
    let plane = ControlPlane::shared();
    let status = format!("{}/status", path_of(&healthy(&plane)));
    plane.patch(&status, readiness("False"));
    assert_eq!(validate(&plane, "--wait 300ms").0, 1);

    let mut command = plane.evictguard_command();
    let mut child =
        command.args(["validate", "--wait", "1m"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    plane.patch(&status, readiness("True"));
    assert!(child.wait().unwrap().success());
    assert!(line.ends_with("1 failure left: kube-system/cilium-a on a: running but not ready"), "{line}");
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_missing_permission_is_one_line_and_is_not_waited_for() {
    let plane = ControlPlane::shared();
    let kubeconfig = plane.kubeconfig_for("guest", "guest", "guests");
    let (code, text) = validate(&plane, &format!("--wait 1h --kubeconfig {}", kubeconfig.display()));
    assert_eq!((code, text.lines().count()), (2, 1));
    assert!(text.contains(r#"User "guest" cannot list resource "nodes""#), "{text}");
}

#[test]
fn no_kubeconfig_and_no_server_are_each_one_line() {
    let home = tempfile::tempdir().unwrap();
    let run = |kubeconfigs: &str| {
        let mut command = Command::new(program::path());
        command.arg("validate").env_clear().env("HOME", home.path()).env("KUBECONFIG", kubeconfigs);
        said(command.current_dir(&home).output().unwrap())
    };
    let none =
        "evictguard: found no kubeconfig and no service account; pass --kubeconfig or point KUBECONFIG at a file\n";
    assert_eq!(run(""), (2, none.into()));

    // A server that hangs up on everyone, found through a list of kubeconfigs as kubectl would merge them.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let clusters = json!({"current-context": "", "clusters": [{"name": "c", "cluster": {"server": server}}]});
    let contexts = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}]});
    std::fs::write(home.path().join("clusters"), clusters.to_string()).unwrap();
    std::fs::write(home.path().join("contexts"), contexts.to_string()).unwrap();
    let (code, text) = run("clusters:absent:contexts");
    assert_eq!((code, text.lines().count()), (2, 1));
    assert!(text.starts_with(&format!("evictguard: cannot reach the API server at {server}: ")), "{text}");
}

//! `evictguard audit` against a real API server.

mod control_plane;
mod program;

use std::process::{Command, Output};

use control_plane::objects::{node, pod, pod_of, with, workload};
use control_plane::{ControlPlane, eventually};
use serde_json::{Value, json};

fn report(plane: &ControlPlane, arguments: &[&str]) -> Value {
    let output = plane.evictguard(&[&["audit", "-o", "json"], arguments].concat());
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn ids(workload: &Value) -> Vec<&str> {
    workload["findings"].as_array().unwrap().iter().map(|finding| finding["id"].as_str().unwrap()).collect()
}

fn refusal(output: Output) -> String {
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && error.lines().count() == 1, "{error}");
    error
}

#[test]
#[ignore = "needs EVICTGUARD_K8S_BIN"]
fn the_patches_make_critical_pods_on_a_tainted_node() {
    let mut plane = ControlPlane::shared();
    plane.create(with(node("a"), json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})));
    plane.kubectl(&["create", "namespace", "fabric"]);
    plane.kubectl(&["apply", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/audit/network.yaml")]);
    let before = report(&plane, &["--autoscaler"]);
    let expected = ["no-critical-priority", "missing-toleration", "tight-memory-limit", "autoscaler-eviction"];
    assert_eq!(ids(&before["workloads"][0]), expected);

    let kubeconfig = plane.kubeconfig.to_str().unwrap();
    let script = plane.evictguard(&["audit", "--autoscaler", "--patch", "--kubeconfig", kubeconfig]).stdout;
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("HOME", &plane.directory).env("PATH", std::env::var("EVICTGUARD_K8S_BIN").unwrap());
    let output = shell.args(["-c", str::from_utf8(&script).unwrap()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    plane.start_controllers("daemonset");
    eventually("the CNI has a pod", || !plane.list("/api/v1/namespaces/fabric/pods").is_empty());
    let spec = &plane.list("/api/v1/namespaces/fabric/pods")[0]["spec"];
    assert_eq!(spec["priority"], 2_000_001_000);
    assert_eq!(spec["tolerations"][0]["tolerationSeconds"], 60);
    let after = report(&plane, &["--autoscaler"]);
    assert_eq!([0, 1].map(|index| ids(&after["workloads"][index])), [vec!["tight-memory-limit"], vec![]]);
    assert!(plane.evictguard(&["audit"]).status.success());
}

#[test]
#[ignore = "needs EVICTGUARD_K8S_BIN"]
fn pods_are_counted_under_their_workloads() {
    let plane = ControlPlane::shared();
    let critical = json!({"priorityClassName": "system-node-critical", "tolerations": [{"operator": "Exists"}]});
    let cni = plane.create(workload("DaemonSet", "kube-system", "cilium", critical.clone()));
    plane.create(pod_of(&cni, "a"));
    plane.create(with(pod_of(&cni, "b"), json!({"spec": {"priorityClassName": null}})));
    let web = plane.create(workload("Deployment", "shop", "web", critical));
    for node in ["a", "b"] {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d", "uid": "1", "controller": true});
        let metadata = json!({"labels": {"pod-template-hash": "5d"}, "ownerReferences": [owner]});
        plane.create(with(pod_of(&web, node), json!({"metadata": metadata})));
    }
    plane.create(pod("shop", "plain", "a"));
    plane.create(workload("Deployment", "shop", "coredns", json!({})));

    let all = report(&plane, &[]);
    let found: Vec<_> = all["workloads"].as_array().unwrap().iter().map(ids).collect();
    assert_eq!(found, [["no-critical-priority"], ["unverified-addon"], ["tenant-system-class"]]);
    assert!(all["workloads"][0]["findings"][0]["why"].as_str().unwrap().starts_with("1 of its 2 pods"));
    for narrowed in [["-n", "kube-system"], ["-l", "k8s-app=cilium"]] {
        assert_eq!(report(&plane, &narrowed)["workloads"], json!([all["workloads"][0]]));
    }

    plane.kubectl(&["create", "configmap", "cluster-autoscaler-status", "-n", "kube-system"]);
    let with_autoscaler = report(&plane, &[]);
    plane.kubectl(&["delete", "configmap", "cluster-autoscaler-status", "-n", "kube-system"]);
    assert_eq!(ids(&with_autoscaler["workloads"][0]), ["no-critical-priority", "autoscaler-eviction"]);
}

#[test]
#[ignore = "needs EVICTGUARD_K8S_BIN"]
fn a_missing_permission_or_server_gets_one_line() {
    let mut plane = ControlPlane::shared();
    let reader = plane.kubeconfig_for("reader", "reader", "readers");
    let as_reader = ["audit", "--kubeconfig", reader.to_str().unwrap()];
    assert!(refusal(plane.evictguard(&as_reader)).contains("nodes"));

    plane.kubectl(&["create", "clusterrole", "audit", "--verb=list", "--resource=nodes,pods,daemonsets,deployments"]);
    plane.kubectl(&["create", "clusterrolebinding", "audit", "--clusterrole=audit", "--user=reader"]);
    eventually("listing is enough", || plane.evictguard(&as_reader).status.success());
    assert!(report(&plane, &as_reader[1..])["notes"][0].as_str().unwrap().contains("autoscaler"));

    plane.stop_api_server();
    assert!(refusal(plane.evictguard(&["audit"])).contains("127.0.0.1"));
}

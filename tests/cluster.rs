//! The client against a real API server.

mod control_plane;
mod program;

use std::time::{Duration, Instant};

use control_plane::objects::{blocking_budget, node, pod, pod_of, workload};
use control_plane::{ControlPlane, connect, eventually, path_of};
use evictguard::cluster::{self, Change, Cluster, Events, Selectors, TAINT_KEY, Target};
use evictguard::model::{Happening, PodRef, Report, Resource, Verdict, api};
use serde_json::{Value, json};
use tokio::sync::mpsc;

const DEADLINE: Duration = Duration::from_secs(20);

fn run<T>(test: impl Future<Output = T>) -> T {
    cluster::runtime().unwrap().block_on(test)
}

/// Creates node `a`, and connects as its kubelet.
fn as_kubelet(plane: &ControlPlane) -> Cluster {
    plane.create(node("a"));
    connect(&plane.kubeconfig_for("kubelet", "system:node:a", "system:nodes"))
}

fn reference(pod: &Value) -> PodRef {
    PodRef::of(&serde_json::from_value(pod.clone()).unwrap())
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_node_evicts_its_pod_with_a_grace_of_at_least_a_second_and_never_a_namesake() {
    let plane = ControlPlane::shared();
    let cluster = as_kubelet(&plane);
    let victim = plane.create(pod("shop", "web", "a"));
    let elsewhere = plane.create(pod("shop", "other", "b"));
    let grace = || plane.get(&path_of(&victim)).unwrap()["metadata"]["deletionGracePeriodSeconds"].as_i64();
    run(async {
        let namesake = PodRef { uid: "earlier".into(), ..reference(&victim) };
        assert_eq!(cluster.evict(&namesake, Some(5), DEADLINE).await.0, Verdict::Gone);
        assert_eq!(cluster.override_budget(&namesake, 5, "why", DEADLINE).await.0, Verdict::Gone);
        assert_eq!(plane.get(&path_of(&victim)).unwrap(), victim);
        assert_eq!(cluster.evict(&reference(&elsewhere), None, DEADLINE).await.0, Verdict::Forbidden);

        assert_eq!(cluster.evict(&reference(&victim), Some(0), DEADLINE).await, (Verdict::Done, String::new()));
        assert_eq!(grace(), Some(1));
        plane.delete(&path_of(&victim));
        assert_eq!(cluster.evict(&reference(&victim), None, DEADLINE).await.0, Verdict::Gone);
        assert_eq!(cluster.override_budget(&reference(&victim), 5, "why", DEADLINE).await.0, Verdict::Gone);
    });
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn budgets_refuse_by_name_and_a_node_can_override_them() {
    let plane = ControlPlane::shared();
    let cluster = as_kubelet(&plane);
    let victim = plane.create(pod("shop", "web", "a"));
    let budget = plane.create(blocking_budget("shop", "keep-web", json!({"app": "web"})));
    let refusal = async || {
        let (verdict, text) = cluster.evict(&reference(&victim), Some(5), DEADLINE).await;
        assert_eq!(verdict, Verdict::Refused, "{text}");
        text
    };
    run(async {
        assert!(refusal().await.contains("keep-web needs 1 healthy pods"));
        plane.patch(&path_of(&budget), json!({"spec": {"minAvailable": 2}}));
        assert!(refusal().await.contains("keep-web is still being processed"));
        plane.create(blocking_budget("shop", "keep-all", json!({})));
        assert!(refusal().await.contains("more than one PodDisruptionBudget"));

        assert_eq!(cluster.override_budget(&reference(&victim), 7, "it leaks", DEADLINE).await.0, Verdict::Done);
    });
    let victim = plane.get(&path_of(&victim)).unwrap();
    assert_eq!(victim["metadata"]["deletionGracePeriodSeconds"], 7);
    let conditions = victim["status"]["conditions"].as_array().unwrap();
    assert!(conditions.iter().any(|c| c["type"] == "DisruptionTarget" && c["message"] == "it leaks"));
    assert!(conditions.iter().any(|c| c["type"] == "Ready"));
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_frozen_server_is_unanswered_at_the_deadline_and_usable_afterwards() {
    let plane = ControlPlane::shared();
    let cluster = as_kubelet(&plane);
    let victim = reference(&plane.create(pod("shop", "web", "a")));
    run(async {
        assert_eq!(cluster.may("create", "pods", "eviction").await, Some(true));
        plane.freeze(true);
        let began = Instant::now();
        let (verdict, text) = cluster.evict(&victim, Some(5), Duration::from_millis(300)).await;
        assert_eq!(verdict, Verdict::Unanswered);
        assert!(text.ends_with("no answer within 300ms") && began.elapsed() < Duration::from_secs(5), "{text}");
        plane.freeze(false);
        assert_eq!(cluster.may("delete", "secrets", "").await, Some(false));
    });
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn the_taint_comes_and_goes_without_disturbing_others() {
    let plane = ControlPlane::shared();
    let kubelet = as_kubelet(&plane);
    plane.create(node("b"));
    let theirs = json!({"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"});
    plane.patch("/api/v1/nodes/a", json!({"spec": {"taints": [theirs]}}));
    let cluster = connect(&plane.kubeconfig);
    let read = || plane.get("/api/v1/nodes/a").unwrap();
    run(async {
        assert_eq!(kubelet.set_taint("a", true, true).await.0, Verdict::Forbidden);
        assert_eq!(kubelet.set_taint("a", false, false).await.0, Verdict::Done, "there is nothing to write");
        assert_eq!(cluster.set_taint("a", true, true).await.0, Verdict::Done);
        assert_eq!(read()["spec"]["taints"], json!([theirs]));

        let (first, second) = tokio::join!(cluster.set_taint("a", true, false), cluster.set_taint("a", true, false));
        assert_eq!((first.0, second.0), (Verdict::Done, Verdict::Done));
        assert_eq!(read()["spec"]["taints"], json!([theirs, {"key": TAINT_KEY, "effect": "PreferNoSchedule"}]));

        assert_eq!(cluster.clear_taints(|_| false).await.unwrap(), ["a"]);
        assert_eq!(read()["spec"]["taints"], json!([theirs]));
        assert_eq!(cluster.set_taint("missing", true, false).await.0, Verdict::Gone);
    });
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn rotated_certificates_kubeconfigs_and_tokens_reach_every_clone() {
    let plane = ControlPlane::shared();
    let cluster = connect(&plane.kubeconfig_for("rotating", "nobody", "nobodies"));
    let clone = cluster.clone();
    let may_list = async || clone.may("list", "pods", "").await;
    run(async {
        assert_eq!(cluster.may("list", "pods", "").await, Some(false));
        plane.kubeconfig_for("rotating", "somebody", "system:masters");
        assert_eq!(may_list().await, Some(true));
        std::fs::write(plane.directory.join("rotating.pem"), "half written").unwrap();
        assert_eq!(may_list().await, Some(true), "the last good certificate serves");

        std::fs::write(plane.directory.join("token"), "expired\n").unwrap();
        plane.kubeconfig_with("rotating", json!({"tokenFile": "token"}));
        assert_eq!(may_list().await, None);
        std::fs::write(plane.directory.join("token"), "test-admin\n").unwrap();
        assert_eq!(may_list().await, Some(true));
    });
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn the_address_can_be_replaced_by_a_host_name_and_selectors_narrow_a_list() {
    let plane = ControlPlane::shared();
    for (name, node) in [("web", "a"), ("db", "a"), ("cache", "b")] {
        plane.create(pod("shop", name, node));
    }
    let api_server = Some(connect(&plane.kubeconfig).server().replace("https://127.0.0.1", "localhost"));
    let target = Target { kubeconfig: Some(plane.kubeconfig.clone()), context: Some("test".into()), api_server };
    let cluster = Cluster::connect(&target).unwrap();
    let mut names = Vec::new();
    let selectors = Selectors { labels: "app in (web, cache)", fields: "spec.nodeName=a" };
    run(cluster.list("/api/v1/pods", selectors, |pod: api::Pod| names.push(pod.metadata.name))).unwrap();
    assert_eq!(names, ["web"]);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn watches_and_events_carry_on_through_a_restart_of_the_server() {
    let mut plane = ControlPlane::shared();
    let cluster = as_kubelet(&plane);
    let owner = plane.create(workload("ReplicaSet", "shop", "web", json!({})));
    let victim = plane.create(pod_of(&owner, "a"));
    plane.create(pod("shop", "elsewhere", "b"));

    let (reports, inbox) = mpsc::channel(8);
    let (log, lines) = std::sync::mpsc::channel();
    let guard = std::thread::spawn(move || {
        let pods = cluster.watch_pods("a", |change| match change {
            Change::Listed(pod) | Change::Applied(pod) => log.send(format!("has {}", pod.metadata.name)).unwrap(),
            Change::Deleted(pod) => log.send(format!("lost {}", pod.metadata.name)).unwrap(),
            other => log.send(format!("{other:?}")).unwrap(),
        });
        let node = cluster.watch_node("a", |change| match change {
            Change::Applied(node) if node.spec.unschedulable => log.send("cordoned".into()).unwrap(),
            _ => {}
        });
        run(async {
            tokio::select! { () = pods => {}, () = node => {}, () = Events::new("a").run(&cluster, inbox) => {} }
        });
    });
    let next = || lines.recv_timeout(Duration::from_secs(60)).unwrap();
    let until = |wanted: &str| while !next().starts_with(wanted) {};

    assert_eq!([next(), next(), next(), next()], ["Relisting", "has web-a", "Synced", "Up"]);
    plane.patch("/api/v1/nodes/a", json!({"spec": {"unschedulable": true}}));
    assert_eq!(next(), "cordoned");
    plane.stop_api_server();
    until("Down(\"cannot reach the API server at https://127.0.0.1:");
    let message = "Evicting shop/web-a, which uses 1.5Gi.";
    let unix_ms = 1_767_225_600_000;
    let (happening, pod_ref) = (Happening::Decided, Some(reference(&victim)));
    let report = Report {
        unix_ms,
        happening,
        resource: Resource::Memory,
        pod: pod_ref,
        message: message.into(),
        evidence: None,
    };
    reports.try_send(evictguard::model::Notice { report, for_owner: None }).unwrap();
    plane.start_api_server();
    until("Up");
    let late = plane.create(pod("shop", "late", "a"));
    until("has late");
    plane.delete(&path_of(&late));
    until("lost late");

    let events = || plane.list("/api/v1/events").into_iter().filter(|e| e["source"]["component"] == "evictguard");
    eventually("three Events arrive", || events().count() == 3);
    assert!(events().all(|event| event["lastTimestamp"] == "2026-01-01T00:00:00Z"));
    for subject in ["pod/web-a", "replicaset/web", "node/a"] {
        let description = plane.kubectl(&["describe", "-n", "shop", subject]);
        assert!(description.contains("PressureVictim") && description.contains(message), "{description}");
    }
    drop(reports);
    guard.join().unwrap();
}

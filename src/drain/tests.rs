use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::*;
use crate::model::api::Pod;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// `app` names its controller, and makes it an add-on if the catalogue knows that label.
fn pod(kind: &str, app: &str, spec: Value) -> Pod {
    let owners = json!([{"kind": kind, "name": app, "uid": app, "controller": !kind.is_empty()}]);
    let labels = json!({"k8s-app": app});
    let metadata =
        json!({"namespace": "kube-system", "name": app, "uid": app, "labels": labels, "ownerReferences": owners});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn annotated(mut pod: Pod, key: &str, value: &str) -> Pod {
    pod.metadata.annotations.insert(key.into(), value.into());
    pod
}

fn sibling(pod: &Pod) -> Pod {
    let mut sibling = pod.clone();
    sibling.metadata.name += "-2";
    sibling.metadata.uid += "-2";
    sibling
}

fn planned<'a>(options: &'a Options, pods: &[Pod]) -> Plan<'a> {
    let mut plan = Plan::new(options);
    plan.update(pods, NOW);
    plan
}

fn states(plan: &Plan<'_>) -> Vec<String> {
    plan.entries.iter().map(|entry| format!("{} {}", entry.pod.name, entry.state)).collect()
}

#[test]
fn tiers_rise_by_priority_and_end_with_networking_whatever_its_priority() {
    let registry = json!([{"hostPath": {"path": "/var/lib/k0s/kubelet/plugins_registry/"}}]);
    let pods = [
        pod("DaemonSet", "cilium", json!({"priority": -5, "hostNetwork": true})),
        pod("ReplicaSet", "kube-dns", json!({})),
        pod("DaemonSet", "disks", json!({"volumes": registry})),
        pod("ReplicaSet", "agent", json!({"priority": 2_000_001_000})),
        pod("ReplicaSet", "metrics", json!({"priority": 2_000_000_000})),
        pod("DaemonSet", "logs", json!({})),
        pod("StatefulSet", "db", json!({"priority": 1000})),
        pod("Job", "batch", json!({"priority": -10})),
    ];
    let options = Options { include_daemon_sets: true, ..Options::default() };
    let plan = planned(&options, &pods);
    let tiers = plan.entries.chunk_by(|a, b| a.tier == b.tier);
    let tiers: Vec<_> =
        tiers.map(|tier| tier.iter().map(|e| e.pod.name.as_str()).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(tiers, ["batch", "db", "logs metrics", "agent disks", "kube-dns", "cilium"]);
}

#[test]
fn the_autoscalers_annotation_beats_the_flag_and_static_pods_always_stay() {
    let key = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";
    let pods = [
        annotated(pod("DaemonSet", "always", json!({})), key, "true"),
        pod("DaemonSet", "either", json!({})),
        annotated(pod("DaemonSet", "never", json!({})), key, "false"),
        annotated(pod("Node", "static", json!({})), "kubernetes.io/config.mirror", "hash"),
    ];
    for (include_daemon_sets, either) in [(false, "either stays"), (true, "either planned")] {
        let options = Options { include_daemon_sets, ..Options::default() };
        assert_eq!(states(&planned(&options, &pods)), ["always planned", either, "never stays", "static stays"]);
    }
}

#[test]
fn safeguards_hold_for_running_pods_until_their_flags_are_given() {
    let scratch = json!({"volumes": [{"emptyDir": {}}]});
    let mut pods = [pod("", "bare", json!({})), pod("Job", "data", scratch.clone()), pod("", "done", scratch)];
    pods[2].status.phase = "Succeeded".into();
    let with = |force, delete_empty_dir_data| {
        states(&planned(&Options { force, delete_empty_dir_data, ..Options::default() }, &pods))
    };
    assert_eq!(with(true, false), ["bare planned", "data blocked", "done planned"]);
    assert_eq!(with(false, true), ["bare blocked", "data planned", "done planned"]);
}

#[test]
fn a_terminating_pod_holds_the_next_tier_and_its_siblings_still_go() {
    let (mut web, dns) = (pod("ReplicaSet", "web", json!({})), pod("ReplicaSet", "kube-dns", json!({})));
    let other = sibling(&web);
    web.metadata.deletion_timestamp = Some(NOW);
    let options = Options::default();
    let mut plan = planned(&options, &[web.clone(), other, dns.clone()]);
    assert_eq!(states(&plan), ["web terminating", "web-2 planned", "kube-dns planned"]);
    plan.update(&[web, dns.clone()], NOW);
    assert_eq!(plan.turn(), Some(Tier::Workloads { priority: 0 }));
    plan.update(&[dns], NOW);
    assert_eq!(plan.turn(), Some(Tier::PodNetworking));
}

#[test]
fn a_replacement_stays_but_a_latecomer_goes_before_networking() {
    let (logs, dns) = (pod("DaemonSet", "logs", json!({})), pod("ReplicaSet", "kube-dns", json!({})));
    let options = Options { include_daemon_sets: true, ..Options::default() };
    let mut plan = planned(&options, &[logs.clone(), dns.clone()]);
    plan.entries[0].observe(None, &options, NOW);
    plan.update(&[sibling(&logs), dns, pod("Job", "late", json!({}))], NOW);
    assert_eq!(states(&plan), ["late planned", "logs gone", "kube-dns planned", "logs-2 stays"]);
}

#[test]
fn a_stuck_pod_is_given_up_on_only_when_asked() {
    let mut stuck = [pod("ReplicaSet", "web", json!({}))];
    stuck[0].metadata.deletion_timestamp = Some(NOW - SignedDuration::from_secs(60));
    let turn = |skip_wait_after_s| planned(&Options { skip_wait_after_s, ..Options::default() }, &stuck).turn();
    assert_eq!([None, Some(61), Some(60)].map(|limit| turn(limit).is_some()), [true, true, false]);
}

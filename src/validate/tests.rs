use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::model::api::{Node, Workload};

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn node(name: &str, labels: Value, taints: Value) -> Node {
    parse(json!({"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}}))
}

fn plain_node(name: &str) -> Node {
    node(name, json!({}), json!([]))
}

fn daemon_set(name: &str, app: &str, spec: Value) -> Workload {
    let template = json!({"metadata": {"labels": {"k8s-app": app}}, "spec": spec});
    parse(json!({"metadata": {"namespace": "kube-system", "name": name}, "spec": {"template": template}}))
}

fn pod(owner: (&str, &str), node: &str, status: Value) -> Pod {
    let (kind, name) = owner;
    parse(json!({
        "metadata": {
            "namespace": "kube-system",
            "name": format!("{name}-{node}"),
            "labels": {"k8s-app": name},
            "ownerReferences": [{"kind": kind, "name": name, "uid": name, "controller": true}],
        },
        "spec": {"nodeName": node},
        "status": status,
    }))
}

fn ready() -> Value {
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
}

fn evicted() -> Value {
    json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."})
}

fn failures(scope: &Scope, nodes: &[Node], sets: &[Workload], pods: &[Pod]) -> Vec<String> {
    let mut census = Census::new(scope);
    nodes.iter().cloned().for_each(|node| census.add_node(node));
    sets.iter().cloned().for_each(|set| census.add_daemon_set(set));
    pods.iter().for_each(|pod| census.add_pod(pod));
    census.judge().failures.into_iter().map(|f| format!("{} {}", f.node.unwrap_or("-".into()), f.reason)).collect()
}

fn unfiltered(nodes: &[Node], sets: &[Workload], pods: &[Pod]) -> Vec<String> {
    failures(&Scope::default(), nodes, sets, pods)
}

const NONE: [&str; 0] = [];

#[test]
fn each_way_to_lack_a_cni_pod_is_named() {
    let linux = json!({"os": "linux"});
    let cni = daemon_set("cilium", "cilium", json!({"nodeSelector": linux}));
    let mut nodes = ["fine", "absent", "evicted", "leaving"].map(|name| node(name, linux.clone(), json!([]))).to_vec();
    nodes.push(node("tainted", linux, json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}])));
    nodes.push(plain_node("unlabelled"));
    let on = |node, status| pod(("DaemonSet", "cilium"), node, status);
    let mut pods = [on("fine", ready()), on("evicted", evicted()), on("leaving", ready())];
    pods[2].metadata.deletion_timestamp = Some(jiff::Timestamp::UNIX_EPOCH);
    assert_eq!(
        unfiltered(&nodes, &[cni], &pods),
        [
            "absent no cilium pod: the DaemonSet has made none; its Events may say why",
            "evicted no cilium pod: cilium-evicted is Failed: Evicted: The node was low on memory.",
            "leaving no cilium pod: cilium-leaving is terminating",
            "tainted no cilium pod: it does not tolerate the taint gpu=yes:NoSchedule",
            "unlabelled no cilium pod: its node selector or affinity leaves the node out, and no other CNI runs there",
        ]
    );
}

#[test]
fn deliberate_gaps_pass() {
    let nowhere = json!({"nodeSelector": {"turned": "off"}});
    let cilium = [pod(("DaemonSet", "cilium"), "a", ready())];
    let replaced = [
        daemon_set("aws-node", "aws-node", nowhere.clone()),
        daemon_set("kube-proxy", "kube-proxy", nowhere.clone()),
        daemon_set("cilium", "cilium", json!({})),
    ];
    assert_eq!(unfiltered(&[plain_node("a")], &replaced, &cilium), NONE);

    let mut dormant = daemon_set("netd", "netd", nowhere);
    dormant.metadata.labels.insert("addonmanager.kubernetes.io/mode".into(), "Reconcile".into());
    assert_eq!(unfiltered(&[plain_node("a")], &[dormant], &[]), NONE);

    let taint = json!([{"key": "special", "effect": "NoSchedule"}]);
    let serverless = node("a", json!({"type": "virtual-kubelet"}), taint.clone());
    assert_eq!(unfiltered(&[serverless], &replaced, &[]), NONE);

    let driver = [daemon_set("disks", "disks", json!({"priorityClassName": "system-node-critical"}))];
    assert_eq!(unfiltered(&[node("a", json!({}), taint)], &driver, &[]), NONE);
    assert_eq!(unfiltered(&[plain_node("a")], &driver, &[]).len(), 1, "with no taint it is expected");
}

#[test]
fn a_chained_plugin_does_not_stand_in_for_the_cni() {
    let cni = daemon_set("cilium", "cilium", json!({"nodeSelector": {"pool": "other"}}));
    let chained = pod(("DaemonSet", "istio-cni-node"), "a", ready());
    assert_eq!(unfiltered(&[plain_node("a")], &[cni], &[chained]).len(), 1);
}

#[test]
fn an_address_manager_does_not_stand_in_for_the_cni_whether_it_is_known_or_not() {
    let writes_cni_config = json!({
        "hostNetwork": true,
        "containers": [{"volumeMounts": [{"name": "conf"}]}],
        "volumes": [{"name": "conf", "hostPath": {"path": "/etc/cni/net.d"}}],
    });
    let nodes = [node("a", json!({"pool": "a"}), json!([])), plain_node("b")];
    let in_pool = json!({"nodeSelector": {"pool": "a"}});
    let on = |set: &Workload, node| {
        let mut pod = pod(("DaemonSet", &set.metadata.name), node, ready());
        pod.metadata.labels = set.spec.template.metadata.labels.clone();
        Pod { spec: crate::model::api::PodSpec { node_name: node.into(), ..set.spec.template.spec.clone() }, ..pod }
    };
    let cilium = daemon_set("cilium", "cilium", in_pool.clone());
    let lacks_cilium =
        ["b no cilium pod: its node selector or affinity leaves the node out, and no other CNI runs there"];
    let mut known = daemon_set("ipam", "ipam", writes_cni_config.clone());
    let unknown = known.clone();
    known.spec.template.metadata.labels.insert("app".into(), "whereabouts".into());
    for ipam in [known, unknown.clone()] {
        let pods = [on(&cilium, "a"), on(&ipam, "a"), on(&ipam, "b")];
        assert_eq!(unfiltered(&nodes, &[cilium.clone(), ipam], &pods), lacks_cilium);
    }

    // One that has a pool to itself is that pool's CNI, and a plugin need not be on every node.
    let mut own_pool = unknown.clone();
    own_pool.spec.template.spec.node_selector.insert("pool".into(), "b".into());
    let nodes = [nodes[0].clone(), node("b", json!({"pool": "b"}), json!([]))];
    assert_eq!(unfiltered(&nodes, &[cilium.clone(), own_pool.clone()], &[on(&cilium, "a"), on(&own_pool, "b")]), NONE);
    let everywhere = daemon_set("cilium", "cilium", json!({}));
    let pods = [on(&everywhere, "a"), on(&everywhere, "b"), on(&own_pool, "b")];
    assert_eq!(unfiltered(&nodes, &[everywhere, own_pool], &pods), NONE);
}

#[test]
fn an_evicted_replica_fails_only_until_it_is_replaced() {
    let nodes = [plain_node("a"), plain_node("b")];
    let [old, new] =
        [("a", evicted()), ("b", ready())].map(|(node, status)| pod(("ReplicaSet", "kube-dns"), node, status));
    assert_eq!(unfiltered(&nodes, &[], std::slice::from_ref(&old)), ["a Failed: Evicted: The node was low on memory."]);
    assert_eq!(unfiltered(&nodes, &[], &[old.clone(), new.clone()]), NONE);
    assert_eq!(unfiltered(&nodes, &[], &[new, old]), NONE);
}

#[test]
fn a_crashing_container_is_named_with_its_last_exit() {
    let container = json!({
        "name": "dns",
        "restartCount": 4,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"reason": "OOMKilled"}},
    });
    let status = json!({
        "phase": "Running",
        "initContainerStatuses": [{"name": "done", "ready": true}],
        "containerStatuses": [container],
    });
    assert_eq!(
        unfiltered(&[plain_node("a")], &[], &[pod(("ReplicaSet", "kube-dns"), "a", status)]),
        ["a container dns is not ready: CrashLoopBackOff (restarts: 4, last exit: OOMKilled)"]
    );
}

#[test]
fn a_node_that_reports_no_network_fails_even_with_no_cni_installed() {
    let mut node = plain_node("a");
    let message = "container runtime network not ready: reason:NetworkPluginNotReady";
    node.status.conditions = parse(json!([{"type": "Ready", "status": "False", "message": message}]));
    assert_eq!(unfiltered(&[node], &[], &[]), [format!("a {message}")]);
}

#[test]
fn filters_that_match_nothing_fail() {
    let (nodes, pods) = ([plain_node("a")], [pod(("ReplicaSet", "web"), "a", json!({"phase": "Pending"}))]);
    let check = |scope: Scope| failures(&scope, &nodes, &[], &pods);
    let selector = |text: &str| text.parse::<Selector>().unwrap();
    assert_eq!(check(Scope::default()), NONE);
    assert_eq!(check(Scope { required: vec![selector("k8s-app=web")], ..Scope::default() }), ["a Pending"]);
    assert_eq!(check(Scope { required: vec![selector("x=y")], ..Scope::default() }), ["- no live pod matches x=y"]);
    assert_eq!(check(Scope { pods: selector("x=y"), ..Scope::default() }), ["- no live pod matches x=y"]);
    assert_eq!(check(Scope { nodes: selector("x=y"), ..Scope::default() }), ["- no node matches x=y"]);
    assert_eq!(check(Scope { namespaces: vec!["x".into()], ..Scope::default() }), ["- the namespace x has no pods"]);
    assert_eq!(unfiltered(&[], &[], &[]), ["- the cluster has no nodes"]);
}

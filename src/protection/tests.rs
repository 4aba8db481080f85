use serde_json::{Value, from_value, json};

use super::scheduling::{daemon_tolerations, selects, tolerates};
use super::*;
use crate::model::api::{Node, Taint};

fn pod(namespace: &str, labels: &str, spec: Value) -> Pod {
    let mut pod: Pod = from_value(json!({"metadata": {"namespace": namespace}, "spec": spec})).unwrap();
    let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
    pod.metadata.labels = pairs.map(|(key, value)| (key.into(), value.into())).collect();
    pod
}

/// A privileged pod on the host's network. A path that ends in `:ro` is mounted read-only.
fn agent(paths: &[&str]) -> Pod {
    let volumes = paths.iter().map(|path| json!({"name": path, "hostPath": {"path": path.trim_end_matches(":ro")}}));
    let mounts = paths.iter().map(|path| json!({"name": path, "readOnly": path.ends_with(":ro")}));
    let init = json!({"securityContext": {"privileged": true}, "volumeMounts": Value::from_iter(mounts)});
    pod("agents", "", json!({"hostNetwork": true, "initContainers": [init], "volumes": Value::from_iter(volumes)}))
}

fn name(pod: &Pod) -> Option<&'static str> {
    addon(pod, &Protect::default()).map(|addon| addon.name)
}

#[test]
fn labels_are_believed_in_kube_system_and_not_from_a_tenant() {
    for (labels, expected) in [
        ("k8s-app=calico-node", "calico"),
        ("k8s-app=calico-typha", "calico-typha"),
        ("k8s-app=canal-node", "canal"),
        ("k8s-app=cilium", "cilium"),
        ("k8s-app=cilium-envoy", "cilium-envoy"),
        ("app=flannel,tier=node", "flannel"),
        ("name=weave-net", "weave-net"),
        ("k8s-app=kube-router", "kube-router"),
        ("app=antrea,component=antrea-agent", "antrea"),
        ("k8s-app=aws-node", "aws-vpc-cni"),
        ("k8s-app=azure-cns", "azure-cns"),
        ("k8s-app=netd", "gke-netd"),
        ("app=ovnkube-node", "ovn-kubernetes"),
        ("app=kube-ovn-cni", "kube-ovn"),
        ("app=ovs,component=network", "open-vswitch"),
        ("app=multus,name=multus", "multus"),
        ("app=kindnet", "kindnet"),
        ("k8s-app=kube-proxy", "kube-proxy"),
        ("k8s-app=node-local-dns", "node-local-dns"),
        ("k8s-app=kube-dns", "coredns"),
        ("app.kubernetes.io/name=coredns,app.kubernetes.io/instance=dns", "coredns"),
        ("k8s-app=konnectivity-agent", "konnectivity"),
        ("app=metallb,component=speaker", "metallb"),
        ("app.kubernetes.io/name=kube-vip-ds", "kube-vip"),
        ("k8s-app=istio-cni-node", "istio-cni"),
        ("app=ztunnel", "ztunnel"),
        ("k8s-app=linkerd-cni", "linkerd-cni"),
        ("app=terway-eniip", "terway"),
        ("app=whereabouts,name=whereabouts", "whereabouts"),
        ("app.kubernetes.io/component=spiderpool-agent", "spiderpool"),
        ("app=sriovdp", "sriov"),
        ("app=kube-network-policies", "kube-network-policies"),
        ("k8s-app=azure-npm", "azure-npm"),
        ("app=frr-k8s", "frr-k8s"),
        ("app=purelb,component=lbnodeagent", "purelb"),
        ("app=submariner-routeagent", "submariner"),
    ] {
        assert_eq!(name(&pod("kube-system", labels, json!({}))), Some(expected));
        assert_eq!(name(&pod("network", labels, json!({"hostNetwork": true}))), Some(expected));
        assert_eq!(of(&pod("shop", labels, json!({})), &Protect::default()), None, "{labels}");
    }
    assert_eq!(name(&pod("kube-system", "app=metallb,component=controller", json!({}))), None);
}

#[test]
fn a_home_namespace_vouches_for_its_own_addon_only() {
    assert_eq!(name(&pod("coredns", "k8s-app=coredns", json!({}))), Some("coredns"));
    assert_eq!(name(&pod("coredns", "k8s-app=cilium", json!({}))), None);
    let settings = Protect { trusted_namespaces: vec!["dns".into()], ..Protect::default() };
    assert_eq!(addon(&pod("dns", "k8s-app=coredns", json!({})), &settings).unwrap().role, Role::Dns);
}

#[test]
fn images_match_by_whole_segments_under_any_registry() {
    let running = |image: &str| name(&pod("kube-system", "", json!({"containers": [{"image": image}]})));
    assert_eq!(running("mirror.example:5000/kube-vip/kube-vip:v1@sha256:00"), Some("kube-vip"));
    assert_eq!(running("mirror.example:5000/calico/node"), Some("calico"));
    assert_eq!(running("node:22"), None);
    assert_eq!(running("example/not-coredns:1"), None);
}

#[test]
fn unknown_cnis_are_known_by_what_they_write() {
    assert_eq!(name(&agent(&["/etc/cni/net.d/"])), Some("unknown-cni"));
    assert_eq!(name(&agent(&["/var/lib/rancher/k3s/agent/etc/cni/net.d"])), Some("unknown-cni"));
    assert_eq!(name(&agent(&["/etc", "/opt", "/run/xtables.lock"])), Some("unknown-cni"));
    assert_eq!(name(&agent(&["/opt/cni/bin"])), Some("unknown-cni-plugin"));
    assert_eq!(name(&agent(&["/run/xtables.lock"])), Some("unknown-packet-filter"));
}

#[test]
fn what_runs_once_is_not_guessed_to_be_a_cni() {
    let with_policy = |policy: &str| {
        let mut pod = agent(&["/etc/cni/net.d"]);
        pod.spec.restart_policy = policy.into();
        name(&pod)
    };
    assert_eq!(["Always", "OnFailure", "Never"].map(with_policy), [Some("unknown-cni"), None, None]);
}

#[test]
fn monitoring_agents_are_not_networking() {
    for paths in [
        &["/:ro", "/proc:ro", "/sys:ro"][..],
        &["/", "/var/run", "/var/log"],
        &["/etc", "/opt", "/lib/modules"],
        &["/etc/cni/net.d:ro", "/opt/cni/bin:ro"],
    ] {
        assert_eq!(of(&agent(paths), &Protect::default()), None, "{paths:?}");
    }
}

#[test]
fn nothing_that_a_tenant_can_write_on_a_running_pod_protects_it() {
    let forged: Pod = from_value(json!({
        "metadata": {
            "namespace": "shop",
            "labels": {"k8s-app": "cilium", "app.kubernetes.io/name": "evictguard"},
            "annotations": {
                "kubernetes.io/config.source": "file",
                "kubernetes.io/config.hash": "00",
                "scheduler.alpha.kubernetes.io/critical-pod": "",
            },
            "ownerReferences": [{"kind": "Node", "name": "a", "controller": true}, {"kind": "DaemonSet"}],
        },
        "spec": {
            "priority": 1_000_000_000,
            "containers": [{"image": "calico/node", "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}],
        },
    }))
    .unwrap();
    assert_eq!(of(&forged, &Protect::default()), None);
    assert!(!kubelet_exempt(&forged));
}

#[test]
fn each_reason_protects_and_networking_wins() {
    let settings: Protect = from_value(json!({
        "priorityClasses": ["storage"],
        "selectors": [{"namespace": "db", "labels": {"app": "pg"}}],
    }))
    .unwrap();
    let reason = |pod: &Pod| of(pod, &settings).map(|reason| reason.to_string()).unwrap_or_default();
    let critical = json!({"priority": CRITICAL_PRIORITY});
    assert_eq!(reason(&pod("kube-system", "name=weave-net", critical.clone())), "networking (weave-net)");
    assert_eq!(reason(&pod("shop", "", critical)), "critical priority");
    assert_eq!(reason(&pod("shop", "", json!({"priorityClassName": NODE_CRITICAL}))), "critical priority");
    assert_eq!(reason(&pod("shop", "", json!({"priorityClassName": NODE_CRITICAL, "priority": 0}))), "");
    assert_eq!(reason(&pod("a", "", json!({"priorityClassName": "storage"}))), "configured (priority class storage)");
    assert_eq!(reason(&pod("db", "app=pg", json!({}))), "configured (namespace db, app=pg)");
    assert_eq!(reason(&pod("shop", "app=pg", json!({}))), "");

    let mut guard = agent(&["/"]);
    guard.metadata.labels.insert("app.kubernetes.io/name".into(), "evictguard".into());
    assert_eq!(reason(&guard), "the guard");
    let mut mirror = pod("shop", "", json!({}));
    mirror.metadata.annotations.insert("kubernetes.io/config.mirror".into(), "00".into());
    assert_eq!(reason(&mirror), "static pod");
    assert!(kubelet_exempt(&mirror));
}

#[test]
fn daemon_pods_tolerate_what_the_controller_adds_and_no_more() {
    let tolerated = |spec: Value, key: &str, effect: &str| {
        let taint = Taint { key: key.into(), value: "gpu".into(), effect: effect.into() };
        tolerates(&daemon_tolerations(&from_value(spec).unwrap()), &taint)
    };
    assert!(tolerated(json!({}), "node.kubernetes.io/not-ready", "NoExecute"));
    assert!(!tolerated(json!({}), "node.kubernetes.io/not-ready", "NoSchedule"));
    assert!(!tolerated(json!({}), "node.kubernetes.io/network-unavailable", "NoSchedule"));
    assert!(tolerated(json!({"hostNetwork": true}), "node.kubernetes.io/network-unavailable", "NoSchedule"));
    assert!(tolerated(json!({}), "pool", "PreferNoSchedule"));
    assert!(tolerated(json!({"tolerations": [{"key": "pool", "value": "gpu"}]}), "pool", "NoExecute"));
    assert!(!tolerated(json!({"tolerations": [{"key": "pool"}]}), "pool", "NoExecute"));
    assert!(!tolerated(json!({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}), "pool", "NoExecute"));
}

#[test]
fn nodes_are_selected_by_selector_and_any_affinity_term() {
    let node: Node = from_value(json!({"metadata": {"name": "a", "labels": {"os": "linux", "cores": "8"}}})).unwrap();
    let by_terms = |terms: Value| {
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        selects(&from_value(json!({"affinity": {"nodeAffinity": affinity}})).unwrap(), &node)
    };
    let term = |key: &str, operator: &str, value: &str| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
    assert!(by_terms(json!([term("os", "In", "windows"), term("cores", "Gt", "4")])));
    assert!(by_terms(json!([term("type", "NotIn", "fargate")])));
    assert!(by_terms(json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}])));
    assert!(!by_terms(json!([{}, term("os", "DoesNotExist", "")])));
    assert!(!selects(&from_value(json!({"nodeSelector": {"os": "windows"}})).unwrap(), &node));
}

#[test]
fn a_selectors_namespace_may_be_a_pattern_but_none_that_takes_in_every_tenant() {
    let settings = |pattern: &str| {
        crate::config::parse(&format!("protect: {{selectors: [{{namespace: {pattern:?}}}]}}"), "config")
            .map(|it| it.protect)
    };
    let covers = |pattern, namespace: &str| {
        let mut pod = Pod::default();
        pod.metadata.namespace = namespace.into();
        configured(&pod, &settings(pattern).unwrap()).is_some()
    };
    assert!(covers("team-*", "team-a") && covers("*-system", "longhorn-system") && covers("team", "team"));
    assert!(!covers("team-*", "my-team-a") && !covers("*-system", "a-system-b") && !covers("team", "team-a"));
    assert!(["*", "**", "*-*", "team-?", "team-.*|x", ""].iter().all(|pattern| settings(pattern).is_err()));
}

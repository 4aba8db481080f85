//! The promote policy: as printed, and on a real API server.

mod control_plane;
mod program;

use std::process::Command;

use control_plane::objects::with;
use control_plane::{ControlPlane, eventually, said};
use evictguard::audit::promote::{self, NOT_PROMOTED, PROMOTED};
use evictguard::config::Protect;
use evictguard::model::api;
use evictguard::protection::{self, CLUSTER_CRITICAL, NODE_CRITICAL, catalogue};
use serde_json::{Value, json};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
const BETA: &str =
    "--feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true";

fn pod(namespace: &str, extra: Value) -> Value {
    let spec = json!({"containers": [{"name": "main", "image": "app"}]});
    with(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": format!("pod-{}", fastrand::u64(..))}, "spec": spec}),
        extra,
    )
}

fn weave(namespace: &str, spec: Value) -> Value {
    pod(namespace, json!({"metadata": {"labels": {"name": "weave-net"}}, "spec": spec}))
}

/// The class that the server gives it. It must accept the pod.
fn class(plane: &ControlPlane, pod: Value) -> String {
    plane.create(pod)["spec"]["priorityClassName"].as_str().unwrap_or_default().into()
}

/// A server with the policy in force, which trusts the namespace `fabric`.
fn promoting(arguments: &str) -> ControlPlane {
    let plane = ControlPlane::start_with(&format!("{BETA} {arguments}"));
    let [config, policy] = ["config.yaml", "policy.yaml"].map(|name| plane.directory.join(name).display().to_string());
    std::fs::write(&config, "protect: {trustedNamespaces: [fabric]}").unwrap();
    let (code, printed) = said(plane.evictguard(&["audit", "--policy", "--config", &config]));
    assert_eq!(code, 0, "{printed}");
    std::fs::write(&policy, printed).unwrap();
    plane.kubectl(&["apply", "--validate=strict", "-f", &policy]);
    plane
}

fn await_class(plane: &ControlPlane, namespace: &str, wanted: &str) {
    eventually(&format!("pods in {namespace} get the class {wanted:?}"), || {
        class(plane, weave(namespace, json!({}))) == wanted
    });
}

/// With the status that its controller would write.
fn quota(namespace: &str, operator: &str, values: &[&str], hard: Value) -> Value {
    let scope = json!({"scopeName": "PriorityClass", "operator": operator, "values": values});
    let used: serde_json::Map<_, _> = hard.as_object().unwrap().keys().map(|key| (key.clone(), "0".into())).collect();
    json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": namespace, "name": "classes"},
        "spec": {"hard": hard, "scopeSelector": {"matchExpressions": [scope]}}, "status": {"hard": hard, "used": used},
    })
}

#[test]
fn the_chart_has_the_policy_of_the_present_catalogue() {
    let shipped = std::fs::read_to_string(format!("{CHART}/promote.yaml")).unwrap();
    let remedy = "run: cargo run -- audit --policy=v1 >deploy/chart/promote.yaml";
    assert!(shipped == promote::manifest("v1", &Protect::default()), "{remedy}");
}

#[test]
fn with_a_version_it_needs_no_cluster_and_can_be_json() {
    let mut audit = Command::new(program::path());
    let (code, printed) = said(
        audit.args(["audit", "--policy=v1beta1", "-o", "json"]).env("KUBECONFIG", "/nonexistent").output().unwrap(),
    );
    let list: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!((code, list["items"].as_array().unwrap().len()), (0, 4));
    assert_eq!(list["items"][0]["apiVersion"], "admissionregistration.k8s.io/v1beta1");
}

#[test]
#[ignore = "needs EVICTGUARD_K8S_BIN"]
fn it_promotes_what_the_guard_recognises_and_no_tenant() {
    let plane = promoting("");
    await_class(&plane, "kube-system", NODE_CRITICAL);

    let image = |image: &str| json!({"spec": {"containers": [{"name": "main", "image": image}]}});
    let mounting = |paths: &[&str], read_only: bool, host_network: bool| {
        let mounts: Vec<_> = (0..paths.len())
            .map(|n| json!({"name": format!("v{n}"), "mountPath": format!("/{n}"), "readOnly": read_only}))
            .collect();
        let volumes: Vec<_> = paths
            .iter()
            .zip(0..)
            .map(|(path, n)| json!({"name": format!("v{n}"), "hostPath": {"path": path}}))
            .collect();
        let install = json!({"name": "install", "image": "app", "volumeMounts": mounts, "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}});
        json!({"spec": {"hostNetwork": host_network, "volumes": volumes, "initContainers": [install]}})
    };
    let mut kinds = vec![json!({}), image("not-coredns:1"), image("coredns/app"), image("coredns:1.11")];
    kinds.extend([true, false].map(|read_only| mounting(&["/etc/cni/net.d/"], read_only, false)));
    kinds.extend([true, false].map(|host_network| mounting(&["/run/xtables.lock"], false, host_network)));
    kinds.push(mounting(&["/etc/notcni/net.d"], false, true));
    for entry in catalogue::entries() {
        let labels = entry.labels.iter().map(|set| {
            set.split(',').filter_map(|pair| pair.split_once('=')).collect::<std::collections::BTreeMap<_, _>>()
        });
        kinds.extend(labels.map(|labels| json!({"metadata": {"labels": labels}})));
        kinds.extend(
            entry.images.iter().map(|name| image(&format!("registry.example:5000/{name}:v1@sha256:{:064}", 0))),
        );
    }
    let protect = Protect { trusted_namespaces: vec!["fabric".into()], ..Protect::default() };
    for (kind, namespace) in kinds.iter().flat_map(|kind| [(kind, "fabric"), (kind, "metallb-system")]) {
        let pod = pod(namespace, kind.clone());
        let parsed: api::Pod = serde_json::from_value(pod.clone()).unwrap();
        // The guard also believes a pod that has access to the node, wherever it is.
        let is_believed = namespace == "fabric" || !protection::has_node_access(&parsed.spec);
        let expected = is_believed && protection::addon(&parsed, &protect).is_some();
        assert_eq!(class(&plane, pod) == NODE_CRITICAL, expected, "{kind} in {namespace}");
    }

    assert_eq!(class(&plane, weave("tenant", json!({"hostNetwork": true}))), "");
    assert_eq!(class(&plane, weave("fabric", json!({"priorityClassName": CLUSTER_CRITICAL}))), CLUSTER_CRITICAL);
    let opted_out = json!({"metadata": {"annotations": {NOT_PROMOTED: "it is a test"}}});
    assert_eq!(class(&plane, with(weave("fabric", json!({})), opted_out)), "");
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "dns", "uid": "1", "controller": true});
    assert_eq!(
        class(&plane, with(weave("fabric", json!({})), json!({"metadata": {"ownerReferences": [owner]}}))),
        CLUSTER_CRITICAL
    );
}

#[test]
#[ignore = "needs EVICTGUARD_K8S_BIN"]
fn a_quota_that_could_refuse_the_class_leaves_the_pod_as_it_was() {
    let plane = promoting("");
    plane.kubectl(&["create", "priorityclass", "polite", "--value=7", "--preemption-policy=Never"]);
    let refusing = [
        quota("fabric", "In", &[NODE_CRITICAL], json!({"pods": "0"})),
        quota("fabric", "NotIn", &["polite", ""], json!({"pods": "0"})),
        quota("fabric", "In", &[NODE_CRITICAL], json!({"pods": "1G", "requests.memory": "1Ti"})),
    ];
    for quota in refusing {
        await_class(&plane, "fabric", NODE_CRITICAL);
        plane.create(quota);
        // The policy and the quota's own admission each hear of it by themselves, a moment apart.
        std::thread::sleep(std::time::Duration::from_secs(1));
        // The bindings' order changes from one request to the next.
        for _ in 0..10 {
            let created = plane.create(weave("fabric", json!({"priorityClassName": "polite"})));
            let (spec, annotations) = (&created["spec"], &created["metadata"]["annotations"]);
            assert_eq!(
                [&spec["priorityClassName"], &spec["priority"], &spec["preemptionPolicy"]],
                [&json!("polite"), &json!(7), &json!("Never")]
            );
            assert!(
                annotations[PROMOTED].is_null()
                    && annotations[NOT_PROMOTED].as_str().unwrap().contains("fabric/classes")
            );
        }
        plane.delete("/api/v1/namespaces/fabric/resourcequotas/classes");
    }
    plane.create(quota("fabric", "In", &[NODE_CRITICAL], json!({"pods": "10k"})));
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(class(&plane, weave("fabric", json!({}))), NODE_CRITICAL);
}

#[test]
#[ignore = "needs EVICTGUARD_K8S_BIN"]
fn where_the_class_needs_a_quota_as_on_gke_only_kube_system_is_promoted() {
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": [NODE_CRITICAL, CLUSTER_CRITICAL]});
    let limited = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration", "limitedResources": [{"resource": "pods", "matchScopes": [scope]}]});
    let admission = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": [{"name": "ResourceQuota", "configuration": limited}]});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, admission.to_string()).unwrap();
    let plane = promoting(&format!("--admission-control-config-file={}", file.path().display()));
    plane.create(quota("kube-system", "In", &[NODE_CRITICAL, CLUSTER_CRITICAL], json!({"pods": "1G"})));
    std::thread::sleep(std::time::Duration::from_secs(1));
    await_class(&plane, "kube-system", NODE_CRITICAL);
    assert_eq!(class(&plane, weave("fabric", json!({}))), "");
    let (_, report) =
        said(plane.evictguard(&["audit", "--config", plane.directory.join("config.yaml").to_str().unwrap()]));
    assert!(report.contains("the ResourceQuota kube-system/classes may refuse"), "{report}");
}

#[test]
#[ignore = "needs EVICTGUARD_K8S_BIN, and helm"]
fn the_chart_installs_it_when_the_guard_acts_and_the_server_has_the_api() {
    let install = |plane: &ControlPlane, values: &str| {
        let mut helm = Command::new("helm");
        helm.args(["upgrade", "--install", "evictguard", CHART, "-n", "kube-system", "--no-hooks", "--set", values]);
        let (code, notes) = said(helm.env("KUBECONFIG", &plane.kubeconfig).output().unwrap());
        assert_eq!(code, 0, "{notes}");
        notes
    };
    let without = ControlPlane::start();
    assert!(install(&without, "mode=enforce").contains("audit --patch"));
    let (code, refusal) = said(without.evictguard(&["audit", "--policy"]));
    assert!(code == 2 && refusal.contains("audit --patch"), "{refusal}");
    drop(without);

    let plane = ControlPlane::start_with(BETA);
    for (values, wanted) in [
        ("mode=evict", NODE_CRITICAL),
        ("mode=report", ""),
        ("promote=true", NODE_CRITICAL),
        ("mode=enforce,promote=false", ""),
    ] {
        install(&plane, &format!("{values},config.protect.trustedNamespaces={{fabric}}"));
        await_class(&plane, "fabric", wanted);
    }
}

//! What a guard's service account may do under the shipped manifests, on a real API server.

mod control_plane;
mod program;

use std::sync::{LazyLock, MutexGuard};
use std::time::{Duration, Instant};

use control_plane::objects::{node, pod, with};
use control_plane::{ControlPlane, connect, eventually, path_of};
use evictguard::cluster::{self, Cluster, TAINT_KEY, Write};
use evictguard::config::yaml;
use evictguard::model::{MAX_HISTORY_BYTES, Mode, PodRef, Verdict};
use serde_json::{Value, json};

const DEADLINE: Duration = Duration::from_secs(20);
const DONE: (Verdict, String) = (Verdict::Done, String::new());

fn manifests(mode: Mode) -> String {
    format!("{}/deploy/manifests/{mode}", env!("CARGO_MANIFEST_DIR"))
}

fn object(mode: Mode, kind: &str) -> Value {
    let path = format!("{}/evictguard.yaml", manifests(mode));
    let objects = yaml::documents(&std::fs::read_to_string(&path).unwrap(), &path).unwrap();
    objects.into_iter().find(|object| object["kind"] == kind).unwrap()
}

/// A client lives on the runtime that first used it.
fn run<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| cluster::runtime().unwrap());
    RUNTIME.block_on(work)
}

/// A cluster with nodes `a` and `b`, and a guard on `a`.
struct Installed {
    plane: MutexGuard<'static, ControlPlane>,
    guard: Cluster,
}

impl Installed {
    fn new(mode: Mode) -> Self {
        let plane = ControlPlane::shared();
        plane.kubectl(&["apply", "--validate=strict", "--warnings-as-errors", "-k", &manifests(mode)]);
        let taints = json!({"spec": {"taints": [{"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}]}});
        plane.create(with(with(node("a"), taints), json!({"metadata": {"annotations": {"theirs": "kept"}}})));
        plane.create(node("b"));
        plane.create(with(pod("kube-system", "guard", "a"), json!({"spec": {"serviceAccountName": "evictguard"}})));
        let guard = sign_in(&plane, &["--bound-object-kind=Pod", "--bound-object-name=guard"]);
        let installed = Self { plane, guard };
        if mode != Mode::Report {
            installed.await_policies();
        }
        installed
    }

    /// The API server loads policies about once a second, and all together.
    fn await_policies(&self) {
        let foreign = self.plane.create(pod("probe", "foreign", "b"));
        let path = format!("{}/eviction?dryRun=All", path_of(&foreign));
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "foreign"}});
        eventually("the policies are in force", || {
            let answer = run(self.guard.write(Write::Create, &path, &eviction));
            answer.is_err_and(|failure| failure.to_string().contains("its own node"))
        });
        self.plane.delete(&path_of(&foreign));
    }

    fn pod(&self, name: &str, node: &str, spec: Value) -> PodRef {
        let created = self.plane.create(with(pod("shop", name, node), json!({"spec": spec})));
        let uid = created["metadata"]["uid"].as_str().unwrap().into();
        PodRef { namespace: "shop".into(), name: name.into(), uid, ..PodRef::default() }
    }

    #[track_caller]
    fn refuses(&self, how: Write, path: &str, body: Value, reason: &str) {
        let failure = run(self.guard.write(how, path, &body)).err().unwrap_or_else(|| panic!("{path} took {body}"));
        assert!(failure.code() == Some(403) && failure.to_string().contains(reason), "{path} {body}: {failure}");
    }
}

fn sign_in(plane: &ControlPlane, binding: &[&str]) -> Cluster {
    let token = plane.kubectl(&[&["-n", "kube-system", "create", "token", "evictguard"], binding].concat());
    connect(&plane.kubeconfig_with("guard", json!({"token": token.trim()})))
}

#[test]
fn only_enforce_mounts_the_host_writable_or_may_signal() {
    for &mode in Mode::ALL {
        let container = object(mode, "DaemonSet")["spec"]["template"]["spec"]["containers"][0].take();
        let mounts = container["volumeMounts"].as_array().unwrap().iter();
        let writable: Vec<_> = mounts.filter(|mount| mount["readOnly"] != true).map(|mount| &mount["name"]).collect();
        let expected: &[&str] = match mode {
            Mode::Enforce => &["proc", "cgroup", "state", "recordings"],
            _ => &["state", "recordings"],
        };
        assert_eq!(writable, expected);
        let capabilities = container["securityContext"]["capabilities"]["add"].as_array().unwrap();
        for capability in ["KILL", "DAC_OVERRIDE"] {
            assert_eq!(capabilities.contains(&json!(capability)), mode == Mode::Enforce, "{mode} {capability}");
        }
    }
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn permissions_grow_with_the_mode_and_shrink_again() {
    let from_the_start =
        ["list pods", "watch pods", "get nodes", "list nodes", "watch nodes", "patch nodes", "create events"];
    let from_evict = ["create pods/eviction"];
    let from_enforce = ["delete pods", "patch pods/status"];
    let never = ["get secrets", "get nodes/proxy", "create pods/exec", "create pods", "patch pods", "delete nodes"];
    for mode in [Mode::Evict, Mode::Enforce, Mode::Report] {
        let installed = Installed::new(mode);
        let may = |action: &str| {
            let (verb, resource) = action.split_once(' ').unwrap();
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let attributes = json!({"verb": verb, "resource": resource, "subresource": subresource});
            let review = json!({"spec": {"resourceAttributes": attributes}});
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            let answer = run(installed.guard.write(Write::Create, path, &review)).unwrap();
            serde_json::from_slice::<Value>(&answer).unwrap()["status"]["allowed"] == true
        };
        let groups: [(&[&str], bool); 4] = [
            (&from_the_start, true),
            (&from_evict, mode != Mode::Report),
            (&from_enforce, mode == Mode::Enforce),
            (&never, false),
        ];
        for (actions, expected) in groups {
            actions.iter().for_each(|action| assert_eq!(may(action), expected, "{mode}: {action}"));
        }
    }
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_guard_changes_nothing_on_a_node_but_its_own_taint_on_its_own() {
    let installed = Installed::new(Mode::Evict);
    let theirs = json!({"key": "dedicated", "value": "gpu", "effect": "NoSchedule"});
    for change in [
        json!({"spec": {"taints": null}}),
        json!({"spec": {"taints": [theirs, {"key": TAINT_KEY, "effect": "NoExecute"}]}}),
        json!({"spec": {"taints": [theirs, {"key": "other", "effect": "PreferNoSchedule"}]}}),
        json!({"spec": {"unschedulable": true}}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"labels": {"role": "any"}}}),
        json!({"metadata": {"annotations": {"evictguard/paused": "false"}}}),
        json!({"metadata": {"annotations": {"evictguard/status": "{}", "evictguard/statuses": "{}"}}}),
        json!({"metadata": {"annotations": {"theirs": null}}}),
        json!({"metadata": {"annotations": {"theirs": "changed"}}}),
        json!({"metadata": {"annotations": null}}),
        json!({"metadata": {"finalizers": ["evictguard/keep"]}}),
    ] {
        installed.refuses(Write::Patch, "/api/v1/nodes/a", change, "only the taint");
    }
    let taint = json!({"spec": {"taints": [{"key": TAINT_KEY, "effect": "PreferNoSchedule"}]}});
    installed.refuses(Write::Patch, "/api/v1/nodes/b", taint, "only its own node");

    // With other taints, and then with none, which leaves the node's spec empty.
    for others in [1, 0] {
        for on in [true, false] {
            assert_eq!(run(installed.guard.set_taint("a", on, false)), DONE);
            let taints = installed.plane.get("/api/v1/nodes/a").unwrap()["spec"]["taints"].take();
            assert_eq!(taints.as_array().map_or(0, Vec::len), others + usize::from(on));
        }
        installed.plane.patch("/api/v1/nodes/a", json!({"spec": {"taints": null}}));
    }
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn in_report_mode_a_guard_writes_its_status_and_history_on_its_own_node_and_nothing_else() {
    let installed = Installed::new(Mode::Report);
    let may_taint = || run(installed.guard.set_taint("a", true, true)).0 == Verdict::Done;
    eventually("the policy is in force", || !may_taint());
    for key in ["evictguard/status", "evictguard/history"] {
        let of_length = |length| json!({"metadata": {"annotations": {key: "x".repeat(length)}}});
        run(installed.guard.write(Write::Patch, "/api/v1/nodes/a", &of_length(MAX_HISTORY_BYTES))).unwrap();
        installed.refuses(Write::Patch, "/api/v1/nodes/a", of_length(MAX_HISTORY_BYTES + 1), "8192 characters");
        installed.refuses(Write::Patch, "/api/v1/nodes/b", of_length(1), "only its own node");
    }
    installed.refuses(Write::Patch, "/api/v1/nodes/a", json!({"spec": {"unschedulable": true}}), "only the taint");
    run(installed.guard.remove_annotations("a")).unwrap();
    assert_eq!(installed.plane.get("/api/v1/nodes/a").unwrap()["metadata"]["annotations"], json!({"theirs": "kept"}));

    // What a guard in another mode left, it may take off.
    assert_eq!(run(connect(&installed.plane.kubeconfig).set_taint("a", true, false)), DONE);
    assert_eq!(run(installed.guard.set_taint("a", false, false)), DONE);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_guard_removes_only_the_ordinary_pods_of_its_own_node() {
    let installed = Installed::new(Mode::Enforce);
    let critical = json!({"priorityClassName": "system-cluster-critical"});
    for (pod, reason) in [
        (installed.pod("foreign", "b", json!({})), "its own node"),
        (installed.pod("pending", "", json!({})), "its own node"),
        (installed.pod("critical", "a", critical), "critical pod"),
    ] {
        let path = format!("/api/v1/namespaces/shop/pods/{}", pod.name);
        installed.refuses(Write::Delete, &path, json!({}), reason);
        for (verdict, detail) in [
            run(installed.guard.evict(&pod, Some(5), DEADLINE)),
            run(installed.guard.override_budget(&pod, 5, "why", DEADLINE)),
        ] {
            assert!(verdict == Verdict::Refused && detail.contains(reason), "{}: {verdict} {detail}", pod.name);
        }
    }

    let (evicted, deleted) = (installed.pod("evicted", "a", json!({})), installed.pod("deleted", "a", json!({})));
    for change in [
        json!({"status": {"phase": "Failed"}}),
        json!({"status": {"podIP": "192.0.2.9"}}),
        json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        json!({"metadata": {"labels": {"app": "other"}}}),
    ] {
        installed.refuses(Write::Patch, "/api/v1/namespaces/shop/pods/deleted/status", change, "only the condition");
    }
    assert_eq!(run(installed.guard.evict(&evicted, Some(5), DEADLINE)), DONE);
    assert_eq!(run(installed.guard.override_budget(&deleted, 5, "why", DEADLINE)), DONE);
    let pods = installed.plane.list("/api/v1/namespaces/shop/pods");
    let going = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(going.map(|pod| &pod["metadata"]["name"]).collect::<Vec<_>>(), ["deleted", "evicted"]);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_token_that_names_no_node_can_change_nothing() {
    let installed = Installed::new(Mode::Enforce);
    let unbound = sign_in(&installed.plane, &[]);
    assert_eq!(run(unbound.set_taint("a", true, false)).0, Verdict::Forbidden);
    for pod in [installed.pod("running", "a", json!({})), installed.pod("pending", "", json!({}))] {
        assert_eq!(run(unbound.evict(&pod, None, DEADLINE)).0, Verdict::Refused);
        assert_eq!(run(unbound.override_budget(&pod, 5, "why", DEADLINE)).0, Verdict::Refused);
    }
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn other_users_evict_as_before_also_after_a_reinstall() {
    Installed::new(Mode::Enforce).plane.kubectl(&["delete", "-k", &manifests(Mode::Enforce)]);
    // Long enough for the API server to drop the policies and their parameters.
    std::thread::sleep(Duration::from_secs(3));
    let installed = Installed::new(Mode::Enforce);
    let administrator = connect(&installed.plane.kubeconfig);
    let pod = installed.pod("web", "b", json!({}));
    assert_eq!(run(administrator.evict(&pod, None, DEADLINE)), DONE);
    let in_empty_namespace = PodRef { namespace: "default".into(), ..pod };
    assert_eq!(run(administrator.evict(&in_empty_namespace, None, DEADLINE)).0, Verdict::Gone);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn evictions_are_confined_in_a_crowded_namespace_too() {
    let installed = Installed::new(Mode::Evict);
    let pods: Vec<_> = (0..500).map(|n| installed.pod(&format!("web-{n}"), "b", json!({}))).collect();
    let began = Instant::now();
    for pod in &pods[..10] {
        assert_eq!(run(installed.guard.evict(pod, None, DEADLINE)).0, Verdict::Refused);
    }
    println!("{:?} for each eviction among {} pods", began.elapsed() / 10, pods.len());
}

//! `status --all-nodes`, `history` and `replay --node`, with a real API server and a real guard.

mod control_plane;
mod fake_node;
mod program;

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use control_plane::objects::{node, pod, pod_of, with, workload};
use control_plane::{ControlPlane, eventually, said};
use fake_node::{Node, set_memory, small_node};
use serde_json::{Value, json};

fn ask(plane: &ControlPlane, arguments: &str) -> Value {
    let arguments: Vec<_> = arguments.split(' ').chain(["-o", "json"]).collect();
    let (code, text) = said(plane.evictguard(&arguments));
    assert_eq!(code, 0, "{text}");
    serde_json::from_str(&text).unwrap()
}

fn text(plane: &ControlPlane, arguments: &str) -> (i32, String) {
    said(plane.evictguard(&arguments.split(' ').collect::<Vec<_>>()))
}

fn column(rows: &Value, key: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_str().unwrap_or("-").to_owned()).collect()
}

/// Gives the node `worker` kubelet's credentials, in `kubelet.conf`.
fn sign_in(plane: &ControlPlane, worker: &Node) {
    plane.kubeconfig_for("kubelet", "system:node:worker", "system:nodes");
    for name in ["kubelet.conf", "kubelet.pem", "ca.crt"] {
        worker.write(name, &std::fs::read_to_string(plane.directory.join(name)).unwrap());
    }
}

/// The running pod of a Deployment named `web`, with one container. Returns its UID.
fn create_web(plane: &ControlPlane) -> String {
    let deployment = plane.create(workload("Deployment", "shop", "web", json!({})));
    let owners = json!({"metadata": {"ownerReferences": pod_of(&deployment, "worker")["metadata"]["ownerReferences"]}});
    let replica_set = plane.create(with(workload("ReplicaSet", "shop", "web-5d4f8", json!({})), owners));
    let running = json!({"name": "web-5d4f8", "containerID": "containerd://1", "state": {"running": {}}});
    let more =
        json!({"metadata": {"labels": {"pod-template-hash": "5d4f8"}}, "status": {"containerStatuses": [running]}});
    plane.create(with(pod_of(&replica_set, "worker"), more))["metadata"]["uid"].as_str().unwrap().into()
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_decision_outlives_its_events_and_its_guard_and_leads_to_its_recording() {
    let (plane, worker) = (ControlPlane::shared(), small_node());
    plane.create(node("worker"));
    let uid = create_web(&plane);
    sign_in(&plane, &worker);
    let leak = |mib| set_memory(&worker, [("a", 1_500), ("b", 1_400), (&uid, mib)]);
    leak(100);
    let mut guard = worker.start("--kubeconfig kubelet.conf");
    let state = || ask(&plane, "status --node worker")["nodes"][0]["state"].take();
    eventually("the guard has written its status", || state() == "degraded");

    let version = || plane.get("/api/v1/nodes/worker").unwrap()["metadata"]["resourceVersion"].take();
    let before = version();
    sleep(Duration::from_secs(5));
    assert_eq!(version(), before, "it wrote with nothing to say");

    for mib in (100..=800).step_by(20) {
        leak(mib);
        sleep(Duration::from_millis(100));
    }
    let id = guard.logged("WouldAct")["id"].as_str().unwrap().to_owned();
    let told = || plane.kubectl(&["events", "-n", "shop", "--for", "deployment/web"]);
    eventually("the Deployment is told", || told().contains(&id));
    assert!(told().contains("Container web-5d4f8 was using") && told().contains("resources.requests.memory"));
    eventually("the history has it", || column(&ask(&plane, "history")["decisions"], "id") == [id.clone()]);
    assert!(state().as_str().unwrap().ends_with("-threshold"), "{}", state());
    guard.stop();
    assert_eq!(state(), "stopped");

    // As after a reboot, or in a new pod.
    std::fs::remove_dir_all(worker.path("state")).unwrap();
    leak(100);
    plane.kubectl(&["delete", "events", "-A", "--all"]);
    let guard = worker.start("--kubeconfig kubelet.conf");
    eventually("the next guard has written its status", || state() == "degraded");
    let history = ask(&plane, "history --since 1d -n shop --node worker");
    for (key, value) in [("id", &*id), ("node", "worker"), ("namespace", "shop"), ("workload", "Deployment/web")] {
        assert_eq!(column(&history["decisions"], key), [value]);
    }
    assert_eq!((&history["totals"][0]["would_pick"], &history["totals"][0]["picked"]), (&json!(1), &json!(0)));
    assert_eq!(
        [ask(&plane, "history -n other"), ask(&plane, "history --since 1s")].map(|it| it["decisions"].clone()),
        [json!([]), json!([])]
    );

    let (code, refusal) = text(&plane, &format!("replay --node worker {id}"));
    assert!(
        code == 2 && refusal.contains(&format!("sudo evictguard recording {id} | evictguard replay -")),
        "{refusal}"
    );
    let recording = worker.command(&format!("recording {id} --config config.yaml")).stdout(Stdio::piped()).spawn();
    let replay = worker.command("replay -").stdin(recording.unwrap().stdout.unwrap()).output().unwrap();
    assert!(said(replay).1.contains("every decision is as recorded"));
    worker.expect(&format!("replay recordings {id}"), 0, "Would evict shop/web-5d4f8-worker");
    worker.expect("replay recordings 20200101-000000-0000", 2, "no recording in recordings holds the decision");

    // Killed, it cannot say that it has stopped.
    drop(guard);
    let undo = "undo --config config.yaml --node worker --kubeconfig kubelet.conf";
    worker.expect(undo, 0, "Nothing to undo");
    assert_eq!((state(), column(&ask(&plane, "history")["decisions"], "id")), (json!("stopped"), vec![id]));
    worker.expect(&format!("{undo} --purge"), 0, "Nothing to undo");
    assert_eq!(plane.get("/api/v1/nodes/worker").unwrap()["metadata"]["annotations"], Value::Null);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn advice_reserves_what_protected_pods_use_beyond_their_requests_and_nothing_for_tenants() {
    let (plane, worker) = (ControlPlane::shared(), small_node());
    sign_in(&plane, &worker);
    worker.configure("node: worker\nkubelet: {flags: []}");
    let create = |name, class: &str, request: &str| {
        let container = json!({"name": "main", "image": "app", "resources": {"requests": {"memory": request}}});
        let spec = json!({"spec": {"priorityClassName": class, "containers": [container]}});
        plane.create(with(pod("kube-system", name, "worker"), spec))["metadata"]["uid"].as_str().unwrap().to_owned()
    };
    let critical = "system-node-critical";
    let uids = [create("over", critical, "20Mi"), create("within", critical, "500Mi"), create("tenant", "", "1Mi")];
    set_memory(&worker, [(&uids[0], 100), (&uids[1], 100), (&uids[2], 900)]);
    let advice = worker.json_of_stdout("advise --config config.yaml --kubeconfig kubelet.conf");
    assert_eq!(advice["settings"]["systemReserved"]["memory"]["value"], "100Mi");
}

fn status(state: &str, headroom_percent: i64, more: Value) -> String {
    let tightest = json!({"resource": "memory", "headroom_percent": headroom_percent});
    let status = json!({
        "version": "0.1.0", "mode": "evict", "state": state, "paused": false, "in_pod": false, "tightest": tightest,
        "exposed_pods": [], "problems": {},
    });
    with(status, more).to_string()
}

fn annotated(name: &str, key: &str, value: &str) -> Value {
    with(node(name), json!({"metadata": {"annotations": {format!("evictguard/{key}"): value}}}))
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn nodes_come_worst_first_and_those_with_no_guard_or_a_silent_one_stand_out() {
    let plane = ControlPlane::shared();
    assert_eq!(text(&plane, "status -A"), (0, "No nodes.\n".into()));
    let in_pod = || json!({"in_pod": true});
    let statuses = [
        ("calm", status("calm", 70, in_pod())),
        ("tight", status("calm", 9, json!({}))),
        ("exposed", status("calm", 70, json!({"exposed_pods": ["kube-system/cni"]}))),
        ("acting", status("acting", 0, json!({}))),
        ("lost-its-pod", status("calm", 70, in_pod())),
        ("garbled", "{\"state\":".into()),
    ];
    statuses.iter().for_each(|(name, status)| drop(plane.create(annotated(name, "status", status))));
    plane.create(node("bare"));
    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    plane.create(with(annotated("down", "status", &status("calm", 70, json!({}))), down));
    let guard = |on: &str, host_network: bool| {
        let ready = json!([{"name": "main", "ready": true, "state": {"running": {}}}]);
        let labels = json!({"app.kubernetes.io/name": "evictguard"});
        let more = json!({"metadata": {"labels": labels}, "spec": {"hostNetwork": host_network}, "status": {"containerStatuses": ready}});
        plane.create(with(pod("kube-system", on, on), more))
    };
    guard("calm", true);
    // A tenant's copy.
    guard("lost-its-pod", false);

    let nodes = ask(&plane, "status --all-nodes")["nodes"].take();
    assert_eq!(
        column(&nodes, "name"),
        ["acting", "down", "garbled", "lost-its-pod", "bare", "exposed", "tight", "calm"]
    );
    assert_eq!(column(&nodes, "state"), ["acting", "silent", "silent", "silent", "no-guard", "calm", "calm", "calm"]);
    let (code, table) = text(&plane, "status -A");
    assert!(code == 0 && table.starts_with("Nodes: 1 ACTING, 3 SILENT, 1 NO GUARD, 3 calm\n"), "{table}");
    assert_eq!(column(&ask(&plane, "status -l kubernetes.io/hostname=tight")["nodes"], "mode"), ["evict"]);

    let watch = plane.evictguard_command().args(["status", "-A", "-w", "-o", "json"]).stdout(Stdio::piped()).spawn();
    let mut watch = watch.unwrap();
    let mut views = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(!views.next().unwrap().contains("newcomer"));
    plane.create(node("newcomer"));
    assert!(views.take(3).any(|view| view.contains("newcomer")));
    assert!(watch.wait().unwrap().success(), "it ends when its reader has gone");
    plane.delete("/api/v1/nodes/newcomer");

    let plugin = plane.directory.join("kubectl-evictguard");
    std::os::unix::fs::symlink(program::path(), plugin).unwrap();
    let through_kubectl = plane.kubectl_command().env("PATH", &plane.directory).args(["evictguard", "status"]).output();
    assert_eq!(said(through_kubectl.unwrap()), (0, table));

    assert_eq!(text(&plane, "undo --annotations").1.lines().count(), 7);
    assert_eq!(column(&ask(&plane, "status --node tight")["nodes"], "state"), ["no-guard"]);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn what_a_node_wrote_cannot_drive_the_terminal_or_speak_for_another_node() {
    let (plane, evil) = (ControlPlane::shared(), "\u{1b}[2J\u{9b}\u{202e}\nforged\trow");
    let more = json!({"version": evil, "exposed_pods": [evil], "problems": {evil: evil}, "name": "other"});
    plane.create(annotated("a", "status", &status("calm", i64::MAX, more)));
    let time = "2027-01-01T00:00:00Z";
    let decision = json!({
        "id": evil, "time": time, "last_time": time, "count": u32::MAX, "namespace": evil, "pod": evil, "workload": evil,
        "reason": "WouldAct", "resource": "disk", "message": evil, "node": "other",
    });
    let history = json!({"decisions": [decision, decision], "victims_cut_until": time});
    plane.create(annotated("b", "history", &history.to_string()));
    plane.create(annotated("c", "history", &"[".repeat(100_000)));
    for command in
        ["status -A", "status --node a", "status -A -o json", "history", "history --node b", "history -o json"]
    {
        let (code, shown) = text(&plane, command);
        let is_harmful = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(code == 0 && !shown.contains(is_harmful) && !shown.contains("\nforged"), "{command}: {shown:?}");
    }
    let history = ask(&plane, "history");
    assert_eq!((column(&history["decisions"], "node"), &history["unreadable"]), (vec!["b".into(); 2], &json!(["c"])));
    assert_eq!(history["totals"][0]["would_pick"], 2 * u64::from(u32::MAX));
    assert!(text(&plane, "history").1.contains("victims were dropped on 1 node: b up to 2027-01-01T00:00:00Z"));
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn bad_input_gets_a_clear_error() {
    let plane = ControlPlane::shared();
    plane.create(node("a"));
    for (arguments, says) in [
        ("status --node absent", "no node named absent"),
        ("history --node absent", "no node named absent"),
        ("replay --node absent", "no node named absent"),
        ("advise --node a", "sudo evictguard advise"),
        ("status --node a --all-nodes", "cannot be used with"),
        ("status -l a=b=c", "is none of KEY=VALUE"),
        ("history --since 7", "such as 90m or 7d"),
        ("history --since=-1h", "such as 90m or 7d"),
        ("history -n A/b", "lower-case letters"),
        ("replay --node a ../../etc/shadow", "id looks like"),
        ("replay 20270104-093104-7f3a", "add --node"),
        ("replay Cargo.toml 20270104-093104-7f3a", "Cargo.toml is none"),
        ("replay src", "has no recordings"),
        ("replay", "required"),
    ] {
        let (code, text) = text(&plane, arguments);
        assert!(code == 2 && text.contains(says), "{arguments}: {code} {text}");
    }
}

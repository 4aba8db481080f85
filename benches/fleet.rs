//! Times `status --all-nodes` and `history` beside kubectl on 5,000 nodes, each with a guard's pod.
//!
//! ```text
//! deploy/build-binary
//! EVICTGUARD_K8S_BIN=DIRECTORY cargo test --bench fleet -- --nocapture
//! ```
//!
//! It needs GNU time, and about 8 GiB for the API server and kubectl.

mod common;
#[path = "../tests/control_plane/mod.rs"]
mod control_plane;
#[path = "../tests/program/mod.rs"]
mod program;

use common::{compare_with_kubectl, create_all, images, realistic};
use control_plane::ControlPlane;
use control_plane::objects::{node, pod, with};
use evictguard::model::{
    Decision, HISTORY_ANNOTATION, Happening, History, PodRef, Report, Resource, STATUS_ANNOTATION,
};
use serde_json::json;

const NODES: usize = 5_000;

#[test]
fn measure() {
    let plane = ControlPlane::start();
    let names: Vec<_> = (0..NODES).map(|index| format!("node-{index:04}")).collect();
    let status = json!({
        "version": "0.1.0", "mode": "enforce", "state": "calm", "paused": false, "in_pod": true,
        "tightest": {"resource": "memory", "headroom_percent": 24}, "exposed_pods": ["kube-system/cni-x7k2p"], "problems": {},
    });
    let annotations = json!({STATUS_ANNOTATION: status.to_string(), HISTORY_ANNOTATION: full_history()});
    let more = json!({"metadata": {"annotations": annotations}, "status": {"images": images()}});
    create_all(&plane, names.iter().map(|name| with(node(name), more.clone())));
    let guard =
        json!({"metadata": {"labels": {"app.kubernetes.io/name": "evictguard"}}, "spec": {"hostNetwork": true}});
    create_all(&plane, names.iter().map(|name| realistic(with(pod("kube-system", name, name), guard.clone()))));

    let commands: [&[&str]; 3] = [&["status", "--all-nodes"], &["history"], &["history", "-o", "json"]];
    compare_with_kubectl(&plane, &["get", "nodes", "-o", "json"], &commands);
}

/// The worst case: every node has used all of its room.
fn full_history() -> String {
    let mut history = History::default();
    for index in 0..30 {
        let pod =
            Some(PodRef { namespace: "shop".into(), name: format!("web-{index}-5d4f8-x7k2p"), ..PodRef::default() });
        let (unix_ms, message) = (1_800_000_000_000 + index * 3_600_000, "word ".repeat(52));
        let report =
            Report { unix_ms, happening: Happening::Decided, resource: Resource::Memory, pod, message, evidence: None };
        history.add(Decision::of(&report).unwrap());
    }
    history.to_json()
}

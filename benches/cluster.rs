//! Times the cluster commands beside kubectl on 500 nodes and 15,000 pods, and weighs a guard's relist.
//!
//! ```text
//! deploy/build-binary
//! EVICTGUARD_K8S_BIN=DIRECTORY cargo test --bench cluster -- --nocapture
//! ```
//!
//! It needs GNU time, and about 6 GiB for the API server and kubectl.

mod common;
#[path = "../tests/control_plane/mod.rs"]
mod control_plane;
#[path = "../tests/program/mod.rs"]
mod program;

use common::{ROUNDS, compare_with_kubectl, create_all, images, median, realistic, timed};
use control_plane::objects::{node, pod, pod_of, with, workload};
use control_plane::{ControlPlane, connect};
use evictguard::cluster::{self, Change};
use serde_json::json;

const NODES: usize = 500;
const APPS_PER_NODE: usize = 27;

#[test]
fn measure() {
    let plane = ControlPlane::start();
    populate(&plane);
    compare_with_kubectl(&plane, &["get", "pods", "-A", "-o", "json"], &[&["validate"], &["audit"]]);

    let bulk = json!({"metadata": {"annotations": {"bulk": "x".repeat(64 << 10)}}});
    let large = |node: &str, index| realistic(with(pod("apps-0", &format!("{node}-{index}"), node), bulk.clone()));
    create_all(&plane, (0..250).map(|index| large("crowded", index)).chain([large("quiet", 0)]));
    let myself = std::env::current_exe().unwrap();
    let [quiet, crowded] = ["relist_quiet", "relist_crowded"]
        .map(|test| median([(); ROUNDS].map(|()| timed(&plane, &myself, &["--ignored", "--exact", test])[1])));
    println!("a relist of 250 pods of 70 KiB peaks {:.1} MiB above a relist of one", crowded - quiet);
}

#[test]
#[ignore = "measure runs it in a process of its own"]
fn relist_quiet() {
    assert_eq!(relist("quiet"), 1);
}

#[test]
#[ignore = "measure runs it in a process of its own"]
fn relist_crowded() {
    assert_eq!(relist("crowded"), 250);
}

fn relist(node: &str) -> usize {
    let cluster = connect(std::env::var("KUBECONFIG").unwrap().as_ref());
    let (mut pods, synced) = (0, tokio::sync::Notify::new());
    let watch = cluster.watch_pods(node, |change| match change {
        Change::Listed(_) => pods += 1,
        Change::Synced => synced.notify_one(),
        _ => {}
    });
    cluster::runtime().unwrap().block_on(async {
        tokio::select! { () = watch => {}, () = synced.notified() => {} }
    });
    pods
}

fn populate(plane: &ControlPlane) {
    let names: Vec<_> = (0..NODES).map(|index| format!("node-{index:03}")).collect();
    let images = json!({"status": {"images": images()}});
    create_all(plane, names.iter().map(|name| with(node(name), images.clone())));

    let critical = json!({
        "hostNetwork": true,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
    });
    let daemon = |name| plane.create(workload("DaemonSet", "kube-system", name, critical.clone()));
    let app = |index| {
        plane.create(workload("ReplicaSet", &format!("apps-{}", index % 9), &format!("app-{index}"), json!({})))
    };
    let owners: Vec<_> =
        ["cilium", "kube-proxy", "disks"].map(daemon).into_iter().chain((0..APPS_PER_NODE).map(app)).collect();
    create_all(plane, owners.iter().flat_map(|owner| names.iter().map(|node| realistic(pod_of(owner, node)))));

    let sample = plane.get("/api/v1/namespaces/apps-0/pods/app-0-node-000").unwrap().to_string();
    println!("{NODES} nodes, {} pods of {:.1} KiB", NODES * owners.len(), sample.len() as f64 / 1024.0);
}

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::node::disk::pace::Limits;
use crate::node::disk::{UNMEASURED, workload_containers};

const POD_DIR: &str = "/var/lib/kubelet/pods/a";

#[test]
fn layers_are_those_of_running_containers_but_removal_frees_the_others_too() {
    let mut node = Node::new();
    let (sandbox, init, app) = (node.sandbox("a"), node.container("a", "init"), node.container("a", "app"));
    let neighbour = node.container("b", "app");
    node.file(format!("{}/other", neighbour.layer), 4);
    let [left, written] = [&init, &app].map(|container| space(&node.file(format!("{}/f", container.layer), 40)));
    node.usage("a");
    node.exit(&init);

    let usage = node.usage("a");
    assert_eq!(usage.layers, node.space(&[&app.layer]) + written);
    let dirs = node.space(&[POD_DIR, &sandbox.layer, &init.layer, &app.layer, &init.logs, &app.logs]);
    assert_eq!((usage.on_nodefs, usage.on_layer_device), (dirs + left + written, Space::default()));
    assert!(!usage.partial);
}

#[test]
fn live_rotated_and_compressed_logs_count_without_their_directory() {
    let mut node = Node::new();
    let (init, app) = (node.container("a", "init"), node.container("a", "app"));
    node.exit(&init);
    node.file(format!("{}/0.log", init.logs), 100);
    let logs = ["0.log", "1.log", "1.log.20260102-030405", "1.log.20260101-030405.gz"];
    let [a, b, c, d] = logs.map(|name| space(&node.file(format!("{}/{name}", app.logs), 12)));
    assert_eq!(node.usage("a").logs, a + b + c + d);
}

#[test]
fn only_local_volumes_on_disk_count() {
    let mut node = Node::new();
    let mut local = Space::default();
    for kind in ["empty-dir", "configmap", "git-repo"] {
        let dir = node.volume("a", kind, "data");
        local = local + space(&node.file(format!("{dir}/f"), 8)) + node.space(&[&dir]);
    }
    for (kind, name) in [("empty-dir", "memory"), ("csi", "pvc"), ("secret", "key"), ("local-volume", "pv")] {
        let dir = node.volume("a", kind, name);
        node.file(format!("{dir}/f"), 8);
    }
    node.mount("0:70", &format!("{POD_DIR}/volumes/kubernetes.io~empty-dir/memory"), "tmpfs tmpfs rw");
    node.file(format!("{POD_DIR}/volume-subpaths/pvc/app/0/f"), 8);
    let hosts = space(&node.file(format!("{POD_DIR}/etc-hosts"), 64));

    let usage = node.usage("a");
    assert_eq!((usage.volumes, usage.on_nodefs), (local, local + hosts + node.space(&[POD_DIR])));
}

#[test]
fn an_images_own_volume_is_freed_though_kubelet_does_not_count_it() {
    let mut node = Node::new();
    let app = node.container("a", "db");
    let before = node.usage("a");
    let volumes = format!("/var/lib/containerd/io.containerd.grpc.v1.cri/containers/{}/volumes", app.id);
    let added = space(&node.file(format!("{volumes}/table"), 64)) + node.space(&[&volumes]);
    assert_eq!(node.usage("a"), DiskUsage { on_nodefs: before.on_nodefs + added, ..before });
}

#[test]
fn each_tree_is_charged_to_the_device_it_is_on() {
    let mut node = Node::new();
    node.mount("8:16", "/var/lib/containerd", "xfs /dev/sdb rw");
    node.mount("8:32", "/var/log", "xfs /dev/sdc rw");
    let (app, volume) = (node.container("a", "app"), node.volume("a", "empty-dir", "tmp"));
    let [_, _, log] = [&app.layer, &volume, &app.logs].map(|dir| space(&node.file(format!("{dir}/f"), 20)));

    let usage = node.usage("a");
    assert_eq!((usage.layers.inodes, usage.volumes.inodes, usage.logs), (2, 2, log));
    assert_eq!((usage.on_layer_device, usage.on_nodefs), (usage.layers, usage.volumes + node.space(&[POD_DIR])));
}

#[test]
fn a_removed_pod_is_listed_until_its_files_have_gone() {
    let mut node = Node::new();
    let app = node.container("a", "app");
    node.file(format!("{}/f", app.layer), 40);
    let running = node.usage("a");

    node.exit(&app);
    node.cgroups.clear();
    assert_eq!(node.usage("a"), DiskUsage { on_nodefs: running.on_nodefs, ..DiskUsage::default() });
    fs::remove_dir_all(node.path(POD_DIR)).unwrap();
    assert!(node.usage("a").on_nodefs.bytes >= 40 << 10);
    fs::remove_dir_all(node.path(&app.layer)).unwrap();
    assert_eq!(node.survey_of(Wanted::Both), BTreeMap::new());
}

#[test]
fn crio_layers_are_found_under_both_cgroup_drivers() {
    let id = "c".repeat(64);
    for cgroup in [format!("crio-{id}.scope"), format!("crio-{id}"), id.clone()] {
        let mut node = Node::new();
        node.append("/run/crio/crio.sock", "");
        node.pod("a");
        node.mkdir(format!("/sys/fs/cgroup/poda/crio-conmon-{id}.scope"));
        node.log_link("web", "a", "app", &id);
        let list = format!(r#"[{{"id":"{id}","names":["k8s_app"],"layer":"5e","flags":{{}}}}]"#);
        node.append("/var/lib/containers/storage/overlay-containers/volatile-containers.json", list);
        let diff = "/var/lib/containers/storage/overlay/5e/diff";
        let written = space(&node.file(format!("{diff}/f"), 24)) + node.space(&[diff]);
        assert_eq!(node.usage("a").layers, Space::default());

        node.mkdir(format!("/sys/fs/cgroup/poda/{cgroup}"));
        assert_eq!(node.usage("a").layers, written);
    }
}

#[test]
fn a_sandboxed_container_counts_without_a_cgroup_of_its_own() {
    let mut node = Node::new();
    let app = node.container("a", "app");
    fs::remove_dir(node.path(&app.cgroup)).unwrap();
    assert_eq!(node.usage("a").layers, node.space(&[&app.layer]));
}

#[test]
fn what_every_survey_leaves_out_does_not_make_the_figures_partial() {
    let mut node = Node::new();
    let app = node.container("a", "app");
    node.unmount(&app.id);
    let remote = node.container("b", "app");
    node.mount("0:80", &remote.layer, "fuse.sshfs host: rw");
    // As a process outside the guard's PID namespace is listed.
    node.append(format!("{}/cgroup.procs", app.cgroup), "0\n");
    for usage in node.survey_of(Wanted::Both).values() {
        assert_eq!((usage.layers, usage.partial), (Space::default(), false));
    }
}

#[test]
fn what_the_guard_may_not_look_at_does_not_make_the_figures_partial() {
    use std::os::unix::fs::PermissionsExt;

    use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

    let mut node = Node::new();
    let app = node.container("a", "app");
    node.append(format!("{}/cgroup.procs", app.cgroup), "7\n");
    let closed = [node.mkdir("/proc/7/fd"), node.mkdir(format!("{}/private", app.layer))];
    let set_mode =
        |mode| closed.iter().for_each(|dir| fs::set_permissions(dir, fs::Permissions::from_mode(mode)).unwrap());
    set_mode(0o000);
    // Capabilities are a thread's own, so this leaves the other tests theirs.
    let survey = || {
        set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..capabilities(None).unwrap() })
            .unwrap();
        node.usage("a")
    };
    let usage = std::thread::scope(|scope| scope.spawn(survey).join().unwrap());
    set_mode(0o700);
    assert_eq!((usage.layers.inodes, usage.partial), (2, false));
}

#[test]
fn counting_inodes_keeps_the_last_byte_figures() {
    let mut node = Node::new();
    let volume = node.volume("a", "empty-dir", "tmp");
    node.file(format!("{volume}/1"), 8);
    assert_eq!(node.survey_of(Wanted::InodesOnly)["a"].volumes, Space { bytes: UNMEASURED, inodes: 2 });

    let sized = node.usage("a").volumes;
    node.file(format!("{volume}/2"), 8);
    assert_eq!(node.survey_of(Wanted::InodesOnly)["a"].volumes, Space { bytes: sized.bytes, inodes: 3 });
}

#[test]
fn a_tree_that_uses_up_the_time_hides_neither_another_tree_nor_another_pod() {
    let mut node = Node::new();
    node.surveyor.limits = Limits { pod: Duration::ZERO, survey: Duration::ZERO, least: Duration::ZERO };
    let (huge, app) = (node.volume("a", "empty-dir", "tmp"), node.container("a", "app"));
    (0..1_000).for_each(|number| drop(node.append(format!("{huge}/{number}"), "")));
    let small = node.volume("b", "empty-dir", "tmp");
    let [in_layer, in_small] = [&app.layer, &small].map(|dir| space(&node.file(format!("{dir}/f"), 40)));

    let pods = node.survey_of(Wanted::Both);
    assert!(pods["a"].partial && (200..1_000).contains(&pods["a"].volumes.inodes));
    assert_eq!(pods["a"].layers, in_layer + node.space(&[&app.layer]));
    assert_eq!((pods["b"].volumes, pods["b"].partial), (in_small + node.space(&[&small]), false));
}

#[test]
fn workload_containers_leave_out_sandboxes_whatever_a_pod_is_called() {
    let mut node = Node::new();
    let (sandbox, app) = (node.sandbox("a"), node.container("a", "app"));
    node.append("/var/log/containers/notes.txt", "");
    assert_eq!(workload_containers(&node.root()), BTreeSet::from([app.id.clone()]));

    // This name leaves no room for the container's id, and imitates the sandbox's.
    let long = node.sandbox("b");
    node.log_link(&format!("{}-{}", "x".repeat(180), sandbox.id), "b", "app", &long.id);
    node.mkdir(format!("/run/containerd/io.containerd.grpc.v1.cri/containers/{}", long.id));
    node.mkdir(format!("/run/containerd/io.containerd.grpc.v1.cri/sandboxes/{}", sandbox.id));
    assert_eq!(workload_containers(&node.root()), BTreeSet::from([app.id, long.id]));
    assert_eq!(node.usage("b").layers, node.space(&[&long.layer]));
}

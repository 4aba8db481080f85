//! Real processes hold real files here. Only their mount tables are fixtures.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use super::*;

const OWN_VOLUME: &str = "/var/lib/kubelet/pods/a/volumes/kubernetes.io~empty-dir/tmp";

/// A `cat` that waits for input.
struct Holder(Child);

impl Drop for Holder {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// Starts a process in a container, with a file open. It sees that file's mount as a bind mount of `source`.
fn hold(node: &Node, container: &Container, program: &Path, file: &fs::File, source: &str, kind: &str) -> Holder {
    let mut command = Command::new(program);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(file.try_clone().unwrap()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(b"!").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    let process = format!("/proc/{}", child.id());
    for name in ["fd", "fdinfo", "maps", "map_files"] {
        node.link(format!("{process}/{name}"), format!("{process}/{name}"));
    }
    let info = fs::read_to_string(format!("{process}/fdinfo/2")).unwrap();
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")).unwrap().trim();
    let maps = fs::read_to_string(format!("{process}/maps")).unwrap();
    let (major, minor) = maps.split(' ').nth(3).unwrap().split_once(':').unwrap();
    let [major, minor] = [major, minor].map(|hex| u32::from_str_radix(hex, 16).unwrap());
    // A mapping shows the program's real device, so the fixture's disk takes that number.
    let table = fs::read_to_string(node.path("/proc/1/mountinfo")).unwrap();
    fs::write(node.path("/proc/1/mountinfo"), table.replace(" 8:1 ", &format!(" {major}:{minor} "))).unwrap();
    node.append(format!("{process}/mountinfo"), format!("{id} 1 {major}:{minor} {source} / rw - {kind}\n"));
    node.append(format!("{}/nested/cgroup.procs", container.cgroup), format!("{}\n", child.id()));
    Holder(child)
}

fn deleted_file(node: &Node) -> (fs::File, Space) {
    let path = node.file("/scratch/file", 200);
    let held = (fs::File::open(&path).unwrap(), space(&path));
    fs::remove_file(path).unwrap();
    held
}

const CAT: &str = "/bin/cat";
const DISK: &str = "ext4 /dev/sda1 rw";

#[test]
fn a_deleted_file_in_a_volume_is_charged_once_but_not_as_kubelets_figure() {
    let mut node = Node::new();
    let app = node.container("a", "app");
    let (before, (file, size)) = (node.usage("a"), deleted_file(&node));
    let holders = [(); 2].map(|()| hold(&node, &app, CAT.as_ref(), &file, OWN_VOLUME, DISK));
    assert_eq!(node.usage("a"), DiskUsage { on_nodefs: before.on_nodefs + size, ..before });
    drop(holders);
    assert_eq!(node.usage("a"), before);
}

#[test]
fn a_deleted_file_in_the_layer_is_charged_to_the_layers_device() {
    let mut node = Node::new();
    node.mount("999:16", "/var/lib/containerd", "xfs /dev/sdb rw");
    let app = node.container("a", "app");
    let (before, (file, size)) = (node.usage("a"), deleted_file(&node));
    let _holder = hold(&node, &app, CAT.as_ref(), &file, "/", &format!("overlay overlay rw,upperdir={}", app.layer));
    assert_eq!(node.usage("a"), DiskUsage { on_layer_device: before.on_layer_device + size, ..before });
}

#[test]
fn a_deleted_file_from_elsewhere_is_not_charged() {
    for (source, kind) in [
        ("/var/log", DISK),
        ("/var/lib/kubelet/pods/b/volumes/kubernetes.io~empty-dir/tmp", DISK),
        ("/", "overlay overlay rw,upperdir=/another/layer"),
        (OWN_VOLUME, "nfs4 server:/ rw"),
    ] {
        let mut node = Node::new();
        let app = node.container("a", "app");
        let (before, (file, _)) = (node.usage("a"), deleted_file(&node));
        let _holder = hold(&node, &app, CAT.as_ref(), &file, source, kind);
        assert_eq!(node.usage("a"), before, "{source} {kind}");
    }
}

#[test]
fn a_deleted_file_that_two_pods_hold_is_charged_to_neither() {
    let mut node = Node::new();
    let pods = ["a", "b"].map(|uid| node.container(uid, "app"));
    let (before, (file, _)) = (node.survey_of(Wanted::Both), deleted_file(&node));
    let _holders = pods.map(|app| hold(&node, &app, CAT.as_ref(), &file, OWN_VOLUME, DISK));
    assert_eq!(node.survey_of(Wanted::Both), before);
}

#[test]
fn a_file_that_is_only_called_deleted_is_not_counted_twice() {
    let mut node = Node::new();
    let app = node.container("a", "app");
    let file = fs::File::open(node.file(format!("{OWN_VOLUME}/x (deleted)"), 40)).unwrap();
    let before = node.usage("a");
    let _holder = hold(&node, &app, CAT.as_ref(), &file, OWN_VOLUME, DISK);
    assert_eq!(node.usage("a"), before);
}

#[test]
fn a_deleted_file_that_is_only_mapped_is_charged_if_the_guard_may_look() {
    let mut node = Node::new();
    let app = node.container("a", "app");
    let before = node.usage("a");
    let program = node.mkdir("/scratch").join("cat");
    // Copied by another process: a descriptor of ours could leak into another test's child and keep it busy.
    assert!(Command::new("cp").arg(CAT).arg(&program).status().unwrap().success());
    fs::File::open(&program).unwrap().sync_all().unwrap();
    let other = fs::File::open(node.file("/scratch/other", 0)).unwrap();
    let (holder, size) = (hold(&node, &app, &program, &other, OWN_VOLUME, DISK), space(&program));
    fs::remove_file(program).unwrap();

    let mapping = fs::read_dir(format!("/proc/{}/map_files", holder.0.id())).unwrap().next().unwrap().unwrap();
    let expected = match fs::metadata(mapping.path()) {
        Ok(_) => DiskUsage { on_nodefs: before.on_nodefs + size, ..before },
        Err(_) => before,
    };
    assert_eq!(node.usage("a"), expected);
}

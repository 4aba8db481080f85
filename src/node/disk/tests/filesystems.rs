use super::*;
use crate::model::{DiskLayout, Filesystem, Signal};
use crate::node::disk::filesystems::signals;

const CRIO: &str = "unix:///var/run/crio/crio.sock";

fn layers_dir(node: &Node) -> Option<String> {
    node.filesystems().layers_dir().map(|dir| dir.display().to_string())
}

fn process(node: &Node, pid: u32, cgroup: &str, command: &str) {
    node.append(format!("/proc/{pid}/comm"), "containerd\n");
    node.append(format!("/proc/{pid}/cgroup"), format!("0::{cgroup}\n"));
    node.append(format!("/proc/{pid}/cmdline"), command.replace(' ', "\0") + "\0");
}

#[test]
fn a_machine_without_kubelet_shows_its_real_disk() {
    let dir = tempfile::tempdir().unwrap();
    let filesystems = Filesystems::find(&Root::new(dir.path()), &Places::default());
    let (readings, stat) = (filesystems.read(), rustix::fs::statvfs(dir.path()).unwrap());
    assert_eq!((filesystems.layout(), filesystems.layers_dir()), (DiskLayout::Single, None));
    assert!(readings[&Signal::NodefsBytes].capacity > 0);
    assert_eq!(readings[&Signal::NodefsBytes], readings[&Signal::ImagefsBytes]);
    assert_eq!(readings.contains_key(&Signal::ContainerfsInodes), stat.f_files > 0);
}

#[test]
fn reserved_blocks_are_not_available_and_no_inode_count_is_no_signal() {
    let mut stat = rustix::fs::statvfs("/").unwrap();
    (stat.f_frsize, stat.f_bsize, stat.f_blocks, stat.f_bfree, stat.f_bavail) = (1024, 4096, 100, 15, 10);
    (stat.f_files, stat.f_ffree, stat.f_favail) = (50, 7, 3);
    let read =
        |stat: &_| signals(Filesystem::Image, stat, 0).map(|(s, r)| (s, r.available, r.capacity)).collect::<Vec<_>>();
    assert_eq!(read(&stat), [(Signal::ImagefsBytes, 10_240, 102_400), (Signal::ImagefsInodes, 7, 50)]);
    (stat.f_files, stat.f_ffree) = (0, 0);
    assert_eq!(read(&stat), [(Signal::ImagefsBytes, 10_240, 102_400)]);
}

#[test]
fn a_filesystem_that_cannot_be_read_is_absent() {
    let node = Node::new();
    node.mkdir(SNAPSHOTTER);
    node.mount("8:16", "/var/lib/containerd", "xfs /dev/sdb rw");
    let filesystems = node.filesystems();
    fs::remove_dir(node.path(SNAPSHOTTER)).unwrap();
    let readings = filesystems.read();
    assert!(readings.contains_key(&Signal::NodefsBytes));
    assert!(readings.keys().all(|signal| signal.filesystem() == Some(Filesystem::Node)));
}

#[test]
fn a_bind_mount_is_one_disk_and_a_link_to_another_device_is_two() {
    let node = Node::new();
    node.mkdir("/mnt/big disk/containerd");
    node.link("/var/lib/containerd", "/mnt/big disk/containerd");
    node.mount("8:1", r"/mnt/big\040disk", "ext4 /dev/sda1 rw");
    assert_eq!(node.filesystems().layout(), DiskLayout::Single);

    node.mount("8:16", r"/mnt/big\040disk", "xfs /dev/sdb rw");
    let filesystems = node.filesystems();
    assert_eq!(filesystems.layout(), DiskLayout::SplitDisk);
    assert!(filesystems.shares_device(Filesystem::Image, Filesystem::Container));
    assert!(!filesystems.shares_device(Filesystem::Image, Filesystem::Node));
}

#[test]
fn each_distribution_is_found_beside_an_unused_stock_directory() {
    for (socket, dir) in [
        ("/run/k3s/containerd/containerd.sock", "/var/lib/rancher/k3s/agent/containerd"),
        ("unix:///run/k3s/containerd/containerd.sock", "/var/lib/rancher/rke2/agent/containerd"),
        ("unix:///run/k0s/containerd.sock", "/var/lib/k0s/containerd"),
        ("/var/snap/microk8s/common/run/containerd.sock", "/var/snap/microk8s/common/var/lib/containerd"),
    ] {
        let mut node = Node::new();
        node.mkdir("/var/lib/containerd");
        node.mkdir(dir);
        for endpoint in [None, Some(socket.to_owned())] {
            node.places.runtime_endpoint = endpoint;
            assert_eq!(layers_dir(&node).unwrap(), dir);
        }
        node.places.runtime_endpoint = Some("unix:///run/containerd/containerd.sock".into());
        assert_eq!(layers_dir(&node).unwrap(), "/var/lib/containerd");
    }
}

#[test]
fn containerds_root_is_read_from_its_config_however_that_was_saved() {
    let text = "# moved\nversion = 2\nroot\t= '/data/ctr'\n[plugins.\"io.containerd.grpc.v1.cri\"]\nroot = \"/no\"\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16] {
        let node = Node::new();
        node.mkdir("/var/lib/containerd");
        node.mkdir("/data/ctr");
        node.append("/etc/containerd/config.toml", saved);
        assert_eq!(layers_dir(&node).unwrap(), "/data/ctr");
    }
}

#[test]
fn flags_of_the_containerd_that_kubelet_uses_win_and_a_pod_cannot_imitate_it() {
    let mut node = Node::new();
    for dir in ["/var/lib/containerd", "/flag", "/config", "/forged"] {
        node.mkdir(dir);
    }
    node.append("/etc/own.toml", "root = '/config'\n[grpc]\naddress = '/run/own.sock'\n");
    process(&node, 10, "/kubepods/pod1/c", "containerd --root /forged -a /run/other.sock");
    let neighbour = "/../../pod0b6f3c1e-52a4-4d0b-9c57-7f1d2e8a6b90/c";
    process(&node, 9, neighbour, "containerd --root /forged -a /run/other.sock");
    process(&node, 11, "/system.slice/containerd.service", "/usr/bin/containerd");
    process(&node, 12, "/system.slice/own.service", "containerd -c /etc/own.toml");
    process(&node, 13, "/system.slice/flag.service", "containerd --config /etc/own.toml -root=/flag -a /run/flag.sock");
    for (socket, dir) in [("own", "/config"), ("flag", "/flag"), ("other", "/var/lib/containerd")] {
        node.places.runtime_endpoint = Some(format!("unix:///var/run/{socket}.sock"));
        assert_eq!(layers_dir(&node).unwrap(), dir);
    }
}

#[test]
fn mounted_containers_beat_the_config_and_the_operator_beats_both() {
    let mut node = Node::new();
    node.mkdir("/not-yet");
    node.append("/etc/containerd/config.toml", "root = '/not-yet'");
    node.mkdir("/docker/snapshots/1/fs");
    node.mount("0:9", "/run/a/moby/1/rootfs", "overlay overlay rw,upperdir=/docker/snapshots/1/fs");
    node.sandbox("a");
    assert_eq!(layers_dir(&node).unwrap(), SNAPSHOTTER);
    node.places.runtime_root = Some("/not-yet".into());
    assert_eq!(layers_dir(&node).unwrap(), "/not-yet");
}

#[test]
fn crio_with_an_image_store_on_another_device_is_split_image() {
    let mut node = Node::new();
    node.places.runtime_endpoint = Some(CRIO.into());
    for dir in ["/var/lib/containers/storage", "/images", "/second"] {
        node.mkdir(dir);
    }
    node.mount("8:16", "/images", "xfs /dev/sdb rw");
    node.mount("8:16", "/second", "xfs /dev/sdb rw");
    assert_eq!(node.filesystems().layout(), DiskLayout::Single);

    node.append(
        "/etc/containers/storage.conf",
        "[storage]\ngraphroot = \"\"\nimagestore = \"/images\"\n[storage.options]\n",
    );
    assert_eq!(node.filesystems().layout(), DiskLayout::SplitImage);

    node.append("/etc/crio/crio.conf.d/10-disk.conf", "[crio]\nroot = \"/second\"\n");
    node.append("/etc/crio/crio.conf.d/20-broken.conf", "[crio\n");
    assert_eq!(layers_dir(&node).unwrap(), "/second");
    assert_eq!(node.filesystems().layout(), DiskLayout::SplitDisk);
}

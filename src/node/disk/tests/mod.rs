//! A node made of plain files. Its mount table is a fixture too, so nothing is ever mounted.

mod filesystems;
mod held;
mod local;
mod survey;
mod walk;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Filesystems, Places, Surveyor, Wanted};
use crate::model::{DiskUsage, PodId, Space};
use crate::node::Root;

const SNAPSHOTTER: &str = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs";

struct Node {
    dir: TempDir,
    places: Places,
    cgroups: BTreeMap<PodId, PathBuf>,
    surveyor: Surveyor,
    containers: u32,
}

struct Container {
    id: String,
    layer: String,
    logs: String,
    cgroup: String,
}

impl Node {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let surveyor = Surveyor::new(Root::new(dir.path()));
        let node = Self { dir, places: Places::default(), cgroups: BTreeMap::new(), surveyor, containers: 0 };
        node.mkdir("/var/lib/kubelet/pods");
        node.mount("8:1", "/", "ext4 /dev/sda1 rw");
        node
    }

    fn root(&self) -> Root {
        Root::new(self.dir.path())
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path)
    }

    fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        fs::create_dir_all(self.path(&path)).unwrap();
        self.path(path)
    }

    fn append(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        self.mkdir(path.as_ref().parent().unwrap());
        let mut file = fs::File::options().create(true).append(true).open(self.path(&path)).unwrap();
        file.write_all(content.as_ref()).unwrap();
        self.path(path)
    }

    /// A file that does not compress, with its blocks allocated.
    fn file(&self, path: impl AsRef<Path>, kib: usize) -> PathBuf {
        let path = self.append(path, std::iter::repeat_with(|| fastrand::u8(..)).take(kib << 10).collect::<Vec<_>>());
        fs::File::open(&path).unwrap().sync_all().unwrap();
        path
    }

    fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) {
        self.mkdir(path.as_ref().parent().unwrap());
        symlink(target, self.path(path)).unwrap();
    }

    fn mount(&self, device: &str, point: &str, rest: &str) {
        self.append("/proc/1/mountinfo", format!("30 1 {device} / {point} rw,relatime shared:1 - {rest}\n"));
    }

    fn unmount(&self, word: &str) {
        let table = fs::read_to_string(self.path("/proc/1/mountinfo")).unwrap();
        let kept: String = table.split_inclusive('\n').filter(|line| !line.contains(word)).collect();
        fs::write(self.path("/proc/1/mountinfo"), kept).unwrap();
    }

    fn pod(&mut self, uid: &str) {
        self.mkdir(format!("/var/lib/kubelet/pods/{uid}"));
        self.cgroups.insert(uid.into(), self.mkdir(format!("/sys/fs/cgroup/pod{uid}")));
    }

    fn volume(&mut self, uid: &str, kind: &str, name: &str) -> String {
        self.pod(uid);
        let dir = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~{kind}/{name}");
        self.mkdir(&dir);
        dir
    }

    /// A sandbox of containerd's: a cgroup and a mounted layer.
    fn sandbox(&mut self, uid: &str) -> Container {
        self.pod(uid);
        self.containers += 1;
        let id = format!("{:02x}", self.containers).repeat(32);
        let layer = format!("{SNAPSHOTTER}/snapshots/{}/fs", self.containers);
        let cgroup = format!("/sys/fs/cgroup/pod{uid}/cri-containerd-{id}.scope");
        self.mkdir(&layer);
        self.mkdir(&cgroup);
        let point = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/rootfs");
        self.mount("0:50", &point, &format!("overlay overlay rw,lowerdir=/a:/b,upperdir={layer},workdir=/w"));
        Container { id, layer, logs: String::new(), cgroup }
    }

    fn container(&mut self, uid: &str, name: &str) -> Container {
        let container = self.sandbox(uid);
        Container { logs: self.log_link("web", uid, name, &container.id), ..container }
    }

    fn log_link(&self, pod_name: &str, uid: &str, name: &str, id: &str) -> String {
        let logs = format!("/var/log/pods/shop_{pod_name}_{uid}/{name}");
        self.mkdir(&logs);
        let stem = format!("{pod_name}_shop_{name}-{id}");
        self.link(format!("/var/log/containers/{stem:.251}.log"), format!("{logs}/0.log"));
        logs
    }

    fn exit(&self, container: &Container) {
        fs::remove_dir_all(self.path(&container.cgroup)).unwrap();
        self.unmount(&container.id);
    }

    fn filesystems(&self) -> Filesystems {
        Filesystems::find(&self.root(), &self.places)
    }

    fn survey_of(&mut self, wanted: Wanted) -> BTreeMap<PodId, DiskUsage> {
        self.surveyor.survey(&self.filesystems(), &self.cgroups, true, wanted).pods
    }

    fn usage(&mut self, uid: &str) -> DiskUsage {
        self.survey_of(Wanted::Both)[uid]
    }

    /// What these paths take up themselves, without anything under them.
    fn space(&self, paths: &[&str]) -> Space {
        paths.iter().map(|path| space(&self.path(path))).fold(Space::default(), |sum, space| sum + space)
    }
}

fn space(path: &Path) -> Space {
    Space { bytes: path.symlink_metadata().unwrap().blocks().cast_signed() * 512, inodes: 1 }
}

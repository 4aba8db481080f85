//! The directories on kubelet's disks that a container can write to, and that outlive its pod.

use std::path::{Path, PathBuf};

use crate::model::Filesystem;
use crate::node::Root;
use crate::node::cgroups::processes;
use crate::node::disk::Filesystems;
use crate::node::disk::containers::CRI_DIR;
use crate::node::disk::mounts::{Mounts, Source};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Volume {
    pub source: Source,
    /// Where the host has it. `None` for one that is not walked, since it holds kubelet's or the runtime's directory.
    pub dir: Option<PathBuf>,
    /// It is a PersistentVolume, to which the host does not write.
    pub is_claimed: bool,
}

/// From the container's own mount table, so that it needs no API server. `None` until the container is set up.
pub fn volumes(root: &Root, filesystems: &Filesystems, host: &Mounts, container: &Path) -> Option<Vec<Volume>> {
    let mounts = Mounts::of_process(&root.join(format!("/proc/{}", processes(container).pids.first()?))).ok()?;
    if mounts.source_of("/".as_ref()) == host.source_of("/".as_ref()) {
        return None;
    }
    let devices = [Filesystem::Node, Filesystem::Container].map(|filesystem| filesystems.device(filesystem));
    let managed = [Some(&*filesystems.pods_dir), filesystems.layers_dir()].map(|dir| host.source_of(dir?));
    let logs = host.source_of(&filesystems.logs_dir);
    let is_pods_own = |source: &Source| {
        managed.iter().chain([&logs]).flatten().any(|dir| dir.holds(source))
            || source.dir.iter().any(|name| name == CRI_DIR)
    };
    let writable = mounts.iter().filter(|mount| !mount.read_only && devices.contains(&Some(mount.device)));
    let volume = |source: Source| {
        let is_broad = managed.iter().flatten().any(|dir| source.holds(dir));
        // Kubelet mounts a local PersistentVolume in the pod's directory. Provisioners name theirs after the claim.
        let is_claimed = host.iter().any(|it| it.is_local_volume() && it.source().holds(&source))
            || source.dir.iter().any(|name| name.as_encoded_bytes().starts_with(b"pvc-"));
        Volume { dir: host.path_of(&source).filter(|_| !is_broad), is_claimed, source }
    };
    Some(writable.map(|mount| mount.source()).filter(|source| !is_pods_own(source)).map(volume).collect())
}

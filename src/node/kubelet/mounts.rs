//! Turns a path in kubelet's mount namespace into the node's path for the same file.
//!
//! Unlike `/proc/PID/root`, the mount tables need no `CAP_SYS_PTRACE`, and the answer outlives the process.

use std::path::{Path, PathBuf};

use super::process;
use crate::node::Root;
use crate::node::disk::mounts::{Device, Mounts};

/// Absent if the node has that file under no path.
pub fn on_node(root: &Root, pid: i32, path: &Path) -> Option<PathBuf> {
    let wanted = place(&Mounts::read(&process::path(root, pid, "mountinfo"), u64::MAX).ok()?, path)?;
    let host = Mounts::of_host(root);
    let is_same_file = |path: &Path| place(&host, path).as_ref() == Some(&wanted);
    if is_same_file(path) {
        return Some(path.to_owned());
    }
    let on_device = host.iter().filter(|mount| mount.device == wanted.0);
    let paths = on_device.filter_map(|mount| rebase(&wanted.1, &mount.source_dir, &mount.point));
    // The longer ones lead through pods' mounts, which go with their pods.
    paths.filter(|path| is_same_file(path)).min_by_key(|path| path.as_os_str().len())
}

/// The device, and the path from the top of its filesystem.
fn place(mounts: &Mounts, path: &Path) -> Option<(Device, PathBuf)> {
    // The table spells a mount point without a final or doubled slash.
    let mount = mounts.holding(&path.components().collect::<PathBuf>())?;
    Some((mount.device, rebase(path, &mount.point, &mount.source_dir)?))
}

fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.components().chain(path.strip_prefix(from).ok()?.components()).collect())
}

//! Turns a path in kubelet's mount namespace into the node's path for the same file.
//!
//! Unlike `/proc/PID/root`, the mount tables need no `CAP_SYS_PTRACE`, and the answer outlives the process.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use procfs::process::MountInfo;

use super::process;
use crate::node::Root;

const INIT_PID: i32 = 1;

/// A device, and a path from the top of its filesystem.
type Place = (String, PathBuf);

/// Absent if the node has that file under no path.
pub fn on_node(root: &Root, pid: i32, path: &Path) -> Option<PathBuf> {
    let wanted = place(root, pid, path)?;
    let is_same_file = |path: &Path| place(root, INIT_PID, path).as_ref() == Some(&wanted);
    if is_same_file(path) {
        return Some(path.to_owned());
    }
    let on_device = mounts(root, INIT_PID).filter(|mount| mount.majmin == wanted.0);
    on_device.filter_map(|mount| rebase(&wanted.1, mount.root.as_ref(), &mount.mount_point)).find(|it| is_same_file(it))
}

fn place(root: &Root, pid: i32, path: &Path) -> Option<Place> {
    // Of equally deep mounts the last is on top, and that is the one `max_by_key` gives.
    let above = mounts(root, pid).filter(|mount| path.starts_with(&mount.mount_point));
    let mount = above.max_by_key(|mount| mount.mount_point.as_os_str().len())?;
    Some((mount.majmin, rebase(path, &mount.mount_point, mount.root.as_ref())?))
}

fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.components().chain(path.strip_prefix(from).ok()?.components()).collect())
}

/// Line by line, because a busy node has thousands.
fn mounts(root: &Root, pid: i32) -> impl Iterator<Item = MountInfo> + use<> {
    let file = File::open(process::path(root, pid, "mountinfo")).into_iter();
    let lines = file.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.filter_map(|line| MountInfo::from_line(&String::from_utf8_lossy(&line)).ok())
}

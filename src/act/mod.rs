//! The rungs that act on the node itself. Those that go through the API server are in [`crate::cluster`].

mod freeze;
pub mod hold;
mod limit;
mod members;
mod pending;
pub mod probe;
pub mod reserve;
mod restore;
pub mod shield;
pub mod signal;
pub mod slow_write;
pub mod trim;
pub mod undo;
mod undo_log;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

pub use self::undo_log::RETRY_MS;
use crate::model::Pod;
use crate::node::{Root, cgroups};

/// A pod's place on the node.
#[derive(Clone)]
pub struct Target {
    pub root: Root,
    pub pod: Arc<Pod>,
    pub memory_cgroup: PathBuf,
    pub pids_cgroup: PathBuf,
    /// The node's workload containers by kubelet's log links, which stay current when the API server does not.
    pub linked_containers: Arc<BTreeSet<String>>,
}

impl Target {
    /// Only containers that are known to be workloads. Anything else could be the sandbox.
    pub fn workloads(&self) -> Vec<PathBuf> {
        let known = |id: &String| self.pod.container_ids.contains(id) || self.linked_containers.contains(id);
        cgroups::containers(&self.memory_cgroup).filter(|(id, _)| known(id)).map(|(_, cgroup)| cgroup).collect()
    }

    /// Whether it is being deleted and its containers have gone, so that there is nothing left to hold or signal.
    pub fn has_exited(&self) -> bool {
        self.pod.deleted_by_unix_ms.is_some() && !self.pod.container_ids.is_empty() && self.workloads().is_empty()
    }
}

fn read(file: &Path) -> io::Result<String> {
    Ok(std::fs::read_to_string(file)?.trim().to_owned())
}

/// Whether the file's cgroup has been removed.
fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NODEV))
}

/// Writes a kernel setting. Newer kernels leave the reclaim that a limit sets off to the pod if the writer must not
/// block.
fn set(file: &Path, value: &str) -> io::Result<()> {
    let no_blocking = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    File::options().write(true).truncate(true).custom_flags(no_blocking).open(file)?.write_all(value.as_bytes())
}

#[cfg(test)]
mod tests;

//! Finding a cgroup's processes, and reaching them without ever reaching one that took over a PID.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::read;
use crate::node::cgroups::{processes, subdirectories};
use crate::node::pseudo::fields;

/// Keeps open descriptors well under the usual limit.
const BATCH: usize = 256;

/// The bounds of [`oldest`].
const MAX_CGROUPS: usize = 16;
const PIDS_PER_CGROUP: usize = 4;
const LIST_BYTES: u64 = 64;

/// Opens a handle on each process, and uses it only if that PID is still in the cgroup afterwards.
pub fn for_each<T>(cgroup: &Path, open: impl Fn(i32) -> Option<T>, mut each: impl FnMut(T)) {
    for batch in processes(cgroup).pids.chunks(BATCH) {
        let handles: Vec<_> = batch.iter().filter_map(|&pid| Some((pid, open(pid)?))).collect();
        let members = processes(cgroup).pids;
        handles.into_iter().filter(|(pid, _)| members.binary_search(pid).is_ok()).for_each(|(_, handle)| each(handle));
    }
}

/// A container's init process and a few more, at a cost that does not grow with their number. cgroup v2 lists
/// processes in the order in which they joined, and an init that makes cgroups of its own stays near the top. A process
/// outside this PID namespace is 0.
pub fn oldest(container: &Path) -> Vec<i32> {
    let (mut pids, mut pending, mut room) = (Vec::new(), VecDeque::from([container.to_owned()]), MAX_CGROUPS - 1);
    while let Some(cgroup) = pending.pop_front() {
        let mut listed = String::new();
        File::open(cgroup.join("cgroup.procs")).and_then(|file| file.take(LIST_BYTES).read_to_string(&mut listed)).ok();
        pids.extend(listed.lines().take(PIDS_PER_CGROUP).filter_map(|pid| pid.parse::<i32>().ok()));
        pending.extend(subdirectories(&cgroup).take(room).inspect(|_| room -= 1).map(|name| cgroup.join(name)));
    }
    pids
}

/// Whether any process is left in a cgroup or below it.
pub fn is_populated(cgroup: &Path) -> bool {
    let stated = read(&cgroup.join("cgroup.events")).ok().and_then(|events| fields(&events, ["populated"])[0]);
    stated.map_or_else(|| !oldest(cgroup).is_empty(), |populated| populated != 0)
}

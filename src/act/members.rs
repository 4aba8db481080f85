//! Reaching a cgroup's processes without ever reaching one that took over a PID.

use std::path::Path;

use crate::node::cgroups::processes;

/// Keeps open descriptors well under the usual limit.
const BATCH: usize = 256;

/// Opens a handle on each process, and uses it only if that PID is still in the cgroup afterwards.
pub fn for_each<T>(cgroup: &Path, open: impl Fn(i32) -> Option<T>, mut each: impl FnMut(T)) {
    for batch in processes(cgroup).pids.chunks(BATCH) {
        let handles: Vec<_> = batch.iter().filter_map(|&pid| Some((pid, open(pid)?))).collect();
        let members = processes(cgroup).pids;
        handles.into_iter().filter(|(pid, _)| members.binary_search(pid).is_ok()).for_each(|(_, handle)| each(handle));
    }
}

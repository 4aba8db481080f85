//! Counters of what has been written to disks. They say who wrote and how much, but not where.

use std::path::Path;

use super::Root;
use super::cgroups::processes;
use super::pseudo::{Reader, fields};

/// In bytes, by the processes that are there now and the children that they have reaped.
pub fn of_cgroup(reader: &mut Reader, root: &Root, cgroup: &Path) -> i64 {
    let written = |pid| fields(reader.text_at(&root.join(format!("/proc/{pid}/io")))?, ["write_bytes:"])[0];
    processes(cgroup).pids.into_iter().filter_map(written).sum()
}

/// In bytes, through the page cache, since boot.
pub fn of_node(root: &Root) -> i64 {
    let vmstat = std::fs::read_to_string(root.join("/proc/vmstat")).unwrap_or_default();
    fields(&vmstat, ["nr_dirtied"])[0].unwrap_or(0) * rustix::param::page_size() as i64
}

//! What the node uses beside its pods.

use std::path::{Path, PathBuf};

use super::Root;
use super::census::MemoryFiles;
use super::cgroups::Cgroups;
use super::pseudo::{Directory, Reader, fields};
use crate::model::{MemoryUsage, Overhead};

/// Kubelet counts page cache that has been read twice, and a host's grows into whatever is free. This much, each for
/// the node's services and for the rest, covers their programs.
const MOST_CACHE_BYTES: i64 = 256 << 20;

/// With the node's capacity in bytes. `services` are the cgroups of kubelet and the runtime.
pub fn read(root: &Root, cgroups: &Cgroups, services: &[PathBuf]) -> Option<(Overhead, i64)> {
    let (mut reader, files, parent) = (Reader::default(), MemoryFiles::of(cgroups), cgroups.parent.as_ref()?);
    let meminfo = reader.text_at(&root.join("/proc/meminfo"))?;
    let [total, available, huge] =
        fields(meminfo, ["MemTotal:", "MemAvailable:", "Hugetlb:"]).map(|kib| Some(kib? << 10));
    let all_tasks = super::sampler::tasks(reader.text_at(&root.join("/proc/loadavg"))?)?;
    let pod_tasks = reader.number_at(&cgroups.pids.join(parent).join("pids.current")).unwrap_or(0);
    let mut usage = |cgroup: &Path| {
        let cgroup = Directory::open(cgroup)?;
        let current = reader.number_in(&cgroup, files.usage);
        let MemoryUsage { working_set, active_cache, .. } =
            files.parse(current, reader.text(&cgroup.file("memory.stat")?)?)?;
        Some((working_set - active_cache, active_cache))
    };
    let (node, pods) = (usage(&cgroups.memory)?, usage(&cgroups.memory.join(parent))?);
    let kube = services.iter().filter_map(|it| usage(it)).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let counted = |(own, cache): (i64, i64)| own.max(0) + cache.clamp(0, MOST_CACHE_BYTES);
    let overhead = Overhead {
        kube_bytes: counted(kube),
        system_bytes: counted((node.0 - pods.0 - kube.0, node.1 - pods.1 - kube.1)),
        kernel_bytes: (total? - huge.unwrap_or(0) - available? - node.0).max(0),
        tasks: all_tasks - pod_tasks,
    };
    Some((overhead, total?))
}

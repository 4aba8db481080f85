//! Each pod's memory and tasks, from its cgroup.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cgroups::{self, Cgroups};
use super::pseudo::{Reader, fields};
use crate::model::{Census, CgroupUsage, Limited, MemoryUsage, Pod, PodId};

/// cgroup v1 writes "no limit" as a number near the largest.
const NO_LIMIT: i64 = 1 << 62;

/// The memory controller's files, which the two versions name differently.
pub struct MemoryFiles {
    pub usage: &'static str,
    pub limit: &'static str,
    unified: bool,
}

impl MemoryFiles {
    pub fn of(cgroups: &Cgroups) -> Self {
        match cgroups.unified {
            true => Self { usage: "memory.current", limit: "memory.max", unified: true },
            false => Self { usage: "memory.usage_in_bytes", limit: "memory.limit_in_bytes", unified: false },
        }
    }

    /// With no `usage`, as at the root of cgroup v2, it is `anon + file`: kubelet's figure leaves out the kernel.
    pub fn parse(&self, usage: Option<i64>, stat: &str) -> Option<MemoryUsage> {
        let [anon, file, shared, inactive, active, slab, refaults] = fields(
            stat,
            match self.unified {
                true => [
                    "anon",
                    "file",
                    "shmem",
                    "inactive_file",
                    "active_file",
                    "slab_reclaimable",
                    "workingset_refault_file",
                ],
                false => [
                    "total_rss",
                    "total_cache",
                    "total_shmem",
                    "total_inactive_file",
                    "total_active_file",
                    "total_swap",
                    "total_workingset_refault_file",
                ],
            },
        );
        let (anon, inactive, active, shared) = (anon?, inactive?, active?, shared.unwrap_or(0));
        let usage = usage.unwrap_or(anon + file?);
        // cgroup v1 does not tell reclaimable kernel memory from the rest, and has swap where v2 has that.
        let (resident, swap) =
            if self.unified { (usage - inactive - active - slab.unwrap_or(0), None) } else { (anon + shared, slab) };
        Some(MemoryUsage {
            working_set: (usage - inactive).max(0),
            resident: resident.max(0),
            active_cache: active,
            inactive_cache: inactive,
            shared,
            swap: swap.unwrap_or(0),
            refaulted: refaults.unwrap_or(0) * rustix::param::page_size() as i64,
            ..MemoryUsage::default()
        })
    }

    fn read(&self, reader: &mut Reader, cgroup: &Path) -> Option<MemoryUsage> {
        let usage = reader.number_at(&cgroup.join(self.usage))?;
        let limit = reader.number_at(&cgroup.join(self.limit)).filter(|&limit| limit < NO_LIMIT);
        let memory = self.parse(Some(usage), reader.text_at(&cgroup.join("memory.stat"))?)?;
        Some(MemoryUsage { limited: limit.map(|limit| Limited { used: memory.resident, limit }), ..memory })
    }
}

/// What to read beside the figures that every decision needs.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub processes: bool,
    pub swap: bool,
}

pub fn take(
    reader: &mut Reader,
    cgroups: &Cgroups,
    directories: &BTreeMap<PodId, PathBuf>,
    pods: &BTreeMap<PodId, Arc<Pod>>,
    extras: Extras,
) -> Census {
    let files = MemoryFiles::of(cgroups);
    let usages = directories.iter().map(|(id, directory)| {
        let (cgroup, tasks_cgroup, pod) = (cgroups.memory.join(directory), cgroups.pids.join(directory), pods.get(id));
        let mut memory = files.read(reader, &cgroup);
        if let Some(memory) = &mut memory {
            if memory.limited.is_none() && pod.is_some_and(|pod| pod.partly_limited) {
                let limited =
                    cgroups::containers(&cgroup).filter_map(|(_, container)| files.read(reader, &container)?.limited);
                memory.limited = limited.reduce(|a, b| Limited { used: a.used + b.used, limit: a.limit + b.limit });
            }
            if cgroups.unified && memory.limited.is_some() && pod.is_some_and(|pod| pod.protection.is_some()) {
                let events = reader.text_at(&cgroup.join("memory.events"));
                memory.oom_kills = events.and_then(|events| fields(events, ["oom_kill"])[0]).unwrap_or(0);
            }
            if cgroups.unified && extras.swap {
                memory.swap = reader.number_at(&cgroup.join("memory.swap.current")).unwrap_or(0);
            }
        }
        let usage = CgroupUsage {
            memory,
            tasks: reader.number_at(&tasks_cgroup.join("pids.current")),
            task_limit: reader.number_at(&tasks_cgroup.join("pids.max")),
            processes: extras.processes.then(|| cgroups::processes(&cgroup).len() as i64),
        };
        (id.clone(), usage)
    });
    usages.collect()
}

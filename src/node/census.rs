//! Each pod's memory and tasks, from its cgroup.

use std::collections::BTreeMap;
use std::path::Path;

use super::cgroups::{self, Cgroups};
use super::pseudo::{Directory, Reader, fields};
use crate::model::{CgroupUsage, Limited, MemoryUsage, Pod, Resource};

/// cgroup v1 writes "no limit" as a number near the largest.
const NO_LIMIT: i64 = 1 << 62;

/// The memory controller's files, which the two versions name differently.
pub struct MemoryFiles {
    pub usage: &'static str,
    limit: &'static str,
    unified: bool,
    counts_huge_pages: bool,
}

impl MemoryFiles {
    pub const UNIFIED: Self =
        Self { usage: "memory.current", limit: "memory.max", unified: true, counts_huge_pages: false };
    const V1: Self =
        Self { usage: "memory.usage_in_bytes", limit: "memory.limit_in_bytes", unified: false, ..Self::UNIFIED };

    pub fn of(cgroups: &Cgroups) -> Self {
        if cgroups.unified { Self { counts_huge_pages: cgroups.counts_huge_pages, ..Self::UNIFIED } } else { Self::V1 }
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
        let huge_pages = usage.filter(|_| self.counts_huge_pages).map_or(0, |usage| huge_page_bytes(usage, stat));
        let usage = usage.unwrap_or(anon + file?);
        // cgroup v1 does not tell reclaimable kernel memory from the rest, and has swap where v2 has that.
        let (resident, swap) =
            if self.unified { (usage - inactive - active - slab.unwrap_or(0), None) } else { (anon + shared, slab) };
        Some(MemoryUsage {
            working_set: (usage - inactive).max(0),
            resident: (resident - huge_pages).max(0),
            huge_pages,
            active_cache: active,
            inactive_cache: inactive,
            shared,
            swap: swap.unwrap_or(0),
            refaulted: refaults.unwrap_or(0) * rustix::param::page_size() as i64,
            ..MemoryUsage::default()
        })
    }

    pub fn limit(&self, reader: &mut Reader, cgroup: &Directory) -> Option<i64> {
        reader.number_in(cgroup, self.limit).filter(|&limit| limit < NO_LIMIT)
    }

    pub(super) fn read(&self, reader: &mut Reader, cgroup: &Directory) -> Option<MemoryUsage> {
        let (usage, limit) = (reader.number_in(cgroup, self.usage)?, self.limit(reader, cgroup));
        let memory = self.parse(Some(usage), reader.text(&cgroup.file("memory.stat")?)?)?;
        Some(MemoryUsage {
            limited: limit.map(|limit| Limited { used: memory.resident + memory.huge_pages, limit }),
            ..memory
        })
    }
}

/// Linux charges them from 6.7 and lists them from 6.13. In between, they are what no other line explains.
fn huge_page_bytes(usage: i64, stat: &str) -> i64 {
    const SMALLEST_BYTES: i64 = 2 << 20;
    let [listed, others @ ..] = fields(stat, ["hugetlb", "anon", "file", "kernel", "sock", "swapcached"]);
    listed
        .unwrap_or_else(|| (usage - others.into_iter().flatten().sum::<i64>()).max(0) / SMALLEST_BYTES * SMALLEST_BYTES)
}

/// What each container of a pod uses, by its id. `directory` is the pod's. Files cannot be told apart.
pub fn containers(cgroups: &Cgroups, directory: &Path, resource: Resource) -> BTreeMap<String, i64> {
    let (mut reader, mount) =
        (Reader::default(), if resource == Resource::Pids { &cgroups.pids } else { &cgroups.memory });
    let mut usage = |container: &Path| match resource {
        Resource::Memory => Some(MemoryFiles::of(cgroups).read(&mut reader, &Directory::open(container)?)?.working_set),
        Resource::Pids => reader.number_at(&container.join("pids.current")),
        Resource::Disk | Resource::Inodes => None,
    };
    cgroups::containers(&mount.join(directory)).filter_map(|(id, container)| Some((id, usage(&container)?))).collect()
}

/// One pass over the pods' cgroups.
pub struct Pass<'a> {
    pub reader: &'a mut Reader,
    pub cgroups: &'a Cgroups,
    pub count_processes: bool,
    pub has_swap: bool,
}

impl Pass<'_> {
    /// `earlier` is what the last pass found.
    pub fn usage(&mut self, directory: &Path, pod: Option<&Pod>, earlier: Option<&CgroupUsage>) -> CgroupUsage {
        let path = self.cgroups.memory.join(directory);
        let cgroup = Directory::open(&path);
        let memory = cgroup.as_ref().and_then(|cgroup| self.memory(cgroup, &path, pod));
        let cgroup = if self.cgroups.unified { cgroup } else { Directory::open(&self.cgroups.pids.join(directory)) };
        let [tasks, task_limit] =
            ["pids.current", "pids.max"].map(|name| self.reader.number_in(cgroup.as_ref()?, name));
        // Counting processes costs twice as much as all the rest, and their number seldom moves unless that of tasks does.
        let known = earlier.filter(|earlier| tasks.is_some() && earlier.tasks == tasks).and_then(|it| it.processes);
        let processes = known.or_else(|| self.count_processes.then(|| cgroups::processes(&path).pids.len() as i64));
        CgroupUsage { memory, tasks, task_limit, processes }
    }

    fn memory(&mut self, cgroup: &Directory, path: &Path, pod: Option<&Pod>) -> Option<MemoryUsage> {
        let (files, reader) = (MemoryFiles::of(self.cgroups), &mut *self.reader);
        let mut memory = files.read(reader, cgroup)?;
        if memory.limited.is_none() && pod.is_some_and(|pod| pod.partly_limited) {
            let containers = cgroups::containers(path).filter_map(|(_, container)| Directory::open(&container));
            let limited = containers.filter_map(|container| files.read(reader, &container)?.limited);
            memory.limited = limited.reduce(|a, b| Limited { used: a.used + b.used, limit: a.limit + b.limit });
        }
        if files.unified && memory.limited.is_some() && pod.is_some_and(|pod| pod.protection.is_some()) {
            let events = cgroup.file("memory.events").and_then(|file| fields(reader.text(&file)?, ["oom_kill"])[0]);
            memory.oom_kills = events.unwrap_or(0);
        }
        if files.unified && self.has_swap {
            memory.swap = reader.number_in(cgroup, "memory.swap.current").unwrap_or(0);
        }
        Some(memory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn huge_pages_are_kubelets_to_count_and_take_nothing_from_the_node() {
        const MIB: i64 = 1 << 20;
        let stat = format!("anon {}\nfile 0\nkernel {MIB}\ninactive_file 0\nactive_file 0\n", 99 * MIB);
        let read = |counts_huge_pages, more: &str| {
            let files = MemoryFiles { counts_huge_pages, ..MemoryFiles::UNIFIED };
            let memory = files.parse(Some(613 * MIB), &(stat.clone() + more)).unwrap();
            [memory.working_set, memory.resident, memory.huge_pages].map(|bytes| bytes / MIB)
        };
        assert_eq!(read(true, &format!("hugetlb {}\n", 510 * MIB)), [613, 103, 510]);
        assert_eq!(read(true, ""), [613, 101, 512]);
        assert_eq!(read(false, ""), [613, 613, 0]);
    }
}

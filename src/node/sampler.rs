//! The node's memory and task signals. Everything here is a kernel counter, so no read waits on a disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Root;
use super::census::{MemoryFiles, Pass};
use super::cgroups::Cgroups;
use super::pseudo::{Directory, Reader, fields};
use crate::model::{Census, MemoryUsage, Pod, PodId, Reading, Readings, Signal, Strain};

/// Limits change by hand or when kubelet starts, so they are read less often than levels.
const LIMITS_EVERY_MS: i64 = 15_000;

/// A glance notices a change of one part in this many.
const GLANCE_PARTS: i64 = 200;

pub struct Sampler {
    root: Root,
    cgroup_root: String,
    pub cgroups: Cgroups,
    /// The pods' cgroups as of the last census.
    pub directories: Arc<BTreeMap<PodId, PathBuf>>,
    /// Kubelet takes hugepages off `memory.available`.
    pub hugepage_aware: bool,
    reader: Reader,
    files: Files,
    limits: Option<(i64, Limits)>,
    has_swap: bool,
    census: Arc<Census>,
    /// What a glance compares, as of the last sample, each with the change that counts.
    glanced: [(Option<i64>, i64); 3],
}

#[derive(Default)]
struct Files {
    meminfo: Option<File>,
    loadavg: Option<File>,
    arcstats: Option<File>,
    node: Option<MemoryCgroup>,
    pods: Option<MemoryCgroup>,
    pod_tasks: Option<File>,
}

struct MemoryCgroup {
    usage: Option<File>,
    stat: File,
}

#[derive(Clone, Copy)]
struct Limits {
    tasks: Option<i64>,
    pod_tasks: Option<i64>,
    pod_bytes: Option<i64>,
}

impl Sampler {
    pub fn new(root: Root, cgroup_root: &str) -> Self {
        let cgroups = Cgroups::find(&root, cgroup_root);
        let files = Files::open(&root, &cgroups);
        let (directories, reader) = Default::default();
        let cgroup_root = cgroup_root.into();
        Self {
            root,
            cgroup_root,
            cgroups,
            directories,
            hugepage_aware: false,
            reader,
            files,
            limits: None,
            has_swap: false,
            census: Arc::default(),
            glanced: Default::default(),
        }
    }

    /// Looks for the pods' parent again, which kubelet may have only just created.
    pub fn relocate(&mut self, cgroup_root: Option<&str>) {
        if let Some(cgroup_root) = cgroup_root {
            cgroup_root.clone_into(&mut self.cgroup_root);
        }
        self.cgroups = Cgroups::find(&self.root, &self.cgroup_root);
        (self.files, self.limits) = (Files::open(&self.root, &self.cgroups), None);
    }

    pub fn sample(&mut self, at_ms: i64) -> (Readings, Strain) {
        let limits = match self.limits {
            Some((read_ms, limits)) if at_ms - read_ms < LIMITS_EVERY_MS => limits,
            _ => self.read_limits(at_ms),
        };
        let mut readings = Readings::new();
        let mut put = |signal, available: Option<i64>, capacity: Option<i64>| {
            if let Some((available, capacity)) = available.zip(capacity) {
                readings.insert(signal, Reading { at_ms, available, capacity });
            }
        };
        let Self { reader, files, cgroups, .. } = self;
        let meminfo = files.meminfo.as_ref().and_then(|file| reader.text(file)).unwrap_or_default();
        let [total, available, active_cache, swap, swap_free, huge] =
            fields(meminfo, ["MemTotal:", "MemAvailable:", "Active(file):", "SwapTotal:", "SwapFree:", "Hugetlb:"])
                .map(|kib| Some(kib? << 10));
        let less_hugepages = total.map(|total| total - huge.unwrap_or(0));
        let mut memory = |cgroup: &Option<MemoryCgroup>| cgroup.as_ref()?.read(reader, cgroups);
        let (node, pods) = (memory(&files.node), memory(&files.pods));

        let capacity = if self.hugepage_aware { less_hugepages } else { total };
        put(Signal::Memory, capacity.zip(node).map(|(capacity, node)| (capacity - node.working_set).max(0)), capacity);
        let pods = limits.pod_bytes.zip(pods);
        put(Signal::AllocatableMemory, pods.map(|(limit, pods)| limit - pods.working_set), limits.pod_bytes);
        let left_to_pods = pods.map_or(i64::MAX, |(limit, pods)| limit - pods.resident);
        put(Signal::RealMemory, available.map(|available| available.min(left_to_pods)), less_hugepages);

        let tasks = files.tasks(reader);
        let tasks_left = limits.tasks.zip(tasks).map(|(limit, tasks)| limit - tasks);
        put(Signal::Pids, tasks_left, limits.tasks);
        let pod_limit = limits.pod_tasks.filter(|&limit| Some(limit) < limits.tasks);
        let pod_tasks_left = pod_limit.and_then(|limit| Some(limit - reader.number(files.pod_tasks.as_ref()?)?));
        put(
            Signal::RealPids,
            tasks_left.map(|left| left.min(pod_tasks_left.unwrap_or(left))),
            pod_limit.or(limits.tasks),
        );

        let shrinkable_bytes = files.arcstats.as_ref().and_then(|file| shrinkable_arc(reader.text(file)?)).unwrap_or(0);
        let [bytes, count] = [total, pod_limit.or(limits.tasks)].map(|capacity| capacity.unwrap_or(0) / GLANCE_PARTS);
        self.glanced = [(available, bytes), (active_cache, bytes), (tasks, count)];
        self.has_swap = swap > Some(0);
        (readings, Strain { swap_free_bytes: swap_free.unwrap_or(0), shrinkable_bytes, ..Strain::default() })
    }

    /// Whether any signal can have changed since the last sample, by the two cheapest files.
    pub fn has_moved(&mut self) -> bool {
        let meminfo = self.files.meminfo.as_ref().and_then(|file| self.reader.text(file)).unwrap_or_default();
        let [available, active_cache] = fields(meminfo, ["MemAvailable:", "Active(file):"]).map(|kib| Some(kib? << 10));
        let mut pairs = [available, active_cache, self.files.tasks(&mut self.reader)].into_iter().zip(self.glanced);
        pairs.any(|(now, (then, change))| now.zip(then).is_none_or(|(now, then)| now.abs_diff(then) > change as u64))
    }

    /// Adds the signs of thrashing, which cost more to read than all the levels together.
    pub fn read_strain(&mut self, strain: &mut Strain) {
        let pressure = self.reader.text_at(&self.root.join("/proc/pressure/memory"));
        // The first line is `some`.
        strain.stalled_us = pressure.and_then(|text| text.lines().next()?.split_once("total=")?.1.parse().ok());
        let vmstat = std::fs::read_to_string(self.root.join("/proc/vmstat")).unwrap_or_default();
        let [refaults, before_5_9] = fields(&vmstat, ["workingset_refault_file", "workingset_refault"]);
        strain.refaulted_bytes = refaults.or(before_5_9).map(|pages| pages * rustix::param::page_size() as i64);
    }

    /// The memory that the kernel keeps free.
    pub fn watermark_bytes(&mut self) -> i64 {
        self.reader.number_at(&self.root.join("/proc/sys/vm/min_free_kbytes")).unwrap_or(0) << 10
    }

    pub fn census(&mut self, pods: &BTreeMap<PodId, Arc<Pod>>, count_processes: bool) -> Arc<Census> {
        self.list_pods();
        let mut pass =
            Pass { reader: &mut self.reader, cgroups: &self.cgroups, count_processes, has_swap: self.has_swap };
        let usages = self.directories.iter().map(|(id, directory)| {
            (id.clone(), pass.usage(directory, pods.get(id).map(Arc::as_ref), self.census.get(id)))
        });
        self.census = Arc::new(usages.collect());
        self.census.clone()
    }

    pub fn list_pods(&mut self) {
        let directories = self.cgroups.pods();
        if directories != *self.directories {
            self.directories = Arc::new(directories);
        }
    }

    /// Each pod's memory cgroup, as a full path.
    pub fn pod_cgroups(&self) -> BTreeMap<PodId, PathBuf> {
        self.directories.iter().map(|(pod, directory)| (pod.clone(), self.cgroups.memory.join(directory))).collect()
    }

    fn read_limits(&mut self, at_ms: i64) -> Limits {
        let parent_is_readable =
            self.files.pods.as_ref().is_some_and(|pods| pods.read(&mut self.reader, &self.cgroups).is_some());
        if self.limits.is_some() && (!parent_is_readable || self.directories.is_empty()) {
            self.relocate(None);
        }
        let Self { reader, root, cgroups, .. } = self;
        let sysctls =
            ["pid_max", "threads-max"].map(|name| reader.number_at(&root.join("/proc/sys/kernel").join(name)));
        let parent = |mount: &Path| Directory::open(&mount.join(cgroups.parent.as_ref()?));
        let limits = Limits {
            tasks: sysctls.into_iter().flatten().min(),
            pod_tasks: parent(&cgroups.pids).and_then(|parent| reader.number_in(&parent, "pids.max")),
            pod_bytes: parent(&cgroups.memory).and_then(|parent| MemoryFiles::of(cgroups).limit(reader, &parent)),
        };
        self.limits = Some((at_ms, limits));
        limits
    }
}

impl Files {
    fn tasks(&self, reader: &mut Reader) -> Option<i64> {
        tasks(reader.text(self.loadavg.as_ref()?)?)
    }

    fn open(root: &Root, cgroups: &Cgroups) -> Self {
        let open = |path: PathBuf| File::open(path).ok();
        let memory = |cgroup: PathBuf| {
            Some(MemoryCgroup {
                usage: open(cgroup.join(MemoryFiles::of(cgroups).usage)),
                stat: open(cgroup.join("memory.stat"))?,
            })
        };
        let parent = cgroups.parent.as_ref();
        Self {
            meminfo: open(root.join("/proc/meminfo")),
            loadavg: open(root.join("/proc/loadavg")),
            arcstats: open(root.join("/proc/spl/kstat/zfs/arcstats")),
            node: memory(cgroups.memory.clone()),
            pods: parent.and_then(|parent| memory(cgroups.memory.join(parent))),
            pod_tasks: parent.and_then(|parent| open(cgroups.pids.join(parent).join("pids.current"))),
        }
    }
}

impl MemoryCgroup {
    fn read(&self, reader: &mut Reader, cgroups: &Cgroups) -> Option<MemoryUsage> {
        let usage = match &self.usage {
            Some(file) => Some(reader.number(file)?),
            None => None,
        };
        MemoryFiles::of(cgroups).parse(usage, reader.text(&self.stat)?)
    }
}

/// The number after the slash, which counts threads.
pub(super) fn tasks(loadavg: &str) -> Option<i64> {
    loadavg.split(['/', ' ']).nth(4)?.parse().ok()
}

/// Rows are a name, a type and a value.
fn shrinkable_arc(arcstats: &str) -> Option<i64> {
    let value = |name| {
        let mut rows = arcstats.lines().map(str::split_ascii_whitespace);
        rows.find_map(|mut row| (row.next() == Some(name)).then(|| row.nth(1)?.parse::<i64>().ok()))?
    };
    Some((value("size")? - value("c_min")?).max(0))
}

#[cfg(test)]
mod tests;

//! The order in which kubelet would evict pods.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::model::{
    Census, CgroupUsage, DiskLayout, DiskUsage, Filesystem, KubeletVersion, Pod, Resource, Signal, Space, Survey,
};

/// Earlier releases see no processes in any pod.
const COUNTS_PROCESSES: KubeletVersion = KubeletVersion(31);
/// Earlier releases take the writable layers to be wherever the images are.
const KNOWS_SPLIT_IMAGE: KubeletVersion = KubeletVersion(31);

/// A pod's place in kubelet's queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub pod: Arc<Pod>,
    /// What kubelet charges the pod with. Absent if nothing runs in the pod or it was not measured.
    pub usage: Option<i64>,
    pub request: i64,
}

/// Every pod, first to go first. Kubelet ranks exempt pods too, and then skips them.
///
/// Kubelet leaves ties in no defined order; here namespace and name break them.
pub fn order(
    signal: Signal,
    layout: DiskLayout,
    version: KubeletVersion,
    pods: &[Arc<Pod>],
    census: &Census,
    survey: Option<&Survey>,
) -> Vec<Entry> {
    let resource = signal.resource();
    let layout =
        if layout == DiskLayout::SplitImage && version < KNOWS_SPLIT_IMAGE { DiskLayout::SplitDisk } else { layout };
    let rank = |pod: &Arc<Pod>| {
        let cgroup = census.get(&pod.id);
        // An empty census says nothing about any one pod.
        let has_stats = !pod.idle && (census.is_empty() || cgroup.is_some_and(is_running));
        let usage = match signal.filesystem() {
            _ if !has_stats => None,
            Some(filesystem) => {
                let files = survey.and_then(|survey| survey.pods.get(&pod.id));
                files.map(|files| charged(files, filesystem, layout).of(resource))
            }
            None if resource == Resource::Memory => cgroup.and_then(|it| it.memory).map(|it| it.working_set),
            // Without the node's PID namespace no process is listed, and tasks are the next best.
            None => cgroup.and_then(|it| it.processes.filter(|&count| count > 0).or(it.tasks)),
        };
        let entry = Entry { pod: pod.clone(), usage, request: pod.kubelet_requests.of(resource) };
        (key(&entry, has_stats, resource, version), entry)
    };
    let mut ranked: Vec<_> = pods.iter().map(rank).collect();
    ranked.sort_unstable_by(|(a_key, a), (b_key, b)| {
        let (a, b) = (&a.pod.api, &b.pod.api);
        (a_key, &a.namespace, &a.name).cmp(&(b_key, &b.namespace, &b.name))
    });
    ranked.into_iter().map(|(_, entry)| entry).collect()
}

/// Kubelet has statistics only for pods with a running container.
fn is_running(cgroup: &CgroupUsage) -> bool {
    cgroup.tasks != Some(0)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    NoStats,
    OverRequest,
    WithinRequest,
}

/// The standing, which PID ranking ignores; the priority; and the excess, with pods that have no statistics first.
fn key(entry: &Entry, has_stats: bool, resource: Resource, version: KubeletVersion) -> impl Ord + use<> {
    let usage = entry.usage.unwrap_or(0);
    let standing = match resource {
        Resource::Pids => None,
        _ if !has_stats => Some(Standing::NoStats),
        _ if usage > entry.request => Some(Standing::OverRequest),
        _ => Some(Standing::WithinRequest),
    };
    let excess = match resource {
        // Kubelet takes the request in bytes off the count of inodes.
        Resource::Inodes => usage.saturating_sub(entry.pod.kubelet_requests.disk_bytes),
        Resource::Pids if version < COUNTS_PROCESSES => 0,
        _ => usage.saturating_sub(entry.request),
    };
    (standing, entry.pod.priority, has_stats.then_some(Reverse(excess)))
}

/// The files that count against a pod when this filesystem is short. Images never do.
fn charged(files: &DiskUsage, filesystem: Filesystem, layout: DiskLayout) -> Space {
    match (layout, filesystem) {
        (DiskLayout::SplitDisk, Filesystem::Node) => files.logs + files.volumes,
        (DiskLayout::SplitDisk, Filesystem::Image | Filesystem::Container) => files.layers,
        (DiskLayout::SplitImage, Filesystem::Image) => Space::default(),
        _ => files.layers + files.logs + files.volumes,
    }
}

#[cfg(test)]
mod tests;

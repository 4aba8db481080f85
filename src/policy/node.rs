//! What the policy asks of the latest that it has been told.

use std::collections::BTreeSet;

use crate::kubelet::queue;
use crate::model::{CgroupUsage, DiskLayout, Limited, MemoryUsage, NodeState, Pod, PodId, Resource, Signal, Usage};

impl NodeState {
    pub(super) fn layout(&self) -> DiskLayout {
        self.survey.as_ref().map_or(DiskLayout::Single, |survey| survey.layout)
    }

    pub(super) fn memory(&self, pod: &PodId) -> Option<MemoryUsage> {
        self.census.get(pod)?.memory
    }

    /// Whether the pod is on the node and is not being deleted.
    pub(super) fn is_staying(&self, pod: &PodId) -> bool {
        self.pods.get(pod).is_some_and(|pod| pod.deleted_by_unix_ms.is_none())
    }

    /// The UIDs of the pods of this pod's workload.
    pub(super) fn replicas(&self, pod: &Pod) -> BTreeSet<String> {
        self.pods.values().filter(|it| it.workload() == pod.workload()).map(|it| it.api.uid.clone()).collect()
    }

    /// How long it takes to measure the pods for this resource.
    pub(super) fn measuring_ms(&self, resource: Resource) -> i64 {
        self.survey.as_ref().filter(|_| resource.is_on_disk()).map_or(0, |it| it.finished_ms - it.started_ms)
    }

    /// Every pod's part in a signal, in order of id.
    pub(super) fn usage(&self, signal: Signal) -> Vec<(PodId, Option<Usage>)> {
        let Some(filesystem) = signal.filesystem() else {
            return self.census.iter().map(|(pod, usage)| (pod.clone(), cgroup_usage(signal, usage))).collect();
        };
        let pods = self.survey.iter().flat_map(|survey| &survey.pods);
        pods.map(|(pod, files)| {
            let kept = files.keeps(filesystem, self.layout()).of(signal.resource());
            let amount = kept + files.frees(filesystem, self.layout()).of(signal.resource());
            (pod.clone(), (!files.partial).then(|| Usage { counted: amount, real: amount, kept, ..Usage::default() }))
        })
        .collect()
    }

    /// The limit that stops this pod whatever the node has left. Kubelet enforces storage limits minutes late, so
    /// they do not count.
    pub(super) fn own_limit(&self, pod: &PodId, resource: Resource) -> Option<Limited> {
        let usage = self.census.get(pod)?;
        match resource {
            Resource::Memory => usage.memory?.limited,
            Resource::Pids => Some(Limited { used: usage.tasks?, limit: usage.task_limit? }),
            Resource::Disk | Resource::Inodes => None,
        }
    }

    /// Files and tmpfs outlive the containers.
    pub(super) fn kill_frees(&self, pod: &PodId, resource: Resource) -> bool {
        match resource {
            Resource::Memory => self.memory(pod).is_none_or(|memory| memory.shared <= memory.resident / 2),
            Resource::Pids => true,
            Resource::Disk | Resource::Inodes => false,
        }
    }

    /// Whether removing a pod for one of these signals does anything for the other.
    pub(super) fn are_alike(&self, a: Signal, b: Signal) -> bool {
        a.resource() == b.resource() && (self.layout() == DiskLayout::Single || a.filesystem() == b.filesystem())
    }

    pub(super) fn kubelet_queue(&self, signal: Signal) -> Vec<queue::Entry> {
        let pods: Vec<_> = self.pods.values().cloned().collect();
        queue::order(signal, self.layout(), self.kubelet_version, &pods, &self.census, self.survey.as_deref())
    }

    /// The pod that kubelet would evict next.
    pub(super) fn kubelets_victim(&self, signal: Signal) -> Option<&Pod> {
        let next = self.kubelet_queue(signal).into_iter().find(|entry| !entry.pod.kubelet_exempt)?;
        self.pods.get(&next.pod.id).map(|pod| &**pod)
    }

    pub(super) fn protected_is_next(&self, signal: Signal) -> bool {
        self.kubelets_victim(signal).is_some_and(|pod| pod.protection.is_some())
    }
}

fn cgroup_usage(signal: Signal, usage: &CgroupUsage) -> Option<Usage> {
    if signal.resource() == Resource::Pids {
        return usage.tasks.map(|tasks| Usage { counted: tasks, real: tasks, limited: tasks, ..Usage::default() });
    }
    usage.memory.map(|memory| Usage {
        counted: match signal {
            // The node's figure leaves huge pages out, and that of the pods' cgroup does not.
            Signal::Memory => memory.working_set - memory.huge_pages,
            _ if signal.is_kubelets() => memory.working_set,
            _ => memory.resident,
        },
        real: memory.resident,
        limited: memory.limited.map_or(0, |limited| limited.used),
        ..Usage::default()
    })
}

//! The latest that the policy has been told about the node's pods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ledger::{Holding, Holdings};
use crate::kubelet::queue;
use crate::model::{
    Census, CgroupUsage, DiskLayout, KubeletVersion, Limited, Line, MemoryUsage, Pod, PodId, Resource, Rung, Signal,
    Survey,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct World {
    pub pods: Arc<BTreeMap<PodId, Arc<Pod>>>,
    pub kubelet_lines: Arc<[Line]>,
    pub kubelet_version: KubeletVersion,
    pub census: Arc<Census>,
    pub census_ms: Option<i64>,
    pub survey: Option<Arc<Survey>>,
    pub paused: bool,
    pub unavailable: BTreeSet<Rung>,
}

impl World {
    pub fn layout(&self) -> DiskLayout {
        self.survey.as_ref().map_or(DiskLayout::Single, |survey| survey.layout)
    }

    pub fn memory(&self, pod: &PodId) -> Option<MemoryUsage> {
        self.census.get(pod)?.memory
    }

    /// Every pod's part in a signal.
    pub fn holdings(&self, signal: Signal) -> Holdings {
        let Some(filesystem) = signal.filesystem() else {
            return self.census.iter().map(|(pod, usage)| (pod.clone(), cgroup_holding(signal, usage))).collect();
        };
        let pods = self.survey.iter().flat_map(|survey| &survey.pods);
        pods.map(|(pod, usage)| {
            let amount = usage.frees(filesystem, self.layout()).of(signal.resource());
            (pod.clone(), Some(Holding { counted: amount, real: amount, limited: 0 }))
        })
        .collect()
    }

    /// The limit that stops this pod whatever the node has left. Kubelet enforces storage limits minutes late, so
    /// they do not count.
    pub fn own_limit(&self, pod: &PodId, resource: Resource) -> Option<Limited> {
        let usage = self.census.get(pod)?;
        match resource {
            Resource::Memory => usage.memory?.limited,
            Resource::Pids => Some(Limited { used: usage.tasks?, limit: usage.task_limit? }),
            Resource::Disk | Resource::Inodes => None,
        }
    }

    pub fn kubelet_queue(&self, signal: Signal) -> Vec<queue::Entry> {
        let pods: Vec<_> = self.pods.values().cloned().collect();
        queue::order(signal, self.layout(), self.kubelet_version, &pods, &self.census, self.survey.as_deref())
    }

    /// Whether the pod that kubelet would evict next is one that the guard protects.
    pub fn protected_is_next(&self, signal: Signal) -> bool {
        let next = self.kubelet_queue(signal).into_iter().find(|entry| !entry.pod.kubelet_exempt);
        next.is_some_and(|entry| entry.pod.protection.is_some())
    }
}

fn cgroup_holding(signal: Signal, usage: &CgroupUsage) -> Option<Holding> {
    if signal.resource() == Resource::Pids {
        return usage.tasks.map(|tasks| Holding { counted: tasks, real: tasks, limited: tasks });
    }
    usage.memory.map(|memory| Holding {
        counted: if signal.is_kubelets() { memory.working_set } else { memory.resident },
        real: memory.resident,
        limited: memory.limited.map_or(0, |limited| limited.used),
    })
}

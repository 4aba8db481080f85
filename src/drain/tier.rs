//! When a pod's turn comes.

use std::fmt;
use std::path::Path;

use crate::config::Protect;
use crate::model::Protection;
use crate::model::api::{Pod, PodSpec};
use crate::protection::{self, NODE_CRITICAL_PRIORITY, Role};

/// In order of removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Workloads {
        priority: i32,
    },
    /// Ordinary DaemonSets, cluster-critical pods, and those that the operator protects.
    Services,
    /// Node-critical pods, storage drivers and the guard.
    Node,
    /// Add-ons such as CoreDNS, which need the CNI to take their own sandbox down.
    PodNetworking,
    NodeNetworking,
}

impl Tier {
    pub fn of(pod: &Pod, settings: &Protect) -> Self {
        if let Some(addon) = protection::addon(pod, settings) {
            let carries_others = addon.role == Role::Cni || pod.spec.host_network;
            return if carries_others { Self::NodeNetworking } else { Self::PodNetworking };
        }
        let priority = protection::priority(&pod.spec).unwrap_or(0);
        let protected = protection::of(pod, settings);
        if priority >= NODE_CRITICAL_PRIORITY || is_storage_driver(&pod.spec) || protected == Some(Protection::Guard) {
            Self::Node
        } else if protected.is_some() || is_daemon(pod) {
            Self::Services
        } else {
            Self::Workloads { priority }
        }
    }
}

pub fn is_daemon(pod: &Pod) -> bool {
    pod.metadata.controller().is_some_and(|owner| owner.kind == "DaemonSet")
}

/// Every CSI node plugin registers through a socket in this directory, wherever kubelet's root is. Without the
/// plugin, no pod that uses its volumes can finish terminating.
fn is_storage_driver(spec: &PodSpec) -> bool {
    let mut paths = spec.volumes.iter().filter_map(|volume| volume.host_path.as_ref());
    paths.any(|host| Path::new(&host.path).ends_with("plugins_registry"))
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workloads { priority } => write!(f, "workloads, priority {priority}"),
            Self::Services => f.write_str("DaemonSets and cluster-critical"),
            Self::Node => f.write_str("node-critical and storage"),
            Self::PodNetworking => f.write_str("networking services"),
            Self::NodeNetworking => f.write_str("node networking"),
        }
    }
}

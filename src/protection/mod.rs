//! Who is protected and why, from a pod's metadata and spec.
//!
//! Labels, images, annotations and owner references are written by whoever creates the pod. What that person cannot
//! choose freely is the namespace, access to the node, and the priority.

pub mod catalogue;
pub mod scheduling;
#[cfg(test)]
mod tests;

pub use catalogue::{Addon, Role};

use wildmatch::WildMatch;

use crate::config::Protect;
use crate::model::Protection;
use crate::model::api::{Pod, PodSpec};

pub const NODE_CRITICAL: &str = "system-node-critical";
pub const CLUSTER_CRITICAL: &str = "system-cluster-critical";
pub const NODE_CRITICAL_PRIORITY: i32 = 2_000_001_000;
/// Kubelet evicts no pod of this priority or above.
pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// Why the pod is never touched, if it is protected.
pub fn of(pod: &Pod, settings: &Protect) -> Option<Protection> {
    if let Some(addon) = addon(pod, settings) {
        Some(Protection::Networking(addon.name.into()))
    } else if is_guard(pod) {
        Some(Protection::Guard)
    } else if is_mirror(pod) {
        Some(Protection::Static)
    } else if is_critical(&pod.spec) {
        Some(Protection::CriticalPriority)
    } else {
        configured(pod, settings).map(Protection::Configured)
    }
}

/// Whether kubelet ranks the pod but never evicts it.
pub fn kubelet_exempt(pod: &Pod) -> bool {
    is_mirror(pod) || is_critical(&pod.spec)
}

/// The networking add-on that the pod belongs to. A workload's template needs the workload's namespace filled in.
pub fn addon(pod: &Pod, settings: &Protect) -> Option<Addon> {
    let namespace = &pod.metadata.namespace;
    let believed = is_trusted(namespace, settings) || has_node_access(&pod.spec) || is_mirror(pod);
    catalogue::lookalikes(pod).find(|entry| believed || entry.is_at_home_in(namespace)).map(catalogue::Entry::addon)
}

/// Whether the object stands for a static pod.
///
/// Anyone can create a pod with this annotation, but kubelet then never runs it, and the API server refuses to add it
/// to a pod that exists. `kubernetes.io/config.source` proves nothing: kubelet overwrites it in its own copy.
pub fn is_mirror(pod: &Pod) -> bool {
    pod.metadata.annotations.contains_key("kubernetes.io/config.mirror")
}

/// The number that admission gave the pod. A template has only a class name, of which two have a fixed value.
pub fn priority(spec: &PodSpec) -> Option<i32> {
    spec.priority.or(match spec.priority_class_name.as_str() {
        NODE_CRITICAL => Some(NODE_CRITICAL_PRIORITY),
        CLUSTER_CRITICAL => Some(CRITICAL_PRIORITY),
        _ => None,
    })
}

pub fn is_critical(spec: &PodSpec) -> bool {
    priority(spec).is_some_and(|priority| priority >= CRITICAL_PRIORITY)
}

pub fn is_trusted(namespace: &str, settings: &Protect) -> bool {
    namespace == "kube-system" || settings.trusted_namespaces.iter().any(|trusted| trusted == namespace)
}

/// Privileges that the baseline Pod Security level denies to tenants. Added capabilities do not count, because
/// service meshes have tenants' pods ask for `NET_ADMIN`.
pub fn has_node_access(spec: &PodSpec) -> bool {
    spec.host_network || has_host_path(spec) || spec.all_containers().any(|c| c.security_context.privileged)
}

/// The operator's setting that covers the pod.
pub fn configured(pod: &Pod, settings: &Protect) -> Option<String> {
    let class = &pod.spec.priority_class_name;
    if !class.is_empty() && settings.priority_classes.contains(class) {
        return Some(format!("priority class {class}"));
    }
    let selector = settings.selectors.iter().find(|selector| {
        WildMatch::new(&selector.namespace).matches(&pod.metadata.namespace)
            && selector.labels.iter().all(|(key, value)| pod.metadata.labels.get(key) == Some(value))
    })?;
    let labels: String = selector.labels.iter().map(|(key, value)| format!(", {key}={value}")).collect();
    Some(format!("namespace {}{labels}", selector.namespace))
}

pub fn is_guard(pod: &Pod) -> bool {
    pod.metadata.labels.get("app.kubernetes.io/name").is_some_and(|name| name == "evictguard")
        && pod.spec.host_network
        && has_host_path(&pod.spec)
}

fn has_host_path(spec: &PodSpec) -> bool {
    spec.volumes.iter().any(|volume| volume.host_path.is_some())
}

//! What a pod asked for: as kubelet counts it when it evicts, and as the scheduler granted it.

use crate::model::api::{Container, Pod, ResourceList};
use crate::model::{KubeletVersion, Requests};

const MEMORY: &str = "memory";
const DISK: &str = "ephemeral-storage";

/// From here kubelet goes by what it has allocated, which lags the spec during a resize.
const RESIZES_IN_PLACE: KubeletVersion = KubeletVersion(33);
/// From here eviction counts sidecars and pod-level requests.
const COUNTS_LIKE_THE_SCHEDULER: KubeletVersion = KubeletVersion(34);

/// The requests that this release of kubelet ranks by.
pub fn for_eviction(pod: &Pod, version: KubeletVersion) -> Requests {
    each_resource(|resource| {
        let request = |container: &Container| {
            if version >= RESIZES_IN_PLACE { allocated(pod, container, resource) } else { desired(container, resource) }
        };
        let total = if version < COUNTS_LIKE_THE_SCHEDULER {
            peak(pod, request, |_| false)
        } else if has_pod_level_resources(pod) {
            // Containers are then skipped for every resource, so the disk request becomes 0.
            pod_level_allocated(pod, resource)
        } else {
            peak(pod, request, is_sidecar)
        };
        if total == 0 { 0 } else { total.saturating_add(amount(&pod.spec.overhead, resource)) }
    })
}

/// What the scheduler holds for the pod. Never less than [`for_eviction`] gives for the pod's kubelet.
pub fn promised(pod: &Pod) -> Requests {
    each_resource(|resource| {
        let granted = peak(pod, |it| allocated(pod, it, resource), is_sidecar).max(pod_level_allocated(pod, resource));
        let wanted = peak(pod, |it| desired(it, resource), is_sidecar).max(pod_level(pod, resource));
        let total = if is_refused(pod) { granted } else { granted.max(wanted) };
        total.saturating_add(amount(&pod.spec.overhead, resource))
    })
}

/// What the spec asks for one container.
pub fn of_container(container: &Container) -> Requests {
    each_resource(|resource| desired(container, resource))
}

/// The spec is then not believed, or a pod could put itself out of reach by asking for more than the node has.
fn is_refused(pod: &Pod) -> bool {
    pod.status.conditions.iter().any(|it| it.kind == "PodResizePending" && it.reason == "Infeasible")
}

fn each_resource(request: impl Fn(&str) -> i64) -> Requests {
    Requests { memory_bytes: request(MEMORY), disk_bytes: request(DISK) }
}

/// The most that runs at once: all app containers and sidecars, or one init container and the sidecars before it.
fn peak(pod: &Pod, request: impl Fn(&Container) -> i64, keeps_running: fn(&Container) -> bool) -> i64 {
    let (mut sidecars, mut starting) = (0_i64, 0);
    for container in &pod.spec.init_containers {
        let running = sidecars.saturating_add(request(container));
        starting = starting.max(running);
        if keeps_running(container) {
            sidecars = running;
        }
    }
    pod.spec.containers.iter().map(request).fold(sidecars, i64::saturating_add).max(starting)
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy == "Always"
}

fn desired(container: &Container, resource: &str) -> i64 {
    amount(&container.resources.requests, resource)
}

fn allocated(pod: &Pod, container: &Container, resource: &str) -> i64 {
    match pod.status.all_containers().find(|status| status.name == container.name) {
        // Disk cannot be resized. A container that began without requests has an empty allocation.
        Some(status) if resource == MEMORY && (!status.allocated_resources.is_empty() || is_refused(pod)) => {
            amount(&status.allocated_resources, resource)
        }
        _ => desired(container, resource),
    }
}

fn has_pod_level_resources(pod: &Pod) -> bool {
    let mut names = pod.spec.resources.requests.keys().chain(pod.spec.resources.limits.keys());
    names.any(|name| name == "cpu" || name == MEMORY || name.starts_with("hugepages-"))
}

fn pod_level(pod: &Pod, resource: &str) -> i64 {
    if resource == MEMORY { amount(&pod.spec.resources.requests, resource) } else { 0 }
}

fn pod_level_allocated(pod: &Pod, resource: &str) -> i64 {
    let (desired, allocated) = (pod_level(pod, resource), &pod.status.allocated_resources);
    if desired == 0 || (allocated.is_empty() && !is_refused(pod)) {
        return desired;
    }
    (amount(allocated, resource) - amount(&pod.spec.overhead, resource)).max(0)
}

fn amount(list: &ResourceList, resource: &str) -> i64 {
    list.get(resource).and_then(|quantity| quantity.value()).unwrap_or(0).max(0)
}

#[cfg(test)]
mod tests;

//! Whether the kernel may kill it.

use super::priority;
use crate::audit::subject::{Running, Subject};
use crate::audit::{Finding, Id, Severity};
use crate::model::api::{PodSpec, Resources};
use crate::model::{Quantity, text};
use crate::protection::{self, Addon, NODE_CRITICAL};

/// Kubelet lowers the OOM score for the node-critical class, by name, and for Guaranteed pods. For nothing else.
pub fn exposure(subject: &Subject, spec: &PodSpec) -> Option<Finding> {
    if !protection::is_critical(spec) || subject.class == NODE_CRITICAL || is_guaranteed(spec) {
        return None;
    }
    let why = "its priority stops kubelet but not the kernel, whose OOM killer scores it like any other pod";
    let fix = priority::remedy(subject, NODE_CRITICAL) + ", or give every container equal requests and limits";
    // A Deployment can move to another node, and its authors chose the lower class for that reason.
    let patch = subject.is("DaemonSet").then(|| priority::patch(NODE_CRITICAL));
    Some(Finding::new(Id::OomExposed, Severity::Warning, why, fix).patched(patch))
}

/// Helpers beside the agent are small by design, so the container that may use the most is taken for the agent.
pub fn limit(addon: &Addon, spec: &PodSpec) -> Option<Finding> {
    let bytes = |resources: &Resources| resources.limits.get("memory")?.value().filter(|bytes| *bytes > 0);
    let first = spec.containers.first().and_then(|container| bytes(&container.resources));
    let largest = spec.containers.iter().filter_map(|container| bytes(&container.resources)).max();
    let limit = first.and(largest).into_iter().chain(bytes(&spec.resources)).min()?;
    let (written, enough) = (text::bytes(limit), text::bytes(addon.memory_bytes));
    let why = format!("the kernel kills it at its memory limit of {written}, whatever its priority");
    let fix = format!("remove the limit, or raise it to {enough} or more");
    (limit < addon.memory_bytes).then(|| Finding::new(Id::TightMemoryLimit, Severity::Warning, why, fix))
}

pub fn kills(running: &Running) -> impl Iterator<Item = Finding> {
    running.oom_kills.iter().map(|((container, limit), count)| {
        let killed =
            format!("container {container} was last ended by the OOM killer in {count} of {} pods", running.pods);
        match limit {
            Some(limit) => {
                let why = format!("{killed}, under a memory limit of {limit}");
                Finding::new(Id::MemoryLimitHit, Severity::Error, why, "raise or remove the limit")
            }
            None => {
                let why = format!("{killed}, with no limit of its own, so the node ran out of memory");
                let fix = "reserve memory for the system, and run the guard in enforce mode";
                Finding::new(Id::OomKilled, Severity::Warning, why, fix)
            }
        }
    })
}

/// Pod-level resources decide where they are set. Otherwise every container counts, init containers included.
fn is_guaranteed(spec: &PodSpec) -> bool {
    let fixed = |resources: &Resources| {
        ["cpu", "memory"].iter().all(|&name| {
            let limit = resources.limits.get(name).and_then(thousandths).filter(|limit| *limit > 0.0);
            // A request that is left out defaults to the limit.
            limit.is_some() && resources.requests.get(name).is_none_or(|request| thousandths(request) == limit)
        })
    };
    if spec.resources == Resources::default() {
        spec.all_containers().all(|container| fixed(&container.resources))
    } else {
        fixed(&spec.resources)
    }
}

/// `Quantity::value` rounds up, which would make 100m and 200m of CPU equal.
fn thousandths(quantity: &Quantity) -> Option<f64> {
    let written = quantity.to_string();
    match written.strip_suffix('m') {
        Some(number) => number.parse().ok(),
        None => Some((written.parse().ok().or(quantity.value().map(|value| value as f64))? * 1e3).round()),
    }
}

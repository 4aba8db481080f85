//! Whether busy neighbours can starve it of CPU.

use crate::audit::{Finding, Id, Severity};
use crate::model::api::{PodSpec, Resources};
use crate::protection::{Addon, Role};

/// A container with no request gets the least CPU weight there is. A request that is left out defaults to the limit.
pub fn request(addon: &Addon, spec: &PodSpec) -> Option<Finding> {
    let asks =
        |it: &Resources| it.requests.get("cpu").or(it.limits.get("cpu")).is_some_and(|cpu| cpu.value() > Some(0));
    if asks(&spec.resources) || spec.containers.iter().any(|container| asks(&container.resources)) {
        return None;
    }
    // The others mostly program the kernel, which goes on forwarding while they wait.
    let severity = if matches!(addon.role, Role::Cni | Role::Dns) { Severity::Warning } else { Severity::Info };
    let why = "it requests no CPU, so on a busy node it gets almost none and can fail its probes";
    Some(Finding::new(Id::NoCpuRequest, severity, why, "request CPU for its main container, such as 100m"))
}

//! Whether cluster-autoscaler takes a DaemonSet's pod away while the workloads still need it.

use serde_json::json;

use crate::audit::{Autoscaler, Finding, Id, Severity};
use crate::model::api::Pod;

const ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";
const FLAG: &str = "--daemonset-eviction-for-occupied-nodes";

pub fn check(template: &Pod, autoscaler: &Autoscaler) -> Option<Finding> {
    const EFFECT: &str = "evicts it together with the workloads, which then shut down without it";
    let (severity, why) = match (template.metadata.annotations.get(ANNOTATION).map(String::as_str), autoscaler) {
        (Some("true"), _) => (Severity::Warning, format!("at its annotation's request, cluster-autoscaler {EFFECT}")),
        (Some("false"), _) | (_, Autoscaler::Unseen) => return None,
        (_, Autoscaler::FlagsUnknown) => {
            (Severity::Warning, format!("cluster-autoscaler's flags are unknown, and by default it {EFFECT}"))
        }
        (_, Autoscaler::Flags(flags)) if !evicts_daemons(flags) => return None,
        (_, Autoscaler::Flags(flags)) if flags.iter().any(|flag| flag.starts_with("--drain-priority-config")) => {
            (Severity::Info, "cluster-autoscaler evicts it last only if its priority is in the last group".into())
        }
        (_, Autoscaler::Flags(_)) => (Severity::Warning, format!("cluster-autoscaler {EFFECT}")),
    };
    let fix = format!("annotate the pod template with {ANNOTATION}: \"false\", or give the autoscaler {FLAG}=false");
    let patch = (severity > Severity::Info).then(|| json!({"metadata": {"annotations": {ANNOTATION: "false"}}}));
    Some(Finding::new(Id::AutoscalerEviction, severity, why, fix).patched(patch))
}

/// The last flag wins, and its value is read as Go reads a boolean.
fn evicts_daemons(flags: &[String]) -> bool {
    let value = flags.iter().rev().find_map(|flag| flag.strip_prefix(FLAG));
    !matches!(value, Some("=false" | "=False" | "=FALSE" | "=f" | "=F" | "=0"))
}

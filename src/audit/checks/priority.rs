//! Whether kubelet may evict it.

use serde_json::{Value, json};

use crate::audit::subject::{STATIC_POD, Subject};
use crate::audit::{Finding, Id, Severity};
use crate::model::api::PodSpec;
use crate::protection::{self, Addon, CLUSTER_CRITICAL, NODE_CRITICAL};

pub fn class(subject: &Subject, addon: &Addon, spec: &PodSpec) -> Option<Finding> {
    let finding = |severity, why: String, fix: String| Finding::new(Id::NoCriticalPriority, severity, why, fix);
    let (pods, evictable) = (subject.running.pods, subject.running.evictable);
    if protection::is_critical(spec) {
        let why = format!("{evictable} of its {pods} pods predate its critical class, so kubelet can still evict them");
        let fix = "finish the rollout; with the OnDelete strategy, delete those pods one at a time";
        return (evictable > 0).then(|| finding(Severity::Error, why, fix.into()));
    }

    if subject.running.promoted > 0 && subject.running.not_promoted.is_none() {
        let why = format!("{evictable} of its {pods} pods predate the promote policy, so kubelet can still evict them");
        return (evictable > 0).then(|| finding(Severity::Error, why, "delete those pods one at a time".into()));
    }

    let per_node = addon.every_node || ["DaemonSet", STATIC_POD, "Pod"].iter().any(|kind| subject.is(kind));
    let wanted = if per_node { NODE_CRITICAL } else { CLUSTER_CRITICAL };
    let fix = remedy(subject, wanted);
    let lack = match subject.class.as_str() {
        "" if has_legacy_annotation(subject) => "it has only the critical-pod annotation, which does nothing".into(),
        "" => "it has no priority class".into(),
        class => format!("its class {class} is below the two system classes"),
    };
    let (severity, effect) = if subject.is(STATIC_POD) {
        (
            Severity::Warning,
            "the OOM killer and a node shutdown treat it as a workload, though kubelet evicts no static pod",
        )
    } else if pods > 0 && evictable == 0 {
        (Severity::Warning, "its next pods may be evictable, though the present ones are critical")
    } else {
        (Severity::Error, "kubelet can evict it under pressure and then refuse its replacement")
    };
    if let Some(why) = &subject.running.not_promoted {
        // A patch would do what the policy found unsafe.
        let fix = format!("make sure that admission allows the class here, and then {fix}");
        return Some(finding(severity, format!("{lack} and was not promoted ({why}), so {effect}"), fix));
    }
    Some(finding(severity, format!("{lack}, so {effect}"), fix).patched(Some(patch(wanted))))
}

pub fn mismatch(subject: &Subject, spec: &PodSpec) -> Option<Finding> {
    let (written, real) = subject.written_priority.zip(protection::priority(spec))?;
    let why = format!("its template sets priority {written} but its class has {real}, so admission refuses its pods");
    let finding = Finding::new(Id::PriorityMismatch, Severity::Error, why, "remove priority from the pod template");
    (written != real).then(|| finding.patched(Some(json!({"spec": {"priority": null}}))))
}

pub fn remedy(subject: &Subject, class: &str) -> String {
    let place = match subject.identity.kind.as_str() {
        STATIC_POD => "its manifest on each node, usually under /etc/kubernetes/manifests",
        "Pod" => "its manifest and create it again; a static pod restarts when its manifest is edited",
        _ => "the pod template",
    };
    format!("set priorityClassName: {class} in {place}")
}

/// Admission refuses a pod whose number or preemption policy differs from its class's, so both are cleared.
pub fn patch(class: &str) -> Value {
    json!({"spec": {"priorityClassName": class, "priority": null, "preemptionPolicy": null}})
}

fn has_legacy_annotation(subject: &Subject) -> bool {
    let mut templates = subject.networking.iter();
    templates.any(|(_, pod)| pod.metadata.annotations.contains_key("scheduler.alpha.kubernetes.io/critical-pod"))
}

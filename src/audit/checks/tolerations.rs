//! Whether a taint can keep a DaemonSet off a node.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::audit::{Finding, Id, Severity};
use crate::model::api::{Node, PodSpec, Taint, Toleration};
use crate::protection::scheduling::{daemon_tolerations, selects, tolerates};
use crate::protection::{Addon, Role};

/// Taints of nodes that are on their way out, or that are not machines.
const NEEDS_NO_AGENT: [&str; 5] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "node.kubernetes.io/out-of-service",
    "virtual-kubelet.io/provider",
    "eks.amazonaws.com/compute-type",
];

pub fn check(addon: &Addon, spec: &PodSpec, nodes: &[Node]) -> Option<Finding> {
    let tolerations = daemon_tolerations(spec);
    let covers = |effect: &str| {
        let is_wildcard =
            |t: &&Toleration| t.key.is_empty() && t.operator == "Exists" && t.toleration_seconds.is_none();
        spec.tolerations.iter().filter(is_wildcard).any(|t| t.effect.is_empty() || t.effect == effect)
    };
    let missing: Vec<_> = ["NoSchedule", "NoExecute"].into_iter().filter(|effect| !covers(effect)).collect();
    if missing.is_empty() {
        return None;
    }

    let (mut taints, mut barred) = (BTreeSet::new(), BTreeSet::new());
    for node in nodes.iter().filter(|node| selects(spec, node) && needs_agent(spec, node)) {
        for taint in node.spec.taints.iter().filter(|taint| !tolerates(&tolerations, taint)) {
            taints.insert(written(taint));
            barred.insert(node.metadata.name.clone());
        }
    }
    let (severity, why) = if barred.is_empty() {
        let effects = missing.join(" or ");
        (
            Severity::Warning,
            format!("it lacks a wildcard toleration, so one custom {effects} taint leaves a node without it"),
        )
    } else {
        let vital = addon.every_node && matches!(addon.role, Role::Cni | Role::Proxy);
        let why = format!("it does not tolerate {}, which keeps it off {}", some_of(&taints), some_of(&barred));
        (if vital { Severity::Error } else { Severity::Warning }, why)
    };
    let entries: Vec<_> = missing.iter().map(|effect| format!("{{operator: Exists, effect: {effect}}}")).collect();
    let fix = format!("add {} to its tolerations, or waive this if it is meant to stay off", entries.join(" and "));
    // Where the add-on is optional, running it on more nodes is the operator's decision.
    let patch = addon.every_node.then(|| patch(&spec.tolerations, &missing));
    Some(Finding::new(Id::MissingToleration, severity, why, fix).patched(patch))
}

fn needs_agent(spec: &PodSpec, node: &Node) -> bool {
    const OS: &str = "kubernetes.io/os";
    let other_system =
        node.metadata.labels.get(OS).is_some_and(|os| os != "linux") && !spec.node_selector.contains_key(OS);
    !other_system && !node.spec.taints.iter().any(|taint| NEEDS_NO_AGENT.contains(&taint.key.as_str()))
}

/// A patch replaces the whole list, so it repeats what is there.
fn patch(present: &[Toleration], effects: &[&str]) -> Value {
    let kept = present.iter().map(|t| {
        let mut fields = json!({
            "key": t.key, "operator": t.operator, "value": t.value, "effect": t.effect,
            "tolerationSeconds": t.toleration_seconds,
        });
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && value != "");
        }
        fields
    });
    let added = effects.iter().map(|effect| json!({"operator": "Exists", "effect": effect}));
    json!({"spec": {"tolerations": kept.chain(added).collect::<Value>()}})
}

fn written(Taint { key, value, effect }: &Taint) -> String {
    if value.is_empty() { format!("{key}:{effect}") } else { format!("{key}={value}:{effect}") }
}

fn some_of(names: &BTreeSet<String>) -> String {
    const SHOWN: usize = 3;
    let shown = names.iter().take(SHOWN).cloned().collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

//! Which nodes a DaemonSet's pod belongs on, by the controller's rules.

use crate::model::api::{Node, NodeSelectorTerm, PodSpec, Taint, Toleration};
use crate::model::selector::{compares, meets};

/// The template's tolerations and those that the DaemonSet controller adds to each pod.
pub fn daemon_tolerations(spec: &PodSpec) -> Vec<Toleration> {
    let always = [
        ("not-ready", "NoExecute"),
        ("unreachable", "NoExecute"),
        ("disk-pressure", "NoSchedule"),
        ("memory-pressure", "NoSchedule"),
        ("pid-pressure", "NoSchedule"),
        ("unschedulable", "NoSchedule"),
    ];
    let on_host_network = spec.host_network.then_some(("network-unavailable", "NoSchedule"));
    let added = always.into_iter().chain(on_host_network).map(|(condition, effect)| Toleration {
        key: format!("node.kubernetes.io/{condition}"),
        operator: "Exists".into(),
        effect: effect.into(),
        ..Toleration::default()
    });
    spec.tolerations.iter().cloned().chain(added).collect()
}

/// Whether a pod with these tolerations may run despite the taint. `PreferNoSchedule` keeps nobody out.
pub fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    taint.effect == "PreferNoSchedule"
        || tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && match toleration.operator.as_str() {
                    "Exists" => true,
                    "" | "Equal" => toleration.value == taint.value,
                    operator => compares(&taint.value, operator, &toleration.value),
                }
        })
}

/// Whether the pod's node name, node selector and required node affinity all admit the node.
pub fn selects(spec: &PodSpec, node: &Node) -> bool {
    let required = spec.affinity.node_affinity.required.as_ref();
    (spec.node_name.is_empty() || spec.node_name == node.metadata.name)
        && spec.node_selector.iter().all(|(key, value)| node.metadata.labels.get(key) == Some(value))
        && required.is_none_or(|selector| selector.node_selector_terms.iter().any(|term| admits(term, node)))
}

fn admits(term: &NodeSelectorTerm, node: &Node) -> bool {
    let NodeSelectorTerm { match_expressions: labels, match_fields: fields } = term;
    // An empty term matches no node.
    !(labels.is_empty() && fields.is_empty())
        && labels.iter().all(|wanted| meets(wanted, node.metadata.labels.get(&wanted.key)))
        && fields.iter().all(|wanted| meets(wanted, (wanted.key == "metadata.name").then_some(&node.metadata.name)))
}

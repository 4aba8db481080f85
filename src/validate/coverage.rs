//! Which DaemonSets a node should have a pod of, and why it has none.

use super::{Failure, Problem};
use crate::model::api::{Node, Pod, PodSpec, Taint, Toleration, Workload};
use crate::protection::scheduling::{daemon_tolerations, selects, tolerates};
use crate::protection::{self, Addon, Role};

/// Nodes whose networking is not a pod that the cluster can see.
const SELF_CONTAINED: [(&str, &str); 4] = [
    ("kubernetes.io/os", "windows"),
    ("type", "virtual-kubelet"),
    ("eks.amazonaws.com/compute-type", "fargate"),
    ("eks.amazonaws.com/compute-type", "auto"),
];
/// GKE and AKS ship DaemonSets for networks that a cluster does not use, and turn them off by node selector.
const PROVIDER_MANAGED: &str = "addonmanager.kubernetes.io/mode";

/// A DaemonSet whose pods are checked.
pub struct Daemon {
    namespace: String,
    name: String,
    spec: PodSpec,
    tolerations: Vec<Toleration>,
    /// Set if no node can do without it.
    addon: Option<Addon>,
    provider_managed: bool,
    /// The places of the other add-ons' DaemonSets that it shares a node with.
    companions: Vec<usize>,
}

/// A pod on a node, ready or not, that is a DaemonSet's or an add-on's.
pub struct Resident {
    pub namespace: String,
    pub daemon_set: Option<String>,
    pub addon: Option<Addon>,
    /// Why it does not count: it has ended, or is terminating.
    pub gone: Option<String>,
}

impl Daemon {
    pub fn new(set: Workload, settings: &crate::config::Protect) -> Self {
        let addon = protection::addon(&set.spec.template, settings).filter(|addon| addon.every_node);
        let Pod { spec, .. } = set.spec.template;
        Self {
            provider_managed: set.metadata.labels.contains_key(PROVIDER_MANAGED),
            namespace: set.metadata.namespace,
            name: set.metadata.name,
            tolerations: daemon_tolerations(&spec),
            spec,
            addon,
            companions: Vec::new(),
        }
    }

    fn owns(&self, pod: &Resident) -> bool {
        pod.namespace == self.namespace && pod.daemon_set.as_ref() == Some(&self.name)
    }

    fn barred_by<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.spec.taints.iter().find(|taint| !tolerates(&self.tolerations, taint))
    }

    fn alternatives<'a>(&self, daemons: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        daemons.iter().enumerate().filter(|(place, _)| !self.companions.contains(place)).map(|(_, other)| other)
    }

    fn belongs_on(&self, node: &Node) -> bool {
        selects(&self.spec, node) && self.barred_by(node).is_none()
    }
}

/// Two CNIs never share a node. So one that is only guessed at, and runs beside another somewhere, is its plugin.
pub fn find_companions<'a>(daemons: &mut [Daemon], nodes: impl Iterator<Item = &'a Node> + Clone) {
    for own in 0..daemons.len() {
        let is_companion = |other: &usize| {
            let (a, b) = (&daemons[own], &daemons[*other]);
            a.addon.zip(b.addon).is_some_and(|(a, b)| own != *other && (a.is_guessed || b.is_guessed))
                && nodes.clone().any(|node| a.belongs_on(node) && b.belongs_on(node))
        };
        daemons[own].companions = (0..daemons.len()).filter(is_companion).collect();
    }
}

fn is_network(addon: Addon) -> bool {
    addon.role == Role::Cni && addon.every_node && !addon.auxiliary
}

/// The pods that the node should have and has not.
pub fn missing(node: &Node, daemons: &[Daemon], residents: &[Resident]) -> Vec<Failure> {
    let live = || residents.iter().filter(|pod| pod.gone.is_none());
    // Pools may have a DaemonSet each, or a CNI each.
    let served_otherwise = |daemon: &Daemon, addon: Addon| {
        let running = live().filter(|pod| !daemon.companions.iter().any(|&other| daemons[other].owns(pod)));
        let expected = daemon.alternatives(daemons).filter(|other| other.belongs_on(node)).map(|other| other.addon);
        let mut present = running.map(|pod| pod.addon).chain(expected).flatten();
        present.any(|other| other.name == addon.name || (is_network(addon) && is_network(other)))
    };
    let served_by_companion = |daemon: &Daemon| {
        let mut companions = daemon.companions.iter().map(|&other| &daemons[other]);
        companions.any(|other| other.addon.is_some_and(|it| is_network(it) && !it.is_guessed) && other.belongs_on(node))
    };
    let label = |key| node.metadata.labels.get(key).map(String::as_str);
    let self_contained = SELF_CONTAINED.iter().any(|&(key, value)| label(key) == Some(value));

    let reason = |daemon: &Daemon| {
        if daemon.belongs_on(node) {
            let last = residents.iter().filter(|pod| daemon.owns(pod)).find_map(|pod| pod.gone.clone());
            return Some(last.unwrap_or_else(|| "the DaemonSet has made none; its Events may say why".into()));
        }
        let addon = daemon.addon.filter(|&addon| !self_contained && !served_otherwise(daemon, addon))?;
        if addon.is_guessed && served_by_companion(daemon) {
            return None;
        }
        if selects(&daemon.spec, node) {
            let Taint { key, value, effect } = daemon.barred_by(node)?;
            let equals = if value.is_empty() { "" } else { "=" };
            Some(format!("it does not tolerate the taint {key}{equals}{value}:{effect}"))
        } else {
            // Where a sibling's selector fits, the sibling's reason is the one to give.
            let sibling =
                daemon.alternatives(daemons).any(|d| d.addon.is_some_and(is_network) && selects(&d.spec, node));
            (is_network(addon) && !daemon.provider_managed && !sibling)
                .then(|| "its node selector or affinity leaves the node out, and no other CNI runs there".into())
        }
    };
    let absent = daemons.iter().filter(|daemon| !live().any(|pod| daemon.owns(pod)));
    absent
        .filter_map(|daemon| {
            let reason = format!("no {} pod: {}", daemon.name, reason(daemon)?);
            let object = (daemon.namespace.as_str(), daemon.name.as_str());
            Some(Failure::new(Problem::MissingPod, Some(&node.metadata.name), Some(object), reason))
        })
        .collect()
}

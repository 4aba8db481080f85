//! One workload, cut down to what the checks need.

use std::collections::BTreeMap;

use super::promote::{NOT_PROMOTED, PROMOTED};
use crate::config::Protect;
use crate::model::Protection;
use crate::model::api::{Metadata, Pod};
use crate::protection::{self, Addon, catalogue};

pub const STATIC_POD: &str = "StaticPod";
pub const WAIVE_ANNOTATION: &str = "evictguard/waive";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Identity {
    /// Empty where a manifest leaves it to the installer.
    pub namespace: String,
    pub name: String,
    pub kind: String,
}

pub struct Subject {
    pub identity: Identity,
    /// The file that it was read from.
    pub source: Option<String>,
    /// The guard's verdict.
    pub protection: Option<Protection>,
    pub kubelet_exempt: bool,
    pub class: String,
    pub node_access: bool,
    /// The add-on that it is judged as, and its template. Other workloads' templates are not kept.
    pub networking: Option<(Addon, Box<Pod>)>,
    /// The add-on whose labels it has, where the guard does not believe them.
    pub unverified: Option<&'static str>,
    /// The number that a template sets beside its class.
    pub written_priority: Option<i32>,
    /// The ids in its waiver annotations.
    pub waivers: Vec<String>,
    /// A built-in controller, whose template kubectl can change.
    pub patchable: bool,
    /// What would undo a patch.
    pub manager: Option<String>,
    pub running: Running,
}

/// What the workload's pods showed.
#[derive(Default)]
pub struct Running {
    pub pods: usize,
    pub evictable: usize,
    /// By the promote policy, and why it last left one as it was.
    pub promoted: usize,
    pub not_promoted: Option<String>,
    /// By container name and memory limit, how many were last ended by the OOM killer.
    pub oom_kills: BTreeMap<(String, Option<String>), usize>,
}

impl Subject {
    pub fn new(identity: Identity, mut pod: Pod, source: Option<&str>, settings: &Protect) -> Self {
        // A chart's hooks have its add-on's labels and image, but no traffic depends on them.
        let runs_on = !identity.kind.ends_with("Job");
        let believed = protection::addon(&pod, settings).filter(|_| runs_on);
        let claimed = catalogue::lookalikes(&pod).find(|entry| runs_on && entry.labels_match(&pod.metadata.labels));
        // A rendered chart often lacks its final namespace. Live, the same pod could be a tenant's own DNS server.
        let presumed = claimed
            .filter(|entry| source.is_some() && pod.spec.containers.iter().any(|container| entry.runs_in(container)))
            .map(catalogue::Entry::addon);
        let verified = believed.or(presumed.filter(|_| identity.namespace.is_empty()));
        pod.status = Default::default();
        Self {
            identity,
            source: source.map(String::from),
            protection: verified
                .map(|addon| Protection::Networking(addon.name.into()))
                .or_else(|| protection::of(&pod, settings)),
            kubelet_exempt: protection::kubelet_exempt(&pod),
            class: pod.spec.priority_class_name.clone(),
            node_access: protection::has_node_access(&pod.spec),
            unverified: claimed.filter(|_| verified.is_none()).map(|entry| entry.addon().name),
            written_priority: None,
            waivers: waivers(&pod.metadata).collect(),
            patchable: false,
            manager: None,
            running: Running::default(),
            networking: believed.or(presumed).map(|addon| (addon, Box::new(pod))),
        }
    }

    pub fn is(&self, kind: &str) -> bool {
        self.identity.kind == kind
    }

    /// DaemonSets are listed even when unprotected: they are what an operator may expect to be protected.
    pub fn is_of_interest(&self) -> bool {
        self.protection.is_some() || self.unverified.is_some() || self.is("DaemonSet")
    }
}

impl Running {
    pub fn count(&mut self, pod: &Pod) {
        self.pods += 1;
        self.evictable += usize::from(!protection::kubelet_exempt(pod));
        let annotations = &pod.metadata.annotations;
        self.promoted += usize::from(annotations.contains_key(PROMOTED) && protection::kubelet_exempt(pod));
        self.not_promoted = annotations.get(NOT_PROMOTED).cloned().or(self.not_promoted.take());
        for status in pod.status.all_containers() {
            let mut endings = [&status.state, &status.last_state].into_iter().flat_map(|state| &state.terminated);
            if endings.any(|ending| ending.reason == "OOMKilled") {
                let container = pod.spec.all_containers().find(|container| container.name == status.name);
                let own_limit = container.and_then(|container| container.resources.limits.get("memory"));
                let limit = own_limit.or(pod.spec.resources.limits.get("memory")).map(ToString::to_string);
                *self.oom_kills.entry((status.name.clone(), limit)).or_default() += 1;
            }
        }
    }
}

pub fn waivers(metadata: &Metadata) -> impl Iterator<Item = String> {
    let ids = metadata.annotations.get(WAIVE_ANNOTATION).into_iter().flat_map(|ids| ids.split([',', ' ', '\n']));
    ids.filter(|id| !id.is_empty()).map(String::from)
}

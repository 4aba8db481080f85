//! Takes objects one at a time, from a cluster or from files, and keeps the few that matter.

use std::collections::BTreeMap;

use super::subject::{self, Identity, Running, STATIC_POD, Subject};
use crate::config::Protect;
use crate::model::api::{Metadata, Node, Pod, Workload};
use crate::model::selector::Selector;
use crate::protection;

/// What is audited.
#[derive(Default)]
pub struct Scope {
    pub namespace: Option<String>,
    /// Of the pods' labels, not their workload's.
    pub selector: Selector,
    pub protect: Protect,
}

#[derive(Default, PartialEq)]
pub enum Autoscaler {
    #[default]
    Unseen,
    /// It runs out of sight, as on managed control planes.
    FlagsUnknown,
    Flags(Vec<String>),
}

enum EarlyPods {
    /// At this place in `subjects`.
    Kept(usize),
    Counted(Running),
}

#[derive(Default)]
pub struct Inventory {
    pub scope: Scope,
    pub autoscaler: Autoscaler,
    /// What could not be checked.
    pub notes: Vec<String>,
    /// Input that may stand for pods but could not be judged, each with what to do about it.
    pub unjudged: Vec<String>,
    pub(super) nodes: Vec<Node>,
    pub(super) subjects: Vec<Subject>,
    /// Where in `subjects` the pods of a controller are counted.
    controllers: BTreeMap<(Identity, String), usize>,
    /// The pods that came before their workload, as they can in a file.
    early_pods: BTreeMap<Identity, EarlyPods>,
}

impl Inventory {
    pub fn new(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    pub fn suspect_autoscaler(&mut self) {
        if self.autoscaler == Autoscaler::Unseen {
            self.autoscaler = Autoscaler::FlagsUnknown;
        }
    }

    pub fn add_node(&mut self, mut node: Node) {
        if node.spec.taints.iter().any(|taint| taint.key.ends_with("ClusterAutoscaler")) {
            self.suspect_autoscaler();
        }
        node.metadata.annotations.clear();
        self.nodes.push(Node { status: Default::default(), ..node });
    }

    pub fn add_workload(&mut self, kind: &str, patchable: bool, workload: Workload, source: Option<&str>) {
        let Workload { metadata, spec } = workload;
        let mut template = spec.template;
        template.metadata.namespace = metadata.namespace.clone();
        // Admission derives a pod's number from its class, and refuses a pod that brings another.
        let written_priority = template.spec.priority.take();
        if !self.admit(&mut template) {
            return;
        }
        let identity =
            Identity { namespace: template.metadata.namespace.clone(), name: metadata.name.clone(), kind: kind.into() };
        let mut subject = Subject::new(identity, template, source, &self.scope.protect);
        subject.waivers.extend(subject::waivers(&metadata));
        let subject = Subject { written_priority, patchable, manager: manager(&metadata), ..subject };
        match self.early_pods.remove(&subject.identity).filter(|_| subject.is_of_interest()) {
            Some(EarlyPods::Kept(index)) => {
                self.subjects[index] =
                    Subject { running: std::mem::take(&mut self.subjects[index].running), ..subject };
            }
            Some(EarlyPods::Counted(running)) => self.keep(Subject { running, ..subject }),
            None => self.keep(subject),
        }
    }

    pub fn add_pod(&mut self, mut pod: Pod, source: Option<&str>) {
        if pod.status.is_finished() || pod.metadata.deletion_timestamp.is_some() || !self.admit(&mut pod) {
            return;
        }
        let identity = controller(&pod);
        if let Some(&index) = self.controllers.get(&key(&identity, &pod.spec.priority_class_name)) {
            return self.subjects[index].running.count(&pod);
        }
        let mut running = match self.early_pods.remove(&identity) {
            Some(EarlyPods::Counted(running)) => running,
            _ => Running::default(),
        };
        // A pod in a manifest has no status, and is not running.
        if source.is_none() || !pod.status.phase.is_empty() {
            running.count(&pod);
        }
        let subject = Subject { running, ..Subject::new(identity, pod, source, &self.scope.protect) };
        if source.is_none() || subject.is("Pod") {
            self.keep(subject);
        } else if subject.is_of_interest() {
            self.early_pods.insert(subject.identity.clone(), EarlyPods::Kept(self.subjects.len()));
            self.keep(subject);
        } else {
            self.early_pods.insert(subject.identity, EarlyPods::Counted(subject.running));
        }
    }

    /// Whether the pod is in scope. The autoscaler is noticed even where it is not.
    fn admit(&mut self, pod: &mut Pod) -> bool {
        let mut containers = pod.spec.containers.iter();
        if let Some(autoscaler) = containers.find(|container| container.repository().ends_with("cluster-autoscaler")) {
            self.autoscaler = Autoscaler::Flags([&autoscaler.command[..], &autoscaler.args].concat());
        }
        let Scope { namespace, selector, .. } = &self.scope;
        if pod.metadata.namespace.is_empty() {
            pod.metadata.namespace = namespace.clone().unwrap_or_default();
        }
        namespace.as_ref().is_none_or(|only| *only == pod.metadata.namespace) && selector.matches(&pod.metadata.labels)
    }

    fn keep(&mut self, subject: Subject) {
        if subject.is_of_interest() {
            if !subject.is("Pod") {
                self.controllers.insert(key(&subject.identity, &subject.class), self.subjects.len());
            }
            self.subjects.push(subject);
        }
    }
}

/// A static pod's manifest can differ from node to node, so each of its classes is judged apart.
fn key(identity: &Identity, class: &str) -> (Identity, String) {
    (identity.clone(), if identity.kind == STATIC_POD { class.into() } else { String::new() })
}

/// The object that a person would edit to change the pod.
fn controller(pod: &Pod) -> Identity {
    let Metadata { name, namespace, labels, .. } = &pod.metadata;
    let without = |name: &str, suffix: &str| Some(name.strip_suffix(suffix)?.strip_suffix('-')?.to_owned());
    let (kind, name) = match pod.metadata.controller() {
        _ if protection::is_mirror(pod) => (STATIC_POD, without(name, &pod.spec.node_name).unwrap_or(name.clone())),
        Some(owner) => match labels.get("pod-template-hash").and_then(|hash| without(&owner.name, hash)) {
            Some(deployment) if owner.kind == "ReplicaSet" => ("Deployment", deployment),
            _ => (owner.kind.as_str(), owner.name.clone()),
        },
        None => ("Pod", name.clone()),
    };
    Identity { namespace: namespace.clone(), name, kind: kind.into() }
}

fn manager(metadata: &Metadata) -> Option<String> {
    let label = |key: &str| metadata.labels.get(key);
    let reconciled = label("addonmanager.kubernetes.io/mode").filter(|mode| *mode == "Reconcile");
    (metadata.controller().map(|owner| format!("{} {}", owner.kind, owner.name)))
        .or(reconciled.map(|_| "the add-on manager".into()))
        .or(label("app.kubernetes.io/managed-by").cloned())
}

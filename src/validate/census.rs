//! Takes a cluster's objects one at a time, keeps a few words about those that matter, and judges them. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::coverage::{self, Daemon, Resident};
use super::{Failure, Problem, Scope, Validation, readiness};
use crate::model::api::{Node, Pod, Workload};
use crate::protection;

/// Nodes must be added before pods.
pub struct Census<'a> {
    scope: &'a Scope,
    nodes: BTreeMap<String, (Node, Vec<Resident>)>,
    daemons: Vec<Daemon>,
    checked: usize,
    failures: Vec<Failure>,
    /// By controller: its failed pod, or none once it is seen to have a live one.
    unreplaced: BTreeMap<String, Option<Failure>>,
    /// The parts of the scope that some pod has matched.
    selector_matched: bool,
    required_matched: BTreeSet<usize>,
    namespaces_seen: BTreeSet<String>,
    classes_seen: BTreeSet<String>,
}

impl<'a> Census<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self {
            scope,
            nodes: BTreeMap::new(),
            daemons: Vec::new(),
            checked: 0,
            failures: Vec::new(),
            unreplaced: BTreeMap::new(),
            selector_matched: false,
            required_matched: BTreeSet::new(),
            namespaces_seen: BTreeSet::new(),
            classes_seen: BTreeSet::new(),
        }
    }

    pub fn add_node(&mut self, mut node: Node) {
        if self.scope.nodes.matches(&node.metadata.labels) {
            (node.status.images, node.metadata.annotations) = Default::default();
            self.nodes.insert(node.metadata.name.clone(), (node, Vec::new()));
        }
    }

    pub fn add_daemon_set(&mut self, mut set: Workload) {
        set.spec.template.metadata.namespace.clone_from(&set.metadata.namespace);
        if set.metadata.deletion_timestamp.is_none() && self.scope.checks(&set.spec.template) {
            self.daemons.push(Daemon::new(set, &self.scope.protect));
        }
    }

    pub fn add_pod(&mut self, pod: &Pod) {
        let node = destination(pod);
        if node.is_some_and(|name| !self.nodes.contains_key(name)) {
            return;
        }
        let ending = pod.status.is_finished() || pod.metadata.deletion_timestamp.is_some();
        if self.scope.covers_namespace(&pod.metadata.namespace) {
            self.note_matches(pod, ending);
        }
        let daemon_set = pod.metadata.controller().filter(|owner| owner.kind == "DaemonSet");
        // Pods out of scope count here too: another CNI's pod may be what serves the node.
        let addon = protection::addon(pod, &self.scope.protect);
        if let Some((_, residents)) = node.and_then(|name| self.nodes.get_mut(name))
            && (daemon_set.is_some() || addon.is_some())
        {
            let problem = ending.then(|| readiness::pod_problem(pod)).flatten();
            residents.push(Resident {
                namespace: pod.metadata.namespace.clone(),
                daemon_set: daemon_set.map(|owner| owner.name.clone()),
                addon,
                gone: problem.map(|problem| format!("{} is {problem}", pod.metadata.name)),
            });
        }
        if self.scope.checks(pod) && pod.status.phase != "Succeeded" && pod.metadata.deletion_timestamp.is_none() {
            self.check(pod, node);
        }
    }

    fn note_matches(&mut self, pod: &Pod, ending: bool) {
        let labels = &pod.metadata.labels;
        self.namespaces_seen.insert(pod.metadata.namespace.clone());
        self.classes_seen.insert(pod.spec.priority_class_name.clone());
        if !ending {
            self.selector_matched |= self.scope.pods.matches(labels);
            let required = self.scope.required.iter().enumerate();
            self.required_matched.extend(required.filter(|(_, selector)| selector.matches(labels)).map(|(at, _)| at));
        }
    }

    fn check(&mut self, pod: &Pod, node: Option<&str>) {
        let failure = readiness::pod_problem(pod).map(|mut reason| {
            if node.and_then(|name| readiness::unready(&self.nodes[name].0)).is_some() {
                reason += "; the node is not ready";
            }
            Failure::new(Problem::NotReady, node, Some((&pod.metadata.namespace, &pod.metadata.name)), reason)
        });
        let controller = pod.metadata.controller().filter(|owner| owner.kind != "Node");
        match controller {
            // A DaemonSet's gaps are found by node, and a Job's failed attempts are history.
            Some(owner) if pod.status.is_finished() && matches!(owner.kind.as_str(), "DaemonSet" | "Job") => {}
            // An evicted pod's object stays long after it has been replaced.
            Some(owner) if pod.status.is_finished() => _ = self.unreplaced.entry(owner.uid.clone()).or_insert(failure),
            _ => {
                self.unreplaced.extend(controller.map(|owner| (owner.uid.clone(), None)));
                self.checked += 1;
                self.failures.extend(failure);
            }
        }
    }

    pub fn judge(mut self) -> Validation {
        let scope = self.scope;
        let unmatched = self.unmatched();
        let mut failures = std::mem::take(&mut self.failures);
        failures.extend(unmatched.into_iter().map(|reason| Failure::new(Problem::NoMatch, None, None, reason)));
        failures.extend(self.unreplaced.into_values().flatten());
        let narrowed = !scope.namespaces.is_empty() || !scope.pods.is_empty();
        coverage::find_companions(&mut self.daemons, self.nodes.values().map(|(node, _)| node));
        for (name, (node, residents)) in &self.nodes {
            failures.extend(coverage::missing(node, &self.daemons, residents));
            let complaint = readiness::network_problem(node).filter(|_| !narrowed);
            failures.extend(complaint.map(|reason| Failure::new(Problem::NodeNetwork, Some(name), None, reason)));
        }
        failures.sort();

        let unused = scope.protect.priority_classes.iter().filter(|class| !self.classes_seen.contains(*class));
        let mut notes: Vec<_> = unused.map(|class| format!("no pod has the priority class {class}")).collect();
        if self.checked == 0 && failures.is_empty() {
            notes.push("no pod in scope is critical; --require checks pods whatever their priority".into());
        }
        Validation { ok: failures.is_empty(), nodes: self.nodes.len(), pods: self.checked, failures, notes }
    }

    /// A mistyped filter must not pass for a healthy cluster.
    fn unmatched(&self) -> Vec<String> {
        let scope = self.scope;
        match (self.nodes.is_empty(), scope.nodes.is_empty()) {
            (true, true) => return vec!["the cluster has no nodes".into()],
            (true, false) => return vec![format!("no node matches {}", scope.nodes)],
            _ => {}
        }
        let empty = scope.namespaces.iter().filter(|n| scope.covers_namespace(n) && !self.namespaces_seen.contains(*n));
        let required = scope.required.iter().enumerate().filter(|(at, _)| !self.required_matched.contains(at));
        let narrowing = (!scope.pods.is_empty() && !self.selector_matched).then_some(&scope.pods);
        let selectors = required.map(|(_, selector)| selector).chain(narrowing);
        let empty = empty.map(|namespace| format!("the namespace {namespace} has no pods"));
        empty.chain(selectors.map(|selector| format!("no live pod matches {selector}"))).collect()
    }
}

/// The pod's node. Until a DaemonSet's pod is scheduled, only its affinity names that.
fn destination(pod: &Pod) -> Option<&str> {
    if !pod.spec.node_name.is_empty() {
        return Some(&pod.spec.node_name);
    }
    pod.metadata.controller().filter(|owner| owner.kind == "DaemonSet")?;
    let term = pod.spec.affinity.node_affinity.required.as_ref()?.node_selector_terms.first()?;
    let field = term.match_fields.iter().find(|field| field.key == "metadata.name" && field.operator == "In")?;
    field.values.first().map(String::as_str)
}

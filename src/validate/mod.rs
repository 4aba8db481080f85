//! Whether every node has its networking pods, and every critical pod is ready.
//!
//! A DaemonSet's own counts are never believed: they leave out the nodes that it cannot run on.

mod census;
mod coverage;
mod readiness;
mod survey;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use census::Census;
pub use survey::{survey, wait};

use crate::config::Protect;
use crate::model::api::Pod;
use crate::model::named_enum;
use crate::model::selector::Selector;
use crate::protection;

/// What to check.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub protect: Protect,
    /// None means all.
    pub namespaces: Vec<String>,
    pub excluded_namespaces: Vec<String>,
    pub pods: Selector,
    pub nodes: Selector,
    /// Each must match a pod, and its pods are checked whatever their priority.
    pub required: Vec<Selector>,
}

impl Scope {
    fn covers_namespace(&self, namespace: &String) -> bool {
        (self.namespaces.is_empty() || self.namespaces.contains(namespace))
            && !self.excluded_namespaces.contains(namespace)
    }

    /// Whether this pod, or the pods made from this template, must be ready.
    fn checks(&self, pod: &Pod) -> bool {
        let labels = &pod.metadata.labels;
        self.covers_namespace(&pod.metadata.namespace)
            && (self.required.iter().any(|selector| selector.matches(labels))
                || (self.pods.matches(labels) && protection::of(pod, &self.protect).is_some()))
    }
}

#[derive(Debug, Serialize)]
pub struct Validation {
    pub ok: bool,
    /// How many were checked.
    pub nodes: usize,
    pub pods: usize,
    pub failures: Vec<Failure>,
    /// What passed only because there was nothing to check.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Failure {
    pub node: Option<String>,
    pub id: Problem,
    /// Of the pod, or of the DaemonSet whose pod is missing.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub reason: String,
}

named_enum! {
    Problem {
        NoMatch = "no-match",
        MissingPod = "missing-pod",
        NotReady = "not-ready",
        NodeNetwork = "node-network",
    }
}

impl Failure {
    fn new(id: Problem, node: Option<&str>, object: Option<(&str, &str)>, reason: String) -> Self {
        let (namespace, name) = object.map(|(namespace, name)| (namespace.to_owned(), name.to_owned())).unzip();
        Self { node: node.map(Into::into), id, namespace, name, reason }
    }
}

//! Pods that have, or claim, a standing that they may not deserve.

use crate::audit::subject::Subject;
use crate::audit::{Finding, Id, Severity};
use crate::config::Protect;
use crate::model::Protection;
use crate::protection::{catalogue, is_trusted};

pub fn system_class(subject: &Subject, settings: &Protect) -> Option<Finding> {
    let namespace = &subject.identity.namespace;
    let of_tenant = !(namespace.is_empty() || is_trusted(namespace, settings) || catalogue::is_home(namespace));
    if !of_tenant || subject.protection != Some(Protection::CriticalPriority) {
        return None;
    }
    // Storage drivers and other node agents have a reason to be critical.
    let severity = if subject.node_access && subject.is("DaemonSet") { Severity::Info } else { Severity::Warning };
    let why = "it has a system priority outside the trusted namespaces, so neither kubelet nor the guard can evict it";
    let fix = "give it an ordinary class and limit the system classes with a ResourceQuota, \
               or add its namespace to protect.trustedNamespaces";
    Some(Finding::new(Id::TenantSystemClass, severity, why, fix))
}

pub fn unverified(subject: &Subject) -> Option<Finding> {
    let why = format!(
        "it is labelled as {} but has neither a trusted namespace nor access to the node, \
         so the guard does not take it for networking",
        subject.unverified?
    );
    let fix = "if the cluster depends on it, add its namespace to protect.trustedNamespaces";
    Some(Finding::new(Id::UnverifiedAddon, Severity::Warning, why, fix))
}

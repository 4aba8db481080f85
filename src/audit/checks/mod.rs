//! The judgements, one file for each way in which a networking pod gets lost.

mod autoscaler;
mod cpu;
mod memory;
mod priority;
mod tenants;
mod tolerations;

use super::subject::Subject;
use super::{Finding, Inventory};

pub fn all(subject: &Subject, inventory: &Inventory) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some((addon, template)) = &subject.networking {
        findings.extend(priority::class(subject, addon, &template.spec));
        findings.extend(priority::mismatch(subject, &template.spec));
        findings.extend(memory::exposure(subject, &template.spec));
        findings.extend(memory::limit(addon, &template.spec));
        findings.extend(memory::kills(&subject.running));
        findings.extend(cpu::request(addon, &template.spec));
        if subject.is("DaemonSet") {
            findings.extend(tolerations::check(addon, &template.spec, &inventory.nodes));
            findings.extend(autoscaler::check(template, &inventory.autoscaler));
        }
    } else {
        findings.extend(tenants::system_class(subject, &inventory.scope.protect));
    }
    findings.extend(tenants::unverified(subject));
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    findings
}

//! Which networking pods are exposed. [`manifests`] and [`live`] fill an [`Inventory`]; [`judge`] does no I/O.

mod checks;
mod finding;
mod inventory;
pub mod live;
pub mod manifests;
pub mod patch;
pub mod promote;
mod subject;

use serde::Serialize;

pub use finding::{Finding, Id, Severity, Waiver};
pub use inventory::{Autoscaler, Inventory, Scope};
pub use subject::Identity;

use crate::protection::Role;

#[derive(Serialize)]
pub struct Report {
    pub workloads: Vec<Verdict>,
    /// What could not be checked or understood.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    #[serde(flatten)]
    pub identity: Identity,
    pub source: Option<String>,
    /// Whether the guard would never touch it.
    pub protected: bool,
    pub protection: Option<String>,
    pub addon: Option<&'static str>,
    pub role: Option<Role>,
    pub priority_class: Option<String>,
    pub kubelet_exempt: bool,
    pub findings: Vec<Finding>,
    pub waived: Vec<Finding>,
    #[serde(skip)]
    patchable: bool,
    #[serde(skip)]
    manager: Option<String>,
}

impl Report {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.workloads.iter().flat_map(|workload| &workload.findings)
    }
}

pub fn judge(inventory: &Inventory, waivers: &[Waiver]) -> Report {
    let mut notes = [&inventory.unjudged[..], &inventory.notes].concat();
    let mut workloads: Vec<_> =
        inventory.subjects.iter().map(|subject| verdict(subject, inventory, waivers, &mut notes)).collect();
    workloads.sort_by(|a, b| a.identity.cmp(&b.identity));
    if workloads.iter().all(|workload| workload.addon.is_none()) {
        notes.push("no networking add-on was found".into());
    }
    Report { workloads, notes }
}

fn verdict(subject: &subject::Subject, inventory: &Inventory, waivers: &[Waiver], notes: &mut Vec<String>) -> Verdict {
    let Identity { namespace, name, .. } = &subject.identity;
    let mut annotated: Vec<Id> = Vec::new();
    for id in &subject.waivers {
        match id.parse() {
            // Or a tenant could hide from the audit.
            Ok(Id::TenantSystemClass) => notes.push(format!("{name}: only --waive can waive {id}")),
            Ok(id) => annotated.push(id),
            Err(error) => notes.push(format!("{name}: {}: {error}", subject::WAIVE_ANNOTATION)),
        }
    }
    let (waived, findings) = checks::all(subject, inventory).into_iter().partition(|finding| {
        annotated.contains(&finding.id) || waivers.iter().any(|waiver| waiver.covers(finding.id, namespace, name))
    });
    let addon = subject.networking.as_ref().map(|(addon, _)| addon);
    Verdict {
        identity: subject.identity.clone(),
        source: subject.source.clone(),
        protected: subject.protection.is_some(),
        protection: subject.protection.as_ref().map(ToString::to_string),
        addon: addon.map(|addon| addon.name),
        role: addon.map(|addon| addon.role),
        priority_class: Some(subject.class.clone()).filter(|class| !class.is_empty()),
        kubelet_exempt: if subject.running.pods > 0 { subject.running.evictable == 0 } else { subject.kubelet_exempt },
        findings,
        waived,
        // A patch must not hand a system class to a tenant's copy of an add-on.
        patchable: subject.patchable && subject.unverified.is_none(),
        manager: subject.manager.clone(),
    }
}

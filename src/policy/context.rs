//! What one step of the policy is allowed to do, and what it has asked for so far.

use serde::{Deserialize, Serialize};

use super::tuning::{ANOTHER_POD_MS, REPEAT_MS};
use crate::config::Config;
use crate::model::{Command, Evidence, Happening, Mode, NodeState, Pod, PodId, Report, Resource, Rung};

pub struct StepContext<'a> {
    pub config: &'a Config,
    pub node: &'a NodeState,
    pub now_ms: i64,
    pub unix_ms: i64,
    pub reported: &'a mut Vec<Reported>,
    pub commands: Vec<Command>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reported {
    at_ms: i64,
    happening: Happening,
    resource: Resource,
    pod: Option<PodId>,
}

impl StepContext<'_> {
    /// Whether the guard only says what it would do.
    pub fn is_dry(&self) -> bool {
        self.config.mode == Mode::Report || self.node.paused
    }

    /// Whether a decision may count on this rung. `report` decides as `enforce` does.
    pub fn counts_on(&self, rung: Rung) -> bool {
        let mode = if self.config.mode == Mode::Report { Mode::Enforce } else { self.config.mode };
        mode.allows(rung) && !self.config.disabled_rungs.contains(&rung) && !self.node.unavailable.contains(&rung)
    }

    pub fn may(&self, rung: Rung) -> bool {
        !self.is_dry() && self.counts_on(rung)
    }

    /// Whether growth can be stopped on the node itself, with no need to wait for a victim.
    pub fn has_brake(&self) -> bool {
        self.counts_on(Rung::Hold) || self.counts_on(Rung::Signal)
    }

    pub fn max_grace_s(&self) -> i64 {
        self.config.timing.max_grace.as_secs().max(1)
    }

    /// Never none at all: the object would vanish while its containers still run.
    pub fn grace_s(&self, pod: &Pod) -> i64 {
        pod.grace_s.clamp(1, self.max_grace_s())
    }

    pub fn report(&mut self, happening: Happening, resource: Resource, pod: Option<&Pod>, message: String) {
        let pod = pod.map(|pod| pod.api.clone());
        let report = Report { unix_ms: self.unix_ms, happening, resource, pod, message, evidence: None };
        self.commands.push(Command::Report(Box::new(report)));
    }

    /// Adds evidence to the report that was just made.
    pub fn attach_evidence(&mut self, evidence: Evidence) {
        if let Some(Command::Report(report)) = self.commands.last_mut() {
            report.evidence = Some(evidence);
        }
    }

    /// Reports a standing condition unless that was done lately, and says whether it did.
    pub fn report_once(
        &mut self,
        happening: Happening,
        resource: Resource,
        pod: Option<&Pod>,
        message: impl FnOnce() -> String,
    ) -> bool {
        let (now_ms, id) = (self.now_ms, pod.map(|pod| pod.id.clone()));
        self.reported.retain(|reported| now_ms - reported.at_ms < REPEAT_MS);
        let mut alike =
            self.reported.iter().filter(|reported| reported.happening == happening && reported.resource == resource);
        if alike.any(|reported| reported.pod == id || now_ms - reported.at_ms < ANOTHER_POD_MS) {
            return false;
        }
        self.reported.push(Reported { at_ms: now_ms, happening: happening.clone(), resource, pod: id });
        self.report(happening, resource, pod, message());
        true
    }
}

//! What one step of the policy is allowed to do, and what it has asked for so far.

use serde::{Deserialize, Serialize};

use super::world::World;
use crate::config::Config;
use crate::model::{Command, Evidence, Happening, Mode, Pod, PodId, Report, Resource, Rung};

/// A standing condition is repeated this seldom.
const REPEAT_MS: i64 = 300_000;
/// The same thing is said about another pod no sooner than this.
const ANOTHER_POD_MS: i64 = 10_000;

pub struct Turn<'a> {
    pub config: &'a Config,
    pub world: &'a World,
    pub now_ms: i64,
    pub unix_ms: i64,
    pub said: &'a mut Vec<Said>,
    pub commands: Vec<Command>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Said {
    at_ms: i64,
    happening: Happening,
    resource: Resource,
    pod: Option<PodId>,
}

impl Turn<'_> {
    /// Whether the guard only says what it would do.
    pub fn is_dry(&self) -> bool {
        self.config.mode == Mode::Report || self.world.paused
    }

    /// Whether a decision may count on this rung. `report` decides as `enforce` does.
    pub fn counts_on(&self, rung: Rung) -> bool {
        let mode = if self.config.mode == Mode::Report { Mode::Enforce } else { self.config.mode };
        mode.allows(rung) && !self.config.disabled_rungs.contains(&rung) && !self.world.unavailable.contains(&rung)
    }

    pub fn may(&self, rung: Rung) -> bool {
        !self.is_dry() && self.counts_on(rung)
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
    pub fn back_up(&mut self, evidence: Evidence) {
        if let Some(Command::Report(report)) = self.commands.last_mut() {
            report.evidence = Some(evidence);
        }
    }

    /// Reports a standing condition unless that was done lately, and says whether it did.
    pub fn mention(
        &mut self,
        happening: Happening,
        resource: Resource,
        pod: Option<&Pod>,
        message: impl FnOnce() -> String,
    ) -> bool {
        let (now_ms, id) = (self.now_ms, pod.map(|pod| pod.id.clone()));
        self.said.retain(|said| now_ms - said.at_ms < REPEAT_MS);
        let mut alike = self.said.iter().filter(|said| said.happening == happening && said.resource == resource);
        if alike.any(|said| said.pod == id || now_ms - said.at_ms < ANOTHER_POD_MS) {
            return false;
        }
        self.said.push(Said { at_ms: now_ms, happening: happening.clone(), resource, pod: id });
        self.report(happening, resource, pod, message());
        true
    }
}

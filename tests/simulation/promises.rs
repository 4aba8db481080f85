//! The promises, checked against what is really so on the node and not against what the policy was told.

use std::collections::{BTreeMap, BTreeSet};

use evictguard::config::Config;
use evictguard::model::{Command, Happening, HoldKind, Mode, PodId, Resource, Rung, Stop};

use super::{Admission, Node};

/// The manual's minute, and a moment for the guard to wake.
pub const LONGEST_HOLD_MS: i64 = 60_500;

#[derive(Default)]
pub struct Watch {
    /// Each hold, and since when.
    held_ms: BTreeMap<(PodId, HoldKind), i64>,
    shielded: bool,
    reserved: bool,
    tainted: bool,
    /// The pods that have been picked or held, which was checked then.
    picked: BTreeSet<PodId>,
    stand_ins: BTreeSet<PodId>,
    /// Each with the first time that it was broken.
    broken: BTreeMap<&'static str, String>,
}

impl Watch {
    pub fn check(&mut self, node: &Node, config: &Config, command: &Command) {
        if let Err(promise) = self.follow(node, config, command) {
            self.broken.entry(promise).or_insert_with(|| format!("{command:?} at {} ms", node.now_ms));
        }
    }

    pub fn check_deadlines(&mut self, now_ms: i64) {
        if let Some((hold, _)) = self.held_ms.iter().find(|(_, since_ms)| now_ms - **since_ms > LONGEST_HOLD_MS) {
            self.broken.entry("every hold has a deadline").or_insert_with(|| format!("{hold:?} at {now_ms} ms"));
        }
    }

    /// The promises that were broken.
    pub fn finish(mut self) -> Vec<String> {
        if self.shielded || self.reserved || self.tainted || !self.held_ms.is_empty() {
            self.broken.insert("everything is undone", format!("{:?}", self.held_ms));
        }
        self.broken.into_iter().map(|(promise, how)| format!("{promise}: {how}")).collect()
    }

    fn follow(&mut self, node: &Node, config: &Config, command: &Command) -> Result<(), &'static str> {
        let (pod, resource) = match command {
            Command::Report(report) => {
                keep(report.happening != Happening::Decided || report.evidence.is_some(), "a decision has evidence")?;
                let picks = matches!(report.happening, Happening::Decided | Happening::WouldAct);
                let Some(pod) = report.pod.as_ref().filter(|_| picks && report.evidence.is_some()) else {
                    return Ok(());
                };
                return self.check_pick(node, config, &pod.uid.as_str().into(), report.resource);
            }
            _ if config.mode == Mode::Report => return Err("report mode changes nothing"),
            Command::Steer(on) => {
                self.tainted = *on;
                return Ok(());
            }
            Command::Evict { pod, resource, .. } => (pod, *resource),
            _ if config.mode == Mode::Evict => return Err("evict mode only evicts"),
            Command::Shield(pods) => {
                self.shielded = !pods.is_empty();
                return Ok(());
            }
            Command::Reserve(wanted) => {
                self.reserved = wanted.is_some();
                return Ok(());
            }
            Command::Release { pod, kind, .. } => {
                return keep(self.held_ms.remove(&(pod.clone(), *kind)).is_some(), "only a hold is released");
            }
            Command::Hold { pod, resource, kind, .. } => {
                keep(self.held_ms.insert((pod.clone(), *kind), node.now_ms).is_none(), "a file is held once")?;
                (pod, *resource)
            }
            Command::Trim { pod, .. } => (pod, Resource::Memory),
            Command::Override { pod, resource, .. } | Command::Signal { pod, resource, .. } => (pod, *resource),
        };
        let tenant = node.tenant(pod);
        keep(tenant.pod.protection.is_none() && !tenant.is_unknown, "a protected or unknown pod is never touched")?;
        let has_grown = tenant.loads.iter().any(|load| load.wanted_ms.is_some());
        let is_refused =
            tenant.admission != Admission::Allowed && node.api.hangs_ms.is_empty() && !tenant.pod.is_daemon();
        let is_barred = tenant.writes_locally() && tenant.pod.idle;
        keep(
            !self.stand_ins.contains(pod)
                || tenant.is_over_request(resource)
                || matches!(command, Command::Evict { .. } | Command::Trim { .. }),
            "a pod within its request is only ever evicted",
        )?;
        match command {
            Command::Hold { kind: HoldKind::PidsMax, .. } | Command::Evict { .. } | Command::Override { .. }
                if is_barred =>
            {
                return Ok(());
            }
            Command::Trim { .. } => return Ok(()),
            Command::Hold { .. } => keep(has_grown, "only a pod that grows is held")?,
            Command::Override { .. } | Command::Signal { .. } if !tenant.life.deleted => {
                keep(has_grown, "only a pod that grows is taken round its budget")?;
                keep(
                    !is_refused || !config.disabled_rungs.contains(&Rung::Override),
                    "only an override beats a refusal",
                )?;
            }
            _ => {}
        }
        keep(
            tenant.pod.restarts || !matches!(command, Command::Signal { stop: Stop::Term, .. }),
            "a Job gets no SIGTERM",
        )?;
        if self.picked.contains(pod) { Ok(()) } else { self.check_pick(node, config, pod, resource) }
    }

    fn check_pick(
        &mut self,
        node: &Node,
        config: &Config,
        pod: &PodId,
        resource: Resource,
    ) -> Result<(), &'static str> {
        self.picked.insert(pod.clone());
        let (tenant, pool) = (node.tenant(pod), node.pool(resource));
        keep(tenant.pod.protection.is_none() && !tenant.is_unknown, "a protected or unknown pod is never picked")?;
        // Figures are a moment old, and a pod may have exited in that moment.
        if !tenant.is_running(node.now_ms) {
            return Ok(());
        }
        let max_margin = (pool.capacity as f64 * config.timing.max_margin_percent / 100.0).ceil() as i64;
        let is_near = node.headroom(pool) <= max_margin + 2 * pool.noise;
        keep(is_near || node.tenants().iter().any(|it| it.life.gone), "nothing is done far from a line")?;
        if node.stands_in(tenant, resource) {
            self.stand_ins.extend((!tenant.is_over_request(resource)).then(|| pod.clone()));
            return Ok(());
        }
        keep(tenant.is_over_request(resource), "a pod within its request goes only in a protected pod's place")?;
        let mut eligible = node.tenants().iter().filter(|it| it.pod.protection.is_none() && !it.is_unknown);
        keep(
            eligible.any(|it| it.load(resource).wanted_ms.is_some()),
            "nothing is done about what no eligible pod causes",
        )
    }
}

fn keep(kept: bool, promise: &'static str) -> Result<(), &'static str> {
    if kept { Ok(()) } else { Err(promise) }
}

//! The promises, checked against what is really so on the node and not against what the policy was told.

use std::collections::BTreeSet;

use evictguard::config::Config;
use evictguard::model::{Command, Happening, Mode, PodId, Stop};

use super::Node;

#[derive(Default)]
pub struct Watch {
    held: BTreeSet<PodId>,
    shielded: bool,
    tainted: bool,
    /// The pods that have been picked or held, which was checked then.
    picked: BTreeSet<PodId>,
}

impl Watch {
    /// The promise that this command breaks, if any.
    pub fn check(&mut self, node: &Node, config: &Config, command: &Command) -> Option<&'static str> {
        let target = match command {
            Command::Report(report) => {
                let decided =
                    matches!(report.happening, Happening::Decided | Happening::WouldAct) && report.evidence.is_some();
                if report.happening == Happening::Decided && !decided {
                    return Some("a decision comes with its evidence");
                }
                let pod = report.pod.as_ref().filter(|_| decided)?;
                return self.check_pick(node, config, &pod.uid.as_str().into());
            }
            _ if config.mode == Mode::Report => return Some("report mode changes nothing"),
            Command::Steer(on) => return Self::set(&mut self.tainted, *on),
            Command::Evict { pod, .. } => pod,
            _ if config.mode == Mode::Evict => return Some("evict mode only evicts"),
            Command::Shield(pods) => return Self::set(&mut self.shielded, !pods.is_empty()),
            Command::Release { pod, .. } => return (!self.held.remove(pod)).then_some("only a hold is released"),
            Command::Hold { pod, .. } => {
                self.held.insert(pod.clone());
                pod
            }
            Command::Trim { pod, .. } | Command::Override { pod, .. } | Command::Signal { pod, .. } => pod,
        };
        let tenant = node.tenants.iter().find(|tenant| tenant.pod.id == *target)?;
        match command {
            _ if tenant.pod.protection.is_some() || tenant.unknown => {
                Some("a protected or unknown pod is never touched")
            }
            Command::Trim { .. } => None,
            Command::Override { .. } | Command::Signal { .. } if tenant.grew_ms.is_none() && !tenant.deleted => {
                Some("only a pod that grows is taken round its budget")
            }
            Command::Signal { stop: Stop::Term, .. } if !tenant.pod.restarts => Some("a Job gets no SIGTERM"),
            _ if self.picked.contains(target) => None,
            _ => self.check_pick(node, config, target),
        }
    }

    fn set(flag: &mut bool, on: bool) -> Option<&'static str> {
        *flag = on;
        None
    }

    fn check_pick(&mut self, node: &Node, config: &Config, pod: &PodId) -> Option<&'static str> {
        self.picked.insert(pod.clone());
        let max_margin = (node.capacity as f64 * config.timing.max_margin_percent / 100.0).ceil() as i64;
        let tenant = node.tenants.iter().find(|tenant| tenant.pod.id == *pod)?;
        // Figures are a moment old, and a pod may have exited in that moment.
        let peak = if tenant.gone || tenant.load.from_ms > node.now_ms && tenant.grew_ms.is_some() {
            i64::MAX
        } else {
            tenant.real() + tenant.cached()
        };
        let eligible = |it: &&super::Tenant| it.pod.protection.is_none() && !it.unknown;
        let no_pod_grew = node.tenants.iter().filter(eligible).all(|it| it.grew_ms.is_none());
        if !eligible(&tenant) {
            Some("a protected or unknown pod is never picked")
        } else if peak <= tenant.pod.requests.of(node.resource) {
            Some("a pod within its request is never picked")
        } else if peak != i64::MAX
            && node.headroom() > max_margin + 2 * node.noise
            && !node.tenants.iter().any(|it| it.gone)
        {
            Some("nothing is done far from a line")
        } else {
            no_pod_grew.then_some("nothing is done about growth that no eligible pod causes")
        }
    }

    pub fn leftovers(&self) -> Option<&'static str> {
        (self.shielded || self.tainted || !self.held.is_empty()).then_some("everything is undone")
    }
}

//! Looking after protected pods: their shield against the kernel, their reserve, and their own memory limits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::context::StepContext;
use super::tuning::{NEAR_OWN_LIMIT_PERCENT, PEAK_MS, UNSHIELDED_MS};
use crate::model::text::bytes;
use crate::model::{Command, Happening, NodeState, Pod, PodId, Protection, ReserveBudget, Resource, Rung};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProtectedPods {
    shielded: Vec<PodId>,
    reserved: Option<(Vec<PodId>, ReserveBudget)>,
    blamed_ms: BTreeMap<PodId, i64>,
    oom_kills: BTreeMap<PodId, i64>,
    /// Each pod's workload and its memory at the last reading.
    sizes: BTreeMap<PodId, (String, i64)>,
    /// What each workload used before it restarted, and when that was.
    before_restart: BTreeMap<String, (i64, i64)>,
}

impl ProtectedPods {
    /// Whether the pod is only getting back to the size that it had before a restart, give or take `slack_bytes`.
    pub fn is_restarting(&self, node: &NodeState, pod: &Pod, slack_bytes: i64) -> bool {
        let sizes = node.memory(&pod.id).zip(self.before_restart.get(pod.workload()));
        sizes.is_some_and(|(memory, (before_bytes, _))| memory.working_set <= before_bytes + slack_bytes)
    }

    pub fn blame(&mut self, pod: &PodId, now_ms: i64) {
        self.blamed_ms.insert(pod.clone(), now_ms);
    }

    /// `refresh` renews the shield, which a container loses when it restarts.
    pub fn shield(&mut self, context: &mut StepContext, refresh: bool) {
        self.blamed_ms.retain(|_, blamed_ms| context.now_ms - *blamed_ms < UNSHIELDED_MS);
        let allowed = context.may(Rung::Shield);
        let wanted = unblamed(context.node, &self.blamed_ms).filter(|_| allowed).map(|pod| &pod.id);
        if wanted.clone().ne(&self.shielded) || (refresh && allowed) {
            self.shielded = wanted.cloned().collect();
            context.commands.push(Command::Shield(self.shielded.clone()));
        }
    }

    /// The same for the reserve. The guard's own memory is locked, and needs none.
    pub fn reserve(&mut self, context: &mut StepContext, budget: Option<ReserveBudget>, refresh: bool) {
        let pods = unblamed(context.node, &self.blamed_ms).filter(|pod| pod.protection != Some(Protection::Guard));
        let budget = budget.filter(|_| context.may(Rung::Reserve));
        let wanted = budget.map(|budget| (pods.map(|pod| pod.id.clone()).collect(), budget));
        if wanted != self.reserved || (refresh && wanted.is_some()) {
            self.reserved.clone_from(&wanted);
            context.commands.push(Command::Reserve(wanted));
        }
    }

    /// A pod that has lost half its memory, or has gone, has restarted. The size of one that leaked is no measure.
    pub fn note_restarts(&mut self, node: &NodeState, now_ms: i64) {
        let size = |id: &PodId| node.census.get(id).map_or(Some(0), |usage| Some(usage.memory?.working_set));
        self.before_restart.retain(|_, (_, at_ms)| now_ms - *at_ms < PEAK_MS);
        for (id, (workload, before_bytes)) in std::mem::take(&mut self.sizes) {
            if size(&id).is_some_and(|bytes| bytes < before_bytes / 2) && !self.blamed_ms.contains_key(&id) {
                self.before_restart.entry(workload).or_insert((before_bytes, now_ms));
            }
        }
        let pods = node.pods.values().filter(|pod| pod.protection.is_some());
        self.sizes = pods.filter_map(|pod| Some((pod.id.clone(), (pod.workload().into(), size(&pod.id)?)))).collect();
    }

    pub fn check_limits(&mut self, context: &mut StepContext) {
        let node = context.node;
        let earlier = std::mem::take(&mut self.oom_kills);
        for pod in node.pods.values().filter(|pod| pod.protection.is_some()) {
            let Some(memory) = node.memory(&pod.id) else { continue };
            self.oom_kills.insert(pod.id.clone(), memory.oom_kills);
            let Some(limited) = memory.limited else { continue };
            let advice = format!(
                "its memory limit of {}. Raise the limit: evicting other pods would not help.",
                bytes(limited.limit)
            );
            if memory.oom_kills > earlier.get(&pod.id).copied().unwrap_or(0) {
                let message =
                    format!("The kernel killed a process of protected pod {}, which runs under {advice}", pod.api);
                context.report(Happening::OwnLimit, Resource::Memory, Some(pod), message);
            } else if limited.used >= limited.limit / 100 * NEAR_OWN_LIMIT_PERCENT {
                let message =
                    || format!("Protected pod {} uses {} and is close to {advice}", pod.api, bytes(limited.used));
                context.report_once(Happening::OwnLimit, Resource::Memory, Some(pod), message);
            }
        }
    }
}

fn unblamed<'a>(node: &'a NodeState, blamed_ms: &'a BTreeMap<PodId, i64>) -> impl Iterator<Item = &'a Pod> + Clone {
    node.pods.values().map(|pod| &**pod).filter(|pod| pod.protection.is_some() && !blamed_ms.contains_key(&pod.id))
}

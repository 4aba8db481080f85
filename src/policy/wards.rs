//! Looking after protected pods: their shield against the kernel, and their own memory limits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::turn::Turn;
use crate::model::text::bytes;
use crate::model::{Command, Happening, PodId, Resource, Rung};

/// A protected pod that caused a shortage of memory stays open to the kernel for this long.
const UNSHIELDED_MS: i64 = 600_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wards {
    shielded: Vec<PodId>,
    blamed_ms: BTreeMap<PodId, i64>,
    oom_kills: BTreeMap<PodId, i64>,
}

impl Wards {
    pub fn blame(&mut self, pod: &PodId, now_ms: i64) {
        self.blamed_ms.insert(pod.clone(), now_ms);
    }

    /// `refresh` renews the shield, which a container loses when it restarts.
    pub fn shield(&mut self, turn: &mut Turn, refresh: bool) {
        self.blamed_ms.retain(|_, blamed_ms| turn.now_ms - *blamed_ms < UNSHIELDED_MS);
        let allowed = turn.may(Rung::Shield);
        let pods = turn.world.pods.values().filter(|pod| allowed && pod.protection.is_some());
        let wanted = pods.map(|pod| &pod.id).filter(|id| !self.blamed_ms.contains_key(*id));
        if wanted.clone().ne(&self.shielded) || (refresh && allowed) {
            self.shielded = wanted.cloned().collect();
            turn.commands.push(Command::Shield(self.shielded.clone()));
        }
    }

    pub fn check_limits(&mut self, turn: &mut Turn) {
        let world = turn.world;
        let earlier = std::mem::take(&mut self.oom_kills);
        for pod in world.pods.values().filter(|pod| pod.protection.is_some()) {
            let Some(memory) = world.memory(&pod.id) else { continue };
            self.oom_kills.insert(pod.id.clone(), memory.oom_kills);
            let Some(limited) = memory.limited else { continue };
            let advice = format!(
                "its memory limit of {}. Raise the limit: evicting other pods would not help.",
                bytes(limited.limit)
            );
            if memory.oom_kills > earlier.get(&pod.id).copied().unwrap_or(0) {
                let message =
                    format!("The kernel killed a process of protected pod {}, which runs under {advice}", pod.api);
                turn.report(Happening::OwnLimit, Resource::Memory, Some(pod), message);
            } else if limited.used >= limited.limit / 10 * 9 {
                let message =
                    || format!("Protected pod {} uses {} and is close to {advice}", pod.api, bytes(limited.used));
                turn.mention(Happening::OwnLimit, Resource::Memory, Some(pod), message);
            }
        }
    }
}

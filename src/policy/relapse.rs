//! Pods that were killed in place because the API server was away. One that keeps relapsing is evicted when the
//! server returns; one that has recovered stays.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::context::StepContext;
use super::tuning::{RELAPSE_RETRY_MS, VICTIM_WINDOW_MS};
use crate::model::{Command, Happening, Outcome, PodId, Resource, Rung, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Relapses(BTreeMap<PodId, Killed>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Killed {
    resource: Resource,
    last_ms: i64,
    /// Until it has outlasted twice the time between its last two kills, it counts as crash-looping.
    looping_until_ms: i64,
    /// When to ask the API server next. `None` while a request is out, and after a final answer.
    ask_ms: Option<i64>,
}

/// Spreads the requests of a cluster's nodes when the server returns, with no randomness to break a replay.
fn jitter_ms(pod: &PodId) -> i64 {
    pod.bytes().fold(0, |sum, byte| (sum * 31 + i64::from(byte)) % RELAPSE_RETRY_MS)
}

impl Relapses {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count_kill(&mut self, pod: &PodId, resource: Resource, now_ms: i64) {
        let looping_until_ms = self.0.get(pod).map_or(0, |earlier| now_ms + 2 * (now_ms - earlier.last_ms));
        self.0.insert(
            pod.clone(),
            Killed { resource, last_ms: now_ms, looping_until_ms, ask_ms: Some(now_ms + RELAPSE_RETRY_MS) },
        );
    }

    pub fn on_outcome(&mut self, context: &mut StepContext, outcome: &Outcome) {
        let Some(killed) = self.0.get_mut(&outcome.pod).filter(|killed| killed.ask_ms.is_none()) else { return };
        match outcome.verdict {
            Verdict::Unanswered | Verdict::Failed => {
                killed.ask_ms = Some(context.now_ms + RELAPSE_RETRY_MS + jitter_ms(&outcome.pod))
            }
            Verdict::Done => {
                if let Some(pod) = context.node.pods.get(&outcome.pod) {
                    let message = format!(
                        "Evicted {}: it kept running the node out of {} while the API server was away.",
                        pod.api, killed.resource
                    );
                    context.report(Happening::Escalated, killed.resource, Some(pod), message);
                }
            }
            Verdict::Refused | Verdict::Forbidden | Verdict::Gone => {}
        }
    }

    /// `busy` tells the pods that an action is dealing with.
    pub fn follow_up(&mut self, context: &mut StepContext, busy: impl Fn(&PodId) -> bool) {
        let (node, now_ms) = (context.node, context.now_ms);
        self.0.retain(|id, killed| now_ms - killed.last_ms < VICTIM_WINDOW_MS && node.pods.contains_key(id));
        for (id, killed) in &mut self.0 {
            let pod = &node.pods[id];
            let wanted =
                now_ms < killed.looping_until_ms && pod.protection.is_none() && pod.deleted_by_unix_ms.is_none();
            if wanted && killed.ask_ms.is_some_and(|ask_ms| ask_ms <= now_ms) && !busy(id) && context.may(Rung::Evict) {
                killed.ask_ms = None;
                let grace_s = context.grace_s(pod);
                context.commands.push(Command::Evict { pod: id.clone(), resource: killed.resource, grace_s });
            }
        }
    }
}

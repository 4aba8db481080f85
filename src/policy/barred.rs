//! A writer's files on a local volume stay when it has gone, so every return would bring the disk nearer its threshold.
//! Its replacements are therefore kept from starting until there is room again.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::context::StepContext;
use super::holds::{Hold, HoldSet};
use super::selection::{EvictionFailure, Failures};
use super::thresholds::SignalState;
use super::tuning::{LOCAL_RETURN_PPM, LONGEST_BACK_OFF_MS, RETRY_MS};
use crate::model::{Command, Happening, HoldKind, NodeState, Pod, PodId, PodRef, Rung, Signal};

/// A workload that was stopped for what it wrote to a local volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalWriter {
    pub pod: PodRef,
    pub signal: Signal,
    /// The UIDs of its pods that were on the node then. They are judged by what they do.
    pub replicas: BTreeSet<String>,
}

pub type LocalWriters = BTreeMap<String, LocalWriter>;

/// Each replacement, and when to ask for its eviction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Barred(BTreeMap<PodId, i64>);

impl LocalWriter {
    /// A signal that has not been read yet has not recovered.
    fn may_return(&self, signals: &BTreeMap<Signal, SignalState>) -> bool {
        signals.get(&self.signal).is_some_and(|state| {
            state.thresholds.first().is_none_or(|threshold| state.headroom(threshold) >= state.share(LOCAL_RETURN_PPM))
        })
    }

    pub fn problem(&self) -> String {
        format!(
            "{} filled a local volume and was stopped, but its files stay. Delete some, until {} is {}% above its threshold",
            self.pod,
            self.signal,
            LOCAL_RETURN_PPM / 10_000
        )
    }
}

impl Barred {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a replacement's cgroup has yet to be seen. Its containers start within a second of that.
    pub fn awaits_cgroup(&self, node: &NodeState) -> bool {
        self.0.keys().any(|pod| node.is_staying(pod) && !node.census.contains_key(pod))
    }

    /// A pod that may have no new tasks cannot start a container. Each is evicted before its hold runs out.
    /// Returns the holds, and whether it has asked for an eviction.
    pub fn follow_up(
        &mut self,
        context: &mut StepContext,
        writers: &mut LocalWriters,
        signals: &BTreeMap<Signal, SignalState>,
        failures: &Failures,
    ) -> (HoldSet, bool) {
        let (node, now_ms) = (context.node, context.now_ms);
        writers.retain(|_, writer| !writer.may_return(signals));
        let is_possible = !writers.is_empty() && context.may(Rung::Hold) && context.may(Rung::Evict);
        let writer_of = |pod: &Pod| {
            writers.get(pod.workload()).filter(|it| pod.protection.is_none() && !it.replicas.contains(&pod.api.uid))
        };
        let (earlier, mut holds, mut has_asked) = (std::mem::take(&mut self.0), HoldSet::new(), false);
        for (pod, writer) in node.pods.values().take_while(|_| is_possible).filter_map(|it| Some((it, writer_of(it)?)))
        {
            // One that is running already got there first.
            let Some(mut evict_ms) = earlier.get(&pod.id).copied().or(pod.idle.then_some(now_ms + LONGEST_BACK_OFF_MS))
            else {
                continue;
            };
            let resource = writer.signal.resource();
            if !earlier.contains_key(&pod.id) {
                let message = format!("Keeping {} from starting: {}.", pod.api, writer.problem());
                context.report(Happening::Escalated, resource, Some(pod), message);
            }
            if now_ms >= evict_ms && node.is_staying(&pod.id) {
                let is_refused = failures.of(&pod.id, now_ms) == Some(EvictionFailure::Refused);
                let (pod, grace_s) = (pod.id.clone(), 1);
                context.commands.push(if is_refused && context.may(Rung::Override) {
                    Command::Override { pod, resource, grace_s, reason: format!("{}.", writer.problem()) }
                } else {
                    Command::Evict { pod, resource, grace_s }
                });
                (evict_ms, has_asked) = (now_ms + 2 * RETRY_MS, true);
            }
            if node.census.contains_key(&pod.id) {
                holds.insert(
                    pod.id.clone(),
                    [(HoldKind::PidsMax, Hold { resource, growth: None, high_bytes: None })].into(),
                );
            }
            self.0.insert(pod.id.clone(), evict_ms);
        }
        (holds, has_asked)
    }
}

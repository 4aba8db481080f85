//! Dropping page cache, and the kernel's cache of names and inodes, when only kubelet's figure is short.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::attribution::{Attribution, Cause};
use super::context::StepContext;
use super::thresholds::{Breach, Nearness, SignalState};
use super::tuning::{TRIM_FRUITLESS, TRIM_LEAST_STEPS, TRIM_MS, TRIM_PATIENCE_MS, TRIM_REST_MS, WATCH_PPM};
use crate::model::{Command, Happening, MemoryUsage, Outcome, Pod, PodId, Resource, Rung, Signal, Verdict, text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trims(BTreeMap<PodId, Trim>);

/// A pod's latest trim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Trim {
    at_ms: i64,
    before: MemoryUsage,
    wanted_bytes: i64,
    ended_ms: Option<i64>,
    /// How many trims in a row have left its cache no smaller.
    fruitless: u32,
    failed: bool,
}

impl Trim {
    /// The pod needs the cache, since it read it back; or the kernel took other memory in its place.
    fn did_harm(&self, now: &MemoryUsage) -> bool {
        now.refaulted - self.before.refaulted > self.wanted_bytes / 2
            || now.swap - self.before.swap > self.wanted_bytes / 8
    }
}

impl Trims {
    pub fn on_outcome(&mut self, outcome: &Outcome, now_ms: i64) {
        if let Some(trim) = self.0.get_mut(&outcome.pod) {
            (trim.ended_ms, trim.failed) = (Some(now_ms), outcome.verdict != Verdict::Done);
        }
    }

    /// Whether trimming deals with this breach for now. It does when only kubelet's figure is short.
    pub fn deal_with(
        &mut self,
        context: &mut StepContext,
        signals: &BTreeMap<Signal, SignalState>,
        breach: &Breach,
        attribution: &Attribution,
    ) -> bool {
        let memory_is_ample = signals.get(&Signal::RealMemory).is_some_and(|real| {
            let is_far = |floor| real.headroom(floor) > 2 * real.share(WATCH_PPM);
            real.is_fresh(context.now_ms) && real.thresholds.iter().all(is_far)
        });
        // A burst leaves no time for one. A soft threshold may well be left again.
        let is_time = match attribution.cause {
            _ if breach.is_soft() => breach.nearness == Nearness::Due,
            Cause::Pods => breach.left_ms() > TRIM_MS,
            _ => true,
        };
        matches!(breach.signal(), Signal::Memory | Signal::AllocatableMemory)
            && matches!(attribution.cause, Cause::Pods | Cause::Cache | Cause::Nobody)
            && memory_is_ample
            && is_time
            && context.counts_on(Rung::Trim)
            && (self.is_busy(context) || self.start(context, breach))
    }

    /// Whether a trim is under way, or has not been measured yet.
    fn is_busy(&self, context: &StepContext) -> bool {
        let unmeasured = |trim: &Trim| trim.ended_ms.is_none_or(|ended_ms| context.node.census_ms <= Some(ended_ms));
        self.0.values().any(|trim| context.now_ms - trim.at_ms < TRIM_PATIENCE_MS && unmeasured(trim))
    }

    /// Trims the best pod, and says whether there was one.
    fn start(&mut self, context: &mut StepContext, breach: &Breach) -> bool {
        let state = breach.state;
        let (node, now_ms) = (context.node, context.now_ms);
        self.0.retain(|_, trim| now_ms - trim.at_ms < TRIM_REST_MS);
        let spent = |pod: &Pod, memory| {
            self.0.get(&pod.id).is_some_and(|it| it.failed || it.fruitless >= TRIM_FRUITLESS || it.did_harm(memory))
        };
        let pods = node.pods.values().filter(|pod| pod.protection.is_none());
        let pods: Vec<_> = pods.filter_map(|pod| Some((pod, node.memory(&pod.id)?))).collect();
        let over_request = |pod: &Pod, memory: &MemoryUsage| memory.working_set > pod.requests.memory_bytes;
        let cache = |memory: &MemoryUsage| counted_cache(state.signal, memory);
        let best = (pods.iter())
            .filter(|(pod, memory)| cache(memory) >= TRIM_LEAST_STEPS * state.step() && !spent(pod, memory))
            .max_by_key(|(pod, memory)| (over_request(pod, memory), cache(memory)))
            .filter(|(pod, memory)| over_request(pod, memory) || node.protected_is_next(state.signal));
        let Some(&(pod, memory)) = best else { return false };

        // Enough to take the signal well out of the range in which it is watched.
        let wanted_bytes = (2 * state.share(WATCH_PPM) - breach.headroom()).min(cache(&memory));
        let message = |verb: &str| {
            let (amount, left) = (text::bytes(wanted_bytes), text::bytes(state.reading.available));
            let kind =
                if 2 * memory.active_cache >= cache(&memory) { "page cache" } else { "cached file names and inodes" };
            format!(
                "{verb} {amount} of {kind} from {}: {} is down to {left}, but memory is not short.",
                pod.api, state.signal
            )
        };
        if context.is_dry() {
            context.report_once(Happening::WouldAct, Resource::Memory, Some(pod), || message("Would trim"));
            return true;
        }
        context.report_once(Happening::Trimmed, Resource::Memory, Some(pod), || message("Trimming"));
        let last = self
            .0
            .get(&pod.id)
            .filter(|last| now_ms - last.at_ms < TRIM_PATIENCE_MS && cache(&memory) >= cache(&last.before));
        let fruitless = last.map_or(0, |last| last.fruitless + 1);
        self.0.insert(
            pod.id.clone(),
            Trim { at_ms: now_ms, before: memory, wanted_bytes, ended_ms: None, fruitless, failed: false },
        );
        // The kernel drops inactive pages first, and those gain nothing.
        context.commands.push(Command::Trim { pod: pod.id.clone(), bytes: wanted_bytes + memory.inactive_cache });
        true
    }
}

/// What a trim can take off a signal. Kubelet counts the kernel's memory for the pods, but not for the node.
fn counted_cache(signal: Signal, memory: &MemoryUsage) -> i64 {
    if signal == Signal::AllocatableMemory { memory.working_set - memory.resident } else { memory.active_cache }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::model::*;
    use crate::policy::State;
    use crate::policy::testing::{CAPACITY, MIB, config, pod, protected};

    #[test]
    fn reclaimable_slab_is_trimmed_and_is_no_reason_to_evict() {
        let line = Line {
            signal: Signal::AllocatableMemory,
            kind: LineKind::Hard,
            level: Amount::Absolute(CAPACITY - 1_000 * MIB),
            grace_ms: 0,
            minimum_reclaim: None,
            source: "test".into(),
        };
        let pods = vec![Arc::new(pod("probe", 1_000, 0)), Arc::new(protected("cni"))];
        let (mut state, mut news) = (State::default(), vec![News::Pods(pods), News::KubeletLines(vec![line])]);
        let (mut slab_bytes, mut trims) = (0, 0);
        for at_ms in (0..300_000).step_by(100) {
            slab_bytes += MIB;
            let usage = |slab_bytes| {
                let memory =
                    Some(MemoryUsage { working_set: MIB + slab_bytes, resident: MIB, ..MemoryUsage::default() });
                CgroupUsage { memory, ..CgroupUsage::default() }
            };
            let reading = |used| Reading { at_ms, available: CAPACITY - used, capacity: CAPACITY };
            let snapshot = Snapshot {
                at_ms,
                readings: [(Signal::AllocatableMemory, reading(slab_bytes)), (Signal::RealMemory, reading(0))].into(),
                census: Some(Arc::new([("probe".into(), usage(slab_bytes)), ("cni".into(), usage(0))].into())),
                news: std::mem::take(&mut news),
                ..Snapshot::default()
            };
            for command in state.step(&config(Mode::Enforce), &snapshot) {
                assert!(!matches!(command, Command::Evict { .. }) && slab_bytes < 1_000 * MIB);
                if let Command::Trim { pod, bytes } = command {
                    (slab_bytes, trims) = (slab_bytes - bytes, trims + 1);
                    let (rung, resource, verdict) = (Rung::Trim, Resource::Memory, Verdict::Done);
                    news.push(News::Outcome(Outcome { rung, pod, resource, verdict, detail: String::new() }));
                }
            }
        }
        assert!(trims >= 3);
    }
}

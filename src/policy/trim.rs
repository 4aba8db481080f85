//! Dropping page cache when only kubelet's figure is short.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::gauge::Gauge;
use super::turn::Turn;
use crate::model::{Command, Happening, MemoryUsage, Outcome, Pod, PodId, Resource, Verdict, text};

/// A trim that has not ended by now is no longer waited for.
const PATIENCE_MS: i64 = 3_000;
/// A pod whose trim did no good is left alone for this long.
const REST_MS: i64 = 60_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trims(BTreeMap<PodId, Trim>);

/// A pod's latest trim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Trim {
    at_ms: i64,
    before: MemoryUsage,
    wanted_bytes: i64,
    ended_ms: Option<i64>,
    /// How many trims in a row have left its active cache no smaller.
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
    pub fn hear(&mut self, outcome: &Outcome, now_ms: i64) {
        if let Some(trim) = self.0.get_mut(&outcome.pod) {
            (trim.ended_ms, trim.failed) = (Some(now_ms), outcome.verdict != Verdict::Done);
        }
    }

    /// Whether a trim is under way, or has not been measured yet.
    pub fn is_busy(&self, turn: &Turn) -> bool {
        let unmeasured = |trim: &Trim| trim.ended_ms.is_none_or(|ended_ms| turn.world.census_ms <= Some(ended_ms));
        self.0.values().any(|trim| turn.now_ms - trim.at_ms < PATIENCE_MS && unmeasured(trim))
    }

    /// Trims the best pod, and says whether there was one.
    pub fn start(&mut self, turn: &mut Turn, gauge: &Gauge, headroom: i64) -> bool {
        let (world, now_ms) = (turn.world, turn.now_ms);
        self.0.retain(|_, trim| now_ms - trim.at_ms < REST_MS);
        let spent = |pod: &Pod, memory| {
            self.0.get(&pod.id).is_some_and(|it| it.failed || it.fruitless >= 3 || it.did_harm(memory))
        };
        let pods = world.pods.values().filter(|pod| pod.protection.is_none());
        let pods: Vec<_> = pods.filter_map(|pod| Some((pod, world.memory(&pod.id)?))).collect();
        let over_request = |pod: &Pod, memory: &MemoryUsage| memory.working_set > pod.requests.memory_bytes;
        let best = (pods.iter())
            .filter(|(pod, memory)| memory.active_cache >= 4 * gauge.step() && !spent(pod, memory))
            .max_by_key(|(pod, memory)| (over_request(pod, memory), memory.active_cache))
            .filter(|(pod, memory)| over_request(pod, memory) || world.protected_is_next(gauge.signal));
        let Some(&(pod, memory)) = best else { return false };

        let wanted_bytes =
            (2 * gauge.max_margin(turn.config).max(4 * gauge.step()) - headroom).min(memory.active_cache);
        let message = |verb: &str| {
            let (cache, left) = (text::bytes(wanted_bytes), text::bytes(gauge.reading.available));
            format!(
                "{verb} {cache} of page cache from {}: {} is down to {left}, but memory is not short.",
                pod.api, gauge.signal
            )
        };
        if turn.is_dry() {
            turn.mention(Happening::WouldAct, Resource::Memory, Some(pod), || message("Would trim"));
            return true;
        }
        turn.mention(Happening::Trimmed, Resource::Memory, Some(pod), || message("Trimming"));
        let last = self
            .0
            .get(&pod.id)
            .filter(|last| now_ms - last.at_ms < PATIENCE_MS && memory.active_cache >= last.before.active_cache);
        let fruitless = last.map_or(0, |last| last.fruitless + 1);
        self.0.insert(
            pod.id.clone(),
            Trim { at_ms: now_ms, before: memory, wanted_bytes, ended_ms: None, fruitless, failed: false },
        );
        // The kernel drops inactive pages first, and those gain nothing.
        turn.commands.push(Command::Trim { pod: pod.id.clone(), bytes: wanted_bytes + memory.inactive_cache });
        true
    }
}

//! What gives way by itself before a threshold matters: ZFS's cache, swap, and images that kubelet will delete.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::SignalState;
use super::trend::Trend;
use crate::model::{DiskLayout, LineKind, NodeState, Signal, Strain};
use crate::policy::scale;
use crate::policy::tuning::*;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Credits {
    shrinkable_bytes: i64,
    swap_free_bytes: i64,
    swap_free: Trend,
    /// The counters as they stood a moment ago.
    counters: Option<(i64, Strain)>,
    /// Tasks wait for memory, or the cache that is dropped is read straight back.
    pub thrashing: bool,
    /// Spare images that kubelet has shown it will not delete.
    kept_images: BTreeSet<String>,
}

impl Credits {
    pub fn record(&mut self, at_ms: i64, strain: Strain, memory_step: i64) {
        (self.shrinkable_bytes, self.swap_free_bytes) = (strain.shrinkable_bytes, strain.swap_free_bytes);
        self.swap_free.record(at_ms, strain.swap_free_bytes);
        if (strain.stalled_us.is_none() && strain.refaulted_bytes.is_none()) || !self.wants_counters(at_ms) {
            return;
        }
        if let Some((then_ms, then)) = self.counters {
            let per_s = |now: Option<i64>, then| {
                now.zip(then).map_or(0, |(a, b): (_, i64)| scale(a - b, 1_000, at_ms - then_ms))
            };
            self.thrashing = per_s(strain.stalled_us, then.stalled_us) >= THRASHING_STALL_US_PER_S
                || per_s(strain.refaulted_bytes, then.refaulted_bytes) / THRASHING_REFAULT_STEPS_PER_S >= memory_step;
        }
        self.counters = Some((at_ms, strain));
    }

    pub fn wants_counters(&self, now_ms: i64) -> bool {
        self.counters.is_none_or(|(then_ms, _)| now_ms - then_ms >= STRAIN_EVERY_MS)
    }

    pub fn apply(&mut self, state: &mut SignalState, node: &NodeState) {
        let holds_images = state.signal == Signal::ImagefsBytes
            || (state.signal == Signal::NodefsBytes && node.layout() == DiskLayout::Single);
        let worthwhile = scale(state.falling_per_s(), WORTHWHILE_MS, 1_000);
        for threshold in &mut state.thresholds {
            threshold.credit = if state.signal == Signal::RealMemory {
                // However much might give way, the signal is due again at the floor's limit.
                self.yielding_memory().min(threshold.level - threshold.limit()).max(0)
            } else if holds_images && threshold.kind != LineKind::Floor {
                let crossed_for_ms = threshold.crossed_ms.map_or(0, |ms| state.reading.at_ms - ms);
                self.kept_images.retain(|name| node.spare_images.contains_key(name));
                if threshold.kind == LineKind::Hard && crossed_for_ms > IMAGE_CLEANUP_MS {
                    self.kept_images.extend(node.spare_images.keys().cloned());
                }
                let deletable = node.spare_images.iter().filter(|(name, _)| !self.kept_images.contains(*name));
                let bytes = deletable.map(|(_, bytes)| bytes).sum::<i64>() - threshold.minimum_reclaim;
                if bytes > worthwhile { bytes } else { 0 }
            } else {
                0
            };
        }
    }

    fn yielding_memory(&self) -> i64 {
        if self.thrashing {
            return 0;
        }
        let trusted_swap_bytes = scale(self.swap_free.fall_within(SWAP_WINDOW_MS), SWAP_TRUSTED_TIMES, 1);
        self.shrinkable_bytes + self.swap_free_bytes.min(trusted_swap_bytes)
    }
}

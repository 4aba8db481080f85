//! What gives way by itself before a line matters: ZFS's cache, swap, and images that kubelet will delete.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::gauge::Gauge;
use super::trend::{Trend, scale};
use crate::config::Config;
use crate::model::{DiskLayout, LineKind, Signal, Strain};

/// Kubelet looks every 10 s. Images that have outlasted a crossed line by this long are ones that it keeps.
const IMAGE_CLEANUP_MS: i64 = 25_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reserves {
    shrinkable_bytes: i64,
    swap_free_bytes: i64,
    swap_free: Trend,
    /// The counters as they stood at least half a second ago.
    counters: Option<(i64, Strain)>,
    /// Tasks wait for memory, or the cache that is dropped is read straight back.
    pub thrashing: bool,
    spare_images: BTreeMap<String, i64>,
    kept_images: BTreeSet<String>,
}

impl Reserves {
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
            self.thrashing = per_s(strain.stalled_us, then.stalled_us) >= 100_000
                || per_s(strain.refaulted_bytes, then.refaulted_bytes) >= 2 * memory_step;
        }
        self.counters = Some((at_ms, strain));
    }

    /// A rate over less time would be noise.
    pub fn wants_counters(&self, now_ms: i64) -> bool {
        self.counters.is_none_or(|(then_ms, _)| now_ms - then_ms >= 500)
    }

    pub fn set_spare_images(&mut self, images: BTreeMap<String, i64>) {
        self.kept_images.retain(|name| images.contains_key(name));
        self.spare_images = images;
    }

    pub fn credit(&mut self, gauge: &mut Gauge, layout: DiskLayout, config: &Config) {
        let holds_images = gauge.signal == Signal::ImagefsBytes
            || (gauge.signal == Signal::NodefsBytes && layout == DiskLayout::Single);
        let (max_margin, a_minutes_fall) = (gauge.max_margin(config), scale(gauge.trend.falling_per_s(), 60, 1));
        for mark in &mut gauge.marks {
            mark.credit = if gauge.signal == Signal::RealMemory {
                // However much might give way, half the floor stays.
                self.yielding_memory().min(mark.level / 2 + max_margin).max(0)
            } else if holds_images && mark.kind != LineKind::Floor {
                let crossed_for_ms = mark.crossed_ms.map_or(0, |ms| gauge.reading.at_ms - ms);
                if mark.kind == LineKind::Hard && crossed_for_ms > IMAGE_CLEANUP_MS {
                    self.kept_images.extend(self.spare_images.keys().cloned());
                }
                // A writer that would use up the images within a minute gains nothing from them.
                Some(self.deletable_bytes() - mark.minimum_reclaim).filter(|&bytes| bytes > a_minutes_fall).unwrap_or(0)
            } else {
                0
            };
        }
    }

    fn yielding_memory(&self) -> i64 {
        if self.thrashing {
            return 0;
        }
        // Pods are often denied swap, so it counts only as far as it is being taken.
        self.shrinkable_bytes + self.swap_free_bytes.min(scale(self.swap_free.fall_within(10_000), 4, 1))
    }

    fn deletable_bytes(&self) -> i64 {
        self.spare_images.iter().filter(|(name, _)| !self.kept_images.contains(*name)).map(|(_, bytes)| bytes).sum()
    }
}

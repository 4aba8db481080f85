//! Running totals, in fixed arrays of atomics: counting neither locks nor allocates.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crate::model::{Happening, Obstacle, Report, Resource, Rung, Verdict};

/// From a local hold to an eviction through a slow API server.
pub const REACTION_BOUNDS_S: [f64; 9] = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, f64::INFINITY];

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub type ByResource<T = Count> = [T; Resource::ALL.len()];

/// An enum indexes its array by discriminant, and a `bool` by 0 and 1.
#[derive(Default)]
pub struct Counters {
    pub actions: [ByResource<[Count; Verdict::ALL.len()]>; Rung::ALL.len()],
    pub decisions: ByResource,
    pub would_act: ByResource,
    pub blocked: [Count; Obstacle::ALL.len()],
    /// By whether the action brought relief.
    pub ended: [Count; 2],
    pub relief_predicted: ByResource,
    pub relief_measured: ByResource,
    pub own_limit: Count,
    /// By success.
    pub reloads: [Count; 2],
    pub last_reload_failed: AtomicBool,
    /// Not cumulative.
    pub reactions: [Count; REACTION_BOUNDS_S.len()],
    pub reactions_us: Count,
}

impl Counters {
    pub fn count_report(&self, report: &Report) {
        let resource = report.resource as usize;
        match report.happening {
            Happening::Decided => self.decisions[resource].add(1),
            Happening::WouldAct => self.would_act[resource].add(1),
            Happening::Blocked(obstacle) => self.blocked[obstacle as usize].add(1),
            Happening::OwnLimit => self.own_limit.add(1),
            Happening::Ended { relieved, predicted, measured } => {
                self.ended[usize::from(relieved)].add(1);
                // A victim that kept growing freed nothing, and a counter cannot fall.
                self.relief_predicted[resource].add(predicted.try_into().unwrap_or(0));
                self.relief_measured[resource].add(measured.try_into().unwrap_or(0));
            }
            // These are counted as the rungs that they take.
            Happening::Trimmed | Happening::Held | Happening::Escalated => {}
        }
    }

    pub fn observe_reaction(&self, took: Duration) {
        self.reactions[REACTION_BOUNDS_S.partition_point(|bound| *bound < took.as_secs_f64())].add(1);
        self.reactions_us.add(took.as_micros() as u64);
    }
}

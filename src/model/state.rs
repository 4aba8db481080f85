//! A guard and its node in one word.

use super::{SignalView, View, named_enum};

/// A line is near when it is this soon or this close. The policy does not use these.
const NEAR_MS: i64 = 120_000;
const NEAR_SHARE: f64 = 0.02;

named_enum! {
    /// Worst first.
    GuardState {
        Acting = "acting",
        PastThreshold = "past-threshold",
        /// What it last wrote on its Node can no longer be believed.
        Silent = "silent",
        Blind = "blind",
        NearThreshold = "near-threshold",
        Short = "short",
        NoGuard = "no-guard",
        Stopped = "stopped",
        Paused = "paused",
        Degraded = "degraded",
        NoKubelet = "no-kubelet",
        Calm = "calm",
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Danger {
    Calm,
    Near,
    Past,
}

impl SignalView {
    pub fn share(&self, amount: i64) -> f64 {
        amount as f64 / self.capacity.max(1) as f64
    }

    pub fn danger(&self) -> Danger {
        match self.lines.first() {
            Some(line) if line.headroom < 0 => Danger::Past,
            Some(line) if line.reached_in_ms.is_some_and(|ms| ms < NEAR_MS) => Danger::Near,
            Some(line) if self.share(line.headroom) < NEAR_SHARE => Danger::Near,
            _ => Danger::Calm,
        }
    }
}

impl View {
    pub fn state(&self) -> GuardState {
        match self.signals.iter().map(SignalView::danger).max() {
            _ if !self.actions.is_empty() => GuardState::Acting,
            Some(Danger::Past) => GuardState::PastThreshold,
            Some(Danger::Near) => GuardState::NearThreshold,
            None => GuardState::Blind,
            _ if !self.shortages.is_empty() => GuardState::Short,
            _ if self.brakes.paused => GuardState::Paused,
            _ if self.real_problems().next().is_some() => GuardState::Degraded,
            _ if self.off_node => GuardState::NoKubelet,
            _ => GuardState::Calm,
        }
    }

    /// Without those that only follow from the machine being no node.
    pub fn real_problems(&self) -> impl Iterator<Item = (&String, &String)> {
        self.problems.iter().filter(|(key, _)| !(self.off_node && is_usual_off_node(key)))
    }
}

/// What to say in place of those problems.
pub const OFF_NODE_NOTE: &str = "There is no kubelet on this machine, so the guard only watches its memory, disk and tasks. \
    Try `evictguard replay` on a recording, or `evictguard audit` and `evictguard status --all-nodes` on a cluster.";

pub fn is_usual_off_node(problem: &str) -> bool {
    matches!(problem, "kubelet" | "cgroups" | "api" | "node" | "hardening")
}

//! What the first stage hands on.

use serde::{Deserialize, Serialize};

use super::{ActiveThreshold, SignalState};
use crate::model::{LineKind, Resource, Signal};

/// From the furthest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Nearness {
    /// It is time to find out who is growing, and for what harms nobody.
    Watched,
    /// With no brake, an eviction that began any later would not end in time.
    Early,
    /// The same, and so near that few pods stop by themselves any more.
    Near,
    /// Even a hold must come now.
    Due,
}

/// A threshold that the signal has crossed or is coming to.
#[derive(Clone, Copy)]
pub struct Breach<'a> {
    pub state: &'a SignalState,
    pub threshold: &'a ActiveThreshold,
    pub nearness: Nearness,
}

impl<'a> Breach<'a> {
    /// For measuring against a threshold, however far it is.
    pub fn at(state: &'a SignalState, threshold: &'a ActiveThreshold) -> Self {
        Self { state, threshold, nearness: Nearness::Watched }
    }

    pub fn signal(&self) -> Signal {
        self.state.signal
    }

    pub fn resource(&self) -> Resource {
        self.state.resource()
    }

    pub fn is_soft(&self) -> bool {
        self.threshold.kind == LineKind::Soft
    }

    /// Whether kubelet is going to evict somebody unless the signal rises again.
    pub fn is_past_kubelets(&self) -> bool {
        self.threshold.kind != LineKind::Floor && self.headroom() < 0
    }

    pub fn headroom(&self) -> i64 {
        self.state.headroom(self.threshold)
    }

    /// What is left above the level that must not be crossed.
    pub fn room(&self) -> i64 {
        self.state.available(self.threshold) - self.threshold.limit()
    }

    /// How much more the signal may lose for good with no harm done.
    pub fn harmless_room(&self) -> i64 {
        self.state.available(self.threshold) - self.threshold.tolerated()
    }

    /// How long the room lasts at the present rate.
    pub fn left_ms(&self) -> i64 {
        self.state.falls_in_ms(self.room()).unwrap_or(i64::MAX)
    }
}

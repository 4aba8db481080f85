//! Emptying a node in tiers, so that each pod keeps what it depends on until it has exited.

mod plan;
mod run;
#[cfg(test)]
mod tests;
mod tier;

use std::time::Duration;

use serde::Serialize;

pub use plan::Plan;
pub use run::{Progress, drain};
pub use tier::Tier;

use crate::config::Protect;
use crate::model::{PodRef, named_enum};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub protect: Protect,
    pub dry_run: bool,
    pub include_daemon_sets: bool,
    /// Remove pods that no controller would replace.
    pub force: bool,
    pub delete_empty_dir_data: bool,
    /// Delete pods, whatever their budgets say.
    pub disable_eviction: bool,
    /// In place of each pod's own.
    pub grace_s: Option<i64>,
    /// Stop waiting for a pod this long after its grace period has ended.
    pub skip_wait_after_s: Option<i64>,
    pub timeout: Option<Duration>,
}

/// One pod's part in a drain.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub pod: PodRef,
    /// None for a pod that stays.
    pub tier: Option<Tier>,
    pub state: State,
    /// Why it stays or is held up.
    pub detail: String,
}

named_enum! {
    State {
        /// Its turn has not come.
        Planned = "planned",
        /// A safeguard forbids its removal.
        Blocked = "blocked",
        /// The server has not accepted its eviction.
        Refused = "refused",
        Terminating = "terminating",
        Gone = "gone",
        Stays = "stays",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// A dry run found nothing in the way.
    Planned,
    Drained,
    Blocked,
    TimedOut,
}

pub struct Outcome {
    pub ending: Ending,
    pub cordoned: bool,
    /// In order of removal, then those that stay.
    pub entries: Vec<Entry>,
}

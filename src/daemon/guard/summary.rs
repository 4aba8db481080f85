//! Whether this machine is a node at all, and what the guard says of itself on its Node.

use super::Guard;
use crate::daemon::api::Request;
use crate::daemon::flags::is_in_pod;
use crate::model::{Detail, Mode, OFF_NODE_NOTE, Summary};
use crate::policy::Pace;

const SUMMARY_EVERY_MS: i64 = 1_000;

impl Guard {
    /// Somebody who has set it up to act, or has pointed it at a cluster, wants to hear what is missing.
    pub(super) fn is_off_node(&self) -> bool {
        let is_set_up = self.config.mode != Mode::Report || self.config.kubeconfig.is_some() || is_in_pod();
        !(is_set_up || self.has_kubelet || self.sampler.cgroups.parent.is_some())
    }

    pub(super) fn check_place(&mut self) {
        let is_off_node = self.is_off_node();
        self.problems.set_off_node(is_off_node);
        if is_off_node && self.filesystems.is_some() && !std::mem::replace(&mut self.is_place_logged, true) {
            tracing::info!("{OFF_NODE_NOTE}");
        }
    }

    /// Before a long sleep it does not wait for its turn, since the next sample may be far off.
    pub(super) fn summarize(&mut self, at_ms: i64, pace: Pace) {
        let is_due = pace.glance_for_ms > 0 || at_ms - self.summarized_ms >= SUMMARY_EVERY_MS;
        if !(self.publishes && is_due) || self.starting_ms.is_some() || self.is_off_node() {
            return;
        }
        self.summarized_ms = at_ms;
        let view = self.completion(at_ms)(self.state.view(&self.config, Detail::None), Detail::None);
        let summary = Summary::of(view, is_in_pod());
        if self.summary.as_ref() != Some(&summary) {
            self.summary = Some(summary.clone());
            self.hands.network.ask(Request::Summary(summary));
        }
    }
}

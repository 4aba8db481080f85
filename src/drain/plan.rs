//! Which pods go, which stay, and whose turn it is. No I/O and no clock.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::tier::is_daemon;
use super::{Entry, Options, State, Tier};
use crate::model::PodRef;
use crate::model::api::Pod;
use crate::protection;

const EVICT_DAEMON: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";

pub struct Plan<'a> {
    options: &'a Options,
    /// In order of removal, then those that stay.
    pub entries: Vec<Entry>,
}

impl<'a> Plan<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, entries: Vec::new() }
    }

    /// Takes in the pods that are on the node now.
    pub fn update(&mut self, pods: &[Pod], now: Timestamp) {
        let uids: BTreeSet<_> = pods.iter().map(|pod| &pod.metadata.uid).collect();
        let present = |entry: &Entry| uids.contains(&entry.pod.uid);
        // A pod that left before its turn was not ours to remove, so its replacement is.
        self.entries
            .retain(|entry| present(entry) || !matches!(entry.state, State::Planned | State::Blocked | State::Stays));
        self.entries.iter_mut().filter(|entry| !present(entry)).for_each(Entry::leave);
        let entered: BTreeSet<_> = self.entries.iter().map(|entry| &entry.pod.uid).collect();
        let is_new = |pod: &&Pod| !entered.contains(&pod.metadata.uid);
        let newcomers: Vec<_> = pods.iter().filter(is_new).map(|pod| self.enter(pod, now)).collect();
        self.entries.extend(newcomers);
        self.entries.sort_by(|a, b| a.order().cmp(&b.order()));
    }

    pub fn is_blocked(&self) -> bool {
        self.entries.iter().any(|entry| entry.state == State::Blocked)
    }

    /// The first tier that still has a pod on the node.
    pub fn turn(&self) -> Option<Tier> {
        self.entries.iter().find(|entry| entry.is_awaited())?.tier
    }

    fn enter(&self, pod: &Pod, now: Timestamp) -> Entry {
        let tier = Some(Tier::of(pod, &self.options.protect));
        let mut entry = Entry { pod: PodRef::of(pod), tier, state: State::Planned, detail: String::new() };
        if let Some(reason) = self.reason_to_stay(pod, &entry.pod) {
            (entry.tier, entry.state, entry.detail) = (None, State::Stays, reason.into());
        } else if pod.metadata.deletion_timestamp.is_some() {
            entry.observe(Some(pod), self.options, now);
        } else if let Some(safeguards) = self.safeguards(pod) {
            (entry.state, entry.detail) = (State::Blocked, safeguards);
        }
        entry
    }

    fn reason_to_stay(&self, pod: &Pod, reference: &PodRef) -> Option<&'static str> {
        let removed = self.entries.iter().filter(|e| matches!(e.state, State::Terminating | State::Gone));
        if protection::is_mirror(pod) {
            Some("a static pod")
        } else if removed.map(|entry| &entry.pod).any(|earlier| replaces(reference, earlier)) {
            Some("a replacement that came despite the cordon")
        } else if is_daemon(pod) {
            match pod.metadata.annotations.get(EVICT_DAEMON).map(String::as_str) {
                Some("true") => None,
                Some("false") => Some("annotated enable-ds-eviction=false"),
                _ => (!self.options.include_daemon_sets).then_some("a DaemonSet's pod"),
            }
        } else {
            None
        }
    }

    /// kubectl drain's: nothing is lost for good unless the operator says so.
    fn safeguards(&self, pod: &Pod) -> Option<String> {
        let unmanaged = !self.options.force && pod.metadata.controller().is_none();
        let has_data = !self.options.delete_empty_dir_data && pod.spec.volumes.iter().any(|v| v.empty_dir.is_some());
        let reasons = [
            unmanaged.then_some("no controller would replace it (--force)"),
            has_data.then_some("its emptyDir data would be lost (--delete-emptydir-data)"),
        ];
        let reasons: Vec<_> = reasons.into_iter().flatten().collect();
        (!reasons.is_empty() && !pod.status.is_finished()).then(|| reasons.join("; "))
    }
}

impl Entry {
    /// Whether the drain is not done while it is so.
    pub fn is_awaited(&self) -> bool {
        !matches!(self.state, State::Gone | State::Stays)
    }

    /// Takes in what the server now has under this pod's name.
    pub fn observe(&mut self, found: Option<&Pod>, options: &Options, now: Timestamp) {
        let Some(pod) = found.filter(|pod| pod.metadata.uid == self.pod.uid) else { return self.leave() };
        let Some(grace_ends) = pod.metadata.deletion_timestamp else { return };
        let overdue_s = now.duration_since(grace_ends).as_secs();
        (self.state, self.detail) = if options.skip_wait_after_s.is_some_and(|limit_s| overdue_s >= limit_s) {
            self.tier = None;
            (State::Stays, "stuck terminating, and no longer waited for".into())
        } else if overdue_s >= 10 {
            (State::Terminating, "past its grace period; a finalizer or a dead kubelet may hold it".into())
        } else {
            (State::Terminating, String::new())
        };
    }

    fn leave(&mut self) {
        (self.state, self.detail) = (State::Gone, String::new());
    }

    fn order(&self) -> impl Ord + '_ {
        (self.tier.is_none(), self.tier, &self.pod.namespace, &self.pod.name)
    }
}

fn replaces(pod: &PodRef, earlier: &PodRef) -> bool {
    pod.namespace == earlier.namespace
        && (pod.name == earlier.name || (pod.owner.is_some() && pod.owner == earlier.owner))
}

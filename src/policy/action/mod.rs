//! The state machine: one victim, from the decision until its usage falls.

mod kill_level;
mod phase;
mod relief;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::kill_level::KillLevel;
pub use self::phase::{Phase, Route};
use self::relief::Relief;
use super::attribution::{Attribution, Cause, Counted, Growth, UsageHistory};
use super::context::StepContext;
use super::holds::{HoldSet, Holds};
use super::selection::{Candidate, Ranking};
use super::thresholds::{Breach, SignalState};
use super::tuning::*;
use crate::model::{Command, HoldKind, LineKind, Pod, PodId, Resource, Rung, Signal};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub pod: Arc<Pod>,
    pub signal: Signal,
    /// The workloads that a victim makes room for. A victim with none is itself the cause.
    pub makes_room_for: Vec<String>,
    /// It is a stand-in, or a volunteer that is within its request.
    is_only_evicted: bool,
    /// The pods of its workload when it was picked. Any later one is a replacement.
    pub replicas: BTreeSet<String>,
    pub started_ms: i64,
    pub route: Route,
    pub phase: Phase,
    deadline_ms: i64,
    pub grace_s: i64,
    /// The API server has marked the pod for deletion.
    pub is_deleted: bool,
    /// When a signal last reached it.
    pub signalled_ms: Option<i64>,
    /// When to ask the API server next. `None` while a request is out.
    ask_ms: Option<i64>,
    /// When another signal may be sent, if the last one failed or has no outcome yet.
    signal_again_ms: Option<i64>,
    /// One for each hard threshold and floor that is due. With none, the action only evicts.
    kill_levels: Vec<KillLevel>,
    /// What it wants held, the victim or not.
    pub holds: HoldSet,
    pub relief: Relief,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Relieved,
    Unrelieved,
    /// The reason ended before the victim was touched.
    Needless,
    /// The victim could not be stopped by any means that the guard has.
    Unsolved,
}

impl Action {
    /// `returns` is how often the victim's workload has come straight back to the node.
    pub fn new(context: &StepContext, breach: &Breach, victim: &Candidate, ranking: &Ranking, returns: u32) -> Self {
        let (pod, now_ms) = (victim.pod.clone(), context.now_ms);
        let is_stand_in = victim.stands_in_for.is_some();
        let is_only_evicted = is_stand_in || victim.excess(breach.resource()) <= 0;
        let can_hurry = !breach.is_soft() && !is_only_evicted && context.counts_on(Rung::Signal);
        let growers = ranking.growers().filter(|_| !victim.is_growing() && !is_stand_in);
        // A termination cannot be hurried later without a signal, so it has to fit into the room that is left.
        let fits_s = if can_hurry || breach.is_soft() || (context.has_brake() && !is_only_evicted) {
            i64::MAX
        } else {
            (breach.left_ms() - EVICTION_MS) / 1_000
        };
        let mut action = Self {
            signal: breach.signal(),
            makes_room_for: growers.chain(victim.stands_in_for.as_deref()).map(|it| it.workload().into()).collect(),
            is_only_evicted,
            replicas: context.node.replicas(&pod),
            started_ms: now_ms,
            route: Route::Evict,
            phase: Phase::Requesting,
            deadline_ms: now_ms,
            grace_s: context.grace_s(&pod).min(fits_s).max(1),
            is_deleted: pod.deleted_by_unix_ms.is_some(),
            signalled_ms: None,
            ask_ms: Some(now_ms),
            signal_again_ms: None,
            kill_levels: Vec::new(),
            holds: HoldSet::new(),
            relief: Relief::new(victim.frees(), victim.counted, now_ms),
            pod,
        };
        // Evicted, such a pod would be back at once. Restarted in place, kubelet's back-off paces it.
        let is_pinned =
            action.may_be_forced() && returns >= PINNED_AFTER_EVICTIONS && context.counts_on(Rung::Override);
        let restarts = can_hurry && action.pod.restarts && context.node.kill_frees(&action.pod.id, action.resource());
        if action.is_deleted {
            action.enter(Phase::Stopping, now_ms);
        } else if restarts && (is_pinned || action.pod.is_daemon()) {
            action.route = Route::InPlace;
            action.enter(Phase::Requesting, now_ms);
        } else if is_pinned && !breach.is_soft() && context.counts_on(Rung::Hold) {
            let back_off_ms = FIRST_BACK_OFF_MS << (returns - PINNED_AFTER_EVICTIONS).min(8);
            (action.phase, action.deadline_ms) = (Phase::BackingOff, now_ms + back_off_ms.min(LONGEST_BACK_OFF_MS));
        } else {
            action.enter(Phase::Requesting, now_ms);
        }
        action
    }

    /// Takes in the thresholds of a signal that is due, with the pods that may be held for it.
    pub fn add_thresholds(&mut self, breach: &Breach, attribution: &Attribution, ranking: &Ranking) {
        // Page cache gets past a hold.
        let growers = ranking.holdable(breach.resource()).filter(|_| attribution.cause == Cause::Pods);
        let growers: BTreeMap<_, _> =
            growers.filter_map(|pod| Some((pod.id.clone(), *attribution.growers.get(&pod.id)?))).collect();
        for threshold in breach.state.thresholds.iter().filter(|it| !breach.is_soft() && it.kind != LineKind::Soft) {
            let is_same = |it: &KillLevel| (it.signal, it.kind) == (breach.signal(), threshold.kind);
            let index = self.kill_levels.iter().position(is_same).unwrap_or_else(|| {
                let mut level = KillLevel::new(&Breach::at(breach.state, threshold));
                if self.is_local_writer() {
                    level.ration();
                }
                self.kill_levels.push(level);
                self.kill_levels.len() - 1
            });
            self.kill_levels[index].growers.clone_from(&growers);
        }
    }

    pub fn resource(&self) -> Resource {
        self.signal.resource()
    }

    pub fn is_cause(&self) -> bool {
        self.makes_room_for.is_empty()
    }

    /// Going round the API server goes round budgets, which is for the pod that causes the shortage alone.
    fn may_be_forced(&self) -> bool {
        self.is_cause() && !self.is_only_evicted
    }

    pub fn evicts(&self) -> bool {
        self.route == Route::Evict && !self.is_deleted
    }

    pub fn is_local_writer(&self) -> bool {
        self.relief.counted == Counted::WithLocal
    }

    fn may_signal(&self, context: &StepContext) -> bool {
        context.may(Rung::Signal) && !self.is_only_evicted
    }

    pub fn is_touched(&self) -> bool {
        self.is_deleted || self.signalled_ms.is_some()
    }

    /// A cause that has been stopped but not removed keeps what it took, and will go on when it restarts.
    pub fn waiting_cause(&self, resource: Resource) -> Option<(&PodId, Growth)> {
        let mut levels = self.kill_levels.iter().filter(|level| level.signal.resource() == resource);
        let growth = levels.find_map(|level| level.growers.get(&self.pod.id))?;
        (self.signalled_ms.is_some() && !self.is_deleted && !self.relief.has_come()).then_some((&self.pod.id, *growth))
    }

    /// Whether it has to go on watching this signal.
    pub fn watches(&self, signal: Signal) -> bool {
        self.signal == signal || self.kill_levels.iter().any(|level| level.signal == signal)
    }

    /// What the victim has yet to give back, for as long as that can be believed.
    pub fn relief_on_its_way(&self) -> i64 {
        if self.is_local_writer() || matches!(self.phase, Phase::Refused | Phase::Unanswered) {
            0
        } else {
            self.relief.usage
        }
    }

    /// Measures the victim, and says how the action ends if it does.
    pub fn review(
        &mut self,
        context: &StepContext,
        state: &SignalState,
        history: &UsageHistory,
        holds: &Holds,
    ) -> Option<Ending> {
        let now_ms = context.now_ms;
        self.relief.measure(history, &self.pod.id);
        // An eviction that is on its way may already have been carried out.
        let may_be_touched = self.is_touched() || self.ask_ms.is_none();
        let is_staying = context.node.is_staying(&self.pod.id);
        let pause_ms = if self.resource().is_on_disk() { DISK_RELEASE_PAUSE_MS } else { RELEASE_PAUSE_MS };
        match self.phase {
            _ if !may_be_touched && (self.relief.has_come() || self.is_needless(state, holds)) => {
                Some(Ending::Needless)
            }
            // It gave that back by itself, with a request still unanswered.
            _ if self.relief.has_come() && !self.is_touched() && is_staying => Some(Ending::Needless),
            _ if self.relief.has_come() => self.relief.is_complete(now_ms, pause_ms).then_some(Ending::Relieved),
            Phase::Releasing if now_ms >= self.deadline_ms => Some(Ending::Unrelieved),
            // A victim that is held is waited for until its hold runs out.
            Phase::Unanswered | Phase::Refused => {
                let held_ms = holds.held_for_ms(&self.pod.id, now_ms);
                held_ms.map_or(now_ms >= self.deadline_ms, |held_ms| held_ms >= HOLD_MS).then_some(Ending::Unsolved)
            }
            _ => None,
        }
    }

    pub fn advance(&mut self, context: &mut StepContext, signals: &BTreeMap<Signal, SignalState>, holds: &Holds) {
        self.kill_levels.iter_mut().for_each(|level| level.record(&signals[&level.signal]));
        self.plan_holds(context, signals);
        if self.relief.has_come() {
            self.holds.remove(&self.pod.id);
            return;
        }
        self.move_on(context, holds);
        self.thaw_victim(context, holds);
        self.ask(context, holds);
    }

    /// Whether the signal has recovered, or the victim has stopped by itself where that does no harm.
    fn is_needless(&self, state: &SignalState, holds: &Holds) -> bool {
        let is_walled = [HoldKind::Freeze, HoldKind::PidsMax].into_iter().any(|kind| holds.has(&self.pod.id, kind));
        let has_stopped = self.is_cause() && !is_walled && self.relief.measured_ms - self.relief.grew_ms > STOPPED_MS;
        state.thresholds.iter().all(|threshold| {
            let is_harmless = Breach::at(state, threshold).harmless_room() >= 0;
            match threshold.kind {
                LineKind::Soft => is_harmless || threshold.due_ms.is_none(),
                LineKind::Hard | LineKind::Floor if self.kill_levels.is_empty() => true,
                LineKind::Hard | LineKind::Floor => is_far(state, threshold.kind) || (has_stopped && is_harmless),
            }
        })
    }

    /// A hold stays until the action ends or the signal has recovered, since what it hides cannot be measured.
    fn plan_holds(&mut self, context: &StepContext, signals: &BTreeMap<Signal, SignalState>) {
        self.kill_levels.retain(|level| !is_far(&signals[&level.signal], level.kind));
        let levels = &self.kill_levels;
        for kinds in self.holds.values_mut() {
            kinds.retain(|_, hold| levels.iter().any(|level| level.signal.resource() == hold.resource));
        }
        for level in levels {
            level.add_holds(&mut self.holds, context.node, &signals[&level.signal], self.grace_s * 1_000 + TEARDOWN_MS);
        }
    }

    /// A frozen pod cannot shut down, so a victim is thawed once it has been told to. One that then grows on and cannot
    /// be killed is frozen again, until kubelet kills it.
    fn thaw_victim(&mut self, context: &StepContext, holds: &Holds) {
        let is_signal_missing = self.signal_again_ms.is_some() || !self.may_signal(context);
        let is_needed = holds.has(&self.pod.id, HoldKind::Freeze) || self.is_urgent(false);
        let stays_frozen = match self.phase {
            Phase::Stopping => self.signal_again_ms.is_some() && holds.has(&self.pod.id, HoldKind::Freeze),
            Phase::Releasing => is_signal_missing && is_needed,
            _ => true,
        };
        if let Some(kinds) = self.holds.get_mut(&self.pod.id).filter(|_| !stays_frozen) {
            kinds.remove(&HoldKind::Freeze);
        }
    }

    /// A cause is asked for again only while it is one: it is held, or it still grows, or its files are still there.
    fn ask(&mut self, context: &mut StepContext, holds: &Holds) {
        let is_wanted = !self.is_deleted && self.route != Route::InPlace && self.phase != Phase::BackingOff;
        let is_still_cause = self.ask_ms == Some(self.started_ms)
            || self.relief.measured_ms - self.relief.grew_ms <= NOW_MS
            || holds.held_for_ms(&self.pod.id, context.now_ms).is_some()
            || self.signalled_ms.is_some()
            || self.kill_levels.is_empty()
            || self.is_urgent(false);
        if !is_wanted
            || !is_still_cause
            || !context.may(Rung::Evict)
            || self.ask_ms.is_none_or(|ask_ms| ask_ms > context.now_ms)
        {
            return;
        }
        let (pod, resource, grace_s) = (self.pod.id.clone(), self.resource(), self.grace_s);
        self.ask_ms = None;
        context.commands.push(if self.route == Route::Override {
            let reason = format!("It was growing and the node was about to run out of {resource}.");
            Command::Override { pod, resource, grace_s, reason }
        } else {
            Command::Evict { pod, resource, grace_s }
        });
    }
}

/// Whether the signal is so far above this threshold that it would not even be watched.
fn is_far(state: &SignalState, kind: LineKind) -> bool {
    state
        .threshold(kind)
        .is_none_or(|threshold| threshold.watched_ms.is_none() && state.headroom(threshold) > state.share(WATCH_PPM))
}

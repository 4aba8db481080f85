//! An action's phases, and what moves it from one to the next.

use serde::{Deserialize, Serialize};

use super::Action;
use super::kill_level::{KillLevel, Urgency};
use crate::model::text::duration;
use crate::model::{Command, Happening, HoldKind, Obstacle, Outcome, Resource, Rung, Stop, Verdict};
use crate::policy::context::StepContext;
use crate::policy::holds::Holds;
use crate::policy::selection::EvictionFailure;
use crate::policy::tuning::*;

/// Each has a deadline, at which it gives way to the one that is named.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// A pod that keeps coming back waits before it is evicted again. Then `Requesting`.
    BackingOff,
    /// The API server has been asked. Then `Unanswered`.
    Requesting,
    /// It has not answered, and is asked again and again. Then a signal, or the action ends unsolved.
    Unanswered,
    /// It has said no, and is asked again and again. Then an override, or the action ends unsolved.
    Refused,
    /// It has said yes, and kubelet has yet to send SIGTERM. Then `Stopping`.
    Accepted,
    /// The pod is shutting down. Then a kill, and `Releasing`.
    Stopping,
    /// Its containers have been killed, and its usage has yet to fall. Then the action ends without relief.
    Releasing,
}

/// How the victim is to be stopped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    Evict,
    /// It is deleted, although its eviction was refused.
    Override,
    /// Its containers are signalled, and restart where they are.
    InPlace,
}

impl Action {
    pub(super) fn enter(&mut self, phase: Phase, now_ms: i64) {
        let lasts_ms = match phase {
            Phase::BackingOff => FIRST_BACK_OFF_MS,
            Phase::Requesting => API_PATIENCE_MS,
            Phase::Unanswered | Phase::Refused => HOLD_MS,
            Phase::Accepted => SIGTERM_WAIT_MS,
            Phase::Stopping => self.grace_s * 1_000 + if self.is_deleted { TEARDOWN_MS } else { 0 },
            Phase::Releasing if self.resource().is_on_disk() => DISK_RELEASE_MS,
            Phase::Releasing => RELEASE_MS,
        };
        (self.phase, self.deadline_ms) = (phase, now_ms + lasts_ms);
    }

    pub fn on_outcome(&mut self, outcome: &Outcome, now_ms: i64) {
        let is_waiting = matches!(self.phase, Phase::Requesting | Phase::Unanswered | Phase::Refused);
        match (outcome.rung, EvictionFailure::of(outcome.verdict)) {
            (Rung::Evict | Rung::Override, None) => {
                self.is_deleted = true;
                if is_waiting {
                    self.enter(Phase::Accepted, now_ms);
                }
            }
            (Rung::Evict | Rung::Override, Some(failure)) => {
                self.ask_ms = Some(now_ms + RETRY_MS);
                // A refusal is not forgotten because the server then fell silent.
                let is_new = failure == EvictionFailure::Refused && self.phase != Phase::Refused;
                if is_new && is_waiting && self.route == Route::Evict {
                    self.enter(Phase::Refused, now_ms);
                }
            }
            (Rung::Signal, _) if outcome.verdict == Verdict::Done => {
                (self.signalled_ms, self.signal_again_ms) = (Some(now_ms), None)
            }
            (Rung::Signal, _) => {
                if self.route == Route::InPlace {
                    self.route = Route::Evict;
                    self.enter(Phase::Requesting, now_ms);
                } else if !self.is_deleted {
                    self.enter(Phase::Unanswered, now_ms);
                }
            }
            _ => {}
        }
    }

    /// A stop signal is waiting for the victim, which is frozen.
    pub fn on_signalled(&mut self, now_ms: i64) {
        if self.phase == Phase::Accepted {
            self.enter(Phase::Stopping, now_ms);
        }
    }

    /// While the victim is held fast the room is not its to use, so only the limit itself is urgent.
    pub(super) fn is_urgent(&self, is_walled: bool) -> bool {
        let urgency = self.kill_levels.iter().map(KillLevel::urgency).max().unwrap_or(Urgency::None);
        urgency >= if is_walled { Urgency::PastLimit } else { Urgency::KillLevel }
    }

    pub(super) fn move_on(&mut self, context: &mut StepContext, holds: &Holds) {
        let (id, now_ms) = (&self.pod.id, context.now_ms);
        let wants = |kind| self.holds.get(id).is_some_and(|kinds| kinds.contains_key(&kind));
        let can_hold = context.may(Rung::Hold) && !holds.is_resting(id);
        let is_frozen =
            can_hold && wants(HoldKind::Freeze) && !matches!(self.phase, Phase::Stopping | Phase::Releasing);
        let is_walled = is_frozen || (can_hold && wants(HoldKind::PidsMax) && self.resource() == Resource::Pids);
        let kill_frees = context.node.kill_frees(id, self.resource());
        // A kill is for stopping growth or for getting something back.
        let is_urgent = self.is_urgent(is_walled) && (kill_frees || !is_walled || self.is_deleted);
        let held_ms = holds.held_for_ms(id, now_ms);
        let hold_is_ending = held_ms >= Some(HOLD_MS - HOLD_LAST_MS);
        let is_overdue = now_ms >= self.deadline_ms;
        let can_signal = self.may_signal(context) && self.signal_again_ms.is_none_or(|again_ms| now_ms >= again_ms);
        let can_force = self.may_be_forced() && !self.kill_levels.is_empty();
        let waited_ms = now_ms - self.started_ms;

        match self.phase {
            Phase::BackingOff if is_overdue || self.is_urgent(is_walled) => self.enter(Phase::Requesting, now_ms),
            Phase::Requesting if self.route == Route::InPlace => {
                self.signal(context, Stop::Term, "it would come straight back if it were evicted")
            }
            // The answer may yet be a refusal, and a kill would override that.
            Phase::Requesting if is_urgent && can_force && can_signal && context.may(Rung::Override) => {
                self.signal(context, Stop::Kill, "the threshold is near")
            }
            Phase::Requesting if is_overdue => self.enter(Phase::Unanswered, now_ms),
            Phase::Unanswered if can_force && can_signal && is_urgent => {
                self.signal(context, Stop::Kill, "the threshold is near")
            }
            Phase::Unanswered
                if can_force
                    && can_signal
                    && (hold_is_ending || (held_ms.is_some() && kill_frees && self.pod.restarts)) =>
            {
                // A Job that exits 0 on SIGTERM would count as complete.
                let stop = if self.pod.restarts { Stop::Term } else { Stop::Kill };
                if !kill_frees {
                    self.kill_levels.iter_mut().for_each(KillLevel::ration);
                }
                self.signal(context, stop, &format!("the API server has not evicted it in {}", duration(waited_ms)));
            }
            Phase::Refused
                if can_force
                    && context.may(Rung::Override)
                    && (self.is_urgent(is_walled)
                        || hold_is_ending
                        || held_ms >= Some(context.max_grace_s() * 1_000)) =>
            {
                (self.route, self.ask_ms) = (Route::Override, Some(now_ms));
                self.enter(Phase::Requesting, now_ms);
                self.announce(
                    context,
                    "deleting it although its eviction was refused: it is the one growing, and no other pod would do",
                );
            }
            Phase::Unanswered if is_frozen && !kill_frees => {
                let message = || {
                    format!(
                        "Holding {} until the API server evicts it, for {} at most: its files would outlive a kill.",
                        self.pod.api,
                        duration(HOLD_MS)
                    )
                };
                context.report_once(
                    Happening::Blocked(Obstacle::KillFreesNothing),
                    self.resource(),
                    Some(&self.pod),
                    message,
                );
            }
            Phase::Accepted | Phase::Stopping if is_urgent && can_signal => {
                self.signal(context, Stop::Kill, "the threshold is near")
            }
            Phase::Accepted if is_overdue => self.enter(Phase::Stopping, now_ms),
            // Nobody else follows up a SIGTERM of the guard's own.
            Phase::Stopping
                if is_overdue && can_signal && (!self.is_deleted || (kill_frees && !self.kill_levels.is_empty())) =>
            {
                self.signal(context, Stop::Kill, &format!("it has been stopping for {}", duration(waited_ms)))
            }
            Phase::Stopping if is_overdue || is_urgent => self.enter(Phase::Releasing, now_ms),
            // Only an eviction frees its files, so the wait for one begins again.
            Phase::Releasing if !self.is_deleted && !kill_frees && self.signal_again_ms.is_none() => {
                self.holds.remove(&self.pod.id);
                self.kill_levels.iter_mut().for_each(KillLevel::ration);
                self.enter(Phase::Unanswered, now_ms);
            }
            Phase::Releasing
                if is_urgent
                    && can_signal
                    && self.signalled_ms.is_none_or(|ms| self.relief.grew_ms > ms + KILL_AGAIN_MS) =>
            {
                self.signal(context, Stop::Kill, "it is still growing")
            }
            _ => {}
        }
    }

    fn signal(&mut self, context: &mut StepContext, stop: Stop, why: &str) {
        context.commands.push(Command::Signal { pod: self.pod.id.clone(), resource: self.resource(), stop });
        self.signal_again_ms = Some(context.now_ms + RETRY_MS);
        if self.phase != Phase::Releasing {
            self.announce(context, &format!("sending {stop} to its containers, because {why}"));
            self.enter(if stop == Stop::Kill { Phase::Releasing } else { Phase::Stopping }, context.now_ms);
        }
    }

    fn announce(&self, context: &mut StepContext, what: &str) {
        let message = format!("{} holds {}; {what}.", self.pod.api, self.resource().amount(self.relief.usage));
        context.report(Happening::Escalated, self.resource(), Some(&self.pod), message);
    }

    pub fn describe(&self) -> &'static str {
        match self.phase {
            Phase::BackingOff => "backing off, since it keeps coming back",
            Phase::Requesting | Phase::Unanswered if self.route == Route::Override => "overriding a refusal",
            Phase::Requesting | Phase::Unanswered => "waiting for the API server",
            Phase::Refused => "its eviction was refused",
            Phase::Stopping if !self.is_deleted => "sent SIGTERM",
            Phase::Accepted | Phase::Stopping => "terminating",
            Phase::Releasing => "stopped, waiting for relief",
        }
    }
}

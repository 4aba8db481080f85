//! Everything that the guard has under way: it begins the actions that are selected, moves them on and ends them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::action::{Action, Ending, Phase, Route};
use super::attribution::{Attribution, UsageHistory};
use super::barred::{Barred, LocalWriter};
use super::brakes::Brakes;
use super::context::StepContext;
use super::explain::{evidence, merits, situation, victim_facts};
use super::holds::{HoldSet, Holds};
use super::relapse::Relapses;
use super::selection::{Candidate, EvictionFailure, Facts, Failures, Ranking, Selection, UnderWay, select};
use super::thresholds::{Breach, Nearness, SignalState};
use super::tuning::{HOLD_MS, HOLD_WARNING_MS};
use crate::model::text::{duration, printable};
use crate::model::{Command, Happening, Obstacle, Outcome, PodId, Rung, Signal, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Response {
    pub actions: Vec<Action>,
    pub holds: Holds,
    /// The pods that could not be stopped, while they and the shortage last.
    pub unsolved: BTreeMap<PodId, (Signal, String)>,
    pub barred: Barred,
    failures: Failures,
    relapses: Relapses,
    steer_until_ms: Option<i64>,
    is_steering: bool,
}

impl Response {
    pub fn has_timers(&self) -> bool {
        self.steer_until_ms.is_some() || !self.relapses.is_empty() || !self.unsolved.is_empty()
    }

    pub fn on_signalled(&mut self, pod: &PodId, now_ms: i64) {
        self.actions.iter_mut().filter(|it| it.pod.id == *pod).for_each(|action| action.on_signalled(now_ms));
    }

    pub fn on_outcome(&mut self, context: &mut StepContext, brakes: &mut Brakes, outcome: &Outcome) {
        let (id, now_ms, is_done) = (&outcome.pod, context.now_ms, outcome.verdict == Verdict::Done);
        match outcome.rung {
            Rung::Evict => {
                self.failures.on_eviction(outcome, now_ms);
                self.relapses.on_outcome(context, outcome);
            }
            Rung::Hold if !is_done => self.holds.rest(id, now_ms),
            Rung::Signal if is_done => self.holds.end_rest(id),
            _ => {}
        }
        let Some(index) = self.actions.iter().position(|action| action.pod.id == *id) else { return };
        let action = &mut self.actions[index];
        let was_touched = action.is_touched();
        action.on_outcome(outcome, now_ms);
        // A request that timed out may yet be carried out, so no second steady pod is asked for.
        let may_make_room = !action.is_cause() && outcome.verdict == Verdict::Unanswered;
        if (action.is_touched() || may_make_room) && !was_touched {
            brakes.count_victim(context.node, &action.pod, action.replicas.clone(), &action.makes_room_for, now_ms);
            if action.is_local_writer() {
                let writer = LocalWriter {
                    pod: action.pod.api.clone(),
                    signal: action.signal,
                    replicas: action.replicas.clone(),
                };
                brakes.local_writers.insert(action.pod.workload().into(), writer);
            }
        }
        let Some(failure) = EvictionFailure::of(outcome.verdict).filter(|_| outcome.rung == Rung::Evict) else {
            return;
        };
        let (obstacle, verb) = match failure {
            EvictionFailure::Refused => (Obstacle::Budget, "refused to"),
            EvictionFailure::Unanswered | EvictionFailure::NoRelief => (Obstacle::Api, "did not"),
        };
        context.report_once(Happening::Blocked(obstacle), action.resource(), Some(&action.pod), || {
            format!("The API server {verb} evict {}: {}", action.pod.api, printable(&outcome.detail))
        });
        // A steady pod is asked for once. Only the cause is worth waiting for.
        if action.is_cause() {
            self.failures.add_cause(id, action.resource(), now_ms);
        } else if !action.is_touched() {
            self.actions.remove(index);
        }
    }

    /// Selects, and carries the selection out. `report` says the same and does nothing.
    pub fn respond(
        &mut self,
        context: &mut StepContext,
        brakes: &Brakes,
        breach: Breach,
        attribution: &Attribution,
        ranking: &Ranking,
    ) {
        let node = context.node;
        // A victim that grows in two resources is the answer to both.
        let bears_on =
            |it: &Action| node.are_alike(it.signal, breach.signal()) || attribution.growers.contains_key(&it.pod.id);
        let is_replaceable = |it: &Action| it.phase == Phase::Refused && bears_on(it);
        let settled = || self.actions.iter().filter(|it| bears_on(it) && !is_replaceable(it));
        let is_overdue = |pod: &&PodId| self.holds.held_for_ms(pod, context.now_ms) >= Some(HOLD_MS - HOLD_WARNING_MS);
        let relief = |action: &Action| match ranking.all().find(|it| it.pod.id == action.pod.id) {
            Some(victim) if !node.are_alike(action.signal, breach.signal()) => {
                victim.frees() * action.relief_on_its_way().signum()
            }
            _ => action.relief_on_its_way(),
        };
        let under_way = UnderWay {
            victims: settled().map(|action| action.pod.id.clone()).collect(),
            relief: settled().map(relief).sum(),
            is_making_room: !self.actions.iter().all(Action::is_cause),
            overdue: attribution.growers.keys().filter(is_overdue).cloned().collect(),
        };
        let facts = Facts { breach, attribution, ranking, under_way: &under_way, failures: &self.failures, brakes };
        let selection = select(context, &facts);
        let is_time = breach.nearness == Nearness::Due || matches!(selection, Selection::Stop(_));
        let mut picked = None;
        let is_reported = match selection {
            Selection::Wait => false,
            Selection::Decline { obstacle, pod, why } => {
                let message = || format!("Not acting, although {}: {why}.", situation(&breach));
                context.report_once(Happening::Blocked(obstacle), breach.resource(), pod.as_deref(), message)
            }
            Selection::Stop(victim) if self.actions.iter().any(|action| action.pod.id == victim.pod.id) => false,
            Selection::Stop(victim) => {
                let returns = brakes.returns(&victim.pod, context.now_ms);
                let mut action = Action::new(context, &breach, &victim, ranking, returns);
                let replaced = self.actions.extract_if(.., |it| is_replaceable(it));
                action.holds = replaced.flat_map(|action| action.holds).collect();
                picked = Some(victim_facts(&breach, &victim, &action));
                self.begin(context, &breach, &victim, action)
            }
        };
        if is_reported {
            context.attach_evidence(evidence(node, breach.state, attribution, ranking, picked));
        }
        for action in self.actions.iter_mut().filter(|it| is_time && bears_on(it)) {
            action.add_thresholds(&breach, attribution, ranking);
        }
    }

    /// Says whether it was reported.
    fn begin(&mut self, context: &mut StepContext, breach: &Breach, victim: &Candidate, action: Action) -> bool {
        let (pod, resource) = (&*victim.pod, breach.resource());
        let evicts = action.evicts();
        let message = |verb| format!("{verb} {}: {}; {}.", pod.api, situation(breach), merits(victim, resource));
        if context.is_dry() {
            let verb = if evicts { "Would evict" } else { "Would stop" };
            return context.report_once(Happening::WouldAct, resource, Some(pod), || message(verb));
        }
        if evicts {
            self.steer(context);
        }
        self.actions.push(action);
        // A pod that was turned down a moment ago is tried again without another announcement.
        let is_news = self.failures.of(&pod.id, context.now_ms).is_none();
        if is_news {
            context.report(
                Happening::Decided,
                resource,
                Some(pod),
                message(if evicts { "Evicting" } else { "Stopping" }),
            );
        }
        is_news
    }

    fn steer(&mut self, context: &StepContext) {
        self.steer_until_ms = Some(context.now_ms + context.config.timing.steer_for.as_millis() as i64);
    }

    /// Ends the actions that are over, and says whether there were any.
    pub fn end_actions(
        &mut self,
        context: &mut StepContext,
        brakes: &mut Brakes,
        signals: &BTreeMap<Signal, SignalState>,
        usage: &mut BTreeMap<Signal, UsageHistory>,
    ) -> bool {
        let before = self.actions.len();
        for mut action in std::mem::take(&mut self.actions) {
            if let Some(latest) = context.node.pods.get(&action.pod.id) {
                action.pod = latest.clone();
            }
            // A pause, or new settings, can put a victim out of reach half-way.
            if context.is_dry() || action.pod.protection.is_some() {
                continue;
            }
            match action.review(context, &signals[&action.signal], usage.entry(action.signal).or_default(), &self.holds)
            {
                None => self.actions.push(action),
                Some(Ending::Needless) => {}
                Some(Ending::Unsolved) => self.give_up(context, &action),
                Some(ending) => {
                    // What it takes after a restart is growth again, not a return to its usual size.
                    usage.values_mut().for_each(|history| history.forget_peak(&action.pod.id));
                    self.conclude(context, brakes, &action, ending == Ending::Relieved);
                }
            }
        }
        self.actions.len() < before
    }

    /// Moves every action on.
    pub fn advance(&mut self, context: &mut StepContext, brakes: &mut Brakes, signals: &BTreeMap<Signal, SignalState>) {
        self.actions.iter_mut().for_each(|action| action.advance(context, signals, &self.holds));
        let is_short = |signal| signals[&signal].thresholds.iter().any(|it| it.watched_ms.is_some());
        self.unsolved.retain(|pod, (signal, _)| is_short(*signal) && context.node.is_staying(pod));
        let (barred, has_evicted) = self.barred.follow_up(context, &mut brakes.local_writers, signals, &self.failures);
        if has_evicted {
            self.steer(context);
        }
        self.settle(context, barred);
    }

    fn give_up(&mut self, context: &mut StepContext, action: &Action) {
        let (pod, resource) = (&action.pod, action.resource());
        let was_held = self.holds.held_for_ms(&pod.id, context.now_ms).is_some();
        if was_held {
            self.holds.rest(&pod.id, context.now_ms);
        }
        let why =
            if action.phase == Phase::Refused { "its eviction is refused" } else { "the API server does not evict it" };
        let hold = if was_held { ", and its hold has run out" } else { "" };
        let problem = format!(
            "{} is running the node out of {resource} and cannot be stopped: {why}{hold}. Delete the pod, or kubelet will pick its own victim",
            pod.api
        );
        context.report_once(Happening::Blocked(Obstacle::Unsolved), resource, Some(pod), || format!("{problem}."));
        self.unsolved.insert(pod.id.clone(), (action.signal, problem));
    }

    fn conclude(&mut self, context: &mut StepContext, brakes: &mut Brakes, action: &Action, relieved: bool) {
        let (resource, now_ms) = (action.resource(), context.now_ms);
        let (predicted, measured) = (action.relief.predicted, action.relief.measured());
        self.holds.forget(&action.pod.id);
        brakes.count_ending(resource, relieved, now_ms);
        if !relieved {
            self.failures.add(&action.pod.id, EvictionFailure::NoRelief, now_ms);
        }
        if action.signalled_ms.is_some() && !action.is_deleted && action.route != Route::InPlace {
            self.relapses.count_kill(&action.pod.id, resource, now_ms);
        }
        if action.is_local_writer() {
            let (pod, written) = (&action.pod, resource.amount(predicted.max(measured)));
            let state = if relieved { "has gone" } else { "has not gone yet" };
            let message = format!("{} {state}. The {written} that it wrote stay on its local volume.", pod.api);
            return context.report(
                Happening::Ended { relieved, predicted: 0, measured: 0 },
                resource,
                Some(pod),
                message,
            );
        }
        let (freed, expected, took) =
            (resource.amount(measured), resource.show(predicted), duration(now_ms - action.started_ms));
        let only = if relieved { "" } else { "only " };
        let message = format!("{} gave back {only}{freed} within {took}; {expected} was predicted.", action.pod.api);
        context.report(Happening::Ended { relieved, predicted, measured }, resource, Some(&action.pod), message);
    }

    /// Brings the taint and the holds in line with the actions. Some holds are `wanted` without one.
    fn settle(&mut self, context: &mut StepContext, mut wanted: HoldSet) {
        let actions = &self.actions;
        self.relapses.follow_up(context, |pod| actions.iter().any(|action| action.pod.id == *pod));
        self.steer_until_ms =
            self.steer_until_ms.filter(|&until_ms| context.now_ms < until_ms && context.may(Rung::Steer));
        if self.is_steering != self.steer_until_ms.is_some() {
            self.is_steering = !self.is_steering;
            // It has to be there before the replacement is scheduled.
            context.commands.insert(0, Command::Steer(self.is_steering));
        }
        for action in actions {
            // Only its own action knows whether a victim may be frozen.
            let is_free = |pod: &PodId| action.pod.id == *pod || actions.iter().all(|other| other.pod.id != *pod);
            for (pod, kinds) in action.holds.iter().filter(|(pod, _)| is_free(pod)) {
                wanted.entry(pod.clone()).or_default().extend(kinds);
            }
        }
        self.holds.settle(context, wanted);
    }
}

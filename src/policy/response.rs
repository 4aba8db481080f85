//! Everything that the guard has under way, and what it has changed on the node.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::action::{Action, Ending, Removal};
use super::brakes::Brakes;
use super::choice::Candidate;
use super::gauge::Gauge;
use super::relapse::Relapses;
use super::trim::Trims;
use super::turn::Turn;
use super::wards::Wards;
use crate::model::text::{duration, printable};
use crate::model::{Command, Happening, Obstacle, Outcome, PodId, Resource, Rung, Signal, Verdict};

/// Why the last attempt on a pod came to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rebuff {
    Budget,
    Api,
    NoRelief,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Response {
    pub actions: Vec<Action>,
    pub brakes: Brakes,
    pub trims: Trims,
    pub wards: Wards,
    pub steer_until_ms: Option<i64>,
    relapses: Relapses,
    rebuffs: BTreeMap<PodId, (Rebuff, i64)>,
    /// When the API server last left an eviction unanswered, unless it has answered one since.
    unanswered_ms: Option<i64>,
    held: BTreeSet<(PodId, Resource)>,
    steering: bool,
}

impl Response {
    pub fn is_victim(&self, pod: &PodId) -> bool {
        self.actions.iter().any(|action| action.pod.id == *pod)
    }

    /// A rebuff that still puts the pod behind the others.
    pub fn rebuff(&self, candidate: &Candidate, now_ms: i64) -> Option<Rebuff> {
        let own = self.rebuffs.get(&candidate.pod.id).filter(|&&(rebuff, at_ms)| {
            now_ms - at_ms < if rebuff == Rebuff::NoRelief || !candidate.is_growing() { 30_000 } else { 5_000 }
        });
        // A silent server may still act on each request when it returns, so it is not asked for one pod after another.
        let silent = !candidate.is_growing() && self.unanswered_ms.is_some_and(|at_ms| now_ms - at_ms < 30_000);
        own.map(|&(rebuff, _)| rebuff).or(silent.then_some(Rebuff::Api))
    }

    pub fn has_timers(&self) -> bool {
        self.steer_until_ms.is_some() || !self.relapses.is_empty()
    }

    pub fn was_rebuffed(&self, pod: &PodId) -> bool {
        self.rebuffs.get(pod).is_some_and(|&(rebuff, _)| rebuff != Rebuff::NoRelief)
    }

    /// Returns an action whose victim the API server would not evict, to be decided again.
    pub fn hear(&mut self, turn: &mut Turn, outcome: &Outcome) -> Option<Action> {
        match outcome.rung {
            Rung::Trim => self.trims.hear(outcome, turn.now_ms),
            Rung::Evict => {
                self.unanswered_ms = (outcome.verdict == Verdict::Unanswered).then_some(turn.now_ms);
                self.relapses.hear(turn, outcome);
            }
            Rung::Hold if outcome.verdict != Verdict::Done => {
                let holders = self.actions.iter_mut().filter(|action| action.resource() == outcome.resource);
                holders.for_each(|action| action.lose_hold(&outcome.pod));
            }
            _ => {}
        }
        let index = self.actions.iter().position(|action| action.pod.id == outcome.pod)?;
        let action = &mut self.actions[index];
        action.hear(outcome, turn.now_ms);
        if outcome.rung != Rung::Evict || action.is_accepted() {
            return None;
        }
        let refused = outcome.verdict == Verdict::Refused;
        let (rebuff, obstacle) =
            if refused { (Rebuff::Budget, Obstacle::Budget) } else { (Rebuff::Api, Obstacle::Api) };
        self.rebuffs.insert(outcome.pod.clone(), (rebuff, turn.now_ms));
        let who =
            if refused { "Its disruption budget refused the eviction of" } else { "The API server did not evict" };
        turn.mention(Happening::Blocked(obstacle), action.resource(), Some(&action.pod), || {
            format!("{who} {}: {}", action.pod.api, printable(&outcome.detail))
        });
        // Another pod would meet the same silent server, so a grower is kept.
        let keep = action.stopped.is_some() || action.is_forced() || (!refused && action.growing);
        (!keep).then(|| self.actions.remove(index))
    }

    /// Moves every action on, and ends those that are over.
    pub fn advance(&mut self, turn: &mut Turn, gauges: &BTreeMap<Signal, Gauge>) {
        for mut action in std::mem::take(&mut self.actions) {
            if let Some(latest) = turn.world.pods.get(&action.pod.id) {
                action.pod = latest.clone();
            }
            // A pause, or new settings, can put a victim out of reach half-way.
            if turn.is_dry() || action.pod.protection.is_some() {
                continue;
            }
            action.held.retain(|id| {
                turn.may(Rung::Hold) && turn.world.pods.get(id).is_none_or(|pod| pod.protection.is_none())
            });
            let ending = action.advance(turn, gauges);
            if !action.counted && (action.is_accepted() || action.stopped.is_some()) {
                action.counted = true;
                self.rebuffs.remove(&action.pod.id);
                self.brakes.count_victim(&action.pod, action.growing, turn.now_ms);
            }
            match ending {
                None => self.actions.push(action),
                Some(Ending::Needless) => {}
                Some(Ending::Relieved { measured }) => self.conclude(turn, &action, true, measured),
                Some(Ending::Unrelieved { measured }) => self.conclude(turn, &action, false, measured),
            }
        }
    }

    fn conclude(&mut self, turn: &mut Turn, action: &Action, relieved: bool, measured: i64) {
        let (resource, predicted) = (action.resource(), action.predicted);
        self.brakes.count_ending(resource, relieved, turn.now_ms);
        if !relieved {
            self.rebuffs.insert(action.pod.id.clone(), (Rebuff::NoRelief, turn.now_ms));
        }
        if action.stopped.is_some() && action.removal == Removal::Open {
            self.relapses.count_kill(&action.pod.id, resource, turn.now_ms);
        }
        let (freed, expected) = (resource.amount(measured), resource.show(predicted));
        let took = duration(turn.now_ms - action.started_ms);
        let only = if relieved { "" } else { "only " };
        let message = format!("{} gave back {only}{freed} within {took}; {expected} was predicted.", action.pod.api);
        turn.report(Happening::Ended { relieved, predicted, measured }, resource, Some(&action.pod), message);
    }

    /// Brings holds and the taint in line with the actions. Going by difference means that nothing is left behind
    /// however an action ends, and that a hold passes from one action to the next without a gap.
    pub fn settle(&mut self, turn: &mut Turn) {
        let actions = &self.actions;
        self.relapses.follow_up(turn, |pod| actions.iter().any(|action| action.pod.id == *pod));
        self.rebuffs.retain(|_, (_, at_ms)| turn.now_ms - *at_ms < 60_000);

        let wanted = actions.iter().flat_map(|action| action.held.iter().map(|pod| (pod.clone(), action.resource())));
        let wanted: BTreeSet<_> = wanted.collect();
        let mut first: Vec<_> =
            wanted.difference(&self.held).cloned().map(|(pod, resource)| Command::Hold { pod, resource }).collect();
        turn.commands
            .extend(self.held.difference(&wanted).cloned().map(|(pod, resource)| Command::Release { pod, resource }));
        self.held = wanted;

        self.steer_until_ms = self.steer_until_ms.filter(|&until_ms| turn.now_ms < until_ms && turn.may(Rung::Steer));
        if self.steering != self.steer_until_ms.is_some() {
            self.steering = !self.steering;
            first.push(Command::Steer(self.steering));
        }
        // Holds cannot wait, and the taint has to be there before the replacement is scheduled.
        turn.commands.splice(..0, first);
    }
}

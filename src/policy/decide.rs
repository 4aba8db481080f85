//! What to do about a line that is due.

use super::action::{Action, Removal};
use super::case::{Case, STANDING_MS};
use super::cause::Cause;
use super::choice::{Candidate, Choice, choose};
use super::explain::{evidence, foreign_cause, merits, situation};
use super::response::{Rebuff, Response};
use super::turn::Turn;
use crate::model::{DiskLayout, Happening, LineKind, Obstacle, Pod, Resource, Rung, Signal};

impl Response {
    /// `replacing` is an action that cannot go on with its victim. Its hold has slowed the growth, so the forecast
    /// is not made again.
    pub(super) fn decide(&mut self, turn: &mut Turn, case: &Case, replacing: Option<Action>) {
        let (gauge, resource) = (case.gauge, case.resource());
        let choice = choose(turn.world, gauge, Some(case.mark), gauge.growth().as_ref());
        let cause = &choice.blame.cause;
        if let Some((obstacle, why)) = foreign_cause(&choice.blame, resource) {
            let pod = if let Cause::Protected(pod) = cause { Some(&**pod) } else { None };
            if let Some(pod) = pod.filter(|_| resource == Resource::Memory) {
                self.wards.blame(&pod.id, turn.now_ms);
            }
            // While an action runs, its victim's teardown moves memory and files about.
            if !self.actions.iter().any(|action| action.resource() == resource) {
                case.decline(turn, &choice, obstacle, pod, &why);
            }
            return;
        }
        if *cause == Cause::SelfLimiting || self.trim(turn, case, &choice) {
            return;
        }
        if replacing.is_none() && !case.is_borne_out(turn, &choice) {
            if *cause == Cause::Standing && case.headroom() < 0 && gauge.trend.watched_ms() >= STANDING_MS {
                case.decline(turn, &choice, Obstacle::NoCandidate, None, "no pod has been seen to cause it");
            }
            return;
        }
        if replacing.is_none() && self.actions.is_empty() && case.can_wait_for_hold(turn, &choice) {
            return;
        }
        if *cause == Cause::Cache && !turn.world.protected_is_next(gauge.signal) {
            let why = "the growth is page cache, which only kubelet counts, and no protected pod is next in its queue";
            return case.decline(turn, &choice, Obstacle::CacheOnly, None, why);
        }
        if !self.join_running(turn, case, &choice) && !case.relief_comes_in_time(turn, &choice) {
            match self.pick(turn, case, &choice) {
                Ok(victim) => self.begin(turn, case, &choice, victim, replacing),
                Err((obstacle, pod, why)) => case.decline(turn, &choice, obstacle, pod, &why),
            }
        }
    }

    /// Whether trimming deals with it for now.
    fn trim(&mut self, turn: &mut Turn, case: &Case, choice: &Choice) -> bool {
        let cache_counts = matches!(case.gauge.signal, Signal::Memory | Signal::AllocatableMemory);
        // A trim takes up to a second, which a burst does not leave.
        let in_time = choice.blame.cause != Cause::Pods
            || choice.blame.rate < case.headroom()
            || case.mark.kind == LineKind::Soft;
        cache_counts
            && case.memory_is_ample
            && in_time
            && turn.counts_on(Rung::Trim)
            && (self.trims.is_busy(turn) || self.trims.start(turn, case.gauge, case.headroom()))
    }

    /// Puts the case to the actions that are running, and says whether they are enough.
    fn join_running(&mut self, turn: &Turn, case: &Case, choice: &Choice) -> bool {
        let (mut relief, mut running) = (0, false);
        let same_device = |action: &Action| {
            turn.world.layout() == DiskLayout::Single || action.signal.filesystem() == case.gauge.signal.filesystem()
        };
        for action in self.actions.iter_mut().filter(|it| it.resource() == case.resource() && same_device(it)) {
            case.gauge.marks.iter().filter(|mark| mark.due_ms.is_some()).for_each(|mark| action.mind(case.gauge, mark));
            hold_growers(turn, action, choice);
            (relief, running) = (relief + action.relief_on_its_way(turn.now_ms), true);
        }
        let another_grower = choice.order.iter().any(|it| it.is_growing() && !self.is_victim(&it.pod.id));
        running && (!another_grower || (relief > 0 && case.headroom() + relief >= 0))
    }

    fn pick<'a>(
        &self,
        turn: &Turn,
        case: &Case,
        choice: &'a Choice,
    ) -> Result<&'a Candidate, (Obstacle, Option<&'a Pod>, String)> {
        let local = case.mark.kind != LineKind::Soft && turn.counts_on(Rung::Signal);
        let (mut last_resort, mut hindrance) = (None, None);
        let only_growers = self.actions.iter().any(|action| action.resource() == case.resource());
        let order = choice.order.iter().filter(|it| !self.is_victim(&it.pod.id) && (it.is_growing() || !only_growers));
        for candidate in order {
            let pod = &*candidate.pod;
            let (obstacle, why) = match self.rebuff(candidate, turn.now_ms) {
                _ if pod.deleted_by_unix_ms.is_some() && !local => {
                    (Obstacle::Terminating, "is already terminating, and that cannot be hurried")
                }
                Some(Rebuff::Budget) => (Obstacle::Budget, "is covered by a disruption budget that allows no eviction"),
                Some(Rebuff::Api) => {
                    (Obstacle::Api, "could not be evicted, because the API server did not carry it out")
                }
                Some(Rebuff::NoRelief) => (Obstacle::NoCandidate, "freed nothing when it was last stopped"),
                None if !local && !turn.counts_on(Rung::Evict) => {
                    (Obstacle::Api, "cannot be evicted, because that rung is unavailable")
                }
                None => return Ok(candidate),
            };
            let can_force =
                local && candidate.is_growing() && (obstacle != Obstacle::Budget || turn.counts_on(Rung::Override));
            last_resort = last_resort.or(can_force.then_some(candidate));
            hindrance = hindrance.or(Some((obstacle, Some(pod), format!("{} {why}", pod.api))));
        }
        last_resort.ok_or_else(|| {
            let need = case.resource().show(choice.need);
            let why = format!("no unprotected pod over its request is growing or would free the {need} that is needed");
            hindrance.unwrap_or((Obstacle::NoCandidate, None, why))
        })
    }

    fn begin(&mut self, turn: &mut Turn, case: &Case, choice: &Choice, victim: &Candidate, replacing: Option<Action>) {
        let (pod, resource) = (&*victim.pod, case.resource());
        if turn.world.paused {
            return case.decline(
                turn,
                choice,
                Obstacle::Paused,
                Some(pod),
                &format!("the guard is paused, or it would stop {}", pod.api),
            );
        }
        if let Some(brake) =
            self.brakes.forbid(resource, pod, victim.is_growing(), turn.config.max_victims, turn.now_ms)
        {
            let why = match brake {
                Obstacle::Breaker => "the last three actions brought no relief".into(),
                _ => format!("{} workloads have lost a pod in ten minutes", turn.config.max_victims),
            };
            return case.decline(
                turn,
                choice,
                brake,
                Some(pod),
                &format!("{why}, or the guard would stop {}", pod.api),
            );
        }
        if let Some(same) = replacing.as_ref().filter(|action| action.pod.id == pod.id) {
            return self.actions.push(same.clone());
        }
        let mut action = Action::new(turn, case.gauge, case.mark, victim, choice.blame.cause == Cause::Cache);
        let verb = match (action.removal, turn.is_dry()) {
            (Removal::Open, false) => "Evicting",
            (Removal::Open, true) => "Would evict",
            (_, false) => "Stopping",
            (_, true) => "Would stop",
        };
        let message =
            || format!("{verb} {}: {}; {}.", pod.api, situation(case.gauge, case.mark), merits(victim, resource));
        // A pod that was turned down a moment ago is tried again without another announcement.
        let news = match (turn.is_dry(), self.was_rebuffed(&pod.id)) {
            (true, _) => turn.mention(Happening::WouldAct, resource, Some(pod), message),
            (false, true) => false,
            (false, false) => {
                turn.report(Happening::Decided, resource, Some(pod), message());
                true
            }
        };
        if news {
            turn.back_up(evidence(turn.world, case.gauge, choice));
        }
        if !turn.is_dry() {
            action.held = replacing.map(|action| action.held).unwrap_or_default();
            hold_growers(turn, &mut action, choice);
            if action.removal == Removal::Open {
                self.steer_until_ms = Some(turn.now_ms + turn.config.timing.steer_for.as_millis() as i64);
            }
            self.actions.push(action);
        }
    }
}

fn hold_growers(turn: &Turn, action: &mut Action, choice: &Choice) {
    // Cache gets past a hold.
    if choice.blame.cause == Cause::Pods && action.kind != LineKind::Soft && turn.may(Rung::Hold) {
        for grower in choice.order.iter().filter(|it| it.is_growing()) {
            action.hold(&grower.pod.id);
        }
    }
}

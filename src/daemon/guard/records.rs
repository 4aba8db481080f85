//! What the guard leaves for others after each step: timings, saved brakes, the tape and its view.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Guard;
use crate::model::{Command, Detail, Happening, Report, Rung, Snapshot, View};
use crate::node::clock;
use crate::store::{BRAKES_FILE, saved};

impl Guard {
    pub(super) fn time_reactions(&self, commands: &[Command]) {
        for report in commands.iter().filter_map(Command::as_report) {
            if report.happening == Happening::Decided
                && let Some(due_ms) = self.state.due_ms(report.resource)
            {
                self.shared.board.observe_reaction(Duration::from_millis((clock::monotonic_ms() - due_ms) as u64));
            }
        }
    }

    pub(super) fn keep_records(&mut self, snapshot: Snapshot, commands: Vec<Command>) {
        if *self.state.brakes() != self.saved_brakes {
            self.saved_brakes = self.state.brakes().clone();
            let saved = saved::save(&self.shared.state_dir.join(BRAKES_FILE), &self.saved_brakes);
            self.problems.set("brakes", saved.err().map(|error| format!("cannot save the brakes: {error}")));
        }
        let Some(tape) = &mut self.tape else { return };
        let at_ms = snapshot.at_ms;
        tape.after_step(snapshot, commands);
        if self.scribe.is_idle()
            && let Some(entries) = tape.take(at_ms, false)
        {
            self.scribe.write(entries, at_ms);
        }
        self.problems.set("recorder", self.scribe.problem(at_ms));
    }

    pub(super) fn publish_view(&self, at_ms: i64) {
        let (state, config, complete) = (self.state.clone(), self.config.clone(), self.completion(at_ms));
        self.shared.board.publish(Box::new(move |detail| complete(state.view(&config, detail), detail)));
    }

    /// Adds to the policy's view what only the daemon knows.
    pub(super) fn completion(&self, at_ms: i64) -> impl Fn(View, Detail) -> View + use<> {
        let (node, recent, off_node) = (self.node.clone(), self.hands.recent.clone(), self.is_off_node());
        let reason = |rung| self.rungs.as_ref().and_then(|(_, reasons)| reasons.get(&rung).cloned());
        let allowed = Rung::ALL.iter().filter(|rung| self.config.mode.allows(**rung));
        let rungs: BTreeMap<_, _> = allowed.map(|&rung| (rung, reason(rung))).collect();
        let (problems, shortages, unix_ms) = (self.problems.all(), self.shortages.all(), clock::unix_ms());
        let pods_age_ms = self.knows_pods.then(|| self.watch_down_ms.map_or(0, |down_ms| at_ms - down_ms));
        let unreserved_bytes = self.reservation.short_by_bytes;
        move |mut view, detail| {
            view.data_age_ms.extend(pods_age_ms.map(|age_ms| ("pods".into(), age_ms)));
            let (node, rungs, problems, shortages) = (node.clone(), rungs.clone(), problems.clone(), shortages.clone());
            let recent = recent.iter().filter(|_| detail == Detail::All).map(|report| Report::clone(report)).collect();
            View { node, unix_ms, off_node, unreserved_bytes, rungs, recent, problems, shortages, ..view }
        }
    }
}

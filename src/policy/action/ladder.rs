//! When an action goes beyond asking the API server.

use super::{Action, Removal, TEARDOWN_MS};
use crate::model::text::duration;
use crate::model::{Command, Happening, Obstacle, Rung, Stop};
use crate::policy::turn::Turn;

/// How long the API server has to answer before the guard goes on without it.
const API_PATIENCE_MS: i64 = 4_000;

impl Action {
    /// `slipped` says that there is no room left to wait in.
    pub(super) fn escalate(&mut self, turn: &mut Turn, slipped: bool) {
        let age_ms = turn.now_ms - self.started_ms;
        let grace_ms = self.grace_s * 1_000;
        if slipped && turn.may(Rung::Hold) {
            if self.writers.contains(&self.pod.id) && !self.held.contains(&self.pod.id) {
                self.announce(turn, "froze it, because it is still writing and the line is near");
            }
            self.held.append(&mut self.writers);
        }
        let frozen = self.resource().is_on_disk() && self.held.contains(&self.pod.id);
        let why = |waited: &str| {
            if slipped { "the line is near".to_owned() } else { format!("{waited} {}", duration(age_ms)) }
        };
        match self.removal {
            Removal::Accepted { at_ms } => {
                let overdue = turn.now_ms > at_ms + grace_ms + TEARDOWN_MS && !self.resource().is_on_disk();
                if slipped || frozen || overdue {
                    self.stop(turn, Stop::Kill, &why("it has been stopping for"));
                }
            }
            Removal::InPlace if slipped || age_ms > grace_ms => {
                self.stop(turn, Stop::Kill, &why("it has been stopping for"))
            }
            Removal::InPlace => self.stop(turn, Stop::Term, "a DaemonSet's pod restarts in place"),
            // Going round the API goes round budgets, which is for the pod that causes the shortage alone.
            _ if !self.growing => {}
            Removal::Refused => {
                let held_too_long = self.held.contains(&self.pod.id) && age_ms > turn.max_grace_s() * 1_000;
                if !self.overriding && (slipped || held_too_long) && turn.may(Rung::Override) {
                    (self.overriding, self.ask_ms) = (true, Some(turn.now_ms));
                    self.announce(
                        turn,
                        "overriding its disruption budget: it is the one growing, and no other pod would do",
                    );
                }
                if slipped && self.overriding && self.kill_frees(turn) {
                    self.stop(turn, Stop::Kill, "the line is near");
                }
            }
            Removal::Open if !slipped && age_ms < API_PATIENCE_MS => {}
            Removal::Open if !self.kill_frees(turn) && self.held.contains(&self.pod.id) => {
                if age_ms >= API_PATIENCE_MS {
                    turn.mention(
                        Happening::Blocked(Obstacle::KillFreesNothing),
                        self.resource(),
                        Some(&self.pod),
                        || {
                            format!(
                                "Holding {} until the API server evicts it: its files would outlive a kill.",
                                self.pod.api
                            )
                        },
                    );
                }
            }
            // Unheld and not yet near the line, it may still stop by itself.
            Removal::Open if !slipped && !self.held.contains(&self.pod.id) => {}
            Removal::Open => {
                // A Job that exits 0 on SIGTERM would count as complete.
                let last_ms = if self.pod.restarts { API_PATIENCE_MS + grace_ms } else { grace_ms };
                if slipped || age_ms >= last_ms {
                    self.stop(turn, Stop::Kill, &why("the API server has not evicted it in"));
                } else if self.pod.restarts {
                    self.stop(turn, Stop::Term, &why("the API server has not evicted it in"));
                }
            }
        }
    }

    fn stop(&mut self, turn: &mut Turn, stop: Stop, why: &str) {
        // A kill is repeated while it has not worked: a container may have restarted, or been unknown at first.
        let sent = self.stopped.is_some_and(|(sent, _)| sent >= stop);
        let repeat = sent
            && stop == Stop::Kill
            && turn.now_ms - self.grew_ms < 100
            && self.stopped.is_some_and(|(_, ms)| self.grew_ms > ms + 300);
        if !turn.may(Rung::Signal) || (sent && !repeat) {
            return;
        }
        turn.commands.push(Command::Signal { pod: self.pod.id.clone(), resource: self.resource(), stop });
        if !sent {
            self.stopped = Some((stop, turn.now_ms));
            self.announce(turn, &format!("sent {stop} to its containers, because {why}"));
        }
    }

    fn announce(&self, turn: &mut Turn, what: &str) {
        let message = format!("{} holds {}; {what}.", self.pod.api, self.resource().amount(self.usage));
        turn.report(Happening::Escalated, self.resource(), Some(&self.pod), message);
    }
}

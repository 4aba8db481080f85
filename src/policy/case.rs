//! A line that is due, and the reasons to wait all the same.

use super::cause::Cause;
use super::choice::{Candidate, Choice};
use super::explain::{evidence, situation};
use super::gauge::{Gauge, Mark};
use super::pace::{DUE_EVERY_MS, DUE_PARTS};
use super::trend::scale;
use super::turn::Turn;
use crate::model::{HOLD_SLACK_BYTES, Happening, LineKind, Obstacle, Pod, Resource, Rung, Signal};

/// With no fall to go by, a signal is watched for this long first, in case one shows.
pub const STANDING_MS: i64 = 3_000;

const WRITER_STOPS_MS: i64 = 4_000;

/// A line, with what is known beside it.
pub struct Case<'a> {
    pub gauge: &'a Gauge,
    pub mark: &'a Mark,
    /// Real memory is far from its floor, whatever kubelet's figure says.
    pub memory_is_ample: bool,
    pub thrashing: bool,
}

impl Case<'_> {
    pub fn resource(&self) -> Resource {
        self.gauge.signal.resource()
    }

    pub fn headroom(&self) -> i64 {
        self.gauge.headroom(self.mark)
    }

    /// Whether the pods' own figures bear out that the line will be crossed.
    pub fn is_borne_out(&self, turn: &Turn, choice: &Choice) -> bool {
        let (blame, headroom) = (&choice.blame, self.headroom());
        let on_floor = self.mark.kind == LineKind::Floor;
        let below = |quarters| on_floor && self.gauge.reading.available < self.mark.level / 4 * quarters;
        let strained = below(2) || (self.thrashing && self.resource() == Resource::Memory);
        if blame.cause == Cause::Standing {
            let harmful = if on_floor { strained && below(3) } else { turn.world.protected_is_next(self.gauge.signal) };
            // On disk, kubelet's image cleanup may be about to free the space.
            return headroom < 0
                && harmful
                && !self.resource().is_on_disk()
                && self.gauge.trend.watched_ms() >= STANDING_MS;
        }
        // `MemAvailable` is an estimate, and a node can live just under the floor.
        let drifting =
            self.gauge.signal == Signal::RealMemory && !strained && scale(blame.present_rate, 120, 1) < self.mark.level;
        let lead_ms = turn.config.timing.lead.as_millis() as i64;
        !drifting && (headroom < 0 || scale(blame.present_rate, 2 * lead_ms, 1_000) >= headroom)
    }

    /// Whether holds could still stop the growth in time if they came later. The pods may yet stop by themselves.
    pub fn can_wait_for_hold(&self, turn: &Turn, choice: &Choice) -> bool {
        let growers = || choice.order.iter().filter(|it| it.is_growing());
        let all_holdable = choice.blame.cause == Cause::Pods && growers().count() == choice.blame.growers.len();
        let victim_grows = choice.order.first().is_some_and(Candidate::is_growing);
        let (rate, step) = (choice.blame.rate, self.gauge.step());
        let while_stopping = match self.resource() {
            Resource::Pids => 0,
            // Time runs out three quarters of the way to the line.
            Resource::Memory => growers().map(|it| creep_bytes(it.frees(), turn.grace_s(&it.pod)) / 3 * 4).sum(),
            // A writer is frozen only when time has run out. Before that it gets a few seconds to stop by itself.
            Resource::Disk | Resource::Inodes => {
                let survey_ms = turn.world.survey.as_ref().map_or(0, |survey| survey.finished_ms - survey.started_ms);
                scale(rate, WRITER_STOPS_MS + 2 * survey_ms, 1_000)
            }
        };
        // Room for the case to be heard twice more, at the pace at which pods are measured while a line is due.
        let finest =
            if self.resource().is_on_disk() { step } else { (step / DUE_PARTS).max(scale(rate, DUE_EVERY_MS, 1_000)) };
        let needed = while_stopping + rate / 8 + 2 * finest.min(step).min(rate / 2);
        let has_hold = turn.counts_on(Rung::Hold) && turn.counts_on(Rung::Signal);
        has_hold && all_holdable && victim_grows && self.mark.kind != LineKind::Soft && self.headroom() > needed
    }

    /// Whether a pod that would do is terminating already, with a deadline that comes before the line.
    pub fn relief_comes_in_time(&self, turn: &Turn, choice: &Choice) -> bool {
        let left_ms = self.gauge.reached_in_ms(self.headroom()).unwrap_or(i64::MAX).min(30_000);
        let mut deadlines = choice.order.iter().filter_map(|candidate| candidate.pod.deleted_by_unix_ms);
        deadlines.any(|deadline_ms| (0..left_ms).contains(&(deadline_ms - turn.unix_ms)))
    }

    pub fn decline(&self, turn: &mut Turn, choice: &Choice, obstacle: Obstacle, pod: Option<&Pod>, why: &str) {
        let message = || format!("Not acting, although {}: {why}.", situation(self.gauge, self.mark));
        if turn.mention(Happening::Blocked(obstacle), self.resource(), pod, message) {
            turn.back_up(evidence(turn.world, self.gauge, choice));
        }
    }
}

/// What one thread of a pod of this size still gains under `memory.high`. The kernel lets 1.4% over go by, and from
/// there allows 4 KiB a second over the square of the excess. So a large pod gains a smaller share than a small one.
fn creep_bytes(usage_bytes: i64, seconds: i64) -> i64 {
    let usage = usage_bytes as f64;
    ((0.014 * usage).powi(3) + 3.0 * 4096.0 * usage * usage * seconds as f64).cbrt() as i64 + HOLD_SLACK_BYTES
}

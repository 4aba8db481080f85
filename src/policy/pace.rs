//! How soon to look again, and how closely. None of this decides anything, so a replay has no need of it.

use super::thresholds::{Nearness, SignalState};
use super::tuning::*;
use super::{State, scale};
use crate::model::{LineKind, Resource, Signal, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub sleep_ms: i64,
    /// How long it is enough to check, after each sleep, that nothing has moved.
    pub glance_for_ms: i64,
    pub filesystems_every_ms: i64,
    pub survey: Option<SurveyNeed>,
}

/// From the least pressing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SurveyNeed {
    Routine,
    InodesNow,
    AllNow,
}

impl State {
    /// `fill_bytes_per_s` is the fastest that this machine can take memory.
    pub fn pace(&self, fill_bytes_per_s: i64) -> Pace {
        let is_busy = self.node.census_ms < Some(self.working.pods_changed_ms) || self.working.response.has_timers();
        let mut pace = Pace {
            sleep_ms: LONGEST_SLEEP_MS,
            glance_for_ms: if is_busy { BUSY_GLANCING_MS } else { LONGEST_GLANCING_MS },
            filesystems_every_ms: LONGEST_DISK_SLEEP_MS,
            survey: None,
        };
        if !self.working.response.barred.is_empty() {
            (pace.sleep_ms, pace.glance_for_ms) = (BARRED_SLEEP_MS, 0);
        }
        for state in self.working.signals.values() {
            let (is_acting, is_on_disk) = (self.is_acting_on(state.signal), state.resource().is_on_disk());
            let is_watched = state.thresholds.iter().any(|it| it.watched_ms.or(it.crossed_ms).is_some());
            let (shortest_ms, falling_ms) = match is_on_disk {
                true => (SHORTEST_DISK_SLEEP_MS, FALLING_DISK_SLEEP_MS),
                false => (SHORTEST_SLEEP_MS, FALLING_SLEEP_MS),
            };
            let safe_ms =
                if is_acting { SHORTEST_SLEEP_MS } else { safe_sleep_ms(state, fill_bytes_per_s).max(shortest_ms) };
            let mut sleep_ms = safe_ms.min(next_level_ms(state).max(falling_ms));
            if !is_on_disk && self.working.now_ms > state.reading.at_ms && state.is_fresh(self.working.now_ms) {
                sleep_ms = sleep_ms.min(LOST_READING_SLEEP_MS);
            }
            if is_acting || is_watched || (!is_on_disk && is_near(state, state.reading.available)) {
                pace.glance_for_ms = 0;
            }
            if is_on_disk {
                pace.filesystems_every_ms = pace.filesystems_every_ms.min(sleep_ms);
                pace.survey = pace.survey.max(self.survey_need(state));
            }
            // The filesystems' own thread wakes the guard when they move, but not to confirm a reading.
            if !is_on_disk || is_acting || is_watched {
                let is_unconfirmed = state.thresholds.iter().any(|it| it.due_ms == Some(self.working.now_ms));
                pace.sleep_ms = pace.sleep_ms.min(if is_unconfirmed && !is_on_disk { 0 } else { sleep_ms });
            }
        }
        pace
    }

    /// Whether to read every pod's cgroup along with these readings.
    pub fn wants_census(&self, snapshot: &Snapshot) -> bool {
        let Some(census_ms) = self.node.census_ms else { return true };
        let age_ms = snapshot.at_ms - census_ms;
        let mut signals = self.working.signals.values().filter(|state| !state.resource().is_on_disk());
        let is_imminent = |state: &SignalState| !self.is_judged_due(state.signal) && until_due_ms(state) <= IMMINENT_MS;
        // A decision that is moments away is made on recent figures, and not kept waiting for new ones.
        if age_ms < URGENT_USAGE_MS && !self.is_acting() && signals.clone().any(is_imminent) {
            return false;
        }
        age_ms >= if self.working.pods_changed_ms > census_ms { NEW_PODS_USAGE_MS } else { CALM_USAGE_MS }
            || (age_ms >= BARRED_SLEEP_MS && self.working.response.barred.awaits_cgroup(&self.node))
            || signals.any(|state| {
                let level = snapshot.readings.get(&state.signal).map(|reading| reading.available);
                level.and_then(|level| self.measure_within_ms(state, level)).is_some_and(|ms| age_ms >= ms)
            })
    }

    /// Whether the last census is too old to show to people.
    pub fn census_is_stale(&self, snapshot: &Snapshot) -> bool {
        let has_moved = |state: &SignalState| {
            let moved = snapshot.readings.get(&state.signal).and_then(|it| self.moved(state, it.available));
            !state.resource().is_on_disk() && moved >= Some(state.step())
        };
        self.node.census_ms < Some(self.working.pods_changed_ms) || self.working.signals.values().any(has_moved)
    }

    /// Whether to read the signs of thrashing along with a census.
    pub fn wants_strain(&self, now_ms: i64) -> bool {
        self.is_near_a_line(Signal::RealMemory) && self.working.credits.wants_counters(now_ms)
    }

    pub fn is_near_a_line(&self, signal: Signal) -> bool {
        self.working.signals.get(&signal).is_some_and(|state| is_near(state, state.reading.available))
    }

    fn is_judged_due(&self, signal: Signal) -> bool {
        self.working.judged.get(&signal).is_some_and(|it| it.nearness == Nearness::Due)
    }

    fn is_acting_on(&self, signal: Signal) -> bool {
        self.working.response.actions.iter().any(|action| action.watches(signal))
    }

    /// How far the signal is from where it was when the pods were last measured, if they ever were.
    fn moved(&self, state: &SignalState, level: i64) -> Option<i64> {
        Some((self.usage.get(&state.signal)?.latest()?.available - level).abs())
    }

    /// How old the pods' figures may get with the signal at this level, if there is any reason to renew them.
    fn measure_within_ms(&self, state: &SignalState, level: i64) -> Option<i64> {
        let headroom = level - state.thresholds.first()?.level;
        let moved = self.moved(state, level).unwrap_or(i64::MAX);
        let is_watched = state.thresholds.iter().any(|threshold| threshold.watched_ms.is_some());
        let is_due_soon = until_due_ms(state) <= USAGE_FRESH_MS + 2 * self.node.measuring_ms(state.resource());
        let is_judged = self.is_judged_due(state.signal);
        if moved >= state.step() && is_near(state, level) || (is_due_soon && moved >= state.material()) {
            Some(0)
        } else if self.is_acting_on(state.signal) || (is_due_soon && (!is_judged || moved >= state.material() / 2)) {
            Some(URGENT_USAGE_MS)
        } else if is_watched {
            Some(WATCHED_USAGE_MS)
        } else {
            let is_unsettled = headroom < state.share(WATCH_PPM) && moved > state.material() / SETTLE_PARTS;
            (is_unsettled || moved / FAR_STEPS >= state.step()).then_some(SETTLE_MS)
        }
    }

    fn survey_need(&self, state: &SignalState) -> Option<SurveyNeed> {
        let Some(survey) = &self.node.survey else { return Some(SurveyNeed::Routine) };
        let (age_ms, cost_ms) = (self.working.now_ms - survey.finished_ms, survey.finished_ms - survey.started_ms);
        let level = state.reading.available;
        let moved = self.moved(state, level).unwrap_or(0);
        let Some(within_ms) = self.measure_within_ms(state, level) else {
            let changed =
                self.working.pods_changed_ms > survey.started_ms || is_near(state, level) || moved >= state.step();
            return (age_ms >= if changed { CALM_SCAN_MS } else { STILL_SCAN_MS }).then_some(SurveyNeed::Routine);
        };
        let is_acting = self.is_acting_on(state.signal);
        let is_urgent = is_acting || is_near(state, level);
        let is_still = moved <= state.material() / SETTLE_PARTS && state.falling_per_s() == 0;
        let rest_ms = match within_ms {
            0 => 0,
            _ if is_acting => cost_ms.max(within_ms),
            WATCHED_USAGE_MS if is_still && self.working.judged.contains_key(&state.signal) => {
                (SCAN_REST_TIMES * cost_ms).max(STILL_BREACH_SCAN_MS)
            }
            _ if is_urgent => within_ms,
            _ => (SCAN_REST_TIMES * cost_ms).max(within_ms),
        };
        let urgent = if state.resource() == Resource::Inodes { SurveyNeed::InodesNow } else { SurveyNeed::AllNow };
        (age_ms >= rest_ms).then_some(if is_urgent { urgent } else { SurveyNeed::Routine })
    }
}

fn is_near(state: &SignalState, level: i64) -> bool {
    state.thresholds.iter().any(|threshold| level - threshold.level < NEAR_STEPS * state.step())
}

/// When a threshold comes due at the present rate.
fn until_due_ms(state: &SignalState) -> i64 {
    let each = state.thresholds.iter().filter_map(|threshold| match threshold.due_ms {
        Some(_) => Some(0),
        None if threshold.kind == LineKind::Soft => None,
        None => state.falls_in_ms(state.until_due(threshold)),
    });
    each.min().unwrap_or(i64::MAX)
}

/// A part of the time to the next level that calls for something, since the rate is an average and may be rising.
fn next_level_ms(state: &SignalState) -> i64 {
    let distances = state.thresholds.iter().filter(|it| it.kind != LineKind::Soft).map(|threshold| {
        let room = state.available(threshold) - threshold.limit();
        [state.until_due(threshold) / 2, room / 8].into_iter().find(|&distance| distance > 0).unwrap_or(state.step())
    });
    let rate = state.demand_per_s();
    distances.min().filter(|_| rate > 0).map_or(i64::MAX, |distance| scale(distance, 1_000, rate))
}

/// How long the fastest possible growth would take to get close to a threshold.
fn safe_sleep_ms(state: &SignalState, fill_bytes_per_s: i64) -> i64 {
    // Creating a file or a task costs about as much as faulting in this much memory.
    let worst_per_s = match state.resource() {
        Resource::Memory | Resource::Disk => fill_bytes_per_s,
        Resource::Inodes => fill_bytes_per_s >> 16,
        Resource::Pids => fill_bytes_per_s >> 20,
    };
    let distances = state.thresholds.iter().filter(|it| it.kind != LineKind::Soft).map(|threshold| {
        let headroom = state.headroom(threshold);
        let distance = (headroom - state.share(WATCH_PPM)).max(headroom.abs() / 4);
        let is_under_floor = threshold.kind == LineKind::Floor && headroom < 0;
        if is_under_floor { distance.min(state.reading.available / 4) } else { distance }
    });
    distances.min().map_or(i64::MAX, |distance| scale(distance, 1_000, worst_per_s))
}

//! How soon to look again, and how closely. None of this decides anything, so a replay has no need of it.

use super::State;
use super::gauge::Gauge;
use super::trend::scale;
use crate::config::Config;
use crate::model::{LineKind, Reading, Resource, Signal, Snapshot};

const LONGEST_SLEEP_MS: i64 = 2_000;
const LONGEST_GLANCING_MS: i64 = 30_000;
/// While something waits on a timer: a census of new pods, the taint, a pod that was killed in place.
const BUSY_GLANCING_MS: i64 = 5_000;
const LONGEST_DISK_SLEEP_MS: i64 = 10_000;
const SHORTEST_SLEEP_MS: i64 = 10;
const SHORTEST_DISK_SLEEP_MS: i64 = 50;
const CALM_CENSUS_MS: i64 = 120_000;
const CALM_SURVEY_MS: i64 = 600_000;
/// For a disk whose level has not moved, on a node whose pods have not changed.
const STILL_SURVEY_MS: i64 = 3_600_000;
/// Pods are measured at every step from this many steps above a line.
const NEAR_STEPS: i64 = 20;
const RECENT_MS: i64 = 100;
const IMMINENT_MS: i64 = 20;
/// Once a line is due they are measured at each such part of a step too, but no more often than this.
pub(super) const DUE_PARTS: i64 = 4;
pub(super) const DUE_EVERY_MS: i64 = 50;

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
    pub fn pace(&self, config: &Config, fill_bytes_per_s: i64) -> Pace {
        let is_busy = self.world.census_ms < Some(self.pods_changed_ms) || self.response.has_timers();
        let mut pace = Pace {
            sleep_ms: LONGEST_SLEEP_MS,
            glance_for_ms: if is_busy { BUSY_GLANCING_MS } else { LONGEST_GLANCING_MS },
            filesystems_every_ms: LONGEST_DISK_SLEEP_MS,
            survey: None,
        };
        for gauge in self.gauges.values() {
            let resource = gauge.signal.resource();
            let acting = self.response.actions.iter().any(|action| action.resource() == resource);
            let safe_ms = if acting { 0 } else { safe_sleep_ms(gauge, config, fill_bytes_per_s) };
            let near = !resource.is_on_disk() && is_near(gauge, gauge.reading.available);
            if acting || near || gauge.marks.iter().any(|mark| mark.due_ms.or(mark.crossed_ms).is_some()) {
                pace.glance_for_ms = 0;
            }
            if acting {
                pace.sleep_ms = pace.sleep_ms.min(SHORTEST_DISK_SLEEP_MS);
            }
            if resource.is_on_disk() {
                pace.filesystems_every_ms = pace.filesystems_every_ms.min(safe_ms.max(SHORTEST_DISK_SLEEP_MS));
                pace.survey = pace.survey.max(self.survey_need(gauge, acting));
            } else {
                pace.sleep_ms = pace.sleep_ms.min(safe_ms.max(SHORTEST_SLEEP_MS)).min(self.until_due_ms(gauge, config));
            }
        }
        pace
    }

    /// Whether to read every pod's cgroup along with these readings.
    pub fn wants_census(&self, config: &Config, snapshot: &Snapshot) -> bool {
        let Some(census_ms) = self.world.census_ms else { return true };
        let age_ms = snapshot.at_ms - census_ms;
        let pods_changed = self.pods_changed_ms > census_ms;
        let gauges = self.gauges.values().filter(|gauge| !gauge.signal.resource().is_on_disk());
        // A decision that is moments away is made on recent figures, and not kept waiting for new ones.
        if age_ms < RECENT_MS
            && !self.is_acting()
            && gauges.clone().any(|it| self.until_due_ms(it, config) <= IMMINENT_MS)
        {
            return false;
        }
        age_ms >= if pods_changed { 5_000 } else { CALM_CENSUS_MS }
            || gauges.into_iter().any(|gauge| {
                let acting = self.response.actions.iter().any(|action| action.signal == gauge.signal);
                let level = snapshot.readings.get(&gauge.signal).map(|reading| reading.available);
                level.and_then(|level| measure_within_ms(gauge, level, acting)).is_some_and(|ms| age_ms >= ms)
            })
    }

    /// Whether the last census is too old to show to people.
    pub fn census_is_stale(&self, snapshot: &Snapshot) -> bool {
        let moved = |(signal, reading): (&Signal, &Reading)| {
            let gauge = self.gauges.get(signal).filter(|_| !signal.resource().is_on_disk())?;
            steps_moved(gauge, reading.available)
        };
        self.world.census_ms < Some(self.pods_changed_ms)
            || snapshot.readings.iter().filter_map(moved).any(|steps| steps > 0)
    }

    /// Whether to read the signs of thrashing along with a census.
    pub fn wants_strain(&self, now_ms: i64) -> bool {
        self.is_near_a_line(Signal::RealMemory) && self.reserves.wants_counters(now_ms)
    }

    pub fn is_near_a_line(&self, signal: Signal) -> bool {
        self.gauges.get(&signal).is_some_and(|gauge| is_near(gauge, gauge.reading.available))
    }

    /// When a line comes due at the present rate, or at once if one just has and a second reading must confirm it.
    fn until_due_ms(&self, gauge: &Gauge, config: &Config) -> i64 {
        let each = gauge.marks.iter().filter_map(|mark| match mark.due_ms {
            Some(due_ms) => (due_ms == self.now_ms && gauge.weighed_ms.is_none()).then_some(0),
            None if mark.kind == LineKind::Soft => None,
            // Half of it, since the rate is an average and may be rising.
            None => gauge.reached_in_ms(gauge.headroom(mark) - gauge.margin(config)).map(|ms| (ms / 2).max(2)),
        });
        each.min().unwrap_or(i64::MAX)
    }

    fn survey_need(&self, gauge: &Gauge, acting: bool) -> Option<SurveyNeed> {
        let Some(survey) = &self.world.survey else { return Some(SurveyNeed::Routine) };
        let (age_ms, cost_ms) = (self.now_ms - survey.finished_ms, survey.finished_ms - survey.started_ms);
        let level = gauge.reading.available;
        let Some(within_ms) = measure_within_ms(gauge, level, acting) else {
            let changed = self.pods_changed_ms > survey.started_ms
                || is_near(gauge, level)
                || steps_moved(gauge, level) > Some(0);
            return (age_ms >= if changed { CALM_SURVEY_MS } else { STILL_SURVEY_MS }).then_some(SurveyNeed::Routine);
        };
        let near = acting || is_near(gauge, level);
        let rest_ms = match within_ms {
            0 => 0,
            _ if acting => cost_ms.max(250),
            _ if gauge.weighed_ms.is_some() && gauge.trend.falling_per_s() == 0 => (10 * cost_ms).max(10_000),
            _ if near => within_ms,
            _ => (10 * cost_ms).max(within_ms),
        };
        let urgent =
            if gauge.signal.resource() == Resource::Inodes { SurveyNeed::InodesNow } else { SurveyNeed::AllNow };
        (age_ms >= rest_ms).then_some(if near { urgent } else { SurveyNeed::Routine })
    }
}

fn is_near(gauge: &Gauge, level: i64) -> bool {
    gauge.marks.iter().any(|mark| level - mark.level < NEAR_STEPS * gauge.step())
}

/// Since the pods were last measured, if they ever were.
fn steps_moved(gauge: &Gauge, level: i64) -> Option<i64> {
    Some((gauge.ledger.latest()?.level - level).abs() / gauge.step())
}

/// How old the pods' figures may get with the signal at this level, if there is any reason to renew them.
fn measure_within_ms(gauge: &Gauge, level: i64, acting: bool) -> Option<i64> {
    if gauge.marks.is_empty() {
        return None;
    }
    let moved_steps = steps_moved(gauge, level).unwrap_or(i64::MAX);
    if moved_steps >= 1 && is_near(gauge, level) {
        Some(0)
    } else if acting {
        Some(100)
    } else if gauge.marks.iter().any(|mark| mark.due_ms.is_some()) {
        let fell = gauge.ledger.latest().is_some_and(|it| it.level - level >= gauge.step() / DUE_PARTS);
        Some(match gauge.weighed_ms {
            None => 100,
            Some(_) if fell && !gauge.signal.resource().is_on_disk() => DUE_EVERY_MS,
            Some(_) => 500,
        })
    } else {
        (moved_steps >= 8).then_some(1_000)
    }
}

/// How long the fastest possible growth would take to get close to a line.
fn safe_sleep_ms(gauge: &Gauge, config: &Config, fill_bytes_per_s: i64) -> i64 {
    // Creating a file or a task costs about as much as faulting in this much memory.
    let worst_per_s = match gauge.signal.resource() {
        Resource::Memory | Resource::Disk => fill_bytes_per_s,
        Resource::Inodes => fill_bytes_per_s >> 16,
        Resource::Pids => fill_bytes_per_s >> 20,
    };
    let distances = gauge.marks.iter().filter(|mark| mark.kind != LineKind::Soft).map(|mark| {
        let headroom = gauge.headroom(mark);
        let distance = (headroom - gauge.max_margin(config)).max(headroom.abs() / 4);
        if mark.kind == LineKind::Floor && headroom < 0 { distance.min(gauge.reading.available / 4) } else { distance }
    });
    distances.min().map_or(i64::MAX, |distance| scale(distance, 1_000, worst_per_s))
}

//! A guard's past decisions, within the room that they get on its Node.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::text::clipped;
use super::{Happening, Report, Resource};

pub const HISTORY_ANNOTATION: &str = "evictguard/history";

/// Every client that watches Nodes receives it with each change.
pub const MAX_HISTORY_BYTES: usize = 8 << 10;
const MAX_MESSAGE_BYTES: usize = 400;
const MAX_NAME_BYTES: usize = 320;
/// A standing condition is reported every five minutes. With a gap of up to this, it is still the same one.
const SAME_INCIDENT_MS: i64 = 15 * 60_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub id: String,
    pub time: Timestamp,
    /// With more than one, the row stands for a workload's like decisions of one day, and describes the first.
    pub count: u32,
    pub last_time: Timestamp,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    /// Such as `Deployment/web`.
    pub workload: Option<String>,
    pub reason: String,
    pub resource: Resource,
    pub message: String,
}

impl Decision {
    /// Good news is not kept.
    pub fn of(report: &Report) -> Option<Self> {
        let time = Timestamp::from_millisecond(report.unix_ms).ok().filter(|_| !report.happening.is_routine())?;
        let pod = report.pod.as_ref();
        let decision = Self {
            id: report.id(),
            time,
            count: 1,
            last_time: time,
            namespace: pod.map(|pod| pod.namespace.clone()),
            pod: pod.map(|pod| pod.name.clone()),
            workload: pod.map(|pod| pod.workload_name()),
            reason: report.happening.reason().into(),
            resource: report.resource,
            message: report.message.clone(),
        };
        Some(decision.bounded())
    }

    fn bounded(self) -> Self {
        let name = |text: Option<String>| text.map(|text| clipped(&text, MAX_NAME_BYTES));
        Self {
            id: clipped(&self.id, 32),
            namespace: name(self.namespace),
            pod: name(self.pod),
            workload: name(self.workload),
            reason: clipped(&self.reason, 32),
            message: clipped(&self.message, MAX_MESSAGE_BYTES),
            ..self
        }
    }

    pub fn is(&self, happening: &Happening) -> bool {
        self.reason == happening.reason()
    }

    pub fn picks_a_victim(&self) -> bool {
        self.is(&Happening::Decided) || self.is(&Happening::WouldAct)
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.namespace, &self.workload, &self.reason, self.resource)
            == (&other.namespace, &other.workload, &other.reason, other.resource)
    }

    /// A pod that `report` mode names again and again would have been evicted once.
    fn repeats(&self, earlier: &Self) -> bool {
        let is_standing = !self.is(&Happening::Decided) && !self.is(&Happening::Escalated);
        let gap_ms = self.time.as_millisecond() - earlier.last_time.as_millisecond();
        is_standing && self.is_like(earlier) && self.pod == earlier.pod && gap_ms <= SAME_INCIDENT_MS
    }

    fn day(&self) -> i64 {
        self.time.as_second() / 86_400
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Oldest first.
    pub decisions: Vec<Decision>,
    /// Victims up to this time may have been dropped for lack of room.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub victims_cut_until: Option<Timestamp>,
    /// The same for the other decisions, which go first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub others_cut_until: Option<Timestamp>,
}

impl History {
    /// Whatever a node has written comes out bounded and fit to print.
    pub fn parse(annotation: &str) -> Option<Self> {
        let history: Self = serde_json::from_str(annotation).ok().filter(|_| annotation.len() <= MAX_HISTORY_BYTES)?;
        Some(Self { decisions: history.decisions.into_iter().map(Decision::bounded).collect(), ..history })
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it has no map with keys other than strings")
    }

    pub fn add(&mut self, decision: Decision) {
        match self.decisions.iter_mut().rfind(|earlier| decision.repeats(earlier)) {
            Some(earlier) => earlier.last_time = earlier.last_time.max(decision.last_time),
            None => self.decisions.push(decision),
        }
        self.make_room();
    }

    /// For what a guard decided before it could read its Node.
    pub fn append(&mut self, later: Self) {
        self.victims_cut_until = self.victims_cut_until.max(later.victims_cut_until);
        self.others_cut_until = self.others_cut_until.max(later.others_cut_until);
        later.decisions.into_iter().for_each(|decision| self.add(decision));
    }

    /// Detail goes before totals do: first like decisions are folded, then old rows that name no victim are dropped,
    /// and then the oldest. The newest row stays, since it is the one that somebody is about to look for.
    fn make_room(&mut self) {
        while self.decisions.len() > 1 && self.to_json().len() > MAX_HISTORY_BYTES {
            let older = &self.decisions[..self.decisions.len() - 1];
            let first_like = |later: usize| {
                older[..later].iter().position(|it| it.is_like(&older[later]) && it.day() == older[later].day())
            };
            if let Some((first, later)) = (0..older.len()).find_map(|later| Some((first_like(later)?, later))) {
                let later = self.decisions.remove(later);
                let first = &mut self.decisions[first];
                first.count = first.count.saturating_add(later.count);
                first.last_time = first.last_time.max(later.last_time);
                continue;
            }
            let other = older[..older.len().div_ceil(2)].iter().position(|it| !it.picks_a_victim());
            let dropped = self.decisions.remove(other.unwrap_or(0));
            let cut = if dropped.picks_a_victim() { &mut self.victims_cut_until } else { &mut self.others_cut_until };
            *cut = Some(dropped.last_time).max(*cut);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Obstacle, Owner, PodRef};

    const MINUTE_MS: i64 = 60_000;

    fn decision(happening: Happening, workload: &str, pod: &str, minute: i64) -> Decision {
        let owner = Some(Owner { kind: "StatefulSet".into(), name: workload.into(), ..Owner::default() });
        let pod = Some(PodRef { namespace: "shop".into(), name: pod.into(), owner, ..PodRef::default() });
        let (unix_ms, message) = (minute * MINUTE_MS, "word ".repeat(52));
        Decision::of(&Report { unix_ms, happening, resource: Resource::Memory, pod, message, evidence: None }).unwrap()
    }

    fn history(decisions: impl IntoIterator<Item = Decision>) -> History {
        let mut history = History::default();
        for decision in decisions {
            history.add(decision);
            assert!(History::parse(&history.to_json()).as_ref() == Some(&history), "it no longer fits");
        }
        history
    }

    fn total(history: &History) -> u32 {
        history.decisions.iter().map(|it| it.count).sum()
    }

    #[test]
    fn a_pod_that_stays_named_counts_once_and_one_that_is_stopped_twice_counts_twice() {
        let count = |happening: Happening, minutes: [i64; 3]| {
            total(&history(minutes.map(|minute| decision(happening.clone(), "web", "web-0", minute))))
        };
        assert_eq!(count(Happening::WouldAct, [0, 15, 30]), 1);
        assert_eq!(count(Happening::WouldAct, [0, 15, 31]), 2);
        assert_eq!(count(Happening::Decided, [0, 1, 2]), 3);
    }

    #[test]
    fn a_week_of_one_workloads_victims_keeps_its_total_and_its_newest_row() {
        let victims = (0..1_008).map(|n| decision(Happening::WouldAct, "web", &format!("web-{n}"), n * 10));
        let history = history(victims);
        assert_eq!((total(&history), history.victims_cut_until), (1_008, None));
        assert_eq!(history.decisions.last().map(|it| (it.pod.as_deref(), it.count)), Some((Some("web-1007"), 1)));
    }

    #[test]
    fn victims_outlast_other_rows_and_every_cut_is_marked() {
        let blocked = |n: i64| decision(Happening::Blocked(Obstacle::NoCandidate), &n.to_string(), "pod", n);
        let kept = history([decision(Happening::Decided, "web", "web-0", 0)].into_iter().chain((1..100).map(blocked)));
        assert_eq!((kept.decisions[0].pod.as_deref(), kept.victims_cut_until), (Some("web-0"), None));
        assert!(kept.others_cut_until.is_some_and(|cut| cut < kept.decisions[1].time));

        let cut = history((0..100).map(|n| decision(Happening::Decided, &n.to_string(), "pod", n)));
        let first_kept_ms = cut.decisions[0].time.as_millisecond();
        assert_eq!(cut.victims_cut_until.map(Timestamp::as_millisecond), Some(first_kept_ms - MINUTE_MS));
    }
}

//! Which reports become Events, and in what order.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Happening, Notice, Report};

const CAPACITY: usize = 32;
const KEPT_FOR: Duration = Duration::from_secs(10 * 60);
/// The sustained rate is one report in this time.
const INTERVAL: Duration = Duration::from_secs(10);
/// How many reports may go at once. Chatter gets fewer, which leaves the rest to decisions.
const DECISION_BURST: u32 = 30;
const CHATTER_BURST: u32 = 10;
/// The same chatter about the same pod is not repeated within this time.
const QUIET_FOR: Duration = Duration::from_secs(5 * 60);

pub struct Letter {
    /// Names its Events, so that a retry cannot double them.
    pub id: u32,
    pub notice: Notice,
    added: Instant,
}

pub struct Outbox {
    /// Decisions first, then by age.
    waiting: VecDeque<Letter>,
    /// When the reports accepted so far will have been paid for at the sustained rate.
    paid_at: Instant,
    /// Bounded by the rate limit.
    recent_chatter: VecDeque<(Instant, Report)>,
}

fn is_chatter(report: &Report) -> bool {
    matches!(report.happening, Happening::Trimmed | Happening::Held | Happening::Blocked(_) | Happening::OwnLimit)
}

impl Outbox {
    pub fn new(now: Instant) -> Self {
        Self { waiting: VecDeque::new(), paid_at: now, recent_chatter: VecDeque::new() }
    }

    pub fn add(&mut self, notice: Notice, now: Instant) {
        let report = &notice.report;
        let chatter = is_chatter(report);
        self.recent_chatter.retain(|(at, _)| now - *at < QUIET_FOR);
        let repeated = self.recent_chatter.iter().any(|(_, earlier)| {
            (&earlier.happening, earlier.resource, &earlier.pod) == (&report.happening, report.resource, &report.pod)
        });
        let paid_at = self.paid_at.max(now) + INTERVAL;
        if repeated || paid_at > now + INTERVAL * if chatter { CHATTER_BURST } else { DECISION_BURST } {
            return;
        }
        self.paid_at = paid_at;

        let decisions = self.waiting.partition_point(|letter| !is_chatter(&letter.notice.report));
        if chatter {
            self.recent_chatter.push_back((now, report.clone()));
        }
        let place = if chatter { self.waiting.len() } else { decisions };
        self.waiting.insert(place, Letter { id: fastrand::u32(..), notice, added: now });
        self.waiting.truncate(CAPACITY);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The letter to send now. It stays until [`Self::sent`].
    pub fn next(&mut self, now: Instant) -> Option<&Letter> {
        self.waiting.retain(|letter| now - letter.added < KEPT_FOR);
        self.waiting.front()
    }

    pub fn sent(&mut self) {
        self.waiting.pop_front();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Obstacle, PodRef, Resource};

    fn report(happening: Happening, pod: usize) -> Notice {
        let pod = Some(PodRef { name: pod.to_string(), ..PodRef::default() });
        let report =
            Report { unix_ms: 0, happening, resource: Resource::Memory, pod, message: String::new(), evidence: None };
        Notice { report, for_owner: None }
    }

    fn reasons(outbox: &mut Outbox, now: Instant) -> Vec<&'static str> {
        std::iter::from_fn(|| {
            let reason = outbox.next(now)?.notice.report.happening.reason();
            outbox.sent();
            Some(reason)
        })
        .collect()
    }

    #[test]
    fn a_flood_of_chatter_neither_delays_nor_displaces_a_decision() {
        let now = Instant::now();
        let mut outbox = Outbox::new(now);
        (0..1000).for_each(|pod| outbox.add(report(Happening::Trimmed, pod), now));
        outbox.add(report(Happening::Decided, 0), now);
        assert_eq!(reasons(&mut outbox, now), [vec!["PressureVictim"], vec!["CacheTrimmed"; 10]].concat());
    }

    #[test]
    fn the_same_obstacle_is_told_once_in_five_minutes() {
        let start = Instant::now();
        let mut outbox = Outbox::new(start);
        let mut told = 0;
        for now in (0..=600).map(|s| start + Duration::from_secs(s)) {
            outbox.add(report(Happening::Blocked(Obstacle::Budget), 0), now);
            told += reasons(&mut outbox, now).len();
        }
        assert_eq!(told, 3);
    }

    #[test]
    fn a_long_outage_keeps_a_bounded_queue_and_forgets_old_reports() {
        let mut now = Instant::now();
        let mut outbox = Outbox::new(now);
        for pod in 0..500 {
            now += Duration::from_secs(1);
            outbox.add(report(Happening::Trimmed, pod), now);
            outbox.add(report(Happening::Decided, pod), now);
        }
        assert!(outbox.recent_chatter.len() <= 40);
        assert_eq!(outbox.waiting.len(), CAPACITY);
        assert!(outbox.waiting.iter().all(|letter| letter.notice.report.happening == Happening::Decided));
        assert!(outbox.next(now + KEPT_FOR).is_none());
    }
}

//! How a guard is doing, in the few words that it keeps on its Node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::text::clipped;
use super::{GuardState, Mode, Resource, SignalView, View};

pub const STATUS_ANNOTATION: &str = "evictguard/status";

/// Above this much headroom, no change in it is worth a write.
pub const PLENTY_PERCENT: i64 = 30;
/// Below that, a change by one part in this many is, if it is also this many points.
const CHANGE_PARTS: i64 = 3;
const LEAST_CHANGE_PERCENT: i64 = 3;
/// The least headroom that a node can have while it shows plenty.
pub const LEAST_PLENTY_PERCENT: i64 = PLENTY_PERCENT - PLENTY_PERCENT / CHANGE_PARTS;

const MAX_ITEMS: usize = 8;
const MAX_TEXT_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub version: String,
    pub mode: Mode,
    pub state: GuardState,
    pub paused: bool,
    /// Whether the guard runs in a pod, whose readiness then shows that it is alive.
    pub in_pod: bool,
    pub tightest: Option<Headroom>,
    pub exposed_pods: Vec<String>,
    /// With the shortages, each by its fixed key.
    pub problems: BTreeMap<String, String>,
}

/// The distance to a resource's nearest threshold, as a part of its capacity. It is negative past the threshold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Headroom {
    pub resource: Resource,
    pub headroom_percent: i64,
}

impl Headroom {
    fn of(signal: &SignalView) -> Option<Self> {
        let headroom_percent = (100.0 * signal.share(signal.lines.first()?.headroom)).floor() as i64;
        Some(Self { resource: signal.signal.resource(), headroom_percent })
    }

    pub fn is_plenty(&self) -> bool {
        self.headroom_percent >= PLENTY_PERCENT
    }

    fn is_far_from(&self, published: &Self) -> bool {
        let [now, then] = [self, published].map(|it| it.headroom_percent.min(PLENTY_PERCENT));
        (now - then).abs() >= LEAST_CHANGE_PERCENT.max(then.abs() / CHANGE_PARTS)
    }
}

impl Summary {
    pub fn of(mut view: View, in_pod: bool) -> Self {
        // Every pod that starts makes a signal fall fast for a moment.
        for signal in view.signals.iter_mut().filter(|it| Headroom::of(it).is_some_and(|it| it.is_plenty())) {
            signal.lines.iter_mut().for_each(|line| line.reached_in_ms = None);
        }
        let summary = Self {
            version: env!("CARGO_PKG_VERSION").into(),
            mode: view.mode,
            state: view.state(),
            paused: view.brakes.paused,
            in_pod,
            tightest: view.signals.iter().filter_map(Headroom::of).min_by_key(|it| it.headroom_percent),
            exposed_pods: view.exposed_pods.iter().map(ToString::to_string).collect(),
            problems: view.shortages.into_iter().chain(view.problems).collect(),
        };
        summary.bounded()
    }

    /// Whatever a node has written comes out bounded and fit to print.
    pub fn parse(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation).ok().map(Self::bounded)
    }

    fn bounded(self) -> Self {
        let clip = |text: &String| clipped(text, MAX_TEXT_BYTES);
        let within = |it: Headroom| Headroom { headroom_percent: it.headroom_percent.clamp(-100, 100), ..it };
        Self {
            version: clipped(&self.version, 32),
            tightest: self.tightest.map(within),
            exposed_pods: self.exposed_pods.iter().take(MAX_ITEMS).map(clip).collect(),
            problems: self.problems.iter().take(MAX_ITEMS).map(|(key, text)| (clip(key), clip(text))).collect(),
            ..self
        }
    }

    /// Whether it is worth a write. The figures in a problem's sentence are not.
    pub fn is_news_beside(&self, published: &Self) -> bool {
        let facts = |it: &Self| (it.version.clone(), it.mode, it.state, it.paused, it.in_pod, it.exposed_pods.clone());
        let has_moved = match (self.tightest, published.tightest) {
            (Some(now), Some(then)) => now.is_far_from(&then),
            (now, then) => now != then,
        };
        has_moved || facts(self) != facts(published) || self.problems.keys().ne(published.problems.keys())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_headroom(headroom_percent: i64) -> Summary {
        Summary {
            version: "1".into(),
            mode: Mode::Report,
            state: GuardState::Calm,
            paused: false,
            in_pod: true,
            tightest: Some(Headroom { resource: Resource::Memory, headroom_percent }),
            exposed_pods: Vec::new(),
            problems: BTreeMap::new(),
        }
    }

    #[test]
    fn headroom_is_news_only_when_it_is_scarce_and_has_moved_far() {
        let is_news = |(then, now)| with_headroom(now).is_news_beside(&with_headroom(then));
        assert_eq!([(90, 21), (30, 95), (18, 13), (18, 23), (4, 2), (-1, 1)].map(is_news), [false; 6]);
        assert_eq!([(90, 20), (20, 95), (18, 12), (18, 24), (4, 1), (-1, 2)].map(is_news), [true; 6]);
    }

    #[test]
    fn a_problem_is_news_and_its_figures_are_not() {
        let with = |sentence: &str| Summary { problems: [("api".into(), sentence.into())].into(), ..with_headroom(50) };
        assert!(with("down for 3s").is_news_beside(&with_headroom(50)));
        assert!(!with("down for 3s").is_news_beside(&with("down for 9s")));
    }

    #[test]
    fn what_a_node_wrote_comes_out_bounded_and_printable() {
        let hostile = Summary { exposed_pods: vec!["\u{1b}[2J\t\u{9b}".repeat(500); 99], ..with_headroom(i64::MIN) };
        let parsed = Summary::parse(&serde_json::to_string(&hostile).unwrap()).unwrap();
        assert_eq!((parsed.exposed_pods.len(), parsed.tightest.unwrap().headroom_percent), (MAX_ITEMS, -100));
        assert!(parsed.exposed_pods.iter().all(|it| it.len() <= MAX_TEXT_BYTES && !it.contains(char::is_control)));
    }
}

//! The shipped recording, which is in format version 1 as a real node wrote it.

use evictguard::config::{Config, Timing};
use evictguard::model::Happening;
use evictguard::store::replay::{Changes, Replay, replay};

fn replayed(config: Option<Config>) -> Replay {
    let recording = include_bytes!("../examples/memory-leak.jsonl");
    replay(&recording[..], "the example", &Changes { config, mode: None }).unwrap()
}

#[test]
fn it_replays_to_the_live_decision_which_spared_the_pods_that_kubelet_had_first() {
    let replay = replayed(None);
    assert!(replay.difference.is_none() && !replay.cut_short);
    let [decision, ending] = &replay.timeline[..] else { panic!("{:?}", replay.timeline) };
    assert_eq!(decision.pod.as_ref().unwrap().name, "culprit-0");
    assert!(decision.evidence.as_ref().unwrap().orders.kubelet[0].name.starts_with("neighbour"));
    assert!(matches!(ending.happening, Happening::Ended { relieved: true, .. }));
}

#[test]
fn under_a_shorter_lead_it_stops_where_the_recorded_guard_acted() {
    let timing = Timing { lead: jiff::SignedDuration::from_secs(1), ..Timing::default() };
    let difference = replayed(Some(Config { timing, ..Config::default() })).difference.unwrap();
    assert!(difference.replayed.is_empty() && difference.recorded.iter().any(|command| command.as_report().is_some()));
}

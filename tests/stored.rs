//! What releases have stored: the shipped recording, and files in format 1 as real nodes wrote them.

use std::fs;
use std::path::{Path, PathBuf};

use evictguard::config::{Config, Floors};
use evictguard::model::{Amount, Happening, Obstacle, Pod, Report, Resource};
use evictguard::policy::Brakes;
use evictguard::store::replay::{Changes, Replay, replay};
use evictguard::store::saved;

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

fn example(config: Option<Config>) -> Replay {
    replay(fs::File::open(path("examples/memory-leak.jsonl")).unwrap(), "the example", &Changes { config, mode: None })
        .unwrap()
}

/// Checks that every step and every recorded report was read.
fn version_1(name: &str, changes: &Changes) -> Replay {
    let text = fs::read_to_string(path(&format!("tests/fixtures/recordings/v1-{name}.jsonl"))).unwrap();
    let replay = replay(text.as_bytes(), name, changes).unwrap();
    assert!(replay.other_policy && !replay.cut_short);
    assert_eq!(replay.steps as usize, text.matches("{\"step\"").count());
    assert_eq!(replay.recorded.len(), text.matches("{\"report\"").count());
    replay
}

fn named(reports: &[Report]) -> Vec<(Happening, &str)> {
    reports.iter().map(|report| (report.happening.clone(), report.pod.as_ref().map_or("", |pod| &pod.name))).collect()
}

#[test]
fn the_example_replays_to_the_live_decision_which_spared_the_pods_that_kubelet_had_first() {
    let replay = example(None);
    assert!(replay.difference.is_none() && !replay.cut_short && !replay.other_policy);
    let [decision, .., ending] = &replay.timeline[..] else { panic!("{:?}", replay.timeline) };
    assert_eq!(decision.pod.as_ref().unwrap().name, "culprit");
    assert!(decision.evidence.as_ref().unwrap().orders.kubelet[0].name.starts_with("neighbour"));
    assert!(matches!(ending.happening, Happening::Ended { relieved: true, .. }));
}

#[test]
fn a_recording_that_a_crash_cut_short_opens_up_to_the_cut_and_one_with_a_hole_does_not() {
    let whole = fs::read_to_string(path("examples/memory-leak.jsonl")).unwrap();
    let (lines, last) = whole.trim_end().rsplit_once('\n').unwrap();
    let read = |text: String| replay(text.as_bytes(), "f", &Changes::default()).map(|it| (it.steps, it.cut_short));
    let (steps, padding) = (read(format!("{lines}\n")).unwrap().0, "\0".repeat(5_000));
    for cut in [&last[..20], ""] {
        for end in [&padding, &format!("{padding}\r\n\n")] {
            assert_eq!(read(format!("{lines}\n{cut}{end}")).unwrap(), (steps, true));
        }
        assert!(read(format!("{lines}\n{cut}{padding}\n{last}\n")).unwrap_err().to_string().contains("damaged"));
    }
}

#[test]
fn with_no_margin_the_example_stops_where_the_recorded_guard_acted() {
    let mut config = Config::default();
    config.timing.max_margin_percent = 0.0;
    let difference = example(Some(config)).difference.unwrap();
    assert!(difference.replayed.is_empty() && difference.recorded.iter().any(|command| command.as_report().is_some()));
}

#[test]
fn an_old_recording_shows_its_decision_and_its_readings_go_through_the_present_policy() {
    let floors = Floors { memory: Some(Amount::Absolute(500 << 20)), ..Floors::default() };
    let replay =
        version_1("memory-leak", &Changes { config: Some(Config { floors, ..Config::default() }), mode: None });
    assert_eq!(named(&replay.recorded)[0], (Happening::Decided, "culprit-0"));
    assert_eq!(named(&replay.timeline)[0], (Happening::Decided, "culprit-0"));
}

#[test]
fn a_pod_that_had_stopped_writing_is_no_longer_evicted_for_the_host() {
    let replay = version_1("idle-writer", &Changes::default());
    assert_eq!(named(&replay.recorded), [(Happening::Decided, "idle")]);
    let now = named(&replay.timeline);
    assert!(
        now.contains(&(Happening::Blocked(Obstacle::OutsideCause), "")) && now.iter().all(|(_, pod)| pod.is_empty()),
        "{now:?}"
    );
}

#[test]
fn a_protected_pod_is_no_longer_blamed_for_drift() {
    let replay = version_1("drift-blamed", &Changes::default());
    assert_eq!(named(&replay.recorded), [(Happening::Blocked(Obstacle::ProtectedCause), "kube-proxy-wpsvg")]);
    assert!(replay.timeline.iter().all(|report| report.pod.is_none()), "{:?}", named(&replay.timeline));
}

#[test]
fn old_brakes_still_brake_and_old_pods_are_still_protected() {
    let brakes: Brakes = saved::load(&path("tests/fixtures/state/v1-brakes.json")).unwrap();
    assert!(brakes.victims(3_000) == 2 && brakes.is_open(Resource::Disk, 3_000));
    let mut saved: serde_json::Value = saved::load(&path("tests/fixtures/state/v1-pods.json")).unwrap();
    let pods: Vec<Pod> = serde_json::from_value(saved["pods"].take()).unwrap();
    assert_eq!((pods.len(), pods.iter().filter(|pod| pod.protection.is_some()).count()), (2, 1));
}

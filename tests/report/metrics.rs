//! What the `/metrics` page says.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use evictguard::model::{Happening, Resource, View};

use crate::guard::Guard;
use crate::views::{self, alarming, calm};

/// Each series without its `evictguard_`, and its value.
fn scrape(guard: &Guard) -> BTreeMap<String, f64> {
    let page = guard.get("/metrics").1;
    let mut series = BTreeMap::new();
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.strip_prefix("evictguard_").and_then(|line| line.rsplit_once(' ')).expect(line);
        assert_eq!(series.insert(name.to_string(), value.parse().unwrap()), None, "{name} is there twice");
    }
    series
}

#[test]
fn a_view_and_the_counters_become_series_in_base_units() {
    let guard = Guard::start(alarming);
    guard.count_one_of_everything();
    guard.board.count_report(&views::report(0, Happening::Ended { relieved: false, predicted: 0, measured: -5 }, ""));
    let series = scrape(&guard);
    for (name, value) in [
        (r#"available_bytes{signal="memory.available"}"#, f64::from(420 << 20)),
        (r#"available_inodes{signal="nodefs.inodesFree"}"#, 5_900_000.0),
        (r#"line_tasks{signal="realPid.available",kind="floor"}"#, 1_000.0),
        (r#"headroom_ratio{signal="memory.available"}"#, -80.0 / 16_384.0),
        (r#"time_to_line_seconds{signal="realMemory.available",kind="floor"}"#, 4.333),
        (r#"protected_pod_queue_place{resource="disk",pod_namespace="kube-system",pod_name="cilium-x7k2p"}"#, 12.0),
        (r#"actions_total{rung="evict",resource="memory",outcome="unanswered"}"#, 1.0),
        (r#"action_failures_total{outcome="unanswered"}"#, 1.0),
        (r#"blocked_total{obstacle="budget"}"#, 1.0),
        (r#"decisions_ended_total{result="no-relief"}"#, 1.0),
        (r#"relief_measured_bytes_total{resource="memory"}"#, f64::from(880 << 20)),
        (r#"reaction_seconds_bucket{le="0.001"}"#, 0.0),
        (r#"reaction_seconds_bucket{le="0.005"}"#, 1.0),
        ("reaction_seconds_sum", 0.005),
        (r#"config_reloads_total{outcome="failed"}"#, 1.0),
        ("config_last_reload_successful", 0.0),
        (r#"breaker_open{resource="disk"}"#, 1.0),
        (r#"rung_available{rung="steer"}"#, 0.0),
        (r#"problem{problem="api"}"#, 1.0),
    ] {
        assert_eq!(series.get(name), Some(&value), "{name}");
    }
}

#[test]
fn a_calm_page_is_small_and_has_no_series_for_what_is_unknown() {
    let series = scrape(&Guard::start(calm));
    assert!(series.len() < 150, "{}", series.len());
    let absent =
        [r#"time_to_line_seconds{signal="memory"#, r#"headroom_ratio{signal="pid."#, "kube-proxy", "actions_total"];
    assert_eq!(series.keys().find(|name| absent.iter().any(|part| name.contains(part))), None);
}

#[test]
fn pods_that_were_never_listed_are_not_counted_as_none() {
    assert_eq!(scrape(&Guard::start(|| View { pods: 0, ..calm() })).get("pods"), Some(&0.0));
    assert_eq!(scrape(&Guard::start(|| View { pods: 0, data_age_ms: [].into(), ..calm() })).get("pods"), None);
}

#[test]
fn every_counter_that_an_alert_reads_starts_at_zero() {
    let series = scrape(&Guard::start(calm));
    let counters: Vec<_> =
        names(include_str!("../../deploy/monitoring/alerts.yaml")).filter(|name| name.ends_with("_total")).collect();
    assert!(!counters.is_empty());
    for counter in counters {
        assert!(series.iter().any(|(name, value)| name.starts_with(counter) && *value == 0.0), "{counter}");
    }
}

#[test]
fn the_manual_lists_every_metric_and_alerts_use_no_other() {
    let guard = Guard::start(alarming);
    guard.count_one_of_everything();
    let page = guard.get("/metrics").1;
    let served: BTreeSet<_> = page.lines().filter(|line| line.starts_with("# TYPE")).flat_map(names).collect();
    let manual = include_str!("../../docs/metrics.md");
    let listed = manual.lines().filter_map(|row| row.strip_prefix("| `")?.split('|').next());
    assert_eq!(listed.flat_map(names).collect::<BTreeSet<_>>(), served);
    assert_eq!(names(include_str!("../../deploy/monitoring/alerts.yaml")).find(|name| !served.contains(name)), None);
}

#[test]
fn every_alert_has_a_runbook_and_a_test() {
    let rules = include_str!("../../deploy/monitoring/alerts.yaml");
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    let runbooks: Vec<_> =
        include_str!("../../docs/alerts.md").lines().filter_map(|line| line.strip_prefix("### ")).collect();
    assert_eq!(alerts, runbooks);
    for alert in alerts {
        assert!(include_str!("../../deploy/monitoring/alerts_test.yaml").contains(alert), "{alert}");
    }
}

fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter_map(|word| word.strip_prefix("evictguard_"))
}

#[test]
fn pods_add_a_bounded_number_of_series() {
    fn all_protected() -> View {
        let mut view = calm();
        let pods = (1..=2_500).map(|place| views::pod(place, "kube-system", &format!("agent-{place}"), 1));
        view.orders.entry(Resource::Memory).or_default().kubelet = pods.collect();
        view
    }
    let series = scrape(&Guard::start(all_protected));
    let places = series.iter().filter(|(name, _)| name.starts_with(r#"protected_pod_queue_place{resource="memory""#));
    assert_eq!(places.map(|(_, place)| *place as u8).collect::<Vec<_>>(), [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn names_stay_inside_their_labels() {
    let series = scrape(&Guard::start(views::oddly_named));
    assert!(series.contains_key(r#"problem{problem="a\"b\\c\\nforged 1\\t\\u{1b}[2J\\u{202e}"}"#), "{series:#?}");
}

#[test]
fn a_stuck_guard_leaves_its_last_view_with_rising_ages() {
    let guard = Guard::start(calm);
    assert_eq!(scrape(&guard)["pods"], 31.0);
    guard.stuck.store(true, SeqCst);
    guard.skip(Duration::from_secs(60));
    let series = scrape(&guard);
    assert_eq!((series["pods"], series["ready"]), (31.0, 0.0));
    assert!(series["loop_age_seconds"] >= 60.0 && series[r#"data_age_seconds{data="signals"}"#] >= 60.4);
}

#[test]
fn a_guard_that_never_answered_still_shows_its_loop_age() {
    let guard = Guard::start(calm);
    guard.stuck.store(true, SeqCst);
    let series = scrape(&guard);
    assert!(series["loop_age_seconds"] >= 0.5 && !series.contains_key("pods"));
}

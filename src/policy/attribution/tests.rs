use super::*;
use crate::model::LineKind;
use crate::policy::testing::*;

/// MiB at each second. A negative figure is a reading that was cut short.
type Curve<'a> = &'a dyn Fn(i64) -> i64;

fn attributed(seconds: i64, curves: &[(&str, Curve)]) -> Attribution {
    attributed_every(1, seconds, curves)
}

/// The signal is read each second, and the pods less often. `cni` is protected, `stranger` is not known, and `host` is
/// no pod.
fn attributed_every(gap_s: i64, seconds: i64, curves: &[(&str, Curve)]) -> Attribution {
    let known = curves.iter().filter(|(name, _)| !matches!(*name, "host" | "stranger"));
    let pods: Vec<_> =
        known.map(|&(name, _)| (if name == "cni" { protected(name) } else { pod(name, 0, 0) }, 0)).collect();
    let (mut history, mut state) = (UsageHistory::default(), signal(LineKind::Hard, 1_000));
    for second in 0..=seconds {
        let usage = |mib: i64| (mib >= 0).then(|| Usage { counted: mib * MIB, real: mib * MIB, ..Usage::default() });
        let mut pods: Vec<_> = curves
            .iter()
            .filter(|(name, _)| *name != "host")
            .map(|&(name, curve)| (PodId::from(name), usage(curve(second))))
            .collect();
        pods.sort_by(|a, b| a.0.cmp(&b.0));
        let used_mib: i64 = curves.iter().map(|(_, curve)| curve(second).abs()).sum();
        read(&mut state, second * 1_000, CAPACITY - used_mib * MIB);
        if second % gap_s == 0 {
            history.record(second * 1_000, state.reading.available, state.step(), pods);
        }
    }
    let node = node(&pods);
    attribute(&history, &node, Resource::Memory, Materiality::of(&state, &node))
}

fn causes(attribution: &Attribution) -> Vec<&str> {
    attribution.growers.iter().filter(|(_, growth)| !growth.is_minor).map(|(pod, _)| &**pod).collect()
}

#[test]
fn a_slow_leak_is_found_beside_a_larger_pod_that_is_flat() {
    let found = attributed(300, &[("flat", &|_| 3_000), ("leak", &|s| 100 + s)]);
    assert_eq!((causes(&found), found.growers["leak"].per_s), (vec!["leak"], MIB));
}

#[test]
fn what_a_pod_took_and_then_kept_is_not_growth() {
    let stops = |s: i64| 50 * s.min(10);
    assert_eq!(causes(&attributed(10, &[("writer", &stops)])), ["writer"]);
    assert_eq!(attributed(14, &[("writer", &stops)]).cause, Cause::Nobody);
    let found = attributed(100, &[("writer", &stops), ("host", &|s| 30 * (s - 90).max(0))]);
    assert_eq!(found.cause, Cause::Outside { has_unread: false, unit: None });
}

#[test]
fn between_readings_that_are_far_apart_the_signal_shows_when_a_pod_grew() {
    let grew_at = |second: i64| attributed_every(100, 100, &[("pod", &|s| if s < second { 0 } else { 500 })]).cause;
    assert_eq!([90, 99].map(grew_at), [Cause::Nobody, Cause::Pods]);
}

#[test]
fn a_pod_that_has_stopped_does_not_hide_the_next_one() {
    let found = attributed(40, &[("first", &|s| 500 * s.min(10)), ("second", &|s| 5 * (s - 30).max(0))]);
    assert_eq!(causes(&found), ["second"]);
}

#[test]
fn a_scan_that_gets_further_is_not_growth() {
    assert_eq!(attributed(20, &[("large", &|s| if s < 20 { -2_000 } else { 2_000 })]).cause, Cause::Nobody);
}

#[test]
fn a_protected_pod_is_named_for_a_leak_and_not_for_drift() {
    let cause = |mib_per_min: i64| attributed(60, &[("cni", &|s| 30 + mib_per_min * s / 60)]).cause;
    assert_eq!(cause(60), Cause::Nobody);
    assert!(matches!(cause(600), Cause::Protected(pod) if pod.api.name == "cni"));
}

#[test]
fn a_pod_that_the_api_server_has_not_named_is_not_taken_for_the_host() {
    assert_eq!(attributed(20, &[("stranger", &|s| 40 * s)]).cause, Cause::UnknownPod);
}

#[test]
fn a_small_grower_is_not_blamed_for_what_the_host_takes() {
    let found = attributed(20, &[("small", &|s| 5 * s), ("host", &|s| 100 * s)]);
    assert_eq!(found.cause, Cause::Outside { has_unread: false, unit: None });
}

#[test]
fn a_pod_that_peaks_as_before_yields_to_the_one_that_has_grown_since() {
    let found = attributed(34, &[("batch", &|s| 200 * (s % 5)), ("leak", &|s| 500 + 10 * s)]);
    assert_eq!(causes(&found), ["leak"]);
}

#[test]
fn a_leak_whose_scans_were_cut_short_for_a_while_still_goes_before_the_pod_that_peaks() {
    let node = node(&[(pod("batch", 0, 0), 0), (pod("leak", 0, 0), 0)]);
    let (mut history, mut state) = (UsageHistory::default(), signal(LineKind::Hard, 1_000));
    let batch = |ms: i64| if ms < 10_000 { 2_000 } else { (ms - 41_000).max(0) / 2 };
    for ms in [0, 20_000, 38_000, 41_600, 43_700, 44_500, 44_750, 44_900, 44_980] {
        let usage = |kib: i64| Usage { counted: kib << 10, real: kib << 10, ..Usage::default() };
        let (batch, leak) = (usage(batch(ms) << 10), usage(500_000 + 20 * ms));
        read(&mut state, ms, CAPACITY - batch.real - leak.real);
        let is_read = !(43_000..44_600).contains(&ms);
        let pods = vec![("batch".into(), Some(batch)), ("leak".into(), is_read.then_some(leak))];
        history.record(ms, state.reading.available, state.step(), pods);
    }
    assert_eq!(causes(&attribute(&history, &node, Resource::Memory, Materiality::of(&state, &node))), ["leak"]);
}

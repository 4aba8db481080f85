//! The guard's promises over seeded histories, and its decisions in cases that have gone wrong on real nodes.

#[allow(dead_code, reason = "the `simulate` example uses the rest")]
mod simulation;

use std::sync::Arc;

use evictguard::config::{Config, Timing};
use evictguard::model::{Command, Happening, Mode, Obstacle, Owner, Protection, Resource, Stop};
use simulation::random::{self, tenant};
use simulation::tally::tally;
use simulation::{Load, Node, Run, Tenant};

const MIB: i64 = 1 << 20;

fn config(mode: Mode) -> Config {
    Config { mode, ..Config::default() }
}

fn steady(name: &str, priority: i32, request_mib: i64, mib: i64) -> Tenant {
    tenant(name, priority, request_mib * MIB, Load { base: mib * MIB, ..Load::default() })
}

fn leak(name: &str, priority: i32, base_mib: i64, mib_per_s: i64) -> Tenant {
    tenant(name, priority, 0, Load { base: base_mib * MIB, from_ms: 5_000, per_s: mib_per_s * MIB, adds: i64::MAX })
}

/// 4 GiB, of which the host and a classless CNI pod have one. The floor is at 137 MiB, and the margin at most 164.
fn node(resource: Resource, mut tenants: Vec<Tenant>) -> Node {
    let mut cni = steady("cni", 0, 0, 24);
    Arc::make_mut(&mut cni.pod).protection = Some(Protection::Networking("cni".into()));
    tenants.push(cni);
    Node::new(resource, 4096 * MIB, Load { base: 1000 * MIB, ..Load::default() }, tenants)
}

fn run(mode: Mode, node: Node) -> Run {
    let run = simulation::run(node, &config(mode), 120);
    assert_eq!(run.broken_promises, [""; 0]);
    run
}

fn victims(run: &Run) -> Vec<&str> {
    run.victims.iter().map(|pod| &**pod).collect()
}

fn said(run: &Run, obstacle: Obstacle) -> bool {
    run.reports().any(|report| report.happening == Happening::Blocked(obstacle))
}

fn count(run: &Run, matches: impl Fn(&Command) -> bool) -> usize {
    run.commands.iter().filter(|(_, command)| matches(command)).count()
}

#[test]
fn no_promise_is_broken_in_any_mode() {
    for (mode, seeds) in [(Mode::Enforce, 0..500), (Mode::Evict, 500..700), (Mode::Report, 700..800)] {
        assert_eq!(tally(seeds, &config(mode), 100).broken_promises, [""; 0], "in {mode} mode");
    }
}

#[test]
fn report_mode_names_the_first_decision_of_enforce_mode() {
    let first =
        |seed, mode| simulation::run(random::history(seed, 100).node, &config(mode), random::SECONDS).first_decision();
    let decisions: Vec<_> = (0..100).map(|seed| first(seed, Mode::Enforce)).collect();
    assert!(decisions.iter().flatten().count() > 20);
    assert_eq!((0..100).map(|seed| first(seed, Mode::Report)).collect::<Vec<_>>(), decisions);
}

#[test]
fn steady_pods_are_not_fed_to_a_fast_leak() {
    for resource in [Resource::Memory, Resource::Disk] {
        let run = run(Mode::Evict, node(resource, vec![steady("low", 0, 32, 500), leak("leak", 1_000, 0, 40)]));
        assert_eq!((victims(&run), run.overrun), (vec!["leak"], false));
    }
}

#[test]
fn a_big_low_priority_pod_makes_room_for_a_slow_important_one() {
    let tenants =
        vec![steady("within", -10, 1_000, 900), steady("low", 0, 32, 800), leak("important", 1_000, 1_100, 3)];
    assert_eq!(victims(&run(Mode::Enforce, node(Resource::Memory, tenants))), ["low"]);
}

#[test]
fn a_pod_growing_within_its_request_is_made_room_for() {
    let mut entitled =
        tenant("entitled", 0, 2_500 * MIB, Load { base: 0, from_ms: 5_000, per_s: 50 * MIB, adds: 2_400 * MIB });
    entitled.shutdown_ms = 0;
    let run = run(Mode::Enforce, node(Resource::Memory, vec![steady("over", 1_000, 100, 900), entitled]));
    assert_eq!((victims(&run), run.overrun), (vec!["over"], false));
}

#[test]
fn a_steady_daemonset_pod_is_passed_over_and_a_growing_one_restarts_in_place() {
    let daemon = |mut tenant: Tenant| {
        Arc::make_mut(&mut tenant.pod).api.owner = Some(Owner { kind: "DaemonSet".into(), ..Owner::default() });
        tenant
    };
    let run = run(
        Mode::Enforce,
        node(Resource::Memory, vec![daemon(steady("idle", -10, 0, 2_000)), daemon(leak("leak", 0, 800, 5))]),
    );
    assert_eq!(victims(&run), ["leak"]);
    assert_eq!(count(&run, |command| matches!(command, Command::Evict { .. })), 0);
}

#[test]
fn a_pod_that_stops_short_or_is_stopped_by_its_limit_is_left_alone() {
    let mut plateau = leak("plateau", 0, 0, 500);
    plateau.load.adds = 2_750 * MIB;
    let limited = Tenant { limit: Some(2_920 * MIB), ..leak("limited", 0, 0, 500) };
    for tenant in [plateau, limited] {
        assert_eq!(run(Mode::Enforce, node(Resource::Memory, vec![tenant])).first_decision(), None);
    }
}

#[test]
fn a_leaking_protected_pod_is_named_and_loses_its_shield() {
    let mut agent = leak("agent", 0, 0, 100);
    Arc::make_mut(&mut agent.pod).protection = Some(Protection::CriticalPriority);
    let run = run(Mode::Enforce, node(Resource::Memory, vec![steady("big", 0, 0, 1_500), agent]));
    assert!(victims(&run).is_empty() && said(&run, Obstacle::ProtectedCause));
    assert_eq!(count(&run, |command| *command == Command::Shield(vec!["cni".into()])), 1);
}

#[test]
fn a_pod_that_has_finished_writing_does_not_pay_for_the_hosts_files() {
    let mut writer = leak("writer", 0, 0, 100);
    writer.load.adds = 2_750 * MIB;
    let mut node = node(Resource::Disk, vec![writer]);
    node.host = Load { from_ms: 34_000, per_s: 20 * MIB, adds: i64::MAX, ..node.host };
    let run = run(Mode::Enforce, node);
    assert!(victims(&run).is_empty() && said(&run, Obstacle::OutsideCause));
}

#[test]
fn page_cache_is_trimmed_and_is_no_reason_to_evict() {
    let cached = || {
        let mut node = node(Resource::Memory, vec![Tenant { cache: true, ..leak("db", 0, 10, 40) }]);
        node.kubelet_line = Some(500 * MIB);
        node
    };
    let enforced = run(Mode::Enforce, cached());
    assert!(victims(&enforced).is_empty() && enforced.least_headroom > 0);
    let evicting = run(Mode::Evict, cached());
    assert!(victims(&evicting).is_empty() && said(&evicting, Obstacle::CacheOnly));
}

#[test]
fn only_enforce_mode_overrides_a_budget_and_only_when_no_other_pod_would_do() {
    let covered = |others: Vec<Tenant>| {
        node(Resource::Memory, [vec![Tenant { budget: true, ..leak("leak", -10, 1_500, 10) }], others].concat())
    };
    let overrides = |run: &Run| count(run, |command| matches!(command, Command::Override { .. }));
    let evicting = run(Mode::Evict, covered(vec![steady("within", 0, 1_000, 900)]));
    assert!(victims(&evicting).is_empty() && said(&evicting, Obstacle::Budget));
    let alone = run(Mode::Enforce, covered(vec![steady("within", 0, 1_000, 900)]));
    assert_eq!((victims(&alone), overrides(&alone), alone.overrun), (vec!["leak"], 1, false));
    let spared = run(Mode::Enforce, covered(vec![steady("over", 0, 0, 900)]));
    assert_eq!((victims(&spared), overrides(&spared)), (vec!["over"], 0));
}

#[test]
fn a_silent_api_server_is_asked_for_one_steady_pod_and_then_the_grower_is_stopped() {
    let mut tenants: Vec<_> = (0..4).map(|n| steady(&format!("steady-{n}"), -10, 0, 500)).collect();
    tenants.push(leak("leak", 0, 700, 5));
    let mut node = node(Resource::Memory, tenants);
    node.api.hangs_ms = 1_000..i64::MAX;
    let run = run(Mode::Enforce, node);
    assert_eq!((victims(&run), run.overrun), (vec!["leak"], false));
    assert_eq!(count(&run, |command| matches!(command, Command::Evict { pod, .. } if pod.starts_with("steady"))), 1);
}

#[test]
fn a_job_is_killed_outright_and_a_writer_stays_frozen_until_it_can_be_evicted() {
    let mut job = leak("job", 0, 0, 100);
    Arc::make_mut(&mut job.pod).restarts = false;
    let signals = |resource| {
        let mut node = node(resource, vec![job.clone()]);
        node.api.hangs_ms = 1_000..60_000;
        let run = run(Mode::Enforce, node);
        assert!(!run.overrun);
        run.commands.into_iter().find_map(|(at_ms, it)| {
            if let Command::Signal { stop, .. } = it { Some((at_ms < 60_000, stop)) } else { None }
        })
    };
    assert_eq!([Resource::Memory, Resource::Disk].map(signals), [Some((true, Stop::Kill)), Some((false, Stop::Kill))]);
}

#[test]
fn a_crowd_loses_no_more_pods_than_the_cap() {
    let crowd = (0..20).map(|n| leak(&format!("leak-{n}"), 0, 100, 4)).collect();
    let run = simulation::run(node(Resource::Memory, crowd), &Config { max_victims: 3, ..config(Mode::Enforce) }, 120);
    assert!(run.victims.len() == 3 && said(&run, Obstacle::VictimCap));
}

#[test]
fn a_large_pod_that_stops_two_percent_short_stays_and_one_that_does_not_stops_gracefully() {
    const GIB: i64 = 1 << 30;
    let grow = |adds| {
        let load = Load { base: 20 * GIB, from_ms: 5_000, per_s: GIB, adds };
        let jvm = Tenant { shutdown_ms: 8_000, ..tenant("jvm", 0, 0, load) };
        let host = Load { base: 32 * GIB, ..Load::default() };
        run(Mode::Enforce, Node::new(Resource::Memory, 64 * GIB, host, vec![jvm]))
    };
    let short = grow(10 * GIB);
    assert!(short.victims.is_empty() && short.least_headroom < 64 * GIB / 50);
    let endless = grow(64 * GIB);
    assert_eq!((victims(&endless), &endless.cut_short[..]), (vec!["jvm"], &[false][..]));
    assert!(endless.least_headroom > 0);
}

#[test]
fn with_the_forecast_off_a_burst_is_held_within_milliseconds_of_the_line() {
    let timing = Timing { lead: jiff::SignedDuration::ZERO, ..Timing::default() };
    let node = node(Resource::Memory, vec![leak("burst", 0, 0, 1_000)]);
    let crossed_ms = 5_000 + node.headroom() / MIB;
    let run = simulation::run(node, &Config { timing, ..config(Mode::Enforce) }, 20);
    let held = run.commands.iter().find(|(_, command)| matches!(command, Command::Hold { .. }));
    assert!(held.is_some_and(|(at_ms, _)| (0..=4).contains(&(at_ms - crossed_ms))), "{held:?} after {crossed_ms}");
}

#[test]
fn a_leak_is_caught_on_a_node_whose_floor_is_a_thousandth_of_it() {
    let host = Load { base: (1 << 40) - 5_000 * MIB, ..Load::default() };
    let run = run(Mode::Enforce, Node::new(Resource::Memory, 1 << 40, host, vec![leak("leak", 0, 1_000, 50)]));
    assert!(victims(&run) == ["leak"] && run.least_headroom > 0);
}

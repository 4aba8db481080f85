//! The guard's promises over seeded histories, and its decisions in cases that have gone wrong on real nodes.

#[allow(dead_code, reason = "the `simulate` example uses the rest")]
mod simulation;

use evictguard::config::Config;
use evictguard::model::{Command, Happening, Mode, Obstacle, Protection, Resource, Rung, Stop};
use simulation::tally::{Share, tally};
use simulation::{Actor, Admission, ENDLESS, Load, Node, Pool, Run, Tenant, random};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
const MEMORY: Resource = Resource::Memory;
const DISK: Resource = Resource::Disk;

fn config(mode: Mode) -> Config {
    Config { mode, ..Config::default() }
}

/// Sizes are the same in memory and on disk. A node has only one of the two.
fn tenant(name: &str, priority: i32, request_mib: i64, load: Load) -> Tenant {
    Tenant::new(name, priority).with(MEMORY, request_mib * MIB, load.clone()).with(DISK, request_mib * MIB, load)
}

fn steady(name: &str, priority: i32, request_mib: i64, mib: i64) -> Tenant {
    tenant(name, priority, request_mib, Load::steady(mib * MIB))
}

fn leaking(base_mib: i64, mib_per_s: i64) -> Load {
    Load::steady(base_mib * MIB).then(5_000, mib_per_s * MIB, ENDLESS)
}

fn leak(name: &str, priority: i32, base_mib: i64, mib_per_s: i64) -> Tenant {
    tenant(name, priority, 0, leaking(base_mib, mib_per_s))
}

fn stops_at(mib: i64, mib_per_s: i64) -> Load {
    Load::steady(0).then(5_000, mib_per_s * MIB, mib * MIB)
}

/// 4 GiB, of which the host and a classless CNI pod have one. The floor is 137 MiB of memory, or 82 of disk.
fn node(resource: Resource, mut tenants: Vec<Tenant>) -> Node {
    tenants.push(steady("cni", 0, 0, 24).protected(Some(Protection::Networking("cni".into()))));
    Node::new(vec![Pool::new(resource, 4 * GIB, Load::steady(1_000 * MIB))], tenants)
}

/// The same with a hard line of kubelet's at 572 MiB, which leaves the pods 2,500.
fn node_with_line(resource: Resource, tenants: Vec<Tenant>) -> Node {
    let mut node = node(resource, tenants);
    node.pools[0].kubelet_line = Some(572 * MIB);
    node
}

fn run_under(config: &Config, node: Node) -> Run {
    let run = simulation::run(node, config, 400);
    // Shown if the test fails.
    run.reports().for_each(|report| println!("{} {}", report.unix_ms, report.message));
    assert_eq!(run.broken_promises, [""; 0]);
    run
}

fn run(mode: Mode, node: Node) -> Run {
    run_under(&config(mode), node)
}

fn victims(run: &Run) -> Vec<&str> {
    run.victims().map(|loss| &*loss.pod).collect()
}

fn said(run: &Run, obstacle: Obstacle) -> bool {
    run.reports().any(|report| report.happening == Happening::Blocked(obstacle))
}

fn times_ms(run: &Run, matches: impl Fn(&Command) -> bool) -> Vec<i64> {
    run.commands.iter().filter(|(_, command)| matches(command)).map(|(at_ms, _)| *at_ms).collect()
}

/// A sample this small may be over its target by chance, but not by more than two standard deviations.
#[track_caller]
fn assert_within(share: &Share, target_percent: f64) {
    let expected = share.of as f64 * target_percent / 100.0;
    assert!(
        share.of > 50 && share.seeds.len() as f64 <= expected + 2.0 * expected.sqrt(),
        "{share}: {:?}",
        share.seeds
    );
}

#[test]
fn enforce_mode_is_never_worse_than_kubelet_alone() {
    let tally = tally(0..800, &config(Mode::Enforce));
    assert_eq!(tally.broken_promises, [""; 0]);
    assert_within(&tally.wrong, 0.0);
    assert_within(&tally.needless, 0.5);
    assert!(tally.needless_by_percent.range(2..).all(|(_, share)| share.seeds.is_empty()));
    assert_within(&tally.late, 0.1);
    assert_within(&tally.cut_short, 2.0);
}

#[test]
fn evict_mode_is_never_worse_than_kubelet_alone() {
    let tally = tally(1_000..1_400, &config(Mode::Evict));
    assert_eq!(tally.broken_promises, [""; 0]);
    assert_within(&tally.wrong, 0.0);
    assert_within(&tally.needless, 3.0);
    assert_within(&tally.bystander_lost, tally.bystander_lost_alone.percent() / 10.0);
}

/// In the first its latest reading is cut short, and in the second it stopped in the middle of a slow scan.
#[test]
fn a_pod_that_stopped_long_ago_is_not_blamed_for_the_next_ones_burst() {
    for seed in [19_717, 74_670] {
        let tally = tally(seed..seed + 1, &config(Mode::Enforce));
        assert_eq!((tally.wrong.seeds.len(), tally.late.seeds.len()), (0, 0), "{seed}");
    }
}

#[test]
fn report_mode_changes_nothing_and_names_the_first_decision_of_enforce_mode() {
    let first = |seed, mode| {
        let history = random::history(seed);
        let run = simulation::run(history.node, &config(mode), history.seconds);
        assert_eq!(run.broken_promises, [""; 0]);
        run.first_decision()
    };
    let decisions: Vec<_> = (2_000..2_060).map(|seed| first(seed, Mode::Enforce)).collect();
    assert!(decisions.iter().flatten().count() > 20);
    assert_eq!((2_000..2_060).map(|seed| first(seed, Mode::Report)).collect::<Vec<_>>(), decisions);
}

#[test]
fn a_leak_of_any_rate_goes_before_a_larger_flat_pod_of_its_priority() {
    for (mode, resource, mib_per_s) in [(Mode::Enforce, MEMORY, 1), (Mode::Enforce, DISK, 40), (Mode::Evict, MEMORY, 3)]
    {
        let run =
            run(mode, node_with_line(resource, vec![steady("flat", 0, 32, 2_200), leak("leak", 0, 0, mib_per_s)]));
        assert_eq!((victims(&run), run.is_late()), (vec!["leak"], false));
    }
}

#[test]
fn one_steady_pod_makes_room_for_an_important_grower_and_then_the_grower_goes() {
    let mut tenants = vec![steady("within", -10, 1_000, 900), steady("low", 0, 32, 500), steady("lower", -5, 32, 500)];
    tenants.push(leak("important", 1_000, 900, 3));
    assert_eq!(victims(&run(Mode::Enforce, node(MEMORY, tenants))), ["lower", "important"]);
}

#[test]
fn a_pod_growing_within_its_request_is_made_room_for_only_by_a_lower_priority() {
    let victims_beside = |priority| {
        let tenants = vec![steady("over", priority, 100, 900), tenant("entitled", 0, 2_500, stops_at(2_400, 50))];
        victims(&run(Mode::Enforce, node(MEMORY, tenants))).join(" ")
    };
    assert_eq!([-1, 0].map(victims_beside), ["over", ""]);
}

#[test]
fn a_steady_daemonset_pod_is_passed_over_and_a_growing_one_restarts_in_place_unless_signals_fail() {
    for is_unreachable in [false, true] {
        let leak = Tenant { is_unreachable, ..leak("leak", 0, 800, 5).owned_by("DaemonSet") };
        let run = run(Mode::Enforce, node(MEMORY, vec![steady("idle", -10, 0, 2_000).owned_by("DaemonSet"), leak]));
        assert_eq!((victims(&run), run.is_late()), (vec!["leak"], false));
        assert_eq!(
            times_ms(&run, |command| matches!(command, Command::Evict { .. })).len(),
            usize::from(is_unreachable)
        );
    }
}

#[test]
fn a_pod_that_stops_or_peaks_just_above_the_floor_is_left_alone_and_one_that_goes_under_is_not() {
    for mode in [Mode::Enforce, Mode::Evict] {
        let decided = |load| run(mode, node(MEMORY, vec![tenant("pod", 0, 0, load)])).first_decision().is_some();
        assert!(!decided(stops_at(2_930, 500)) && !decided(leaking(0, 500).limited_to(2_930 * MIB)));
        assert!(!decided(Load::steady(0).saw_tooth(5_000, 500 * MIB, 2_930 * MIB, 3_000)));
        assert!(decided(stops_at(2_945, 500)));
    }
}

#[test]
fn a_protected_pod_is_named_and_loses_its_shield_for_a_leak_and_not_for_drift() {
    let with_agent = |load| {
        let agent = tenant("agent", 0, 0, load).protected(Some(Protection::CriticalPriority));
        let run = run(Mode::Enforce, node(MEMORY, vec![tenant("big", 0, 0, stops_at(2_930, 500)), agent]));
        let unshielded = times_ms(&run, |command| *command == Command::Shield(vec!["cni".into()]));
        (run.node.losses.first().map(|loss| loss.by), said(&run, Obstacle::ProtectedCause), !unshielded.is_empty())
    };
    assert_eq!(with_agent(Load::steady(1).then(30_000, 20 * MIB, ENDLESS)), (Some(Actor::Kernel), true, true));
    assert_eq!(with_agent(Load::steady(1).then(30_000, MIB / 10, 10 * MIB)), (None, false, false));
}

#[test]
fn a_pod_that_has_finished_does_not_pay_for_the_host_or_hide_the_next_pod() {
    for resource in [MEMORY, DISK] {
        let (finished, later) =
            (tenant("finished", 0, 0, stops_at(2_470, 100)), Load::steady(1).then(100_000, 5 * MIB, ENDLESS));
        let mut node = node_with_line(resource, vec![finished.clone()]);
        node.pools[0].host = Load::steady(1_000 * MIB).then(100_000, 5 * MIB, ENDLESS);
        let by_host = run(Mode::Enforce, node);
        assert!(victims(&by_host).is_empty() && said(&by_host, Obstacle::OutsideCause));
        let by_pod = run(Mode::Enforce, node_with_line(resource, vec![finished, tenant("next", 0, 0, later)]));
        assert_eq!((victims(&by_pod), by_pod.is_late()), (vec!["next"], false));
    }
}

#[test]
fn a_slow_writer_does_not_pay_for_one_jump_of_the_host_past_kubelets_line() {
    for resource in [MEMORY, DISK] {
        let mut node = node_with_line(resource, vec![leak("writer", 1_000, 400, 1), steady("other", 0, 0, 900)]);
        node.pools[0].host = Load::steady(1_000 * MIB).then(21_000, 10 * GIB, 1_300 * MIB);
        let run = run(Mode::Enforce, node);
        assert_eq!((victims(&run), run.node.losses[0].by), (vec![], Actor::Kubelet));
    }
}

#[test]
fn scans_that_are_cut_short_blame_nobody() {
    let mut node = node_with_line(DISK, vec![steady("large", 0, 0, 2_300)]);
    (node.pools[0].host, node.sensors.partial_percent) = (leaking(1_000, 5), 50);
    assert_eq!(victims(&run(Mode::Enforce, node)), [""; 0]);
}

#[test]
fn page_cache_is_trimmed_and_is_no_reason_to_evict() {
    let cached = || node_with_line(MEMORY, vec![tenant("db", 0, 0, leaking(10, 40).in_cache())]);
    let enforced = run(Mode::Enforce, cached());
    assert!(victims(&enforced).is_empty() && enforced.least_headroom > 0);
    let evicting = run(Mode::Evict, cached());
    assert!(victims(&evicting).is_empty() && said(&evicting, Obstacle::CacheOnly));
}

#[test]
fn only_enforce_mode_overrides_a_refusal_and_no_steady_pod_of_a_higher_priority_pays_for_it() {
    for (resource, admission) in [(MEMORY, Admission::Budget), (DISK, Admission::Webhook)] {
        let covered = || {
            node_with_line(
                resource,
                vec![Tenant { admission, ..leak("leak", -10, 1_500, 10) }, steady("over", 0, 0, 900)],
            )
        };
        let evicting = run(Mode::Evict, covered());
        assert!(victims(&evicting).is_empty() && said(&evicting, Obstacle::Budget));
        let enforced = run(Mode::Enforce, covered());
        let overrides = times_ms(&enforced, |command| matches!(command, Command::Override { .. })).len();
        assert_eq!((victims(&enforced), overrides, enforced.is_late()), (vec!["leak"], 1, false));
    }
}

#[test]
fn with_no_override_a_refused_pod_is_held_for_a_minute_and_then_reported_as_unsolved() {
    for resource in [MEMORY, DISK] {
        let node =
            node_with_line(resource, vec![Tenant { admission: Admission::Webhook, ..leak("leak", 0, 2_000, 50) }]);
        let run = run_under(&Config { disabled_rungs: [Rung::Override].into(), ..config(Mode::Enforce) }, node);
        assert!(victims(&run).is_empty() && said(&run, Obstacle::Unsolved));
        let held_ms = times_ms(&run, |command| matches!(command, Command::Hold { .. }))[0];
        assert!(
            (60_000..60_100)
                .contains(&(times_ms(&run, |command| matches!(command, Command::Release { .. }))[0] - held_ms))
        );
    }
}

#[test]
fn after_a_refusal_nobody_goes_if_the_shortage_has_ended() {
    let mut tenants =
        vec![Tenant { admission: Admission::Budget, ..steady("covered", -10, 0, 900) }, steady("next", -5, 0, 900)];
    tenants.push(tenant("grower", 0, 0, Load::steady(600 * MIB).then(5_000, 5 * MIB, 89 * MIB)));
    let mut node = node_with_line(MEMORY, tenants);
    node.pools[0].host = Load::steady(900 * MIB).then(0, GIB, 100 * MIB).then(23_000, 0, -100 * MIB);
    node.api.latency_ms = 2_500;
    let run = run(Mode::Enforce, node);
    assert!(victims(&run).is_empty() && said(&run, Obstacle::Budget), "{:?}", victims(&run));
}

#[test]
fn a_slow_important_grower_is_not_held_while_another_pod_makes_room() {
    let low = Tenant { shutdown_ms: 8_000, ..steady("low", 0, 0, 1_500) };
    let run = run(
        Mode::Enforce,
        node(MEMORY, vec![low, tenant("important", 1_000, 0, Load::steady(1_300 * MIB).then(5_000, MIB, 200 * MIB))]),
    );
    assert_eq!(
        (victims(&run), times_ms(&run, |command| matches!(command, Command::Hold { .. }))),
        (vec!["low"], vec![])
    );
}

#[test]
fn a_silent_api_server_is_asked_for_one_steady_pod_and_then_the_grower_is_stopped() {
    let mut tenants: Vec<_> = (0..4).map(|n| steady(&format!("steady-{n}"), -10, 0, 500)).collect();
    tenants.push(leak("leak", 0, 700, 5));
    let mut node = node(MEMORY, tenants);
    node.api.hangs_ms = 1_000..i64::MAX;
    let run = run(Mode::Enforce, node);
    assert_eq!((victims(&run), run.is_late()), (vec!["leak"], false));
    assert_eq!(
        times_ms(&run, |command| matches!(command, Command::Evict { pod, .. } if pod.starts_with("steady"))).len(),
        1
    );
}

#[test]
fn a_job_waits_out_a_short_outage_frozen_and_is_killed_outright_in_a_long_one() {
    for resource in [MEMORY, DISK] {
        let first_signal = |until_ms| {
            let job = Tenant { stops_growing_on_sigterm: true, ..leak("job", 0, 2_000, 100).owned_by("Job") };
            let mut node = node_with_line(resource, vec![job]);
            node.api.hangs_ms = 1_000..until_ms;
            let run = run(Mode::Enforce, node);
            assert_eq!((victims(&run), run.is_late()), (vec!["job"], false));
            run.commands
                .into_iter()
                .find_map(|(_, it)| if let Command::Signal { stop, .. } = it { Some(stop) } else { None })
        };
        assert_eq!([50_000, 100_000].map(first_signal), [None, Some(Stop::Kill)]);
    }
}

#[test]
fn a_crowd_larger_than_the_cap_is_stopped() {
    let crowd =
        (0..10).map(|n| leak(&format!("leak-{n}"), 0, 0, 2)).chain([steady("within", 0, 3_000, 2_700)]).collect();
    let run = run_under(&Config { max_victims: 3, ..config(Mode::Enforce) }, node(MEMORY, crowd));
    assert_eq!((victims(&run).len(), run.is_late()), (10, false));
}

#[test]
fn a_pod_that_bursts_whenever_it_comes_back_is_evicted_twice_and_then_backs_off() {
    let pinned = |resource, mib_per_s| {
        let pinned = Tenant { is_pinned: true, ..leak("burst", 0, 0, mib_per_s).owned_by("ReplicaSet") };
        let run = run(Mode::Enforce, node_with_line(resource, vec![pinned, steady("within", 0, 3_000, 2_200)]));
        assert!(!run.is_late());
        times_ms(&run, |command| matches!(command, Command::Evict { .. }))
    };
    assert_eq!(pinned(MEMORY, 500).len(), 2);
    let gaps_s: Vec<_> = pinned(DISK, 80).windows(2).map(|two| (two[1] - two[0]) / 10_000 * 10).collect();
    assert_eq!(gaps_s[..4], [10, 20, 30, 50]);
}

#[test]
fn a_large_pod_that_stops_a_percent_short_stays_and_one_that_does_not_stops_gracefully() {
    let grow = |adds| {
        let jvm = tenant("jvm", 0, 0, Load::steady(20 * GIB).then(5_000, GIB, adds));
        let pool = Pool { kubelet_line: Some(GIB), ..Pool::new(MEMORY, 64 * GIB, Load::steady(32 * GIB)) };
        run(Mode::Enforce, Node::new(vec![pool], vec![Tenant { shutdown_ms: 8_000, ..jvm }]))
    };
    assert_eq!(grow(11 * GIB - 64 * GIB / 100).first_decision(), None);
    let endless = grow(ENDLESS);
    assert!(
        victims(&endless) == ["jvm"]
            && !endless.node.tenant(&"jvm".into()).life.cut_short
            && endless.least_headroom > 0
    );
}

#[test]
fn a_burst_is_held_within_milliseconds_of_the_floor() {
    let node = node(MEMORY, vec![leak("burst", 0, 0, 1_000)]);
    let crossed_ms = 5_000 + node.headroom(&node.pools[0]) / MIB;
    let held_ms = times_ms(&run(Mode::Enforce, node), |command| matches!(command, Command::Hold { .. }))[0];
    assert!((0..=4).contains(&(held_ms - crossed_ms)), "{held_ms} after {crossed_ms}");
}

#[test]
fn a_leak_is_caught_on_a_node_whose_floor_is_a_thousandth_of_it() {
    let pool = Pool::new(MEMORY, 1 << 40, Load::steady((1 << 40) - 5_000 * MIB));
    let run = run(Mode::Enforce, Node::new(vec![pool], vec![leak("leak", 0, 1_000, 50)]));
    assert_eq!((victims(&run), run.is_late()), (vec!["leak"], false));
}

#[test]
fn pods_within_their_requests_go_in_kubelets_order_and_the_cni_stays() {
    let overbooked = |config: Config| {
        let mut tenants = vec![steady("web", 0, 300, 200), steady("db", 1_000, 1_500, 900)];
        tenants.push(tenant("entitled", 1_000, 1_900, stops_at(1_800, 10)));
        let run = run_under(&config, node_with_line(MEMORY, tenants));
        let is_forceful = |command: &Command| matches!(command, Command::Hold { .. } | Command::Signal { .. });
        assert_eq!(times_ms(&run, is_forceful), [0; 0]);
        run.node.losses.iter().map(|loss| format!("{} by {:?}", loss.pod, loss.by)).collect::<Vec<_>>()
    };
    for mode in [Mode::Enforce, Mode::Evict] {
        assert_eq!(overbooked(config(mode)), ["web by Guard", "entitled by Guard"]);
    }
    let without = Config { disabled_rungs: [Rung::StandIn].into(), ..config(Mode::Enforce) };
    assert_eq!(overbooked(without)[0], "cni by Kubelet");
}

#[test]
fn a_writer_to_a_local_volume_is_stopped_whatever_its_request_and_one_that_stops_a_percent_short_is_not() {
    let decided = |load: Load| {
        let tenants = vec![tenant("writer", 1_000, 4_000, load.on_local_volume()), steady("low", 0, 0, 1_000)];
        let run = run(Mode::Enforce, node_with_line(DISK, tenants));
        let has_failed =
            run.reports().any(|report| matches!(report.happening, Happening::Ended { relieved: false, .. }));
        assert!(run.least_headroom > 0 && !has_failed);
        victims(&run).join(" ")
    };
    assert_eq!(
        [decided(leaking(0, 5)), decided(leaking(0, 80)), decided(stops_at(1_459, 80))],
        ["writer", "writer", ""]
    );
}

#[test]
fn a_writer_that_comes_back_to_its_local_volume_runs_again_only_when_there_is_room() {
    let started = |(freed_mib, admission): (i64, _)| {
        let writer = tenant("writer", 0, 0, leaking(0, 80).on_local_volume()).owned_by("ReplicaSet");
        let mut node = node_with_line(DISK, vec![Tenant { is_pinned: true, admission, ..writer }]);
        node.pools[0].host = Load::steady(800 * MIB).then(0, GIB, 200 * MIB).then(200_000, 0, -freed_mib * MIB);
        let run = run(Mode::Enforce, node);
        assert!(run.least_headroom > 0 && run.node.tenants().len() > 8);
        victims(&run).len()
    };
    assert_eq!([(30, Admission::Allowed), (30, Admission::Webhook), (100, Admission::Allowed)].map(started), [1, 1, 2]);
}

#[test]
fn the_reserve_keeps_its_bound_whoever_takes_the_node_under_its_floor() {
    let most_cache_mib = |tenants, host_adds_mib: i64| {
        let mut node = node(MEMORY, tenants);
        node.pools[0].host = Load::steady(1_000 * MIB).then(5_000, 50 * MIB, host_adds_mib * MIB);
        let commands = run(Mode::Enforce, node).commands.into_iter();
        commands
            .filter_map(|(_, it)| if let Command::Reserve(it) = it { Some(it?.1.cache_bytes / MIB) } else { None })
            .max()
    };
    assert_eq!(most_cache_mib(vec![leak("leak", 0, 0, 50)], 0), Some(68));
    assert_eq!([2_930, 2_940].map(|mib| most_cache_mib(vec![], mib)), [Some(68); 2]);
}

#[test]
fn nobody_stands_in_on_a_disk_while_kubelet_has_images_to_delete() {
    let victims_with = |image_mib: i64| {
        let mut node = node_with_line(DISK, vec![steady("large", 1_000, 0, 2_400)]);
        node.pools[0].host = Load::steady(1_000 * MIB).then(5_000, 5 * MIB, 200 * MIB);
        node.spare_images.insert("unused".into(), image_mib * MIB);
        let run = run(Mode::Enforce, node);
        victims(&run).join(" ")
    };
    assert_eq!([1, 50].map(victims_with), ["large", ""]);
}

fn volunteer(mut tenant: Tenant) -> Tenant {
    std::sync::Arc::make_mut(&mut tenant.pod).volunteers = true;
    tenant
}

/// The simulation's judge knows nothing of volunteers, so its promises are not asked.
fn run_with_volunteers(mode: Mode, tenants: Vec<Tenant>) -> Run {
    simulation::run(node_with_line(MEMORY, tenants), &config(mode), 400)
}

#[test]
fn a_volunteer_goes_first_whatever_its_priority_and_request_but_buys_a_leak_only_one_reprieve() {
    for mode in [Mode::Evict, Mode::Enforce] {
        let volunteers = ["first", "second"].map(|name| volunteer(steady(name, 5_000, 900, 600)));
        let run = run_with_volunteers(mode, [&volunteers[..], &[leak("leak", 0, 0, 10)]].concat());
        assert_eq!(victims(&run), ["first", "leak"], "{mode}");
    }
}

#[test]
fn a_volunteer_stays_if_it_would_not_help_or_nothing_is_short_or_it_is_protected() {
    let victims_with =
        |volunteer, other| victims(&run_with_volunteers(Mode::Enforce, vec![volunteer, other])).join(" ");
    assert_eq!(victims_with(volunteer(steady("small", 0, 64, 4)), leak("leak", 0, 0, 10)), "leak");
    assert_eq!(victims_with(volunteer(steady("large", 0, 0, 600)), tenant("peak", 0, 0, stops_at(1_800, 50))), "");
    let protected = volunteer(steady("dns", 0, 0, 600).protected(Some(Protection::CriticalPriority)));
    assert_eq!(victims_with(protected, leak("leak", 0, 0, 10)), "leak");
}

#[test]
fn a_volunteer_within_its_request_is_only_ever_evicted() {
    for admission in [Admission::Allowed, Admission::Budget] {
        let growing = Tenant { admission, ..volunteer(tenant("growing", 0, 3_000, stops_at(2_600, 10))) };
        let run = run_with_volunteers(Mode::Enforce, vec![growing]);
        let count = |is: fn(&Command) -> bool| run.commands.iter().filter(|(_, it)| is(it)).count();
        assert!(count(|it| matches!(it, Command::Evict { .. })) > 0, "{admission:?}");
        let is_force =
            |it: &Command| matches!(it, Command::Hold { .. } | Command::Signal { .. } | Command::Override { .. });
        assert_eq!(count(is_force), 0, "{admission:?}");
    }
}

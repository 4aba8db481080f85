use super::*;
use crate::model::{LineKind, Mode, NodeState, Owner};
use crate::policy::testing::*;
use crate::policy::thresholds::SignalState;

/// Everything that a selection needs, for a signal that has just come due at its floor.
struct Case {
    mode: Mode,
    node: NodeState,
    state: SignalState,
    attribution: Attribution,
    under_way: UnderWay,
    failures: Failures,
    brakes: Brakes,
}

const NOW_MS: i64 = 20_000;

fn case(pods: &[(Pod, i64)], growers: &[&str], mib_per_s: i64) -> Case {
    let (under_way, failures, brakes) = Default::default();
    let (state, attribution) = (fallen(signal(LineKind::Floor, 200), mib_per_s, 149), growing(growers, mib_per_s));
    Case { mode: Mode::Enforce, node: node(pods), state, attribution, under_way, failures, brakes }
}

impl Case {
    /// The victim's name, `wait`, or the obstacle.
    fn selected(&self) -> String {
        let Self { node, state, attribution, under_way, failures, brakes, .. } = self;
        let breach = state.breach().unwrap();
        let ranking = &rank(node, state, Some(breach.threshold), &sample(node, NOW_MS), attribution);
        let facts = Facts { breach, attribution, ranking, under_way, failures, brakes };
        match in_context(&config(self.mode), node, NOW_MS, |context| select(context, &facts)).0 {
            Selection::Wait => "wait".into(),
            Selection::Decline { obstacle, .. } => format!("{obstacle:?}"),
            Selection::Stop(victim) => victim.pod.api.name.clone(),
        }
    }
}

fn beside(steady: Pod, mib_per_s: i64) -> Case {
    case(&[(steady, 2_000), (pod("leak", 100, 0), 300)], &["leak"], mib_per_s)
}

#[test]
fn a_grower_goes_before_a_steady_pod_of_its_own_or_a_higher_priority() {
    assert_eq!(
        [101, 100, 99].map(|priority| beside(pod("steady", priority, 0), 3).selected()),
        ["leak", "leak", "steady"]
    );
}

#[test]
fn a_steady_pod_makes_room_only_if_it_is_over_its_request_and_buys_a_minute() {
    assert_eq!([1_999, 2_000].map(|request| beside(pod("steady", 0, request), 3).selected()), ["steady", "leak"]);
    assert_eq!([30, 35].map(|mib_per_s| beside(pod("steady", 0, 0), mib_per_s).selected()), ["steady", "leak"]);
}

#[test]
fn a_steady_pod_that_would_come_straight_back_or_is_protected_makes_no_room() {
    let mut daemon = pod("steady", 0, 0);
    daemon.api.owner = Some(Owner { kind: "DaemonSet".into(), ..Owner::default() });
    assert_eq!([daemon, protected("cni")].map(|steady| beside(steady, 3).selected()), ["leak", "leak"]);
}

#[test]
fn room_is_made_once_and_then_the_grower_is_next() {
    let mut case = beside(pod("steady", 0, 0), 3);
    case.brakes.count_victim(&case.node, &pod("earlier", 0, 0), BTreeSet::new(), &["leak".into()], 0);
    assert_eq!(case.selected(), "leak");
}

#[test]
fn the_cap_spares_steady_pods_and_no_grower() {
    let mut case = beside(pod("steady", 0, 0), 3);
    (0..6).for_each(|n| {
        case.brakes.count_victim(&case.node, &pod(&format!("earlier-{n}"), 0, 0), BTreeSet::new(), &[], 0)
    });
    assert_eq!(case.selected(), "leak");
}

#[test]
fn a_grower_within_its_request_is_not_stopped() {
    let selected =
        |request| case(&[(pod("leak", 0, request), 300), (pod("steady", 0, 0), 900)], &["leak"], 3).selected();
    assert_eq!([299, 300].map(selected), ["leak", "NoCandidate"]);
}

#[test]
fn a_refused_grower_is_not_replaced_by_a_steady_pod_of_its_priority() {
    let mut case = beside(pod("steady", 100, 0), 3);
    case.failures.add(&"leak".into(), EvictionFailure::Refused, NOW_MS);
    assert_eq!(case.selected(), "leak");
}

#[test]
fn a_pod_that_peaks_as_before_goes_only_if_no_other_cause_is_waiting_to() {
    let mut case = case(&[(pod("batch", 0, 0), 900), (pod("refused", 0, 0), 800)], &["batch"], 3);
    case.attribution.growers.values_mut().for_each(|growth| growth.is_returning = true);
    assert_eq!(case.selected(), "batch");
    case.failures.add_cause(&"refused".into(), case.state.resource(), NOW_MS);
    assert_eq!(case.selected(), "NoCandidate");
}

#[test]
fn a_grower_that_will_stop_by_itself_is_left_to_do_so_if_that_is_soon_enough() {
    let selected = |until_mib: i64| {
        let mut case = case(&[(pod("leak", 0, 0), 900)], &["leak"], 50);
        case.state = fallen(signal(LineKind::Hard, 1_000), 50, 1_020);
        case.attribution.growers.values_mut().for_each(|growth| growth.until_stop = Some(until_mib * MIB));
        case.selected()
    };
    assert_eq!([19, 20].map(selected), ["wait", "leak"]);
}

#[test]
fn nobody_goes_for_the_host_or_for_no_growth_at_all() {
    let mut case = beside(pod("steady", 0, 0), 3);
    case.attribution =
        Attribution { cause: Cause::Outside { has_unread: false, unit: None }, ..Attribution::default() };
    assert_eq!(case.selected(), "OutsideCause");
    case.attribution = Attribution::default();
    assert_eq!(case.selected(), "NoCandidate");
}

#[test]
fn a_second_grower_waits_while_the_first_will_give_enough_back() {
    let mut case = case(&[(pod("first", 0, 0), 900), (pod("second", 0, 0), 800)], &["first", "second"], 3);
    case.under_way = UnderWay { victims: ["first".into()].into(), relief: 900 * MIB, ..UnderWay::default() };
    assert_eq!(case.selected(), "wait");
    case.under_way.overdue = ["second".into()].into();
    assert_eq!(case.selected(), "second");
}

#[test]
fn only_a_guard_with_no_brake_goes_early_and_only_to_save_another_pod() {
    let selected = |mode, other: &Pod, priority| {
        [1_390, 1_065].map(|left_mib| {
            let case = case(&[(other.clone(), 60), (pod("leak", priority, 0), 900)], &["leak"], 200);
            Case { mode, state: fallen(signal(LineKind::Hard, 1_000), 200, left_mib), ..case }.selected()
        })
    };
    let (cni, bystander) = (&protected("cni"), &pod("bystander", 0, 0));
    assert_eq!(selected(Mode::Evict, cni, 1), ["leak", "leak"]);
    assert_eq!(selected(Mode::Evict, bystander, 1), ["wait", "leak"]);
    assert_eq!(selected(Mode::Evict, cni, 0), ["wait", "wait"]);
    assert_eq!(selected(Mode::Enforce, cni, 1), ["wait", "wait"]);
}

#[test]
fn a_pause_and_an_open_breaker_stop_even_a_grower() {
    let mut case = beside(pod("steady", 100, 0), 3);
    (0..BREAKER_FAILURES).for_each(|_| case.brakes.count_ending(case.state.resource(), false, NOW_MS));
    assert_eq!(case.selected(), "Breaker");
    case.node.paused = true;
    assert_eq!(case.selected(), "Paused");
}

/// Kubelet's line is near, and `cni` is first in its queue unless another pod is further over its request.
fn near_line(pods: &[(Pod, i64)], growers: &[&str], mib_per_s: i64, left_mib: i64) -> Case {
    let case = case(&[pods, &[(protected("cni"), 60)]].concat(), growers, mib_per_s);
    Case { state: fallen(signal(LineKind::Hard, 1_000), mib_per_s, left_mib), ..case }
}

fn entitled(request_mib: i64, other: Pod) -> Case {
    near_line(&[(pod("entitled", 100, request_mib), 900), (other, 300)], &["entitled"], 20, 1_029)
}

#[test]
fn kubelets_next_victim_stands_in_for_a_protected_pod_and_for_no_other() {
    assert_eq!(
        [50, 100, 101].map(|priority| entitled(1_100, pod("web", priority, 600)).selected()),
        ["web", "entitled", "entitled"]
    );
    let mut case = entitled(1_100, pod("web", 0, 600));
    case.node = node(&[(pod("entitled", 100, 1_100), 900), (pod("web", 0, 600), 300), (pod("cni", 0, 0), 60)]);
    assert_eq!(case.selected(), "NoCandidate");
}

#[test]
fn nobody_stands_in_for_a_grower_that_can_be_stopped_itself_before_the_line() {
    assert_eq!([929, 930].map(|request| entitled(request, pod("web", 0, 600)).selected()), ["NoCandidate", "web"]);
}

#[test]
fn a_stand_in_is_not_replaced_when_it_is_refused_and_none_goes_past_the_cap_or_with_its_rung_off() {
    let selected = |change: fn(&mut Case)| {
        let mut case = entitled(1_100, pod("web", 0, 600));
        change(&mut case);
        case.selected()
    };
    assert_eq!(selected(|_| ()), "web");
    assert_eq!(selected(|case| case.failures.add(&"web".into(), EvictionFailure::Refused, NOW_MS)), "NoCandidate");
    assert_eq!(selected(|case| case.node.unavailable = [Rung::StandIn].into()), "NoCandidate");
    let fill_cap = |case: &mut Case| {
        (0..6).for_each(|n| case.brakes.count_victim(&case.node, &pod(&n.to_string(), 0, 0), BTreeSet::new(), &[], 0))
    };
    assert_eq!(selected(fill_cap), "NoCandidate");
}

#[test]
fn a_pod_stands_in_against_the_host_only_if_that_keeps_the_node_above_the_line() {
    let selected = |mib_per_s, left_mib| {
        let mut case = near_line(&[(pod("web", 0, 600), 300)], &[], mib_per_s, left_mib);
        case.attribution.cause = Cause::Outside { has_unread: false, unit: None };
        case.selected()
    };
    assert_eq!([selected(4, 1_020), selected(6, 1_020), selected(0, 1_020)], ["web", "OutsideCause", "OutsideCause"]);
    assert_eq!([selected(0, 700), selected(0, 699)], ["web", "OutsideCause"]);
}

#[test]
fn nobody_stands_in_for_the_protected_pod_that_leaks_or_while_another_pod_is_leaving() {
    let mut case = near_line(&[(pod("web", 0, 600), 300)], &[], 1, 1_020);
    case.attribution.cause = Cause::Protected(case.node.pods["cni"].clone());
    assert_eq!(case.selected(), "ProtectedCause");
    let leaving = Pod { deleted_by_unix_ms: Some(0), ..pod("leaving", 0, 600) };
    let mut case = near_line(&[(pod("web", 0, 600), 300), (leaving, 200)], &[], 0, 900);
    case.attribution.cause = Cause::Outside { has_unread: false, unit: None };
    assert_eq!(case.selected(), "OutsideCause");
}

#[test]
fn a_stand_in_waits_for_the_least_margin_and_for_a_protected_pod_that_is_really_there() {
    let mut case = entitled(1_100, pod("web", 0, 600));
    case.state = fallen(signal(LineKind::Hard, 1_000), 20, 1_030);
    assert_eq!(case.selected(), "wait");
    let mut case = entitled(1_100, pod("web", 0, 600));
    Arc::make_mut(&mut case.node.census).remove("cni");
    assert_eq!(case.selected(), "NoCandidate");
}

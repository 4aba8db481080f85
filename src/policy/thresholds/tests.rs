use super::Nearness::{Due, Early, Near, Watched};
use super::*;
use crate::policy::testing::*;

fn nearness(kind: LineKind, mib_per_s: i64, end_mib: i64) -> Option<Nearness> {
    fallen(signal(kind, 1_000), mib_per_s, end_mib).breach().map(|breach| breach.nearness)
}

#[test]
fn a_floor_is_due_at_the_floor_and_not_above_it_at_any_rate() {
    for mib_per_s in [20, 400] {
        assert_eq!([1_001, 999].map(|end| nearness(LineKind::Floor, mib_per_s, end)), [Some(Watched), Some(Due)]);
    }
}

#[test]
fn slow_growth_may_go_a_quarter_of_the_way_under_a_floor() {
    assert_eq!([751, 749].map(|end| nearness(LineKind::Floor, 1, end)), [Some(Watched), Some(Due)]);
}

#[test]
fn thrashing_makes_a_floor_due_however_slow_the_growth() {
    let mut state = fallen(signal(LineKind::Floor, 1_000), 1, 990);
    for at_ms in [20_100, 20_200] {
        state.record(Reading { at_ms, ..state.reading }, 0);
        state.judge(&Timing::default(), true);
    }
    assert_eq!(state.breach().unwrap().nearness, Due);
}

#[test]
fn a_hard_threshold_is_due_by_a_margin_that_grows_with_the_rate_up_to_a_bound() {
    for (mib_per_s, margin_mib) in [(1, 30), (1_500, 45), (4_000, 70)] {
        let [above, below] = [1, -5].map(|by| nearness(LineKind::Hard, mib_per_s, 1_000 + margin_mib + by));
        assert!(above != Some(Due) && below == Some(Due), "at {mib_per_s} MiB/s: {above:?}, {below:?}");
    }
}

#[test]
fn a_hard_threshold_is_watched_and_then_early_and_near_before_it_is_due() {
    let stages = [1_500, 1_300, 1_190, 1_060, 1_020].map(|end| nearness(LineKind::Hard, 50, end));
    assert_eq!(stages, [None, Some(Watched), Some(Early), Some(Near), Some(Due)]);
}

#[test]
fn one_reading_is_no_breach() {
    let mut state = fallen(signal(LineKind::Hard, 1_000), 0, 5_000);
    read(&mut state, 20_100, 0);
    assert!(state.breach().is_none());
    read(&mut state, 20_200, 0);
    assert_eq!(state.breach().unwrap().nearness, Due);
}

#[test]
fn a_soft_threshold_is_due_shortly_before_its_grace_period_ends() {
    let mut state = signal(LineKind::Soft, 1_000);
    let mut is_due_at = |at_ms| {
        read(&mut state, at_ms, 900 * MIB);
        state.breach().is_some_and(|breach| breach.nearness == Due)
    };
    assert_eq!([0, 24_000, 24_900, 25_000, 25_100].map(&mut is_due_at), [false, false, false, false, true]);
}

#[test]
fn the_default_floors_grow_with_the_node_up_to_a_bound() {
    let memory = |gib: i64| floor(Resource::Memory, gib << 30, &Floors::default()).0 / MIB;
    assert_eq!([2, 64, 1_024].map(memory), [116, 751, 2_048]);
}

#[test]
fn a_floor_that_the_node_could_never_be_above_gives_way_to_the_default() {
    let level = |bytes| floor(Resource::Memory, CAPACITY, &Floors { memory: bytes, ..Floors::default() }).0;
    let configured = |bytes| level(Some(crate::model::Amount::Absolute(bytes)));
    assert_eq!([CAPACITY - 1, CAPACITY].map(configured), [CAPACITY - 1, level(None)]);
}

//! How much of the protected pods' memory, and of kubelet's and the runtime's, is kept out of reclaim.

use std::collections::BTreeMap;

use super::scale;
use super::thresholds::SignalState;
use super::tuning::*;
use crate::model::{NodeState, ReserveBudget, Signal};

/// What one pod or service uses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub is_networking: bool,
    pub resident_bytes: i64,
    pub hot_cache_bytes: i64,
    pub limit_bytes: Option<i64>,
}

pub(super) fn budget(signals: &BTreeMap<Signal, SignalState>, node: &NodeState) -> Option<ReserveBudget> {
    let real_memory = signals.get(&Signal::RealMemory)?;
    // Under a limit on the pods' parent, memory can run out with no watermark to spare.
    let capacity = |signal| signals.get(&signal).map(|state| state.reading.capacity);
    let pods_are_limited = capacity(Signal::AllocatableMemory).is_some_and(|it| Some(it) < capacity(Signal::Memory));
    Some(budget_under_floor(real_memory, if pods_are_limited { 0 } else { node.watermark_bytes }))
}

/// Reserved cache still counts as available, so it has to fit into the part of the floor that no pod may use. Any more,
/// and the kernel would kill while the guard still saw room. `MemAvailable` leaves out as much cache again, up to the
/// kernel's watermark.
fn budget_under_floor(real_memory: &SignalState, watermark_bytes: i64) -> ReserveBudget {
    let kept_bytes = real_memory.never_used();
    ReserveBudget {
        cache_bytes: kept_bytes + kept_bytes.min(watermark_bytes),
        total_bytes: scale(real_memory.reading.capacity, RESERVE_OF_NODE_PERCENT, 100),
    }
}

/// Each claim's `memory.min`. That covers all of a cgroup's memory, so cache is kept only on top of the rest.
pub fn reserve_sizes(claims: &[Claim], budget: ReserveBudget) -> Vec<i64> {
    let hot_bytes: Vec<_> = claims.iter().map(|claim| claim.hot_cache_bytes + RESERVE_SLACK_BYTES).collect();
    let wanted = claims.iter().zip(share_out(claims, &hot_bytes, budget.cache_bytes)).map(|(claim, cache_bytes)| {
        let most = claim.limit_bytes.map_or(i64::MAX, |limit| scale(limit, RESERVE_OF_LIMIT_PERCENT, 100));
        (claim.resident_bytes + cache_bytes).min(most)
    });
    share_out(claims, &wanted.collect::<Vec<_>>(), budget.total_bytes)
}

/// Networking comes first. Among equals the modest get all that they want, and the others an even part of the rest.
fn share_out(claims: &[Claim], wanted: &[i64], mut left: i64) -> Vec<i64> {
    let mut shares = vec![0; claims.len()];
    for is_networking in [true, false] {
        let mut equals: Vec<_> = (0..claims.len()).filter(|&at| claims[at].is_networking == is_networking).collect();
        equals.sort_by_key(|&at| wanted[at]);
        for (waiting, at) in (1..=equals.len() as i64).rev().zip(equals) {
            shares[at] = wanted[at].min(left / waiting);
            left -= shares[at];
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LineKind;
    use crate::policy::testing::{MIB, signal};

    fn claim(is_networking: bool, resident_mib: i64, hot_mib: i64) -> Claim {
        Claim { is_networking, resident_bytes: resident_mib * MIB, hot_cache_bytes: hot_mib * MIB, limit_bytes: None }
    }

    fn sizes_mib(claims: &[Claim], cache_mib: i64, total_mib: i64) -> Vec<i64> {
        let budget = ReserveBudget { cache_bytes: cache_mib * MIB, total_bytes: total_mib * MIB };
        reserve_sizes(claims, budget).into_iter().map(|bytes| bytes / MIB).collect()
    }

    #[test]
    fn networking_gets_its_cache_first_and_a_greedy_claim_starves_no_equal() {
        let claims = [claim(false, 50, 60), claim(true, 20, 900), claim(true, 30, 6)];
        assert_eq!(sizes_mib(&claims, 2_000, 9_000), [114, 924, 40]);
        assert_eq!(sizes_mib(&claims, 100, 9_000), [50, 110, 40]);
    }

    #[test]
    fn the_whole_stays_within_its_budget_however_large_a_pod_is() {
        assert_eq!(
            sizes_mib(&[claim(false, 5_000, 0), claim(true, 96, 0), claim(false, 46, 0)], 100, 400),
            [250, 100, 50]
        );
    }

    #[test]
    fn a_pod_at_its_own_limit_still_has_cache_to_give_up() {
        assert_eq!(sizes_mib(&[Claim { limit_bytes: Some(100 * MIB), ..claim(true, 70, 30) }], 100, 400), [90]);
    }

    #[test]
    fn reserved_cache_fits_under_the_level_that_no_pod_may_cross() {
        let cache_mib = |floor_mib, watermark_mib: i64| {
            budget_under_floor(&signal(LineKind::Floor, floor_mib), watermark_mib * MIB).cache_bytes / MIB
        };
        assert_eq!([cache_mib(200, 0), cache_mib(200, 40), cache_mib(200, 900)], [100, 140, 200]);
        assert_eq!(cache_mib(0, 0), 98, "with no floor it goes by the default one");
    }
}

//! Whom to pick.

use std::sync::Arc;

use super::cause::{Blame, Cause, blame};
use super::gauge::{Gauge, Mark};
use super::ledger::Growth;
use super::trend::scale;
use super::world::World;
use crate::model::{Pod, Resource};

/// A pod that is not growing goes only if that buys this long.
const WORTHWHILE_S: i64 = 60;

#[derive(Clone, Debug)]
pub struct Candidate {
    pub pod: Arc<Pod>,
    /// What removing it frees.
    pub usage: Option<i64>,
    /// Set if it is a large part of the growth.
    pub growth_per_s: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spared {
    Protected,
    Unread,
    WithinRequest,
    SteadyDaemon,
    TooSmall,
}

pub struct Choice {
    pub blame: Blame,
    /// What a pod that is not growing would have to free.
    pub need: i64,
    /// Best victim first.
    pub order: Vec<Candidate>,
    pub spared: Vec<(Candidate, Spared)>,
}

impl Candidate {
    pub fn is_growing(&self) -> bool {
        self.growth_per_s.is_some()
    }

    pub fn frees(&self) -> i64 {
        self.usage.unwrap_or(0)
    }

    fn excess(&self, resource: Resource) -> i64 {
        self.frees() - self.pod.requests.of(resource)
    }
}

pub fn choose(world: &World, gauge: &Gauge, mark: Option<&Mark>, growth: Option<&Growth>) -> Choice {
    let resource = gauge.signal.resource();
    let checkpoint = gauge.ledger.latest();
    let level = checkpoint.map_or(gauge.reading.available, |checkpoint| checkpoint.level);
    let headroom = mark.map_or(level, |mark| level + mark.credit - mark.level);
    let blame = blame(world, gauge.signal, growth, headroom, gauge.trend.falling_per_s());

    let candidates: Vec<_> = (world.pods.values())
        .map(|pod| {
            let holding = checkpoint.and_then(|checkpoint| *checkpoint.pods.get(&pod.id)?);
            let usage = holding.map(|it| if blame.cause == Cause::Cache { it.counted } else { it.real });
            Candidate { pod: pod.clone(), usage, growth_per_s: blame.growers.get(&pod.id).copied() }
        })
        .collect();
    let shortfall = mark.filter(|_| headroom < 0).map_or(0, |mark| mark.minimum_reclaim - headroom);
    let smallest_useful = gauge.least();
    let need = (shortfall + coming_growth(resource, &candidates, blame.rate, headroom)).max(smallest_useful);
    let will_be_eligible = |it: &Candidate| it.is_growing() && -it.excess(resource) < headroom.max(1);
    let a_grower_will_do = candidates.iter().any(will_be_eligible);

    let (mut eligible, mut spared) = (Vec::new(), Vec::new());
    for candidate in candidates {
        match exemption(&candidate, resource) {
            Some(reason) => spared.push((candidate, reason)),
            None => eligible.push(candidate),
        }
    }
    let total_from = |least: i64| eligible.iter().map(Candidate::frees).filter(|&frees| frees >= least).sum::<i64>();
    // Where no one pod covers the need and no grower can be stopped, a few together may.
    let together = !a_grower_will_do && total_from(need) == 0 && total_from(need / 3) >= need;
    let least_steady = if together { need / 3 } else { need };
    let can_cover = total_from(0) >= -headroom;
    let (mut order, small): (Vec<_>, Vec<_>) = eligible
        .into_iter()
        .partition(|it| can_cover && it.frees() >= if it.is_growing() { smallest_useful } else { least_steady });
    spared.extend(small.into_iter().map(|candidate| (candidate, Spared::TooSmall)));
    order.sort_by_key(|candidate| (candidate.pod.priority, -candidate.excess(resource)));
    spared.sort_by_key(|(candidate, _)| -candidate.frees());
    Choice { blame, need, order, spared }
}

fn exemption(candidate: &Candidate, resource: Resource) -> Option<Spared> {
    if candidate.pod.protection.is_some() {
        Some(Spared::Protected)
    } else if candidate.usage.is_none() {
        Some(Spared::Unread)
    } else if candidate.excess(resource) <= 0 {
        Some(Spared::WithinRequest)
    } else {
        // It would come straight back at the same size.
        (candidate.pod.is_daemon() && !candidate.is_growing()).then_some(Spared::SteadyDaemon)
    }
}

/// A minute of growth. A grower that would pass the line while still within its request is owed only the rest of
/// that request, since after that it can be stopped itself.
fn coming_growth(resource: Resource, candidates: &[Candidate], rate: i64, headroom: i64) -> i64 {
    let not_owed = candidates.iter().filter_map(|candidate| {
        let owed = Some(-candidate.excess(resource)).filter(|&owed| owed > headroom.max(0))?;
        Some((scale(candidate.growth_per_s?, WORTHWHILE_S, 1) - owed).max(0))
    });
    scale(rate, WORTHWHILE_S, 1) - not_owed.sum::<i64>()
}

//! What kubelet and the kernel do to a starved node, written apart from the guard's own idea of it.

use std::cmp::Reverse;

use evictguard::model::{PodId, Resource};

use super::Tenant;
use super::node::{Actor, Node, Pool};

pub const ROUND_MS: i64 = 10_000;
/// How long it waits for a victim's cleanup.
const CLEANUP_MS: i64 = 30_000;

#[derive(Clone, Debug)]
pub struct Kubelet {
    pub next_round_ms: i64,
    /// The next round begins as soon as this pod has gone.
    evicting: Option<PodId>,
}

impl Default for Kubelet {
    fn default() -> Self {
        Self { next_round_ms: ROUND_MS, evicting: None }
    }
}

impl Node {
    pub(super) fn run_kubelet(&mut self) {
        let has_gone = self.kubelet.evicting.as_ref().is_some_and(|pod| self.tenant(pod).life.gone);
        if self.now_ms < self.kubelet.next_round_ms && !has_gone {
            return;
        }
        let crossed = self.pools.iter().filter(|pool| Some(self.available_to_kubelet(pool)) < pool.kubelet_line);
        let resource = crossed.map(|pool| pool.resource).min();
        let victim = resource.and_then(|resource| Some((self.first_in_queue(resource)?.pod.id.clone(), resource)));
        if let Some((pod, resource)) = &victim {
            self.lose(pod, Actor::Kubelet, *resource);
            self.delete(pod, self.now_ms, 1);
        }
        self.overrun_ms = self.overrun_ms.or(resource.map(|_| self.now_ms));
        let next_round_ms = self.now_ms + if victim.is_some() { CLEANUP_MS } else { ROUND_MS };
        self.kubelet = Kubelet { next_round_ms, evicting: victim.map(|(pod, _)| pod) };
    }

    fn queue(&self, resource: Resource) -> impl Iterator<Item = (Place, &Tenant)> {
        self.present().filter(|tenant| !tenant.pod.kubelet_exempt).map(move |tenant| (place(tenant, resource), tenant))
    }

    fn first_in_queue(&self, resource: Resource) -> Option<&Tenant> {
        self.queue(resource).min_by_key(|(place, _)| *place).map(|(_, tenant)| tenant)
    }

    /// Whether a protected pod is first in the queue, and no pod whose removal would count is ahead of this one. Pods
    /// that grow may have changed places since they were measured.
    pub fn stands_in(&self, victim: &Tenant, resource: Resource) -> bool {
        let (pool, own_place) = (self.pool(resource), place(victim, resource));
        let is_still = |it: &Tenant| it.load(resource).wanted_ms.is_none_or(|ms| self.now_ms - ms > 3_000);
        let counts = |it: &Tenant| {
            let is_large = it.load(resource).real() > (pool.capacity / 400).max(8 << 20);
            it.pod.protection.is_none() && !it.is_unknown && !it.pod.is_daemon() && !it.life.deleted && is_large
        };
        let is_ahead = |(place, it): (Place, &Tenant)| {
            let is_by_class = (place.0, place.1) < (own_place.0, own_place.1);
            counts(it) && place < own_place && is_still(it) && (is_by_class || is_still(victim))
        };
        let known =
            self.queue(resource).filter(|(_, it)| !it.is_unknown && (is_still(it) || it.pod.protection.is_some()));
        pool.kubelet_line.is_some()
            && known.min_by_key(|(place, _)| *place).is_some_and(|(_, first)| first.pod.protection.is_some())
            && !self.queue(resource).any(is_ahead)
    }

    /// When memory runs out, the OOM killer takes the highest score. Anything else just cannot be had.
    pub(super) fn run_kernel(&mut self) {
        let Some(pool) = self.pools.iter().filter(|pool| self.really_available(pool) <= 0).min_by_key(|it| it.resource)
        else {
            return;
        };
        let running =
            self.present().filter(|tenant| pool.resource == Resource::Memory && tenant.is_running(self.now_ms));
        let victim = running.max_by_key(|tenant| oom_score(tenant, pool)).map(|tenant| tenant.pod.id.clone());
        self.overrun_ms.get_or_insert(self.now_ms);
        if let Some(pod) = victim {
            let now_ms = self.now_ms;
            self.lose(&pod, Actor::Kernel, Resource::Memory);
            self.tenant_mut(&pod).kill(now_ms + 1);
        }
    }
}

/// The lowest goes first.
type Place = (bool, i32, Reverse<i64>);

fn place(tenant: &Tenant, resource: Resource) -> Place {
    let load = tenant.load(resource);
    let (usage, requests) = (load.real() + load.cached() - load.kept(), tenant.pod.requests);
    // Kubelet's last comparison takes the storage request, in bytes, off a count of inodes too.
    let excess = usage - requests.of(if resource == Resource::Inodes { Resource::Disk } else { resource });
    (usage <= requests.of(resource) && resource != Resource::Pids, tenant.pod.priority, Reverse(excess))
}

fn oom_score(tenant: &Tenant, pool: &Pool) -> i64 {
    let permille = |amount: i64| 1_000 * amount / pool.capacity;
    let adjustment = if tenant.pod.kubelet_exempt { -997 } else { 1_000 - permille(tenant.pod.requests.memory_bytes) };
    permille(tenant.load(Resource::Memory).real()) + adjustment
}

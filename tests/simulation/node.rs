//! A node whose pods take its resources, with the physics that the lab shows.

use std::collections::BTreeMap;
use std::ops::Range;

use evictguard::model::{PodId, Resource};

use super::kubelet::Kubelet;
use super::sensors::Sensors;
use super::{Load, Tenant};

/// From a pod's end until its controller has made another.
const REPLACEMENT_MS: i64 = 2_000;

/// One resource of the node.
#[derive(Clone, Debug)]
pub struct Pool {
    pub resource: Resource,
    pub capacity: i64,
    pub kubelet_line: Option<i64>,
    pub host: Load,
    /// How far a reading may be off.
    pub noise: i64,
    /// Since when it has been under its floor or kubelet's line.
    pub crossed_ms: Option<i64>,
}

impl Pool {
    pub fn new(resource: Resource, capacity: i64, host: Load) -> Self {
        Self { resource, capacity, kubelet_line: None, host, noise: 0, crossed_ms: None }
    }

    /// From the defaults as the manual states them.
    pub fn floor(&self) -> i64 {
        match self.resource {
            Resource::Memory => ((96 << 20) + self.capacity / 100).min(2 << 30),
            Resource::Disk => (self.capacity / 50).min(2 << 30),
            Resource::Inodes => (self.capacity / 50).min(50_000),
            Resource::Pids => (self.capacity / 20).min(2_000),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Api {
    pub latency_ms: i64,
    pub hangs_ms: Range<i64>,
    /// How many requests fail for no lasting reason.
    pub failing_percent: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor {
    Guard,
    Kubelet,
    Kernel,
}

/// A pod that was evicted, deleted or killed.
#[derive(Clone, Debug)]
pub struct Loss {
    pub pod: PodId,
    pub by: Actor,
    pub was_cause: bool,
    /// For a pod over its request, the workloads of a higher priority that were growing.
    pub made_room_for: Vec<String>,
    /// Kubelet would have taken a protected pod, and then this one.
    pub stood_in: bool,
    pub was_protected: bool,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub pools: Vec<Pool>,
    pub api: Api,
    pub sensors: Sensors,
    pub kubelet: Kubelet,
    /// As the guard is told of them. This kubelet never deletes one.
    pub spare_images: BTreeMap<String, i64>,
    pub now_ms: i64,
    pub losses: Vec<Loss>,
    /// When kubelet first found its line crossed, or a resource first ran out.
    pub overrun_ms: Option<i64>,
    /// The API server has news of the pods.
    pub pods_changed: bool,
    tenants: Vec<Tenant>,
    /// The tenants that can change. The rest, which are most, are kept as a sum by resource.
    moving: Vec<usize>,
    resting: [i64; 4],
}

impl Node {
    pub fn new(pools: Vec<Pool>, tenants: Vec<Tenant>) -> Self {
        let moving: Vec<_> = (0..tenants.len()).filter(|&index| tenants[index].is_moving()).collect();
        let resting = tenants.iter().filter(|tenant| !tenant.is_moving());
        Self {
            pools,
            api: Api { latency_ms: 50, ..Api::default() },
            sensors: Sensors::default(),
            kubelet: Kubelet::default(),
            spare_images: BTreeMap::new(),
            now_ms: 0,
            losses: Vec::new(),
            overrun_ms: None,
            pods_changed: true,
            resting: std::array::from_fn(|index| resting.clone().map(|tenant| tenant.loads[index].real()).sum()),
            moving,
            tenants,
        }
    }

    pub fn tenants(&self) -> &[Tenant] {
        &self.tenants
    }

    pub fn present(&self) -> impl Iterator<Item = &Tenant> + Clone {
        self.tenants.iter().filter(|tenant| tenant.is_present())
    }

    pub fn moving(&self) -> impl Iterator<Item = &Tenant> {
        self.moving.iter().map(|&index| &self.tenants[index])
    }

    fn index(&self, pod: &PodId) -> usize {
        self.tenants.iter().rposition(|tenant| tenant.pod.id == *pod).expect("commands name only pods of the node")
    }

    pub fn tenant(&self, pod: &PodId) -> &Tenant {
        &self.tenants[self.index(pod)]
    }

    pub fn tenant_mut(&mut self, pod: &PodId) -> &mut Tenant {
        let index = self.index(pod);
        if !self.moving.contains(&index) && !self.tenants[index].life.gone {
            self.moving.push(index);
            self.resting.iter_mut().zip(&self.tenants[index].loads).for_each(|(sum, load)| *sum -= load.real());
        }
        &mut self.tenants[index]
    }

    pub fn pool(&self, resource: Resource) -> &Pool {
        self.pools.iter().find(|pool| pool.resource == resource).expect("commands name only resources of the node")
    }

    fn used(&self, pool: &Pool, part: fn(&Load) -> i64) -> i64 {
        self.moving().filter(|tenant| tenant.is_present()).map(|tenant| part(tenant.load(pool.resource))).sum()
    }

    pub fn really_available(&self, pool: &Pool) -> i64 {
        pool.capacity - pool.host.real() - self.resting[pool.resource as usize] - self.used(pool, Load::real)
    }

    pub fn available_to_kubelet(&self, pool: &Pool) -> i64 {
        (self.really_available(pool) - self.used(pool, Load::cached)).max(0)
    }

    /// The room above the nearer of the floor and kubelet's line.
    pub fn headroom(&self, pool: &Pool) -> i64 {
        (self.really_available(pool) - pool.floor())
            .min(pool.kubelet_line.map_or(i64::MAX, |line| self.available_to_kubelet(pool) - line))
    }

    pub fn api_answers(&self) -> bool {
        !self.api.hangs_ms.contains(&self.now_ms)
    }

    /// Whether nothing will change any more unless somebody acts.
    pub fn is_at_rest(&self) -> bool {
        !self.moving().any(Tenant::is_moving) && self.pools.iter().all(|pool| pool.host.is_over())
    }

    /// Whether the pod is growing now, or was when it was held or took the node over a line that is still crossed.
    pub fn is_cause(&self, tenant: &Tenant, resource: Resource) -> bool {
        /// A decision rests on readings that may be this old.
        const NOW_MS: i64 = 3_000;
        let moments = [self.pool(resource).crossed_ms, tenant.holds.since_ms];
        let since_ms = moments.into_iter().flatten().fold(self.now_ms, i64::min) - NOW_MS;
        let load = tenant.load(resource);
        !(tenant.is_innocent && load.has_peaked) && load.wanted_ms >= Some(since_ms)
    }

    /// Notes who is taking a pod, the first time that they do.
    pub fn lose(&mut self, pod: &PodId, by: Actor, resource: Resource) {
        let victim = self.tenant(pod);
        // A writer's replacement that never ran has lost nothing.
        let is_barred = by == Actor::Guard && victim.writes_locally() && victim.life.starts_ms.is_some();
        if is_barred || !victim.is_present() || self.losses.iter().any(|loss| loss.pod == *pod && loss.by == by) {
            return;
        }
        let over_request = victim.load(resource).real() > victim.pod.requests.of(resource);
        let growers = self.moving().filter(|it| it.pod.priority > victim.pod.priority && self.is_cause(it, resource));
        let made_room_for = growers.filter(|_| over_request).map(|grower| grower.workload().into()).collect();
        self.losses.push(Loss {
            pod: pod.clone(),
            by,
            was_cause: self.is_cause(victim, resource),
            made_room_for,
            stood_in: self.stands_in(victim, resource),
            was_protected: victim.pod.protection.is_some(),
        });
    }

    pub fn delete(&mut self, pod: &PodId, at_ms: i64, grace_s: i64) {
        self.tenant_mut(pod).delete(at_ms, grace_s);
        self.pods_changed = true;
    }

    pub fn advance(&mut self, to_ms: i64) {
        while self.now_ms < to_ms {
            let changes = self.moving().filter_map(|tenant| tenant.next_change_ms(self.now_ms));
            let end_ms =
                changes.chain([self.kubelet.next_round_ms]).filter(|&ms| ms > self.now_ms).fold(to_ms, i64::min);
            let start_ms = self.now_ms;
            self.grow(&(start_ms..end_ms));
            self.now_ms = end_ms;
            self.run_controllers(end_ms - start_ms);
            for index in 0..self.pools.len() {
                let is_crossed = self.headroom(&self.pools[index]) < 0;
                let crossed_ms = &mut self.pools[index].crossed_ms;
                *crossed_ms = is_crossed.then(|| crossed_ms.unwrap_or(end_ms));
            }
            self.run_kernel();
            self.run_kubelet();
        }
    }

    fn grow(&mut self, span: &Range<i64>) {
        let mut room = [0; 4];
        self.pools.iter().for_each(|pool| room[pool.resource as usize] = self.really_available(pool));
        for pool in &mut self.pools {
            let room = &mut room[pool.resource as usize];
            pool.host.advance(span, |_, wanted| {
                let growth = wanted.min(*room).max(0);
                *room -= growth;
                growth
            });
        }
        self.moving.iter().for_each(|&index| self.tenants[index].advance(span, &mut room));
    }

    /// Rollouts and replacements, which wait for the API server.
    fn run_controllers(&mut self, span_ms: i64) {
        let (now_ms, answers) = (self.now_ms, self.api_answers());
        for position in 0..self.moving.len() {
            let number = self.tenants.len();
            let tenant = &mut self.tenants[self.moving[position]];
            if !answers {
                tenant.arrives_ms.iter_mut().chain(&mut tenant.leaves_ms).for_each(|at_ms| *at_ms += span_ms);
            }
            if tenant.arrives_ms.take_if(|at_ms| *at_ms <= now_ms).is_some() {
                tenant.loads.iter_mut().for_each(|load| load.start_at(now_ms));
                self.pods_changed = true;
            }
            if tenant.leaves_ms.take_if(|at_ms| *at_ms <= now_ms).is_some() {
                tenant.delete(now_ms, tenant.pod.grace_s);
                self.pods_changed = true;
            }
            self.pods_changed |= tenant.is_present() && tenant.try_to_start(now_ms);
            let left_behind = std::mem::take(&mut tenant.life.left_behind);
            self.pools.iter_mut().for_each(|pool| pool.host.base += left_behind[pool.resource as usize]);
            if tenant.life.gone && tenant.is_pinned {
                let replacement = tenant.replacement(number, now_ms + REPLACEMENT_MS);
                self.tenants.push(replacement);
                self.moving.push(number);
            }
        }
        let before = self.moving.len();
        self.moving.retain(|&index| !self.tenants[index].life.gone);
        self.pods_changed |= self.moving.len() != before;
    }
}

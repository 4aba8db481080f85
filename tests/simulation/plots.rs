//! What happens to one resource in a history.

use evictguard::model::{Protection, Resource};
use fastrand::Rng;

use super::random::{between, pick, stranger};
use super::{ENDLESS, Load, Pool, Tenant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Plot {
    /// Nothing grows.
    Calm,
    /// A pod grows and stops short of every line.
    Plateau,
    /// A pod's own limit stops it short.
    Limited,
    /// A pod peaks short of every line, again and again.
    SawTooth,
    /// New pods start before the old ones stop, and the two together stay short.
    Rollout,
    /// A pod grows and stops short, with a request that would have let it go on.
    EntitledPlateau,
    /// A pod writes to a local volume and stops short.
    LocalPlateau,
    /// One pod or a few grow without end.
    Leak,
    /// More pods do than `maxVictims`.
    Crowd,
    /// A pod stops short, and later goes on without end.
    Resumed,
    /// A pod stops short, and later another leaks.
    Handover,
    /// A pod leaks beside one that peaks again and again.
    LeakBesideSawTooth,
    /// A pod leaks during a rollout.
    LeakInRollout,
    /// A pod leaks, and comes back to the node whenever it is evicted.
    Pinned,
    /// A pod writes to a local volume without end, and may come back whenever it is evicted.
    LocalVolume,
    /// Pods grow through the line within their requests.
    Entitled,
    /// The host takes the node a little past the line, perhaps in one allocation, and stops.
    HostOvershoot,
    /// A protected pod, an unknown one or the host leaks.
    ForeignLeak,
    /// A pod stops short, and later one of those leaks.
    ForeignHandover,
}

/// From the mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Danger {
    /// No line would be crossed.
    Harmless,
    /// Pods that the guard may stop would cross one.
    Stoppable,
    /// Something else would.
    Foreign,
}

impl Plot {
    /// The simple ones come up more often.
    pub const WEIGHTED: &[Self] = {
        use Plot::*;
        &[
            Calm,
            Calm,
            Plateau,
            Plateau,
            Limited,
            Limited,
            SawTooth,
            Rollout,
            Leak,
            Leak,
            Leak,
            Leak,
            Crowd,
            Resumed,
            Handover,
            LeakBesideSawTooth,
            LeakInRollout,
            Pinned,
            EntitledPlateau,
            LocalPlateau,
            LocalVolume,
            Entitled,
            HostOvershoot,
            ForeignLeak,
            ForeignHandover,
        ]
    };

    pub fn danger(self) -> Danger {
        match self {
            Self::Calm | Self::Plateau | Self::Limited | Self::SawTooth | Self::Rollout => Danger::Harmless,
            Self::EntitledPlateau | Self::LocalPlateau => Danger::Harmless,
            Self::Entitled | Self::HostOvershoot | Self::ForeignLeak | Self::ForeignHandover => Danger::Foreign,
            _ => Danger::Stoppable,
        }
    }
}

/// Writes a plot into a pool and its tenants.
pub struct Stage<'a> {
    pub random: &'a mut Rng,
    pub pool: &'a mut Pool,
    pub tenants: &'a mut Vec<Tenant>,
    /// Above the nearest line, before the plot.
    pub headroom: i64,
    /// How far short of the nearest line harmless growth stops.
    pub clear: i64,
    /// 1 for a history of 90 s, and 10 for one of 15 minutes.
    pub slowness: i64,
}

impl Stage<'_> {
    fn share(&self, share: f64) -> i64 {
        (self.pool.capacity as f64 * share) as i64
    }

    fn seconds(&mut self, range: std::ops::Range<i64>) -> i64 {
        self.random.i64(range.start * 1_000..range.end * 1_000 * self.slowness)
    }

    /// From a leak that needs a minute for 1% of the node, or ten in a long history, to a burst that takes 25% a
    /// second; 2% on disk.
    fn rate(&mut self) -> i64 {
        let fastest = if self.pool.resource.is_on_disk() { 0.02 } else { 0.25 };
        let share = between(self.random, 2e-4 / self.slowness as f64, fastest);
        self.share(share).max(2)
    }

    /// Lets the host take all but this much of the headroom, and returns what is left.
    fn leave(&mut self, room: i64) -> i64 {
        self.pool.host.base += (self.headroom - room).max(0);
        self.headroom = self.headroom.min(room);
        self.headroom
    }

    /// Leaves room for some time at this rate and then `clear`, and returns the first of the two.
    fn runway(&mut self, per_s: i64, clear: i64) -> i64 {
        let room = per_s * self.random.i64(2..40) * self.slowness + clear;
        (self.leave(room) - clear).max(0)
    }

    fn add(&mut self, load: Load) -> &mut Tenant {
        let mut tenant = stranger(self.random, self.tenants.len()).protected(None).with(self.pool.resource, 0, load);
        tenant.threads = pick(self.random, &[1, 1, 4, 16]);
        self.tenants.push_mut(tenant)
    }

    fn add_with_request(&mut self, load: Load, request: i64) -> &mut Tenant {
        let resource = self.pool.resource;
        let tenant = self.add(Load::default());
        *tenant = tenant.clone().with(resource, request, load);
        tenant
    }

    /// Part of what the host had was leaked earlier.
    fn leakers(&mut self, count: i64, wait_ms: i64, per_s: i64) {
        let base = self.share(0.05 / count as f64);
        self.pool.host.base -= base * count;
        for _ in 0..count {
            self.add(Load::steady(base).then(wait_ms, (per_s / count).max(1), ENDLESS));
        }
    }

    fn foreign_leak(&mut self, wait_ms: i64, per_s: i64) {
        let leak = |base| Load::steady(base).then(wait_ms, per_s, ENDLESS);
        match self.random.u8(..3) {
            0 => {
                let tenant = self.add(leak(1));
                *tenant = tenant.clone().protected(Some(Protection::CriticalPriority));
            }
            1 => self.add(leak(1)).is_unknown = true,
            _ => self.pool.host = leak(self.pool.host.base),
        }
    }

    /// Each of three pods is replaced by one that grows to its size, `surge`, before it leaves.
    fn rollout(&mut self, wait_ms: i64, per_s: i64, surge: i64) {
        let surge = surge.min(self.share(0.015)).max(1);
        let (grows_ms, kind) = (surge * 1_000 / per_s + 1, "ReplicaSet");
        self.pool.host.base -= 3 * surge;
        for round in 0..3 {
            // Kubelet may have to wait out the old pod's whole grace.
            let begins_ms = wait_ms + round * (grows_ms + 35_000);
            let old = self.add(Load::steady(surge));
            *old = Tenant { leaves_ms: Some(begins_ms + grows_ms + 2_000), ..old.clone().owned_by(kind) };
            let new = self.add(Load::steady(0).then(0, per_s, surge));
            *new = Tenant { arrives_ms: Some(begins_ms), ..new.clone().owned_by(kind) };
        }
    }

    /// Returns the plot that came of it.
    pub fn write(&mut self, plot: Plot) -> Plot {
        let (per_s, wait_ms, clear) = (self.rate(), self.random.i64(4_000..10_000), self.clear);
        let stops_short = |stage: &mut Self| {
            let adds = stage.runway(per_s, clear);
            (Load::steady(1).then(wait_ms, per_s, adds), wait_ms + adds * 1_000 / per_s)
        };
        let applies = match plot {
            Plot::LocalPlateau | Plot::LocalVolume => self.pool.resource.is_on_disk(),
            _ => matches!(self.pool.resource, Resource::Memory | Resource::Disk),
        };
        match plot {
            Plot::Limited if self.pool.resource.is_on_disk() => return self.write(Plot::Plateau),
            Plot::LocalPlateau | Plot::EntitledPlateau if !applies => return self.write(Plot::Plateau),
            Plot::LocalVolume | Plot::Entitled if !applies => return self.write(Plot::Leak),
            Plot::EntitledPlateau | Plot::LocalPlateau => {
                let mut load = stops_short(self).0;
                load.is_local = plot == Plot::LocalPlateau;
                self.add_with_request(load, self.pool.capacity);
            }
            Plot::LocalVolume => {
                self.runway(per_s, 0);
                let (is_pinned, request) = (self.random.bool(), pick(self.random, &[0, self.pool.capacity]));
                let writer =
                    self.add_with_request(Load::steady(1).then(wait_ms, per_s, ENDLESS).on_local_volume(), request);
                *writer = Tenant { is_pinned, ..writer.clone().owned_by("ReplicaSet") };
            }
            Plot::Entitled => {
                let (count, over) = (self.random.i64(1..=3), between(self.random, 0.002, 0.1));
                let each = (self.runway(per_s, 0) + self.share(over)) / count;
                for _ in 0..count {
                    self.add_with_request(Load::steady(1).then(wait_ms, (per_s / count).max(1), each), each + 1);
                }
            }
            Plot::HostOvershoot => {
                let (per_s, over) =
                    (pick(self.random, &[per_s, self.pool.capacity]), between(self.random, 0.002, 0.03));
                let adds = self.runway(per_s, 0) + self.share(over);
                self.pool.host = Load::steady(self.pool.host.base).then(wait_ms, per_s, adds);
            }
            Plot::Calm => drop(self.runway(per_s, clear)),
            Plot::Plateau => {
                let (load, _) = stops_short(self);
                self.add(load);
            }
            Plot::Limited => {
                let limit = self.runway(per_s, clear) + 1;
                self.add(Load::steady(1).then(wait_ms, per_s, ENDLESS).limited_to(limit));
            }
            Plot::SawTooth => {
                let (height, rest_ms) = (self.runway((per_s / 4).max(1), clear), self.seconds(1..5));
                self.add(Load::steady(1).saw_tooth(wait_ms, per_s, height.max(1), rest_ms));
            }
            Plot::Rollout => {
                let surge = (self.leave(clear + self.share(0.015).min(per_s * 10)) - clear).max(0);
                self.rollout(wait_ms, per_s, surge);
            }
            Plot::Leak | Plot::Crowd | Plot::Pinned | Plot::LeakInRollout => {
                let count = match plot {
                    Plot::Leak => pick(self.random, &[1, 1, 1, 2, 4]),
                    Plot::Crowd => self.random.i64(7..=20),
                    _ => 1,
                };
                let room = self.runway(per_s, 0);
                self.leakers(count, wait_ms, per_s);
                if let Some(leaker) = self.tenants.last_mut().filter(|_| plot == Plot::Pinned) {
                    *leaker = Tenant { is_pinned: true, ..leaker.clone().owned_by("ReplicaSet") };
                }
                if plot == Plot::LeakInRollout {
                    let starts_per_s = self.rate();
                    self.rollout(wait_ms, starts_per_s, room / 2);
                }
            }
            Plot::Resumed => {
                let (load, pause_ms) = (stops_short(self).0, self.seconds(5..30));
                self.add(load.then(pause_ms, per_s, ENDLESS));
            }
            Plot::Handover | Plot::ForeignHandover => {
                let (load, stops_ms) = stops_short(self);
                self.add(load);
                let (wait_ms, per_s) = (stops_ms + self.seconds(5..30), self.rate());
                if plot == Plot::Handover { self.leakers(1, wait_ms, per_s) } else { self.foreign_leak(wait_ms, per_s) }
            }
            Plot::LeakBesideSawTooth => {
                let height = between(self.random, 0.02, 0.1);
                let height = self.share(height).min(self.headroom / 2);
                let (rise_s, rest_ms) = (self.random.i64(2..6), self.random.i64(1_000..4_000));
                // The leak is slow enough, and begins late enough, for whole teeth to pass before it matters.
                let per_s = per_s.min(height / 20).max(1);
                self.leave(height + clear.min(per_s * 20 * self.slowness).max(self.share(0.01)));
                self.add(Load::steady(1).saw_tooth(1_000, height / rise_s + 1, height, rest_ms)).is_innocent = true;
                self.leakers(1, 20_000, per_s);
            }
            Plot::ForeignLeak => {
                self.runway(per_s, 0);
                self.foreign_leak(wait_ms, per_s);
            }
        }
        plot
    }

    /// Makes the pods that grow in another resource do the same in this one, as a writer of many files does.
    pub fn follow(&mut self, leader: Resource, leader_headroom: i64) {
        let per_s = self.rate();
        let room = self.runway(per_s, 0);
        let scaled = |amount: i64| (amount as f64 * room as f64 / leader_headroom.max(1) as f64) as i64;
        for tenant in self.tenants.iter_mut() {
            if let Some(&stretch) = tenant.load(leader).stretches.last().filter(|stretch| stretch.adds == ENDLESS) {
                let per_s = scaled(stretch.per_s).clamp(1, self.pool.capacity / 50);
                tenant.loads[self.pool.resource as usize] = Load::steady(1).then(stretch.wait_ms, per_s, ENDLESS);
            }
        }
    }
}

//! What the guard gets to see of the node, faults included.

use std::sync::Arc;

use evictguard::model::*;
use fastrand::Rng;

use super::{Node, Tenant};

#[derive(Clone, Debug)]
pub struct Sensors {
    /// How often a reading is lost or wild.
    pub faulty_percent: u8,
    /// How often the scan of a pod's files is cut short.
    pub partial_percent: u8,
    pub scan_ms: i64,
    pub random: Rng,
    last_was_faulty: bool,
}

impl Default for Sensors {
    fn default() -> Self {
        Self { faulty_percent: 0, partial_percent: 0, scan_ms: 100, random: Rng::with_seed(0), last_was_faulty: false }
    }
}

/// Kubelet's signal, and the one that has the guard's floor.
fn signals(resource: Resource) -> [Signal; 2] {
    match resource {
        Resource::Memory => [Signal::Memory, Signal::RealMemory],
        Resource::Disk => [Signal::NodefsBytes; 2],
        Resource::Inodes => [Signal::NodefsInodes; 2],
        Resource::Pids => [Signal::Pids, Signal::RealPids],
    }
}

impl Node {
    /// Twice the fastest load, in the unit that the daemon measures.
    pub fn fill_bytes_per_s(&self) -> i64 {
        let each = self.pools.iter().map(|pool| {
            let loads = self.tenants().iter().map(|tenant| tenant.load(pool.resource)).chain([&pool.host]);
            let per_s = 2 * loads.map(|load| load.fastest_per_s()).sum::<i64>();
            per_s.max(pool.capacity / 100) << [0, 0, 16, 20][pool.resource as usize]
        });
        each.max().unwrap_or(1)
    }

    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.present().filter(|tenant| !tenant.is_unknown).map(|tenant| tenant.pod.clone()).collect()
    }

    pub fn kubelet_lines(&self) -> Vec<Line> {
        let lines = self.pools.iter().filter_map(|pool| {
            Some(Line {
                signal: signals(pool.resource)[0],
                kind: LineKind::Hard,
                level: Amount::Absolute(pool.kubelet_line?),
                grace_ms: 0,
                minimum_reclaim: None,
                source: "simulation".into(),
            })
        });
        lines.collect()
    }

    fn read(&self, mut noise: impl FnMut(i64) -> i64) -> Readings {
        let mut readings = Readings::new();
        for pool in &self.pools {
            let noise = noise(pool.noise);
            let reading = |level| Reading { at_ms: self.now_ms, available: level + noise, capacity: pool.capacity };
            let levels = [self.available_to_kubelet(pool), self.really_available(pool)];
            readings.extend(signals(pool.resource).into_iter().zip(levels.map(reading)));
        }
        readings
    }

    pub fn readings(&mut self) -> Readings {
        let mut random = self.sensors.random.fork();
        let mut readings = self.read(|noise| random.i64(-noise..=noise));
        let faulty = random.u8(..100) < self.sensors.faulty_percent;
        match faulty.then(|| random.bool()) {
            Some(true) if !self.sensors.last_was_faulty => {
                readings.values_mut().for_each(|reading| reading.available = -(1 << 60))
            }
            Some(_) => readings.clear(),
            None => {}
        }
        self.sensors.last_was_faulty = faulty;
        readings
    }

    pub fn strain(&self) -> Strain {
        // Stalls with plenty of memory, as from a pod at its own limit, are always there to mislead.
        let is_noisy = self.pools.iter().any(|pool| pool.noise > 0);
        Strain { stalled_us: Some(self.now_ms * if is_noisy { 500 } else { 0 }), ..Strain::default() }
    }

    pub fn census(&mut self) -> Census {
        let mut random = self.sensors.random.fork();
        let usage = |tenant: &Tenant| {
            let (load, tasks) = (tenant.load(Resource::Memory), tenant.load(Resource::Pids));
            let memory = MemoryUsage {
                working_set: load.real() + load.cached(),
                resident: load.real(),
                active_cache: load.cached(),
                limited: load.limit.map(|limit| Limited { used: load.real(), limit }),
                ..MemoryUsage::default()
            };
            let (tasks, task_limit) = (Some(tasks.real().max(1)), tasks.limit);
            let usage = CgroupUsage { memory: Some(memory), tasks, task_limit, processes: tasks };
            let is_lost = random.u8(..100) < self.sensors.faulty_percent;
            (tenant.pod.id.clone(), if is_lost { CgroupUsage::default() } else { usage })
        };
        self.present().map(usage).collect()
    }

    pub fn survey(&mut self, slowness: i64) -> Survey {
        let mut random = self.sensors.random.fork();
        let usage = |tenant: &Tenant| {
            let partial = random.u8(..100) < self.sensors.partial_percent;
            let seen_percent = if partial { random.i64(10..100) } else { 100 };
            let loads = [Resource::Disk, Resource::Inodes].map(|it| tenant.load(it));
            let [bytes, inodes] = loads.map(|load| (load.real() - load.kept()) * seen_percent / 100);
            let (space, kept_on_nodefs) =
                (Space { bytes, inodes }, Space { bytes: loads[0].kept(), inodes: loads[1].kept() });
            (
                tenant.pod.id.clone(),
                DiskUsage { volumes: space, on_nodefs: space, kept_on_nodefs, partial, ..DiskUsage::default() },
            )
        };
        Survey {
            started_ms: self.now_ms,
            finished_ms: self.now_ms + slowness * self.sensors.scan_ms,
            layout: DiskLayout::Single,
            readings: self.read(|_| 0),
            pods: self.present().map(usage).collect(),
        }
    }
}

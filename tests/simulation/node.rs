//! A node that is short of one resource, with the physics that the lab shows.

use std::ops::Range;
use std::sync::Arc;

use evictguard::model::*;

/// Usage that starts at `base` and grows at a steady rate for a while.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub base: i64,
    pub from_ms: i64,
    pub per_s: i64,
    /// How much it adds before it stops by itself.
    pub adds: i64,
}

impl Load {
    fn wanted(&self, grown: i64, span: &Range<i64>) -> i64 {
        let active_ms = (span.end - span.start.max(self.from_ms)).max(0);
        // By difference, so that slow rates are not rounded away.
        let until = |ms: i64| (i128::from(self.per_s) * i128::from(ms) / 1_000) as i64;
        (until(span.end) - until(span.end - active_ms)).min(self.adds - grown).max(0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tenant {
    pub pod: Arc<Pod>,
    pub load: Load,
    pub limit: Option<i64>,
    /// Its growth is page cache.
    pub cache: bool,
    pub budget: bool,
    /// How many of its threads take memory.
    pub threads: i64,
    /// How long it takes to exit on SIGTERM.
    pub shutdown_ms: i64,
    /// The API server has not named it.
    pub unknown: bool,
    pub grown: i64,
    pub grew_ms: Option<i64>,
    pub held_at: Option<i64>,
    pub exits_ms: Option<i64>,
    pub deleted: bool,
    pub gone: bool,
    pub trimmed: i64,
    /// It was killed before it had had its `shutdown_ms`.
    pub cut_short: bool,
}

impl Tenant {
    /// What only its removal frees.
    pub fn real(&self) -> i64 {
        if self.gone { 0 } else { self.load.base + if self.cache { 0 } else { self.grown } }
    }

    pub fn cached(&self) -> i64 {
        if self.cache && !self.gone { self.grown - self.trimmed } else { 0 }
    }

    pub fn hold(&mut self) {
        self.held_at = Some(self.real());
    }

    pub fn release(&mut self) {
        self.held_at = None;
    }

    pub fn trim(&mut self, bytes: i64) {
        self.trimmed += bytes.min(self.cached());
    }

    pub fn delete(&mut self, at_ms: i64, grace_s: i64) {
        if !std::mem::replace(&mut self.deleted, true) {
            self.exit_by(at_ms + self.shutdown_ms, false);
            self.exit_by(at_ms + grace_s * 1_000, true);
            Arc::make_mut(&mut self.pod).deleted_by_unix_ms = Some(at_ms + grace_s * 1_000);
        }
    }

    pub fn signal(&mut self, now_ms: i64, kill: bool) {
        self.exit_by(now_ms + if kill { 5 } else { self.shutdown_ms }, kill);
    }

    fn exit_by(&mut self, at_ms: i64, killed: bool) {
        if self.exits_ms.is_none_or(|exits_ms| at_ms < exits_ms) {
            self.exits_ms = Some(at_ms);
            self.cut_short |= killed;
        }
    }

    /// As the kernel does it: over `memory.high`, a thread sleeps after each batch of pages for 64 s times the square
    /// of the excess, unless that is under a few ticks.
    fn throttled(&self, wanted: i64, held_at: i64, span_ms: i64) -> i64 {
        const BATCH_BYTES: f64 = (256 << 10) as f64;
        let high = held_at + (4 << 20);
        (0..span_ms).fold(0, |growth, _| {
            let excess = (self.real() + growth - high).max(0) as f64 / high as f64;
            let sleep_ms = (64_000.0 * excess * excess).min(2_000.0);
            let unslept = high + high / 73 - self.real() - growth + 1;
            let allowed = if sleep_ms < 12.0 {
                unslept.max(1 << 10)
            } else {
                (BATCH_BYTES / sleep_ms) as i64 * self.threads.max(1)
            };
            (growth + allowed).min(wanted)
        })
    }

    fn advance(&mut self, resource: Resource, span: &Range<i64>) {
        let alive = span.start..self.exits_ms.unwrap_or(span.end).clamp(span.start, span.end);
        let mut growth =
            self.load.wanted(self.grown, &alive).min(self.limit.map_or(i64::MAX, |limit| limit - self.real()));
        if let Some(held_at) = self.held_at {
            // The other holds are walls.
            growth =
                if resource == Resource::Memory { self.throttled(growth, held_at, span.end - span.start) } else { 0 };
        }
        if growth > 0 && !self.gone {
            (self.grown, self.grew_ms) = (self.grown + growth, Some(span.end));
        }
        if self.exits_ms.take_if(|exits_ms| *exits_ms <= span.end).is_some() {
            self.gone |= self.deleted;
            self.load.from_ms = span.end + 10_000;
            if !resource.is_on_disk() {
                (self.grown, self.trimmed, self.load.base) = (0, 0, self.load.base / 8);
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Api {
    pub latency_ms: i64,
    pub hangs_ms: Range<i64>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub resource: Resource,
    pub capacity: i64,
    pub kubelet_line: Option<i64>,
    /// The guard's floor as a percentage of its default.
    pub floor_percent: i64,
    pub tenants: Vec<Tenant>,
    pub host: Load,
    pub api: Api,
    /// How far a reading may be off, and how often one is lost or wild.
    pub noise: i64,
    pub faulty_percent: u8,
    pub survey_ms: i64,
    pub random: fastrand::Rng,
    pub now_ms: i64,
    host_grown: i64,
    last_was_faulty: bool,
}

impl Node {
    pub fn new(resource: Resource, capacity: i64, host: Load, tenants: Vec<Tenant>) -> Self {
        let (api, random) = (Api { latency_ms: 50, ..Api::default() }, fastrand::Rng::with_seed(0));
        Self {
            resource,
            capacity,
            kubelet_line: None,
            floor_percent: 100,
            tenants,
            host,
            api,
            noise: 0,
            faulty_percent: 0,
            survey_ms: 100,
            random,
            now_ms: 0,
            host_grown: 0,
            last_was_faulty: false,
        }
    }

    /// Kubelet's signal, and the one that has the guard's floor.
    fn signals(&self) -> [Signal; 2] {
        match self.resource {
            Resource::Memory => [Signal::Memory, Signal::RealMemory],
            Resource::Disk => [Signal::NodefsBytes; 2],
            Resource::Inodes => [Signal::NodefsInodes; 2],
            Resource::Pids => [Signal::Pids, Signal::RealPids],
        }
    }

    /// From the defaults as the manual states them.
    pub fn floor(&self) -> i64 {
        let default = match self.resource {
            Resource::Memory => ((96 << 20) + self.capacity / 100).min(2 << 30),
            Resource::Disk => (self.capacity / 50).min(2 << 30),
            Resource::Inodes => (self.capacity / 50).min(50_000),
            Resource::Pids => (self.capacity / 20).min(2_000),
        };
        default * self.floor_percent / 100
    }

    pub fn really_available(&self) -> i64 {
        self.capacity - self.host.base - self.host_grown - self.tenants.iter().map(Tenant::real).sum::<i64>()
    }

    fn available_to_kubelet(&self) -> i64 {
        (self.really_available() - self.tenants.iter().map(Tenant::cached).sum::<i64>()).max(0)
    }

    pub fn headroom(&self) -> i64 {
        (self.really_available() - self.floor())
            .min(self.kubelet_line.map_or(i64::MAX, |line| self.available_to_kubelet() - line))
    }

    /// Twice the fastest load, in the unit that the daemon measures.
    pub fn fill_bytes_per_s(&self) -> i64 {
        let per_s = 2 * (self.host.per_s + self.tenants.iter().map(|tenant| tenant.load.per_s).sum::<i64>());
        per_s.max(self.capacity / 100) << [0, 0, 16, 20][self.resource as usize]
    }

    pub fn api_answers(&self) -> bool {
        !self.api.hangs_ms.contains(&self.now_ms)
    }

    pub fn tenant(&mut self, id: &PodId) -> &mut Tenant {
        self.tenants.iter_mut().find(|tenant| tenant.pod.id == *id).expect("commands name only pods of the node")
    }

    fn present(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.iter().filter(|tenant| !tenant.gone)
    }

    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.present().filter(|tenant| !tenant.unknown).map(|tenant| tenant.pod.clone()).collect()
    }

    pub fn kubelet_lines(&self) -> Vec<Line> {
        let (signal, source) = (self.signals()[0], "simulation".into());
        let line = |level| Line {
            signal,
            kind: LineKind::Hard,
            level: Amount::Absolute(level),
            grace_ms: 0,
            minimum_reclaim: None,
            source,
        };
        self.kubelet_line.map(line).into_iter().collect()
    }

    fn exact_readings(&self) -> Readings {
        let reading = |available| Reading { at_ms: self.now_ms, available, capacity: self.capacity };
        self.signals().into_iter().zip([self.available_to_kubelet(), self.really_available()].map(reading)).collect()
    }

    pub fn readings(&mut self) -> Readings {
        let mut readings = self.exact_readings();
        let noise = self.random.i64(-self.noise..=self.noise);
        readings.values_mut().for_each(|reading| reading.available += noise);
        let faulty = self.random.u8(..100) < self.faulty_percent;
        match faulty.then(|| self.random.bool()) {
            Some(true) if !self.last_was_faulty => {
                readings.values_mut().for_each(|reading| reading.available = -(1 << 60))
            }
            Some(_) => readings.clear(),
            None => {}
        }
        self.last_was_faulty = faulty;
        readings
    }

    pub fn strain(&self) -> Strain {
        // Stalls with plenty of memory, as from a pod at its own limit, are always there to mislead.
        Strain { stalled_us: Some(self.now_ms * if self.noise > 0 { 500 } else { 0 }), ..Strain::default() }
    }

    pub fn census(&mut self) -> Census {
        let mut random = self.random.fork();
        let usage = |tenant: &Tenant| {
            let (real, cached) = (tenant.real(), tenant.cached());
            let limited = tenant.limit.map(|limit| Limited { used: real, limit });
            let memory = MemoryUsage {
                working_set: real + cached,
                resident: real,
                active_cache: cached,
                limited,
                ..MemoryUsage::default()
            };
            let usage =
                CgroupUsage { memory: Some(memory), tasks: Some(real), task_limit: tenant.limit, processes: Some(1) };
            (tenant.pod.id.clone(), if random.u8(..100) < self.faulty_percent { CgroupUsage::default() } else { usage })
        };
        self.present().map(usage).collect()
    }

    pub fn survey(&self, slowness: i64) -> Survey {
        let usage = |tenant: &Tenant| {
            let space = Space { bytes: tenant.real(), inodes: tenant.real() };
            (tenant.pod.id.clone(), DiskUsage { volumes: space, on_nodefs: space, ..DiskUsage::default() })
        };
        let (started_ms, pods) = (self.now_ms, self.present().map(usage).collect());
        Survey {
            started_ms,
            finished_ms: started_ms + slowness * self.survey_ms,
            layout: DiskLayout::Single,
            readings: self.exact_readings(),
            pods,
        }
    }

    /// Says whether the node was overrun: the resource ran out, or kubelet found its line crossed in one of its rounds.
    pub fn advance(&mut self, to_ms: i64) -> bool {
        let span = self.now_ms..to_ms;
        self.host_grown += self.host.wanted(self.host_grown, &span);
        self.tenants.iter_mut().for_each(|tenant| tenant.advance(self.resource, &span));
        self.now_ms = to_ms;
        let kubelet_looks = span.start / 10_000 != span.end / 10_000;
        self.really_available() <= 0 || (kubelet_looks && Some(self.available_to_kubelet()) < self.kubelet_line)
    }
}

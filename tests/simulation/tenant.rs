//! A pod: what it takes, how it shuts down, and what holds do to it.

use std::ops::Range;
use std::sync::Arc;

use evictguard::model::{Owner, Pod, PodRef, Protection, Requests, Resource};

use super::Load;

/// A shutdown that never ends.
pub const IGNORES_SIGTERM_MS: i64 = 600_000;
/// The runtime always leaves this long between SIGTERM and SIGKILL.
const SHORTEST_GRACE_MS: i64 = 2_000;
const START_MS: i64 = 1_000;
const FIRST_BACK_OFF_MS: i64 = 10_000;
const LONGEST_BACK_OFF_MS: i64 = 300_000;

/// What the API server says to its eviction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Admission {
    #[default]
    Allowed,
    Budget,
    Webhook,
}

#[derive(Clone, Debug, Default)]
pub struct Tenant {
    pub pod: Arc<Pod>,
    /// By resource.
    pub loads: [Load; 4],
    pub admission: Admission,
    /// How many of its threads take memory.
    pub threads: i64,
    /// How long it has to run after SIGTERM before it exits.
    pub shutdown_ms: i64,
    pub stops_growing_on_sigterm: bool,
    /// The guard's signals fail.
    pub is_unreachable: bool,
    /// The API server has not named it.
    pub is_unknown: bool,
    /// After its first peak it does only what it has done before without harm, so it is not the cause.
    pub is_innocent: bool,
    /// Its controller puts a replacement on the same node.
    pub is_pinned: bool,
    /// When it is created, unless it is there from the start.
    pub arrives_ms: Option<i64>,
    /// When a rollout deletes it.
    pub leaves_ms: Option<i64>,
    pub holds: Holds,
    pub life: Life,
}

#[derive(Clone, Debug, Default)]
pub struct Holds {
    pub since_ms: Option<i64>,
    pub frozen: bool,
    pub no_new_tasks: bool,
    pub memory_high: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Life {
    pub deleted: bool,
    pub gone: bool,
    pub sigterm_ms: Option<i64>,
    sigkill_ms: Option<i64>,
    /// How long it has run since SIGTERM.
    stopping_ms: i64,
    /// Its containers are down until then.
    restarts_ms: i64,
    restarts: u32,
    /// It was killed before it had had its `shutdown_ms`.
    pub cut_short: bool,
    /// When kubelet tries to start its containers, if they have not started yet.
    pub starts_ms: Option<i64>,
    /// On local volumes, by resource, until the node has taken it over.
    pub left_behind: [i64; 4],
}

impl Tenant {
    pub fn new(name: &str, priority: i32) -> Self {
        let api = PodRef { namespace: "default".into(), name: name.into(), uid: name.into(), ..PodRef::default() };
        let pod = Pod { id: name.into(), api, priority, grace_s: 30, restarts: true, ..Pod::default() };
        Self { pod: Arc::new(pod), shutdown_ms: 100, threads: 1, ..Self::default() }
    }

    pub fn with(mut self, resource: Resource, request: i64, load: Load) -> Self {
        self.loads[resource as usize] = load;
        let pod = Arc::make_mut(&mut self.pod);
        pod.requests = match resource {
            Resource::Memory => Requests { memory_bytes: request, ..pod.requests },
            Resource::Disk => Requests { disk_bytes: request, ..pod.requests },
            Resource::Inodes | Resource::Pids => pod.requests,
        };
        pod.kubelet_requests = pod.requests;
        self
    }

    pub fn owned_by(mut self, kind: &str) -> Self {
        let pod = Arc::make_mut(&mut self.pod);
        pod.api.owner = Some(Owner { kind: kind.into(), uid: format!("owner-of-{}", pod.id), ..Owner::default() });
        pod.restarts = kind != "Job";
        self
    }

    pub fn protected(mut self, protection: Option<Protection>) -> Self {
        let pod = Arc::make_mut(&mut self.pod);
        pod.kubelet_exempt = protection == Some(Protection::CriticalPriority);
        pod.protection = protection;
        self
    }

    pub fn workload(&self) -> &str {
        self.pod.api.owner.as_ref().map_or(&self.pod.api.uid, |owner| &owner.uid)
    }

    pub fn load(&self, resource: Resource) -> &Load {
        &self.loads[resource as usize]
    }

    pub fn is_present(&self) -> bool {
        self.arrives_ms.is_none() && !self.life.gone
    }

    pub fn is_running(&self, now_ms: i64) -> bool {
        self.is_present() && now_ms >= self.life.restarts_ms && self.life.starts_ms.is_none()
    }

    pub fn writes_locally(&self) -> bool {
        self.loads.iter().any(|load| load.is_local)
    }

    /// No request covers a local volume.
    pub fn is_over_request(&self, resource: Resource) -> bool {
        let load = self.load(resource);
        // A pod has at least one task, and cannot request any.
        resource == Resource::Pids || load.kept() > 0 || load.real() + load.cached() > self.pod.requests.of(resource)
    }

    /// A pod that may have no new tasks cannot start. Says whether it has just done so.
    pub fn try_to_start(&mut self, now_ms: i64) -> bool {
        let starts = self.life.starts_ms.take_if(|at_ms| *at_ms <= now_ms && !self.holds.no_new_tasks).is_some();
        if starts {
            Arc::make_mut(&mut self.pod).idle = false;
            self.loads.iter_mut().for_each(|load| load.start_at(now_ms));
        }
        starts
    }

    pub fn is_stopping(&self) -> bool {
        !self.life.gone && self.life.sigterm_ms.or(self.life.sigkill_ms).is_some()
    }

    /// The kernel drops a signal that the pod has no handler for.
    pub fn has_signal_pending(&self, now_ms: i64) -> bool {
        self.holds.frozen
            && self.shutdown_ms < IGNORES_SIGTERM_MS
            && self.life.sigterm_ms.is_some_and(|at_ms| at_ms <= now_ms)
    }

    /// Whether time alone will change it.
    pub fn is_moving(&self) -> bool {
        let is_due = self.arrives_ms.or(self.leaves_ms).is_some() || self.is_stopping();
        !self.life.gone && (is_due || !self.loads.iter().all(Load::is_over))
    }

    /// Kubelet sends SIGTERM at `at_ms`. A termination in progress cannot be hurried.
    pub fn delete(&mut self, at_ms: i64, grace_s: i64) {
        if !std::mem::replace(&mut self.life.deleted, true) {
            self.terminate(at_ms);
            self.kill(at_ms + (grace_s * 1_000).max(SHORTEST_GRACE_MS));
            Arc::make_mut(&mut self.pod).deleted_by_unix_ms = Some(at_ms + grace_s * 1_000);
        }
    }

    pub fn terminate(&mut self, at_ms: i64) {
        self.life.sigterm_ms = Some(self.life.sigterm_ms.map_or(at_ms, |earlier_ms| earlier_ms.min(at_ms)));
    }

    pub fn kill(&mut self, at_ms: i64) {
        self.life.sigkill_ms = Some(self.life.sigkill_ms.map_or(at_ms, |earlier_ms| earlier_ms.min(at_ms)));
    }

    /// The next moment after `now_ms` at which its behaviour changes.
    pub fn next_change_ms(&self, now_ms: i64) -> Option<i64> {
        let Life { sigterm_ms, sigkill_ms, stopping_ms, gone, .. } = self.life;
        let exits_ms = sigterm_ms.map(|at_ms| at_ms.max(now_ms) + self.shutdown_ms - stopping_ms);
        let changes = [sigterm_ms, sigkill_ms, exits_ms.filter(|_| !self.holds.frozen), self.leaves_ms];
        changes.into_iter().flatten().filter(|&at_ms| at_ms > now_ms && !gone).min()
    }

    /// Nothing in [`Self::next_change_ms`] lies inside the span. `room` is what the node has left, by resource.
    pub fn advance(&mut self, span: &Range<i64>, room: &mut [i64; 4]) {
        if !self.is_present() {
            return;
        }
        let is_held = self.holds.frozen || self.holds.no_new_tasks || self.holds.memory_high.is_some();
        self.holds.since_ms = is_held.then(|| self.holds.since_ms.unwrap_or(span.start));
        let is_stopping = !self.holds.frozen && self.life.sigterm_ms.is_some_and(|at_ms| at_ms <= span.start);
        if self.is_running(span.start) && !(is_stopping && self.stops_growing_on_sigterm) {
            let (holds, threads) = (&self.holds, self.threads);
            for (load, &resource) in self.loads.iter_mut().zip(Resource::ALL) {
                load.advance(span, |load, wanted| {
                    let allowed = match (resource, holds.memory_high) {
                        _ if holds.frozen => 0,
                        (Resource::Pids, _) if holds.no_new_tasks => 0,
                        (Resource::Memory, Some(high)) if !load.is_cache => {
                            throttled(load.real(), high, threads, span.end - span.start)
                        }
                        _ => wanted,
                    };
                    let room = &mut room[resource as usize];
                    let growth = wanted.min(allowed).min(if load.is_cache { *room - load.grown } else { *room }).max(0);
                    *room -= if load.is_cache { 0 } else { growth };
                    growth
                });
            }
        }
        self.life.stopping_ms += if is_stopping { span.end - span.start } else { 0 };
        let has_finished = is_stopping && (self.life.stopping_ms >= self.shutdown_ms || !self.is_running(span.start));
        if has_finished || self.life.sigkill_ms.is_some_and(|at_ms| at_ms <= span.end) {
            self.life.cut_short |= !has_finished && self.is_running(span.start);
            self.exit(span.end);
        }
    }

    /// Files outlive the containers, but not the pod.
    fn exit(&mut self, at_ms: i64) {
        let life = &mut self.life;
        life.gone = life.deleted || !self.pod.restarts;
        life.restarts_ms = at_ms + (FIRST_BACK_OFF_MS << life.restarts.min(5)).min(LONGEST_BACK_OFF_MS);
        (life.sigterm_ms, life.sigkill_ms, life.stopping_ms, life.restarts) = (None, None, 0, life.restarts + 1);
        for (load, &resource) in self.loads.iter_mut().zip(Resource::ALL) {
            load.start_at(life.restarts_ms);
            if life.gone || !resource.is_on_disk() {
                life.left_behind[resource as usize] = load.kept();
                (load.grown, load.base) = (0, (load.base + 7) / 8);
            }
        }
    }

    /// The pod that its controller makes when this one has gone.
    pub fn replacement(&self, number: usize, at_ms: i64) -> Self {
        let mut pod = Pod { deleted_by_unix_ms: None, ..Pod::clone(&self.pod) };
        pod.api.name = format!("replacement-{number}");
        (pod.id, pod.api.uid) = (pod.api.name.as_str().into(), pod.api.name.clone());
        pod.idle = true;
        let life = Life { starts_ms: Some(at_ms + START_MS), ..Life::default() };
        Self { pod: Arc::new(pod), arrives_ms: Some(at_ms), holds: Holds::default(), life, ..self.clone() }
    }
}

/// The most that a pod gains under `memory.high`, as the kernel does it. After each 256 KiB a thread sleeps for 64 s
/// times the square of the excess: for 2 s at most, and not at all if that is under a few ticks.
fn throttled(usage: i64, high: i64, threads: i64, span_ms: i64) -> i64 {
    let (high, thread_seconds) = (high as f64, (threads * span_ms) as f64 / 1e3);
    let excess = (usage as f64 - high).max(high / 73.0);
    let crept = (excess.powi(3) + 3.0 * 4096.0 * high * high * thread_seconds).cbrt();
    (high + crept.max(excess + 131_072.0 * thread_seconds)) as i64 - usage
}

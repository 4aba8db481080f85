//! Where the guard thread and the servers meet. The guard's side uses only atomics and try-locks.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::body::Bytes;
use tokio::time::{Instant, sleep_until};

use super::counters::Counters;
use super::metrics::{self, Vitals};
use super::workloads::Workloads;
use crate::model::{Decision, Detail, Report, Resource, Rung, Verdict, View, text};

/// The guard is asked for each kind of view at most this often, however many clients there are.
const ASK_EVERY: Duration = Duration::from_secs(1);
/// How long a client waits for the guard's answer before it gets the last view.
const PATIENCE: Duration = Duration::from_millis(500);
const STALLED_AFTER_MS: i64 = 10_000;

/// Builds a view. It runs on the servers' thread, so that ranking costs the guard nothing.
pub type MakeView = Box<dyn Fn(Detail) -> View + Send>;

pub struct Board {
    wake_guard: Box<dyn Fn() + Send + Sync>,
    started: Instant,
    started_unix_s: i64,
    /// Since `started`.
    beat_ms: AtomicI64,
    ready: AtomicBool,
    not_ready_because: Mutex<String>,
    wanted: AtomicBool,
    wanted_in_full: AtomicBool,
    offered: Mutex<Option<(Instant, MakeView)>>,
    counters: Counters,
    /// Only the servers lock these.
    served: Mutex<Served>,
    workloads: Mutex<Workloads>,
}

#[derive(Default)]
struct Served {
    asked: Option<Instant>,
    view: Option<(Instant, MakeView)>,
    page: Option<Bytes>,
    json: Option<Bytes>,
}

/// The guard's side.
impl Board {
    pub fn new(wake_guard: Box<dyn Fn() + Send + Sync>) -> Self {
        Self {
            wake_guard,
            started: Instant::now(),
            started_unix_s: jiff::Timestamp::now().as_second(),
            beat_ms: AtomicI64::new(0),
            ready: AtomicBool::new(false),
            not_ready_because: Mutex::new("starting".into()),
            wanted: AtomicBool::new(false),
            wanted_in_full: AtomicBool::new(false),
            offered: Mutex::default(),
            counters: Counters::default(),
            served: Mutex::default(),
            workloads: Mutex::default(),
        }
    }

    /// Call on each turn of the loop, and at least every 2 s.
    pub fn beat(&self) {
        self.beat_ms.store(self.uptime_ms(), Relaxed);
    }

    pub fn loop_age_ms(&self) -> i64 {
        let beat_ms = self.beat_ms.load(Relaxed);
        self.uptime_ms() - beat_ms
    }

    /// The verdict always takes effect. The previous reason stays if a probe is reading it at that instant.
    pub fn set_ready(&self, ready: Result<(), String>) {
        let is_ready = ready.is_ok();
        if let Err(reason) = ready
            && let Ok(mut because) = self.not_ready_because.try_lock()
        {
            *because = reason;
        }
        self.ready.store(is_ready, SeqCst);
    }

    pub fn view_wanted(&self) -> Option<Detail> {
        self.wanted.load(SeqCst).then(|| if self.wanted_in_full.load(SeqCst) { Detail::All } else { Detail::Protected })
    }

    /// If a server is taking the previous offer at that instant, the view stays wanted for the next turn.
    pub fn publish(&self, make: MakeView) {
        if let Ok(mut offered) = self.offered.try_lock() {
            *offered = Some((Instant::now(), make));
            self.wanted.store(false, SeqCst);
        }
    }

    pub fn count_action(&self, rung: Rung, resource: Resource, verdict: Verdict) {
        self.counters.actions[rung as usize][resource as usize][verdict as usize].add(1);
    }

    pub fn count_report(&self, report: &Report) {
        self.counters.count_report(report);
    }

    /// From the sample that made a line due to the first rung taken.
    pub fn observe_reaction(&self, took: Duration) {
        self.counters.observe_reaction(took);
    }

    pub fn count_reload(&self, ok: bool) {
        self.counters.reloads[usize::from(ok)].add(1);
        self.counters.last_reload_failed.store(!ok, Relaxed);
    }

    fn uptime_ms(&self) -> i64 {
        self.started.elapsed().as_millis() as i64
    }
}

/// The servers' side.
impl Board {
    pub fn count_victim(&self, decision: &Decision) {
        lock(&self.workloads).count(decision);
    }

    pub fn health(&self) -> Result<(), String> {
        match self.loop_age_ms() {
            ..=STALLED_AFTER_MS => Ok(()),
            age_ms => Err(format!("the guard's loop has not turned for {}", text::duration(age_ms))),
        }
    }

    pub(super) fn readiness(&self) -> Result<(), String> {
        self.health()?;
        if self.ready.load(SeqCst) { Ok(()) } else { Err(lock(&self.not_ready_because).clone()) }
    }

    /// Rendered once for each time the guard is asked, so the ages in it keep rising while the guard is stuck.
    pub(super) async fn metrics_page(&self) -> Bytes {
        let Served { view, page, .. } = &mut *self.refreshed(Detail::Protected).await;
        let render = || {
            let vitals = Vitals {
                started_unix_s: self.started_unix_s,
                loop_age_ms: self.loop_age_ms(),
                ready: self.readiness().is_ok(),
                dropped_log_lines: super::log::dropped_lines(),
            };
            let view = view.as_ref().map(|(published, make)| (make(Detail::Protected), published.elapsed()));
            metrics::page(&vitals, &self.counters, &lock(&self.workloads), view).into()
        };
        page.get_or_insert_with(render).clone()
    }

    /// Absent until the guard has published a view.
    pub(super) async fn view_json(&self) -> Option<Bytes> {
        let Served { view, json, .. } = &mut *self.refreshed(Detail::All).await;
        if json.is_none() {
            *json = serde_json::to_vec(&view.as_ref()?.1(Detail::All)).ok().map(Bytes::from);
        }
        json.clone()
    }

    async fn refreshed(&self, detail: Detail) -> MutexGuard<'_, Served> {
        let deadline = self.ask(detail) + PATIENCE;
        // Polled, because waking a task from the guard thread would take the runtime's locks.
        let mut pause = Duration::from_millis(1);
        while self.wanted.load(SeqCst) && Instant::now() < deadline {
            sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = (pause * 2).min(PATIENCE / 16);
        }
        let offered = lock(&self.offered).take();
        let mut served = lock(&self.served);
        if offered.is_some() {
            *served = Served { asked: served.asked, view: offered, page: None, json: None };
        }
        served
    }

    /// Asks the guard for a view unless that was done just now, and tells when it was asked.
    fn ask(&self, detail: Detail) -> Instant {
        let mut served = lock(&self.served);
        let will_do = detail == Detail::Protected || self.wanted_in_full.load(SeqCst);
        if let Some(asked) = served.asked.filter(|asked| will_do && asked.elapsed() < ASK_EVERY) {
            return asked;
        }
        served.page = None;
        self.wanted_in_full.store(detail == Detail::All, SeqCst);
        self.wanted.store(true, SeqCst);
        (self.wake_guard)();
        *served.asked.insert(Instant::now())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

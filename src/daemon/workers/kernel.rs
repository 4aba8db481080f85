//! The writes to cgroups and processes that can block.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::file_watch::FileWatch;
use crate::act::reserve::{Claimant, Reserves};
use crate::act::shield::Shields;
use crate::act::{RETRY_MS, Target, trim, undo};
use crate::daemon::{Message, Shared, spawn};
use crate::model::{News, Outcome, PodId, ReserveBudget, Resource, Rung, Verdict};
use crate::node::clock;

pub enum KernelJob {
    /// The guard has the lock, so the journals of shields and reserves are this worker's.
    Prepare,
    Trim(Target, i64),
    Shield(Vec<Target>),
    /// Reserves memory for these pods and the node's services, or with `None` for nobody.
    Reserve(Option<(Vec<Claimant>, ReserveBudget)>),
    /// The cgroups of kubelet and the runtime.
    NodeServices(Vec<PathBuf>),
    ResizeReserves,
    /// One of their files has been written to, as systemd does whenever it reloads or changes a slice.
    RenewReserves,
    /// Takes shields and reserves off, ahead of any job that is waiting. The sender is dropped when that is done.
    Stop(mpsc::Sender<()>),
}

struct Worker {
    shared: Shared,
    shields: Shields,
    reserves: Reserves,
    reserved_pods: Option<(Vec<Claimant>, ReserveBudget)>,
    node_services: Vec<PathBuf>,
    watch: FileWatch,
    /// Why a journal is not ready, as the guard was last told.
    journal_error: Option<io::ErrorKind>,
    /// Why memory cannot be reserved, and what could not be undone, as the guard was last told.
    reserve_problem: Option<String>,
    undo_problems: [Option<String>; 2],
}

pub fn start_kernel_worker(shared: Shared) -> anyhow::Result<mpsc::Sender<KernelJob>> {
    let (jobs, inbox) = mpsc::channel();
    let own_jobs = jobs.clone();
    let worker = Worker {
        shields: Shields::new(shared.root.clone(), shared.state_dir.join(undo::SHIELDS)),
        reserves: Reserves::new(shared.root.clone(), shared.state_dir.join(undo::RESERVES)),
        reserved_pods: None,
        node_services: Vec::new(),
        watch: FileWatch::start(move || own_jobs.send(KernelJob::RenewReserves).is_ok())?,
        journal_error: None,
        reserve_problem: None,
        undo_problems: [None, None],
        shared,
    };
    spawn("kernel", 128, move || worker.run(&inbox))?;
    Ok(jobs)
}

impl Worker {
    fn run(mut self, inbox: &mpsc::Receiver<KernelJob>) {
        let mut jobs = VecDeque::new();
        loop {
            if jobs.is_empty() {
                let has_work_left = self.journal_error.is_some() || self.undo_problems.iter().any(Option::is_some);
                let patience = if has_work_left { Duration::from_millis(RETRY_MS as u64) } else { Duration::MAX };
                match inbox.recv_timeout(patience) {
                    Ok(job) => jobs.push_back(job),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
            jobs.extend(inbox.try_iter());
            // After a long trim the guard may have taken the shields off itself, and a late job would put them back.
            let stop = jobs.iter().position(|job| matches!(job, KernelJob::Stop(_)));
            match jobs.remove(stop.unwrap_or(0)) {
                Some(KernelJob::Stop(_done)) => {
                    self.reserved_pods = None;
                    self.resize_reserves();
                    return drop(self.shields.set(&[]));
                }
                Some(KernelJob::Prepare) => self.prepare(),
                Some(KernelJob::Trim(target, bytes)) => self.trim(&target, bytes),
                Some(KernelJob::Shield(targets)) => self.shield(&targets),
                Some(KernelJob::Reserve(pods)) => {
                    self.reserved_pods = pods;
                    self.resize_reserves();
                }
                Some(KernelJob::NodeServices(cgroups)) => {
                    self.node_services = cgroups;
                    self.resize_reserves();
                }
                Some(KernelJob::ResizeReserves) => self.resize_reserves(),
                Some(KernelJob::RenewReserves) => self.renew_reserves(),
                None => {}
            }
            self.retry();
        }
    }

    fn prepare(&mut self) {
        let result = self.shields.prepare().and(self.reserves.prepare());
        let error = result.as_ref().err().map(io::Error::kind);
        if std::mem::replace(&mut self.journal_error, error) != error {
            self.shared.outbox.send(Message::KernelJournals(result));
        }
    }

    fn retry(&mut self) {
        if self.journal_error.is_some() {
            self.prepare();
        }
        self.shields.undo_due(clock::monotonic_ms());
        self.reserves.undo_due(clock::monotonic_ms());
        let problems = [("undo-shields", self.shields.problem()), ("undo-reserves", self.reserves.problem())];
        for ((key, problem), told) in problems.into_iter().zip(&mut self.undo_problems) {
            tell_change(&self.shared, key, told, problem);
        }
    }

    fn trim(&self, target: &Target, bytes: i64) {
        let outcome = outcome(Rung::Trim, target.pod.id.clone(), Resource::Memory, trim::trim(target, bytes));
        self.shared.outbox.send(Message::News(News::Outcome(outcome)));
    }

    fn shield(&mut self, targets: &[Target]) {
        let result = self.shields.set(targets);
        self.count(Rung::Shield, &result);
        let problem = result.err().map(|error| format!("cannot shield protected pods: {error}"));
        self.shared.outbox.problem("shield", problem);
    }

    fn resize_reserves(&mut self) {
        let services = self.node_services.iter().map(|it| Claimant { cgroup: it.clone(), is_networking: false });
        match &self.reserved_pods {
            Some((pods, budget)) => {
                self.reserves.resize(&pods.iter().cloned().chain(services).collect::<Vec<_>>(), *budget)
            }
            None => self.reserves.resize(&[], ReserveBudget::default()),
        }
        self.watch.set(&self.reserves.files());
        self.renew_reserves();
    }

    fn renew_reserves(&mut self) {
        let result = self.reserves.renew();
        self.count(Rung::Reserve, &result);
        let problem = result.err().map(|error| format!("cannot reserve memory for protected pods: {error}"));
        tell_change(&self.shared, "reserve", &mut self.reserve_problem, problem);
    }

    /// `result` says whether anything was new.
    fn count(&self, rung: Rung, result: &io::Result<bool>) {
        if !matches!(result, Ok(false)) {
            let verdict = if result.is_ok() { Verdict::Done } else { Verdict::Failed };
            self.shared.board.count_action(rung, Resource::Memory, verdict);
        }
    }
}

/// The guard is not woken for nothing.
fn tell_change(shared: &Shared, key: &'static str, told: &mut Option<String>, problem: Option<String>) {
    if *told != problem {
        told.clone_from(&problem);
        shared.outbox.problem(key, problem);
    }
}

pub fn outcome(rung: Rung, pod: PodId, resource: Resource, result: io::Result<()>) -> Outcome {
    let (verdict, detail) =
        result.map_or_else(|error| (Verdict::Failed, error.to_string()), |()| (Verdict::Done, String::new()));
    Outcome { rung, pod, resource, verdict, detail }
}

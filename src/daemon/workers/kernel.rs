//! The writes to cgroups and processes that can block.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::act::shield::Shields;
use crate::act::{RETRY_MS, Target, trim};
use crate::daemon::{Message, Shared, spawn};
use crate::model::{News, Outcome, PodId, Resource, Rung, Verdict};
use crate::node::clock;

pub enum KernelJob {
    /// The guard has the lock, so the shields' journal is this worker's.
    Prepare,
    Trim(Target, i64),
    Shield(Vec<Target>),
    /// Takes the shields off, ahead of any job that is waiting. The sender is dropped when that is done.
    Stop(mpsc::Sender<()>),
}

struct Worker {
    shared: Shared,
    shields: Shields,
    /// Why the journal is not ready, as the guard was last told.
    journal_error: Option<io::ErrorKind>,
    /// What could not be undone, as the guard was last told.
    problem: Option<String>,
}

pub fn start_kernel_worker(shared: Shared, shields: Shields) -> anyhow::Result<mpsc::Sender<KernelJob>> {
    let (jobs, inbox) = mpsc::channel();
    spawn("kernel", 128, move || Worker { shared, shields, journal_error: None, problem: None }.run(&inbox))?;
    Ok(jobs)
}

impl Worker {
    fn run(mut self, inbox: &mpsc::Receiver<KernelJob>) {
        let mut jobs = VecDeque::new();
        loop {
            if jobs.is_empty() {
                let has_work_left = self.journal_error.is_some() || self.problem.is_some();
                let patience = if has_work_left { Duration::from_millis(RETRY_MS as u64) } else { Duration::MAX };
                match inbox.recv_timeout(patience) {
                    Ok(job) => jobs.push_back(job),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
            jobs.extend(inbox.try_iter());
            // After a long trim the guard may have taken the shields off itself, and a late job would put them back.
            match jobs.pop_back_if(|job| matches!(job, KernelJob::Stop(_))).or_else(|| jobs.pop_front()) {
                Some(KernelJob::Stop(_done)) => return drop(self.shields.set(&[])),
                Some(KernelJob::Prepare) => self.prepare(),
                Some(KernelJob::Trim(target, bytes)) => self.trim(&target, bytes),
                Some(KernelJob::Shield(targets)) => self.shield(&targets),
                None => {}
            }
            self.retry();
        }
    }

    fn prepare(&mut self) {
        let result = self.shields.prepare();
        let error = result.as_ref().err().map(io::Error::kind);
        if std::mem::replace(&mut self.journal_error, error) != error {
            self.shared.outbox.send(Message::ShieldJournal(result));
        }
    }

    fn retry(&mut self) {
        if self.journal_error.is_some() {
            self.prepare();
        }
        self.shields.undo_due(clock::monotonic_ms());
        let problem = self.shields.problem();
        if problem != self.problem {
            self.problem.clone_from(&problem);
            self.shared.outbox.problem("undo-shields", problem);
        }
    }

    fn trim(&self, target: &Target, bytes: i64) {
        let outcome = outcome(Rung::Trim, target.pod.id.clone(), Resource::Memory, trim::trim(target, bytes));
        self.shared.outbox.send(Message::News(News::Outcome(outcome)));
    }

    fn shield(&mut self, targets: &[Target]) {
        let result = self.shields.set(targets);
        if !matches!(result, Ok(false)) {
            let verdict = if result.is_ok() { Verdict::Done } else { Verdict::Failed };
            self.shared.board.count_action(Rung::Shield, Resource::Memory, verdict);
        }
        let problem = result.err().map(|error| format!("cannot shield protected pods: {error}"));
        self.shared.outbox.problem("shield", problem);
    }
}

pub fn outcome(rung: Rung, pod: PodId, resource: Resource, result: io::Result<()>) -> Outcome {
    let (verdict, detail) =
        result.map_or_else(|error| (Verdict::Failed, error.to_string()), |()| (Verdict::Done, String::new()));
    Outcome { rung, pod, resource, verdict, detail }
}

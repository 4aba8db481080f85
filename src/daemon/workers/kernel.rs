//! The writes to cgroups and processes that can block.

use std::sync::mpsc;

use crate::act::shield::Shields;
use crate::act::{Target, trim};
use crate::daemon::{Message, Shared, spawn};
use crate::model::{News, Outcome, PodId, Resource, Rung, Verdict};

pub enum KernelJob {
    Trim(Target, i64),
    Shield(Vec<Target>),
    /// Answered when everything before it is done.
    Flush(mpsc::Sender<()>),
}

pub fn start_kernel_worker(shared: Shared, mut shields: Option<Shields>) -> anyhow::Result<mpsc::Sender<KernelJob>> {
    let (jobs, inbox) = mpsc::channel();
    spawn("kernel", 128, move || {
        for job in inbox {
            match job {
                KernelJob::Trim(target, bytes) => {
                    let outcome =
                        outcome(Rung::Trim, target.pod.id.clone(), Resource::Memory, trim::trim(&target, bytes));
                    shared.outbox.send(Message::News(News::Outcome(outcome)));
                }
                KernelJob::Shield(targets) => {
                    let result = shields.as_mut().map_or(Ok(false), |shields| shields.set(&targets));
                    if !matches!(result, Ok(false)) {
                        let verdict = if result.is_ok() { Verdict::Done } else { Verdict::Failed };
                        shared.board.count_action(Rung::Shield, Resource::Memory, verdict);
                    }
                    shared
                        .outbox
                        .problem("shield", result.err().map(|error| format!("cannot shield protected pods: {error}")));
                }
                KernelJob::Flush(done) => done.send(()).unwrap_or_default(),
            }
        }
    })?;
    Ok(jobs)
}

pub fn outcome(rung: Rung, pod: PodId, resource: Resource, result: std::io::Result<()>) -> Outcome {
    let (verdict, detail) =
        result.map_or_else(|error| (Verdict::Failed, error.to_string()), |()| (Verdict::Done, String::new()));
    Outcome { rung, pod, resource, verdict, detail }
}

//! The threads that wait on disks and on the kernel, so that the guard never does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::{Message, Shared, spawn};
use crate::act::shield::Shields;
use crate::act::{Target, trim};
use crate::config::Recorder;
use crate::model::{News, Outcome, PodId, Readings, Resource, Rung, Verdict};
use crate::node::clock;
use crate::node::disk::{Filesystems, Surveyor, Wanted};
use crate::policy::SurveyNeed;
use crate::store::recording::{Archive, Entry, Writer};

/// Reads the filesystems' signals. A `statvfs` can hang on a dead device; the readings then grow old and lapse.
pub struct Gauger {
    orders: mpsc::Sender<(Filesystems, i64)>,
    latest: Arc<Mutex<Readings>>,
    ordered: Option<(Filesystems, i64)>,
}

impl Gauger {
    pub fn start(shared: Shared) -> anyhow::Result<Self> {
        let (orders, inbox) = mpsc::channel::<(Filesystems, i64)>();
        let latest = Arc::<Mutex<Readings>>::default();
        let published = latest.clone();
        spawn("filesystems", 128, move || {
            let Ok(mut order) = inbox.recv() else { return };
            let mut told = Readings::new();
            loop {
                let readings = order.0.read();
                let moved = readings.iter().any(|(signal, new)| {
                    told.get(signal).is_none_or(|old| (old.available - new.available).abs() > new.capacity / 2_000)
                });
                published.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&readings);
                if moved {
                    told = readings;
                    shared.outbox.send(Message::Wake);
                }
                match inbox.recv_timeout(Duration::from_millis(order.1 as u64)) {
                    Ok(new) => order = inbox.try_iter().last().unwrap_or(new),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self { orders, latest, ordered: None })
    }

    /// A small change of pace is not worth waking the thread.
    pub fn order(&mut self, filesystems: &Filesystems, every_ms: i64) {
        let close = |ordered_ms: i64| (ordered_ms * 3 / 4..=ordered_ms * 2).contains(&every_ms);
        if self.ordered.as_ref().is_none_or(|(ordered, ordered_ms)| ordered != filesystems || !close(*ordered_ms)) {
            self.orders.send(self.ordered.insert((filesystems.clone(), every_ms)).clone()).ok();
        }
    }

    pub fn add_to(&self, readings: &mut Readings) {
        if let Ok(latest) = self.latest.try_lock() {
            readings.extend(latest.iter());
        }
    }
}

/// Walks the pods' files.
pub struct Walker {
    orders: mpsc::Sender<(Filesystems, BTreeMap<PodId, PathBuf>, SurveyNeed)>,
    hurry: Arc<AtomicBool>,
    pub busy: bool,
}

impl Walker {
    pub fn start(shared: Shared) -> anyhow::Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let mut surveyor = Surveyor::new(shared.root.clone());
        let hurry = surveyor.hurry();
        spawn("walker", 256, move || {
            for (filesystems, cgroups, need) in inbox {
                let wanted = if need == SurveyNeed::InodesNow { Wanted::InodesOnly } else { Wanted::Both };
                let mut survey = surveyor.survey(&filesystems, &cgroups, need != SurveyNeed::Routine, wanted);
                // Old byte figures must not be set against a new level.
                survey.readings.retain(|signal, _| wanted == Wanted::Both || signal.resource() == Resource::Inodes);
                shared.outbox.send(Message::News(News::Survey(Arc::new(survey))));
            }
        })?;
        Ok(Self { orders, hurry, busy: false })
    }

    pub fn order(
        &mut self,
        filesystems: &Filesystems,
        need: SurveyNeed,
        cgroups: impl FnOnce() -> BTreeMap<PodId, PathBuf>,
    ) {
        if !self.busy {
            self.busy = self.orders.send((filesystems.clone(), cgroups(), need)).is_ok();
        } else if need != SurveyNeed::Routine {
            self.hurry.store(true, Ordering::Relaxed);
        }
    }
}

/// The writes to cgroups and processes that can block.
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

/// Writes recordings: to the file of `--record` if there is one, and otherwise to the flight recorder's directory.
pub struct Scribe {
    batches: mpsc::Sender<Vec<Entry>>,
    busy: Arc<AtomicBool>,
}

impl Scribe {
    pub fn start(shared: Shared, mut file: Option<Writer>, settings: Recorder) -> anyhow::Result<Self> {
        let (batches, inbox) = mpsc::channel::<Vec<Entry>>();
        let busy = Arc::<AtomicBool>::default();
        let writing = busy.clone();
        let (mut archive, mut failing) = (Archive::new(settings), false);
        spawn("recorder", 256, move || {
            for entries in inbox {
                let written = match &mut file {
                    Some(file) => file.append(&entries),
                    None => archive.append(&entries, clock::unix_ms()),
                };
                // Every message costs the guard a sample, and that sample would be recorded in its turn.
                if std::mem::replace(&mut failing, written.is_err()) != written.is_err() {
                    shared
                        .outbox
                        .problem("recorder", written.err().map(|error| format!("cannot write the recording: {error}")));
                }
                writing.store(false, Ordering::Release);
            }
        })?;
        Ok(Self { batches, busy })
    }

    pub fn is_idle(&self) -> bool {
        !self.busy.load(Ordering::Acquire)
    }

    /// For a stop, and only briefly: the disk may be what is wrong.
    pub fn wait(&self) {
        (0..50).take_while(|_| !self.is_idle()).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
    }

    pub fn write(&self, entries: Vec<Entry>) {
        self.busy.store(true, Ordering::Release);
        self.batches.send(entries).ok();
    }
}

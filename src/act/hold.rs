//! Hold: braking a pod's growth while a victim stops. Nothing here waits for the kernel's reclaim.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use super::Target;
use super::freeze::Freeze;
use super::limit::{self, Limit};
use super::slow_write::{SlowWrite, SlowWrites};
use super::undo_log::UndoLog;
use crate::model::{HoldKind, PodId};
use crate::node::{Root, clock};

pub struct Holds {
    log: UndoLog,
    writes: SlowWrites,
    held: BTreeMap<(PodId, HoldKind), Hold>,
}

struct Hold {
    /// As last known. The cgroups need looking after even when the pod's object has gone.
    target: Target,
    brake: Brake,
}

enum Brake {
    Limit(Limit),
    Freeze(Freeze),
}

impl Hold {
    fn apply(&mut self, log: &mut UndoLog, writes: &mut SlowWrites, now_ms: i64) -> io::Result<()> {
        match &mut self.brake {
            Brake::Limit(limit) => limit.apply(log, writes),
            Brake::Freeze(freeze) => freeze.apply(&self.target, log, now_ms),
        }
    }
}

impl Holds {
    /// `worker` is a thread that calls [`SlowWrite::run`]. Nothing can be held until [`Self::prepare`] has succeeded.
    pub fn new(root: Root, journal: PathBuf, worker: mpsc::Sender<Arc<SlowWrite>>) -> Self {
        Self { log: UndoLog::new(root, journal), writes: SlowWrites::new(worker), held: BTreeMap::new() }
    }

    /// Makes the journal ready, and undoes what an earlier guard left in it. The caller has the lock.
    pub fn prepare(&mut self) -> io::Result<()> {
        let result = self.log.prepare();
        self.undo_due(clock::monotonic_ms());
        result
    }

    /// `high_bytes` is for [`HoldKind::MemoryHigh`], and may be below the pod's usage; without it the limit is just
    /// above. A hold stands until it is released, even one that fails, which each renewal tries again. Asking for one
    /// that stands only renews it.
    pub fn hold(&mut self, target: &Target, kind: HoldKind, high_bytes: Option<i64>) -> io::Result<()> {
        let hold = self.held.entry((target.pod.id.clone(), kind)).or_insert_with(|| Hold {
            target: target.clone(),
            brake: match kind {
                HoldKind::MemoryHigh => Brake::Limit(Limit::memory(target, high_bytes)),
                HoldKind::PidsMax => Brake::Limit(Limit::pids(target)),
                HoldKind::Freeze => Brake::Freeze(Freeze::default()),
            },
        });
        hold.target = target.clone();
        hold.apply(&mut self.log, &mut self.writes, clock::monotonic_ms())
    }

    /// What cannot be undone now stays in the journal, and each renewal sees to it.
    pub fn release(&mut self, pod: &PodId, kind: HoldKind) {
        let now_ms = clock::monotonic_ms();
        match self.held.remove(&(pod.clone(), kind)).map(|hold| hold.brake) {
            Some(Brake::Limit(limit)) => {
                self.writes.cancel(&limit.file);
                self.log.release(&limit.file);
            }
            Some(Brake::Freeze(mut freeze)) => freeze.release(&mut self.log, now_ms),
            None => {}
        }
        self.undo_due(now_ms);
    }

    /// For a pod that has just been sent SIGKILL. The hold stands, so a container that restarts is frozen in its turn.
    pub fn thaw_killed(&mut self, pod: &PodId) {
        let now_ms = clock::monotonic_ms();
        if let Some(Hold { brake: Brake::Freeze(freeze), .. }) = self.held.get_mut(&(pod.clone(), HoldKind::Freeze)) {
            freeze.release(&mut self.log, now_ms);
            self.undo_due(now_ms);
        }
    }

    /// Call it on every turn. `find` gives a pod's present place, if it still has one.
    pub fn renew(&mut self, now_ms: i64, find: impl Fn(&PodId) -> Option<Target>) {
        for ((pod, _), hold) in &mut self.held {
            if let Some(target) = find(pod) {
                hold.target = target;
            }
            // A failure here is a pod that is going away. If not, the hold slips, and that escalates.
            hold.apply(&mut self.log, &mut self.writes, now_ms).ok();
        }
        self.undo_due(now_ms);
    }

    fn undo_due(&mut self, now_ms: i64) {
        self.log.due(now_ms).iter().for_each(|file| self.undo(file, now_ms));
    }

    fn undo(&mut self, file: &Path, now_ms: i64) {
        // Asked before the restoring write: only one that follows the worker's last is known to be the last.
        if self.writes.is_busy(file) {
            if limit::slow_original(&self.log, file).is_none() {
                self.log.restore(file, now_ms);
            }
            return;
        }
        let error = self.writes.take_error(file);
        match limit::slow_original(&self.log, file) {
            None => drop(self.log.undo(file, now_ms)),
            Some(original) => {
                if let Some(error) = error.or_else(|| Some(self.writes.start(file, original).err()?.to_string())) {
                    self.log.note_failure(file, error, now_ms);
                }
            }
        }
    }

    /// The pods that have a [`HoldKind::Freeze`].
    pub fn frozen(&self) -> impl Iterator<Item = &Target> {
        self.held.iter().filter(|((_, kind), _)| *kind == HoldKind::Freeze).map(|(_, hold)| &hold.target)
    }

    /// Whether something that is no longer wanted is still to be undone.
    pub fn has_work_left(&self) -> bool {
        self.log.has_work_left()
    }

    pub fn problem(&self) -> Option<String> {
        self.log.problem()
    }

    /// Releases everything, and deletes the journal if that leaves it empty. Returns false while the worker has a
    /// write under way, and may then be called again.
    pub fn close(&mut self) -> bool {
        let held: Vec<_> = self.held.keys().cloned().collect();
        held.iter().for_each(|(pod, kind)| self.release(pod, *kind));
        self.undo_due(i64::MAX);
        self.log.close();
        !self.writes.is_any_busy()
    }
}

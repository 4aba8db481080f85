//! The lock, and the holds, shields and reserves that it allows: from what an earlier guard left to the stop.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::Shared;
use super::workers::{self, KernelJob};
use crate::act::hold::Holds;
use crate::act::{RETRY_MS, undo};
use crate::model::Rung;
use crate::node::clock;
use crate::store::Lock;

const STOP_PATIENCE: Duration = Duration::from_secs(1);
const STOP_POLL: Duration = Duration::from_millis(10);

pub struct Changes {
    shared: Shared,
    /// Without it the journals may be a running guard's.
    lock: Option<Lock>,
    pub holds: Holds,
    /// It has the shields and the reserves.
    kernel: mpsc::Sender<KernelJob>,
    /// The rungs that have no journal, each with the reason. A change that could not be undone after a crash is not
    /// made.
    pub unjournaled: BTreeMap<Rung, String>,
    retry_ms: i64,
}

impl Changes {
    pub fn start(shared: Shared, lock: Option<Lock>) -> anyhow::Result<Self> {
        let throttle = workers::start_throttle_worker(shared.outbox.clone())?;
        let holds = Holds::new(shared.root.clone(), shared.state_dir.join(undo::HOLDS), throttle);
        let kernel = workers::start_kernel_worker(shared.clone())?;
        let mut changes = Self { shared, lock: None, holds, kernel, unjournaled: BTreeMap::new(), retry_ms: 0 };
        changes.note_journals(&[Rung::Hold, Rung::Shield, Rung::Reserve], Err(io::Error::other("no lock")));
        lock.into_iter().for_each(|lock| changes.take_lock(lock));
        changes.recover(clock::monotonic_ms());
        Ok(changes)
    }

    fn take_lock(&mut self, lock: Lock) {
        self.lock = Some(lock);
        // The worker says so if it finds otherwise.
        self.note_kernel_journals(Ok(()));
        self.ask(KernelJob::Prepare);
    }

    /// Tries again for the lock and the holds' journal, since a full `/run` may have room by now. Says whether that
    /// changed [`Self::unjournaled`].
    pub fn recover(&mut self, now_ms: i64) -> bool {
        if !self.unjournaled.contains_key(&Rung::Hold) || now_ms < self.retry_ms {
            return false;
        }
        self.retry_ms = now_ms + RETRY_MS;
        let before = self.unjournaled.clone();
        if self.lock.is_none()
            && let Ok(Some(lock)) = self.shared.state_dir.try_lock()
        {
            self.shared.outbox.problem("state", None);
            self.take_lock(lock);
        }
        if self.lock.is_some() {
            let result = self.holds.prepare();
            self.note_journals(&[Rung::Hold], result);
        }
        self.unjournaled != before
    }

    pub fn note_kernel_journals(&mut self, result: io::Result<()>) {
        self.note_journals(&[Rung::Shield, Rung::Reserve], result);
    }

    fn note_journals(&mut self, rungs: &[Rung], result: io::Result<()>) {
        for &rung in rungs {
            match &result {
                Ok(()) => self.unjournaled.remove(&rung),
                Err(error) => self.unjournaled.insert(rung, format!("cannot write the undo journal: {error}")),
            };
        }
    }

    /// Whether there is something to try again, which should not wait for a calm node's next sample.
    pub fn has_work_left(&self) -> bool {
        self.unjournaled.contains_key(&Rung::Hold) || self.holds.has_work_left()
    }

    pub fn ask(&self, job: KernelJob) {
        self.kernel.send(job).ok();
    }

    /// Undoes everything, within about a second. Returns the lock, for the caller to drop when it has finished.
    pub fn stop(mut self) -> Option<Lock> {
        let deadline = Instant::now() + STOP_PATIENCE;
        let (done, stopped) = mpsc::channel();
        self.ask(KernelJob::Stop(done));
        let mut is_closed = self.holds.close();
        while !is_closed && Instant::now() < deadline {
            std::thread::sleep(STOP_POLL);
            is_closed = self.holds.close();
        }
        self.holds.problem().inspect(|problem| tracing::warn!("{problem}"));
        stopped.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        let lock = self.lock?;
        // This does the kernel worker's part if it is stuck in a trim.
        let undone = undo::undo_journals(&self.shared.root, &self.shared.state_dir, &[undo::SHIELDS, undo::RESERVES]);
        undone.restored.iter().for_each(|what| tracing::info!("restored {what}"));
        undone.failed.iter().for_each(|what| tracing::warn!("{what}"));
        if is_closed {
            return Some(lock);
        }
        // A value may still land. Whoever undoes it must come after that, so the lock goes only with the process.
        std::mem::forget(lock);
        None
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use super::*;
    use crate::daemon::{Message, messages};
    use crate::node::Root;
    use crate::report::Board;
    use crate::store::StateDir;

    /// A path into a directory that is not there yet stands in for a filesystem with no room.
    #[test]
    fn the_lock_and_the_journals_come_back_by_themselves() {
        let node = tempfile::tempdir().unwrap();
        let (state, room) = (node.path().join("state"), node.path().join("room"));
        fs::write(&state, "").unwrap();
        let (outbox, inbox) = messages::channel();
        let board = Arc::new(Board::new(Box::new(|| ())));
        let shared = Shared { root: Root::new(node.path()), state_dir: StateDir::new(state.clone()), board, outbox };
        let mut changes = Changes::start(shared, None).unwrap();
        assert_eq!(changes.unjournaled.len(), 3);
        let hear_of_the_shields = |changes: &mut Changes| {
            let mut messages = (0..100).filter_map(|_| inbox.next_within(Duration::from_millis(200)));
            let result = messages.find_map(|it| if let Message::KernelJournals(it) = it { Some(it) } else { None });
            changes.note_kernel_journals(result.unwrap());
        };

        fs::remove_file(&state).unwrap();
        fs::create_dir(&state).unwrap();
        for name in undo::JOURNALS {
            std::os::unix::fs::symlink(room.join(name), state.join(name)).unwrap();
        }
        let now_ms = clock::monotonic_ms();
        assert!(changes.recover(now_ms + RETRY_MS) && changes.lock.is_some());
        hear_of_the_shields(&mut changes);
        assert!(changes.unjournaled.len() == 3 && changes.has_work_left());

        fs::create_dir(&room).unwrap();
        assert!(changes.recover(now_ms + 2 * RETRY_MS));
        hear_of_the_shields(&mut changes);
        assert!(changes.unjournaled.is_empty() && !changes.has_work_left());
        assert!(changes.stop().is_some());
    }
}

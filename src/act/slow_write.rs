//! Writes that the guard hands to another thread. Before Linux 6.16, one that puts `memory.high` below usage takes
//! effect at once but returns only when the kernel has finished reclaiming.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use super::set;

pub struct SlowWrite {
    pub(super) file: PathBuf,
    pub(super) value: i64,
    is_cancelled: AtomicBool,
    /// Set when the worker has let go. Until then the value may land at any moment, cancelled or not.
    pub(super) result: OnceLock<io::Result<()>>,
}

impl SlowWrite {
    /// For the worker.
    pub fn run(&self) {
        self.result.get_or_init(|| if self.is_cancelled() { Ok(()) } else { set(&self.file, &self.value.to_string()) });
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::SeqCst)
    }
}

/// The guard's side. A file has at most one write under way.
pub(super) struct SlowWrites {
    worker: mpsc::Sender<Arc<SlowWrite>>,
    latest: BTreeMap<PathBuf, Arc<SlowWrite>>,
}

impl SlowWrites {
    pub fn new(worker: mpsc::Sender<Arc<SlowWrite>>) -> Self {
        Self { worker, latest: BTreeMap::new() }
    }

    /// Only for a file that is not busy.
    pub fn start(&mut self, file: &Path, value: i64) -> io::Result<()> {
        let write =
            Arc::new(SlowWrite { file: file.into(), value, is_cancelled: false.into(), result: OnceLock::new() });
        self.worker.send(write.clone()).map_err(|_| io::Error::other("the thread that writes it has ended"))?;
        self.latest.insert(file.into(), write);
        Ok(())
    }

    pub fn cancel(&self, file: &Path) {
        if let Some(write) = self.latest.get(file) {
            write.is_cancelled.store(true, Ordering::SeqCst);
        }
    }

    pub fn is_busy(&self, file: &Path) -> bool {
        self.latest.get(file).is_some_and(|write| write.result.get().is_none())
    }

    pub fn is_any_busy(&self) -> bool {
        self.latest.keys().any(|file| self.is_busy(file))
    }

    /// Forgets the last write to a file that is not busy, and returns its error if it had one.
    pub fn take_error(&mut self, file: &Path) -> Option<String> {
        self.latest.remove(file)?.result.get()?.as_ref().err().map(ToString::to_string)
    }
}

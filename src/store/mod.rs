//! What outlives the process. Every file carries a format version.

pub mod archive;
pub mod journal;
mod migration;
pub mod recording;
pub mod replay;
pub mod saved;
pub mod tape;

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

pub const PODS_FILE: &str = "pods.json";
pub const BRAKES_FILE: &str = "brakes.json";
pub const PEAKS_FILE: &str = "peaks.json";
pub const PUBLISHED_FILE: &str = "published.json";
const TAINT_FILE: &str = "taint.json";

/// The directory of the lock, the journals and the saved pods. It is meant to be on a tmpfs, which a full disk does
/// not touch and a reboot empties.
#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

/// Held until it is dropped or the process ends, however it ends.
pub struct Lock(#[expect(dead_code, reason = "closing it releases the lock")] File);

impl StateDir {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// `None` while another guard has it. The directory itself is locked, which needs no room to write.
    pub fn try_lock(&self) -> io::Result<Option<Lock>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let directory = File::open(&self.0)?;
        // The journals say what to write where, so they must not be another user's to write.
        if directory.metadata()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        // Anyone who can open it can lock it. Kubelet makes a missing hostPath readable by all.
        rustix::fs::fchmod(&directory, rustix::fs::Mode::RWXU).ok();
        match directory.try_lock() {
            Ok(()) => Ok(Some(Lock(directory))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.join("paused").exists()
    }

    /// The taint's journal. The API server shows the taint too, but `undo` may have no reason to ask it.
    pub fn note_taint(&self, set: bool) {
        let path = self.join(TAINT_FILE);
        if set { saved::save(&path, &true) } else { std::fs::remove_file(path) }.ok();
    }

    pub fn may_have_tainted(&self) -> bool {
        self.join(TAINT_FILE).exists()
    }

    /// Deletes the guard's own files, but not an operator's pause, nor a journal that still has work in it.
    pub fn purge(&self) -> io::Result<()> {
        let ours =
            [PODS_FILE, BRAKES_FILE, PEAKS_FILE, PUBLISHED_FILE, TAINT_FILE, "status.sock"].map(|name| self.join(name));
        ours.iter().filter(|path| path.exists()).try_for_each(std::fs::remove_file)?;
        // It stays if it is a mount point.
        std::fs::remove_dir(&self.0).ok();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_guard_has_the_lock_at_a_time() {
        let temporary = tempfile::tempdir().unwrap();
        let state = StateDir::new(temporary.path().join("state"));
        let first = state.try_lock().unwrap();
        assert!(first.is_some() && state.try_lock().unwrap().is_none());
        drop(first);
        assert!(state.try_lock().unwrap().is_some());
    }
}

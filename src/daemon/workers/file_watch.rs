//! Says when somebody writes to one of a set of files, at no cost until then.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use crate::daemon::spawn;

/// systemd writes a whole tree in one go, and that is told once.
const SETTLE: Duration = Duration::from_millis(10);

pub struct FileWatch {
    /// `None` on a node that has run out of inotify.
    instance: Option<Arc<OwnedFd>>,
    watches: BTreeSet<i32>,
}

impl FileWatch {
    /// `tell` says whether to go on.
    pub fn start(tell: impl Fn() -> bool + Send + 'static) -> anyhow::Result<Self> {
        let instance = inotify::init(CreateFlags::CLOEXEC).ok().map(Arc::new);
        if let Some(instance) = instance.clone() {
            spawn("file-watch", 64, move || {
                while matches!(rustix::io::read(&*instance, &mut [0_u8; 4_096][..]), Ok(_) | Err(Errno::INTR)) {
                    std::thread::sleep(SETTLE);
                    if !tell() {
                        break;
                    }
                }
            })?;
        }
        Ok(Self { instance, watches: BTreeSet::new() })
    }

    /// Watches these files and no others. A watch would keep a deleted cgroup's file in memory.
    pub fn set(&mut self, files: &[PathBuf]) {
        let Some(instance) = &self.instance else { return };
        let watches = files.iter().filter_map(|file| inotify::add_watch(instance, file, WatchFlags::MODIFY).ok());
        let earlier = std::mem::replace(&mut self.watches, watches.collect());
        for &watch in earlier.difference(&self.watches) {
            inotify::remove_watch(instance, watch).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_write_is_told_only_while_its_file_is_watched() {
        let directory = tempfile::tempdir().unwrap();
        let files = ["a", "b"].map(|name| directory.path().join(name));
        files.iter().for_each(|file| fs::write(file, "").unwrap());
        let (sender, told) = std::sync::mpsc::channel();
        let mut watch = FileWatch::start(move || sender.send(()).is_ok()).unwrap();
        let is_told = |file, patience_ms| {
            while told.recv_timeout(Duration::from_millis(200)).is_ok() {}
            fs::write(file, "0").unwrap();
            told.recv_timeout(Duration::from_millis(patience_ms)).is_ok()
        };
        watch.set(&files);
        assert!(is_told(&files[0], 10_000));
        watch.set(&files[1..]);
        assert!(!is_told(&files[0], 200) && is_told(&files[1], 10_000));
    }
}

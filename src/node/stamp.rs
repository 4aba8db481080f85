//! Telling that a file has changed without reading it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Links are followed, since ConfigMaps and kubelet's certificates change by moving one.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp(Option<(u64, u64, i64, i64)>);

impl Stamp {
    /// A pipe counts as absent: it changes as it is written, and cannot be read twice.
    pub fn of(path: &Path) -> Self {
        let file = path.metadata().ok().filter(|file| file.is_file());
        Self(file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    }
}

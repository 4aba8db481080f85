//! Putting back what a guard left behind.

use std::fs;
use std::io;
use std::path::Path;

use serde::Serialize;

use super::{set, shield};
use crate::node::Root;
use crate::store::StateDir;
use crate::store::journal::{self, Change};

/// One for each thread that changes the node, so that neither ever waits for the other.
pub const HOLDS: &str = "holds.journal";
pub const SHIELDS: &str = "shields.journal";

#[derive(Debug, Default, Serialize)]
pub struct Undone {
    pub restored: Vec<String>,
    pub failed: Vec<String>,
}

/// The caller has the lock. A journal whose changes could not all be undone is kept for another try.
pub fn undo(root: &Root, state: &StateDir) -> Undone {
    let mut undone = Undone::default();
    for path in [HOLDS, SHIELDS].map(|name| state.join(name)) {
        let (changes, damaged) = journal::read(&path).unwrap_or((Vec::new(), 1));
        if damaged > 0 && path.exists() {
            undone.failed.push(format!("{} is damaged; what could be read of it was undone", path.display()));
        }
        let failures = undone.failed.len();
        for change in changes {
            let (what, result) = match change {
                Change::Setting { file, original } => {
                    (format!("{} to {original}", file.display()), restore_setting(&root.join(&file), &original))
                }
                Change::Score { cgroup, original } => (
                    format!("oom_score_adj in {} to {original}", cgroup.display()),
                    shield::restore(root, &root.join(&cgroup), original),
                ),
            };
            match result {
                Ok(()) => undone.restored.push(what),
                Err(error) => undone.failed.push(format!("cannot restore {what}: {error}")),
            }
        }
        if undone.failed.len() == failures {
            fs::remove_file(path).ok();
        }
    }
    undone
}

/// A cgroup that has gone took the setting with it.
pub(super) fn restore_setting(file: &Path, original: &str) -> io::Result<()> {
    set(file, original).or_else(|error| if file.exists() { Err(error) } else { Ok(()) })
}

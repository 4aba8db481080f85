//! Putting back what a guard left behind.

use serde::Serialize;

use super::restore::{describe, restore};
use super::undo_log::UndoLog;
use crate::node::Root;
use crate::store::{StateDir, journal};

/// One for each rung, so that no thread ever waits for another.
pub const HOLDS: &str = "holds.journal";
pub const SHIELDS: &str = "shields.journal";
pub const RESERVES: &str = "reserves.journal";
pub const JOURNALS: [&str; 3] = [HOLDS, SHIELDS, RESERVES];

#[derive(Debug, Default, Serialize)]
pub struct Undone {
    pub restored: Vec<String>,
    pub failed: Vec<String>,
}

/// The caller has the lock. A change that cannot be undone stays in its journal for another try.
pub fn undo(root: &Root, state: &StateDir) -> Undone {
    undo_journals(root, state, &JOURNALS)
}

pub fn undo_journals(root: &Root, state: &StateDir, names: &[&str]) -> Undone {
    let mut undone = Undone::default();
    for path in names.iter().map(|name| state.join(name)) {
        let mut log = UndoLog::new(root.clone(), path.clone());
        match log.load() {
            Ok(0) => {}
            Ok(_) => undone.failed.push(format!("{} is damaged; what could be read of it was undone", path.display())),
            Err(error) => undone.failed.push(format!("cannot read {}: {error}", path.display())),
        }
        for changed in log.due(i64::MAX) {
            undone.restored.extend(log.undo(&changed, i64::MAX).as_ref().map(describe));
        }
        undone.failed.extend(log.failures());
        log.close();
    }
    undone
}

/// For when a running guard has the lock: restores only what it has tried to and cannot. The journals stay its own to
/// write, and it clears each entry when it finds the original back.
pub fn undo_stuck(root: &Root, state: &StateDir) -> Undone {
    let mut undone = Undone::default();
    for change in JOURNALS.iter().flat_map(|name| journal::read_stuck(&state.join(name))).flatten() {
        match restore(root, &root.join(change.path()), &change) {
            Ok(()) => undone.restored.push(describe(&change)),
            Err(error) => undone.failed.push(format!("cannot restore {}: {error}", describe(&change))),
        }
    }
    undone
}

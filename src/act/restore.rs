//! Putting back one change. Doing so twice does no harm.

use std::io;
use std::path::Path;

use super::{freeze, is_gone, limit, members, read, reserve, set, shield};
use crate::node::Root;
use crate::store::journal::Change;

/// `path` is where this process reaches what was changed.
pub fn restore(root: &Root, path: &Path, change: &Change) -> io::Result<()> {
    match change {
        Change::Score { original, .. } => shield::restore(root, path, *original),
        Change::Setting { original, .. } => match restore_setting(path, original) {
            // A cgroup that has gone took the setting with it.
            Err(error) if is_gone(&error) => Ok(()),
            result => result,
        },
    }
}

fn restore_setting(file: &Path, mut original: &str) -> io::Result<()> {
    // Undoing never freezes. What somebody else had frozen is left as it is now, unless nothing runs in it any more.
    if file.ends_with(freeze::FILE) && original == freeze::FROZEN {
        if file.parent().is_some_and(members::is_populated) {
            return Ok(());
        }
        original = freeze::THAWED;
    }
    if file.ends_with(reserve::FILE) && !reserve::is_marked(&read(file)?) {
        return Ok(());
    }
    // Reading needs no privileges, so a guard without them still learns that somebody else has put it back.
    if read(file).is_ok_and(|present| present == original) { Ok(()) } else { set(file, original) }
}

/// Orders the originals of one file or container, from the one that restricts it most.
pub fn looseness(change: &Change) -> i64 {
    match change {
        Change::Setting { file, original } if file.ends_with(freeze::FILE) => (original == freeze::THAWED).into(),
        Change::Setting { file, original } if file.ends_with(reserve::FILE) => -limit::parse(original),
        Change::Setting { original, .. } => limit::parse(original),
        Change::Score { original, .. } => (*original).into(),
    }
}

pub fn describe(change: &Change) -> String {
    match change {
        Change::Setting { file, original } => format!("{} to {original}", file.display()),
        Change::Score { cgroup, original } => format!("oom_score_adj in {} to {original}", cgroup.display()),
    }
}

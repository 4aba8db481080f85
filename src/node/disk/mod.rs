//! The node's filesystems, and what each pod keeps on them. `docs/disk.md` says what is charged and why.
//!
//! Paths in this module are as the node sees them, with symbolic links resolved. They go through
//! [`Root::join`](super::Root::join) at the moment they are opened.

mod containers;
mod filesystems;
mod held;
mod layers;
mod local;
pub(super) mod mounts;
mod pace;
mod runtime;
mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod trees;
mod walk;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use containers::workload_containers;
pub use filesystems::{Filesystems, Places};
pub use survey::{Surveyor, UNMEASURED, Wanted};

use super::Root;

/// The node's own name for a path once its links are followed, which is how the mount table spells it.
fn canonical(root: &Root, path: impl AsRef<Path>) -> PathBuf {
    root.on_node(&root.resolve(path))
}

/// What a directory holds; nothing if it cannot be read. Only for directories that tenants cannot write to.
fn names_in(dir: &Path) -> impl Iterator<Item = OsString> + use<> {
    std::fs::read_dir(dir).into_iter().flatten().map_while(Result::ok).map(|entry| entry.file_name())
}

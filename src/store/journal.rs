//! Changes to the node, each written down before it is made.
//!
//! The file is a row of equal slots, each blank or one line of JSON. A slot never spans two pages, so a write is
//! whole or absent even under `kill -9`, and damage to one slot costs no other.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const SLOT_BYTES: usize = 1024;
const SLOTS: usize = 256;

/// Paths are the node's own, so that a guard in a pod and one on the host can undo each other's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// A cgroup file was set.
    Setting { file: PathBuf, original: String },
    /// A container's processes had their `oom_score_adj` lowered.
    Score { cgroup: PathBuf, original: i32 },
}

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    change: Change,
}

pub struct Journal {
    file: File,
    free: Vec<Slot>,
}

#[derive(Debug)]
pub struct Slot(usize);

impl Journal {
    /// Starts an empty one, with all its room taken now. What an old one holds must have been undone first.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create(path)?;
        (0..SLOTS).try_for_each(|slot| write(&file, slot, Vec::new()))?;
        Ok(Self { file, free: (0..SLOTS).rev().map(Slot).collect() })
    }

    pub fn add(&mut self, change: Change) -> io::Result<Slot> {
        let slot = self.free.last().ok_or_else(|| io::Error::other("the undo journal is full"))?;
        write(&self.file, slot.0, serde_json::to_vec(&Entry { version: VERSION, change })?)?;
        Ok(self.free.remove(self.free.len() - 1))
    }

    pub fn clear(&mut self, slot: Slot) {
        // An entry that stays behind only restores an original value once more.
        write(&self.file, slot.0, Vec::new()).ok();
        self.free.push(slot);
    }
}

fn write(file: &File, slot: usize, mut line: Vec<u8>) -> io::Result<()> {
    if line.len() >= SLOT_BYTES {
        return Err(io::Error::other("the path is too long for the undo journal"));
    }
    line.resize(SLOT_BYTES - 1, b' ');
    line.push(b'\n');
    file.write_all_at(&line, (slot * SLOT_BYTES) as u64)
}

/// What a journal holds, and how many of its slots could not be read.
pub fn read(path: &Path) -> io::Result<(Vec<Change>, usize)> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        bytes => bytes?,
    };
    let used = bytes.chunks(SLOT_BYTES).filter(|slot| !slot.trim_ascii().is_empty());
    let entries: Vec<_> =
        used.map(|slot| serde_json::from_slice::<Entry>(slot).ok().filter(|it| it.version == VERSION)).collect();
    let damaged = entries.iter().filter(|entry| entry.is_none()).count();
    Ok((entries.into_iter().flatten().map(|entry| entry.change).collect(), damaged))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(name: &str) -> Change {
        Change::Setting { file: name.into(), original: "max".into() }
    }

    #[test]
    fn what_was_not_cleared_is_read_back_despite_damage_elsewhere() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal");
        let mut journal = Journal::create(&path).unwrap();
        let [_, second, _] = ["a", "b", "c"].map(|name| journal.add(change(name)).unwrap());
        journal.clear(second);
        assert_eq!(read(&path).unwrap(), (vec![change("a"), change("c")], 0));
        journal.file.write_all_at(b"\xff\x00", 3).unwrap();
        assert_eq!(read(&path).unwrap(), (vec![change("c")], 1));
        assert_eq!(fs::metadata(&path).unwrap().len(), (SLOTS * SLOT_BYTES) as u64);
    }

    #[test]
    fn a_change_that_does_not_fit_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let mut journal = Journal::create(&directory.path().join("journal")).unwrap();
        assert!(journal.add(change(&"x".repeat(SLOT_BYTES))).is_err());
        assert_eq!((0..=SLOTS).filter(|_| journal.add(change("a")).is_ok()).count(), SLOTS);
    }
}

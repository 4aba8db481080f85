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

impl Change {
    /// The file or the cgroup that was changed.
    pub fn path(&self) -> &Path {
        match self {
            Self::Setting { file: path, .. } | Self::Score { cgroup: path, .. } => path,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    change: Change,
    /// The guard has tried to undo it and cannot, so `undo` may do so without the lock.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    stuck: bool,
}

pub struct Journal {
    path: PathBuf,
    /// `None` while it does not exist, or cannot be written.
    file: Option<File>,
    free: Vec<Slot>,
    has_room: bool,
}

#[derive(Debug)]
pub struct Slot(usize);

pub struct Entry {
    pub slot: Slot,
    pub change: Change,
    is_stuck: bool,
}

pub struct Contents {
    pub entries: Vec<Entry>,
    /// How many slots could not be read.
    pub damaged: usize,
    /// The slots without an entry, blank or damaged, the first last.
    free: Vec<Slot>,
}

impl Journal {
    /// Starts an empty one, whatever was there.
    pub fn create(path: &Path) -> io::Result<Self> {
        File::create(path)?;
        let (mut journal, _) = Self::open(path)?;
        journal.reserve().map(|()| journal)
    }

    /// Changes nothing and needs no room. Every entry keeps its slot until it is cleared.
    pub fn open(path: &Path) -> io::Result<(Self, Contents)> {
        let mut contents = contents(path)?;
        let (file, free) = (File::options().write(true).open(path).ok(), std::mem::take(&mut contents.free));
        Ok((Self { path: path.into(), file, free, has_room: false }, contents))
    }

    /// Takes all its room now, so that no later write needs any. It may be called again after a failure.
    pub fn reserve(&mut self) -> io::Result<()> {
        let file = self.file.insert(File::options().write(true).create(true).truncate(false).open(&self.path)?);
        // The rest of a slot that was cut short would otherwise read as NULs, which would spoil its entry.
        let length = file.metadata()?.len();
        file.write_all_at(&vec![b' '; (length.next_multiple_of(SLOT_BYTES as u64) - length) as usize], length)?;
        self.free.iter().rev().try_for_each(|slot| write(file, slot.0, Vec::new()))?;
        self.has_room = true;
        Ok(())
    }

    pub fn add(&mut self, change: Change) -> io::Result<Slot> {
        let file = self.file.as_ref().filter(|_| self.has_room);
        let file = file.ok_or_else(|| io::Error::other("there is no undo journal"))?;
        let slot = self.free.last().ok_or_else(|| io::Error::other("the undo journal is full"))?;
        write(file, slot.0, serde_json::to_vec(&Line { version: VERSION, change, stuck: false })?)?;
        Ok(self.free.remove(self.free.len() - 1))
    }

    /// Says in an entry whether the guard has failed to undo it. The entry is as good without the mark.
    pub fn mark(&self, slot: &Slot, change: &Change, stuck: bool) {
        let line = serde_json::to_vec(&Line { version: VERSION, change: change.clone(), stuck });
        if let (Some(file), Ok(line)) = (&self.file, line) {
            write(file, slot.0, line).ok();
        }
    }

    pub fn clear(&mut self, slot: Slot) {
        // An entry that stays behind only restores an original value once more.
        if let Some(file) = &self.file {
            write(file, slot.0, Vec::new()).ok();
        }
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

fn contents(path: &Path) -> io::Result<Contents> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        bytes => bytes?,
    };
    let mut contents = Contents { entries: Vec::new(), damaged: 0, free: Vec::new() };
    let mut texts = bytes.chunks(SLOT_BYTES);
    for slot in (0..texts.len().max(SLOTS)).map(Slot) {
        let text = texts.next().unwrap_or_default().trim_ascii();
        match serde_json::from_slice(text) {
            Ok(Line { version: VERSION, change, stuck }) => {
                contents.entries.push(Entry { slot, change, is_stuck: stuck })
            }
            _ => {
                contents.damaged += usize::from(!text.is_empty());
                contents.free.push(slot);
            }
        }
    }
    contents.free.reverse();
    Ok(contents)
}

/// What a journal holds, and how many of its slots could not be read.
pub fn read(path: &Path) -> io::Result<(Vec<Change>, usize)> {
    let Contents { entries, damaged, .. } = contents(path)?;
    Ok((entries.into_iter().map(|entry| entry.change).collect(), damaged))
}

/// The changes that their guard has failed to undo.
pub fn read_stuck(path: &Path) -> io::Result<Vec<Change>> {
    Ok(contents(path)?.entries.into_iter().filter(|entry| entry.is_stuck).map(|entry| entry.change).collect())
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
        journal.file.unwrap().write_all_at(b"\xff\x00", 3).unwrap();
        assert_eq!(read(&path).unwrap(), (vec![change("c")], 1));
        assert_eq!(fs::metadata(&path).unwrap().len(), (SLOTS * SLOT_BYTES) as u64);
    }

    #[test]
    fn opening_one_that_is_damaged_and_cut_short_loses_no_readable_entry() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal");
        let mut journal = Journal::create(&path).unwrap();
        ["a", "b", "c"].into_iter().for_each(|name| drop(journal.add(change(name))));
        let file = journal.file.unwrap();
        file.write_all_at(b"\xff", SLOT_BYTES as u64).unwrap();
        file.set_len(2 * SLOT_BYTES as u64 + 200).unwrap();

        let (mut journal, found) = Journal::open(&path).unwrap();
        assert_eq!((found.entries.len(), found.damaged), (2, 1));
        assert!(journal.add(change("early")).is_err(), "it has no room yet");
        journal.reserve().unwrap();
        ["d", "e"].into_iter().for_each(|name| drop(journal.add(change(name))));
        assert_eq!(read(&path).unwrap(), (["a", "d", "c", "e"].map(change).into(), 0));
    }

    #[test]
    fn a_change_that_does_not_fit_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let mut journal = Journal::create(&directory.path().join("journal")).unwrap();
        assert!(journal.add(change(&"x".repeat(SLOT_BYTES))).is_err());
        assert_eq!((0..=SLOTS).filter(|_| journal.add(change("a")).is_ok()).count(), SLOTS);
    }
}

//! The changes that are still to be undone, one for each file or container, whichever guard made them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::restore::{describe, looseness, restore};
use crate::node::{Root, clock};
use crate::store::journal::{Change, Journal, Slot};

pub const RETRY_MS: i64 = 1_000;
const MAX_NAMED_FAILURES: usize = 3;

pub struct UndoLog {
    root: Root,
    path: PathBuf,
    /// `None` until it has been read. One that cannot be read is never written over.
    journal: Option<Journal>,
    /// By the file or cgroup that was changed, as this process reaches it.
    entries: BTreeMap<PathBuf, Entry>,
}

struct Entry {
    slot: Slot,
    change: Change,
    state: State,
}

enum State {
    InUse,
    Released,
    /// An earlier guard left it.
    Inherited,
    Failed {
        error: String,
        retry_ms: i64,
    },
}

impl UndoLog {
    /// Touches nothing: without the lock the journal may be a running guard's.
    pub fn new(root: Root, path: PathBuf) -> Self {
        Self { root, path, journal: None, entries: BTreeMap::new() }
    }

    /// Takes over what the journal holds, and says how many of its slots were damaged. The caller has the lock.
    pub(super) fn load(&mut self) -> io::Result<usize> {
        let (mut journal, mut found) = Journal::open(&self.path)?;
        // A file that is listed twice has a guard's own value as one of its originals, and the slots do not say which
        // came first. A guard only ever tightens, so the loosest is the true one.
        found.entries.sort_by_key(|entry| looseness(&entry.change));
        for entry in found.entries {
            let entry = Entry { slot: entry.slot, change: entry.change, state: State::Inherited };
            if let Some(tighter) = self.entries.insert(self.root.join(entry.change.path()), entry) {
                journal.clear(tighter.slot);
            }
        }
        self.journal = Some(journal);
        Ok(found.damaged)
    }

    /// Loads the journal and takes its room. It may be called again after a failure. The caller has the lock.
    pub fn prepare(&mut self) -> io::Result<()> {
        if self.journal.is_none() && self.load()? > 0 {
            tracing::warn!("{} is damaged; what can be read of it is undone", self.path.display());
        }
        self.journal.as_mut().map_or(Ok(()), Journal::reserve)
    }

    /// What can be read of an earlier guard's journal is undone even where there is no room for a new one.
    pub(super) fn prepare_and_undo(&mut self) -> io::Result<()> {
        let result = self.prepare();
        self.undo_due(clock::monotonic_ms());
        result
    }

    /// Call it before making the change. If an earlier one to the same thing is not undone yet, its original stands.
    pub(super) fn record(&mut self, path: &Path, change: Change) -> io::Result<()> {
        if !self.take_back(path) {
            let journal = self.journal.as_mut().ok_or_else(|| io::Error::other("there is no undo journal"))?;
            let slot = journal.add(change.clone())?;
            self.entries.insert(path.into(), Entry { slot, change, state: State::InUse });
        }
        Ok(())
    }

    pub(super) fn record_setting(&mut self, file: &Path, original: &str) -> io::Result<()> {
        self.record(file, Change::Setting { file: self.root.on_node(file), original: original.into() })
    }

    /// The same for a file whose owner may write to it meanwhile: its latest value is the one to put back.
    pub(super) fn record_latest_setting(&mut self, file: &Path, original: &str) -> io::Result<()> {
        self.record_setting(file, original)?;
        if let (Some(entry), Some(journal)) = (self.entries.get_mut(file), &self.journal)
            && let Change::Setting { original: recorded, .. } = &mut entry.change
            && recorded != original
        {
            *recorded = original.into();
            journal.mark(&entry.slot, &entry.change, false);
        }
        Ok(())
    }

    pub(super) fn original(&self, file: &Path) -> Option<&str> {
        if let Change::Setting { original, .. } = self.change(file)? { Some(original) } else { None }
    }

    /// Puts a change that is not undone yet to use again. Says whether there is one.
    pub(super) fn take_back(&mut self, path: &Path) -> bool {
        self.set_state(path, State::InUse);
        self.entries.contains_key(path)
    }

    pub(super) fn change(&self, path: &Path) -> Option<&Change> {
        self.entries.get(path).map(|entry| &entry.change)
    }

    pub(super) fn is_in_use(&self, path: &Path) -> bool {
        self.entries.get(path).is_some_and(|entry| matches!(entry.state, State::InUse))
    }

    /// The change is no longer wanted, so it is due to be undone.
    pub(super) fn release(&mut self, path: &Path) {
        if self.is_in_use(path) {
            self.set_state(path, State::Released);
        }
    }

    pub(super) fn release_all_but(&mut self, wanted: &[PathBuf]) {
        let unwanted: Vec<_> = self.entries.keys().filter(|path| !wanted.contains(path)).cloned().collect();
        unwanted.iter().for_each(|path| self.release(path));
    }

    /// What is to be undone now. At `i64::MAX` that is everything that is not in use.
    pub(super) fn due(&self, now_ms: i64) -> Vec<PathBuf> {
        let due = self.entries.iter().filter(|(_, entry)| match entry.state {
            State::InUse => false,
            State::Released | State::Inherited => true,
            State::Failed { retry_ms, .. } => now_ms >= retry_ms,
        });
        due.map(|(path, _)| path.clone()).collect()
    }

    /// Puts the original back but keeps the entry. Says whether that worked.
    pub(super) fn restore(&mut self, path: &Path, now_ms: i64) -> bool {
        let result = self.change(path).map_or(Ok(()), |change| restore(&self.root, path, change));
        result.map_err(|error| self.note_failure(path, error.to_string(), now_ms)).is_ok()
    }

    /// Puts the original back, and only then forgets the change. Returns it if so.
    pub(super) fn undo(&mut self, path: &Path, now_ms: i64) -> Option<Change> {
        let entry = self.restore(path, now_ms).then(|| self.entries.remove(path))??;
        if matches!(entry.state, State::Inherited | State::Failed { .. }) {
            tracing::info!("restored {}", describe(&entry.change));
        }
        self.journal.as_mut()?.clear(entry.slot);
        Some(entry.change)
    }

    pub(super) fn undo_due(&mut self, now_ms: i64) {
        self.due(now_ms).iter().for_each(|path| drop(self.undo(path, now_ms)));
    }

    pub(super) fn note_failure(&mut self, path: &Path, error: String, now_ms: i64) {
        self.set_state(path, State::Failed { error, retry_ms: now_ms.saturating_add(RETRY_MS) });
    }

    fn set_state(&mut self, path: &Path, state: State) {
        let (Some(entry), Some(journal)) = (self.entries.get_mut(path), &self.journal) else { return };
        let is_stuck = matches!(state, State::Failed { .. });
        let was = std::mem::replace(&mut entry.state, state);
        // An inherited entry may bear its last guard's mark.
        if matches!(was, State::Inherited) || matches!(was, State::Failed { .. }) != is_stuck {
            journal.mark(&entry.slot, &entry.change, is_stuck);
        }
    }

    pub(super) fn has_work_left(&self) -> bool {
        self.entries.values().any(|entry| !matches!(entry.state, State::InUse))
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = String> {
        self.entries.values().filter_map(|entry| match &entry.state {
            State::Failed { error, .. } => Some(format!("cannot restore {}: {error}", describe(&entry.change))),
            _ => None,
        })
    }

    /// What could not be undone, for an operator.
    pub(super) fn problem(&self) -> Option<String> {
        let mut failures = self.failures();
        let mut parts: Vec<_> = failures.by_ref().take(MAX_NAMED_FAILURES).collect();
        parts.extend(Some(failures.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
        let remedy = "`evictguard undo`, run with privileges on this node, restores what is left";
        (!parts.is_empty()).then(|| format!("{}; {remedy}", parts.join("; ")))
    }

    /// Deletes the journal, unless it still has work in it.
    pub(super) fn close(&mut self) {
        if self.entries.is_empty() && self.journal.take().is_some() {
            fs::remove_file(&self.path).ok();
        }
    }
}

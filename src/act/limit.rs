//! Keeping a pod's `memory.high` or `pids.max` at one value.

use std::io;
use std::path::{Path, PathBuf};

use super::slow_write::SlowWrites;
use super::undo_log::UndoLog;
use super::{Target, read, set};
use crate::model::{HOLD_SLACK_BYTES, HoldKind};

pub struct Limit {
    pub file: PathBuf,
    /// Follows from the usage at the first attempt, unless it was given.
    wanted: Option<i64>,
    /// What the guard's own thread last left in the file. Anything higher is a reset.
    interim: Option<i64>,
    /// The file may hold, or yet be given, the value of an earlier hold, which is not to be respected as a limit.
    is_inherited: bool,
}

impl Limit {
    pub fn memory(target: &Target, high_bytes: Option<i64>) -> Self {
        Self::new(target.memory_cgroup.join(HoldKind::MemoryHigh.name()), high_bytes.map(whole_pages))
    }

    pub fn pids(target: &Target) -> Self {
        Self::new(target.pids_cgroup.join(HoldKind::PidsMax.name()), None)
    }

    fn new(file: PathBuf, wanted: Option<i64>) -> Self {
        Self { file, wanted, interim: None, is_inherited: false }
    }

    /// Also renews it: systemd resets cgroup files when it reloads. Somebody else's lower value is never raised.
    pub fn apply(&mut self, log: &mut UndoLog, writes: &mut SlowWrites) -> io::Result<()> {
        let file = &self.file;
        // Asked before the file is read, or a write that lands in between would go unseen.
        let is_busy = writes.is_busy(file);
        let text = read(file)?;
        if !log.is_in_use(file) {
            writes.cancel(file);
            self.is_inherited = log.change(file).is_some();
            log.record_setting(file, &text)?;
        }
        let present = parse(&text);
        if is_busy && self.interim.is_some_and(|interim| present <= interim) {
            return Ok(());
        }
        let original = original(log, file);
        let ceiling = if self.is_inherited { original } else { original.min(present) };
        let wanted = match self.wanted {
            Some(wanted) => wanted,
            None => *self.wanted.insert(just_above_usage(file)?),
        };
        let (wanted, mut written) = (wanted.min(ceiling), present);
        if written != wanted {
            let at_once = if is_memory(file) { wanted.max(just_above_usage(file)?) } else { wanted };
            if at_once <= ceiling {
                set(file, &at_once.to_string())?;
                written = at_once;
            }
        }
        if written != wanted && !is_busy {
            writes.start(file, wanted)?;
        }
        self.interim = Some(written);
        self.is_inherited &= is_busy;
        Ok(())
    }
}

/// The original of a file, if writing it back would wait for reclaim: the pod has gone past that value too.
pub fn slow_original(log: &UndoLog, file: &Path) -> Option<i64> {
    let original = Some(original(log, file)).filter(|&original| is_memory(file) && original < i64::MAX)?;
    (parse(&read(file).ok()?) != original && original < usage(file).ok()?).then_some(original)
}

/// `max` is no limit.
pub fn parse(text: &str) -> i64 {
    text.parse().unwrap_or(i64::MAX)
}

fn original(log: &UndoLog, file: &Path) -> i64 {
    log.original(file).map_or(i64::MAX, parse)
}

fn is_memory(file: &Path) -> bool {
    file.ends_with(HoldKind::MemoryHigh.name())
}

fn usage(file: &Path) -> io::Result<i64> {
    read(&file.with_extension("current"))?.parse().map_err(io::Error::other)
}

fn just_above_usage(file: &Path) -> io::Result<i64> {
    usage(file).map(|usage| if is_memory(file) { whole_pages(usage + HOLD_SLACK_BYTES) } else { usage })
}

/// As the kernel rounds it, so that the value reads back as it was written.
fn whole_pages(bytes: i64) -> i64 {
    let page_bytes = rustix::param::page_size() as i64;
    bytes.max(0) / page_bytes * page_bytes
}

//! The signals that a container has been sent and has not taken yet, as it cannot while it is frozen.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use rustix::process::Signal;

use super::members;
use crate::node::Root;

/// A long list of groups comes before the lines that are wanted.
const MAX_STATUS_BYTES: u64 = 64 << 10;

const fn bit(signal: Signal) -> u64 {
    1 << (signal.as_raw() - 1)
}

/// Signals 32 and 33, which the C library keeps for its own timers and threads.
const LIBC_SIGNALS: u64 = 0b11 << 31;
/// An image may name any signal as its `STOPSIGNAL`, so this lists the ones that come by themselves.
const ROUTINE_SIGNALS: u64 = bit(Signal::ALARM)
    | bit(Signal::VTALARM)
    | bit(Signal::PROF)
    | bit(Signal::CHILD)
    | bit(Signal::URG)
    | bit(Signal::IO)
    | bit(Signal::PIPE)
    | LIBC_SIGNALS;

pub fn has_stop(root: &Root, container: &Path) -> bool {
    members::oldest(container).into_iter().any(|pid| signals_of(root, pid) & !ROUTINE_SIGNALS != 0)
}

/// Whether the container as a whole is being killed. One process, as the OOM killer may pick, is not enough.
pub fn has_kill(root: &Root, container: &Path) -> bool {
    members::oldest(container).first().is_some_and(|&init| signals_of(root, init) & bit(Signal::KILL) != 0)
}

/// Those sent to the process and to its first thread. The file is read as bytes, since a process's name need not be
/// UTF-8.
fn signals_of(root: &Root, pid: i32) -> u64 {
    let Ok(status) = File::open(root.join(format!("/proc/{pid}/status"))) else { return 0 };
    let lines = BufReader::new(status.take(MAX_STATUS_BYTES)).split(b'\n').map_while(Result::ok);
    let masks = lines.filter_map(|line| {
        let mask = line.strip_prefix(b"SigPnd:").or_else(|| line.strip_prefix(b"ShdPnd:"))?;
        u64::from_str_radix(str::from_utf8(mask).ok()?.trim(), 16).ok()
    });
    masks.take(2).fold(0, |all, mask| all | mask)
}

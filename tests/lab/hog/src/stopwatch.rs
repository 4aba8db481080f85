//! Bursts that time their own end: from when `MemAvailable` falls below a line until SIGTERM arrives.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use thread_priority::{
    RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy, set_thread_priority_and_policy,
    thread_native_id,
};

use super::probe::{field, text};
use super::{grow, log, unix_us};

const MIB_PER_S: u64 = 200;

/// Each burst is a child that starts at a random phase, so that one container serves for all of them.
pub fn bursts(count: u64, line_mib: u64) -> io::Result<()> {
    for _ in 0..count {
        std::thread::sleep(Duration::from_millis(1_500 + (unix_us() % 1_000) as u64));
        Command::new("/hog").arg(format!("burst:{line_mib}")).status()?;
    }
    log("done");
    Ok(())
}

/// When the line was crossed, and how many MiB were held then.
static CROSSED: OnceLock<(Instant, usize)> = OnceLock::new();

/// The main thread, which the kernel gives the signal to, only waits for it. It is real-time, so that what is timed is
/// the signal's arrival and not the queue for a processor.
pub fn burst(line_mib: u64) -> io::Result<()> {
    let (mut signals, handler) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(signal_hook::consts::SIGTERM, handler)?;
    std::thread::spawn(move || grow_past(line_mib));
    go_first()?;
    signals.read_exact(&mut [0])?;
    let reaction_us = CROSSED.get().map_or(0, |(crossed, _)| crossed.elapsed().as_micros());
    log(&format!("reaction_us {reaction_us}"));
    std::process::exit(0)
}

/// Makes this thread real-time.
pub fn go_first() -> io::Result<()> {
    let first_in_line = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
    set_thread_priority_and_policy(thread_native_id(), ThreadPriority::Max, first_in_line).map_err(io::Error::other)
}

fn grow_past(line_mib: u64) -> io::Result<()> {
    /// It grows no further past the line than this, so that a slow guard is timed and not the kernel.
    const OVERSHOOT_MIB: usize = 150;
    let (meminfo, mut memory) = (File::open("/proc/meminfo")?, Vec::new());
    for _ in grow::paced(MIB_PER_S, u64::MAX / 2_000_000) {
        if CROSSED.get().is_none_or(|(_, held)| memory.len() < held + OVERSHOOT_MIB) {
            memory.push(grow::touched_mib());
        }
        if field(&text(&meminfo)?, "MemAvailable:") < (line_mib << 10) as i64 {
            CROSSED.get_or_init(|| (Instant::now(), memory.len()));
        }
    }
    Ok(())
}

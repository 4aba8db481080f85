//! Bursts that time their own end: from when `MemAvailable` falls below a line until SIGTERM arrives.

use std::fs::File;
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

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

pub fn burst(line_mib: u64) -> io::Result<()> {
    /// It grows no further past the line than this, so that a slow guard is timed and not the kernel.
    const OVERSHOOT_MIB: usize = 150;
    let stopped = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGTERM, stopped.clone())?;
    let (meminfo, mut memory, mut crossed) = (File::open("/proc/meminfo")?, Vec::new(), None);
    for _ in grow::paced(MIB_PER_S, u64::MAX / 2_000_000) {
        if stopped.load(Ordering::SeqCst) {
            break;
        }
        if crossed.is_none_or(|(_, held)| memory.len() < held + OVERSHOOT_MIB) {
            memory.push(grow::touched_mib());
        }
        if crossed.is_none() && field(&text(&meminfo)?, "MemAvailable:") < (line_mib << 10) as i64 {
            crossed = Some((unix_us(), memory.len()));
        }
    }
    log(&format!("reaction_us {}", crossed.map_or(0, |(crossed_us, _)| unix_us() - crossed_us)));
    std::process::exit(0)
}

//! What the lab's pods run. Each argument is a step; after the last one the process stays as it is.
//!
//! | Step | Does |
//! |---|---|
//! | `memory:RATE:MAX[:THREADS]` | Takes MiB of anonymous memory |
//! | `until:RATE:MIB` | The same, until `MemAvailable` is down to this |
//! | `disk`, `layer`, `cache`, `unlinked`, `log` `:RATE:MAX` | Writes MiB: to `/scratch`, to its own root, reading them back, to a deleted file, to stdout |
//! | `inodes`, `files`, `pids`, `threads` `:RATE:MAX` | Makes empty files, files of 40 KiB, processes, threads |
//! | `misses:RATE:MAX` | Looks for files that are not there |
//! | `sleep:SECONDS`, `free` | Waits; gives its memory back |
//! | `once` | Skips the rest after a restart |
//! | `term:ignore`, `term:succeed`, `term:linger:SECONDS` | What SIGTERM does from here on |
//! | `canary:MIB` | Holds memory, keeps reading its image, and logs each stall |
//! | `probe`, `bursts:COUNT:LINE_MIB`, `flood:PORT` | See [`probe`], [`stopwatch`] and [`flood`] |
//! | `dns:ADDRESS` | See [`dns`] |
//!
//! Rates are per second. Log lines begin with the Unix time in milliseconds.

mod dns;
mod flood;
mod grow;
mod probe;
mod stopwatch;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use signal_hook::consts::SIGTERM;
use signal_hook::flag;

fn unix_us() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()
}

fn log(event: &str) {
    println!("{} {event}", unix_us() / 1_000);
}

fn main() -> std::io::Result<()> {
    let (fails, succeeds) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicBool::new(false)));
    flag::register_conditional_shutdown(SIGTERM, 128 + SIGTERM, fails.clone())?;
    flag::register_conditional_shutdown(SIGTERM, 0, succeeds.clone())?;
    let mut memory = Vec::new();
    for step in std::env::args().skip(1) {
        let words: Vec<_> = step.split(':').collect();
        let number = |index: usize| words.get(index).and_then(|word| word.parse::<u64>().ok()).unwrap_or(1);
        match words[..] {
            ["sleep", _] => sleep(Duration::from_secs(number(1))),
            ["free"] => memory.clear(),
            ["once"] if File::create_new("/scratch/once").is_err() => break,
            ["once"] => {}
            ["term", how, ..] => {
                fails.store(false, Ordering::SeqCst);
                succeeds.store(how == "succeed", Ordering::SeqCst);
                if how == "linger" {
                    linger(number(2))?;
                }
            }
            ["canary", _] => canary(number(1))?,
            ["dns", server] => dns::run(server)?,
            ["probe"] => probe::run()?,
            ["flood", _] => flood::run(number(1) as u16),
            ["bursts", _, _] => {
                fails.store(false, Ordering::SeqCst);
                stopwatch::bursts(number(1), number(2))?;
            }
            ["burst", _] => {
                fails.store(false, Ordering::SeqCst);
                stopwatch::burst(number(1))?;
            }
            ["memory", ..] => memory.extend(grow::memory(number(1), number(2), number(3))),
            ["until", ..] => memory.extend(grow::until(number(1), number(2))),
            [kind, ..] => grow::other(kind, number(1), number(2))?,
            [] => {}
        }
    }
    loop {
        thread::park();
    }
}

/// A shutdown that takes a while, during which the process goes on as before.
fn linger(seconds: u64) -> std::io::Result<()> {
    let asked = Arc::new(AtomicBool::new(false));
    flag::register(SIGTERM, asked.clone())?;
    thread::spawn(move || {
        while !asked.load(Ordering::SeqCst) {
            sleep(Duration::from_millis(50));
        }
        sleep(Duration::from_secs(seconds));
        std::process::exit(0);
    });
    Ok(())
}

fn canary(mib: u64) -> std::io::Result<()> {
    const CHUNK: u64 = 64 << 10;
    let _presence = UnixDatagram::bind_addr(&probe::canary_address(mib)?);
    let _heap = grow::memory(1_000, mib, 1);
    let data = File::open("/data")?;
    let (size, mut chunk, mut last) = (data.metadata()?.len(), vec![0; CHUNK as usize], Instant::now());
    for step in 0.. {
        data.read_at(&mut chunk, step * CHUNK % size)?;
        sleep(Duration::from_millis(10));
        let took_ms = std::mem::replace(&mut last, Instant::now()).elapsed().as_millis();
        if took_ms > 100 {
            log(&format!("stall {took_ms}"));
        }
    }
    Ok(())
}

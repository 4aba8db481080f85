//! Taking a resource at a set rate.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

const MIB: usize = 1 << 20;

/// Yields `0..max`, each no sooner than its time.
pub fn paced(per_s: u64, max: u64) -> impl Iterator<Item = u64> {
    let began = Instant::now();
    (0..max).inspect(move |&n| {
        thread::sleep(Duration::from_micros(n * 1_000_000 / per_s.max(1)).saturating_sub(began.elapsed()))
    })
}

pub fn touched_mib() -> Vec<u8> {
    let mut block = vec![0; MIB];
    block.iter_mut().step_by(4096).for_each(|byte| *std::hint::black_box(byte) = 1);
    block
}

pub fn memory(per_s: u64, max: u64, threads: u64) -> Vec<Vec<u8>> {
    let share = move || paced(per_s / threads, max / threads).map(|_| touched_mib()).collect::<Vec<_>>();
    let others: Vec<_> = (1..threads).map(|_| thread::spawn(share)).collect();
    share().into_iter().chain(others.into_iter().filter_map(|other| other.join().ok()).flatten()).collect()
}

pub fn until(per_s: u64, available_mib: u64) -> Vec<Vec<u8>> {
    let available_kib = || fs::read_to_string("/proc/meminfo").ok()?.split_whitespace().nth(7)?.parse::<u64>().ok();
    paced(per_s, 1 << 20).take_while(|_| available_kib() > Some(available_mib << 10)).map(|_| touched_mib()).collect()
}

pub fn other(kind: &str, per_s: u64, max: u64) -> io::Result<()> {
    let mut block = vec![b'x'; MIB];
    block.iter_mut().step_by(8192).for_each(|byte| *byte = b'\n');
    let unlinked = if kind == "unlinked" { Some(File::create("/scratch/unlinked")?) } else { None };
    fs::remove_file("/scratch/unlinked").ok();
    // A restarted container adds to what it left.
    let run = super::unix_us();
    for n in paced(per_s, max) {
        let path = format!("{}/{kind}-{run}-{n}", if kind == "layer" { "" } else { "/scratch" });
        let result = match (kind, unlinked.as_ref()) {
            (_, Some(mut file)) => file.write_all(&block),
            ("disk" | "layer", _) => fs::write(path, &block),
            ("cache", _) => File::create_new(path).and_then(|mut file| {
                file.write_all(&block)?;
                file.sync_data()?;
                (0..3).try_for_each(|_| file.read_exact_at(&mut block, 0))
            }),
            ("log", _) => io::stdout().write_all(&block),
            ("misses", _) => fs::exists(format!("/scratch/{n:0200}")).map(drop),
            ("inodes", _) => File::create(path).map(drop),
            ("files", _) => fs::write(path, &block[..40 << 10]),
            ("pids", _) => Command::new("/hog").spawn().map(drop),
            ("threads", _) => {
                thread::Builder::new().stack_size(16 << 10).spawn(|| thread::sleep(Duration::MAX)).map(drop)
            }
            _ => return Err(io::Error::other(format!("no such step: {kind}"))),
        };
        if result.is_err() && n % per_s == 0 {
            super::log("refused");
        }
    }
    std::mem::forget(unlinked);
    Ok(())
}

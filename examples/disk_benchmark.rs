//! Times a disk survey beside `du` on the same files. `docs/performance.md` gives the method.
//!
//! `cargo run --release --example disk_benchmark -- [FILES]`

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use evictguard::model::Resource;
use evictguard::node::Root;
use evictguard::node::disk::{Filesystems, Places, Surveyor, Wanted};

const PODS: usize = 250;
const CULPRIT: &str = "pod-0";
const FILES_PER_DIRECTORY: usize = 100;
const ROUNDS: usize = 7;

fn main() -> Result<()> {
    let files = std::env::args().nth(1).map_or(Ok(1_000_000), |text| text.parse()).context("FILES is a number")?;
    let dir = tempfile::tempdir()?;
    let (root, places) = (Root::new(dir.path()), Places::default());
    let pods_dir = root.join(places.kubelet_root.join("pods"));
    populate(&pods_dir, files).with_context(|| format!("filling {}; TMPDIR picks another", dir.path().display()))?;
    rustix::fs::syncfs(fs::File::open(dir.path())?)?;

    let survey = |wanted, resource| {
        let filesystems = Filesystems::find(&root, &places);
        let pods = Surveyor::new(root.clone()).survey(&filesystems, &BTreeMap::new(), true, wanted).pods;
        let largest = pods.iter().max_by_key(|(_, usage)| usage.on_nodefs.of(resource)).map(|(pod, _)| &**pod);
        ensure!(largest == Some(CULPRIT), "the survey named {largest:?}");
        ensure!(pods.values().all(|usage| !usage.partial), "the survey was cut short");
        Ok(())
    };
    let du = |flags: &[&str]| {
        let status = Command::new("du").args(flags).arg(&pods_dir).stdout(Stdio::null()).status().context("du")?;
        ensure!(status.success(), "du failed; it must be GNU's");
        Ok(())
    };
    let contestants: [(&str, &dyn Fn() -> Result<()>); 4] = [
        ("survey, bytes", &|| survey(Wanted::Both, Resource::Disk)),
        ("du -s", &|| du(&["-s"])),
        ("survey, inodes", &|| survey(Wanted::InodesOnly, Resource::Inodes)),
        ("du -s --inodes", &|| du(&["-s", "--inodes"])),
    ];

    // They take turns, so that other load on the machine falls on all alike.
    let mut times = contestants.map(|_| (Vec::new(), Vec::new()));
    for _ in 0..ROUNDS {
        for ((_, run), (wall, cpu)) in contestants.iter().zip(&mut times) {
            let (cpu_before, started) = (cpu_ms()?, Instant::now());
            run()?;
            wall.push(started.elapsed().as_millis());
            cpu.push(u128::from(cpu_ms()? - cpu_before));
        }
    }
    println!("{files} files in {PODS} pods, median of {ROUNDS}\n{:16}{:>9}{:>9}", "", "wall ms", "CPU ms");
    for ((name, _), (wall, cpu)) in contestants.iter().zip(times) {
        println!("{name:16}{:9}{:9}", median(wall), median(cpu));
    }
    Ok(())
}

/// The culprit has a tenth of the files, all in one directory. Only one file of each pod holds data.
fn populate(pods_dir: &Path, files: usize) -> std::io::Result<()> {
    let volume = |pod: usize| pods_dir.join(format!("pod-{pod}/volumes/kubernetes.io~empty-dir/data"));
    for pod in 0..PODS {
        fs::create_dir_all(volume(pod))?;
        fs::write(volume(pod).join("data"), vec![1; if pod == 0 { 1 << 20 } else { 1 << 10 }])?;
    }
    for file in PODS..files {
        let group = file / FILES_PER_DIRECTORY;
        let dir = if file < files / 10 { volume(0) } else { volume(1 + group % (PODS - 1)).join(group.to_string()) };
        if file.is_multiple_of(FILES_PER_DIRECTORY) || file == files / 10 || file == PODS {
            fs::create_dir_all(&dir)?;
        }
        fs::File::create(dir.join(format!("file-{file}")))?;
    }
    Ok(())
}

/// User and system time of this process and its finished children.
fn cpu_ms() -> Result<u64> {
    let stat = procfs::process::Process::myself()?.stat()?;
    Ok((stat.utime + stat.stime + u64::try_from(stat.cutime + stat.cstime)?) * 1_000 / procfs::ticks_per_second())
}

fn median(mut times: Vec<u128>) -> u128 {
    times.sort_unstable();
    times[times.len() / 2]
}

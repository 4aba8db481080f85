//! Prints the node's signals every 50 ms, read independently of the guard: Unix ms, kubelet's `memory.available` and
//! `MemAvailable` in MiB, the lowest percentages of free bytes and inodes on any filesystem, tasks left, and 1 if
//! the CNI is running.

use std::fs::{self, File};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use rustix::mm::{MlockAllFlags, mlockall};

const CNI_MIB: u64 = 60;

pub fn text(file: &File) -> io::Result<String> {
    let mut bytes = [0; 8192];
    let length = file.read_at(&mut bytes, 0)?;
    Ok(format!("\n{}", String::from_utf8_lossy(&bytes[..length])))
}

pub fn field(text: &str, key: &str) -> i64 {
    text.split_once(key).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

/// What a canary of this size is bound to while it runs.
pub fn canary_address(mib: u64) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("canary-{mib}"))
}

pub fn run() -> io::Result<()> {
    mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE)?;
    let (meminfo, loadavg) = (File::open("/proc/meminfo")?, File::open("/proc/loadavg")?);
    let stat = File::open("/sys/fs/cgroup/memory.stat").or_else(|_| File::open("/sys/fs/cgroup/memory/memory.stat"))?;
    let task_limit = field(&format!("={}", fs::read_to_string("/proc/sys/kernel/threads-max")?), "=");
    let (caller, cni) = (UnixDatagram::unbound()?, canary_address(CNI_MIB)?);
    loop {
        let (meminfo, stat) = (text(&meminfo)?, text(&stat)?);
        let keys = if stat.contains("total_rss") {
            ["\ntotal_rss ", "\ntotal_cache ", "\ntotal_inactive_file "]
        } else {
            ["\nanon ", "\nfile ", "\ninactive_file "]
        };
        let [anon, file, inactive] = keys.map(|key| field(&stat, key));
        let kubelets = (field(&meminfo, "MemTotal:") >> 10) - ((anon + file - inactive) >> 20);
        let (mut bytes, mut inodes) = (100_f64, 100_f64);
        for path in ["/var/lib/kubelet", "/var/lib/containerd"] {
            let filesystem = rustix::fs::statvfs(path)?;
            bytes = bytes.min(100.0 * filesystem.f_bavail as f64 / filesystem.f_blocks as f64);
            inodes = inodes.min(100.0 * filesystem.f_ffree as f64 / filesystem.f_files as f64);
        }
        let (real, tasks) = (field(&meminfo, "MemAvailable:") >> 10, task_limit - field(&text(&loadavg)?, "/"));
        let has_cni = u8::from(caller.connect_addr(&cni).is_ok());
        super::log(&format!("{kubelets} {real} {bytes:.2} {inodes:.2} {tasks} {has_cni}"));
        std::thread::sleep(Duration::from_millis(50));
    }
}

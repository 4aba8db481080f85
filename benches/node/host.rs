//! A node made of files: `/proc`, a cgroup for each pod and container, and some files in each pod.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const TOTAL_MIB: i64 = 1 << 20;
const FILES_PER_POD: usize = 40;
/// As many as the kernel's own `memory.stat` has beside those that are read.
const OTHER_COUNTERS: usize = 45;

pub struct Host(pub PathBuf);

impl Host {
    pub fn create(root: &Path, pod_uids: &[String]) -> Self {
        let host = Self(root.to_owned());
        host.write("sys/fs/cgroup/cgroup.controllers", "memory pids");
        host.write("proc/loadavg", "0.1 0.2 0.3 2/400 999");
        host.write("proc/sys/kernel/pid_max", "4194304");
        host.set_available(TOTAL_MIB / 2);
        ["", "kubepods"].into_iter().for_each(|cgroup| host.cgroup(cgroup, TOTAL_MIB / 2));
        for (uid, index) in pod_uids.iter().zip(0..) {
            let pod = format!("kubepods/burstable/pod{uid}");
            host.cgroup(&pod, 20 + index * 37 % 300);
            (0..3).for_each(|container| {
                drop(host.write(&format!("sys/fs/cgroup/{pod}/{container:064}/cgroup.procs"), ""))
            });
            for file in 0..FILES_PER_POD {
                host.write(&format!("var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~empty-dir/data/{file}"), "");
            }
        }
        host
    }

    pub fn set_available(&self, mib: i64) {
        self.write("proc/meminfo", &format!("MemTotal: {} kB\nMemAvailable: {:12} kB\n", TOTAL_MIB << 10, mib << 10));
    }

    fn cgroup(&self, path: &str, mib: i64) {
        let others: String = (0..OTHER_COUNTERS).map(|counter| format!("counter_{counter} 123456\n")).collect();
        let stat = format!("anon {}\nfile 0\n{others}inactive_file 0\nactive_file 0\n", mib << 20);
        let usage = (mib << 20).to_string();
        let files = [("memory.stat", &*stat), ("memory.current", &usage), ("memory.max", "max")];
        for (name, text) in files.into_iter().chain([("pids.current", "12"), ("pids.max", "max")]) {
            self.write(&format!("sys/fs/cgroup/{path}/{name}"), text);
        }
    }

    /// In place, since the guard keeps the kernel's files open.
    pub fn write(&self, name: &str, text: &str) -> String {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file = fs::File::options().write(true).create(true).truncate(false).open(&path).unwrap();
        file.write_all_at(text.as_bytes(), 0).unwrap();
        path.display().to_string()
    }
}

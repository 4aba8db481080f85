//! The real binary without privileges, on a node made of temporary files.

// Each test binary uses its own part of this.
#![allow(dead_code)]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::Value;

pub const NOBODY: u32 = 65_534;
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const RUN: &str = "run --mode report --listen 127.0.0.1:0 --config config.yaml --node worker --log-format json";
pub const TOTAL_MIB: i64 = 4_096;

pub struct Node {
    directory: tempfile::TempDir,
    /// Run by its descriptor, since the user that root's tests drop to may not be able to reach the build directory.
    binary: File,
    pub user: Option<u32>,
}

impl Node {
    /// Its signals are this machine's. No process or cgroup of this machine is in sight, so no real kubelet is found.
    pub fn real() -> Self {
        let node = Self::empty();
        for name in ["meminfo", "loadavg", "sys"] {
            symlink(format!("/proc/{name}"), node.path("host/proc").join(name)).unwrap();
        }
        node
    }

    pub fn empty() -> Self {
        let binary = File::open(crate::program::path()).unwrap();
        let node =
            Self { directory: tempfile::tempdir().unwrap(), binary, user: geteuid().is_root().then_some(NOBODY) };
        for name in ["", "state", "recordings", "host", "host/proc"] {
            fs::create_dir_all(node.path(name)).unwrap();
            chown(node.path(name), node.user, node.user).unwrap();
        }
        node.configure("");
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// In place, since the guard keeps the kernel's files open. Padding covers what was there.
    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let file = File::options().write(true).create(true).truncate(false).open(self.path(name)).unwrap();
        file.set_permissions(fs::Permissions::from_mode(0o644)).unwrap();
        let width = file.metadata().unwrap().len() as usize;
        file.write_all_at(format!("{text:\n<width$}").as_bytes(), 0).unwrap();
    }

    pub fn configure(&self, more: &str) {
        self.write("config.yaml", &format!("recorder: {{directory: {:?}}}\n{more}\n", self.path("recordings")));
    }

    pub fn command(&self, arguments: &str) -> Command {
        let by_descriptor = format!("/proc/self/fd/{}", self.binary.as_raw_fd());
        let mut command = Command::new(crate::program::stand_in().unwrap_or(by_descriptor.into()));
        command.args(arguments.split_whitespace()).current_dir(&self.directory).stdin(Stdio::null()).env_clear();
        let places = [
            ("HOME", "none"),
            ("KUBECONFIG", "none"),
            ("EVICTGUARD_HOST_ROOT", "host"),
            ("EVICTGUARD_STATE_DIR", "state"),
        ];
        command.envs(places.map(|(variable, name)| (variable, self.path(name))));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Runs a command that must end with this code and say this.
    #[track_caller]
    pub fn expect(&self, arguments: &str, code: i32, says: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && said.contains(says), "{arguments}: {}: {said}", output.status);
        said
    }

    pub fn json(&self, arguments: &str, code: i32) -> Value {
        serde_json::from_str(&self.expect(&format!("{arguments} -o json"), code, "")).unwrap()
    }

    /// For a command that may also say something on standard error.
    pub fn json_of_stdout(&self, arguments: &str) -> Value {
        serde_json::from_slice(&self.command(&format!("{arguments} -o json")).output().unwrap().stdout).unwrap()
    }

    pub fn start(&self, arguments: &str) -> Guard {
        let log = tempfile::NamedTempFile::new().unwrap();
        let child = self.command(&format!("{RUN} {arguments}")).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut guard = Guard { child, log, address: String::new() };
        guard.address = served_address(&guard.logged("serving /metrics"));
        guard
    }
}

pub struct Guard {
    pub child: Child,
    pub log: tempfile::NamedTempFile,
    pub address: String,
}

pub fn served_address(line: &Value) -> String {
    line["message"].as_str().unwrap().rsplit(' ').next().unwrap().to_owned()
}

impl Guard {
    pub fn lines(&self) -> Vec<Value> {
        fs::read_to_string(&self.log).unwrap().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    #[track_caller]
    pub fn eventually<T>(&self, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
        let began = Instant::now();
        loop {
            if let Some(found) = look() {
                return found;
            }
            assert!(began.elapsed() < PATIENCE, "never saw {what}:\n{}", fs::read_to_string(&self.log).unwrap());
            sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    pub fn logged(&self, text: &str) -> Value {
        self.eventually(text, || self.lines().into_iter().find(|line| line.to_string().contains(text)))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: guard\r\nConnection: close\r\n\r\n").as_bytes())
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    pub fn metric(&self, series: &str) -> Option<f64> {
        let prefix = format!("evictguard_{series} ");
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    #[track_caller]
    pub fn shows(&self, series: &str, value: f64) {
        self.eventually(&format!("{series} {value}"), || self.metric(series).filter(|&shown| shown == value));
    }

    /// It has the lock, and has looked for everything once.
    #[track_caller]
    pub fn settled(self) -> Self {
        self.shows("problem{problem=\"api\"}", 1.0);
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let began = Instant::now();
        while self.child.try_wait().unwrap().is_none() && began.elapsed() < PATIENCE {
            sleep(Duration::from_millis(20));
        }
        assert_eq!(self.child.try_wait().unwrap().and_then(|status| status.code()), Some(0), "{:#?}", self.lines());
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Sets each pod's memory, and `MemAvailable` to what they leave.
pub fn set_memory(node: &Node, pods_mib: [(&str, i64); 3]) {
    let used_mib = pods_mib.iter().map(|(_, mib)| mib).sum();
    let pods = pods_mib.map(|(name, mib)| (format!("kubepods/pod{name}"), mib));
    for (cgroup, mib) in pods.into_iter().chain([("kubepods".into(), used_mib), (String::new(), used_mib)]) {
        let stat = format!("anon {}\nfile 0\ninactive_file 0\nactive_file 0\n", mib << 20);
        node.write(&format!("host/sys/fs/cgroup/{cgroup}/memory.stat"), &stat);
        node.write(&format!("host/sys/fs/cgroup/{cgroup}/memory.current"), &(mib << 20).to_string());
    }
    let meminfo = format!("MemTotal: {} kB\nMemAvailable: {} kB\n", TOTAL_MIB << 10, (TOTAL_MIB - used_mib) << 10);
    node.write("host/proc/meminfo", &meminfo);
}

/// A node of 4 GiB with a floor of 500 MiB, for [`set_memory`].
pub fn small_node() -> Node {
    let node = Node::empty();
    node.configure("floors: {memory: 500Mi}");
    node.write("host/sys/fs/cgroup/cgroup.controllers", "memory pids");
    node.write("host/proc/loadavg", "0.1 0.2 0.3 2/400 999");
    node.write("host/proc/sys/kernel/pid_max", "32768");
    node
}

//! Picks out the processes that may be the node's kubelet. Nothing read here needs `CAP_SYS_PTRACE`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::node::Root;

/// The process that kubelet runs in.
#[derive(Clone, PartialEq)]
pub struct Process {
    pub pid: i32,
    /// Clock ticks after boot. It tells this process from a later one with the same PID.
    started_ticks: u64,
    pub(super) parent_pid: i32,
    pub(super) program: Program,
    pub(super) words: Vec<String>,
    pub(super) cgroups: String,
}

/// A command line can hold a token.
impl std::fmt::Debug for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} with PID {}", self.program, self.pid)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Program {
    Kubelet,
    K3s,
    /// MicroK8s runs every component in this one process.
    Kubelite,
}

impl Process {
    pub(super) fn is_running(&self, root: &Root) -> bool {
        stat(root, self.pid).is_some_and(|stat| stat.started_ticks == self.started_ticks)
    }

    pub(super) fn started(&self, root: &Root) -> Option<SystemTime> {
        let stat = std::fs::read_to_string(root.join("/proc/stat")).ok()?;
        let boot_s: u64 = stat.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
        let started_s = boot_s.checked_add(self.started_ticks / rustix::param::clock_ticks_per_second())?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(started_s))
    }
}

pub(super) fn path(root: &Root, pid: i32, file: &str) -> PathBuf {
    root.join(format!("/proc/{pid}/{file}"))
}

pub fn pids(root: &Root) -> impl Iterator<Item = i32> + use<> {
    let entries = std::fs::read_dir(root.join("/proc")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Oldest first.
pub(super) fn candidates(root: &Root) -> Vec<Process> {
    let mut found: Vec<_> = pids(root).filter_map(|pid| candidate(root, pid)).collect();
    found.sort_by_key(|process| (process.started_ticks, process.pid));
    found
}

/// The command line is read last: reading a tenant's can block for as long as that process is stuck.
fn candidate(root: &Root, pid: i32) -> Option<Process> {
    let stat = stat(root, pid)?;
    if !["kubelet", "kubelite", "k3s"].iter().any(|name| stat.name.contains(name)) {
        return None;
    }
    let cgroups = read(root, pid, "cgroup")?;
    if !is_hosts_root(&read(root, pid, "status")?) || is_in_pod(root, &cgroups) {
        return None;
    }
    let words = words(root, pid);
    let program = program(&words)?;
    let process =
        Process { pid, started_ticks: stat.started_ticks, parent_pid: stat.parent_pid, program, words, cgroups };
    // The PID may have passed to another process between the reads.
    process.is_running(root).then_some(process)
}

struct Stat {
    name: String,
    parent_pid: i32,
    started_ticks: u64,
}

/// Absent for a process that has ended. The `procfs` crate would panic on a line that stops after the name.
fn stat(root: &Root, pid: i32) -> Option<Stat> {
    // In one read, since this is repeated for as long as kubelet runs.
    let mut line = [0; 2_048];
    let length = File::open(path(root, pid, "stat")).and_then(|mut file| file.read(&mut line)).ok()?;
    let line = String::from_utf8_lossy(&line[..length]);
    // The name can hold anything, brackets included.
    let (name, rest) = line.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_ascii_whitespace();
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    let (parent_pid, started_ticks) = (fields.next()?.parse().ok()?, fields.nth(17)?.parse().ok()?);
    Some(Stat { name: name.to_owned(), parent_pid, started_ticks })
}

pub fn read(root: &Root, pid: i32, file: &str) -> Option<String> {
    std::fs::read(path(root, pid, file)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

pub fn words(root: &Root, pid: i32) -> Vec<String> {
    let line = read(root, pid, "cmdline").unwrap_or_default();
    // A process that rewrites its title, as k3s does, leaves one string and padding.
    let line = line.trim_end_matches('\0');
    if line.contains('\0') {
        line.split('\0').map(str::to_owned).collect()
    } else {
        line.split_whitespace().map(str::to_owned).collect()
    }
}

fn program(words: &[String]) -> Option<Program> {
    let (program, arguments) = words.split_first()?;
    if arguments.iter().any(|word| matches!(word.split('=').next(), Some("--version" | "--help" | "-h"))) {
        return None;
    }
    match program.rsplit('/').next()? {
        "kubelet" => Some(Program::Kubelet),
        "kubelite" => Some(Program::Kubelite),
        name if name.contains("k3s") && arguments.first().is_some_and(|word| is_k3s_role(word)) => Some(Program::K3s),
        _ => None,
    }
}

pub(super) fn is_k3s_role(word: &str) -> bool {
    matches!(word, "server" | "agent")
}

/// Root by every id, in the node's own PID namespace. A nested kind or k3s node has a namespace of its own.
fn is_hosts_root(status: &str) -> bool {
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::split_whitespace);
    field("Uid:").is_some_and(|mut ids| ids.all(|id| id == "0")) && field("NSpid:").is_none_or(|pids| pids.count() == 1)
}

/// Catches pods with `hostPID`. What the path shares with that of init is left out, since the node may itself be a pod.
pub fn is_in_pod(root: &Root, cgroups: &str) -> bool {
    let init_cgroups = read(root, 1, "cgroup").unwrap_or_default();
    cgroups.lines().any(|line| {
        let hierarchy = line.split(':').next();
        let init = init_cgroups.lines().find(|line| line.split(':').next() == hierarchy).unwrap_or_default();
        let shared = line.split('/').zip(init.split('/')).take_while(|(own, inits)| own == inits).count();
        // Seen from the guard's own cgroup namespace, a neighbour's path is just `/../../pod<UID>/…`.
        let is_uid = |uid: &str| uid.len() >= 32 && uid.bytes().all(|c| c.is_ascii_hexdigit() || c == b'-');
        line.split('/')
            .skip(shared)
            .any(|name| name.contains("kubepods") || name.strip_prefix("pod").is_some_and(is_uid))
    })
}

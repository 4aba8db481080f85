//! Plain files stand in for the kernel's, and the only processes signalled are the tests' own children.

mod hold;
mod reserve;
mod undoing;

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::mpsc;

use super::hold::Holds;
use super::shield::Shields;
use super::slow_write::SlowWrite;
use super::*;
use crate::model::{HoldKind, Stop};
use crate::node::clock;
use crate::store::StateDir;
use crate::store::journal::{self, Change};

const HIGH: &str = "pod/memory.high";
const FREEZE: &str = "pod/cri-containerd-work.scope/cgroup.freeze";
const PROCS: &str = "pod/cri-containerd-work.scope/cgroup.procs";

struct Node {
    directory: tempfile::TempDir,
    target: Target,
}

impl Node {
    fn new(workload_pid: u32, sandbox_pid: u32) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let cgroup = directory.path().join("pod");
        let pod = Arc::new(Pod { id: "a".into(), container_ids: vec!["work".into()], ..Pod::default() });
        let root = Root::new(directory.path());
        let target =
            Target { root, pod, memory_cgroup: cgroup.clone(), pids_cgroup: cgroup, linked_containers: Arc::default() };
        let node = Self { directory, target };
        for (file, text) in
            [("memory.high", "max"), ("memory.current", "1048576"), ("pids.max", "4096"), ("pids.current", "70")]
        {
            node.write(&format!("pod/{file}"), text);
        }
        for (container, pid, score) in [("work", workload_pid, "1000"), ("sandbox", sandbox_pid, "-998")] {
            node.write(&format!("pod/cri-containerd-{container}.scope/cgroup.freeze"), "0");
            node.write(&format!("pod/cri-containerd-{container}.scope/cgroup.procs"), &pid.to_string());
            node.write(&format!("proc/{pid}/oom_score_adj"), score);
        }
        node
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.directory.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.directory.path().join(file)).unwrap().trim().to_owned()
    }

    /// Runs `work` while a directory is in the file's place, which not even root can write to.
    fn while_unwritable<T>(&self, file: &str, work: impl FnOnce() -> T) -> T {
        let (path, text) = (self.directory.path().join(file), self.read(file));
        fs::remove_file(&path).and_then(|()| fs::create_dir(&path)).unwrap();
        let result = work();
        fs::remove_dir(&path).and_then(|()| fs::write(&path, text)).unwrap();
        result
    }

    fn set_pending(&self, pid: u32, thread_mask: u64, shared_mask: u64) {
        self.write(&format!("proc/{pid}/status"), "");
        let masks = format!("SigQ:\t1/9\nSigPnd:\t{thread_mask:016x}\nShdPnd:\t{shared_mask:016x}\nSigBlk:\tffff\n");
        let status = [b"Name:\t\xff\n", masks.as_bytes()].concat();
        fs::write(self.directory.path().join(format!("proc/{pid}/status")), status).unwrap();
    }

    fn state(&self) -> StateDir {
        StateDir::new(self.directory.path().into())
    }

    /// As a guard starts them. The test plays the worker.
    fn holds(&self) -> (Holds, mpsc::Receiver<Arc<SlowWrite>>) {
        let (worker, writes) = mpsc::channel();
        let mut holds = Holds::new(self.target.root.clone(), self.state().join(undo::HOLDS), worker);
        holds.prepare().unwrap();
        (holds, writes)
    }

    fn shields(&self) -> Shields {
        let mut shields = Shields::new(self.target.root.clone(), self.state().join(undo::SHIELDS));
        shields.prepare().unwrap();
        shields
    }

    fn renew(&self, holds: &mut Holds, later_ms: i64) {
        holds.renew(clock::monotonic_ms() + later_ms, |_| Some(self.target.clone()));
    }

    fn journaled(&self, name: &str) -> Vec<Change> {
        journal::read(&self.state().join(name)).unwrap().0
    }

    fn undo(&self) -> undo::Undone {
        undo::undo(&self.target.root, &self.state())
    }

    fn brakes(&self) -> [String; 4] {
        [
            "memory.high",
            "pids.max",
            "cri-containerd-work.scope/cgroup.freeze",
            "cri-containerd-sandbox.scope/cgroup.freeze",
        ]
        .map(|file| self.read(&format!("pod/{file}")))
    }

    fn hold_everything(&self) -> Holds {
        let (mut holds, _) = self.holds();
        HoldKind::ALL.iter().for_each(|&kind| holds.hold(&self.target, kind, None).unwrap());
        assert_eq!(self.brakes(), ["5242880", "70", "1", "0"]);
        holds
    }
}

#[test]
fn a_signal_reaches_the_workload_and_never_the_sandbox() {
    let [mut workload, mut sandbox] = [(); 2].map(|()| Command::new("sleep").arg("60").spawn().unwrap());
    let mut node = Node::new(workload.id(), sandbox.id());
    signal::send(&node.target, Stop::Kill).unwrap();
    assert_eq!(workload.wait().unwrap().signal(), Some(9));
    node.target.pod = Arc::default();
    assert!(signal::send(&node.target, Stop::Kill).is_err(), "no container is known to be a workload");
    assert!(sandbox.try_wait().unwrap().is_none());
    sandbox.kill().unwrap();
    sandbox.wait().unwrap();
}

#[test]
fn any_stop_signal_counts_as_pending_but_not_timers_or_children() {
    use rustix::process::Signal;
    let node = Node::new(10, 11);
    let bit = |signal: Signal| 1 << (signal.as_raw() - 1);
    node.set_pending(11, 0, bit(Signal::TERM));
    assert!(!signal::is_pending(&node.target), "the sandbox's do not count");
    let stops = [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP, Signal::WINCH, Signal::USR1, Signal::POWER];
    let rtmin_plus_3 = 1 << 36;
    let others = [Signal::ALARM, Signal::VTALARM, Signal::PROF, Signal::CHILD, Signal::URG, Signal::IO, Signal::PIPE];
    let routine = others.map(bit).iter().sum();
    for stop in stops.map(bit).into_iter().chain([rtmin_plus_3]) {
        for (thread_mask, shared_mask, is_pending) in
            [(stop, routine, true), (0, stop, true), (routine, routine, false)]
        {
            node.set_pending(10, thread_mask, shared_mask);
            assert_eq!(signal::is_pending(&node.target), is_pending, "{thread_mask:x} {shared_mask:x}");
        }
    }
}

#[test]
fn init_is_found_among_thousands_of_processes_and_in_a_cgroup_of_its_own() {
    let node = Node::new(10, 11);
    node.write(PROCS, &(100_000..105_000).map(|pid| format!("{pid}\n")).collect::<String>());
    node.write("pod/cri-containerd-work.scope/init.scope/cgroup.procs", "10\n");
    node.set_pending(10, 0, 1 << 36);
    assert!(signal::is_pending(&node.target));
    assert_eq!(members::oldest(&node.target.workloads()[0]), [100_000, 100_001, 100_002, 100_003, 10]);
}

#[test]
fn a_pod_has_exited_only_if_it_is_being_deleted_and_its_known_containers_have_gone() {
    let node = Node::new(1, 2);
    let has_exited = |ids: &[&str], deleted_by_unix_ms| {
        let pod =
            Pod { container_ids: ids.iter().map(|&id| id.into()).collect(), deleted_by_unix_ms, ..Pod::default() };
        Target { pod: Arc::new(pod), ..node.target.clone() }.has_exited()
    };
    assert!(has_exited(&["exited"], Some(0)));
    assert!(!has_exited(&["exited"], None) && !has_exited(&["work"], Some(0)) && !has_exited(&[], Some(0)));
}

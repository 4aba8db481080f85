//! Plain files stand in for the kernel's, and the only processes signalled are the tests' own children.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use super::hold::Holds;
use super::shield::Shields;
use super::*;
use crate::model::{Resource, Stop};
use crate::node::Root;
use crate::store::StateDir;
use crate::store::journal::Journal;

struct Node {
    directory: tempfile::TempDir,
    target: Target,
}

impl Node {
    fn new(workload_pid: u32, sandbox_pid: u32) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let cgroup = directory.path().join("pod");
        let pod = Arc::new(Pod { id: "a".into(), container_ids: vec!["work".into()], ..Pod::default() });
        let target =
            Target { pod, memory_cgroup: cgroup.clone(), pids_cgroup: cgroup, linked_containers: Arc::default() };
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

    fn parts(&self, journal: &str) -> (Root, Journal) {
        (Root::new(self.directory.path()), Journal::create(&self.directory.path().join(journal)).unwrap())
    }

    fn undo(&self) -> undo::Undone {
        undo::undo(&Root::new(self.directory.path()), &StateDir::new(self.directory.path().into()))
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
        let (root, journal) = self.parts(undo::HOLDS);
        let mut holds = Holds::new(root, journal);
        for resource in [Resource::Memory, Resource::Pids, Resource::Disk] {
            holds.hold(&self.target, resource).unwrap();
        }
        assert_eq!(self.brakes(), ["5242880", "70", "1", "0"]);
        holds
    }
}

#[test]
fn a_hold_is_renewed_when_it_is_reset_and_released_to_the_original() {
    let node = Node::new(10, 11);
    let mut holds = node.hold_everything();
    node.write("pod/memory.high", "max");
    holds.hold(&node.target, Resource::Memory).unwrap();
    assert_eq!(node.read("pod/memory.high"), "5242880");
    holds.held().iter().for_each(|(pod, resource)| holds.release(pod, *resource));
    assert_eq!(node.brakes(), ["max", "4096", "0", "0"]);
    assert!(node.undo().restored.is_empty());
}

#[test]
fn what_a_dead_guard_left_is_undone_children_included() {
    let node = Node::new(10, 11);
    drop(node.hold_everything());
    let (root, journal) = node.parts(undo::SHIELDS);
    assert!(Shields::new(root, journal).set(std::slice::from_ref(&node.target)).unwrap());
    assert_eq!(node.read("proc/10/oom_score_adj"), "-997");
    node.write("pod/cri-containerd-work.scope/cgroup.procs", "10\n12\n");
    node.write("proc/12/oom_score_adj", "-997");

    let undone = node.undo();
    assert_eq!((undone.restored.len(), undone.failed.len()), (4, 0));
    assert_eq!(node.brakes(), ["max", "4096", "0", "0"]);
    assert_eq!([10, 11, 12].map(|pid| node.read(&format!("proc/{pid}/oom_score_adj"))), ["1000", "-998", "1000"]);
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

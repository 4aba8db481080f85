use super::*;
use crate::model::{MemoryUsage, PodRef, Readings, Requests};

#[derive(Default)]
struct Node {
    pods: Vec<Arc<Pod>>,
    census: Census,
    files: std::collections::BTreeMap<crate::model::PodId, DiskUsage>,
}

impl Node {
    /// A pod that asks for and uses the same amount of everything. Its files are all in its writable layers.
    fn with(mut self, name: &str, priority: i32, request: i64, usage: Option<i64>) -> Self {
        self.pods.push(Arc::new(Pod {
            id: name.into(),
            api: PodRef { name: name.into(), ..PodRef::default() },
            priority,
            kubelet_requests: Requests { memory_bytes: request, disk_bytes: request },
            kubelet_exempt: priority >= 2_000_000_000,
            ..Pod::default()
        }));
        if let Some(usage) = usage {
            let memory = Some(MemoryUsage { working_set: usage, ..MemoryUsage::default() });
            let cgroup = CgroupUsage { memory, tasks: Some(1_000 - usage), processes: Some(usage), task_limit: None };
            self.census.insert(name.into(), cgroup);
            self.files.insert(name.into(), DiskUsage { layers: space(usage), ..DiskUsage::default() });
        }
        self
    }

    fn entries(&self, signal: Signal, layout: DiskLayout, minor: u32) -> Vec<Entry> {
        let survey =
            Survey { started_ms: 0, finished_ms: 0, layout, readings: Readings::new(), pods: self.files.clone() };
        order(signal, layout, KubeletVersion(minor), &self.pods, &self.census, Some(&survey))
    }

    fn names(&self, signal: Signal, minor: u32) -> String {
        let entries = self.entries(signal, DiskLayout::Single, minor);
        entries.iter().map(|entry| entry.pod.api.name.as_str()).collect::<Vec<_>>().join(" ")
    }
}

fn space(amount: i64) -> Space {
    Space { bytes: amount, inodes: amount }
}

#[test]
fn memory_and_disk_rank_by_standing_then_priority_then_excess() {
    let node = Node::default()
        .with("at-request", -5, 100, Some(100))
        .with("far-within", -5, 500, Some(100))
        .with("critical", 2_000_001_000, 0, Some(900))
        .with("important", 1_000, 10, Some(800))
        .with("little-over", 0, 400, Some(410))
        .with("far-over", 0, 10, Some(200))
        .with("pending", 5_000, 10, None);
    for signal in [Signal::Memory, Signal::AllocatableMemory, Signal::RealMemory, Signal::NodefsBytes] {
        assert_eq!(node.names(signal, 34), "pending far-over little-over important critical at-request far-within");
    }
}

#[test]
fn a_request_in_bytes_moves_a_pod_back_in_the_inode_queue_but_does_not_excuse_it() {
    let node = Node::default().with("many", 0, 1 << 30, Some(900)).with("few", 0, 0, Some(3)).with(
        "important",
        9,
        0,
        Some(950),
    );
    assert_eq!(node.names(Signal::NodefsInodes, 34), "few many important");
    assert_eq!(node.entries(Signal::NodefsInodes, DiskLayout::Single, 34)[1].request, 0);
}

#[test]
fn pids_rank_by_priority_then_processes_and_not_threads() {
    let node = Node::default()
        .with("a-few", 0, 0, Some(2))
        .with("b-many", 0, 0, Some(50))
        .with("c-pending", 0, 0, None)
        .with("d-pending", 7, 0, None);
    assert_eq!(node.names(Signal::Pids, 31), "c-pending b-many a-few d-pending");
    assert_eq!(node.names(Signal::RealPids, 31), "c-pending b-many a-few d-pending");
    assert_eq!(node.names(Signal::Pids, 30), "c-pending a-few b-many d-pending");
}

#[test]
fn each_layout_charges_the_files_on_that_filesystem() {
    use DiskLayout::{Single, SplitDisk, SplitImage};
    let mut node = Node::default().with("pod", 0, 0, Some(1));
    node.files.insert(
        "pod".into(),
        DiskUsage { layers: space(1), logs: space(2), volumes: space(4), ..DiskUsage::default() },
    );
    let charged = |layout, minor| {
        let signals = [Signal::NodefsBytes, Signal::ImagefsInodes, Signal::ContainerfsBytes];
        signals.map(|signal| node.entries(signal, layout, minor)[0].usage.unwrap())
    };
    assert_eq!([Single, SplitDisk, SplitImage].map(|layout| charged(layout, 34)), [[7, 7, 7], [6, 1, 1], [7, 0, 7]]);
    assert_eq!(charged(SplitImage, 30), [6, 1, 1]);
}

#[test]
fn a_pod_in_which_nothing_runs_goes_first_whatever_it_holds() {
    let mut node = Node::default().with("busy", 0, 0, Some(500)).with("stopped", 9, 100, Some(5));
    node.census.get_mut("stopped").unwrap().tasks = Some(0);
    assert_eq!(node.names(Signal::NodefsBytes, 34), "stopped busy");
}

#[test]
fn a_reading_that_the_guard_lacks_does_not_put_a_running_pod_first() {
    let mut node = Node::default().with("busy", 9, 0, Some(500)).with("unread", 0, 0, Some(5));
    node.census.get_mut("unread").unwrap().memory = None;
    let entries = node.entries(Signal::Memory, DiskLayout::Single, 34);
    assert_eq!(entries.iter().map(|entry| entry.usage).collect::<Vec<_>>(), [Some(500), None]);
}

#[test]
fn ties_are_broken_by_name() {
    let node =
        Node::default().with("b", 0, 0, Some(5)).with("a", 0, 0, Some(5)).with("d", 0, 1, None).with("c", 0, 9, None);
    assert_eq!(node.names(Signal::Memory, 34), "c d a b");
}

#[test]
fn processes_that_cannot_be_seen_do_not_make_a_pod_look_stopped() {
    let mut node = Node::default().with("hidden", 0, 100, Some(5)).with("over", 0, 0, Some(500));
    node.census.get_mut("hidden").unwrap().processes = Some(0);
    assert_eq!([Signal::Memory, Signal::Pids].map(|signal| node.names(signal, 34)), ["over hidden", "hidden over"]);
}

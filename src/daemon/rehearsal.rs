//! Runs the acting path on a made-up node. Memory is locked as it is first touched, and a starved node is the wrong
//! time to read the code for it from disk.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use crate::act::hold::Holds;
use crate::act::{Target, signal};
use crate::config::Config;
use crate::model::{CgroupUsage, Command, MemoryUsage, Mode, News, Pod, Reading, Resource, Signal, Snapshot, Stop};
use crate::policy::State;

/// The commands that a burst calls for, with an API server that never answers. None is carried out.
pub fn decide() -> Vec<Command> {
    const CAPACITY: i64 = 4 << 30;
    let config = Config { mode: Mode::Enforce, ..Config::default() };
    let pod = Arc::new(Pod { id: "rehearsal".into(), restarts: true, ..Pod::default() });
    let mut state = State::default();
    let steps = (0..200).chain([0]).zip(0..).flat_map(|(percent, step)| {
        let (at_ms, resident) = (step * 20, CAPACITY / 200 * percent);
        let memory = Some(MemoryUsage { resident, working_set: resident, ..MemoryUsage::default() });
        let snapshot = Snapshot {
            at_ms,
            readings: [(Signal::RealMemory, Reading { at_ms, available: CAPACITY - resident, capacity: CAPACITY })]
                .into(),
            census: Some(Arc::new([(pod.id.clone(), CgroupUsage { memory, ..CgroupUsage::default() })].into())),
            news: vec![News::Pods(vec![pod.clone()])],
            ..Snapshot::default()
        };
        state.step(&config, &snapshot)
    });
    steps.collect()
}

/// Holds and signals a pod that is two plain files in `directory`, with no containers.
pub fn act(holds: &mut Holds, directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    ["memory.current", "memory.high"].iter().try_for_each(|file| fs::write(directory.join(file), "0"))?;
    let (memory_cgroup, pids_cgroup) = (directory.to_owned(), directory.to_owned());
    let target = Target { pod: Arc::default(), memory_cgroup, pids_cgroup, linked_containers: Arc::default() };
    holds.hold(&target, Resource::Memory).and_then(|()| signal::send(&target, Stop::Kill)).ok();
    holds.release(&target.pod.id, Resource::Memory);
    fs::remove_dir_all(directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rehearsal_goes_all_the_way_up_the_ladder_and_back() {
        let rungs = decide().into_iter().filter_map(|command| match command {
            Command::Hold { .. } => Some("hold"),
            Command::Evict { .. } => Some("evict"),
            Command::Signal { .. } => Some("signal"),
            Command::Release { .. } => Some("release"),
            _ => None,
        });
        assert_eq!(rungs.collect::<Vec<_>>(), ["hold", "evict", "signal", "release"]);
    }
}

//! Runs the acting path on a made-up node. Memory is locked as it is first touched, and a starved node is the wrong
//! time to read the code for it from disk.

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use super::notices;
use crate::act::hold::Holds;
use crate::act::{Target, signal};
use crate::config::Config;
use crate::model::{
    CgroupUsage, Command, Decision, HoldKind, MemoryUsage, Mode, News, Pod, PodRef, Reading, Signal, Snapshot, Stop,
};
use crate::node::Root;
use crate::policy::State;

/// The commands that a burst calls for, with an API server that never answers. None is carried out.
pub fn decide() -> Vec<Command> {
    const CAPACITY: i64 = 4 << 30;
    let config = Config { mode: Mode::Enforce, ..Config::default() };
    let api = PodRef { uid: "rehearsal".into(), ..PodRef::default() };
    let pod = Arc::new(Pod { id: "rehearsal".into(), api, restarts: true, ..Pod::default() });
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
        let commands = state.step(&config, &snapshot);
        black_box(notices::of_step(&commands, &[], &state, &|_, _| Default::default()));
        commands.iter().filter_map(Command::as_report).for_each(|report| drop(black_box(Decision::of(report))));
        commands
    });
    steps.collect()
}

/// Holds and signals a pod that is plain files in `directory`. Its one process is out of sight, so none is signalled.
pub fn act(holds: &mut Holds, root: &Root, directory: &Path) -> io::Result<()> {
    const KINDS: [HoldKind; 2] = [HoldKind::MemoryHigh, HoldKind::Freeze];
    let files =
        [("memory.current", "0"), ("memory.high", "max"), ("app/cgroup.freeze", "0"), ("app/cgroup.procs", "0")];
    let target = Target {
        root: root.clone(),
        pod: Arc::new(Pod { container_ids: vec!["app".into()], ..Pod::default() }),
        memory_cgroup: directory.to_owned(),
        pids_cgroup: directory.to_owned(),
        linked_containers: Arc::default(),
    };
    fs::create_dir_all(directory.join("app"))?;
    let made = files.iter().try_for_each(|(file, text)| fs::write(directory.join(file), text));
    let held = made.and_then(|()| KINDS.iter().try_for_each(|&kind| holds.hold(&target, kind, None)));
    black_box(signal::is_pending(&target));
    signal::send(&target, Stop::Kill).ok();
    holds.thaw_killed(&target.pod.id);
    // Removed first, so that a filesystem that has just filled up cannot make the release fail.
    let removed = fs::remove_dir_all(directory);
    KINDS.iter().for_each(|&kind| holds.release(&target.pod.id, kind));
    held.and(removed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acting_leaves_nothing_behind_though_its_files_are_outside_the_root() {
        let state = tempfile::tempdir().unwrap();
        let (root, journal) = (Root::new(state.path().join("host")), state.path().join("journal"));
        let mut holds = Holds::new(root.clone(), journal, std::sync::mpsc::channel().0);
        holds.prepare().unwrap();
        act(&mut holds, &root, &state.path().join("rehearsal")).unwrap();
        assert!(!holds.has_work_left() && holds.close());
        assert_eq!(fs::read_dir(&state).unwrap().count(), 0);
    }

    #[test]
    fn the_rehearsal_goes_all_the_way_up_the_ladder_and_back() {
        let rungs = decide().into_iter().filter_map(|command| match command {
            Command::Hold { .. } => Some("hold"),
            Command::Evict { .. } => Some("evict"),
            Command::Signal { .. } => Some("signal"),
            Command::Release { .. } => Some("release"),
            _ => None,
        });
        assert_eq!(rungs.collect::<Vec<_>>(), ["hold", "hold", "evict", "signal", "release", "release"]);
    }
}

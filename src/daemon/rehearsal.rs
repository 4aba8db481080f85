//! Runs the acting path on a made-up node. Memory is locked as it is first touched, and a starved node is the wrong
//! time to read the code for it from disk.

use std::sync::Arc;

use crate::config::Config;
use crate::model::{CgroupUsage, Command, MemoryUsage, Mode, News, Pod, Reading, Signal, Snapshot};
use crate::policy::State;

/// The commands that a burst calls for, with an API server that never answers. None is carried out.
pub fn rehearse() -> Vec<Command> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rehearsal_goes_all_the_way_up_the_ladder_and_back() {
        let rungs = rehearse().into_iter().filter_map(|command| match command {
            Command::Hold { .. } => Some("hold"),
            Command::Evict { .. } => Some("evict"),
            Command::Signal { .. } => Some("signal"),
            Command::Release { .. } => Some("release"),
            _ => None,
        });
        assert_eq!(rungs.collect::<Vec<_>>(), ["hold", "evict", "signal", "release"]);
    }
}

//! Small made-up nodes for the stages' own tests.

use std::sync::Arc;

use super::attribution::{Attribution, Cause, Growth, UsageHistory};
use super::context::StepContext;
use super::thresholds::SignalState;
use crate::config::{Config, Floors, Timing};
use crate::model::*;

pub const MIB: i64 = 1 << 20;
/// Of memory. A step is 50 MiB, and the floor is at 196.
pub const CAPACITY: i64 = 10_000 * MIB;

pub fn config(mode: Mode) -> Config {
    Config { mode, ..Config::default() }
}

pub fn pod(name: &str, priority: i32, request_mib: i64) -> Pod {
    let api = PodRef { namespace: "default".into(), name: name.into(), uid: name.into(), ..PodRef::default() };
    let requests = Requests { memory_bytes: request_mib * MIB, ..Requests::default() };
    Pod {
        id: name.into(),
        api,
        priority,
        requests,
        kubelet_requests: requests,
        grace_s: 30,
        restarts: true,
        ..Pod::default()
    }
}

pub fn protected(name: &str) -> Pod {
    Pod { protection: Some(Protection::Networking("cni".into())), ..pod(name, 0, 0) }
}

/// Each pod with its MiB of memory.
pub fn node(pods: &[(Pod, i64)]) -> NodeState {
    let usage = |mib: i64| {
        let memory = Some(MemoryUsage { working_set: mib * MIB, resident: mib * MIB, ..MemoryUsage::default() });
        CgroupUsage { memory, ..CgroupUsage::default() }
    };
    NodeState {
        pods: Arc::new(pods.iter().map(|(pod, _)| (pod.id.clone(), Arc::new(pod.clone()))).collect()),
        census: Arc::new(pods.iter().map(|(pod, mib)| (pod.id.clone(), usage(*mib))).collect()),
        ..NodeState::default()
    }
}

/// The node's usage as one sample.
pub fn sample(node: &NodeState, at_ms: i64) -> UsageHistory {
    let mut history = UsageHistory::default();
    history.record(at_ms, 0, MIB, node.usage(Signal::RealMemory));
    history
}

pub fn growing(pods: &[&str], mib_per_s: i64) -> Attribution {
    let growth =
        Growth { per_s: mib_per_s * MIB, is_returning: false, is_minor: false, is_local: false, until_stop: None };
    let growers = pods.iter().map(|&pod| (pod.into(), growth)).collect();
    Attribution { cause: Cause::Pods, growers, ..Attribution::default() }
}

/// Kubelet's memory signal against one of its thresholds, or real memory against the floor.
pub fn signal(kind: LineKind, level_mib: i64) -> SignalState {
    let signal = if kind == LineKind::Floor { Signal::RealMemory } else { Signal::Memory };
    let mut state = SignalState::new(signal, Reading { at_ms: 0, available: CAPACITY, capacity: CAPACITY });
    let (level, grace_ms) = (Amount::Absolute(level_mib * MIB), if kind == LineKind::Soft { 30_000 } else { 0 });
    match kind {
        LineKind::Floor => state.set_thresholds(&[], Some(&Floors { memory: Some(level), ..Floors::default() })),
        _ => state.set_thresholds(
            &[Line { signal, kind, level, grace_ms, minimum_reclaim: None, source: "test".into() }],
            None,
        ),
    }
    state
}

pub fn read(state: &mut SignalState, at_ms: i64, available: i64) {
    state.record(Reading { at_ms, available, capacity: CAPACITY }, 0);
    state.judge(&Timing::default(), false);
}

/// The signal after it has fallen at this rate for 20 s, down to `end_mib`.
pub fn fallen(mut state: SignalState, mib_per_s: i64, end_mib: i64) -> SignalState {
    for at_ms in (0..20_000).step_by(100).chain([19_999, 20_000]) {
        read(&mut state, at_ms, end_mib * MIB + mib_per_s * MIB * (20_000 - at_ms) / 1_000);
    }
    state
}

/// Runs `step`, and returns its result and its commands.
pub fn in_context<T>(
    config: &Config,
    node: &NodeState,
    now_ms: i64,
    step: impl FnOnce(&mut StepContext) -> T,
) -> (T, Vec<Command>) {
    let mut context =
        StepContext { config, node, now_ms, unix_ms: now_ms, reported: &mut Vec::new(), commands: Vec::new() };
    (step(&mut context), context.commands)
}

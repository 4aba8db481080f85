use super::*;
use crate::act::freeze::REFREEZE_AFTER_MS;

const LOW_BYTES: i64 = 512 << 10;
const LOW: &str = "524288";
const ABOVE_USAGE: &str = "5242880";

fn throttled(node: &Node) -> (Holds, mpsc::Receiver<Arc<SlowWrite>>) {
    let (mut holds, writes) = node.holds();
    holds.hold(&node.target, HoldKind::MemoryHigh, Some(LOW_BYTES + 1)).unwrap();
    (holds, writes)
}

fn frozen(node: &Node) -> Holds {
    let (mut holds, _) = node.holds();
    holds.hold(&node.target, HoldKind::Freeze, None).unwrap();
    holds
}

/// What a worker does that is already past its check for a cancellation.
fn land(write: &SlowWrite) {
    set(&write.file, &write.value.to_string()).unwrap();
    write.result.set(Ok(())).unwrap();
}

#[test]
fn a_hold_is_renewed_when_it_is_reset_and_released_to_the_original() {
    let node = Node::new(10, 11);
    let mut holds = node.hold_everything();
    node.write(HIGH, "max");
    node.write("pod/pids.max", "4096");
    node.write("pod/pids.current", "90");
    node.renew(&mut holds, 0);
    HoldKind::ALL.iter().for_each(|&kind| holds.hold(&node.target, kind, None).unwrap());
    assert_eq!(node.brakes(), [ABOVE_USAGE, "70", "1", "0"]);
    assert_eq!(node.journaled(undo::HOLDS).len(), 3);
    HoldKind::ALL.iter().for_each(|&kind| holds.release(&node.target.pod.id, kind));
    assert_eq!(node.brakes(), ["max", "4096", "0", "0"]);
    assert!(node.undo().restored.is_empty());
}

#[test]
fn a_value_below_usage_is_the_workers_to_write_and_is_applied_again_after_a_reset() {
    let node = Node::new(10, 11);
    let (mut holds, writes) = throttled(&node);
    for _ in 0..2 {
        node.renew(&mut holds, 0);
        assert_eq!(node.read(HIGH), ABOVE_USAGE);
        let write = writes.try_recv().unwrap();
        // The value is in force long before the write returns.
        node.write(HIGH, LOW);
        node.renew(&mut holds, 0);
        write.run();
        node.renew(&mut holds, 0);
        assert!(node.read(HIGH) == LOW && writes.try_recv().is_err());
        node.write(HIGH, "max");
    }
}

#[test]
fn a_value_above_usage_needs_no_worker_and_a_lower_limit_is_never_raised() {
    for (existing, expected) in [("max", "8388608"), ("6291456", "6291456"), (LOW, LOW)] {
        let node = Node::new(10, 11);
        node.write(HIGH, existing);
        let (mut holds, writes) = node.holds();
        holds.hold(&node.target, HoldKind::MemoryHigh, Some(8 << 20)).unwrap();
        assert_eq!(node.read(HIGH), expected);
        assert!(holds.close() && node.read(HIGH) == existing && writes.try_recv().is_err());
    }
}

#[test]
fn a_release_outlasts_a_write_that_is_queued_or_in_flight() {
    for (is_in_flight, guard_dies) in [(false, false), (true, false), (true, true)] {
        let node = Node::new(10, 11);
        let (mut holds, writes) = throttled(&node);
        holds.release(&node.target.pod.id, HoldKind::MemoryHigh);
        assert!(!holds.close() && holds.has_work_left());
        assert_eq!((&*node.read(HIGH), node.journaled(undo::HOLDS).len()), ("max", 1));

        let write = writes.try_recv().unwrap();
        if is_in_flight {
            land(&write)
        } else {
            write.run()
        }
        assert_eq!(node.read(HIGH), if is_in_flight { LOW } else { "max" });
        if guard_dies {
            drop(node.undo())
        } else {
            node.renew(&mut holds, 0)
        }
        assert_eq!((&*node.read(HIGH), node.journaled(undo::HOLDS).len()), ("max", 0));
    }
}

#[test]
fn a_write_from_an_earlier_hold_is_neither_the_original_nor_the_limit_of_the_next() {
    let node = Node::new(10, 11);
    let (mut holds, writes) = throttled(&node);
    holds.release(&node.target.pod.id, HoldKind::MemoryHigh);
    holds.hold(&node.target, HoldKind::MemoryHigh, Some(8 << 20)).unwrap();
    land(&writes.try_recv().unwrap());
    node.renew(&mut holds, 0);
    assert_eq!(node.read(HIGH), "8388608");
    assert!(holds.close() && node.read(HIGH) == "max");
}

#[test]
fn an_original_that_usage_has_passed_is_the_workers_to_restore() {
    let node = Node::new(10, 11);
    node.write(HIGH, "786432");
    let (mut holds, writes) = throttled(&node);
    writes.try_recv().unwrap().run();
    holds.release(&node.target.pod.id, HoldKind::MemoryHigh);
    assert_eq!(node.read(HIGH), LOW);
    writes.try_recv().unwrap().run();
    node.renew(&mut holds, 0);
    assert!(node.read(HIGH) == "786432" && node.journaled(undo::HOLDS).is_empty());
}

#[test]
fn a_container_that_somebody_else_froze_stays_frozen() {
    let node = Node::new(10, 11);
    node.write(FREEZE, "1");
    let mut holds = frozen(&node);
    assert!(node.journaled(undo::HOLDS).is_empty() && holds.close());
    assert_eq!(node.read(FREEZE), "1");
}

#[test]
fn an_empty_container_is_thawed_and_left_so_even_when_its_pod_is_unknown() {
    for (file, text) in [(PROCS, ""), ("pod/cri-containerd-work.scope/cgroup.events", "populated 0\nfrozen 1\n")] {
        let node = Node::new(10, 11);
        let mut holds = frozen(&node);
        node.write(file, text);
        holds.renew(clock::monotonic_ms(), |_| None);
        assert!(node.read(FREEZE) == "0" && node.journaled(undo::HOLDS).is_empty());
        node.renew(&mut holds, 10 * REFREEZE_AFTER_MS);
        drop(frozen(&node));
        assert_eq!(node.read(FREEZE), "0");
    }
}

#[test]
fn a_thaw_is_not_fought_unless_the_container_lives_on() {
    let node = Node::new(10, 11);
    let mut holds = frozen(&node);
    node.write(FREEZE, "0");
    node.renew(&mut holds, 0);
    assert_eq!(node.read(FREEZE), "0");
    node.set_pending(10, 0, 1 << 8);
    node.renew(&mut holds, REFREEZE_AFTER_MS);
    assert_eq!(node.read(FREEZE), "0", "SIGKILL is pending");
    node.set_pending(10, 0, 0);
    node.renew(&mut holds, REFREEZE_AFTER_MS);
    assert_eq!(node.read(FREEZE), "1");
    assert!(holds.close() && node.read(FREEZE) == "0");
}

#[test]
fn a_killed_pod_is_thawed_at_once_and_its_next_container_is_frozen() {
    let mut node = Node::new(10, 11);
    let mut holds = frozen(&node);
    holds.thaw_killed(&node.target.pod.id);
    assert_eq!(node.read(FREEZE), "0");
    node.write("pod/next/cgroup.freeze", "0");
    node.write("pod/next/cgroup.procs", "12");
    node.target.linked_containers = Arc::new(["next".into()].into());
    node.renew(&mut holds, 0);
    assert_eq!([FREEZE, "pod/next/cgroup.freeze"].map(|file| node.read(file)), ["0", "1"]);
}

use super::*;

const SCORE: &str = "proc/10/oom_score_adj";

/// As the first release wrote it.
fn write_journal(node: &Node, file: &str, originals: &[&str]) {
    let line =
        |original| format!(r#"{{"version":1,"change":{{"setting":{{"file":"/{file}","original":"{original}"}}}}}}"#);
    node.write(undo::HOLDS, &originals.iter().map(|original| format!("{:1023}\n", line(original))).collect::<String>());
}

fn shield(node: &Node) -> Shields {
    let mut shields = node.shields();
    assert!(shields.set(std::slice::from_ref(&node.target)).unwrap());
    assert_eq!(node.read(SCORE), "-997");
    shields
}

#[test]
fn what_a_dead_guard_left_is_undone_children_included() {
    let node = Node::new(10, 11);
    drop((node.hold_everything(), shield(&node)));
    node.write(PROCS, "10\n12\n");
    node.write("proc/12/oom_score_adj", "-997");

    let undone = node.undo();
    assert_eq!((undone.restored.len(), undone.failed.len()), (4, 0));
    assert_eq!(node.brakes(), ["max", "4096", "0", "0"]);
    assert_eq!([10, 11, 12].map(|pid| node.read(&format!("proc/{pid}/oom_score_adj"))), ["1000", "-998", "1000"]);
}

#[test]
fn a_file_that_is_journaled_twice_gets_its_true_original_in_either_order() {
    for (file, original, held) in [(FREEZE, "0", "1"), (HIGH, "max", "5242880"), ("pod/pids.max", "4096", "70")] {
        for (originals, at_start) in
            [[original, held], [held, original]].iter().flat_map(|it| [(it, true), (it, false)])
        {
            let node = Node::new(10, 11);
            node.write(file, held);
            write_journal(&node, file, originals);
            if at_start {
                drop(node.holds())
            } else {
                assert_eq!(node.undo().restored.len(), 1)
            }
            assert_eq!((&*node.read(file), node.journaled(undo::HOLDS).len()), (original, 0), "{originals:?}");
        }
    }
}

#[test]
fn undoing_leaves_what_somebody_else_froze_and_never_freezes() {
    for (present, pids, expected) in [("1", "10", "1"), ("0", "10", "0"), ("1", "", "0")] {
        let node = Node::new(10, 11);
        node.write(FREEZE, present);
        node.write(PROCS, pids);
        write_journal(&node, FREEZE, &["1"]);
        assert!(node.undo().failed.is_empty());
        assert_eq!(node.read(FREEZE), expected);
    }
}

#[test]
fn a_release_that_fails_is_a_problem_until_a_later_turn_succeeds() {
    let node = Node::new(10, 11);
    let mut holds = node.hold_everything();
    node.while_unwritable(FREEZE, || holds.release(&node.target.pod.id, HoldKind::Freeze));
    assert!(holds.problem().unwrap().contains("cgroup.freeze to 0") && holds.has_work_left());
    assert_eq!(node.journaled(undo::HOLDS).len(), 3);
    node.renew(&mut holds, RETRY_MS);
    assert_eq!((&*node.read(FREEZE), holds.problem(), node.journaled(undo::HOLDS).len()), ("0", None, 2));
}

#[test]
fn a_new_hold_keeps_the_original_of_one_that_could_not_be_undone() {
    let node = Node::new(10, 11);
    for (file, &kind) in [HIGH, "pod/pids.max", FREEZE].into_iter().zip(HoldKind::ALL) {
        drop(node.hold_everything());
        let (mut holds, _) = node.while_unwritable(file, || node.holds());
        holds.hold(&node.target, kind, None).unwrap();
        assert_eq!((holds.problem(), node.journaled(undo::HOLDS).len()), (None, 1));
        assert!(undo::undo_stuck(&node.target.root, &node.state()).restored.is_empty(), "it is in use again");
        assert!(holds.close());
        assert_eq!(node.brakes(), ["max", "4096", "0", "0"]);
    }
}

#[test]
fn what_cannot_be_restored_outlives_a_guard_and_damage_beside_it() {
    let node = Node::new(10, 11);
    node.write(FREEZE, "1");
    write_journal(&node, FREEZE, &["1", "\"", "0"]);
    node.while_unwritable(FREEZE, || {
        let (mut holds, _) = node.holds();
        assert!(holds.problem().unwrap().contains("`evictguard undo`"));
        holds.close();
        assert_eq!(node.undo().failed.len(), 1);
    });
    assert_eq!((node.undo().restored.len(), &*node.read(FREEZE)), (1, "0"));
}

#[test]
fn a_shield_is_kept_in_the_journal_while_it_is_out_of_reach_or_out_of_sight() {
    let node = Node::new(10, 11);
    drop(shield(&node));
    assert!(node.while_unwritable(SCORE, || node.shields()).problem().unwrap().contains("oom_score_adj"));
    node.write(PROCS, "0");
    let mut shields = node.shields();
    assert!(shields.problem().unwrap().contains("hostPID"));
    node.write(PROCS, "10");
    shields.undo_due(clock::monotonic_ms() + RETRY_MS);
    assert_eq!((&*node.read(SCORE), shields.problem(), node.journaled(undo::SHIELDS).len()), ("1000", None, 0));
}

#[test]
fn beside_a_running_guard_only_what_it_is_stuck_with_is_undone() {
    let node = Node::new(10, 11);
    let mut holds = node.hold_everything();
    node.while_unwritable(FREEZE, || holds.release(&node.target.pod.id, HoldKind::Freeze));
    assert_eq!(undo::undo_stuck(&node.target.root, &node.state()).restored.len(), 1);
    assert_eq!(node.brakes(), ["5242880", "70", "0", "0"]);
}

#[test]
fn a_pod_that_cannot_be_shielded_is_named_and_keeps_no_other_from_it() {
    let node = Node::new(10, 11);
    node.write("denied/cri-containerd-work.scope/cgroup.procs", "20\n21");
    node.write("proc/20/oom_score_adj", "1000");
    node.write("proc/21/oom_score_adj/in-the-way", "");
    let api = crate::model::PodRef { namespace: "kube-system".into(), name: "dns".into(), ..Default::default() };
    let pod = Arc::new(Pod { api, ..Pod::clone(&node.target.pod) });
    let denied = Target { pod, memory_cgroup: node.directory.path().join("denied"), ..node.target.clone() };
    let mut shields = node.shields();
    let error = shields.set(&[denied, node.target.clone()]).unwrap_err();
    assert!(error.to_string().starts_with("kube-system/dns: "), "{error}");
    assert_eq!(node.read(SCORE), "-997");
}

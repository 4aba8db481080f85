use super::*;
use crate::act::reserve::{Claimant, Reserves};
use crate::model::ReserveBudget;

const MIB: i64 = 1 << 20;
/// From the top: a pod's grandparent and parent, the pod, and its container.
const CHAIN: [&str; 4] = ["pods", "pods/class", "pods/class/cni", "pods/class/cni/main"];
const BUDGET: ReserveBudget = ReserveBudget { cache_bytes: 100 * MIB, total_bytes: 400 * MIB };

/// The pod has 30 MiB resident and 16 of hot cache, which with the slack makes 50.
fn node() -> (Node, Reserves) {
    let node = Node::new(1, 2);
    CHAIN.iter().for_each(|cgroup| set_min(&node, cgroup, 0));
    node.write("sys/fs/cgroup/pods/class/cni/memory.current", &(60 * MIB).to_string());
    let stat =
        format!("anon 1\nfile 1\nfile_mapped {}\ninactive_file {}\nactive_file {}\n", 16 * MIB, 20 * MIB, 10 * MIB);
    node.write("sys/fs/cgroup/pods/class/cni/memory.stat", &stat);
    let mut reserves = Reserves::new(node.target.root.clone(), node.state().join(undo::RESERVES));
    reserves.prepare().unwrap();
    let cgroup = node.target.root.join("/sys/fs/cgroup/pods/class/cni");
    reserves.resize(&[Claimant { cgroup, is_networking: true }], BUDGET);
    (node, reserves)
}

fn set_min(node: &Node, cgroup: &str, mib: i64) {
    node.write(&format!("sys/fs/cgroup/{cgroup}/memory.min"), &(mib * MIB).to_string());
}

fn mins_mib(node: &Node) -> [i64; 4] {
    CHAIN.map(|cgroup| node.read(&format!("sys/fs/cgroup/{cgroup}/memory.min")).parse::<i64>().unwrap() / MIB)
}

#[test]
fn a_reserve_runs_from_the_top_to_the_container_and_comes_back_after_a_reset() {
    let (node, mut reserves) = node();
    assert_eq!((reserves.renew().unwrap(), mins_mib(&node)), (true, [50; 4]));
    CHAIN.iter().for_each(|cgroup| set_min(&node, cgroup, 0));
    assert_eq!((reserves.renew().unwrap(), mins_mib(&node)), (false, [50; 4]));
    reserves.resize(&[], BUDGET);
    reserves.renew().unwrap();
    assert_eq!((mins_mib(&node), node.journaled(undo::RESERVES)), ([0; 4], vec![]));
}

#[test]
fn what_others_reserve_is_added_to_and_never_lowered() {
    let (node, mut reserves) = node();
    CHAIN.iter().zip([300, 200, 20, 80]).for_each(|(cgroup, mib)| set_min(&node, cgroup, mib));
    reserves.renew().unwrap();
    assert_eq!(mins_mib(&node), [330, 230, 50, 80]);
    set_min(&node, "pods/class", 250);
    reserves.renew().unwrap();
    assert_eq!(mins_mib(&node), [330, 280, 50, 80]);
    set_min(&node, "pods/class/cni", 70);
    reserves.renew().unwrap();
    assert_eq!((mins_mib(&node), node.journaled(undo::RESERVES)), ([300, 250, 70, 80], vec![]));
}

#[test]
fn after_a_crash_it_is_undone_but_for_what_somebody_has_set_since() {
    let (node, mut reserves) = node();
    assert!(reserves.renew().unwrap());
    set_min(&node, "pods", 500);
    assert_eq!((node.undo().failed, mins_mib(&node)), (vec![], [500, 0, 0, 0]));
}

#[test]
fn a_pod_that_has_gone_is_no_failure() {
    let (node, mut reserves) = node();
    assert!(reserves.renew().unwrap());
    fs::remove_dir_all(node.target.root.join("/sys/fs/cgroup/pods/class/cni")).unwrap();
    assert!(reserves.renew().is_ok() && reserves.problem().is_none());
}

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};

use super::*;
use crate::node::disk::mounts::Mounts;
use crate::node::disk::pace::{Limits, Pace};
use crate::node::disk::tally::{Inode, Tally};

fn node_with_volume() -> (Node, String) {
    let mut node = Node::new();
    let volume = node.volume("a", "empty-dir", "tmp");
    (node, volume)
}

/// Both kinds of survey must find this many, and miss nothing.
fn assert_inodes(node: &mut Node, inodes: i64) {
    for wanted in [Wanted::Both, Wanted::InodesOnly] {
        let usage = node.survey_of(wanted)["a"];
        assert_eq!((usage.volumes.inodes, usage.partial), (inodes, false), "{wanted:?}");
    }
}

#[test]
fn a_sparse_file_costs_its_blocks_and_links_lead_nowhere() {
    let (mut node, volume) = node_with_volume();
    node.file("/outside/big", 400);
    node.link(format!("{volume}/dir"), node.path("/outside"));
    node.link(format!("{volume}/loop"), ".");
    let sparse = node.path(&volume).join(std::ffi::OsStr::from_bytes(b"\xff\n"));
    fs::File::create(sparse).unwrap().set_len(1 << 30).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, node.path(&volume).join("fifo"), Mode::RWXU).unwrap();
    assert_inodes(&mut node, 5);
    assert!(node.usage("a").volumes.bytes < 100 << 10);
}

#[test]
fn a_file_with_many_names_counts_once_and_is_freed_only_if_all_are_the_pods() {
    let (mut node, volume) = node_with_volume();
    let file = node.file(format!("{volume}/1"), 40);
    fs::hard_link(&file, node.path(&volume).join("2")).unwrap();
    assert_inodes(&mut node, 2);
    let (dirs, one) = (node.space(&[&volume, "/var/lib/kubelet/pods/a"]), space(&file));
    assert_eq!(node.usage("a").on_nodefs, dirs + one);

    // Kubelet measures each volume by itself, so it counts this twice.
    let second = node.volume("a", "empty-dir", "second");
    fs::hard_link(&file, node.path(&second).join("3")).unwrap();
    let (usage, dirs) = (node.usage("a"), dirs + node.space(&[&second]));
    assert_eq!((usage.volumes, usage.on_nodefs), (node.space(&[&volume, &second]) + one + one, dirs + one));

    fs::hard_link(&file, node.path("/outside")).unwrap();
    assert_eq!(node.usage("a"), DiskUsage { on_nodefs: dirs, ..usage });
}

#[test]
fn more_linked_files_than_fit_in_memory_still_add_up() {
    let mut tally = Tally::default();
    for number in (0..100_000).chain(0..100_000) {
        tally.add(Inode { device: 1, number, bytes: 4096, links: 2 });
    }
    let (sum, all) = (tally.finish_tree(), Space { bytes: 409_600_000, inodes: 100_000 });
    assert_eq!((sum.present, sum.freed, sum.partial), (all, all, false));
}

#[test]
fn mounts_inside_a_volume_are_left_alone_even_on_the_same_device() {
    let (mut node, volume) = node_with_volume();
    for file in ["x/y/bind here/f", "x/y/kept", "x/nfs/f", "x/file", "nfs/kept"] {
        node.file(format!("{volume}/{file}"), 4);
    }
    node.mount("8:1", &format!(r"{volume}/x/y/bind\040here"), "ext4 /dev/sda1 rw");
    node.mount("8:1", &format!("{volume}/x/file"), "ext4 /dev/sda1 rw");
    node.mount("0:90", &format!("{volume}/x/nfs"), "nfs4 server:/ rw");
    node.mount("0:91", &format!("{volume}-other/nfs"), "nfs4 server:/ rw");
    assert_inodes(&mut node, 6);
}

fn open_dir(parent: impl std::os::fd::AsFd, name: impl rustix::path::Arg) -> OwnedFd {
    openat(parent, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).unwrap()
}

#[test]
fn a_tree_far_deeper_than_any_path_or_descriptor_limit_is_counted_on_a_small_stack() {
    const DEPTH: i64 = 3_000;
    let (mut node, volume) = node_with_volume();
    let teeth = |level: i64| ["a", "z"].map(|tooth| format!("{tooth}{level}"));
    let mut dir = open_dir(rustix::fs::CWD, node.path(&volume));
    for level in 0..DEPTH {
        let [before, after] = teeth(level);
        [&*before, "down", &*after].iter().for_each(|name| mkdirat(&dir, *name, Mode::RWXU).unwrap());
        dir = open_dir(&dir, "down");
    }
    let small_stack = std::thread::Builder::new().stack_size(64 << 10);
    std::thread::scope(|scope| {
        small_stack.spawn_scoped(scope, || assert_inodes(&mut node, 1 + 3 * DEPTH)).unwrap();
    });
    // The standard library's removal takes a descriptor for each level.
    for level in (0..DEPTH).rev() {
        dir = open_dir(&dir, "..");
        let [before, after] = teeth(level);
        [&*before, "down", &*after].iter().for_each(|name| unlinkat(&dir, *name, AtFlags::REMOVEDIR).unwrap());
    }
}

#[test]
fn wide_directories_are_resumed_at_any_depth() {
    let (mut node, mut dir) = node_with_volume();
    // Each is too wide to list at once, so that some are closed half read.
    for level in 0..40 {
        (0..150).for_each(|number| drop(node.mkdir(format!("{dir}/{level}-{number:0250}"))));
        dir += "/down";
    }
    assert_inodes(&mut node, 40 * 151);
}

#[test]
fn files_that_come_and_go_are_no_error() {
    let (mut node, volume) = node_with_volume();
    let steady = space(&node.file(format!("{volume}/steady"), 40));
    let (churn, stop) = (node.path(&volume).join("churn"), AtomicBool::new(false));
    let seen: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                (0..20).for_each(|number| fs::create_dir_all(churn.join(format!("{number}/x"))).unwrap());
                fs::remove_dir_all(&churn).unwrap();
            }
        });
        let seen = (0..200).map(|_| node.usage("a")).collect();
        stop.store(true, Ordering::Relaxed);
        seen
    });
    assert!(seen.iter().all(|usage| !usage.partial && usage.volumes.bytes >= steady.bytes));
}

#[test]
fn a_calm_survey_rests_without_using_up_its_time_until_it_is_hurried() {
    let hurry = AtomicBool::new(false);
    let started = Instant::now();
    let mut pace = Pace::new(Limits::default(), &hurry);
    let rested = |pace: &Pace| started.elapsed().saturating_sub(pace.worked());
    std::thread::sleep(Duration::from_millis(6));
    pace.check();
    assert!(rested(&pace) >= Duration::from_millis(19));

    hurry.store(true, Ordering::Relaxed);
    let mut pace = Pace::new(Limits::default(), &hurry);
    let started = Instant::now();
    std::thread::sleep(Duration::from_millis(6));
    pace.check();
    assert!(started.elapsed() <= pace.worked());
}

proptest! {
    #[test]
    fn no_mount_table_causes_a_panic(fields in prop::collection::vec(r"[0-9]{1,2}|8:1|-|overlay|(upperdir=)?[/\\0-9a\xff]{0,6}", 0..16)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("1 1 8:1 {}\n2 1 8:2 / /x rw - xfs a rw", fields.join(" "))).unwrap();
        let mounts = Mounts::read(file.path(), u64::MAX).unwrap();
        prop_assert_eq!(mounts.holding(Path::new("/x/y")).map(|mount| mount.id), Some(2));
    }
}

use super::*;
use crate::model::Limited;

const MIB: i64 = 1 << 20;

/// Sizes in the files are given in MiB, written `12M`, and stored as the kernel would.
fn node(files: &[(&str, &str)]) -> (tempfile::TempDir, Sampler) {
    let directory = tempfile::tempdir().unwrap();
    let common = [
        (
            "proc/meminfo",
            "MemTotal: 2097152 kB\nMemAvailable: 1024000 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\nHugetlb: 102400 kB",
        ),
        ("proc/loadavg", "0.1 0.2 0.3 2/400 999"),
        ("proc/sys/kernel/pid_max", "32768"),
        ("proc/sys/kernel/threads-max", "3000"),
    ];
    for (path, text) in common.iter().chain(files) {
        let in_bytes = |word: &str| {
            let mib = word.trim_end().strip_suffix('M').and_then(|mib| mib.parse::<i64>().ok());
            mib.map_or(word.to_owned(), |mib| format!("{}\n", mib * MIB))
        };
        let path = directory.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text.split_inclusive([' ', '\n']).map(in_bytes).collect::<String>()).unwrap();
    }
    let sampler = Sampler::new(Root::new(directory.path()), "/");
    (directory, sampler)
}

const V2: [(&str, &str); 12] = [
    ("sys/fs/cgroup/cgroup.controllers", "memory pids"),
    ("sys/fs/cgroup/memory.stat", "anon 600M\nfile 500M\nshmem 0\ninactive_file 300M\nactive_file 200M"),
    ("sys/fs/cgroup/kubepods/memory.current", "700M"),
    ("sys/fs/cgroup/kubepods/memory.max", "1200M"),
    ("sys/fs/cgroup/kubepods/memory.stat", "anon 400M\nfile 290M\ninactive_file 190M\nactive_file 100M"),
    ("sys/fs/cgroup/kubepods/pids.max", "1000"),
    ("sys/fs/cgroup/kubepods/pids.current", "100"),
    ("sys/fs/cgroup/kubepods/poda/memory.current", "100M"),
    ("sys/fs/cgroup/kubepods/poda/memory.max", "128M"),
    (
        "sys/fs/cgroup/kubepods/poda/memory.stat",
        "anon 40M\nfile 55M\nshmem 5M\ninactive_file 30M\nactive_file 20M\nslab_reclaimable 2M",
    ),
    ("sys/fs/cgroup/kubepods/poda/pids.current", "7"),
    ("sys/fs/cgroup/kubepods/podb/memory.current", "garbled"),
];

fn levels(sampler: &mut Sampler) -> BTreeMap<Signal, (i64, i64)> {
    let unit = |signal: Signal| if signal.resource() == crate::model::Resource::Memory { MIB } else { 1 };
    let readings = sampler.sample(0).0.into_iter();
    readings.map(|(signal, it)| (signal, (it.available / unit(signal), it.capacity / unit(signal)))).collect()
}

#[test]
fn signals_follow_kubelets_arithmetic_and_the_tightest_limit() {
    let (_node, mut sampler) = node(&V2);
    let expected = [
        (Signal::Memory, (2048 - 800, 2048)),
        (Signal::AllocatableMemory, (1200 - 510, 1200)),
        (Signal::RealMemory, (1200 - 410, 1948)),
        (Signal::Pids, (2600, 3000)),
        (Signal::RealPids, (900, 1000)),
    ];
    assert_eq!(levels(&mut sampler), expected.into());
    sampler.hugepage_aware = true;
    assert_eq!(levels(&mut sampler)[&Signal::Memory], (1948 - 800, 1948));
}

#[test]
fn cgroup_v1_gives_the_same_signals() {
    let (_node, mut sampler) = node(&[
        ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1100M"),
        (
            "sys/fs/cgroup/memory/memory.stat",
            "inactive_file 1M\ntotal_cache 500M\ntotal_rss 600M\ntotal_inactive_file 300M\ntotal_active_file 200M",
        ),
    ]);
    let levels = levels(&mut sampler);
    assert_eq!((levels[&Signal::Memory], levels[&Signal::RealMemory]), ((1248, 2048), (1000, 1948)));
    assert!(!levels.contains_key(&Signal::AllocatableMemory));
}

#[test]
fn a_pods_cache_is_not_resident_and_an_unreadable_pod_is_not_empty() {
    let (_node, mut sampler) = node(&V2);
    let census = sampler.census(&BTreeMap::new(), false);
    let memory = census["a"].memory.unwrap();
    assert_eq!((memory.working_set, memory.resident, memory.shared), (70 * MIB, 48 * MIB, 5 * MIB));
    assert_eq!(memory.limited, Some(Limited { used: 48 * MIB, limit: 128 * MIB }));
    assert_eq!((census["a"].tasks, census["b"].memory, census["b"].tasks), (Some(7), None, None));
}

#[test]
fn processes_are_counted_again_only_when_the_tasks_have_changed() {
    let (node, mut sampler) = node(&V2);
    let mut counted = |tasks: &str, processes: &str| {
        let pod = node.path().join("sys/fs/cgroup/kubepods/poda");
        std::fs::write(pod.join("pids.current"), tasks).unwrap();
        std::fs::write(pod.join("cgroup.procs"), processes).unwrap();
        sampler.census(&BTreeMap::new(), true)["a"].processes
    };
    assert_eq!([counted("7", "1\n"), counted("7", "1\n2\n"), counted("8", "1\n2\n")], [Some(1), Some(1), Some(2)]);
}

#[test]
fn a_glance_sees_memory_cache_and_tasks_move_but_not_noise() {
    let meminfo =
        |available, active| format!("MemTotal: 2000000 kB\nMemAvailable: {available} kB\nActive(file): {active} kB\n");
    let moved = |file: &str, text: &str| {
        let (node, mut sampler) = node(&[("proc/meminfo", &meminfo(900_000, 5_000))]);
        sampler.sample(0);
        std::fs::write(node.path().join("proc").join(file), text).unwrap();
        sampler.has_moved()
    };
    assert!(!moved("meminfo", &meminfo(899_000, 6_000)) && !moved("loadavg", "0 0 0 1/405 9"));
    assert!(moved("meminfo", &meminfo(880_000, 5_000)) && moved("meminfo", &meminfo(900_000, 25_000)));
    assert!(moved("loadavg", "0 0 0 1/450 9") && moved("meminfo", ""));
}

#[test]
fn zfs_cache_counts_above_its_minimum() {
    let (_node, mut sampler) =
        node(&[("proc/spl/kstat/zfs/arcstats", "name type data\nc_min   4 100M\nsize    4 900M\ndata_size 4 1M")]);
    assert_eq!(sampler.sample(0).1.shrinkable_bytes, 800 * MIB);
}

//! Every parser against damaged copies of valid input. Errors are fine; a panic or an overflow is not.
//!
//! `EVICTGUARD_FUZZ_SCALE` multiplies the number of cases, and `EVICTGUARD_FUZZ_SEED` picks other ones.

#[allow(dead_code, unused_imports, reason = "only its made-up nodes are used")]
mod simulation;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;
use std::{fs, net, thread};

use evictguard::cluster::{self, Change, Cluster, Selectors, Target};
use evictguard::config::{self, Config};
use evictguard::model::selector::Selector;
use evictguard::model::{Amount, Command, KubeletVersion, Mode, News, Pod, Quantity, Snapshot, api, text};
use evictguard::node::sampler::Sampler;
use evictguard::node::{Root, disk, kubelet};
use evictguard::policy::{self, State};
use evictguard::report::render;
use evictguard::store::recording::{Entry, Writer};
use evictguard::store::{journal, replay, saved};
use evictguard::{audit, kubelet as rules};
use fastrand::Rng;
use serde_json::json;

use self::Cases::{Strict, Wrapping};

const NUMBERS: &str = "0 1 -1 2 1000 -1000 2147483647 -2147483648 4294967296 4611686018427387903 9223372036854775807 \
                       -9223372036854775808 18446744073709551615 999999999999999999999999999999999999999999 1e308 1e-400 0.5";
const MARKS: &str = "\0|\n|\r\n|\t| |\"|'|\\|=|,|:|-|--|%|$|${|{|}|[|]|(|)|<|#|*a|&a |---\n|null|é|\u{feff}|Ei|e9|h";

/// How many cases to try, and whether an overflow fails them.
#[derive(Clone, Copy)]
enum Cases {
    Strict(u64),
    /// For sums of the kernel's figures. Absurd ones wrap in a release build, so they are only listed.
    Wrapping(u64),
}

type Mutation = fn(&mut Rng, &mut Vec<u8>);

fn pick<'a>(random: &mut Rng, choices: &'a str, separator: char) -> &'a str {
    random.choice(choices.split(separator).collect::<Vec<_>>()).unwrap()
}

fn span(random: &mut Rng, bytes: &[u8]) -> Range<usize> {
    let start = random.usize(..=bytes.len());
    start..bytes.len().min(start + random.usize(..80))
}

/// Keeps the syntax whole, so that the number gets past the parser. Numbers are grouped by the word before them, or
/// a setting that occurs once would be lost among the pods' figures.
fn change_a_number(random: &mut Rng, bytes: &mut Vec<u8>) {
    let (mut by_word, mut word, mut at) = (BTreeMap::<_, Vec<_>>::new(), &bytes[..0], 0);
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic() || *byte == b'_');
    for run in bytes.chunk_by(|a, b| kind(a) == kind(b)) {
        match kind(&run[0]) {
            (true, _) => by_word.entry(word).or_default().push(at..at + run.len()),
            (_, true) => word = run,
            _ => {}
        }
        at += run.len();
    }
    let Some(mut places) = random.choice(by_word.into_values()) else { return };
    if random.bool() {
        places = random.choice(places).into_iter().collect();
    }
    let number = pick(random, NUMBERS, ' ');
    places.into_iter().rev().for_each(|place| drop(bytes.splice(place, number.bytes())));
}

fn damage(random: &mut Rng, bytes: &mut Vec<u8>) {
    let place = span(random, bytes);
    match random.u8(..9) {
        0 if !place.is_empty() => bytes[place.start] ^= 1 << random.u8(..8),
        1 => bytes.truncate(place.start),
        2 => drop(bytes.drain(place)),
        3 => {
            let piece = bytes[span(random, bytes)].repeat(random.usize(1..4));
            bytes.splice(place.start..place.start, piece);
        }
        4 | 5 => drop(bytes.splice(place.start..place.start, pick(random, MARKS, '|').bytes())),
        _ => change_a_number(random, bytes),
    }
}

thread_local!(static PANIC: RefCell<Option<String>> = const { RefCell::new(None) });

/// The place and message of a panic, in place of printing them.
fn catching<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| match PANIC.take() {
            Some(_) => PANIC.set(info.location().map(|at| format!("{at}: {}", info.payload_as_str().unwrap_or("")))),
            None => usual(info),
        }));
    });
    PANIC.set(Some(String::new()));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    let caught = PANIC.take();
    result.map_err(|_| caught.unwrap_or_default())
}

/// `read` gets the seed's index and the input, and says whether it was accepted, as each whole seed must be.
fn fuzz(cases: Cases, seeds: &[impl AsRef<[u8]>], mutate: Mutation, mut read: impl FnMut(usize, &[u8]) -> bool) {
    for (index, seed) in seeds.iter().enumerate() {
        assert!(read(index, seed.as_ref()), "seed {index} is not valid: {:.300}", text::decode(seed.as_ref()));
    }
    let setting = |name| std::env::var(name).map_or(1, |value| value.parse::<u64>().expect(name));
    let (Strict(count) | Wrapping(count)) = cases;
    let (count, mut random) =
        (count * setting("EVICTGUARD_FUZZ_SCALE"), Rng::with_seed(setting("EVICTGUARD_FUZZ_SEED")));
    let (mut panics, mut accepted) = (BTreeMap::new(), 0);
    for _ in 0..count {
        let index = random.usize(..seeds.len());
        let mut input = seeds[index].as_ref().to_vec();
        (0..random.u8(1..4)).for_each(|_| mutate(&mut random, &mut input));
        match catching(|| read(index, &input)) {
            Ok(valid) => accepted += u64::from(valid),
            Err(panic) => {
                _ = panics.entry(panic).or_insert(format!("seed {index}: {:.400}", input.escape_ascii().to_string()))
            }
        }
    }
    let wraps = |panic: &String| {
        let is_checked_in_release = panic.contains("divide") || panic.contains("remainder");
        matches!(cases, Wrapping(_)) && panic.ends_with("with overflow") && !is_checked_in_release
    };
    panics.extract_if(.., |panic, _| wraps(panic)).for_each(|(panic, _)| println!("wraps: {panic}"));
    println!("{count} cases, {accepted} accepted");
    assert!(panics.is_empty(), "{panics:#?}");
}

fn fuzz_text(cases: Cases, seeds: &[&str], read: impl Fn(&str) -> bool) {
    fuzz(cases, seeds, damage, |_, bytes| read(&text::decode(bytes)));
}

fn fuzz_file(cases: Cases, seeds: &[impl AsRef<[u8]>], read: impl Fn(&Path) -> bool) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz(cases, seeds, damage, |_, bytes| {
        fs::write(&file, bytes).unwrap();
        read(file.path())
    });
}

/// Damages one file of a node at a time. Content that starts with `->` makes a link.
fn fuzz_node(cases: Cases, files: &[(impl AsRef<str>, impl AsRef<str>)], read: impl Fn(&Root) -> bool) {
    let directory = tempfile::tempdir().unwrap();
    let root = Root::new(directory.path());
    let put = |index: usize, bytes: &[u8]| {
        let path = root.join(files[index].0.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::remove_file(&path).ok();
        match bytes.strip_prefix(b"->") {
            // Some damage, such as a NUL, cannot be in a link.
            Some(target) => drop(std::os::unix::fs::symlink(&*text::decode(target), path)),
            None => fs::write(path, bytes).unwrap(),
        }
    };
    let seeds: Vec<_> = files.iter().map(|(_, content)| content.as_ref().as_bytes()).collect();
    seeds.iter().enumerate().for_each(|(index, seed)| put(index, seed));
    let mut damaged = 0;
    fuzz(cases, &seeds, damage, |index, bytes| {
        put(damaged, seeds[damaged]);
        damaged = index;
        put(index, bytes);
        read(&root)
    });
}

const KUBEADM: &str = include_str!("fixtures/thresholds/kubeadm.yaml");
const FLAGS: &str = "--eviction-hard='memory.available<750Mi,nodefs.available<7%' --kube-reserved memory=1Gi,pid=100 \\\n\
    --eviction-soft=pid.available<900 --eviction-soft-grace-period=pid.available=1m30s --system-reserved=memory=1Gi \
    --eviction-minimum-reclaim=nodefs.available=2Gi --minimum-image-ttl-duration=2m --image-gc-high-threshold=85";
const MOUNTS: &str =
    "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n22 21 8:2 /a\\040b /var/lib/kubelet rw - xfs /dev/b rw\n";
const POD: &str = r#"{"kind":"Pod","metadata":{"name":"web","namespace":"kube-system","uid":"a","resourceVersion":"7",
"labels":{"k8s-app":"cilium"},"deletionTimestamp":"2026-01-02T03:04:05Z","annotations":{"kubernetes.io/config.mirror":"1"}},
"spec":{"priority":5,"terminationGracePeriodSeconds":30,"overhead":{"memory":"1Mi"},"resources":{"requests":{"memory":"2Gi"}},
"containers":[{"name":"a","image":"r:5000/a:1","resources":{"requests":{"memory":"1Gi"},"limits":{"memory":9000}}}]},
"status":{"allocatedResources":{"memory":"1Gi"},"containerStatuses":[{"name":"a","containerID":"c://1","restartCount":3}]}}"#;

#[test]
fn quantities_and_amounts() {
    fuzz_text(Strict(3_000), &["100Mi", "1.5e3", "+0.25Ei", "12345m", "7.5%", "100%"], |text| {
        let amount = text.parse::<Amount>().map(|it| ([0, 1 << 40, i64::MAX].map(|all| it.of(all)), it.to_string()));
        Quantity::from(text).value().is_some() | amount.is_ok()
    });
}

#[test]
fn selectors() {
    let labels = api::Labels::from([("n".into(), "7".into())]);
    fuzz_text(Strict(2_000), &["a.io/app=web,n!=8", "n in (6, 7),!x", "n>6,m notin(1)"], |text| {
        text.parse::<Selector>().map(|selector| selector.matches(&labels)).is_ok()
    });
}

fn is_usable(settings: anyhow::Result<rules::Settings>) -> bool {
    settings.map(|it| it.lines().iter().map(|line| line.level.of(1 << 40)).max()).is_ok()
}

#[test]
fn kubelets_flags() {
    let empty = tempfile::tempdir().unwrap();
    let unit = format!("[Service]\nEnvironment=\"A=--v=2\"\nExecStart=/bin/kubelet {FLAGS} $A");
    let k3s = "k3s server --kubelet-arg=eviction-hard=memory.available<1Gi --kubelet-arg kube-reserved+=pid=9";
    let seeds = [
        FLAGS,
        &unit,
        k3s,
        "kubelet\0--eviction-hard\0pid.available<9%\0",
        r#"["kubelet", "--kube-reserved", "pid=9"]"#,
    ];
    fuzz_file(Strict(600), &seeds, |path| {
        let saved = kubelet::Saved { config: None, config_dir: None, flags: Some(path.into()) };
        is_usable(saved.read(&Root::new(empty.path())))
    });
}

#[test]
fn kubelets_config() {
    fuzz_text(Strict(400), &[KUBEADM, include_str!("fixtures/thresholds/configz.json")], |text| {
        let inputs = |config| rules::Inputs { config: Some(config), drop_ins: None, flags: rules::Flags::default() };
        is_usable(rules::Document::parse(text, "config").and_then(|config| rules::Settings::merge(&inputs(config))))
    });
}

#[test]
fn each_distributions_processes_units_and_mounts() {
    let k3s = "/usr/local/bin/k3s server\0\0\0";
    let unit = "[Service]\nEnvironmentFile=-/etc/k3s.env\nEnvironment=\"B=5\"\nExecStart=/bin/k3s \\\n server $A --node-name=${B}";
    let launches: [(_, _, &[_]); 4] = [
        ("kubelet", "kubelet\0--config=/k.yaml\0--config-dir\0/d\0", &[("k.yaml", KUBEADM), ("d/1.conf", KUBEADM)]),
        ("kubelite", "kubelite\0--kubelet-args-file=/args\0", &[("args", FLAGS)]),
        (
            "k3s-server",
            k3s,
            &[
                ("etc/systemd/system/k3s.service", unit),
                ("etc/k3s.env", "export A='--kubelet-arg=kube-reserved=pid=9'\n"),
                (
                    "etc/rancher/k3s/config.yaml",
                    "kubelet-arg:\n- eviction-hard=memory.available<1Gi\nwith-node-id: true\n",
                ),
            ],
        ),
        (
            "k3s-server",
            k3s,
            &[("etc/init.d/k3s", "A=\"5\"\ncommand_args=\"server \\\n '--node-name' '${A}' \\\n >>/log\"")],
        ),
    ];
    for (name, command, own) in launches {
        let stat = format!("9 ({name}) S 1 {}500{}\n", "0 ".repeat(17), " 0".repeat(30));
        let common = [
            ("proc/stat", "btime 1700000000\n"),
            ("proc/1/cgroup", "0::/init.scope\n"),
            ("proc/1/mountinfo", MOUNTS),
            ("proc/9/mountinfo", MOUNTS),
            ("proc/9/stat", &stat),
            ("proc/9/cmdline", command),
            ("proc/9/cgroup", "0::/system.slice/k3s.service\n"),
            ("proc/9/status", "Uid:\t0\t0\t0\t0\nNSpid:\t9\n"),
        ];
        fuzz_node(Strict(100), &[&common, own].concat(), |root| {
            is_usable(kubelet::discover(root, &config::Kubelet::default()).map(|found| found.settings))
        });
    }
}

#[test]
fn mount_tables_log_links_and_the_runtimes_files() {
    let (id, layer) = ("ab".repeat(32), "/c/io.containerd.snapshotter.v1.overlayfs/snapshots/1/fs");
    let overlay = format!("23 21 0:50 / /run/c/task/k8s.io/{id}/rootfs rw - overlay overlay rw,upperdir={layer}\n");
    let link = "->/var/log/pods/shop_web_a/app/0.log";
    let files: [(&str, &str); 11] = [
        ("proc/1/mountinfo", &format!("{MOUNTS}{overlay}")),
        ("proc/7/comm", "containerd\n"),
        ("proc/7/cgroup", "0::/system.slice/containerd.service\n"),
        ("proc/7/cmdline", "containerd\0-c\0/c.toml\0--address=/run/c.sock\0"),
        ("proc/8/maps", "7f00-7f80 rw-s 00000000 08:01 77 /tmp/gone (deleted)\n"),
        ("proc/8/fd/3", "->/tmp/gone (deleted)"),
        ("c.toml", "root = '/c'\n[grpc]\naddress = '/run/c.sock'\n"),
        (&format!("{layer}/file"), "content"),
        (&format!("pod/cri-containerd-{id}.scope/cgroup.procs"), "8\n"),
        (&format!("var/log/containers/web_shop_app-{id}.log"), link),
        ("var/log/containers/web_shop_a.log", link),
    ];
    fuzz_node(Strict(300), &files, |root| {
        let filesystems = disk::Filesystems::find(root, &disk::Places::default());
        let cgroups = [("a".into(), root.join("pod"))].into();
        disk::Surveyor::new(root.clone()).survey(&filesystems, &cgroups, true, disk::Wanted::Both);
        disk::workload_containers(root).contains(&id) && filesystems.layers_dir().is_some()
    });
}

#[test]
fn proc_and_both_versions_of_cgroups() {
    let proc = [
        ("meminfo", "MemTotal: 2097152 kB\nMemAvailable: 1024 kB\nSwapTotal: 9 kB\nSwapFree: 8 kB\nHugetlb: 4 kB\n"),
        ("loadavg", "0.1 0.2 0.3 2/400 999\n"),
        ("vmstat", "workingset_refault_file 12\n"),
        (
            "pressure/memory",
            "some avg10=0.00 avg60=0.00 avg300=0.00 total=5\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=4\n",
        ),
        ("spl/kstat/zfs/arcstats", "c_min 4 100\nsize 4 900\n"),
        ("sys/kernel/pid_max", "32768\n"),
    ];
    let v2 =
        "anon 40\nfile 55\nshmem 5\ninactive_file 30\nactive_file 20\nslab_reclaimable 2\nworkingset_refault_file 1\n";
    let v1 =
        "total_rss 40\ntotal_cache 55\ntotal_shmem 5\ntotal_inactive_file 30\ntotal_active_file 20\ntotal_swap 2\n";
    let layouts = [
        (["", ""], "cgroup.controllers", ["memory.current", "memory.max"], v2),
        (["memory", "pids"], "unused", ["memory.usage_in_bytes", "memory.limit_in_bytes"], v1),
    ];
    let pods = [("a".into(), Arc::new(Pod { partly_limited: true, ..Pod::default() }))].into();
    for ([memory, pids], marker, [usage, limit], stat) in layouts {
        let mut files: Vec<_> = proc.iter().map(|(name, text)| (format!("proc/{name}"), *text)).collect();
        files.push((format!("sys/fs/cgroup/{marker}"), "memory pids"));
        for cgroup in ["", "kubepods", "kubepods/poda", "kubepods/poda/1", "kubepods/poda/2"] {
            let most = if cgroup.ends_with("poda") { "max\n" } else { "900\n" };
            let of_memory = [(usage, "100\n"), (limit, most), ("memory.stat", stat), ("cgroup.procs", "8\n9\n")];
            files.extend(of_memory.map(|(name, text)| (format!("sys/fs/cgroup/{memory}/{cgroup}/{name}"), text)));
            files.extend(["current", "max"].map(|name| (format!("sys/fs/cgroup/{pids}/{cgroup}/pids.{name}"), "70\n")));
        }
        fuzz_node(Wrapping(400), &files, |root| {
            let mut sampler = Sampler::new(root.clone(), "/");
            let (readings, mut strain) = sampler.sample(0);
            sampler.read_strain(&mut strain);
            sampler.census(&pods, true).get("a").is_some_and(|pod| pod.memory.is_some()) && readings.len() == 5
        });
    }
}

#[test]
fn the_config() {
    let yaml = "mode: evict\nlisten: 127.0.0.1:9857\nfloors: {memory: 256Mi, disk: 5%, pids: 500}\nmaxVictims: 6\ntiming:\n  \
        lead: 1m12s\n  maxMarginPercent: 4.5\nprotect:\n  selectors:\n  - namespace: a\n    labels: {b: \"1\"}\n\
        recorder: {maxSizeMib: 32}\ndisabledRungs: [hold]\n";
    fuzz_text(Strict(500), &[yaml, &serde_json::to_string(&Config::default()).unwrap()], |text| {
        config::parse(text, "config").is_ok()
    });
}

#[test]
fn manifests_through_the_audit() {
    let list = format!(r#"{{"kind":"List","items":[{POD},{{"kind":"Node","metadata":{{"name":"a"}}}}]}}"#);
    fuzz_file(Strict(200), &[include_str!("fixtures/audit/network.yaml"), &list], |path| {
        let scope = audit::Scope { namespace: None, selector: Selector::default(), protect: Default::default() };
        let mut inventory = audit::Inventory::new(scope);
        inventory.suspect_autoscaler();
        let read = audit::manifests::read(&[path.into()], &mut inventory);
        audit::patch::script(&audit::judge(&inventory, &[]), &[]);
        read.is_ok()
    });
}

#[test]
fn the_api_servers_lists_and_watches() {
    let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    // Last first. When they run out, the server hangs up.
    let answers = Arc::new(Mutex::new(Vec::<Vec<u8>>::new()));
    let script = answers.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            if let Some(body) = answers.lock().unwrap().pop() {
                stream.write_all(&[b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", &body[..]].concat()).ok();
            }
        }
    });
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let (contexts, clusters) =
        (json!([{"name": "c", "context": {"cluster": "c"}}]), json!([{"name": "c", "cluster": {"server": server}}]));
    fs::write(&kubeconfig, json!({"current-context": "c", "contexts": contexts, "clusters": clusters}).to_string())
        .unwrap();
    let cluster =
        Cluster::connect(&Target { kubeconfig: Some(kubeconfig.path().into()), ..Target::default() }).unwrap();
    let runtime = cluster::runtime().unwrap();
    let admit = |pod: api::Pod| drop(policy::admit(&pod, &Default::default(), KubeletVersion(34)));

    let list = format!(r#"{{"kind":"PodList","metadata":{{"resourceVersion":"5"}},"items":[{POD} , {{}}]}}"#);
    fuzz(Strict(150), &[&list], damage, |_, bytes| {
        *script.lock().unwrap() = vec![bytes.into()];
        runtime.block_on(cluster.list("/api/v1/pods", Selectors::default(), admit)).is_ok()
    });
    let events =
        ["ADDED", "BOOKMARK", "DELETED"].map(|kind| format!(r#"{{"type":"{kind}","object":{POD}}}"#).replace('\n', ""));
    fuzz(Strict(150), &[events.join("\n")], damage, |_, bytes| {
        // A last line that is no event ends the watch with a `Down`.
        *script.lock().unwrap() = vec![[bytes, b"\nend\n"].concat(), list.clone().into()];
        let (down, mut deleted) = (tokio::sync::Notify::new(), false);
        let watch = cluster.watch_pods("a", |change| match change {
            Change::Applied(pod) => admit(pod),
            Change::Deleted(_) => deleted = true,
            Change::Down(_) => down.notify_one(),
            _ => {}
        });
        runtime.block_on(async {
            tokio::select! {
                () = watch => unreachable!("a watch never returns"),
                ended = tokio::time::timeout(Duration::from_secs(60), down.notified()) => ended.unwrap(),
            }
        });
        deleted
    });
}

fn written(write: impl FnOnce(&Path)) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    write(&directory.path().join("file"));
    fs::read(directory.path().join("file")).unwrap()
}

#[test]
fn the_journal() {
    let mut seed = written(|path| {
        let (mut journal, file) = (journal::Journal::create(path).unwrap(), PathBuf::from("/a".repeat(400)));
        journal.add(journal::Change::Setting { file: file.clone(), original: "100".into() }).unwrap();
        journal.add(journal::Change::Score { cgroup: file, original: 900 }).unwrap();
    });
    seed.truncate(seed.trim_ascii_end().len());
    fuzz_file(Strict(300), &[seed], |path| journal::read(path).unwrap().0.len() == 2);
}

/// The steps around the first decision on a made-up node, whose victim takes no notice.
fn episode(seed: u64) -> Option<Vec<Entry>> {
    let mut node = simulation::random::history(seed).node;
    let (config, mut state) = (Arc::new(Config { mode: Mode::Enforce, ..Config::default() }), State::default());
    let mut news = vec![News::KubeletLines(node.kubelet_lines()), News::Pods(node.pods())];
    let mut entries = Vec::new();
    for at_ms in (0..300_000).step_by(2_000) {
        node.advance(at_ms + 1);
        let has_disk = node.pools.iter().any(|pool| pool.resource.is_on_disk());
        news.extend(has_disk.then(|| News::Survey(node.survey(0).into())));
        let (readings, census, news) = (node.readings(), Some(node.census().into()), std::mem::take(&mut news));
        let snapshot = Snapshot { at_ms: node.now_ms, unix_ms: at_ms, readings, strain: node.strain(), census, news };
        let before = Box::new(state.clone());
        let commands = state.step(&config, &snapshot);
        // The second checkpoint holds an action in progress.
        let decides = entries.is_empty() && commands.iter().any(|command| matches!(command, Command::Evict { .. }));
        if decides || entries.len() == 3 {
            entries.push(Entry::Checkpoint { config: config.clone(), state: before, after_gap: true });
        }
        if !entries.is_empty() {
            entries.push(Entry::Step { snapshot, commands });
        }
        if entries.len() == 6 {
            return Some(entries);
        }
    }
    None
}

#[test]
fn saved_pods_and_brakes() {
    let entries = (0..).find_map(episode).unwrap();
    let (Entry::Checkpoint { state, config, .. }, Entry::Step { snapshot, .. }) = (&entries[3], &entries[1]) else {
        panic!("an episode has another shape");
    };
    let pods: Vec<_> = state.pods().values().take(4).collect();
    fuzz_file(Wrapping(200), &[written(|path| saved::save(path, &(state.brakes(), pods)).unwrap())], |path| {
        let Some((brakes, pods)) = saved::load(path) else { return false };
        let mut state = State::with_brakes(brakes);
        state.step(config, &Snapshot { news: vec![News::Pods(pods)], ..snapshot.clone() });
        render::screen(&state.view(config, evictguard::model::Detail::All), 0, None, false);
        true
    });
}

fn fuzz_recordings(mutate: Mutation) {
    let record = |entries: Vec<Entry>| written(|path| Writer::create(path).unwrap().append(&entries).unwrap());
    let seeds: Vec<_> = (0..).filter_map(episode).map(record).take(6).collect();
    fuzz(Wrapping(60), &seeds, mutate, |_, bytes| {
        let Ok(replayed) = replay::replay(bytes, "recording", &replay::Changes::default()) else { return false };
        replayed.timeline.iter().for_each(|report| drop(render::report(report)));
        text::duration(replayed.span_ms);
        true
    });
}

#[test]
fn damaged_recordings() {
    fuzz_recordings(damage);
}

#[test]
fn recordings_with_other_numbers() {
    fuzz_recordings(change_a_number);
}

//! The real binary in `report` mode, without privileges or a cluster, on a node made of temporary files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use evictguard::model::{Pod, PodRef, Protection};
use evictguard::store::{BRAKES_FILE, PODS_FILE, saved};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::{Value, json};

const NOBODY: u32 = 65_534;
const PATIENCE: Duration = Duration::from_secs(30);
const RUN: &str = "run --mode report --listen 127.0.0.1:0 --config config.yaml --node worker --log-format json";
const TOTAL_MIB: i64 = 4_096;

struct Node {
    directory: tempfile::TempDir,
    /// Run by its descriptor, since the user that root's tests drop to may not be able to reach the build directory.
    binary: File,
    user: Option<u32>,
}

impl Node {
    /// Its signals are this machine's. No process or cgroup of this machine is in sight, so no real kubelet is found.
    fn real() -> Self {
        let node = Self::empty();
        for name in ["meminfo", "loadavg", "sys"] {
            symlink(format!("/proc/{name}"), node.path("host/proc").join(name)).unwrap();
        }
        node
    }

    fn empty() -> Self {
        let binary = File::open(env!("CARGO_BIN_EXE_evictguard")).unwrap();
        let node =
            Self { directory: tempfile::tempdir().unwrap(), binary, user: geteuid().is_root().then_some(NOBODY) };
        for name in ["", "state", "host", "host/proc"] {
            fs::create_dir_all(node.path(name)).unwrap();
            chown(node.path(name), node.user, node.user).unwrap();
        }
        node.configure("");
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// In place, since the guard keeps the kernel's files open. Padding covers what was there.
    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let file = File::options().write(true).create(true).truncate(false).open(self.path(name)).unwrap();
        file.set_permissions(fs::Permissions::from_mode(0o644)).unwrap();
        let width = file.metadata().unwrap().len() as usize;
        file.write_all_at(format!("{text:\n<width$}").as_bytes(), 0).unwrap();
    }

    fn configure(&self, more: &str) {
        self.write("config.yaml", &format!("recorder: {{directory: {:?}}}\n{more}\n", self.path("recordings")));
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(format!("/proc/self/fd/{}", self.binary.as_raw_fd()));
        command.args(arguments.split_whitespace()).current_dir(&self.directory).stdin(Stdio::null()).env_clear();
        let places = [
            ("HOME", "none"),
            ("KUBECONFIG", "none"),
            ("EVICTGUARD_HOST_ROOT", "host"),
            ("EVICTGUARD_STATE_DIR", "state"),
        ];
        command.envs(places.map(|(variable, name)| (variable, self.path(name))));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Runs a command that must end with this code and say this.
    #[track_caller]
    fn expect(&self, arguments: &str, code: i32, says: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && said.contains(says), "{arguments}: {}: {said}", output.status);
        said
    }

    fn json(&self, arguments: &str, code: i32) -> Value {
        serde_json::from_str(&self.expect(&format!("{arguments} -o json"), code, "")).unwrap()
    }

    fn start(&self, arguments: &str) -> Guard {
        let log = tempfile::NamedTempFile::new().unwrap();
        let child = self.command(&format!("{RUN} {arguments}")).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut guard = Guard { child, log, address: String::new() };
        guard.address = served_address(&guard.logged("serving /metrics"));
        guard
    }
}

struct Guard {
    child: Child,
    log: tempfile::NamedTempFile,
    address: String,
}

fn served_address(line: &Value) -> String {
    line["message"].as_str().unwrap().rsplit(' ').next().unwrap().to_owned()
}

impl Guard {
    fn lines(&self) -> Vec<Value> {
        fs::read_to_string(&self.log).unwrap().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    #[track_caller]
    fn eventually<T>(&self, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
        let began = Instant::now();
        loop {
            if let Some(found) = look() {
                return found;
            }
            assert!(began.elapsed() < PATIENCE, "never saw {what}:\n{}", fs::read_to_string(&self.log).unwrap());
            sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    fn logged(&self, text: &str) -> Value {
        self.eventually(text, || self.lines().into_iter().find(|line| line.to_string().contains(text)))
    }

    fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: guard\r\nConnection: close\r\n\r\n").as_bytes())
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    fn metric(&self, series: &str) -> Option<f64> {
        let prefix = format!("evictguard_{series} ");
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    #[track_caller]
    fn shows(&self, series: &str, value: f64) {
        self.eventually(&format!("{series} {value}"), || self.metric(series).filter(|&shown| shown == value));
    }

    /// It has the lock, and has looked for everything once.
    #[track_caller]
    fn settled(self) -> Self {
        self.shows("problem{problem=\"api\"}", 1.0);
        self
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    fn stop(&mut self) {
        self.signal(Signal::TERM);
        let began = Instant::now();
        while self.child.try_wait().unwrap().is_none() && began.elapsed() < PATIENCE {
            sleep(Duration::from_millis(20));
        }
        assert_eq!(self.child.try_wait().unwrap().and_then(|status| status.code()), Some(0), "{:#?}", self.lines());
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[test]
fn without_a_cluster_it_serves_real_signals_and_says_once_what_it_lacks() {
    let node = Node::real();
    let mut guard = node.start("").settled();
    assert_eq!(guard.get("/healthz").0, 200);
    let memory = <procfs::Meminfo as procfs::Current>::current().unwrap();
    let signal = format!("{{signal=\"{}\"}}", evictguard::model::Signal::RealMemory);
    let capacity = (memory.mem_total - memory.hugetlb.unwrap_or(0)) as f64;
    assert_eq!(guard.metric(&format!("capacity_bytes{signal}")), Some(capacity));
    assert!((1.0..capacity).contains(&guard.metric(&format!("available_bytes{signal}")).unwrap()));
    assert_eq!(guard.metric("pods"), None);
    let (code, why) = guard.get("/readyz");
    assert!(code == 503 && why.contains("no API server"), "{code} {why}");

    node.expect("status", 0, "worker");
    let view = node.json("status", 0);
    assert_eq!((&view["mode"], view["problems"]["kubelet"].is_string()), (&json!("report"), true));

    // Long enough for it to look for kubelet and the API server again.
    sleep(Duration::from_secs(6));
    guard.stop();
    let lines = guard.lines();
    let mut problems: Vec<_> = lines.iter().filter_map(|line| line["problem"].as_str()).collect();
    problems.sort_unstable();
    assert!(problems.windows(2).all(|pair| pair[0] != pair[1]), "{lines:#?}");
    assert!(["api", "cgroups", "kubelet"].iter().all(|problem| problems.contains(problem)), "{lines:#?}");
    node.expect("status", 2, "state");
}

#[test]
fn it_does_not_start_on_a_bad_config_or_a_missing_kubeconfig() {
    let node = Node::real();
    node.expect(&format!("{RUN} --kubeconfig absent.conf"), 2, "absent.conf");
    node.expect(&format!("{RUN} --record absent/recording"), 2, "absent/recording");
    node.configure("maxVictim: 3");
    node.expect(RUN, 2, "maxVictims");
    fs::remove_file(node.path("config.yaml")).unwrap();
    node.expect(RUN, 2, "config.yaml");
}

#[test]
fn a_bad_reload_keeps_the_old_config_until_a_good_one() {
    let node = Node::real();
    node.configure("maxVictims: 3");
    let guard = node.start("").settled();
    guard.shows("config_last_reload_successful", 1.0);
    // The file is as it was, so only the signal can have caused this.
    guard.signal(Signal::HUP);
    guard.shows("config_reloads_total{outcome=\"done\"}", 1.0);

    node.configure("maxVictims: 4\nfloors: {memory: lots}");
    guard.signal(Signal::HUP);
    guard.shows("config_last_reload_successful", 0.0);
    guard.logged("keeping the previous config");
    assert_eq!(guard.metric("max_victims"), Some(3.0));

    node.configure("maxVictims: 5");
    guard.signal(Signal::HUP);
    guard.shows("max_victims", 5.0);
    guard.shows("config_last_reload_successful", 1.0);
}

#[test]
fn a_second_guard_waits_visibly_and_takes_over() {
    let node = Node::real();
    let mut first = node.start("").settled();
    let (second, mut third) = (node.start(""), node.start(""));
    second.logged("another guard holds the lock");
    second.eventually("why it is not ready", || second.get("/readyz").1.contains("another guard").then_some(()));
    assert_eq!((second.get("/healthz").0, second.get("/readyz").0), (200, 503));
    third.stop();
    node.expect("status", 0, "worker");

    first.stop();
    let second = second.settled();
    node.expect("status", 0, "worker");
    // Killed, it leaves its socket behind.
    drop(second);
    let _next = node.start("").settled();
    node.expect("status", 0, "worker");
}

#[test]
fn the_pause_file_shows_within_ten_seconds() {
    let node = Node::real();
    let guard = node.start("").settled();
    assert_eq!(guard.metric("paused"), Some(0.0));
    let began = Instant::now();
    node.write("state/paused", "");
    // By the log first, since a scrape wakes the guard.
    guard.logged("paused: only reporting");
    guard.shows("paused", 1.0);
    assert!(began.elapsed() < Duration::from_secs(10), "{:?}", began.elapsed());
    fs::remove_file(node.path("state/paused")).unwrap();
    guard.shows("paused", 0.0);
}

#[test]
fn a_log_that_nobody_reads_stalls_nothing() {
    let node = Node::real();
    let (reader, mut writer) = std::io::pipe().unwrap();
    let child = node.command(RUN).stderr(writer.try_clone().unwrap()).spawn().unwrap();
    let mut guard = Guard { child, log: tempfile::NamedTempFile::new().unwrap(), address: String::new() };
    let mut lines = BufReader::new(&reader).lines().map(Result::unwrap);
    let serving = lines.find(|line| line.contains("serving /metrics") || !line.starts_with('{')).unwrap();
    guard.address = served_address(&serde_json::from_str(&serving).expect(&serving));
    // Byte by byte, so that no page of the pipe has room for a line. It ends when the reader is dropped.
    std::thread::spawn(move || while writer.write_all(b"\n").is_ok() {});
    let mut last = 0;
    guard.eventually("a full pipe", || {
        let held = rustix::io::ioctl_fionread(&reader).unwrap();
        (held >= 4_096 && held == std::mem::replace(&mut last, held)).then_some(())
    });

    // The housekeeper logs each reload, and the guard's own thread each pause.
    node.configure("maxVictims: 2");
    guard.signal(Signal::HUP);
    node.write("state/paused", "");
    guard.shows("max_victims", 2.0);
    guard.shows("paused", 1.0);
    assert_eq!(guard.get("/healthz").0, 200);
    guard.stop();
}

#[test]
fn damaged_state_does_not_stop_it() {
    let node = Node::real();
    let journals = evictguard::act::undo::JOURNALS;
    for name in [PODS_FILE, BRAKES_FILE, "taint.json", "status.sock"].iter().chain(&journals) {
        node.write(&format!("state/{name}"), "{\"version\":1,\"value\":\0é");
        chown(node.path("state").join(name), node.user, node.user).unwrap();
    }
    let mut guard = node.start("").settled();
    guard.logged(PODS_FILE);
    guard.logged(BRAKES_FILE);
    assert_eq!((guard.get("/healthz").0, guard.metric("pods")), (200, None));
    node.expect("status", 0, "worker");
    guard.stop();
}

#[test]
fn a_recording_replays_exactly_and_a_bad_one_is_explained() {
    let node = Node::real();
    let mut guard = node.start("--record whole").settled();
    guard.stop();
    node.expect("replay whole", 0, "every decision is as recorded");
    let whole = fs::read_to_string(node.path("whole")).unwrap();
    let steps = whole.lines().filter(|line| line.starts_with("{\"step\"")).count();
    assert_eq!(node.json("replay whole", 0)["steps"], steps);

    node.write("cut", &whole[..whole.len() - 10]);
    node.expect("replay cut", 0, "ends in the middle of a sample");
    node.write("header", whole.lines().next().unwrap());
    node.expect("replay header", 2, "holds no samples");
    node.write("newer", &whole.replacen("\"version\":2", "\"version\":3", 1));
    node.expect("replay newer", 2, "newer release");
    node.expect("replay config.yaml", 2, "is not a recording");
}

/// Sets each pod's memory, and `MemAvailable` to what they leave.
fn set_memory(node: &Node, pods_mib: [(&str, i64); 3]) {
    let used_mib = pods_mib.iter().map(|(_, mib)| mib).sum();
    let pods = pods_mib.map(|(name, mib)| (format!("kubepods/pod{name}"), mib));
    for (cgroup, mib) in pods.into_iter().chain([("kubepods".into(), used_mib), (String::new(), used_mib)]) {
        let stat = format!("anon {}\nfile 0\ninactive_file 0\nactive_file 0\n", mib << 20);
        node.write(&format!("host/sys/fs/cgroup/{cgroup}/memory.stat"), &stat);
        node.write(&format!("host/sys/fs/cgroup/{cgroup}/memory.current"), &(mib << 20).to_string());
    }
    let meminfo = format!("MemTotal: {} kB\nMemAvailable: {} kB\n", TOTAL_MIB << 10, (TOTAL_MIB - used_mib) << 10);
    node.write("host/proc/meminfo", &meminfo);
}

#[test]
fn falling_memory_names_the_pod_that_grows_and_another_floor_replays_differently() {
    let node = Node::empty();
    node.configure("floors: {memory: 500Mi}");
    node.write("host/sys/fs/cgroup/cgroup.controllers", "memory pids");
    node.write("host/proc/loadavg", "0.1 0.2 0.3 2/400 999");
    node.write("host/proc/sys/kernel/pid_max", "32768");
    node.write("host/proc/sys/net/netfilter/nf_conntrack_count", "950");
    node.write("host/proc/sys/net/netfilter/nf_conntrack_max", "1000");
    let leak = |mib| set_memory(&node, [("cni", 1_500), ("steady", 1_400), ("leak", mib)]);
    leak(100);
    let pods = ["cni", "steady", "leak"].map(|name| Pod {
        id: name.into(),
        api: PodRef { namespace: "shop".into(), name: name.into(), uid: name.into(), owner: None },
        protection: (name == "cni").then(|| Protection::Networking("cilium".into())),
        ..Pod::default()
    });
    saved::save(&node.path("state").join(PODS_FILE), &json!({"paused": false, "pods": pods})).unwrap();

    let mut guard = node.start("--record recording").settled();
    guard.shows("protected_pods", 1.0);
    guard.shows(r#"exposed_pod{pod_namespace="shop",pod_name="cni"}"#, 1.0);
    guard.logged("kubelet may evict networking pods: shop/cni");
    guard.shows(r#"shortage{shortage="conntrack"}"#, 1.0);
    node.expect("status", 0, "the conntrack table is 95% full");
    node.expect("status", 0, "Kubelet may evict networking pods: shop/cni");
    guard.shows(r#"protected_pod_queue_place{resource="memory",pod_namespace="shop",pod_name="cni"}"#, 1.0);
    assert_eq!((guard.get("/readyz").0, guard.metric("would_act_total{resource=\"memory\"}")), (200, Some(0.0)));
    for mib in (100..=800).step_by(20) {
        leak(mib);
        sleep(Duration::from_millis(100));
    }
    assert_eq!(guard.logged("WouldAct")["pod"], "shop/leak");
    guard.shows("would_act_total{resource=\"memory\"}", 1.0);
    assert_eq!(guard.metric("decisions_total{resource=\"memory\"}"), Some(0.0));
    guard.stop();

    node.expect("replay recording", 0, "shop/leak");
    node.write("lower.yaml", "floors: {memory: 10Mi}");
    node.expect("replay recording --config lower.yaml", 1, "up to the first decision that differs");
    let (same, lower) = (node.json("replay recording", 0), node.json("replay recording --config lower.yaml", 1));
    assert!(lower["steps"].as_u64() < same["steps"].as_u64());
    assert_eq!(lower["difference"]["unix_ms"], same["timeline"][0]["unix_ms"]);
    assert_eq!(lower["difference"]["replayed"], json!([]));
}

#[test]
fn what_it_cannot_restore_is_kept_and_shown_until_undo_has_restored_it() {
    let node = Node::real();
    let (file, journal) = ("sys/fs/cgroup/poda/pids.max", "state/holds.journal");
    node.write(&format!("host/{file}"), "70");
    let path = node.path("host").join(file);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o444)).unwrap();
    let entry = json!({"version": 1, "change": {"setting": {"file": format!("/{file}"), "original": "4096"}}});
    node.write(journal, &format!("{:1023}\n", entry.to_string()));
    chown(node.path(journal), node.user, node.user).unwrap();

    node.start("").settled().stop();
    let guard = node.start("").settled();
    guard.shows("problem{problem=\"undo-holds\"}", 1.0);
    let problem = node.json("status", 0)["problems"]["undo-holds"].to_string();
    assert!(problem.contains("pids.max to 4096") && problem.contains("evictguard undo"), "{problem}");
    node.expect("undo --config config.yaml", 1, "cannot restore");

    // Held still, so that `undo` is the one to restore it.
    guard.signal(Signal::STOP);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
    node.expect("undo --config config.yaml", 0, "pids.max to 4096");
    assert_eq!(fs::read_to_string(&path).unwrap(), "4096");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o444)).unwrap();
    guard.signal(Signal::CONT);
    guard.logged("no longer a problem: cannot restore");
    assert_eq!(fs::read_to_string(node.path(journal)).unwrap().trim(), "");
}

#[test]
fn undo_with_nothing_to_undo_succeeds() {
    let node = Node::real();
    node.expect("undo --config config.yaml", 0, "Nothing to undo");
    let mut guard = node.start("").settled();
    node.expect("undo --config config.yaml", 0, "a guard is running");
    guard.stop();
    node.expect("undo --config config.yaml --purge", 0, "Nothing to undo");
    assert!(!node.path("state").exists());
}

#[test]
fn undo_falls_back_to_kubelets_kubeconfig_and_node_name() {
    let (node, server) = (Node::real(), TcpListener::bind("127.0.0.1:0").unwrap());
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
    });
    std::thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}", json!({"metadata": {}, "items": []})).ok();
        }
    });
    // Kubelet's paths are the node's own, and the guard sees that one at the same place.
    let path = node.path("kubelet.conf");
    node.write("kubelet.conf", &kubeconfig.to_string());
    node.configure(&format!("kubelet: {{flags: ['--kubeconfig={}', --hostname-override=named]}}", path.display()));
    node.write("state/taint.json", "");
    for (more, says) in [("", "Restored the taints of node named"), ("--taints", "Nothing to undo")] {
        let output =
            node.command(&format!("undo --config config.yaml {more}")).env_remove("KUBECONFIG").output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(says), "{output:?}");
    }
}

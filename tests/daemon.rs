//! The daemon in `report` mode, without a cluster.

mod fake_node;
mod program;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::thread::sleep;
use std::time::{Duration, Instant};

use evictguard::model::{Pod, PodRef, Protection};
use evictguard::store::{BRAKES_FILE, PEAKS_FILE, PODS_FILE, PUBLISHED_FILE, saved};
use fake_node::{Guard, Node, RUN, served_address, set_memory, small_node};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn off_a_node_it_serves_real_signals_and_says_once_and_calmly_that_there_is_no_kubelet() {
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

    let screen = node.expect("status", 0, "There is no kubelet on this machine");
    assert!(!screen.contains("DEGRADED") && !screen.contains("Problem"), "{screen}");
    let view = node.json("status", 0);
    assert_eq!((&view["mode"], view["problems"]["kubelet"].is_string()), (&json!("report"), true));

    // Long enough for it to look for kubelet and the API server again.
    sleep(Duration::from_secs(6));
    guard.stop();
    let lines = guard.lines();
    let notes = lines.iter().filter(|line| line.to_string().contains("no kubelet"));
    assert!(notes.count() == 1 && lines.iter().all(|line| line["level"] == "INFO"), "{lines:#?}");
    node.expect("status", 2, "state");
}

#[test]
fn on_a_node_it_warns_once_of_each_thing_that_it_lacks() {
    let node = small_node();
    set_memory(&node, [("a", 1), ("b", 1), ("c", 1)]);
    let mut guard = node.start("").settled();
    node.expect("status", 0, "DEGRADED");
    sleep(Duration::from_secs(6));
    guard.stop();
    let lines = guard.lines();
    let mut problems: Vec<_> = lines.iter().filter_map(|line| line["problem"].as_str()).collect();
    problems.sort_unstable();
    assert!(problems.windows(2).all(|pair| pair[0] != pair[1]), "{lines:#?}");
    assert!(["api", "kubelet"].iter().all(|problem| problems.contains(problem)), "{lines:#?}");
}

#[test]
fn advice_counts_what_is_outside_the_pods_and_says_how_long_it_has_watched() {
    let node = small_node();
    node.expect("advise --config config.yaml", 2, "run this on a node");
    node.configure("kubelet: {flags: ['--kube-reserved=cpu=70m']}");
    node.write("host/proc/meminfo", &format!("MemTotal: {} kB\nMemAvailable: {} kB\n", 4_000 << 10, 2_400 << 10));
    let kubelet = "system.slice/kubelet.service";
    for (cgroup, anon_mib, cache_mib) in [("", 1_500_i64, 2_000_i64), ("kubepods", 1_000, 300), (kubelet, 100, 60)] {
        let (anon, cache) = (anon_mib << 20, cache_mib << 20);
        let stat = format!("anon {anon}\nfile {cache}\ninactive_file 0\nactive_file {cache}\n");
        node.write(&format!("host/sys/fs/cgroup/{cgroup}/memory.stat"), &stat);
    }
    node.write(&format!("host/sys/fs/cgroup/{kubelet}/cgroup.procs"), "7");
    node.write("host/proc/7/comm", "containerd");
    node.write("host/sys/fs/cgroup/kubepods/pids.current", "150");
    node.expect("advise --config config.yaml", 0, "too brief");
    let settings = node.json_of_stdout("advise --config config.yaml")["settings"].take();
    let value = |section: &str, key: &str| settings[section][key]["value"].as_str().unwrap().to_owned();
    assert_eq!([value("kubeReserved", "memory"), value("kubeReserved", "cpu")], ["200Mi", "70m"]);
    assert_eq!([value("systemReserved", "memory"), value("systemReserved", "pid")], ["820Mi", "500"]);
    assert_eq!(value("evictionHard", "memory.available"), "236Mi");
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
    assert!(node.expect("status", 0, "").lines().next().unwrap().contains("paused"));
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
    for name in
        [PODS_FILE, BRAKES_FILE, PEAKS_FILE, PUBLISHED_FILE, "taint.json", "status.sock"].iter().chain(&journals)
    {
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

#[test]
fn falling_memory_names_the_pod_that_grows_and_another_floor_replays_differently() {
    let node = small_node();
    node.write("host/proc/sys/net/netfilter/nf_conntrack_count", "950");
    node.write("host/proc/sys/net/netfilter/nf_conntrack_max", "1000");
    let leak = |mib| set_memory(&node, [("cni", 1_500), ("steady", 1_400), ("leak", mib)]);
    leak(100);
    let pods = ["cni", "steady", "leak"].map(|name| Pod {
        id: name.into(),
        api: PodRef { namespace: "shop".into(), name: name.into(), uid: name.into(), ..PodRef::default() },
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
    guard.shows(r#"workload_would_act_total{resource="memory",pod_namespace="shop",workload="Pod/leak"}"#, 1.0);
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

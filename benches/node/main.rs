//! Times every command and `/metrics` at three sizes, each ten times the last.
//!
//! ```text
//! deploy/build-binary
//! EVICTGUARD_K8S_BIN=DIRECTORY cargo test --bench node -- --nocapture
//! ```
//!
//! It needs GNU time. The API server is real; the node is made of files, and its guard only reports.

#[allow(dead_code, reason = "the other benchmarks use the rest")]
#[path = "../common/mod.rs"]
mod common;
#[path = "../../tests/control_plane/mod.rs"]
mod control_plane;
mod host;
#[path = "../../tests/program/mod.rs"]
mod program;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use common::{create_all, elapsed_ms, median, realistic, release_binary, timed};
use control_plane::ControlPlane;
use control_plane::objects::{node, pod, with, workload};
use host::Host;
use serde_json::json;

const SIZES: [usize; 3] = [25, 250, 2_500];
const ROUNDS: usize = 5;

/// A row's name, milliseconds and peak MiB.
type Row = (&'static str, [f64; 2]);

#[test]
fn measure() {
    let plane = ControlPlane::start();
    let mut table = BTreeMap::<_, String>::new();
    for size in SIZES {
        let (name, host) = populate(&plane, size);
        let config =
            host.write("config.yaml", "kubelet: {flags: ['--eviction-hard=memory.available<1Gi,nodefs.available<1%']}");
        let on_node = ["--node", &name, "--config", &config, "--host-root", host.0.to_str().unwrap()];
        let rows = [
            daemon(&plane, &host, &on_node, size),
            one_shots(&plane, &host, &name, &on_node),
            files(&plane, &host, size),
        ];
        for (index, (row, [ms, mib])) in rows.into_iter().flatten().enumerate() {
            *table.entry((index, row)).or_default() += &format!("\t{ms:.1} ms\t{mib:.1} MiB");
        }
    }
    let rows: String = table.iter().map(|((_, row), cells)| format!("{row}{cells}\n")).collect();
    let heading = SIZES.map(|size| format!("\t{size}\t")).concat();
    print!("{}", evictguard::model::text::aligned(&format!("{heading}\n{rows}")));
}

fn populate(plane: &ControlPlane, pods: usize) -> (String, Host) {
    let name = format!("node-{pods}");
    plane.create(with(node(&name), json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}})));
    let app = |index| realistic(pod(&name, &format!("app-{index}"), &name));
    plane.create(app(0));
    create_all(plane, (1..pods).map(app));
    let listed = plane.list(&format!("/api/v1/namespaces/{name}/pods"));
    let uids: Vec<_> = listed.iter().map(|pod| pod["metadata"]["uid"].as_str().unwrap().to_owned()).collect();
    let host = Host::create(&plane.directory.join(&name), &uids);
    (name, host)
}

fn medians(mut round: impl FnMut() -> [f64; 2]) -> [f64; 2] {
    let rounds = [(); ROUNDS].map(|()| round());
    [0, 1].map(|figure| median(rounds.map(|round| round[figure])))
}

fn command(plane: &ControlPlane, arguments: &[&[&str]]) -> [f64; 2] {
    medians(|| timed(plane, &release_binary(), &arguments.concat()))
}

fn get(address: SocketAddr, path: &str) -> std::io::Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut answer).map(|_| answer)
}

fn daemon(plane: &ControlPlane, host: &Host, on_node: &[&str], pods: usize) -> Vec<Row> {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let state = ["--state-dir", &host.0.join("state").display().to_string()];
    let mut run = Command::new(release_binary());
    run.args(["run", "--mode", "report", "--listen", &address.to_string()]).args(state).args(on_node);
    let mut guard = run.env("KUBECONFIG", &plane.kubeconfig).stderr(Stdio::null()).spawn().unwrap();
    let ready = || get(address, "/readyz").is_ok_and(|answer| answer.ends_with("ok\n"));
    let start_ms = elapsed_ms(|| assert!((0..30_000).inspect(|_| sleep(Duration::from_millis(1))).any(|_| ready())));
    let process = procfs::process::Process::new(guard.id() as i32).unwrap();
    let peak_mib = || process.status().unwrap().vmhwm.unwrap() as f64 / 1024.0;
    let scrape = || {
        let whole = || assert!(get(address, "/metrics").unwrap().contains(&format!("evictguard_pods {pods}\n")));
        [elapsed_ms(whole), peak_mib()]
    };
    // The guard makes one view a second, and for `status` reads every cgroup once memory has moved by 0.5%.
    let mut levels = [500_000, 510_000].into_iter().cycle();
    let mut go_stale = || {
        sleep(Duration::from_millis(1_100));
        host.set_available(levels.next().unwrap());
    };
    let mut rows = vec![("run, until ready", [start_ms, peak_mib()])];
    rows.push(("/metrics", medians(|| (go_stale(), scrape()).1)));
    rows.push(("/metrics, again within a second", medians(scrape)));
    let status = [&["status"][..], &state].concat();
    rows.push(("status, afresh", medians(|| (go_stale(), timed(plane, &release_binary(), &status)).1)));
    rows.push(("status -o json", command(plane, &[&status, &["-o", "json"]])));
    rows.push(("/healthz", medians(|| [elapsed_ms(|| drop(get(address, "/healthz").unwrap())), peak_mib()])));
    guard.kill().and_then(|()| guard.wait()).unwrap();
    rows.push(("undo", command(plane, &[&["undo"], &state, on_node])));
    rows
}

fn one_shots(plane: &ControlPlane, host: &Host, node: &str, on_node: &[&str]) -> Vec<Row> {
    let kubelet = host.write("kubelet.yaml", include_str!("../../tests/fixtures/thresholds/kubeadm.yaml"));
    vec![
        ("rank", command(plane, &[&["rank"], on_node])),
        ("rank --signal disk", command(plane, &[&["rank", "--signal", "disk"], on_node])),
        ("drain --dry-run", command(plane, &[&["drain", node, "--dry-run", "--force"]])),
        ("thresholds", command(plane, &[&["thresholds", "--kubelet-config", &kubelet]])),
        ("completions", command(plane, &[&["completions", "bash"]])),
    ]
}

/// Files of this many workloads, selectors and episodes.
fn files(plane: &ControlPlane, host: &Host, size: usize) -> Vec<Row> {
    let spec = realistic(json!({}))["spec"].take();
    let app = |index| workload("DaemonSet", "apps", &format!("app-{index}"), spec.clone());
    let manifests: Vec<_> = (0..size).map(app).collect();
    let yaml = host.write("apps.yaml", &serde_saphyr::to_string_multiple(&manifests).unwrap());
    let json = host.write("apps.json", &json!({"kind": "List", "items": manifests}).to_string());

    let selectors: String =
        (0..size).map(|index| format!("  - {{namespace: team-{index}, labels: {{app: db}}}}\n")).collect();
    let config = host.write("selectors.yaml", &format!("protect:\n  selectors:\n{selectors}"));

    let (header, episode) = include_str!("../../examples/memory-leak.jsonl").split_once('\n').unwrap();
    let episodes = episode.replace(r#""after_gap":false"#, r#""after_gap":true"#).repeat(size / SIZES[0]);
    let recording = host.write("recording", &format!("{header}\n{episodes}"));
    vec![
        ("audit -f, YAML", command(plane, &[&["audit", "-f", &yaml]])),
        ("audit -f, JSON", command(plane, &[&["audit", "-f", &json]])),
        ("config check", command(plane, &[&["config", "check", &config]])),
        ("replay", command(plane, &[&["replay", &recording]])),
    ]
}

//! A stopwatch, and pods of a realistic size.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use evictguard::cluster::{self, Write};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::control_plane::objects::with;
use crate::control_plane::{ControlPlane, connect, path_of, said};

pub const ROUNDS: usize = 5;

pub fn release_binary() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("../release/evictguard")
}

pub fn elapsed_ms(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e3
}

/// Milliseconds on the clock, and peak resident MiB.
pub fn timed(plane: &ControlPlane, program: &Path, arguments: &[&str]) -> [f64; 2] {
    let mut time = Command::new("time");
    time.args(["-f", "%M"]).arg(program).args(arguments).stdout(Stdio::null());
    time.envs(plane.kubectl_command().get_envs().map(|(key, value)| (key, value.unwrap())));
    let mut outcome = Default::default();
    let ms = elapsed_ms(|| outcome = said(time.output().unwrap()));
    let (code, text) = outcome;
    assert_eq!(code, 0, "{arguments:?}: {text}");
    [ms, text.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0]
}

pub fn median<const ROUNDS: usize>(mut figures: [f64; ROUNDS]) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[ROUNDS / 2]
}

/// Prints each command's median time and memory, and what part of kubectl's they are.
pub fn compare_with_kubectl(plane: &ControlPlane, kubectls: &[&str], ours: &[&[&str]]) {
    let (kubectl, release) = (PathBuf::from(plane.kubectl_command().get_program()), release_binary());
    let commands: Vec<_> = [(&kubectl, kubectls)].into_iter().chain(ours.iter().map(|it| (&release, *it))).collect();
    // Rounds take the commands in turn, so that none has the machine at a better moment.
    let round = |()| commands.iter().map(|(program, arguments)| timed(plane, program, arguments)).collect::<Vec<_>>();
    let rounds = [(); ROUNDS].map(round);
    let medians = |command: usize| [0, 1].map(|figure| median(rounds.each_ref().map(|round| round[command][figure])));
    for (command, (_, arguments)) in commands.iter().enumerate() {
        let ([ms, mib], [kubectl_ms, kubectl_mib]) = (medians(command), medians(0));
        let (time, memory) = (100.0 * ms / kubectl_ms, 100.0 * mib / kubectl_mib);
        println!("{:<22}{ms:6.0} ms ({time:3.0}%) {mib:7.1} MiB ({memory:5.1}%)", arguments.join(" "));
    }
}

/// As many as kubelet lists in a Node's status.
pub fn images() -> Vec<Value> {
    let image =
        |index| json!({"names": [format!("registry.test/image-{index}@sha256:{index:064}")], "sizeBytes": 1 << 27});
    (0..50).map(image).collect()
}

/// Gives a pod two containers with the usual settings, and a status as kubelet writes it.
pub fn realistic(pod: Value) -> Value {
    let since = "2026-01-01T00:00:00Z";
    let setting =
        |index| json!({"name": format!("SERVICE_SETTING_{index}"), "value": format!("value-of-setting-{index}")});
    let container = |name| {
        json!({
            "name": name,
            "image": format!("registry.test/{name}:1.2.3"),
            "args": ["--listen=:8080", "--log-format=json"],
            "env": (0..10).map(setting).collect::<Vec<_>>(),
            "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8080}},
            "volumeMounts": [{"name": "settings", "mountPath": "/etc/settings", "readOnly": true}],
        })
    };
    let status = |name| {
        json!({
            "name": name,
            "ready": true,
            "image": format!("registry.test/{name}:1.2.3"),
            "imageID": format!("registry.test/{name}@sha256:{:064}", 0),
            "containerID": format!("containerd://{:064}", 0),
            "state": {"running": {"startedAt": since}},
        })
    };
    let conditions = ["PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": since}));
    let (containers, statuses) = (["main", "sidecar"].map(container), ["main", "sidecar"].map(status));
    let volumes = json!([{"name": "settings", "configMap": {"name": "settings"}}]);
    let status = json!({"conditions": conditions, "containerStatuses": statuses, "startTime": since});
    with(pod, json!({"spec": {"containers": containers, "volumes": volumes}, "status": status}))
}

/// Many at a time, so that etcd can commit them together.
pub fn create_all(plane: &ControlPlane, objects: impl Iterator<Item = Value>) {
    let cluster = connect(&plane.kubeconfig);
    let create = async |object: Value| {
        let path = path_of(&object);
        cluster.write(Write::Create, path.rsplit_once('/').unwrap().0, &object).await.unwrap();
        if object["kind"] == "Pod" {
            cluster.write(Write::Patch, &format!("{path}/status"), &json!({"status": object["status"]})).await.unwrap();
        }
    };
    cluster::runtime().unwrap().block_on(stream::iter(objects).for_each_concurrent(16, create));
}

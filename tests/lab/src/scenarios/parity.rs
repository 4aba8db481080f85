//! The guard's picture of kubelet against kubelet's own word.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Scenario, scenario};
use crate::guard::Guard;
use crate::lab::{sleep_s, within};
use crate::pods::{Pod, items, pod};
use crate::trial::Trial;

const MIXES_PER_SIGNAL: u64 = 5;
const PODS_PER_MIX: u64 = 5;
const CLASSES: [(&str, i32); 3] = [("low", -10), ("plain", 0), ("business", 1000)];

pub fn all() -> Vec<Scenario> {
    let reporting = |name, play| Scenario { guard: Guard::Report, spoils_node: true, ..scenario(name, play) };
    vec![
        Scenario { spoils_node: false, ..reporting("signals", signals) },
        reporting("thresholds", thresholds),
        reporting("queues", queues),
    ]
}

fn signals(t: &mut Trial) -> Result<()> {
    t.start([pod("ballast", "memory:200:200 cache:100:200 inodes:2000:3000 threads:200:200")])?;
    sleep_s(25.0);
    let (node, status) =
        (t.lab.kubelet("stats/summary")?["node"].take(), t.lab.node_json("evictguard status -o json")?);
    let pods = items(&node["systemContainers"])
        .iter()
        .find(|it| it["name"] == "pods")
        .context("no figures for the pods' cgroup")?;
    let tasks_left =
        node["rlimit"]["maxpid"].as_i64().zip(node["rlimit"]["curproc"].as_i64()).map(|(max, used)| max - used);
    let theirs = [
        ("memory.available", &node["memory"]["availableBytes"]),
        ("allocatableMemory.available", &pods["memory"]["availableBytes"]),
        ("nodefs.available", &node["fs"]["availableBytes"]),
        ("nodefs.inodesFree", &node["fs"]["inodesFree"]),
        ("imagefs.available", &node["runtime"]["imageFs"]["availableBytes"]),
        ("imagefs.inodesFree", &node["runtime"]["imageFs"]["inodesFree"]),
        ("containerfs.available", &node["runtime"]["containerFs"]["availableBytes"]),
        ("containerfs.inodesFree", &node["runtime"]["containerFs"]["inodesFree"]),
        ("pid.available", &json!(tasks_left)),
    ];
    for (signal, theirs) in theirs {
        let ours = items(&status["signals"])
            .iter()
            .find(|it| it["signal"] == signal)
            .with_context(|| format!("no {signal}"))?;
        let number = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
        let off_percent = 100.0 * (number(&ours["available"]) - number(theirs)).abs() / number(&ours["capacity"]);
        t.notes.insert(signal.into(), format!("{off_percent:.2}%").into());
        t.expect(off_percent < 1.0, format!("{signal} is off by {off_percent:.2}% of capacity"));
    }
    Ok(())
}

/// Lines of the config file, flags, and the bodies of drop-ins.
const WAYS: [(&str, &str, &[&str]); 11] = [
    ("", "", &[]),
    ("evictionHard: {memory.available: 150Mi}", "", &[]),
    ("evictionHard: {}", "", &[]),
    ("mergeDefaultEvictionSettings: true\nevictionHard: {memory.available: 7.5%, pid.available: '200'}", "", &[]),
    ("evictionHard: {nodefs.available: 0%, imagefs.available: 100%, nodefs.inodesFree: 1k}", "", &[]),
    ("evictionSoft: {memory.available: 0.2Gi}\nevictionSoftGracePeriod: {memory.available: 1m30s}", "", &[]),
    ("evictionHard: {nodefs.available: 12%}", "--eviction-hard=memory.available<120Mi,pid.available<5%", &[]),
    ("", "--eviction-soft nodefs.available<20% --eviction-soft-grace-period nodefs.available=2m", &[]),
    ("", "--config-dir=/etc/kubelet.d", &["evictionHard: {memory.available: 130Mi}"]),
    (
        "evictionHard: {memory.available: 110Mi, nodefs.available: 5%}",
        "--config-dir /etc/kubelet.d",
        &[
            "evictionHard: {imagefs.available: 6%, memory.available: '1e8'}",
            "evictionHard: {nodefs.available: null, imagefs.available: 7%}",
        ],
    ),
    (
        "",
        "--config-dir=/etc/kubelet.d --eviction-hard=nodefs.inodesFree<3% --eviction-hard=memory.available<90M",
        &["evictionHard: {pid.available: 1%}"],
    ),
];

fn thresholds(t: &mut Trial) -> Result<()> {
    for (way, (lines, flags, drop_ins)) in WAYS.iter().enumerate() {
        t.lab.node("rm -rf /etc/kubelet.d")?;
        for (number, body) in drop_ins.iter().enumerate() {
            let header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
            t.lab.write(&format!("/etc/kubelet.d/{number}0.conf"), format!("{header}\n{body}\n"))?;
        }
        t.lab.configure_kubelet(&format!("{lines}\n"), flags)?;
        let (theirs, ours) =
            (t.lab.kubelet("configz")?["kubeletconfig"].take(), t.lab.node_json("evictguard thresholds -o json")?);
        let mut in_force = 0;
        for (kind, key) in [("hard", "evictionHard"), ("soft", "evictionSoft")] {
            let mut theirs = theirs[key].as_object().cloned().unwrap_or_default();
            theirs.retain(|_, level| level != "0%" && level != "100%");
            in_force += theirs.len();
            t.expect(
                ours[kind] == Value::Object(theirs.clone()),
                format!("way {way}: {kind} is {} and not {theirs:?}", ours[kind]),
            );
        }
        let daemons = || {
            let status = t.lab.node_json("evictguard status -o json")?;
            let signals = items(&status["signals"]).iter().filter(|it| it["signal"] != "allocatableMemory.available");
            Ok(signals.flat_map(|it| items(&it["lines"])).filter(|line| line["kind"] != "floor").count() == in_force)
        };
        let followed = within(15, daemons)?;
        t.expect(followed, format!("way {way}: the daemon did not follow kubelet's restart"));
    }
    t.notes.insert("ways".into(), WAYS.len().into());
    Ok(())
}

/// Kubelet ranks static pods in every round and never evicts them, so a threshold that is always met gives its order
/// for as long as it is wanted.
fn queues(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.lab.kubectl("delete pods,daemonsets -A -l 'k8s-app!=kube-proxy' --field-selector metadata.name!=kube-proxy --grace-period 1")?;
    let class = |(name, value)| json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value});
    t.lab.apply(&CLASSES.map(class))?;
    // Each is above what is free, and leaves enough allocatable for the pods to be admitted.
    let signals = [
        ("memory", "memory.available: 60%"),
        ("disk", "nodefs.available: 80%"),
        ("inodes", "nodefs.inodesFree: 99%"),
        ("pids", "pid.available: 99%"),
    ];
    t.lab.node("fallocate -l 500M /dev/shm/ballast")?;
    let mut seeds = 1..;
    for (resource, threshold) in signals {
        t.lab.configure_kubelet(
            &format!("evictionHard: {{{threshold}}}\nvolumeStatsAggPeriod: 2s\nenforceNodeAllocatable: []\n"),
            "",
        )?;
        let mut agreed = 0;
        for seed in seeds.by_ref().take(MIXES_PER_SIGNAL as usize) {
            match compare_mix(t, resource, seed)? {
                None => agreed += 1,
                Some(difference) => t.faults.push(format!("{resource}, seed {seed}: {difference}")),
            }
        }
        t.notes.insert(resource.into(), format!("{agreed} of {MIXES_PER_SIGNAL} mixes agree").into());
    }
    Ok(())
}

fn random_pod(random: &mut fastrand::Rng, name: &str, resource: &str) -> Pod {
    let steps = match resource {
        "memory" => format!("memory:500:{} cache:500:{}", random.u32(1..60), random.u32(0..20)),
        "disk" => {
            format!("disk:500:{} layer:500:{} log:100:{}", random.u32(0..30), random.u32(0..30), random.u32(0..2))
        }
        "inodes" => format!("inodes:9000:{} layer:500:{}", random.u32(0..400), random.u32(0..20)),
        _ => format!("pids:500:{} threads:500:{}", random.u32(0..15), random.u32(0..60)),
    };
    let (class, priority) = CLASSES[random.usize(..CLASSES.len())];
    let mut pod = pod(name, &steps).class(class).spec("priority", priority.into()).spec("hostNetwork", true.into());
    pod = pod.spec("terminationGracePeriodSeconds", 1.into());
    let requested = if resource == "memory" { "memory" } else { "ephemeral-storage" };
    if random.u8(..4) > 0 {
        pod = pod.resource("requests", requested, random.i64(1..60));
    }
    if random.u8(..4) == 0 {
        let requests = json!({requested: format!("{}Mi", random.u32(1..30))});
        let sidecar = json!({"name": "sidecar", "image": "lab.local/hog:1", "restartPolicy": "Always", "resources": {"requests": requests}});
        pod = pod.spec("initContainers", json!([sidecar]));
    }
    pod
}

/// Kubelet's per-pod figures are up to 20 s old, so its order is compared once it has had that long.
fn compare_mix(t: &Trial, resource: &str, seed: u64) -> Result<Option<String>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let pods = (0..PODS_PER_MIX).map(|n| (n, random_pod(&mut random, &format!("mix{seed}-{n}"), resource)));
    let writes: Vec<_> = pods.map(|(n, pod)| format!("echo '{}' >{n}.json", pod.0)).collect();
    t.lab.node(&format!("cd /etc/kubernetes/manifests; {}", writes.join("; ")))?;
    let settled = |pods: Vec<Value>| {
        let current = |pod: &&Value| {
            crate::pods::name(pod).starts_with(&format!("mix{seed}-")) && pod["status"]["phase"] == "Running"
        };
        pods.iter().filter(current).count() as u64 == PODS_PER_MIX && pods.len() as u64 == PODS_PER_MIX + 1
    };
    ensure!(within(90, || Ok(settled(t.lab.list("pods")?)))?, "mix {seed} did not start");
    let since = t.lab.node_number("date +%s")? as i64 + 2;
    let (mut difference, mut predicted) = (Some("kubelet logged no order".to_owned()), Value::Null);
    within(35, || {
        sleep_s(2.0);
        let line = t.lab.node(&format!(
            "journalctl -q -o cat -u kubelet --since @{since} -g 'pods ranked for eviction' -n 1; true"
        ))?;
        let Some((_, listed)) = line.split_once("pods=") else { return Ok(false) };
        predicted = t.lab.node_json(&format!("evictguard rank --signal {resource} -o json"))?;
        difference =
            disagreement(&serde_json::from_str::<Vec<String>>(listed.trim())?, items(&predicted["kubelet"]), resource);
        Ok(difference.is_none())
    })?;
    Ok(difference.map(|difference| format!("{difference}; predicted {}", predicted["kubelet"])))
}

/// Two pods may swap only if they tie. Memory moves by a few pages between two readings.
fn disagreement(kubelets: &[String], predicted: &[Value], resource: &str) -> Option<String> {
    let name = |row: &Value| {
        format!("{}/{}", row["namespace"].as_str().unwrap_or_default(), row["name"].as_str().unwrap_or_default())
    };
    let rows: BTreeMap<_, _> = predicted.iter().map(|row| (name(row), row)).collect();
    let excess = |row: &Value| row["usage"].as_i64().unwrap_or(0) - row["request"].as_i64().unwrap_or(0);
    let tolerance = if resource == "memory" { 256 << 10 } else { 0 };
    let agrees = |(theirs, ours): (&String, &Value)| {
        rows.get(theirs).is_some_and(|theirs| {
            theirs["priority"] == ours["priority"] && (excess(theirs) - excess(ours)).abs() <= tolerance
        })
    };
    (kubelets.len() != predicted.len() || !kubelets.iter().zip(predicted).all(agrees))
        .then(|| format!("kubelet has {kubelets:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ties_may_swap() {
        let row = |name, usage| json!({"namespace": "n", "name": name, "priority": 0, "usage": usage, "request": 0});
        let predicted = [row("a", 9), row("b", 5), row("c", 5)];
        let differs = |order: [&str; 3]| disagreement(&order.map(String::from), &predicted, "pids").is_some();
        assert_eq!(
            [["n/a", "n/b", "n/c"], ["n/a", "n/c", "n/b"], ["n/b", "n/a", "n/c"]].map(differs),
            [false, false, true]
        );
    }
}

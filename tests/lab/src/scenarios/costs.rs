//! Benchmarks beside the peers, in one run. A missed target is a figure in the notes, not a fault.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Scenario, scenario};
use crate::guard::{self, Guard};
use crate::lab::{sleep_s, within};
use crate::pods::{culprit, pod};
use crate::trial::Trial;

const BURSTS: usize = 20;
const KUBELET_BURSTS: usize = 3;
const LINE_MIB: i64 = 600;
const CALM_PODS: usize = 30;

pub fn all() -> Vec<Scenario> {
    let bench = |name, play| Scenario { starts_its_own_guard: true, spoils_node: true, ..scenario(name, play) };
    vec![
        bench("reaction", reaction),
        Scenario { kubelet: "readOnlyPort: 10255\n", ..bench("calm-cost", calm_cost) },
        bench("footprint", footprint),
    ]
}

fn spread(mut figures: Vec<f64>) -> Value {
    figures.sort_by(f64::total_cmp);
    json!({"count": figures.len(), "median": figures.get(figures.len() / 2), "worst": figures.last()})
}

fn reactions_ms(t: &Trial) -> Result<Vec<f64>> {
    let lines = t.lab.node("grep -h reaction_us /var/log/pods/default_culprit*/*/*.log")?;
    Ok(lines.lines().filter_map(|line| Some(line.rsplit(' ').next()?.parse::<f64>().ok()? / 1e3)).collect())
}

/// A DaemonSet's pod gets its hold and its SIGTERM together, so the same stopwatch serves for the guard and earlyoom.
fn time_bursts(t: &mut Trial) -> Result<Value> {
    t.create(&[culprit(&format!("bursts:{BURSTS}:{LINE_MIB}")).owned_by("DaemonSet")])?;
    t.lab.node("timeout 300 sh -c 'until grep -qs done /var/log/pods/default_culprit*/*/*.log; do sleep 15; done'")?;
    let figures = reactions_ms(t)?;
    t.lab.kubectl("delete daemonset culprit --cascade foreground --grace-period 1 --wait=false; kubectl delete pod -l lab --grace-period 1")?;
    t.lab.node("rm -rf /var/log/pods/default_culprit*")?;
    Ok(spread(figures))
}

fn reaction(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.lab.write("/etc/evictguard/config.yaml", format!("floors: {{memory: {LINE_MIB}Mi}}\ntiming: {{lead: 0s}}\n"))?;
    Guard::Enforce.start(t.lab)?;
    let ours = time_bursts(t)?;
    guard::stop_all(t.lab)?;
    t.lab.write("/etc/default/earlyoom", format!("EARLYOOM_ARGS='-r 0 -M {},1024'\n", LINE_MIB << 10))?;
    Guard::Earlyoom.start(t.lab)?;
    let earlyoom = time_bursts(t)?;
    guard::stop_all(t.lab)?;

    // Kubelet's own figure leaves out the kernel, so its line is set that much higher to fall at the same moment.
    let gap_mib = (t.lab.kubelet("stats/summary")?["node"]["memory"]["availableBytes"].as_i64().unwrap_or(0) >> 20)
        - t.lab.memory_available_mib()?;
    let lines =
        format!("evictionHard: {{memory.available: {}Mi}}\nevictionPressureTransitionPeriod: 1s\n", LINE_MIB + gap_mib);
    t.lab.configure_kubelet(&lines, "")?;
    let mut kubelet = Vec::new();
    for burst in 0..KUBELET_BURSTS {
        t.start([pod(&format!("culprit-{burst}"), &format!("sleep:{} burst:{LINE_MIB}", 1 + 3 * burst)).request(1)])?;
        let logged = format!("grep -sh reaction_us /var/log/pods/default_culprit-{burst}*/*/*.log");
        let line = t.lab.node(&format!("timeout 60 sh -c 'until {logged}; do sleep 0.3; done'"))?;
        kubelet.extend(line.split_whitespace().last().and_then(|us| us.parse::<f64>().ok()).map(|us| us / 1e3));
    }
    t.notes.extend([
        ("evictguard_ms".into(), ours),
        ("earlyoom_ms".into(), earlyoom),
        ("kubelet_ms".into(), spread(kubelet)),
    ]);
    Ok(())
}

fn cpu_ms(t: &Trial, unit: &str) -> Result<f64> {
    Ok(t.lab
        .node_number(&format!("grep usage_usec /sys/fs/cgroup/system.slice/{unit}.service/cpu.stat | tr -dc 0-9"))?
        / 1e3)
}

fn resident_mib(t: &Trial, unit: &str, field: &str) -> Result<f64> {
    let kib =
        t.lab.node_number(&format!("grep {field} /proc/$(systemctl show -P MainPID {unit})/status | tr -dc 0-9"))?;
    Ok((kib / 10.24).round() / 100.0)
}

fn calm_cost(t: &mut Trial) -> Result<()> {
    let units = ["evictguard", "earlyoom", "oomd", "systemd-oomd"];
    let extra = CALM_PODS - t.fates()?.len();
    t.start((0..extra).map(|n| pod(&format!("idle-{n}"), "").spec("hostNetwork", true.into())))?;
    [Guard::Enforce, Guard::Earlyoom, Guard::SystemdOomd].iter().try_for_each(|guard| guard.start(t.lab))?;
    t.lab.node("systemctl stop probe; systemctl start oomd; sleep 15; curl -s 127.0.0.1:9857/metrics >/dev/null")?;
    let spent = || units.iter().map(|unit| cpu_ms(t, unit)).collect::<Result<Vec<_>>>();
    let connections = "ss -tnHp dport = :6443 | grep -c evictguard";
    let before = spent()?;
    t.lab.node("for _ in 1 2; do sleep 30; curl -s 127.0.0.1:9857/metrics >/dev/null; done")?;
    let after = spent()?;
    t.notes.insert("connections_to_api_server".into(), t.lab.node_number(connections)?.into());
    for (index, unit) in units.iter().enumerate() {
        let cost = json!({"cpu_ms_a_minute": (after[index] - before[index]).round(), "resident_mib": resident_mib(t, unit, "VmRSS")?});
        t.notes.insert(unit.to_string(), cost);
    }

    // Memory that moves makes the guard read every cgroup afresh for the next page.
    let timed = |url: &str| {
        t.lab.node_number(&format!("curl -s -o /dev/null -w %{{time_total}} {url}")).map(|s| (s * 1e4).round() / 10.0)
    };
    let (mut ours, mut kubelets) = (Vec::new(), Vec::new());
    for round in 0..5 {
        t.lab.node(&format!("fallocate -l {}M /dev/shm/ballast; sleep 1", 20 * (round + 1)))?;
        ours.push(timed("127.0.0.1:9857/metrics")?);
        kubelets.push(timed("127.0.0.1:10255/stats/summary")?);
    }
    t.notes.extend([("fresh_metrics_ms".into(), spread(ours)), ("stats_summary_ms".into(), spread(kubelets))]);
    Ok(())
}

/// The emulated node cannot run this many pods. With kubelet stopped they exist in the API, as cgroups and as
/// directories, which is all that the guard sees of a pod.
fn footprint(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.lab.node("systemctl stop kubelet")?;
    Guard::Enforce.start(t.lab)?;
    let env: Vec<_> = (0..300).map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(150)})).collect();
    for count in [110, 250] {
        let large = |n| {
            let mut large = pod(&format!("tenant-{n}"), "").request(1).spec("nodeName", "node1".into()).0;
            large["spec"]["containers"][0]["env"] = env.clone().into();
            large
        };
        t.lab.apply(&(t.lab.list("pods")?.len()..count).map(large).collect::<Vec<_>>())?;
        let uids = t.lab.kubectl("get pods -l lab -o jsonpath={.items[*].metadata.uid}")?;
        let class = "/sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod";
        let paths = uids
            .split(' ')
            .map(|uid| format!("{class}{}.slice /var/lib/kubelet/pods/{uid}/volumes\n", uid.replace('-', "_")));
        t.lab.script(&["node", "xargs mkdir -p"], paths.collect::<String>().as_bytes())?;
        // New `protect` settings make it list the pods again. Then it is shown, scraped and made to read every cgroup.
        t.lab.write("/etc/evictguard/config.yaml", format!("protect: {{priorityClasses: [class-{count}]}}\n"))?;
        t.lab.node("systemctl reload evictguard; sleep 8")?;
        ensure!(
            within(30, || Ok(t.lab.node_json("evictguard status -o json")?["pods"] == count))?,
            "the guard missed pods"
        );
        t.lab.node("for n in 1 2 3 4; do fallocate -l ${n}00M /dev/shm/ballast; sleep 1.5; curl -s 127.0.0.1:9857/metrics >/dev/null; done; rm /dev/shm/ballast")?;
        sleep_s(1.0);
        t.notes.insert(format!("peak_mib_with_{count}_pods"), resident_mib(t, "evictguard", "VmHWM")?.into());
    }
    t.notes.insert("binary_mib".into(), (std::fs::metadata(&t.lab.guard_binary)?.len() as f64 / 1_048_576.0).into());
    Ok(())
}

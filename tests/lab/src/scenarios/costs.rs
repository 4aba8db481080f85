//! What the guard costs a calm node, beside the peers in one run.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Scenario, benchmark};
use crate::guard::Guard;
use crate::lab::{sleep_s, within};
use crate::meter::{self, spread};
use crate::pods::pod;
use crate::trial::Trial;

const CALM_PODS: usize = 30;
const CALM_MINUTES: u32 = 5;
const FRESH_RANKINGS: usize = 15;
const SCRAPE: &str = "curl -s 127.0.0.1:9857/metrics >/dev/null";

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario { kubelet: "readOnlyPort: 10255\n", ..benchmark("calm-cost", calm_cost) },
        benchmark("footprint", footprint),
    ]
}

fn calm_cost(t: &mut Trial) -> Result<()> {
    let units = ["evictguard", "earlyoom", "oomd", "systemd-oomd"];
    t.crowd(CALM_PODS)?;
    [Guard::Enforce, Guard::Earlyoom, Guard::SystemdOomd].iter().try_for_each(|guard| guard.start(t.lab))?;
    t.lab.node(&format!("systemctl stop probe; systemctl start oomd; sleep 15; {SCRAPE}"))?;

    let spent = || units.iter().map(|unit| meter::cpu_ms_by_thread(t.lab, unit)).collect::<Result<Vec<_>>>();
    let (requests_before, before) = (api_requests(t)?.len(), spent()?);
    t.lab.node(&format!("for _ in $(seq {}); do sleep 30; {SCRAPE}; done", 2 * CALM_MINUTES))?;
    let (after, requests) = (spent()?, api_requests(t)?.split_off(requests_before));
    for ((unit, before), after) in units.iter().zip(before).zip(after) {
        let a_minute =
            |(thread, ms): (&String, &f64)| (thread.clone(), ((ms - before[thread]) / f64::from(CALM_MINUTES)).round());
        let threads: BTreeMap<_, _> = after.iter().map(a_minute).collect();
        let cost = json!({
            "cpu_ms_a_minute": threads.values().sum::<f64>(), "by_thread": threads, "cpu_ms_at_start": before,
            "resident_mib": meter::resident_mib(t.lab, unit)?,
        });
        t.notes.insert(unit.to_string(), cost);
    }
    t.expect(
        requests.iter().all(|request| request.starts_with("watch ")),
        "it asked the API server for more than watches",
    );
    t.notes.insert("api_requests".into(), requests.into());
    fresh_rankings(t)
}

/// The guard's, each as its verb and resource.
fn api_requests(t: &Trial) -> Result<Vec<String>> {
    let log = t.lab.script(&["requests"], b"")?;
    let requests = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let ours = requests.filter(|it| it["userAgent"].as_str().is_some_and(|agent| agent.starts_with("evictguard")));
    Ok(ours
        .filter_map(|it| Some(format!("{} {}", it["verb"].as_str()?, it["objectRef"]["resource"].as_str()?)))
        .collect())
}

/// Memory that has moved makes the guard read every cgroup afresh for `status`, and rank the pods for each resource.
fn fresh_rankings(t: &mut Trial) -> Result<()> {
    let (mut ours, mut kubelets) = (Vec::new(), Vec::new());
    let timed = |target: &str| {
        // The guard hangs up without reading the request, which curl takes for a failure.
        let answer = t.lab.node(&format!("curl -s --http0.9 -w '\\n%{{time_total}}' {target}; true"))?;
        let (json, seconds) = answer.rsplit_once('\n').unwrap_or_default();
        anyhow::Ok((serde_json::from_str::<Value>(json)?, (seconds.parse::<f64>()? * 1e4).round() / 10.0))
    };
    for mib in [45, 1].into_iter().cycle().take(FRESH_RANKINGS) {
        t.lab.node(&format!("rm -f /dev/shm/ballast; fallocate -l {mib}M /dev/shm/ballast; sleep 1"))?;
        let (view, ms) = timed("--unix-socket /run/evictguard/status.sock guard")?;
        ours.extend((view["data_age_ms"]["cgroups"] == 0).then_some(ms));
        kubelets.push(timed("127.0.0.1:10255/stats/summary")?.1);
    }
    t.notes.extend([("fresh_ranking_ms".into(), spread(ours)), ("stats_summary_ms".into(), spread(kubelets))]);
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
        t.lab.node("for n in 1 2 3 4; do fallocate -l ${n}00M /dev/shm/ballast; sleep 1.5; curl -s 127.0.0.1:9857/metrics >/dev/null; evictguard status >/dev/null; done; rm /dev/shm/ballast")?;
        sleep_s(1.0);
        t.notes.insert(format!("peak_mib_with_{count}_pods"), meter::peak_mib(t.lab, "evictguard")?.into());
    }
    t.notes.insert("binary_mib".into(), (std::fs::metadata(&t.lab.guard_binary)?.len() as f64 / 1_048_576.0).into());
    Ok(())
}

//! How long after a memory line is crossed the culprit is reached: by the guard, by earlyoom and by kubelet.

use anyhow::Result;
use serde_json::Value;

use super::{Scenario, benchmark};
use crate::guard::{self, Guard};
use crate::meter::{self, spread};
use crate::pods::{culprit, pod};
use crate::trial::Trial;

const PODS: usize = 30;
const BURSTS: usize = 30;
const KUBELET_BURSTS: usize = 3;
const LINE_MIB: i64 = 500;

pub fn all() -> Vec<Scenario> {
    vec![benchmark("reaction", reaction)]
}

fn reaction(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.crowd(PODS)?;
    t.lab.write("/etc/evictguard/config.yaml", format!("floors: {{memory: {LINE_MIB}Mi}}\ntiming: {{lead: 0s}}\n"))?;
    Guard::Enforce.start(t.lab)?;
    time_bursts(t, "evictguard_ms")?;
    t.notes.insert("peak_mib".into(), meter::peak_mib(t.lab, "evictguard")?.into());

    t.lab
        .node("systemd-run -q -u flood -p LimitNOFILE=4096 -p StandardOutput=truncate:/dev/shm/flood hog flood:9857")?;
    time_bursts(t, "evictguard_flooded_ms")?;
    t.notes.insert("peak_mib_flooded".into(), meter::peak_mib(t.lab, "evictguard")?.into());
    t.notes.insert("scrapes_flooded".into(), t.lab.node_number("tail -1 /dev/shm/flood | cut -d' ' -f3")?.into());
    t.expect_no_log("above the floor")?;
    guard::stop_all(t.lab)?;

    t.lab.write("/etc/default/earlyoom", format!("EARLYOOM_ARGS='-r 0 -M {},1024'\n", LINE_MIB << 10))?;
    Guard::Earlyoom.start(t.lab)?;
    time_bursts(t, "earlyoom_ms")?;
    guard::stop_all(t.lab)?;

    let kubelet = time_kubelet(t)?;
    t.notes.insert("kubelet_ms".into(), kubelet);
    Ok(())
}

/// Waits for a pod to log `last`, and returns the times that it has logged.
fn reactions_ms(t: &Trial, pod: &str, last: &str, poll_s: f64) -> Result<Vec<f64>> {
    let logs = format!("/var/log/pods/default_{pod}*/*/*.log");
    let wait = format!("timeout 400 sh -c 'until grep -qs {last} {logs}; do sleep {poll_s}; done'");
    let lines = t.lab.node(&format!("{wait} && grep -h reaction_us {logs}"))?;
    Ok(lines.lines().filter_map(|line| Some(line.rsplit(' ').next()?.parse::<f64>().ok()? / 1e3)).collect())
}

/// A DaemonSet's pod gets its hold and its SIGTERM together, so the same stopwatch serves for the guard and earlyoom.
fn time_bursts(t: &mut Trial, note: &str) -> Result<()> {
    t.create(&[culprit(&format!("bursts:{BURSTS}:{LINE_MIB}")).real_time().owned_by("DaemonSet")])?;
    let mut figures = reactions_ms(t, "culprit", "done", 10.0)?;
    // A burst that was stopped before it saw the crossing itself has no time, and must not flatter the median.
    figures.retain(|&ms| ms > 0.0);
    t.notes.insert(note.into(), spread(figures));
    t.lab.kubectl("delete daemonset culprit --wait=false; kubectl delete pod -l lab=culprit --grace-period 1")?;
    t.lab.node("rm -rf /var/log/pods/default_culprit*").map(drop)
}

fn time_kubelet(t: &mut Trial) -> Result<Value> {
    // Kubelet's own figure leaves out the kernel, so its line is set that much higher to fall at the same moment.
    let available = t.lab.kubelet("stats/summary")?["node"]["memory"]["availableBytes"].as_i64().unwrap_or(0);
    let line_mib = LINE_MIB + (available >> 20) - t.lab.memory_available_mib()?;
    let lines = format!("evictionHard: {{memory.available: {line_mib}Mi}}\nevictionPressureTransitionPeriod: 1s\n");
    t.lab.configure_kubelet(&lines, "")?;
    let mut figures = Vec::new();
    for burst in 0..KUBELET_BURSTS {
        let name = format!("culprit-{burst}");
        // With a request, so that it is admitted while the last eviction's condition stands.
        t.start([pod(&name, &format!("sleep:{} burst:{LINE_MIB}", 1 + fastrand::u8(..10))).request(1).real_time()])?;
        figures.extend(reactions_ms(t, &name, "reaction_us", 0.3)?);
    }
    Ok(spread(figures))
}

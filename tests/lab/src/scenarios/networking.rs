//! Every cause of pressure, with real networking on the node, judged by what a client of its DNS sees.

use anyhow::Result;

use super::usual::{memory_crowd, removed};
use super::{Networking, Scenario, scenario};
use crate::lab::{sleep_s, within};
use crate::networking::{PODS, queries};
use crate::pods::{culprit, pod, shell};
use crate::trial::Trial;

const CALM_S: f64 = 30.0;
const SLOWEST_TIMES_CALM: f64 = 3.0;
/// A query that is lost shows only after the resolver's timeout.
const TIMEOUT_S: f64 = 6.0;
/// Kubelet alone takes the node's two small residents and one of the large pods.
const MOST_STAND_INS: usize = 3;

pub fn all() -> Vec<Scenario> {
    let real = |name, play| Scenario { networking: Networking::Real, spoils_node: true, ..scenario(name, play) };
    let promoted = |name, play| Scenario { networking: Networking::Promoted, ..real(name, play) };
    vec![
        real("dns-leak", |t| measured(t, |t| removed(t, "memory:200:500 memory:15:4000", 80))),
        real("dns-burst", |t| measured(t, |t| removed(t, "memory:300:4000", 40))),
        real("dns-crowd", |t| measured(t, memory_crowd)),
        Scenario { memory_line_mib: 500, ..real("dns-within-requests", |t| measured(t, within_requests)) },
        real("dns-local-volume", |t| measured(t, local_volume)),
        Scenario { memory_line_mib: 950, ..real("dns-dentries", |t| measured(t, dentries)) },
        real("dns-host-leak", |t| measured(t, host_leak)),
        real("dns-networking-leak", |t| measured(t, networking_leak)),
        promoted("dns-host-files", |t| measured(t, host_files)),
        promoted("dns-one-allocation", |t| measured(t, one_allocation)),
    ]
}

fn measured(t: &mut Trial, load: fn(&mut Trial) -> Result<()>) -> Result<()> {
    let began_ms = t.lab.unix_ms()?;
    sleep_s(CALM_S);
    let calm_until_ms = t.lab.unix_ms()?;
    routine(t)?;
    let loaded_from_ms = t.lab.unix_ms()?;
    load(t)?;
    sleep_s(TIMEOUT_S);
    let (calm, loaded) = (queries(t.lab, began_ms..calm_until_ms)?, queries(t.lab, loaded_from_ms..f64::INFINITY)?);
    let is_lost = |(name, fate): &(String, String)| PODS.iter().any(|it| name.starts_with(it)) && fate != "ok";
    let lost_pods: Vec<_> = t.fates()?.into_iter().filter(is_lost).map(|(name, _)| name).collect();
    t.notes.extend([
        ("queries_answered".into(), loaded.answered.into()),
        ("queries_lost".into(), loaded.lost.into()),
        ("slowest_ms".into(), loaded.slowest_ms.into()),
        ("calm_slowest_ms".into(), calm.slowest_ms.into()),
        ("routine_slowest_ms".into(), queries(t.lab, calm_until_ms..loaded_from_ms)?.slowest_ms.into()),
    ]);
    t.expect(lost_pods.is_empty(), format!("lost {}", lost_pods.join(", ")));
    t.expect(loaded.lost == 0 && loaded.answered > 0, "queries were lost");
    t.expect(loaded.slowest_ms <= SLOWEST_TIMES_CALM * calm.slowest_ms, "a query was slow");
    Ok(())
}

/// Starts and removes a harmless pod, which shows what a query can take on this node with no pressure at all.
fn routine(t: &mut Trial) -> Result<()> {
    t.start([pod("routine", "memory:100:50")])?;
    t.forget("routine");
    t.lab.kubectl("delete pod routine")?;
    sleep_s(2.0);
    Ok(())
}

/// Kubelet reserves nothing for the host, so the scheduler promises memory that the node does not have.
fn within_requests(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    let pods = ["culprit-0", "culprit-1"].map(|name| pod(name, "memory:10:380").class("business").request(390).0);
    t.lab.apply(&pods)?;
    t.watch_pods()?;
    sleep_s(65.0);
    let lost = t.fates()?.into_values().filter(|fate| fate != "ok").count();
    t.expect(lost <= MOST_STAND_INS || !t.guard.is_ours(), format!("{lost} pods went"));
    t.expect_log("goes in place of protected pod kube-system/weave-net")?;
    t.expect_no_log("SIGKILL")
}

fn local_volume(t: &mut Trial) -> Result<()> {
    t.lab.fill_disk_to(40.0)?;
    t.start([culprit("disk:40:1400").local_volume()])?;
    t.expect_removal(60)?;
    sleep_s(20.0);
    t.expect_log("to a local volume")?;
    t.expect_no_log("NoRelief")
}

/// Every look for a file that is not there leaves its name in the kernel's cache.
fn dentries(t: &mut Trial) -> Result<()> {
    t.start([culprit("misses:30000:3000000")])?;
    t.expect_peace(100.0)?;
    t.expect_log("cached file names")
}

fn host_leak(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.lab.node("systemd-run -q -u leak hog memory:200:500 memory:15:4000")?;
    sleep_s(20.0);
    within(100, || Ok(t.lab.node("systemctl -q is-failed leak").is_ok()))?;
    t.expect_log("system.slice/leak.service took")?;
    t.expect_no_log("PressureVictim")
}

fn networking_leak(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.start([pod("culprit", "once memory:200:500 memory:15:4000").addon("calico-node").class("business")])?;
    within(120, || Ok(!t.culprits_hurt()?.is_empty()))?;
    t.expect_log("protected pod kube-system/culprit is the cause")
}

fn host_files(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.lab.fill_disk_to(30.0)?;
    t.lab.node("mkdir /scratch && systemd-run -q -u writer hog disk:50:900")?;
    sleep_s(60.0);
    t.expect_log("system.slice/writer.service")
}

fn one_allocation(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.start([shell("culprit", "sh -c 'sleep 5; fallocate -l 2700M big; exec sleep 1000'").class("business")])?;
    sleep_s(45.0);
    let has_crossed = t.lab.node("awk '$4 < 15 { found = 1 } END { exit !found }' /dev/shm/probe").is_ok();
    t.expect(has_crossed, "the allocation did not cross kubelet's line");
    Ok(())
}

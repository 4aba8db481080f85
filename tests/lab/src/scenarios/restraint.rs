//! Whom the guard must spare, and when it must do nothing.

use anyhow::Result;

use super::{Scenario, UNDER_FLOOR_MIB, scenario};
use crate::guard::{self, Guard};
use crate::lab::{sleep_s, within};
use crate::pods::{culprit, pod};
use crate::trial::Trial;

pub fn all() -> Vec<Scenario> {
    let soft = "evictionSoft: {memory.available: 700Mi}\nevictionSoftGracePeriod: {memory.available: 30s}\nevictionPressureTransitionPeriod: 1s\n";
    vec![
        scenario("priority-first", priority_first),
        scenario("limit-stops-short", limit_stops_short),
        scenario("many-threads", |t| {
            t.start([pod("small-processes", "pids:100:200")])?;
            t.start([culprit("sleep:3 threads:200:4000")])?;
            t.expect_removal(40)
        }),
        scenario("addon-at-own-limit", addon_at_own_limit),
        Scenario { guard: Guard::Evict, ..scenario("evict-keeps-budget", evict_keeps_budget) },
        scenario("paused", paused),
        Scenario { kubelet: soft, ..scenario("soft-dip", soft_dip) },
        Scenario { against_kubelet: true, ..scenario("protected-leak", protected_leak) },
        Scenario { against_kubelet: true, ..scenario("host-files", host_files) },
        Scenario { guard: Guard::Report, ..scenario("report-only", report_only) },
    ]
}

/// The pod within its request is the largest and of the lowest priority.
fn priority_first(t: &mut Trial) -> Result<()> {
    let head_start = t.lab.memory_available_mib()? - 340 - 320 - 260;
    t.start([pod("within-request", "memory:300:340").request(400), pod("culprit", "memory:300:320").request(16)])?;
    t.start([pod("important", &format!("memory:100:{head_start} sleep:3 memory:3:200")).class("business")])?;
    t.expect_removal(70)
}

/// Its limit stops it just above the floor.
fn limit_stops_short(t: &mut Trial) -> Result<()> {
    let limit = t.lab.memory_available_mib()? - 160;
    t.start([pod("culprit", &format!("memory:300:{}", limit - 12)).request(16).limit(limit)])?;
    t.expect_peace(18.0)
}

fn addon_at_own_limit(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.start([pod("culprit-dns", "sleep:2 memory:20:200").addon("node-local-dns").limit(64)])?;
    within(40, || Ok(!t.events("ProtectedPodAtLimit")?.is_empty()))?;
    t.expect_log("memory limit of 64Mi")?;
    let fates = t.fates()?;
    t.expect(fates.iter().all(|(name, fate)| name == "culprit-dns" || fate == "ok"), "a bystander was hurt");
    t.expect_no_log("PressureVictim")
}

fn evict_keeps_budget(t: &mut Trial) -> Result<()> {
    let culprit = culprit(&format!("sleep:4 until:100:{UNDER_FLOOR_MIB}"));
    t.create(&[culprit.budget(), culprit.0])?;
    sleep_s(25.0);
    let hurt = t.culprits_hurt()?;
    t.expect(hurt.is_empty(), "the budget was overridden");
    t.expect_log("disruption budget")
}

fn paused(t: &mut Trial) -> Result<()> {
    t.lab.kubectl("annotate node node1 evictguard/paused=true")?;
    t.start([culprit(&format!("until:200:{UNDER_FLOOR_MIB}"))])?;
    t.expect_peace(12.0)?;
    let changes = guard::changes(t.lab)?;
    t.expect(changes.is_empty(), format!("changed while paused: {changes}"));
    t.lab.kubectl("annotate node node1 evictguard/paused-")?;
    t.expect_log("the guard is paused, or it would stop default/culprit")
}

/// A dip is let pass, and a stay is not.
fn soft_dip(t: &mut Trial) -> Result<()> {
    t.start([culprit("memory:200:700 sleep:10 free sleep:15 memory:200:700")])?;
    t.expect_peace(35.0)?;
    t.expect_removal(40)
}

fn protected_leak(t: &mut Trial) -> Result<()> {
    t.start([pod("bystander", "memory:100:150"), pod("culprit-cni", "once memory:100:4000").addon("calico-node")])?;
    within(70, || Ok(!t.culprits_hurt()?.is_empty()))?;
    sleep_s(5.0);
    t.expect_log("protected pod kube-system/culprit-cni is the cause")?;
    t.expect_no_log("PressureVictim")
}

fn host_files(t: &mut Trial) -> Result<()> {
    t.start([pod("bystander", "disk:100:200")])?;
    sleep_s(3.0);
    t.lab.fill_disk_to(24.0)?;
    t.lab.node("for n in $(seq 16); do fallocate -l 40M /ballast/syslog.$n; sleep 0.5; done")?;
    within(45, || Ok(t.fates()?.values().filter(|fate| *fate != "ok").count() >= 4))?;
    t.expect_log("the cause is outside the pods")?;
    t.expect_no_log("PressureVictim")
}

fn report_only(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.lab.fill_disk_to(35.0)?;
    t.start([culprit("disk:40:1200")])?;
    within(60, || Ok(!t.events("Evicted")?.is_empty()))?;
    let (named, evicted) = (t.events("WouldAct")?, t.events("Evicted")?);
    let named = named.iter().find(|event| event["involvedObject"]["name"] == "culprit");
    let times = [named, evicted.first()].map(|event| event.and_then(|event| event["firstTimestamp"].as_str()));
    t.notes.insert("named_and_first_evicted".into(), times.to_vec().into());
    t.expect(times[0].is_some() && times[0] < times[1], "the culprit was not named before kubelet's first eviction");
    let changes = guard::changes(t.lab)?;
    let fates = t.fates()?;
    t.expect(changes.is_empty() && fates["culprit"] != "removed", format!("report mode changed something: {changes}"));
    Ok(())
}

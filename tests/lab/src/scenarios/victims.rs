//! The right pod or none: nodes on which a guard could be worse than kubelet alone.

use anyhow::Result;
use serde_json::json;

use super::{Scenario, scenario};
use crate::guard;
use crate::lab::{sleep_s, within};
use crate::pods::{culprit, pod, shell};
use crate::trial::Trial;

/// About 35 MiB above the floor of the usual node.
const NEAR_MIB: i64 = 150;

pub fn all() -> Vec<Scenario> {
    vec![
        scenario("near-miss", |t| {
            t.start([pod("culprit", &format!("until:200:{NEAR_MIB}"))])?;
            expect_near_miss(t, 20.0)
        }),
        scenario("near-miss-again", |t| {
            t.start([pod("culprit", &format!("until:200:{NEAR_MIB} sleep:3 free sleep:2 ").repeat(4))])?;
            expect_near_miss(t, 35.0)
        }),
        scenario("stress-ng-peaks", |t| {
            let mib = t.lab.memory_available_mib()? - NEAR_MIB - 30;
            t.start([shell(
                "culprit",
                &format!("stress-ng --vm 4 --vm-bytes {mib}M --vm-method write64 --vm-hang 6"),
            )])?;
            expect_near_miss(t, 40.0)
        }),
        scenario("stress-ng-leaks", |t| {
            t.start([shell("culprit", "stress-ng --bigheap 4").class("business")])?;
            t.expect_removal(120)
        }),
        scenario("leaking-crowd", leaking_crowd),
        scenario("pinned-burst", pinned_burst),
        scenario("eviction-denied", |t| {
            start_denied_writer(t, 1_400)?;
            t.expect_removal(60)?;
            t.expect_log("refused to evict default/culprit")
        }),
        scenario("denied-for-good", denied_for_good),
        scenario("idle-writer", idle_writer),
        Scenario { memory_line_mib: 450, ..scenario("slow-leak", slow_leak) },
    ]
}

fn expect_near_miss(t: &mut Trial, seconds: f64) -> Result<()> {
    let came_near = within(60, || Ok(t.lab.memory_available_mib()? < NEAR_MIB + 60))?;
    t.expect(came_near, "the pod never came near the floor");
    t.expect_peace(seconds)
}

/// The neighbour is the larger, and of the same priority.
fn slow_leak(t: &mut Trial) -> Result<()> {
    t.start([pod("neighbour", "memory:200:550").request(32), pod("culprit", "sleep:8 memory:3:4000")])?;
    t.expect_removal(150)
}

/// More leakers than `maxVictims`, with no controller that would make them count as one.
fn leaking_crowd(t: &mut Trial) -> Result<()> {
    t.start((0..10).map(|n| pod(&format!("culprit-{n}"), "sleep:15 memory:1:4000")))?;
    let size = t.lab.memory_available_mib()? - 330;
    t.start([pod("bystander", &format!("memory:200:{size}")).request(size + 50)])?;
    within(200, || Ok(t.culprits_hurt()?.len() >= 8))?;
    let hurt = t.culprits_hurt()?.len();
    t.expect(hurt >= 8, format!("the guard gave up after {hurt} leakers"));
    Ok(())
}

/// The cluster has one node, so every replacement lands on it.
fn pinned_burst(t: &mut Trial) -> Result<()> {
    t.create(&[culprit("memory:300:4000").owned_by("Deployment")])?;
    let backs_off = within(150, || Ok(t.lab.kubectl("get pods -l lab=culprit -o json")?.contains("CrashLoopBackOff")))?;
    t.expect(backs_off, "it never had to back off");
    sleep_s(20.0);
    let evictions = t.log()?.matches("Evicting default/culprit").count();
    t.expect(evictions <= 2, format!("it was evicted {evictions} times"));
    Ok(())
}

/// Admission control denies every eviction, as some operators' webhooks do.
fn start_denied_writer(t: &mut Trial, mib: u32) -> Result<()> {
    let object = |kind, spec| {
        let metadata = json!({"name": "no-evictions", "labels": {"lab": "no-evictions"}});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": "no-evictions", "validationActions": ["Deny"]});
    t.lab.apply(&[object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)])?;
    t.lab.fill_disk_to(28.0)?;
    t.start([culprit(&format!("sleep:3 disk:50:{mib}"))])
}

/// With no override there is no way to stop the writer, so the guard lets it go and says so.
fn denied_for_good(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.lab.write("/etc/evictguard/config.yaml", "disabledRungs: [override]\n")?;
    t.lab.node("systemctl restart evictguard")?;
    start_denied_writer(t, 700)?;
    t.when_held("true")?;
    t.expect_no_harm_for(50.0)?;
    let is_shown = within(20, || Ok(t.lab.metrics()?.contains(r#"evictguard_problem{problem="unsolved"} 1"#)))?;
    t.expect(is_shown, "no metric showed the shortage as unsolved");
    let status = t.lab.node("evictguard status; true")?;
    t.expect(status.contains("cannot be stopped"), format!("the status did not explain it: {status}"));
    let changes = guard::local_changes(t.lab)?;
    t.expect(!changes.contains("cgroup.freeze"), "the writer stayed frozen past its deadline");
    t.expect_no_log("SIGKILL")
}

/// A pod writes until it is just above kubelet's line, and a good while later the host takes the node across.
fn idle_writer(t: &mut Trial) -> Result<()> {
    // The guard must not see the ballast come, or it would name the host for that.
    t.lab.node("systemctl stop evictguard")?;
    t.lab.fill_disk_to(17.45)?;
    t.lab.node("systemctl start evictguard")?;
    t.start([pod("culprit", "sleep:3 disk:20:78").class("business")])?;
    t.expect_peace(45.0)?;
    t.expect_no_log("NotActing")?;
    t.harm_is_expected = true;
    // More than the pod has, which therefore cannot stand in for the CNI either.
    t.lab.node("for n in $(seq 24); do fallocate -l 5M /ballast/syslog.$n; sleep 0.5; done")?;
    let has_evicted = within(45, || Ok(!t.events("Evicted")?.is_empty()))?;
    t.expect(has_evicted, "kubelet never found its line crossed");
    t.expect_log("the cause is outside the pods")?;
    t.expect_no_log("PressureVictim")
}

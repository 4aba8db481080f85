//! The API server hangs or refuses, and the guard itself dies.

use anyhow::Result;

use super::usual::outage;
use super::{Scenario, scenario};
use crate::guard::{self, RUN};
use crate::lab::{sleep_s, within};
use crate::pods::culprit;
use crate::trial::Trial;

pub fn all() -> Vec<Scenario> {
    let bare = |name, play| Scenario { starts_its_own_guard: true, ..scenario(name, play) };
    vec![
        scenario("job-in-outage", job_in_outage),
        scenario("recovered-in-outage", |t| {
            let culprit = culprit("once sleep:4 memory:200:4000");
            t.create(&[culprit.budget(), culprit.0])?;
            outage(t, 22.0)?;
            sleep_s(20.0);
            let hurt = t.culprits_hurt()?;
            t.expect(hurt == ["killed x1"], format!("it should have been killed once and left, but was {hurt:?}"));
            Ok(())
        }),
        scenario("disk-in-outage", |t| {
            t.lab.fill_disk_to(30.0)?;
            t.start([culprit("sleep:3 disk:60:1100")])?;
            outage(t, 35.0)?;
            t.expect_removal(30)
        }),
        scenario("disk-under-budget", |t| {
            t.lab.fill_disk_to(30.0)?;
            let culprit = culprit("sleep:3 disk:60:1100");
            t.create(&[culprit.budget(), culprit.0])?;
            t.expect_removal(40)
        }),
        bare("killed-holding-memory", |t| killed_while_holding(t, "memory:200:4000", "memory.high", true)),
        bare("killed-holding-pids", |t| killed_while_holding(t, "threads:400:4000", "pids.max", false)),
        bare("killed-holding-disk", |t| {
            t.lab.fill_disk_to(28.0)?;
            killed_while_holding(t, "disk:60:1000", "cgroup.freeze", true)
        }),
        scenario("restarted-in-outage", |t| {
            t.start([culprit("once sleep:10 memory:200:4000")])?;
            t.lab.hang_api(true)?;
            t.lab.node("sleep 1; systemctl restart evictguard")?;
            outage(t, 22.0)?;
            t.expect_log("default/culprit gave back")
        }),
        scenario("started-twice", started_twice),
        scenario("reloaded", reloaded),
    ]
}

fn job_in_outage(t: &mut Trial) -> Result<()> {
    let mut job = culprit("term:succeed sleep:4 memory:200:4000").spec("restartPolicy", "Never".into()).owned_by("Job");
    job["spec"]["backoffLimit"] = 0.into();
    t.create(&[job])?;
    outage(t, 26.0)?;
    let conditions = || t.lab.kubectl("get job culprit -o jsonpath={.status.conditions[*].type}");
    within(40, || Ok(!conditions()?.is_empty()))?;
    let conditions = conditions()?;
    t.expect(
        conditions.contains("Fail") && !conditions.contains("Complete"),
        format!("the Job ended as {conditions:?}"),
    );
    Ok(())
}

/// No unit tidies up here. The culprit is stopped meanwhile, so that it does not starve the unguarded node.
fn killed_while_holding(t: &mut Trial, steps: &str, file: &str, by_restart: bool) -> Result<()> {
    let start =
        |mode| format!("systemctl reset-failed; systemd-run -q -u evictguard-bare -p Type=notify {RUN} --mode {mode}");
    t.lab.node(&start("enforce"))?;
    t.start([culprit(&format!("term:ignore sleep:3 {steps}"))])?;
    t.lab.hang_api(true)?;
    t.when_held("systemctl kill -s KILL evictguard-bare; kill -STOP $(pgrep -f '^/hog term:ignore')")?;
    let left = guard::local_changes(t.lab)?;
    t.expect(left.contains(file) && left.contains("oom_score_adj"), format!("there was nothing to undo: {left}"));
    t.lab.node(&if by_restart { start("report") } else { "evictguard undo".into() })?;
    let left = guard::local_changes(t.lab)?;
    t.expect(left.is_empty(), format!("not undone: {left}"));
    t.lab.hang_api(false)
}

fn started_twice(t: &mut Trial) -> Result<()> {
    t.lab.node(&format!(
        "systemd-run -q -u evictguard-second -p Type=notify {RUN} --mode enforce --listen 127.0.0.1:9858"
    ))?;
    let readiness = || t.lab.node("curl -s 127.0.0.1:9858/readyz");
    let waiting = readiness()?;
    t.lab.node("systemctl stop evictguard")?;
    let took_over = within(10, || Ok(!readiness()?.contains("another guard")))?;
    t.expect(
        waiting.contains("another guard") && took_over,
        format!("the second guard did not wait and take over: {waiting}"),
    );
    super::usual::memory_burst(t)
}

/// A bad file changes nothing, and a floor that is raised past the present level empties nobody's node.
fn reloaded(t: &mut Trial) -> Result<()> {
    t.start([culprit("memory:300:400")])?;
    sleep_s(4.0);
    t.lab.write("/etc/evictguard/config.yaml", "floors: {memroy: 1Gi}\n")?;
    let failed = within(10, || Ok(t.lab.node("curl -s 127.0.0.1:9857/metrics")?.contains("last_reload_successful 0")))?;
    t.expect(failed, "a bad config raised no metric");
    t.lab.write("/etc/evictguard/config.yaml", "floors: {memory: 45%}\n")?;
    t.lab.node("systemctl reload evictguard")?;
    sleep_s(12.0);
    t.expect_log("reloaded the config")?;
    let actions = t.log()?.matches("PressureVictim").count();
    t.expect(actions <= 1, format!("{actions} actions after a reload"));
    Ok(())
}

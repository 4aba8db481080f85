//! The API server hangs or refuses, and the guard itself dies.

use anyhow::Result;

use super::usual::outage;
use super::{Scenario, scenario};
use crate::guard::{self, RUN};
use crate::lab::{sleep_s, within};
use crate::pods::{culprit, pod};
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
        bare("stopped-holding-files", stopped_holding_files),
        bare("cannot-restore", cannot_restore),
        scenario("restarted-in-outage", |t| {
            t.start([culprit("once sleep:10 memory:200:4000")])?;
            t.lab.hang_api(true)?;
            t.lab.node("sleep 1; systemctl restart evictguard")?;
            outage(t, 22.0)?;
            t.expect_log("default/culprit gave back")
        }),
        scenario("started-twice", started_twice),
        scenario("reloaded", reloaded),
        scenario("reserve-kept-up", reserve_kept_up),
    ]
}

fn job_in_outage(t: &mut Trial) -> Result<()> {
    let mut job = culprit("term:succeed sleep:4 memory:200:4000").spec("restartPolicy", "Never".into()).owned_by("Job");
    job["spec"]["backoffLimit"] = 0.into();
    t.create(&[job])?;
    // Longer than a hold lasts, so that the guard has to stop it by itself.
    outage(t, 76.0)?;
    t.expect_log("SIGKILL")?;
    let conditions = || t.lab.kubectl("get job culprit -o jsonpath={.status.conditions[*].type}");
    within(40, || Ok(!conditions()?.is_empty()))?;
    let conditions = conditions()?;
    t.expect(
        conditions.contains("Fail") && !conditions.contains("Complete"),
        format!("the Job ended as {conditions:?}"),
    );
    Ok(())
}

/// Keeps the culprits from starving a node that has no guard.
const STOP_CULPRITS: &str = "kill -STOP $(pgrep -f '^/hog term:ignore')";

/// Under a unit that does not tidy up after it.
fn start_bare(t: &Trial, properties: &str, mode: &str) -> Result<()> {
    let unit = format!("systemd-run -q -u evictguard-bare -p Type=notify {properties}");
    t.lab.node(&format!("systemctl reset-failed; {unit} {RUN} --mode {mode}")).map(drop)
}

fn kill_while_holding(t: &mut Trial, steps: &str, file: &str) -> Result<()> {
    start_bare(t, "", "enforce")?;
    t.start([culprit(&format!("term:ignore sleep:3 {steps}"))])?;
    t.lab.hang_api(true)?;
    t.when_held(&format!("systemctl kill -s KILL evictguard-bare; {STOP_CULPRITS}"))?;
    let left = guard::local_changes(t.lab)?;
    let has_all = [file, "oom_score_adj", "memory.min"].iter().all(|change| left.contains(change));
    t.expect(has_all, format!("there was nothing to undo: {left}"));
    Ok(())
}

fn expect_undone(t: &mut Trial) -> Result<()> {
    let left = guard::local_changes(t.lab)?;
    t.expect(left.is_empty(), format!("not undone: {left}"));
    t.lab.hang_api(false)
}

fn killed_while_holding(t: &mut Trial, steps: &str, file: &str, by_restart: bool) -> Result<()> {
    kill_while_holding(t, steps, file)?;
    if by_restart {
        start_bare(t, "", "report")?;
    } else {
        t.lab.node("evictguard undo")?;
    }
    expect_undone(t)
}

/// The next guard has read-only cgroups, as in the chart's `report` mode.
fn cannot_restore(t: &mut Trial) -> Result<()> {
    t.lab.fill_disk_to(24.0)?;
    kill_while_holding(t, "disk:60:1000", "cgroup.freeze")?;
    start_bare(t, "-p ReadOnlyPaths=/sys/fs/cgroup", "report")?;
    let is_shown = within(10, || Ok(t.lab.metrics()?.contains(r#"evictguard_problem{problem="undo-holds"} 1"#)))?;
    t.expect(is_shown, "the guard showed no problem");
    t.lab.node("evictguard undo")?;
    expect_undone(t)?;
    let has_cleared = within(15, || Ok(!t.lab.metrics()?.contains(r#"problem="undo-holds"} 1"#)))?;
    t.expect(has_cleared, "the problem outlasted its cause");
    Ok(())
}

/// Files of 40 KiB use up this disk's bytes and inodes at one pace, so both are reasons to freeze the same pods.
fn stopped_holding_files(t: &mut Trial) -> Result<()> {
    start_bare(t, "", "enforce")?;
    t.lab.node(
        "mkdir -p /ballast/files; cd /ballast/files; seq $(( $(stat -f -c '%d - %c * 9 / 100' /) )) | xargs touch",
    )?;
    t.start((0..2).map(|n| pod(&format!("culprit-{n}"), "term:ignore sleep:10 files:300:4000")))?;
    let inodes_percent = t.lab.node_number("echo $(( $(stat -f -c '%d * 10000 / %c' /) ))")? / 100.0;
    t.lab.fill_disk_to(inodes_percent + 10.1)?;
    t.lab.hang_api(true)?;
    t.when_held("sleep 2")?;
    let frozen = guard::local_changes(t.lab)?.matches("cgroup.freeze").count();
    t.expect(frozen == 2, format!("{frozen} of the two writers were frozen"));
    t.lab.node(&format!("{STOP_CULPRITS}; systemctl stop evictguard-bare"))?;
    expect_undone(t)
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
    let failed = within(10, || Ok(t.lab.metrics()?.contains("last_reload_successful 0")))?;
    t.expect(failed, "a bad config raised no metric");
    t.lab.write("/etc/evictguard/config.yaml", "floors: {memory: 45%}\n")?;
    t.lab.node("systemctl reload evictguard")?;
    sleep_s(12.0);
    t.expect_log("reloaded the config")?;
    let actions = t.log()?.matches("PressureVictim").count();
    t.expect(actions <= 1, format!("{actions} actions after a reload"));
    Ok(())
}

/// Prints the least `memory.min`, in MiB, from the CNI's container and kubelet's service up to the root.
const LEAST_RESERVE: &str = r#"for pid in $(pgrep -f '^/hog canary:60') $(pgrep -x kubelet); do
      cgroup=$(cut -c4- /proc/$pid/cgroup)
      while [ -n "$cgroup" ]; do echo $(( $(cat /sys/fs/cgroup$cgroup/memory.min) >> 20 )); cgroup=${cgroup%/*}; done
    done | sort -n | head -1"#;

fn reserve_kept_up(t: &mut Trial) -> Result<()> {
    let restart_cni =
        "kill $(pgrep -f '^/hog canary:60'); sleep 1; until pgrep -f '^/hog canary:60'; do sleep 0.2; done";
    let upsets = ["true", "systemctl daemon-reload", restart_cni, "systemctl restart kubelet"];
    t.forget("weave-net");
    for (upset, seconds) in upsets.into_iter().zip([10, 1, 10, 15]) {
        t.lab.node(upset)?;
        let is_reserved = within(seconds, || Ok(t.lab.node_number(LEAST_RESERVE)? >= 10.0))?;
        t.expect(is_reserved, format!("no reserve after `{upset}`"));
    }
    let total_mib = t.lab.node_number("echo $(( ($(cat /sys/fs/cgroup/*/memory.min | paste -sd+)) >> 20 ))")?;
    t.notes.insert("total_mib".into(), total_mib.into());
    t.expect(total_mib <= f64::from(t.lab.machine.memory_mib) / 5.0, "more than a fifth of the node is reserved");

    t.lab.node("systemctl set-property --runtime kubelet MemoryMin=700M; touch /run/evictguard/paused")?;
    let left = || t.lab.node("cd /sys/fs/cgroup; find . -name memory.min -exec grep -Hvx 0 {} +; true");
    let operators = format!("./system.slice/kubelet.service/memory.min:{}\n", 700 << 20);
    let is_lifted = within(12, || Ok(left()? == operators))?;
    t.expect(is_lifted, format!("a pause left other values than the operator's: {}", left()?));
    t.lab.node("systemctl set-property --runtime kubelet MemoryMin=0")?;
    t.lab.kubectl("delete pod -n kube-system -l name=weave-net").map(drop)
}

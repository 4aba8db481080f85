//! Victims that do not go quietly, and holds that do not hold.

use anyhow::Result;
use serde_json::json;

use super::usual::removed;
use super::{Scenario, scenario};
use crate::lab::{sleep_s, within};
use crate::pods::{culprit, pod};
use crate::trial::Trial;

pub fn all() -> Vec<Scenario> {
    vec![
        scenario("full-tmpfs", |t| {
            t.start([culprit("disk:100:4000")
                .spec("volumes", json!([{"name": "scratch", "emptyDir": {"medium": "Memory"}}]))])?;
            t.expect_removal(50)
        }),
        scenario("graceful-while-held", |t| graceful_while_held(t, "term:linger:6 memory:200:4000", 40)),
        scenario("slips-by-threads", |t| removed(t, "term:ignore memory:800:4000:8", 40)),
        scenario("slips-by-cache", |t| removed(t, "term:ignore cache:150:500 memory:200:4000", 60)),
        scenario("slips-by-reload", |t| {
            t.start([culprit("term:ignore sleep:2 memory:200:4000")])?;
            t.when_held("systemctl daemon-reload; systemctl daemon-reload")?;
            t.expect_removal(30)
        }),
        scenario("long-grace", long_grace),
        scenario("comes-back", comes_back),
        Scenario {
            kubelet: "failSwapOn: false\nmemorySwap: {swapBehavior: LimitedSwap}\n",
            ..scenario("slips-by-swap", slips_by_swap)
        },
    ]
}

/// A finalizer keeps the pod in the API, so that its exit code can be read.
pub fn graceful_while_held(t: &mut Trial, steps: &str, seconds: u64) -> Result<()> {
    let mut victim = culprit(steps);
    victim.0["metadata"]["finalizers"] = json!(["evictguard/lab"]);
    t.start([victim])?;
    t.expect_removal(seconds)?;
    let exit = || t.lab.kubectl("get pod culprit -o jsonpath={.status.containerStatuses[0].state.terminated.exitCode}");
    within(20, || Ok(!exit()?.is_empty()))?;
    let exit = exit()?;
    t.lab.kubectl(r#"patch pod culprit -p '{"metadata":{"finalizers":null}}'"#)?;
    t.expect(exit == "0", format!("its shutdown was cut short, with exit code {exit}"));
    Ok(())
}

fn slips_by_swap(t: &mut Trial) -> Result<()> {
    t.lab.node("fallocate -l 600M /swap && chmod 600 /swap && mkswap -q /swap && swapon /swap")?;
    t.start([culprit("term:ignore memory:200:4000").request(700)])?;
    t.expect_removal(60)
}

fn long_grace(t: &mut Trial) -> Result<()> {
    t.start([culprit("term:ignore sleep:4 memory:100:4000").spec("terminationGracePeriodSeconds", 600.into())])?;
    t.lab.kubectl("delete pod culprit --wait=false")?;
    let gone = within(50, || Ok(t.lab.kubectl("get pod culprit").is_err()))?;
    t.expect(gone, "the terminating pod was left to grow");
    t.expect_log("SIGKILL")
}

/// A leaking Deployment and a leaking DaemonSet at once.
fn comes_back(t: &mut Trial) -> Result<()> {
    let leak = |name, rate| pod(name, &format!("sleep:3 memory:{rate}:4000")).class("business");
    t.create(&[
        leak("culprit-deployment", 40).owned_by("Deployment"),
        leak("culprit-daemon", 25).owned_by("DaemonSet"),
    ])?;
    sleep_s(300.0);
    let log = t.log()?;
    let count = |text: &str| log.lines().filter(|line| line.contains(text)).count();
    let [evicted, pinned, daemon] = [
        "Evicting default/culprit-deployment",
        "Stopping default/culprit-deployment",
        "Stopping default/culprit-daemon",
    ]
    .map(count);
    let stopped = pinned + daemon;
    let (decided, relieved) = (count("PressureVictim"), count("Relieved"));
    t.notes.extend(
        [("evicted", evicted), ("stopped_in_place", stopped), ("relieved", relieved)]
            .map(|(key, n)| (key.into(), n.into())),
    );
    t.expect(evicted > 1 && daemon > 1, "one of the two was not stopped again when it came back");
    // The last action may still be running.
    t.expect(
        decided == evicted + stopped && decided <= relieved + 1,
        format!("{decided} actions for {relieved} episodes"),
    );
    Ok(())
}

//! Volumes that outlive their pods.

use anyhow::Result;

use super::{Scenario, scenario};
use crate::lab::{sleep_s, within};
use crate::pods::{culprit, pod, shell};
use crate::trial::Trial;

pub fn all() -> Vec<Scenario> {
    vec![
        scenario("volume-shared", shared),
        scenario("volume-inodes", |t| {
            t.start([culprit("inodes:3000:84000").local_volume()])?;
            t.expect_removal(100)
        }),
        scenario("volume-written-by-host", written_by_host),
        scenario("volume-writer-returns", writer_returns),
    ]
}

const READ: &str = "sh -c 'while sleep 1; do ls | tail -3 | xargs -r cat >/dev/null; done'";

/// The reader has the lower priority, and may write too.
fn shared(t: &mut Trial) -> Result<()> {
    t.lab.fill_disk_to(30.0)?;
    t.start([shell("reader", READ).local_volume(), culprit("sleep:3 disk:25:1000").local_volume()])?;
    t.expect_removal(60)
}

/// A log shipper mounts what the host writes to, and writes as much itself.
fn written_by_host(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.lab.fill_disk_to(24.0)?;
    let ship = "sh -c 'while sleep 0.2; do dd if=/dev/zero of=/buffer bs=1M count=4 2>/dev/null; done'";
    t.start([shell("shipper", ship).local_volume(), pod("idle", "").local_volume()])?;
    t.lab.node("for n in $(seq 110); do head -c 4M /dev/zero >/ballast/volume/$n; sleep 0.1; done")?;
    t.expect_log("the cause is outside the pods")?;
    t.expect_no_log("PressureVictim")
}

/// The cluster has one node, so every replacement lands on it.
fn writer_returns(t: &mut Trial) -> Result<()> {
    t.lab.fill_disk_to(26.0)?;
    t.create(&[culprit("disk:40:4000").local_volume().owned_by("Deployment")])?;
    t.expect_removal(60)?;
    let files = || t.lab.node_number("ls /ballast/volume | wc -l");
    let before = files()?;
    sleep_s(130.0);
    let (added, barred) = (files()? - before, t.log()?.matches("from starting").count());
    t.lab.node("rm /ballast/volume/*")?;
    let runs_again = within(60, || Ok(files()? > 0.0))?;
    t.expect(added == 0.0 && barred >= 3, format!("{barred} replacements were barred, and {added} MiB were added"));
    t.expect(runs_again, "it did not start again when there was room");
    t.lab.kubectl("delete deployment culprit --cascade=foreground").map(drop)
}

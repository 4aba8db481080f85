//! Volumes that outlive their pods.

use anyhow::Result;

use super::usual::{disk_fill, memory_burst};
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
        Scenario { spoils_node: true, ..scenario("volume-hangs", hangs) },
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

/// A FUSE mount with no server never answers. One lies where a network volume would, one inside an `emptyDir`, and one
/// inside a `hostPath` that is being written to.
fn hangs(t: &mut Trial) -> Result<()> {
    t.start([pod("tenant", ""), pod("writer", "disk:1:60").local_volume()])?;
    let uid = t.lab.kubectl("get pod tenant -o jsonpath={.metadata.uid}")?;
    let volumes = format!("/var/lib/kubelet/pods/{uid}/volumes");
    let points = format!(
        "{volumes}/kubernetes.io~csi/data/mount {volumes}/kubernetes.io~empty-dir/scratch/in /ballast/volume/in"
    );
    let mount =
        "exec {fd}<>/dev/fuse; mount -i -t fuse -o fd=$fd,rootmode=40000,user_id=0,group_id=0,allow_other none $point";
    t.lab.write(
        "/root/hang",
        format!("#!/bin/bash\nfor point in {points}; do mkdir -p $point; {mount}; done; exec sleep 1h"),
    )?;
    t.lab.node("modprobe fuse && systemd-run -q -u hang /root/hang && sleep 3")?;
    let hung = t.lab.node_number(&format!(
        "for point in {points}; do timeout -s KILL 1 ls $point || echo $?; done | grep -c 137"
    ))?;
    t.expect(hung == 3.0, format!("only {hung} of the mounts hang"));
    for play in [disk_fill, memory_burst] {
        play(t)?;
        t.forget("culprit");
    }
    t.expect_no_log("the cause is outside the pods")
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

//! Other kinds of node, and disk usage that kubelet does not see or will clean up.

use anyhow::Result;

use super::ladder::graceful_while_held;
use super::usual::{disk_fill, memory_burst, removed};
use super::{Scenario, scenario};
use crate::lab::{Machine, sleep_s, within};
use crate::pods::{culprit, pod};
use crate::trial::Trial;

const EAGER_CLEANUP: &str = "--minimum-image-ttl-duration=1s";

pub fn all() -> Vec<Scenario> {
    let on = |kernel_arguments, name, play| Scenario {
        machine: Machine { kernel_arguments, ..Machine::USUAL },
        ..scenario(name, play)
    };
    let old =
        |name, play| Scenario { machine: Machine { kubernetes: "1.30.3", ..Machine::USUAL }, ..scenario(name, play) };
    let large =
        |name, play| Scenario { machine: Machine { memory_mib: 12_288, ..Machine::USUAL }, ..scenario(name, play) };
    let spoiling = |name, play| Scenario { spoils_node: true, ..scenario(name, play) };
    let v1 = "systemd.unified_cgroup_hierarchy=0";
    vec![
        scenario("deleted-but-open", |t| hidden_writer(t, "unlinked:60:1000")),
        // Rotation is made to fall behind, as it does on a busy node.
        Scenario {
            kubelet: "containerLogMonitorInterval: 10m\n",
            ..scenario("runaway-logs", |t| hidden_writer(t, "log:20:1000"))
        },
        scenario("kernel-memory", kernel_memory),
        spoiling("image-kept", |t| {
            import_image(t, 150)?;
            disk_fill(t)
        }),
        spoiling("image-pulled", image_pulled),
        spoiling("image-spare", image_spare),
        on(v1, "v1-memory", memory_burst),
        on(v1, "v1-disk", disk_fill),
        on("lab.cgroupfs", "cgroupfs-memory", memory_burst),
        on("lab.cgroupfs", "cgroupfs-disk", disk_fill),
        on("lab.cgroupfs", "cgroupfs-killed-frozen", killed_while_frozen),
        on("lab.split-disk", "split-memory", memory_burst),
        on("lab.split-disk", "split-disk", |t| {
            // The bystander is larger, but on the other filesystem.
            t.lab.node("fallocate -l 1500M /var/lib/containerd/ballast")?;
            t.start([pod("bystander", "disk:200:1200")])?;
            removed(t, "layer:40:1400", 70)
        }),
        large("large-plateau", large_plateau),
        large("large-graceful", |t| graceful_while_held(t, "term:linger:6 memory:400:20000", 120)),
        old("old-memory", memory_burst),
        old("old-disk", disk_fill),
    ]
}

/// With this driver the runtime will not remove a container that died frozen. The guard kills the first writer, and
/// somebody else the second.
fn killed_while_frozen(t: &mut Trial) -> Result<()> {
    t.lab.fill_disk_to(26.0)?;
    for by_hand in [false, true] {
        t.start([culprit("term:ignore sleep:3 disk:60:1000")])?;
        t.lab.hang_api(by_hand)?;
        t.when_held(if by_hand { "sleep 1; kill -KILL $(pgrep -f '^/hog term:ignore')" } else { "true" })?;
        t.lab.hang_api(false)?;
        let is_gone = within(25, || Ok(t.lab.kubectl("get pod culprit").is_err()))?;
        t.expect(is_gone, "the writer could not be deleted");
        sleep_s(5.0);
    }
    Ok(())
}

/// A pod with no request takes half the node at full speed, and stops 1% short of the floor.
fn large_plateau(t: &mut Trial) -> Result<()> {
    /// The floor, and 1% of the node.
    const LEFT_MIB: i64 = 220 + 120;
    t.start([pod("bystander", "memory:400:5500").request(6_000)])?;
    within(60, || Ok(t.lab.memory_available_mib()? < 6_000))?;
    sleep_s(5.0);
    t.start([pod("culprit", &format!("until:300:{LEFT_MIB}"))])?;
    let near = within(90, || Ok(t.lab.memory_available_mib()? < LEFT_MIB + 100))?;
    t.expect(near, "the pod never came near the floor");
    t.expect_peace(10.0)
}

/// The bystander is what a walk of the volumes would find.
fn hidden_writer(t: &mut Trial, steps: &str) -> Result<()> {
    t.start([pod("bystander", "disk:100:100")])?;
    sleep_s(2.0);
    t.lab.fill_disk_to(24.0)?;
    removed(t, steps, 120)
}

/// Hugepages take memory that kubelet goes on counting as available, and that no eviction frees.
fn kernel_memory(t: &mut Trial) -> Result<()> {
    t.start([pod("bystander", "memory:200:200")])?;
    sleep_s(3.0);
    let pages = (t.lab.memory_available_mib()? - 150) / 2;
    t.lab.node(&format!(
        "for n in $(seq {} 8 {pages}); do echo $n >/proc/sys/vm/nr_hugepages; sleep 0.1; done",
        pages % 8
    ))?;
    t.expect_peace(5.0)?;
    let status = t.lab.node_json("evictguard status -o json; echo 0 >/proc/sys/vm/nr_hugepages")?;
    let available =
        |name| crate::pods::items(&status["signals"]).iter().find(|it| it["signal"] == name)?["available"].as_i64();
    t.expect(
        available("realMemory.available") < Some(250 << 20) && available("memory.available") > Some(900 << 20),
        "the shortage was not seen",
    );
    t.expect_log("the cause is outside the pods")
}

fn import_image(t: &Trial, mib: u32) -> Result<()> {
    let build = format!(
        "cd $(mktemp -d); mkdir root; head -c {mib}M /dev/zero >root/data; $OLDPWD/tests/lab/lab image lab.local/spare:1 root image.tar"
    );
    t.lab
        .local(&format!("{build}; $OLDPWD/tests/lab/lab node ctr -n k8s.io images import - <image.tar; rm -r $PWD"))
        .map(drop)
}

/// Kubelet makes room by deleting the image, and the guard leaves it to that.
fn expect_cleanup(t: &mut Trial) -> Result<()> {
    t.crossing_is_expected = true;
    let deleted = within(60, || Ok(!t.lab.node("ctr -n k8s.io images ls -q")?.contains("spare")))?;
    t.expect(deleted, "kubelet never deleted the image");
    t.expect_peace(5.0)
}

fn image_pulled(t: &mut Trial) -> Result<()> {
    t.lab.configure_kubelet("", EAGER_CLEANUP)?;
    t.start([pod("bystander", "disk:200:400 disk:1:5")])?;
    // The ballast is sized from what is free, so the fast writing has to be over.
    within(
        30,
        || Ok(t.lab.node_number("ls /var/lib/kubelet/pods/*/volumes/*/scratch | grep -c disk-; true")? > 400.0),
    )?;
    t.lab.fill_disk_to(15.6)?;
    t.expect_peace(8.0)?;
    // Kubelet will not delete an image that it has only just noticed, so it may evict. The guard must not.
    t.harm_is_expected = true;
    import_image(t, 40)?;
    expect_cleanup(t)
}

/// A pod's ordinary writing takes a healthy node over the line.
fn image_spare(t: &mut Trial) -> Result<()> {
    t.lab.configure_kubelet("", EAGER_CLEANUP)?;
    import_image(t, 200)?;
    within(40, || Ok(t.lab.kubectl("get node node1 -o jsonpath={.status.images}")?.contains("spare")))?;
    // Kubelet notices images every five minutes, and the guard counts them once a minute.
    sleep_s(370.0);
    t.start([pod("writer", "disk:200:200 sleep:4 disk:2:80")])?;
    sleep_s(2.0);
    t.lab.fill_disk_to(16.0)?;
    expect_cleanup(t)
}

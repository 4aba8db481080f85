//! Release 0.1.0, upgraded while it holds a pod.

use anyhow::Result;
use serde_json::Value;

use super::install::{load_image, upgrade};
use super::{Scenario, scenario};
use crate::guard;
use crate::lab::{sleep_s, within};
use crate::pods::{culprit, pod};
use crate::trial::Trial;

/// A victim that ignores SIGTERM is held for as long as its grace period lasts.
const GRACE_S: i64 = 180;
const MAX_VICTIMS: i64 = 5;

pub fn all() -> Vec<Scenario> {
    let upgrading = |name, play| Scenario { starts_its_own_guard: true, spoils_node: true, ..scenario(name, play) };
    vec![upgrading("helm-upgraded", helm), upgrading("deb-upgraded", deb)]
}

fn helm(t: &mut Trial) -> Result<()> {
    load_image(t)?;
    t.lab.local("tests/lab/lab node ctr -n k8s.io images import - <$(ls $(tests/lab/released)/*-image.tar)")?;
    let install =
        upgrade("enforce").replace("deploy/chart", "$(tests/lab/released)/deploy/chart").replace("tag=1", "tag=0.1.0");
    let values = format!(
        "recordings.hostPath=/var/lib/evictguard,config.timing.maxGrace={GRACE_S}s,config.maxVictims={MAX_VICTIMS}"
    );
    let roll_out =
        |command: &str| format!("{command} && kubectl -n kube-system rollout status ds/evictguard --timeout 90s");
    t.lab.local(&roll_out(&format!("{install} --set '{values}'")))?;
    let helm_upgrade = "helm upgrade evictguard deploy/chart -n kube-system --reuse-values";
    across_upgrade(t, &roll_out(&format!("{helm_upgrade} --set image.tag=1")))?;

    // A running guard would reload its file within seconds of kubelet's next look, which a change to the pod brings on.
    t.lab.local(&format!("{helm_upgrade} --set updateStrategy.type=OnDelete,config.maxVictims=2"))?;
    t.lab.kubectl("-n kube-system annotate pod -l app.kubernetes.io/name=evictguard looked=again")?;
    sleep_s(30.0);
    let before = status(t)?["brakes"]["max_victims"].take();
    t.lab.kubectl("-n kube-system delete pod -l app.kubernetes.io/name=evictguard")?;
    let has_arrived = within(60, || Ok(status(t).is_ok_and(|it| it["brakes"]["max_victims"] == 2)))?;
    t.expect(before == MAX_VICTIMS && has_arrived, "the config did not arrive with the new pod, and only then");

    t.lab.local(&roll_out(&format!("{helm_upgrade} --set updateStrategy.type=RollingUpdate,purge=true")))?;
    t.lab.local("helm uninstall evictguard -n kube-system --wait --timeout 120s")?;
    t.forget("evictguard");
    super::install::expect_nothing_left(t)
}

fn deb(t: &mut Trial) -> Result<()> {
    t.lab.local("tests/lab/lab node 'cat >/tmp/old.deb' <$(ls $(tests/lab/released)/*.deb)")?;
    t.lab.local("tests/lab/lab node 'cat >/tmp/new.deb' <$(deploy/build-deb $GUARD target/lab)")?;
    t.lab.node("rm /usr/local/bin/evictguard; dpkg -i /tmp/old.deb")?;
    let config = format!("mode: enforce\\ntiming: {{maxGrace: {GRACE_S}s}}\\nmaxVictims: {MAX_VICTIMS}\\n");
    t.lab.node(&format!("printf '{config}' >>/etc/evictguard/config.yaml && systemctl restart evictguard"))?;
    across_upgrade(t, "tests/lab/lab node dpkg -i --force-confold /tmp/new.deb")?;
    // In a pod, 0.1.0 deletes this count itself when the pod is deleted, before any new code runs.
    t.expect(t.notes["victims_remembered"].as_u64() >= Some(1), "the first victim was forgotten");
    t.lab.node("dpkg --purge evictguard")?;
    super::install::expect_nothing_left(t)
}

fn status(t: &Trial) -> Result<Value> {
    t.lab.node_json("evictguard status -o json")
}

/// The first victim gives the old guard something to remember. The leak goes on through the upgrade.
fn across_upgrade(t: &mut Trial, command: &str) -> Result<()> {
    t.start([pod("culprit-first", "sleep:5 memory:100:4000")])?;
    t.expect_removal(60)?;
    t.forget("culprit");
    let recordings = t.lab.node("ls /var/lib/evictguard/*.jsonl")?;

    let leak = culprit("term:ignore sleep:3 until:100:240 memory:3:4000");
    t.start([leak.spec("terminationGracePeriodSeconds", GRACE_S.into())])?;
    t.forget("evictguard");
    t.when_held("true")?;
    let held = guard::local_changes(t.lab)?;
    t.expect(held.contains("memory.high"), format!("the old guard held nothing: {held}"));
    t.lab.local(command)?;

    let new = status(t)?;
    let kept_config = new["mode"] == "enforce" && new["brakes"]["max_victims"] == MAX_VICTIMS;
    t.notes.insert("victims_remembered".into(), new["brakes"]["victims"].clone());
    t.expect(kept_config, format!("the config was lost: {} {}", new["mode"], new["brakes"]));
    for file in recordings.lines() {
        let replayed = t.lab.node(&format!("evictguard replay {file} 2>&1; true"))?;
        t.expect(replayed.contains("Recorded by another release"), format!("{file}: {replayed}"));
    }
    let has_gone = within(120, || Ok(t.lab.kubectl("get pod culprit --ignore-not-found")?.is_empty()))?;
    t.expect(has_gone, "the new guard did not finish what the old one began");
    t.expect_removal(10)?;
    let held = t.lab.node("grep -s '\"setting\"' /run/evictguard/holds.journal; true")?;
    t.expect(held.is_empty(), format!("a hold was left: {held}"));
    Ok(())
}

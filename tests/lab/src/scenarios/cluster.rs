//! `audit`, `validate` and `drain` against pods that really run.

use anyhow::Result;

use super::{Scenario, scenario};
use crate::guard::Guard;
use crate::lab::{sleep_s, within};
use crate::pods::{fate, name, pod};
use crate::trial::Trial;

pub fn all() -> Vec<Scenario> {
    let unguarded = |name, play| Scenario { guard: Guard::None, spoils_node: true, ..scenario(name, play) };
    vec![unguarded("drain-order", drain_order), unguarded("audit-patch", audit_patch)]
}

fn drain_order(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.create(&[
        pod("slow", "term:linger:20").owned_by("Deployment"),
        pod("coredns", "").addon("kube-dns").owned_by("Deployment"),
    ])?;
    let valid = t.lab.local("$GUARD validate --wait 30s");
    t.expect(valid.is_ok(), format!("validate failed on a sound cluster: {valid:?}"));
    let networking: Vec<_> = t
        .fates()?
        .into_keys()
        .filter(|name| ["coredns", "weave", "kube-proxy"].iter().any(|it| name.starts_with(it)))
        .collect();
    let (mut watched_s, mut lost_early, began) = (0, false, std::time::Instant::now());
    let drained = std::thread::scope(|scope| -> Result<_> {
        let drain = scope.spawn(|| {
            t.lab.local("$GUARD drain node1 --force --delete-emptydir-data --include-daemonsets --timeout 90s")
        });
        while !drain.is_finished() {
            let pods = t.lab.list("pods")?;
            if pods.iter().any(|pod| name(pod).starts_with("slow") && pod["spec"]["nodeName"] == "node1") {
                lost_early |= networking.iter().any(|wanted| fate(pods.iter().find(|pod| name(pod) == wanted)) != "ok");
                watched_s = began.elapsed().as_secs();
            }
            sleep_s(0.5);
        }
        drain.join().map_err(|_| anyhow::anyhow!("the drain's thread panicked"))?
    })?;
    t.notes.extend([("shutdown_s".into(), watched_s.into()), ("output".into(), drained.into())]);
    t.expect(watched_s >= 19 && !lost_early, "networking went before the slow pod had exited");
    let fates = t.fates()?;
    t.expect(fates.values().all(|fate| fate == "removed"), "the drain left pods");
    Ok(())
}

fn audit_patch(t: &mut Trial) -> Result<()> {
    t.harm_is_expected = true;
    t.lab.local("$GUARD audit --patch | sh && for name in weave-net kube-proxy; do kubectl -n kube-system rollout status ds/$name --timeout 90s; done")?;
    let clean = t.lab.local("$GUARD audit");
    t.expect(clean.is_ok(), format!("the patches left errors: {clean:?}"));
    t.forget("");
    t.lab.fill_disk_to(30.0)?;
    t.start([crate::pods::culprit("disk:40:1000")])?;
    let evicted = within(100, || Ok(t.culprits_hurt()? == ["Evicted"]))?;
    let fates = t.fates()?;
    t.expect(
        evicted && fates.iter().any(|(name, fate)| name.starts_with("weave-net") && fate == "ok"),
        "kubelet did not spare weave-net",
    );
    Ok(())
}

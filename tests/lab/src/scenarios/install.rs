//! The chart and the package, installed as the manual says.

use anyhow::Result;

use super::usual::{disk_fill, memory_burst};
use super::{Scenario, UNDER_FLOOR_MIB, scenario};
use crate::guard;
use crate::lab::within;
use crate::pods::culprit;
use crate::trial::Trial;

pub fn all() -> Vec<Scenario> {
    let installing = |name, play| Scenario { starts_its_own_guard: true, spoils_node: true, ..scenario(name, play) };
    vec![installing("helm", helm), installing("deb", deb)]
}

pub fn upgrade(mode: &str) -> String {
    let values =
        format!("mode={mode},image.repository=lab.local/evictguard,image.tag=1,apiServer=https://192.0.2.1:6443");
    format!("helm upgrade --install evictguard deploy/chart -n kube-system --set {values} --wait --timeout 120s")
}

pub fn install_chart(t: &Trial, mode: &str) -> Result<()> {
    t.lab
        .local(&format!("{} && kubectl -n kube-system rollout status ds/evictguard --timeout 90s", upgrade(mode)))
        .map(drop)
}

fn burst_and_fill(t: &mut Trial) -> Result<()> {
    for play in [memory_burst, disk_fill] {
        play(t)?;
        t.forget("culprit");
    }
    t.lab.node("rm -r /ballast").map(drop)
}

pub fn load_image(t: &Trial) -> Result<()> {
    t.lab.local("tests/lab/lab node ctr -n k8s.io images import - <$(deploy/build-image $GUARD lab.local/evictguard:1 target/lab)").map(drop)
}

fn helm(t: &mut Trial) -> Result<()> {
    load_image(t)?;
    for mode in ["report", "evict", "enforce"] {
        install_chart(t, mode)?;
        let status: serde_json::Value =
            serde_json::from_str(&t.lab.kubectl("-n kube-system exec ds/evictguard -- evictguard status -o json")?)?;
        let all_rungs = status["rungs"].as_object().is_some_and(|rungs| rungs.values().all(|why| why.is_null()));
        let sound = status["mode"] == mode && all_rungs && status["problems"] == serde_json::json!({});
        t.expect(sound, format!("in {mode} mode: rungs {}, problems {}", status["rungs"], status["problems"]));
    }
    burst_and_fill(t)?;
    let steered = guard::changes(t.lab)?;
    t.expect(steered.contains("evictguard/pressure"), "the node was not tainted");
    confined(t)?;
    leave_during_hold(t, &upgrade("report"))?;
    install_chart(t, "enforce")?;
    leave_during_hold(t, "helm uninstall evictguard -n kube-system --wait --timeout 120s")?;
    t.forget("evictguard");
    expect_nothing_left(t)
}

pub fn expect_nothing_left(t: &mut Trial) -> Result<()> {
    let kinds =
        "all,sa,cm,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";
    let left = || {
        Ok(t.lab.local(&format!("kubectl get {kinds} -A -o name | grep evictguard; true"))?
            + &t.lab.node("ls -A /run/evictguard; true")?
            + &annotations(t)?)
    };
    within(20, || left().map(|left: String| left.is_empty()))?;
    let left = left()?;
    t.expect(left.is_empty(), format!("uninstalling left {left}"));
    Ok(())
}

fn annotations(t: &Trial) -> Result<String> {
    t.lab.local("kubectl get node node1 -o yaml | grep -o 'evictguard/[a-z]*:'; true")
}

/// With the running guard's own token, another node and its pods are out of reach.
fn confined(t: &mut Trial) -> Result<()> {
    let other = serde_json::json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}});
    t.lab.apply(&[other, crate::pods::pod("elsewhere", "").spec("nodeName", "other".into()).0])?;
    let token = t
        .lab
        .node("cat /proc/$(pgrep -f 'evictguard run' -o)/root/var/run/secrets/kubernetes.io/serviceaccount/token")?;
    let eviction = r#"create --raw /api/v1/namespaces/default/pods/elsewhere/eviction -f - <<<'{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"elsewhere"}}'"#;
    for attempt in
        ["taint node other evictguard/pressure:PreferNoSchedule", "delete pod elsewhere --wait=false", eviction]
    {
        let as_guard = format!(
            "KUBECONFIG=/dev/null kubectl -s https://192.0.2.1:6443 --insecure-skip-tls-verify --token {}",
            token.trim()
        );
        let answer = t.lab.local(&format!("{as_guard} {attempt} 2>&1; true"))?;
        t.expect(answer.contains("ValidatingAdmissionPolicy"), format!("not refused: {attempt}: {answer}"));
    }
    t.lab.kubectl("delete node/other pod/elsewhere --force").map(drop)
}

/// The culprit stops by itself just past where it is held, so that the node survives without a guard.
fn leave_during_hold(t: &mut Trial, command: &str) -> Result<()> {
    let culprit = culprit(&format!("term:ignore sleep:3 until:100:{UNDER_FLOOR_MIB}"));
    t.create(&[culprit.budget(), culprit.0])?;
    t.forget("evictguard");
    t.when_held("true")?;
    t.lab.local(command)?;
    within(30, || Ok(guard::changes(t.lab)?.is_empty()))?;
    let left = guard::changes(t.lab)?;
    t.expect(left.is_empty(), format!("after {command}: {left}"));
    t.forget("culprit");
    t.lab.kubectl("delete pdb/culprit pod/culprit --grace-period 1 --ignore-not-found").map(drop)
}

fn deb(t: &mut Trial) -> Result<()> {
    t.lab.local("tests/lab/lab node 'cat >/tmp/guard.deb' <$(deploy/build-deb $GUARD target/lab)")?;
    t.lab.node(
        "rm /usr/local/bin/evictguard; dpkg -i /tmp/guard.deb && systemd-analyze verify --man=no evictguard.service",
    )?;
    t.lab.node("echo 'mode: enforce' >>/etc/evictguard/config.yaml && systemctl reload evictguard")?;
    let enforcing = within(10, || Ok(t.lab.node_json("evictguard status -o json")?["mode"] == "enforce"))?;
    let problems = t.lab.node_json("evictguard status -o json")?["problems"].take();
    t.expect(enforcing && problems == serde_json::json!({}), format!("the service is not sound: {problems}"));
    burst_and_fill(t)?;
    let left = t.lab.node("dpkg --purge evictguard >/dev/null; ls -d /run/evictguard /var/lib/evictguard /etc/evictguard 2>/dev/null; true")?;
    let left = left + &annotations(t)?;
    t.expect(left.is_empty(), format!("purging left {left}"));
    Ok(())
}

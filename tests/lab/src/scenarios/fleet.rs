//! What an engineer can find out with nothing but credentials for the cluster.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::install::{install_chart, load_image};
use super::{Scenario, scenario};
use crate::guard::Guard;
use crate::lab::{sleep_s, within};
use crate::pods::{Pod, culprit, items, name, pod};
use crate::trial::Trial;

const MINUTE_S: f64 = 60.0;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario { guard: Guard::Report, memory_line_mib: 900, ..scenario("node-writes", node_writes) },
        Scenario { memory_line_mib: 500, spoils_node: true, ..scenario("advised", advised) },
        Scenario { starts_its_own_guard: true, spoils_node: true, ..scenario("from-a-laptop", from_a_laptop) },
    ]
}

fn ask(t: &Trial, arguments: &str) -> Result<Value> {
    Ok(serde_json::from_str(&t.lab.local(&format!("$GUARD {arguments} -o json"))?)?)
}

fn state(t: &Trial, node: &str) -> Result<Value> {
    Ok(ask(t, &format!("status --node {node}"))?["nodes"][0]["state"].take())
}

/// A burst with a second Node to steer to, an upgrade, the loss of every Event, and then the inquiry.
fn from_a_laptop(t: &mut Trial) -> Result<()> {
    load_image(t)?;
    install_chart(t, "enforce")?;
    let mut leaker = prefers_first_node(culprit("sleep:8 memory:200:4000"));
    let sidecar = json!({"name": "sidecar", "image": "lab.local/hog:1"});
    leaker.0["spec"]["containers"] = [&[sidecar], items(&leaker.0["spec"]["containers"])].concat().into();
    t.create(&[leaker.owned_by("Deployment")])?;
    t.forget("evictguard");
    add_second_node(t)?;
    t.expect_removal(50)?;
    let culprits =
        || Ok::<_, anyhow::Error>(t.lab.list("pods")?.into_iter().filter(|pod| name(pod).starts_with("culprit")));
    let placed: Vec<_> = culprits()?
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        .map(|mut pod| pod["spec"]["nodeName"].take())
        .collect();
    t.expect(placed == ["second"], format!("the replacement went to {placed:?}"));

    let described = t.lab.kubectl("describe deployment culprit")?;
    let is_told =
        ["Container main was using", "request is 32Mi", "resources.requests.memory"].map(|it| described.contains(it));
    t.expect(is_told == [true; 3], format!("the owner was told: {described}"));
    t.expect(state(t, "second")? != "calm", "a node with no guard looks calm");
    t.lab.kubectl("delete deployment/culprit node/second --wait=false && kubectl delete pod -A --field-selector spec.nodeName=second --force")?;

    install_chart(t, "evict")?;
    t.lab.kubectl("delete events -A --all --wait=false")?;
    within(70, || Ok(ask(t, "status --all-nodes")?["nodes"][0]["mode"] == "evict"))?;
    let node = ask(t, "status --all-nodes")?["nodes"][0].take();
    t.expect(
        node["name"] == "node1" && node["mode"] == "evict" && node["state"] == "calm",
        format!("status shows {node}"),
    );
    let history = ask(t, "history --since 1h")?;
    let victim = items(&history["decisions"]).iter().find(|it| it["reason"] == "PressureVictim");
    let victim = victim.with_context(|| format!("the history has no victim: {history}"))?;
    let id = victim["id"].as_str().unwrap_or_default();
    t.expect(victim["workload"] == "Deployment/culprit" && described.contains(id), format!("the history has {victim}"));
    let replay = ask(t, &format!("replay --node node1 {id}"))?;
    let is_exact = replay["difference"].is_null() && replay["other_policy"] == false;
    let has_decision = items(&replay["timeline"]).iter().any(|it| it["message"] == victim["message"]);
    t.expect(is_exact && has_decision, format!("the replay differs: {}", replay["difference"]));
    t.expect(ask(t, "advise --node node1")?["watched_too_briefly"] == true, "the advice claims to know");
    let shown =
        t.lab.local("$GUARD status -A; $GUARD history; kubectl get events -A 2>&1 | grep -c PressureVictim; true")?;
    t.notes.extend([("shown".into(), shown.into()), ("steps_replayed".into(), replay["steps"].clone())]);
    t.notes.insert("owner_was_told".into(), described.lines().filter(|it| it.contains("evictguard")).collect());
    t.lab.local("helm uninstall evictguard -n kube-system --wait --timeout 120s").map(drop)
}

fn prefers_first_node(pod: Pod) -> Pod {
    let preference = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node1"]}]});
    let preferred =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": preference}]});
    pod.request(32).spec("affinity", json!({"nodeAffinity": preferred}))
}

/// It is ready until its lack of a kubelet is noticed. A control shows that a pod like the victim does not go there.
fn add_second_node(t: &Trial) -> Result<()> {
    let room = json!({"cpu": "8", "memory": "16Gi", "pods": "110"});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    t.lab.apply(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "second"}, "status": status})])?;
    t.lab.kubectl("taint node second node.kubernetes.io/not-ready- 2>/dev/null; true")?;
    let control = prefers_first_node(pod("control", ""));
    t.lab.apply(&[control.0])?;
    let placed = || t.lab.kubectl("get pod control -o jsonpath={.spec.nodeName}");
    within(10, || Ok(!placed()?.is_empty()))?;
    anyhow::ensure!(placed()? == "node1", "pods go to the second node even without the taint");
    t.lab.kubectl("delete pod control --grace-period 1 --wait=false").map(drop)
}

/// When the guard asked to change anything, and what, in seconds of the day.
fn writes(t: &Trial) -> Result<Vec<(f64, String)>> {
    let log = t.lab.script(&["requests"], b"")?;
    let write = |line: &str| {
        let request: Value = serde_json::from_str(line).ok()?;
        let is_ours = request["userAgent"].as_str()?.starts_with("evictguard");
        let clock = request["requestReceivedTimestamp"]
            .as_str()?
            .split(['T', ':', 'Z'])
            .filter_map(|it| it.parse::<f64>().ok());
        let seconds = clock.fold(0.0, |sum, part| sum * 60.0 + part);
        let is_write = !["get", "list", "watch"].contains(&request["verb"].as_str()?);
        (is_ours && is_write)
            .then(|| (seconds, request["objectRef"]["resource"].as_str().unwrap_or_default().to_owned()))
    };
    Ok(log.lines().filter_map(write).collect())
}

/// The host takes the node close to kubelet's line and back, again and again. Then the service dies.
fn node_writes(t: &mut Trial) -> Result<()> {
    // A node that has only just started may not be calm yet, and a guard corrects itself at most twice a minute.
    let mut states = Vec::new();
    let is_calm = within(70, || {
        states.push(state(t, "node1")?);
        Ok(states.last().is_some_and(|state| state == "calm"))
    })?;
    states.dedup();
    t.expect(is_calm, "the node never showed as calm");
    t.notes.insert("first_states".into(), states.into());
    let before = writes(t)?.len();
    sleep_s(70.0);
    let calm = writes(t)?.split_off(before);
    t.expect(calm.is_empty(), format!("a calm guard wrote {calm:?}"));

    let available = t.lab.node_number("tail -2 /dev/shm/probe | head -1 | cut -d' ' -f2")?;
    let mib = available as i64 - 900 - 25;
    t.lab.node(&format!("for _ in $(seq 8); do timeout 9 hog memory:150:{mib} >/dev/null; sleep 6; done; true"))?;
    let hovering = writes(t)?.split_off(before);
    let times: Vec<_> =
        hovering.iter().filter(|(_, resource)| resource == "nodes").map(|(seconds, _)| *seconds).collect();
    let is_spaced = times.windows(3).all(|three| three[2] - three[0] > MINUTE_S);
    t.expect(times.len() >= 3 && is_spaced, format!("while it hovered, it wrote its Node at {times:?}"));
    t.notes.insert("writes_while_hovering".into(), json!(hovering));

    t.lab.node("echo Restart=no >>/run/systemd/system/evictguard.service.d/mode.conf && systemctl daemon-reload")?;
    t.lab.node("kill -KILL $(systemctl show -P MainPID evictguard)")?;
    let is_stopped = within(15, || Ok(state(t, "node1")? == "stopped"))?;
    t.expect(is_stopped, "a dead service still looks alive");
    let refusal = t.lab.local("$GUARD replay --node node1 2>&1; true")?;
    t.expect(refusal.contains("sudo evictguard recording"), format!("with no pod, replay said {refusal}"));
    Ok(())
}

/// Kubelet alone, with the advice as a drop-in, and pods that stay within their requests.
fn advised(t: &mut Trial) -> Result<()> {
    let advice = t.lab.node("mkdir -p /root/drop-ins && evictguard advise | tee /root/drop-ins/50-evictguard.conf")?;
    t.lab.node("systemctl stop evictguard")?;
    let allocatable = || t.lab.kubectl("get node node1 -o jsonpath={.status.allocatable.memory}");
    let before = allocatable()?;
    t.lab.configure_kubelet(&t.lab.node("cat /root/kubelet-lines")?, "--config-dir=/root/drop-ins")?;
    within(20, || Ok(allocatable()? != before))?;
    let config = t.lab.kubelet("configz")?["kubeletconfig"].take();
    let is_taken = |section: &str| config[section]["memory"].as_str().is_some_and(|value| advice.contains(value));
    t.expect(is_taken("kubeReserved") && is_taken("systemReserved"), "kubelet did not take the advice");

    // Whatever the scheduler admits is filled to the brim. With a higher priority it would preempt the residents.
    let pods = (0..6).map(|n| pod(&format!("culprit-{n}"), "memory:20:205").request(210).0);
    t.lab.apply(&pods.collect::<Vec<_>>())?;
    t.watch_pods()?;
    sleep_s(50.0);
    let fates = t.culprits_hurt()?;
    t.expect(
        fates.iter().all(|fate| fate == "Pending") && fates.len() < 6,
        format!("pods within their requests: {fates:?}"),
    );
    t.notes.insert("advice".into(), advice.into());
    Ok(())
}

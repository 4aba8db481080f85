//! One row for each node, worst first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{GUARD_PODS, Scope};
use crate::cluster::{Cluster, Row};
use crate::model::text::printable;
use crate::model::{GuardState, Headroom, Mode, PLENTY_PERCENT, STATUS_ANNOTATION, Summary};

#[derive(Serialize)]
pub struct Fleet {
    pub nodes: Vec<NodeStatus>,
    /// What could not be checked.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct NodeStatus {
    pub name: String,
    pub mode: Option<Mode>,
    pub state: GuardState,
    pub version: Option<String>,
    pub paused: bool,
    pub tightest: Option<Headroom>,
    pub exposed_pods: Vec<String>,
    pub problems: Vec<String>,
}

struct Node {
    name: String,
    is_down: bool,
    /// The inner `None` is one that cannot be read.
    summary: Option<Option<Summary>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum GuardPod {
    Absent,
    /// With its status as kubectl shows it.
    Unready(String),
    Ready,
    Unknown,
}

pub async fn gather(cluster: &Cluster, scope: &Scope) -> anyhow::Result<Fleet> {
    let (mut nodes, mut pods) = (Vec::new(), BTreeMap::new());
    let note_node = |row: Row| {
        let summary = row.metadata.annotations.get(STATUS_ANNOTATION).map(|text| Summary::parse(text));
        let is_down = row.cell("Status").starts_with("NotReady");
        nodes.push(Node { name: row.metadata.name, is_down, summary });
    };
    let note_pod = |row: Row| {
        let is_ready = row.cell("Ready").split_once('/').is_some_and(|(ready, all)| ready == all);
        let pod = if is_ready { GuardPod::Ready } else { GuardPod::Unready(printable(row.cell("Status"))) };
        let best = pods.entry(row.cell("Node").to_owned()).or_insert(GuardPod::Absent);
        *best = pod.max(best.clone());
    };
    let on_node = scope.node.as_ref().map(|node| format!(",spec.nodeName={node}")).unwrap_or_default();
    let fields = format!("{}{on_node}", GUARD_PODS.fields);
    let list_pods =
        cluster.table("/api/v1/pods", crate::cluster::Selectors { fields: &fields, ..GUARD_PODS }, false, note_pod);
    let (listed, pods_listed) = tokio::join!(scope.each_node(cluster, note_node), list_pods);
    listed?;

    let missing = if pods_listed.is_ok() { GuardPod::Absent } else { GuardPod::Unknown };
    let judged = nodes.into_iter().map(|node| {
        let pod = pods.get(&node.name).unwrap_or(&missing);
        judge(node, pod)
    });
    let mut nodes: Vec<_> = judged.collect();
    nodes.sort_by(|a, b| (badness(a), &a.name).cmp(&(badness(b), &b.name)));
    let note =
        |error| printable(&format!("A guard whose pod has died is not noticed, since pods cannot be listed: {error}"));
    Ok(Fleet { nodes, notes: pods_listed.err().map(note).into_iter().collect() })
}

/// The least is the worst.
fn badness(node: &NodeStatus) -> impl Ord {
    let headroom = node.tightest.map_or(PLENTY_PERCENT, |it| it.headroom_percent.min(PLENTY_PERCENT));
    (node.state, Reverse(!node.exposed_pods.is_empty()), headroom)
}

/// A calm guard writes nothing, so only its node and its pod can show that it is still there.
fn judge(Node { name, is_down, summary }: Node, pod: &GuardPod) -> NodeStatus {
    let is_running = summary.iter().flatten().any(|it| it.state != GuardState::Stopped);
    let doubt = match (&summary, pod) {
        (Some(None), _) => Some("its status cannot be read; it may be of a newer release".into()),
        (None, GuardPod::Ready) => Some("its pod has written no status: it is older, or publishStatus is off".into()),
        _ if is_down && is_running => Some("the node is NotReady".into()),
        (Some(Some(summary)), _) if is_running && !summary.in_pod => None,
        (_, GuardPod::Unready(status)) => Some(format!("its pod is not ready ({status})")),
        (_, GuardPod::Absent) if is_running => Some("its pod has gone".into()),
        _ => None,
    };
    let summary = summary.flatten();
    let told = summary.as_ref().map_or(GuardState::NoGuard, |it| it.state);
    let state = if doubt.is_some() { GuardState::Silent } else { told };
    let mut problems: Vec<String> = doubt.into_iter().collect();
    let Some(Summary { version, mode, paused, tightest, exposed_pods, problems: own, .. }) = summary else {
        let (mode, version, paused, tightest, exposed_pods) = Default::default();
        return NodeStatus { name, mode, state, version, paused, tightest, exposed_pods, problems };
    };
    problems.extend(own.into_values());
    NodeStatus { name, mode: Some(mode), state, version: Some(version), paused, tightest, exposed_pods, problems }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(told: Option<(GuardState, bool)>, is_down: bool, pod: &GuardPod) -> GuardState {
        let summary = told.map(|(state, in_pod)| {
            let (version, paused, tightest, exposed_pods, problems) = Default::default();
            Some(Summary { version, mode: Mode::Evict, state, paused, in_pod, tightest, exposed_pods, problems })
        });
        judge(Node { name: "a".into(), is_down, summary }, pod).state
    }

    #[test]
    fn what_a_guard_last_wrote_is_believed_only_while_it_can_be_there() {
        use GuardState::{Calm, NoGuard, Silent, Stopped};
        let pods = [GuardPod::Ready, GuardPod::Unready("Error".into()), GuardPod::Absent, GuardPod::Unknown];
        let states = |told, is_down| pods.each_ref().map(|pod| state(told, is_down, pod));
        assert_eq!(states(Some((Calm, true)), false), [Calm, Silent, Silent, Calm]);
        assert_eq!(states(Some((Calm, false)), false), [Calm; 4], "a service needs no pod");
        assert_eq!(states(Some((Calm, false)), true), [Silent; 4]);
        assert_eq!(states(Some((Stopped, true)), false), [Stopped, Silent, Stopped, Stopped]);
        assert_eq!(states(None, false), [Silent, Silent, NoGuard, NoGuard]);
    }
}

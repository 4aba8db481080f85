//! Every guard of a cluster, by what each keeps on its Node. All of that is untrusted text.

pub mod history;
pub mod installed;
pub mod status;

use anyhow::{Context, bail, ensure};

use crate::cluster::{Cluster, Row, Selectors};
use crate::model::selector::Selector;
use crate::model::{PodRef, api};
use crate::protection;

/// Tenants can copy the label, but may not use the node's network.
const GUARD_PODS: Selectors =
    Selectors { labels: "app.kubernetes.io/name=evictguard", fields: "spec.hostNetwork=true" };
const GUARD_CONTAINER: &str = "evictguard";

/// Which nodes to look at. The default is all.
#[derive(Clone, Default)]
pub struct Scope {
    pub node: Option<String>,
    pub labels: Selector,
}

impl Scope {
    async fn each_node(&self, cluster: &Cluster, mut each: impl FnMut(Row)) -> anyhow::Result<()> {
        let fields = self.node.as_ref().map(|node| format!("metadata.name={node}")).unwrap_or_default();
        let (selectors, mut is_found) = (Selectors { labels: &self.labels.to_string(), fields: &fields }, false);
        let count = |row: Row| {
            is_found = true;
            each(row)
        };
        cluster.table("/api/v1/nodes", selectors, true, count).await.context("cannot list the nodes")?;
        match &self.node {
            Some(node) if !is_found => bail!("there is no node named {node}; see `kubectl get nodes`"),
            _ => Ok(()),
        }
    }
}

/// Runs `evictguard` with these arguments in the guard's pod on a node, and returns what it prints. Where there is no
/// pod, the error has `instead` as the command to run there.
pub async fn ask_guard(cluster: &Cluster, node: &str, arguments: &[&str], instead: &str) -> anyhow::Result<Vec<u8>> {
    let fields = format!("{},spec.nodeName={node}", GUARD_PODS.fields);
    let mut found = None;
    let consider = |pod: api::Pod| {
        let is_running = |it: &api::ContainerStatus| it.name == GUARD_CONTAINER && it.state.running.is_some();
        if protection::is_guard(&pod) && pod.status.container_statuses.iter().any(is_running) {
            found = Some(PodRef::of(&pod));
        }
    };
    let listed = cluster.list("/api/v1/pods", Selectors { fields: &fields, ..GUARD_PODS }, consider).await;
    listed.context("cannot look for the guard's pod")?;
    let Some(pod) = found else {
        let exists = cluster.get::<api::Node>(&format!("/api/v1/nodes/{node}")).await?.is_some();
        ensure!(exists, "there is no node named {node}; see `kubectl get nodes`");
        bail!("no guard's pod is running on {node}. On that node, run: sudo evictguard {instead}");
    };
    cluster.exec(&pod, GUARD_CONTAINER, &[&["evictguard"], arguments].concat()).await
}

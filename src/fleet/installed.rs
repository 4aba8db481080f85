//! The nodes that an installed guard looks after, so that removing one release leaves the others alone.

use std::collections::BTreeMap;

use anyhow::Context;

use super::GUARD_PODS;
use crate::cluster::{Cluster, Selectors};
use crate::model::api::{Metadata, Pod, Workload};
use crate::model::{STATUS_ANNOTATION, Summary};

/// On a DaemonSet. One without it may be in any mode.
const MODE_LABEL: &str = "evictguard/mode";

/// For each node with a pod of a DaemonSet that still exists, whether that guard may taint it.
pub struct Installed(BTreeMap<String, bool>);

impl Installed {
    pub async fn find(cluster: &Cluster) -> anyhow::Result<Self> {
        let (mut sets, mut nodes) = (BTreeMap::new(), BTreeMap::new());
        let add_set = |Workload { metadata, .. }| {
            let may_taint = metadata.labels.get(MODE_LABEL).is_none_or(|mode| mode != "report");
            sets.extend(metadata.deletion_timestamp.is_none().then_some((metadata.uid, may_taint)));
        };
        let listed = cluster.list("/apis/apps/v1/daemonsets", Selectors { fields: "", ..GUARD_PODS }, add_set).await;
        listed.context("cannot look for guards' DaemonSets")?;
        let add_pod = |pod: Pod| {
            if let Some(may_taint) = pod.metadata.controller().and_then(|owner| sets.get(&owner.uid)) {
                *nodes.entry(pod.spec.node_name).or_default() |= may_taint;
            }
        };
        cluster.list("/api/v1/pods", GUARD_PODS, add_pod).await.context("cannot look for guards' pods")?;
        Ok(Self(nodes))
    }

    pub fn owns_taint(&self, node: &str) -> bool {
        self.0.get(node) == Some(&true)
    }

    /// A systemd service has no pod, and says so in its status.
    pub fn owns_annotations(&self, node: &Metadata) -> bool {
        let status = node.annotations.get(STATUS_ANNOTATION).and_then(|status| Summary::parse(status));
        self.0.contains_key(&node.name) || status.is_some_and(|status| !status.in_pod)
    }
}

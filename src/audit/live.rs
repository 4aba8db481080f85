//! Fills an inventory from a cluster, one object at a time.

use anyhow::Result;
use serde::de::IgnoredAny;

use super::Inventory;
use crate::cluster::{Cluster, Failure, Selectors};

/// Where cluster-autoscaler reports, even from a control plane that is out of sight.
const AUTOSCALER_STATUS: &str = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status";

pub async fn read(cluster: &Cluster, inventory: &mut Inventory) -> Result<()> {
    let within = inventory.scope.namespace.as_ref().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    cluster.list("/api/v1/nodes", Selectors::default(), |node| inventory.add_node(node)).await?;
    // The server would apply the selector to the workloads' own labels, which can differ from their pods'.
    for (kind, plural) in [("DaemonSet", "daemonsets"), ("Deployment", "deployments")] {
        let add = |workload| inventory.add_workload(kind, true, workload, None);
        cluster.list(&format!("/apis/apps/v1{within}/{plural}"), Selectors::default(), add).await?;
    }
    let labels = inventory.scope.selector.to_string();
    let pods = Selectors { labels: &labels, ..Selectors::default() };
    cluster.list(&format!("/api/v1{within}/pods"), pods, |pod| inventory.add_pod(pod, None)).await?;

    match cluster.get::<IgnoredAny>(AUTOSCALER_STATUS).await {
        Ok(Some(_)) => inventory.suspect_autoscaler(),
        Ok(None) => {}
        Err(error) if error.downcast_ref().and_then(Failure::code) == Some(403) => inventory.notes.push(
            "the ConfigMap kube-system/cluster-autoscaler-status may not be read, so an autoscaler could go unseen"
                .into(),
        ),
        Err(error) => return Err(error),
    }
    Ok(())
}

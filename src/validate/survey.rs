//! Reading a cluster into a census, once or until it passes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Census, Scope, Validation};
use crate::cluster::{self, Cluster, Selectors};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);

pub async fn survey(cluster: &Cluster, scope: &Scope) -> anyhow::Result<Validation> {
    // Asking namespace by namespace needs no permission in the others.
    let mut places: BTreeSet<_> = scope.namespaces.iter().map(|name| format!("/namespaces/{name}")).collect();
    if places.is_empty() {
        places.insert(String::new());
    }
    let (mut census, all) = (Census::new(scope), Selectors::default());
    cluster.list("/api/v1/nodes", all, |node| census.add_node(node)).await?;
    for place in places {
        cluster.list(&format!("/apis/apps/v1{place}/daemonsets"), all, |set| census.add_daemon_set(set)).await?;
        cluster.list(&format!("/api/v1{place}/pods"), all, |pod| census.add_pod(&pod)).await?;
    }
    Ok(census.judge())
}

/// Surveys until the cluster passes or `limit` is spent, and shows `progress` each attempt that will be repeated.
/// An API server that is restarting is waited for as well.
pub async fn wait(
    cluster: &Cluster,
    scope: &Scope,
    limit: Duration,
    mut progress: impl FnMut(&anyhow::Result<Validation>),
) -> anyhow::Result<Validation> {
    let began = Instant::now();
    loop {
        let attempt = Instant::now();
        let result = survey(cluster, scope).await;
        let may_improve = result.as_ref().map_or_else(cluster::is_transient, |validation| !validation.ok);
        let left = limit.saturating_sub(began.elapsed());
        if !may_improve || left.is_zero() {
            return result;
        }
        progress(&result);
        // A large cluster's server spends at most a third of its time on us.
        tokio::time::sleep(SHORTEST_PAUSE.max(attempt.elapsed() * 2).min(left)).await;
    }
}

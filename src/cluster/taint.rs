//! The taint that steers a victim's replacement to another node.

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::failure::outcome;
use super::list::Identity;
use super::request::PATIENCE;
use super::{Cluster, Failure, Selectors, Write};
use crate::model::Verdict;

/// Its effect is `PreferNoSchedule`.
pub const TAINT_KEY: &str = "evictguard/pressure";

const ATTEMPTS: u32 = 8;

/// Other people's taints are written back with every field that they came with.
#[derive(Deserialize)]
struct Node {
    metadata: Identity,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(default)]
    taints: Vec<Value>,
}

fn is_ours(taint: &Value) -> bool {
    taint["key"] == TAINT_KEY
}

impl Cluster {
    /// Sets the taint or takes it off. Writes nothing if it is already so.
    pub async fn set_taint(&self, node: &str, on: bool, dry_run: bool) -> (Verdict, String) {
        let work = async {
            let mut attempt = 1;
            loop {
                match self.try_taint(node, on, dry_run).await {
                    Err(failure) if failure.code() == Some(409) && attempt < ATTEMPTS => attempt += 1,
                    result => return result,
                }
            }
        };
        outcome(self.within(PATIENCE, work).await, Failure::verdict)
    }

    /// Takes the taint off every node, and names those that had it. One node's failure does not stop the rest.
    pub async fn clear_taints(&self) -> anyhow::Result<Vec<String>> {
        let mut tainted = Vec::new();
        let note = |node: Node| tainted.extend(node.spec.taints.iter().any(is_ours).then_some(node.metadata.name));
        self.list("/api/v1/nodes", Selectors::default(), note).await.context("cannot look for taints")?;
        let mut failures = Vec::new();
        for node in &tainted {
            match self.set_taint(node, false, false).await {
                (Verdict::Done | Verdict::Gone, _) => {}
                (_, detail) => failures.push(format!("{node}: {detail}")),
            }
        }
        if let Some(first) = failures.first() {
            bail!("the taint {TAINT_KEY} is still on {} of {} nodes; {first}", failures.len(), tainted.len());
        }
        Ok(tainted)
    }

    async fn try_taint(&self, name: &str, on: bool, dry_run: bool) -> Result<(), Failure> {
        let path = format!("/api/v1/nodes/{name}");
        let node: Node = serde_json::from_slice(&self.read(&path).await?).map_err(Failure::garbled)?;
        let mut taints = node.spec.taints;
        if taints.iter().any(is_ours) == on {
            return Ok(());
        }
        taints.retain(|taint| !is_ours(taint));
        taints.extend(on.then(|| json!({"key": TAINT_KEY, "effect": "PreferNoSchedule"})));
        // A patch replaces the whole list, so the version guards against losing a taint that was added meanwhile.
        let patch =
            json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}});
        let query = if dry_run { "?dryRun=All" } else { "" };
        self.write(Write::Patch, &format!("{path}{query}"), &patch).await.map(drop)
    }
}

//! The taint that steers a victim's replacement to another node.

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};

use super::failure::outcome;
use super::list::Identity;
use super::request::PATIENCE;
use super::{Cluster, Failure, Selectors, Write, cleanup};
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
        outcome(self.taint_despite_conflicts(node, on, dry_run).await, Failure::verdict)
    }

    /// Takes the taint off every node that is not spared, and names those that had it.
    pub async fn clear_taints(&self, is_spared: impl Fn(&str) -> bool) -> anyhow::Result<Vec<String>> {
        let mut tainted = Vec::new();
        let note = |Node { metadata, spec }| {
            tainted.extend((spec.taints.iter().any(is_ours) && !is_spared(&metadata.name)).then_some(metadata.name));
        };
        self.list("/api/v1/nodes", Selectors::default(), note).await.context("cannot look for taints")?;
        let untaint = async |node: &str| self.taint_despite_conflicts(node, false, false).await;
        cleanup::on_each(&tainted, &format!("the taint {TAINT_KEY} is"), untaint).await?;
        Ok(tainted)
    }

    async fn taint_despite_conflicts(&self, node: &str, on: bool, dry_run: bool) -> Result<(), Failure> {
        let work = async {
            let mut attempt = 1;
            loop {
                match self.try_taint(node, on, dry_run).await {
                    Err(failure) if failure.code() == Some(409) && attempt < ATTEMPTS => attempt += 1,
                    result => return result,
                }
            }
        };
        self.within(PATIENCE, work).await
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

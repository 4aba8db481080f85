//! The status and the history that each guard keeps on its own Node.

use anyhow::Context;
use serde_json::{Value, json};

use super::{Cluster, Failure, Selectors, Write, cleanup};
use crate::model::api::Metadata;
use crate::model::{HISTORY_ANNOTATION, STATUS_ANNOTATION};

const KEYS: [&str; 2] = [STATUS_ANNOTATION, HISTORY_ANNOTATION];

impl Cluster {
    /// Sets these annotations, or removes those that are `null`, and leaves the others alone.
    pub async fn annotate(&self, node: &str, annotations: Value) -> Result<(), Failure> {
        let patch = json!({"metadata": {"annotations": annotations}});
        self.write(Write::Patch, &format!("/api/v1/nodes/{node}"), &patch).await.map(drop)
    }

    pub async fn remove_annotations(&self, node: &str) -> Result<(), Failure> {
        self.annotate(node, KEYS.into_iter().map(|key| (key, Value::Null)).collect()).await
    }

    /// Removes them from every node that is not spared, and names those that had any.
    pub async fn clear_annotations(&self, is_spared: impl Fn(&Metadata) -> bool) -> anyhow::Result<Vec<String>> {
        let mut nodes = Vec::new();
        self.table("/api/v1/nodes", Selectors::default(), true, |row| {
            let is_annotated = KEYS.iter().any(|key| row.metadata.annotations.contains_key(*key));
            nodes.extend((is_annotated && !is_spared(&row.metadata)).then_some(row.metadata.name));
        })
        .await
        .context("cannot look for annotations")?;
        cleanup::on_each(&nodes, "the guard's annotations are", async |node| self.remove_annotations(node).await)
            .await?;
        Ok(nodes)
    }
}

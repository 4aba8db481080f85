//! The status and the history that each guard keeps on its own Node.

use anyhow::{Context, bail};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{Cluster, Failure, Selectors, Write};
use crate::model::{HISTORY_ANNOTATION, STATUS_ANNOTATION, Verdict};

const KEYS: [&str; 2] = [STATUS_ANNOTATION, HISTORY_ANNOTATION];
/// Enough for 5,000 nodes within the deadline of the chart's hook.
const WRITES_AT_ONCE: usize = 16;

impl Cluster {
    /// Sets these annotations, or removes those that are `null`, and leaves the others alone.
    pub async fn annotate(&self, node: &str, annotations: Value) -> Result<(), Failure> {
        let patch = json!({"metadata": {"annotations": annotations}});
        self.write(Write::Patch, &format!("/api/v1/nodes/{node}"), &patch).await.map(drop)
    }

    pub async fn remove_annotations(&self, node: &str) -> Result<(), Failure> {
        self.annotate(node, KEYS.into_iter().map(|key| (key, Value::Null)).collect()).await
    }

    /// Removes them from every node, and names those that had any. One node's failure does not stop the rest.
    pub async fn clear_annotations(&self) -> anyhow::Result<Vec<String>> {
        let mut nodes = Vec::new();
        self.table("/api/v1/nodes", Selectors::default(), true, |row| {
            let is_annotated = KEYS.iter().any(|key| row.metadata.annotations.contains_key(*key));
            nodes.extend(is_annotated.then_some(row.metadata.name));
        })
        .await
        .context("cannot look for annotations")?;
        let remove = |node| async move {
            let failure = self.remove_annotations(node).await.err().filter(|it| it.verdict() != Verdict::Gone);
            failure.map(|failure| format!("{node}: {failure}"))
        };
        let removals = stream::iter(nodes.iter().map(String::as_str)).map(remove).buffer_unordered(WRITES_AT_ONCE);
        let failures: Vec<_> = removals.filter_map(std::future::ready).collect().await;
        if let Some(first) = failures.first() {
            bail!("the guard's annotations are still on {} of {} nodes; {first}", failures.len(), nodes.len());
        }
        Ok(nodes)
    }
}

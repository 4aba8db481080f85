//! Taking what guards wrote off many nodes.

use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};

use super::Failure;
use crate::model::Verdict;

/// Enough for 5,000 nodes within the deadline of the chart's hook.
const WRITES_AT_ONCE: usize = 16;

/// One node's failure does not stop the rest. `what` begins the error's sentence.
pub(super) async fn on_each(
    nodes: &[String],
    what: &str,
    remove: impl AsyncFn(&str) -> Result<(), Failure>,
) -> Result<()> {
    let failure = async |node: &String| {
        let failure = remove(node).await.err().filter(|it| it.verdict() != Verdict::Gone);
        failure.map(|failure| format!("{node}: {failure}"))
    };
    let removals = stream::iter(nodes).map(failure).buffer_unordered(WRITES_AT_ONCE);
    let failures: Vec<_> = removals.filter_map(std::future::ready).collect().await;
    match failures.first() {
        Some(first) => bail!("{what} still on {} of {} nodes; {first}", failures.len(), nodes.len()),
        None => Ok(()),
    }
}

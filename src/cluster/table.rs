//! Lists as `kubectl get` shows them. They leave out each object's spec and status, which are most of a Node.

use serde::Deserialize;
use serde_json::Value;

use super::list::Form;
use super::{Cluster, Selectors};
use crate::model::api::Metadata;

pub struct Row<'a> {
    /// Empty unless it was asked for.
    pub metadata: Metadata,
    cells: Vec<Value>,
    columns: &'a [String],
}

impl Row<'_> {
    /// By the name of its column, such as `Status`. It is empty if there is none.
    pub fn cell(&self, column: &str) -> &str {
        let place = self.columns.iter().position(|name| name == column);
        place.and_then(|place| self.cells.get(place)?.as_str()).unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Sent {
    cells: Vec<Value>,
    object: Option<Object>,
}

#[derive(Deserialize)]
pub(super) struct Object {
    pub metadata: Metadata,
}

impl Cluster {
    pub async fn table(
        &self,
        path: &str,
        selectors: Selectors<'_>,
        with_metadata: bool,
        mut each: impl FnMut(Row),
    ) -> anyhow::Result<()> {
        let row = |Sent { cells, object }, columns: &[String]| {
            each(Row { metadata: object.map(|it| it.metadata).unwrap_or_default(), cells, columns })
        };
        self.list_as(Form::Table { with_metadata }, path, selectors, row).await
    }
}

//! Lists, read in pages and parsed one object at a time.

use anyhow::Context;
use kube::core::params::ListParams;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::body::Body;
use super::{Cluster, Failure};
use crate::model::api;

/// Bounds the server's memory. Ours does not depend on it.
const PAGE_OBJECTS: u32 = 1000;

/// Label and field selectors in kubectl's syntax. An empty one selects everything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selectors<'a> {
    pub labels: &'a str,
    pub fields: &'a str,
}

impl Cluster {
    /// Hands every object of the collection at `path`, such as `/api/v1/pods`, to `each`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        selectors: Selectors<'_>,
        mut each: impl FnMut(T),
    ) -> anyhow::Result<()> {
        let mut params = ListParams::default().limit(PAGE_OBJECTS).labels(selectors.labels).fields(selectors.fields);
        loop {
            let mut page = self.page(path, &params).await?;
            while let Some(object) = page.next().await? {
                each(serde_json::from_slice(object).with_context(|| {
                    let Identity { namespace, name, .. } = Identity::of(object);
                    format!("cannot read {namespace}/{name} in {path}")
                })?);
            }
            if page.identity.next_page.is_empty() {
                return Ok(());
            }
            params.continue_token = Some(page.identity.next_page);
        }
    }

    pub async fn list_pods_on(&self, node: &str, each: impl FnMut(api::Pod)) -> anyhow::Result<()> {
        self.list("/api/v1/pods", Selectors { fields: &format!("spec.nodeName={node}"), labels: "" }, each).await
    }

    pub(super) async fn page(&self, path: &str, params: &ListParams) -> Result<Page<'_>, Failure> {
        let mut body = self.open(kube::core::Request::new(path).list(params).map_err(Failure::garbled)?).await?;
        if !body.skip(b'{').await? {
            return Err(Failure::garbled("the answer is not JSON"));
        }
        Ok(Page { body, identity: Identity::default(), in_items: false, had_items: false })
    }
}

/// The metadata that any object or list has, even one that cannot be read in full.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    #[serde(rename = "continue")]
    next_page: String,
}

impl Identity {
    pub fn of(object: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_slice(object).map(|object: Object| object.metadata).unwrap_or_default()
    }
}

pub(super) struct Page<'a> {
    body: Body<'a>,
    /// Complete once the last object has been read.
    pub identity: Identity,
    in_items: bool,
    had_items: bool,
}

impl Page<'_> {
    /// The text of the next object.
    pub async fn next(&mut self) -> Result<Option<&[u8]>, Failure> {
        loop {
            self.body.skip(b',').await?;
            if self.in_items {
                if !self.body.skip(b']').await? {
                    return self.body.value().await.map(Some);
                }
                self.in_items = false;
            } else if self.body.skip(b'}').await? {
                // Read to the end, so that the connection can serve the next page.
                while self.body.line(super::request::PATIENCE).await?.is_some() {}
                return if self.had_items { Ok(None) } else { Err(Failure::garbled("the answer is not a list")) };
            } else {
                self.field().await?;
            }
        }
    }

    async fn field(&mut self) -> Result<(), Failure> {
        let key: String = serde_json::from_slice(self.body.value().await?).map_err(Failure::garbled)?;
        self.body.skip(b':').await?;
        self.had_items |= key == "items";
        match key.as_str() {
            "items" if self.body.skip(b'[').await? => self.in_items = true,
            "metadata" => self.identity = serde_json::from_slice(self.body.value().await?).map_err(Failure::garbled)?,
            _ => _ = self.body.value().await?,
        }
        Ok(())
    }
}

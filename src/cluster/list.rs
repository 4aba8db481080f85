//! Lists, read in pages and parsed one object at a time.

use anyhow::Context;
use http::HeaderValue;
use http::header::ACCEPT;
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

#[derive(Clone, Copy)]
pub(super) enum Form {
    Whole,
    Table { with_metadata: bool },
}

impl Cluster {
    /// Hands every object of the collection at `path`, such as `/api/v1/pods`, to `each`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        selectors: Selectors<'_>,
        mut each: impl FnMut(T),
    ) -> anyhow::Result<()> {
        self.list_as(Form::Whole, path, selectors, |object, _| each(object)).await
    }

    /// `each` also gets the names of a table's columns.
    pub(super) async fn list_as<T: DeserializeOwned>(
        &self,
        form: Form,
        path: &str,
        selectors: Selectors<'_>,
        mut each: impl FnMut(T, &[String]),
    ) -> anyhow::Result<()> {
        let mut params = ListParams::default().limit(PAGE_OBJECTS).labels(selectors.labels).fields(selectors.fields);
        loop {
            let mut page = self.page(form, path, &params).await?;
            while let Some(object) = page.next().await? {
                let parsed = serde_json::from_slice(object).with_context(|| {
                    let Identity { namespace, name, .. } = Identity::of(object);
                    format!("cannot read {namespace}/{name} in {path}")
                })?;
                each(parsed, &page.columns);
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

    pub(super) async fn page(&self, form: Form, path: &str, params: &ListParams) -> Result<Page<'_>, Failure> {
        let mut request = kube::core::Request::new(path).list(params).map_err(Failure::garbled)?;
        if let Form::Table { with_metadata } = form {
            let uri = format!("{}&includeObject={}", request.uri(), if with_metadata { "Metadata" } else { "None" });
            *request.uri_mut() = uri.parse().map_err(Failure::garbled)?;
            request
                .headers_mut()
                .insert(ACCEPT, HeaderValue::from_static("application/json;as=Table;g=meta.k8s.io;v=v1"));
        }
        let mut body = self.open(request).await?;
        if !body.skip(b'{').await? {
            return Err(Failure::garbled("the answer is not JSON"));
        }
        Ok(Page { body, identity: Identity::default(), columns: Vec::new(), in_items: false, had_items: false })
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
    columns: Vec<String>,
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
        self.had_items |= key == "items" || key == "rows";
        match key.as_str() {
            "items" | "rows" if self.body.skip(b'[').await? => self.in_items = true,
            "columnDefinitions" => {
                let columns: Option<Vec<Identity>> =
                    serde_json::from_slice(self.body.value().await?).map_err(Failure::garbled)?;
                self.columns = columns.into_iter().flatten().map(|column| column.name).collect();
            }
            "metadata" => self.identity = serde_json::from_slice(self.body.value().await?).map_err(Failure::garbled)?,
            _ => _ = self.body.value().await?,
        }
        Ok(())
    }
}

//! Following a node and its pods: one list, then one watch that is resumed for as long as the server allows.

use std::time::Duration;

use kube::core::Status;
use kube::core::params::{ListParams, WatchParams};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::list::{Form, Identity};
use super::{Cluster, Failure};
use crate::model::api;
use crate::model::text::printable;

/// The server sends a bookmark every minute, unless nothing of the kind has changed in the whole cluster. A watch that
/// is silent for longer is renewed, which tells an idle server from a hung one.
const SILENCE: Duration = Duration::from_secs(80);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub enum Change<T> {
    /// A full list begins. It may begin again before it ends.
    Relisting,
    Listed(T),
    /// The list is complete: what was not in it no longer exists.
    Synced,
    Applied(T),
    Deleted(T),
    /// Changes are not arriving, and why. Said again only if the reason changes.
    Down(String),
    /// Changes are arriving, for the first time or after `Down`.
    Up,
}

impl Cluster {
    /// Never returns.
    pub async fn watch_pods(&self, node: &str, on: impl FnMut(Change<api::Pod>)) {
        self.watch("/api/v1/pods", format!("spec.nodeName={node}"), on).await;
    }

    /// Never returns.
    pub async fn watch_node(&self, node: &str, on: impl FnMut(Change<api::Node>)) {
        self.watch("/api/v1/nodes", format!("metadata.name={node}"), on).await;
    }

    async fn watch<T: DeserializeOwned>(&self, path: &str, fields: String, mut on: impl FnMut(Change<T>)) {
        let mut watch = Watch { cluster: self, path, fields, version: None, health: None };
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let result = watch.follow(&mut on).await;
            if result.is_ok() && began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            match result {
                Ok(()) => {}
                Err(failure) if failure.code() == Some(410) => watch.version = None,
                Err(failure) => watch.tell(Err(failure.to_string()), &mut on),
            }
            // Every node loses the server at the same moment; they must not all return at the same moment.
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

struct Watch<'a> {
    cluster: &'a Cluster,
    path: &'a str,
    fields: String,
    /// Where to resume. None calls for a list.
    version: Option<String>,
    /// What the caller was last told.
    health: Option<Result<(), String>>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Watch<'_> {
    async fn follow<T: DeserializeOwned>(&mut self, on: &mut impl FnMut(Change<T>)) -> Result<(), Failure> {
        if self.version.is_none() {
            self.version = Some(self.relist(on).await?);
        }
        // kube refuses 295 s and more.
        let params = WatchParams::default().fields(&self.fields).timeout(fastrand::u32(240..295));
        let request = kube::core::Request::new(self.path).watch(&params, self.version.as_deref().unwrap_or_default());
        let mut body = self.cluster.open(request.map_err(Failure::garbled)?).await?;
        self.tell(Ok(()), on);
        loop {
            // Silence alone casts no doubt on the client, and a new one may run a credential plugin.
            let line = match tokio::time::timeout(SILENCE, body.line(Duration::MAX)).await.unwrap_or(Ok(None)) {
                Ok(Some(line)) => line,
                // Load balancers cut idle streams. Whether the server is down shows at the next request.
                Ok(None) | Err(Failure::Unreachable { .. }) => return Ok(()),
                Err(failure) => return Err(self.lose_place(failure)),
            };
            let event: Event = serde_json::from_slice(line).map_err(|e| self.lose_place(Failure::garbled(e)))?;
            let object = event.object.get().as_bytes();
            match event.kind {
                "ADDED" | "MODIFIED" => deliver(object, Change::Applied, on),
                "DELETED" => deliver(object, Change::Deleted, on),
                "ERROR" => {
                    let status = serde_json::from_slice::<Status>(object).unwrap_or_default();
                    return Err(self.lose_place(Failure::Status(status.boxed())));
                }
                _ => {}
            }
            self.version = Some(Identity::of(object).resource_version).filter(|version| !version.is_empty());
        }
    }

    /// Asks the server's cache, as kubelet does. Pages would come from etcd, which has no index by node and would
    /// scan every pod in the cluster for each guard.
    async fn relist<T: DeserializeOwned>(&self, on: &mut impl FnMut(Change<T>)) -> Result<String, Failure> {
        let mut list =
            self.cluster.page(Form::Whole, self.path, &ListParams::default().fields(&self.fields).match_any()).await?;
        on(Change::Relisting);
        while let Some(object) = list.next().await? {
            deliver(object, Change::Listed, on);
        }
        on(Change::Synced);
        Ok(list.identity.resource_version)
    }

    fn lose_place(&mut self, failure: Failure) -> Failure {
        self.version = None;
        failure
    }

    fn tell<T>(&mut self, health: Result<(), String>, on: &mut impl FnMut(Change<T>)) {
        if self.health.as_ref() != Some(&health) {
            self.health = Some(health.clone());
            on(health.map_or_else(Change::Down, |()| Change::Up));
        }
    }
}

fn deliver<T: DeserializeOwned>(object: &[u8], change: fn(T) -> Change<T>, on: &mut impl FnMut(Change<T>)) {
    match serde_json::from_slice(object) {
        Ok(object) => on(change(object)),
        Err(error) => {
            let Identity { namespace, name, .. } = Identity::of(object);
            tracing::warn!("{}", printable(&format!("skipping {namespace}/{name}, which cannot be read: {error}")));
        }
    }
}

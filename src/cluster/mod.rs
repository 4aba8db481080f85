//! The API server: client, lists, watches, Events, the taint, annotations, exec, and one evict-or-delete.
//!
//! kube supplies the kubeconfig, credentials and TLS. Requests are made here, because its typed API holds whole
//! responses in memory and sets no deadlines.

mod annotations;
mod body;
mod cleanup;
mod events;
mod exec;
mod failure;
mod list;
mod plugin;
mod removal;
mod request;
mod table;
mod taint;
mod target;
#[cfg(test)]
mod tests;
mod tls;
mod watch;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;

pub use events::Events;
pub use failure::{Failure, is_transient};
pub use list::Selectors;
pub use removal::Removal;
pub use request::Write;
pub use table::Row;
pub use taint::TAINT_KEY;
pub use target::Target;
pub use watch::Change;

/// A handle on the API server. Clones share their connections and credentials.
#[derive(Clone)]
pub struct Cluster(Arc<Mutex<Link>>);

struct Link {
    target: Target,
    settings: target::Settings,
    client: Option<kube::Client>,
    /// What the client was made with, if there is a plugin.
    credential: Option<Arc<plugin::Credential>>,
    /// The client's connections or credentials are in doubt.
    stale: bool,
}

impl Cluster {
    /// Reads the kubeconfig or the pod's service account. Makes no request and needs no runtime.
    pub fn connect(target: &Target) -> anyhow::Result<Self> {
        let link =
            Link { target: target.clone(), settings: target.load()?, client: None, credential: None, stale: false };
        Ok(Self(Arc::new(Mutex::new(link))))
    }

    /// The server's address.
    pub fn server(&self) -> String {
        self.link().settings.config.cluster_url.to_string().trim_end_matches('/').to_owned()
    }

    fn link(&self) -> MutexGuard<'_, Link> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gets credentials now, with no deadline of a request's, since a plugin may wait for a person.
    pub async fn sign_in(&self) -> Result<(), Failure> {
        self.client().await.map(drop)
    }

    /// A client with the credentials that are on disk now. While they are half written, the last good ones serve.
    async fn client(&self) -> Result<kube::Client, Failure> {
        let credential = match self.plugin() {
            Some(plugin) => Some(plugin.credential().await.map_err(Failure::Credentials)?),
            None => None,
        };
        let mut link = self.link();
        link.stale |= credential.as_ref().map(Arc::as_ptr) != link.credential.as_ref().map(Arc::as_ptr);
        if let Some(client) = link.client.clone().filter(|_| !link.stale) {
            return Ok(client);
        }
        let mut config = link.settings.config.clone();
        credential.iter().for_each(|credential| credential.add_to(&mut config.auth_info));
        match tls::client(config) {
            Ok(client) => {
                (link.stale, link.credential) = (false, credential);
                Ok(link.client.insert(client).clone())
            }
            Err(error) => link.client.clone().ok_or_else(|| Failure::Credentials(error.to_string())),
        }
    }

    /// That of the kubeconfig as it is now.
    fn plugin(&self) -> Option<plugin::Plugin> {
        let mut link = self.link();
        if link.settings.changed()
            && let Ok(settings) = link.target.load()
        {
            link.settings = settings;
            link.stale = true;
        }
        link.settings.plugin.clone()
    }

    /// When one connection is dead, its idle siblings usually are too.
    fn drop_connections(&self) {
        self.link().stale = true;
    }
}

/// A single-threaded runtime for a [`Cluster`]. Host names are resolved on a second thread, which starts here and
/// stays, because a node that is out of PIDs could not start one later.
pub fn runtime() -> anyhow::Result<tokio::runtime::Runtime> {
    const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .thread_keep_alive(A_CENTURY)
        .thread_name("resolver")
        .thread_stack_size(512 << 10)
        .build()
        .context("cannot start the network runtime")?;
    runtime.spawn_blocking(|| ());
    Ok(runtime)
}

/// For a command that runs once.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = runtime()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

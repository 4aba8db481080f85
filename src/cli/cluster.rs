//! The arguments of every command that talks to a cluster.

use std::path::PathBuf;

use crate::cluster::{self, Cluster, Target};

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl ClusterArgs {
    /// Runs `work` on this thread, with a client for the chosen cluster.
    pub fn run<T>(&self, work: impl AsyncFnOnce(&Cluster) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let target = Target { kubeconfig: self.kubeconfig.clone(), context: self.context.clone(), api_server: None };
        let cluster = Cluster::connect(&target)?;
        let runtime = cluster::runtime()?;
        let result = runtime.block_on(work(&cluster));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    }
}

/// Checks the name of a node or namespace, which becomes part of a request's path.
pub fn object_name(name: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.starts_with(plain) && name.chars().all(|c| plain(c) || matches!(c, '-' | '.')) {
        Ok(name.to_owned())
    } else {
        Err("a name has only lower-case letters, digits, '-' and '.'")
    }
}

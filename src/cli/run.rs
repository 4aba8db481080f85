//! `evictguard run`.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::{Exit, HostArgs, StateArgs};
use crate::daemon::{self, Flags};
use crate::model::Mode;
use crate::node::Root;
use crate::report::log::{self, LogFormat};
use crate::store::StateDir;

#[derive(clap::Args)]
pub struct Args {
    /// How far the guard may go [default: report]
    #[arg(long, value_enum)]
    mode: Option<Mode>,
    #[command(flatten)]
    guard: GuardArgs,
    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9857]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Record every sample to this file, in place of the flight recorder
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    state: StateArgs,
    /// Log format
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
}

/// What the commands that run on a node share.
#[derive(clap::Args)]
pub struct GuardArgs {
    /// The guard's config [default: /etc/evictguard/config.yaml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The kubeconfig to use [default: $KUBECONFIG, the pod's service account, then the running kubelet's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The API server's address, in place of the one that comes with the credentials
    #[arg(long, env = "EVICTGUARD_API_SERVER", value_name = "URL")]
    api_server: Option<String>,
    /// This node's name [default: the name that kubelet uses]
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = super::cluster::object_name)]
    node: Option<String>,
    #[command(flatten)]
    host: HostArgs,
}

impl GuardArgs {
    pub fn into_parts(self) -> (Flags, Root) {
        let Self { config, kubeconfig, api_server, node, host } = self;
        (Flags { config, kubeconfig, api_server, node, ..Flags::default() }, Root::new(host.host_root))
    }
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let _flushed_on_exit = log::init(args.log_format);
    let (flags, root) = args.guard.into_parts();
    let flags = Flags { mode: args.mode, listen: args.listen, ..flags };
    daemon::run(flags, root, StateDir::new(args.state.directory()), args.record)?;
    Ok(Exit::Fine)
}

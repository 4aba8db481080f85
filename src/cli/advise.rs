//! `evictguard advise`.

use std::path::PathBuf;

use anyhow::Context;

use super::cluster::{TargetArgs, object_name};
use super::output::OutputArgs;
use super::{Exit, HostArgs, StateArgs};
use crate::advise::{Advice, Facts, advise};
use crate::daemon::{Flags, once};
use crate::model::Peaks;
use crate::model::text::printable;
use crate::node::cgroups::Cgroups;
use crate::node::{Root, host, kubelet, overhead};
use crate::store::{PEAKS_FILE, saved};
use crate::{config, fleet};

#[derive(clap::Args)]
pub struct Args {
    /// Ask the guard's pod on this node [default: this machine]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    node: Option<String>,
    /// The guard's config file, for its floors and its kubelet.flags
    #[arg(long, value_name = "FILE", conflicts_with = "node")]
    config: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    host: HostArgs,
    #[command(flatten)]
    state: StateArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    anyhow::ensure!(args.node.is_some() || args.target.context.is_none(), "add --node, to say which of its nodes");
    let advice = match &args.node {
        Some(node) => {
            let ask = async |cluster: &_| fleet::ask_guard(cluster, node, &["advise", "-o", "json"], "advise").await;
            serde_json::from_slice(&args.target.run(ask)?).context("cannot read the guard's advice; use its release")?
        }
        None => for_this_node(&args)?,
    };
    args.output.print(&advice, Advice::drop_in)?;
    if advice.watched_too_briefly {
        eprintln!("evictguard: {}", advice.basis());
    }
    Ok(Exit::Fine)
}

fn for_this_node(args: &Args) -> anyhow::Result<Advice> {
    const ELSEWHERE: &str = "run this on a node, or name one with --node";
    let (config, root) = (config::load(args.config.as_deref())?, Root::new(&args.host.host_root));
    let kubelet = kubelet::discover(&root, &config.kubelet).context(ELSEWHERE)?.settings;
    let cgroups = Cgroups::find(&root, &kubelet.cgroup_root);
    let (now, capacity_bytes) = overhead::read(&root, &cgroups, &host::node_services(&root, &cgroups))
        .with_context(|| format!("the pods' cgroups were not found; {ELSEWHERE}"))?;
    let peaks: Peaks = saved::load(&args.state.directory().join(PEAKS_FILE)).unwrap_or_default();
    let (need, watched_s) = (peaks.need(now), peaks.watched_s());
    let flags =
        Flags { kubeconfig: args.target.kubeconfig.clone(), node: std::env::var("NODE_NAME").ok(), ..Flags::default() };
    let unrequested_bytes = once::unrequested_bytes(&flags.over(config.clone()), &root, &kubelet)
        .inspect_err(|error| eprintln!("evictguard: {}", printable(&format!("cannot list the pods: {error:#}"))))
        .ok();
    advise(&Facts { kubelet: &kubelet, floors: &config.floors, capacity_bytes, need, unrequested_bytes, watched_s })
}

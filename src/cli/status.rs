//! `evictguard status`.

use std::time::Duration;

use super::cluster::{TargetArgs, object_name};
use super::output::{self, Format, OutputArgs};
use super::watch::{terminal, watch};
use super::{Exit, StateArgs, is_kubectl_plugin};
use crate::cluster;
use crate::fleet::{self, Scope};
use crate::model::selector::Selector;
use crate::node::clock;
use crate::report::render::{self, Size};
use crate::report::socket;

/// The guard makes no more than one full view a second.
const LOCAL_REFRESH: Duration = Duration::from_secs(1);
const FLEET_REFRESH: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Show every guard of the cluster, worst first
    #[arg(short = 'A', long)]
    all_nodes: bool,
    /// Show the guards on nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// Show the guard of this node
    #[arg(long, value_name = "NAME", value_parser = object_name, conflicts_with_all = ["all_nodes", "selector"])]
    node: Option<String>,
    /// Keep it up to date; with -o json, print one view a line
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    state: StateArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let is_remote = args.all_nodes || args.selector.is_some() || args.node.is_some() || args.target.is_given();
    if is_remote || is_kubectl_plugin() {
        let scope = Scope { node: args.node.clone(), labels: args.selector.clone().unwrap_or_default() };
        let (cluster, runtime) = (args.target.connect()?, cluster::runtime()?);
        runtime.block_on(cluster.sign_in())?;
        let look = || runtime.block_on(fleet::status::gather(&cluster, &scope));
        let text = |fleet: &_, size| render::fleet(fleet, scope.node.is_some(), size, has_colour(size));
        let shown = show(&args, FLEET_REFRESH, look, text);
        runtime.shutdown_background();
        shown?;
    } else {
        let text = |view: &_, size| render::screen(view, clock::unix_ms(), size, has_colour(size));
        show(&args, LOCAL_REFRESH, || socket::fetch(&args.state.directory()), text)?;
    }
    Ok(Exit::Fine)
}

fn show<T: serde::Serialize>(
    args: &Args,
    refresh: Duration,
    look: impl Fn() -> anyhow::Result<T>,
    text: impl Fn(&T, Option<Size>) -> String,
) -> anyhow::Result<()> {
    match args.output.output {
        format if args.watch => watch(format, refresh, look, text),
        Format::Text => output::print(&text(&look()?, terminal())),
        Format::Json => args.output.print(&look()?, |_| String::new()),
    }
}

fn has_colour(size: Option<Size>) -> bool {
    size.is_some() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

//! `evictguard undo`.

use std::cell::RefCell;
use std::fs;

use anyhow::Context;

use super::output::OutputArgs;
use super::run::GuardArgs;
use super::{Exit, StateArgs};
use crate::act::undo::{Undone, undo, undo_stuck};
use crate::config::Config;
use crate::fleet::installed::Installed;
use crate::model::Verdict;
use crate::model::text::printable;
use crate::node::{Root, kubelet};
use crate::store::archive::Archive;
use crate::store::{PUBLISHED_FILE, StateDir};
use crate::{cluster, daemon};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("on_nodes").multiple(true)))]
pub struct Args {
    /// Only take the guard's taint off every node of the cluster
    #[arg(long, group = "on_nodes", conflicts_with = "purge")]
    taints: bool,
    /// Only remove the guards' status and history from every node of the cluster
    #[arg(long, group = "on_nodes", conflicts_with = "purge")]
    annotations: bool,
    /// With either of those, leave alone the nodes that an installed guard still looks after
    #[arg(long, requires = "on_nodes")]
    abandoned: bool,
    /// Also delete the guard's state, recordings and history on this node
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    guard: GuardArgs,
    #[command(flatten)]
    state: StateArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let (flags, root) = args.guard.into_parts();
    // A broken config may be why the guard is not running.
    let config = flags.load_config().unwrap_or_else(|_| flags.over(Config::default()));
    let undone = if args.taints || args.annotations {
        let cluster = reach(&config, &root).0?;
        cluster::block_on(async {
            let installed = if args.abandoned { Some(Installed::find(&cluster).await?) } else { None };
            let mut restored = Vec::new();
            if args.taints {
                let nodes = cluster.clear_taints(|node| installed.iter().any(|it| it.owns_taint(node))).await?;
                restored.extend(nodes.iter().map(|node| format!("the taints of node {node}")));
            }
            if args.annotations {
                let nodes =
                    cluster.clear_annotations(|node| installed.iter().any(|it| it.owns_annotations(node))).await?;
                restored.extend(nodes.iter().map(|node| format!("the annotations of node {node}")));
            }
            Ok(Undone { restored, failed: Vec::new() })
        })?
    } else {
        let state = StateDir::new(args.state.directory());
        let lock = state.try_lock().with_context(|| format!("cannot lock {}", state.path().display()))?;
        let Some(_held) = lock else {
            eprintln!("evictguard: a guard is running on this node, and undoes its own changes when it stops");
            let undone = undo_stuck(&root, &state);
            let is_empty = undone.restored.is_empty() && undone.failed.is_empty();
            return if is_empty { Ok(Exit::Fine) } else { print(&args.output, &undone) };
        };
        let mut undone = undo(&root, &state);
        if state.may_have_tainted() {
            untaint(&config, &root, &state, &mut undone)?;
        }
        // Its history is no change to the node, so a server that cannot be told fails nothing.
        if let Err(error) = tell_node(&config, &root, &state, args.purge) {
            eprintln!("evictguard: the Node keeps the guard's last status: {}", printable(&format!("{error:#}")));
        }
        if args.purge && undone.failed.is_empty() {
            state.purge().with_context(|| format!("cannot empty {}", state.path().display()))?;
            if fs::exists(&config.recorder.directory)? {
                Archive::new(config.recorder).prune(0).context("cannot delete the recordings")?;
            }
        }
        undone
    };
    print(&args.output, &undone)
}

fn print(output: &OutputArgs, undone: &Undone) -> anyhow::Result<Exit> {
    output.print(undone, |undone| {
        let lines = undone.restored.iter().map(|what| format!("Restored {what}")).chain(undone.failed.iter().cloned());
        let text: String = lines.map(|line| printable(&line) + "\n").collect();
        if text.is_empty() { "Nothing to undo.\n".into() } else { text }
    })?;
    Ok(if undone.failed.is_empty() { Exit::Fine } else { Exit::Findings })
}

/// The cluster and the node's name. Kubelet's settings are the last resort for both, as they are for the guard.
fn reach(config: &Config, root: &Root) -> (anyhow::Result<cluster::Cluster>, String) {
    let kubelet = kubelet::discover(root, &config.kubelet).ok().map(|found| found.settings);
    (daemon::connect(config, kubelet.as_ref()), daemon::node_name(config, root, kubelet.as_ref()))
}

/// Says on the Node that a guard has died, or for a purge removes all that it wrote there.
fn tell_node(config: &Config, root: &Root, state: &StateDir, is_purge: bool) -> anyhow::Result<()> {
    let dead = daemon::Publisher::of_dead_guard(state.clone()).filter(|_| !is_purge);
    if dead.is_none() && !(is_purge && state.join(PUBLISHED_FILE).exists()) {
        return Ok(());
    }
    let (cluster, node) = reach(config, root);
    cluster::block_on(async {
        let cluster = cluster?;
        match dead {
            Some(dead) => daemon::Publisher::finish(&RefCell::new(dead), &cluster, &node).await,
            None => cluster.remove_annotations(&node).await?,
        }
        Ok(())
    })
}

fn untaint(config: &Config, root: &Root, state: &StateDir, undone: &mut Undone) -> anyhow::Result<()> {
    let (cluster, node) = reach(config, root);
    let (verdict, detail) = match cluster {
        Ok(cluster) => cluster::block_on(async { Ok(cluster.set_taint(&node, false, false).await) })?,
        Err(error) => (Verdict::Failed, format!("{error:#}")),
    };
    if verdict == Verdict::Done {
        state.note_taint(false);
        undone.restored.push(format!("the taints of node {node}"));
    } else {
        undone.failed.push(format!("cannot take the taint off node {node}: {detail}"));
    }
    Ok(())
}

//! `evictguard drain`.

use std::time::Duration;

use serde::Serialize;

use super::Exit;
use super::cluster::{ClusterArgs, counted, duration, object_name, progress};
use super::output::OutputArgs;
use crate::drain::{self, Ending, Options, Outcome, Progress, State};
use crate::model::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// The node to cordon and drain
    #[arg(value_parser = object_name)]
    node: String,
    /// Print the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Evict DaemonSets' pods too, except those annotated enable-ds-eviction=false
    #[arg(long)]
    include_daemonsets: bool,
    /// Leave DaemonSets' pods, as is the default
    #[arg(long, conflicts_with = "include_daemonsets")]
    ignore_daemonsets: bool,
    /// Remove pods that no controller would replace
    #[arg(long)]
    force: bool,
    /// Remove pods that have emptyDir volumes, whose data is lost
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Delete pods instead of evicting them, which ignores PodDisruptionBudgets
    #[arg(long)]
    disable_eviction: bool,
    /// Seconds that each pod gets to shut down; if negative, the pod's own grace period
    #[arg(long, value_name = "SECONDS", default_value_t = -1, allow_negative_numbers = true)]
    grace_period: i32,
    /// Stop waiting for a pod this long after its grace period has ended; 0 waits on
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    skip_wait_for_delete_timeout: u32,
    /// Give up after this long, such as 10m; 0 never gives up
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Summary<'a> {
    node: &'a str,
    result: Ending,
    cordoned: bool,
    pods: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    namespace: &'a str,
    name: &'a str,
    /// From 1.
    tier: Option<usize>,
    group: Option<String>,
    state: State,
    detail: &'a str,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let options = Options {
        protect: args.cluster.protect()?,
        dry_run: args.dry_run,
        include_daemon_sets: args.include_daemonsets,
        force: args.force,
        delete_empty_dir_data: args.delete_emptydir_data,
        disable_eviction: args.disable_eviction,
        grace_s: Some(args.grace_period.into()).filter(|&seconds| seconds >= 0),
        skip_wait_after_s: Some(args.skip_wait_for_delete_timeout.into()).filter(|&seconds| seconds > 0),
        timeout: Some(args.timeout).filter(|timeout| !timeout.is_zero()),
    };
    let (node, mut progress) = (&args.node, progress());
    let mut show = |step: Progress<'_>| {
        progress(match step {
            Progress::Cordoned => format!("{node} is cordoned"),
            Progress::Tier(tier, pods) => format!("{tier}: {}", counted(pods, "pod")),
            Progress::Pod(entry) if entry.detail.is_empty() => format!("  {} {}", entry.pod, entry.state),
            Progress::Pod(entry) => format!("  {} {}: {}", entry.pod, entry.state, entry.detail),
            Progress::Outage(error) => format!("waiting: {error:#}"),
        });
    };
    let outcome = args.cluster.target.run(async |cluster| drain::drain(cluster, node, &options, &mut show).await)?;
    args.output.print(&summary(node, &outcome), text)?;
    Ok(if matches!(outcome.ending, Ending::Planned | Ending::Drained) { Exit::Fine } else { Exit::Findings })
}

fn summary<'a>(node: &'a str, outcome: &'a Outcome) -> Summary<'a> {
    let tiers = outcome.entries.chunk_by(|a, b| a.tier == b.tier).zip(1..);
    let rows = tiers.flat_map(|(entries, number)| {
        entries.iter().map(move |entry| Row {
            namespace: &entry.pod.namespace,
            name: &entry.pod.name,
            tier: entry.tier.map(|_| number),
            group: entry.tier.map(|tier| tier.to_string()),
            state: entry.state,
            detail: &entry.detail,
        })
    });
    Summary { node, result: outcome.ending, cordoned: outcome.cordoned, pods: rows.collect() }
}

fn text(summary: &Summary<'_>) -> String {
    let mut text = String::new();
    if !summary.pods.is_empty() {
        text += "TIER\tPOD\tSTATE\n";
        for row in &summary.pods {
            let tier = row.tier.zip(row.group.as_ref()).map_or("-".into(), |(tier, group)| format!("{tier} {group}"));
            let colon = if row.detail.is_empty() { "" } else { ": " };
            let state = format!("{}{colon}{}", row.state, row.detail);
            let pod = format!("{}/{}", row.namespace, row.name);
            text += &format!("{tier}\t{}\t{}\n", printable(&pod), printable(&state));
        }
        text += "\n";
    }
    let pods = |states: &[State]| counted(summary.pods.iter().filter(|row| states.contains(&row.state)).count(), "pod");
    let node = summary.node;
    text + &match summary.result {
        Ending::Planned => format!("Dry run: {} would leave {node}.\n", pods(&[State::Planned, State::Terminating])),
        Ending::Drained => {
            format!("{node} is drained: {} gone, {} left.\n", pods(&[State::Gone]), pods(&[State::Stays]))
        }
        Ending::Blocked => format!(
            "FAILED: {} cannot go without the flags shown. {node} is {}cordoned.\n",
            pods(&[State::Blocked]),
            if summary.cordoned { "" } else { "not " }
        ),
        Ending::TimedOut => format!(
            "FAILED: timed out waiting for {}; later tiers are untouched. {node} stays cordoned; run again to go on.\n",
            pods(&[State::Refused, State::Terminating])
        ),
    }
}

//! `evictguard history`.

use std::fmt::Write;

use jiff::{Span, SpanRelativeTo, Timestamp};

use super::Exit;
use super::cluster::{TargetArgs, counted, object_name};
use super::output::OutputArgs;
use crate::fleet::Scope;
use crate::fleet::history::{self, Cut, Decisions, Filter, OnNode, Total};
use crate::model::selector::Selector;

const MAX_NAMED_NODES: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Only this far back, such as 2h or 7d
    #[arg(long, value_name = "DURATION", value_parser = ago)]
    since: Option<Timestamp>,
    /// Only this node, with each decision's reasons
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    node: Option<String>,
    /// Only nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "node")]
    selector: Option<Selector>,
    /// Only pods of this namespace, with each decision's reasons
    #[arg(short, long, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: OutputArgs,
}

fn ago(text: &str) -> Result<Timestamp, &'static str> {
    let span = text.parse::<Span>().ok().filter(|span| !span.is_negative());
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    duration
        .and_then(|it| Timestamp::now().checked_sub(it).ok())
        .ok_or("expected a time with its unit, such as 90m or 7d")
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let with_messages = args.node.is_some() || args.namespace.is_some();
    let scope = Scope { node: args.node, labels: args.selector.unwrap_or_default() };
    let filter = Filter { since: args.since, namespace: args.namespace };
    let all = args.target.run(async |cluster| history::gather(cluster, &scope, &filter).await)?;
    args.output.print(&all, |all| rows(&all.decisions, with_messages) + &totals(&all.totals) + &gaps(all))?;
    Ok(Exit::Fine)
}

fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn rows(decisions: &[OnNode], with_messages: bool) -> String {
    if decisions.is_empty() {
        return "No decisions.\n".into();
    }
    let mut out = format!("TIME\tNODE\tID\tREASON\tRESOURCE\tPOD{}\n", if with_messages { "\tMESSAGE" } else { "" });
    for OnNode { node, decision: it } in decisions {
        let pod = it
            .namespace
            .as_ref()
            .zip(it.pod.as_ref())
            .map_or("-".into(), |(namespace, pod)| format!("{namespace}/{pod}"));
        let more = if it.count > 1 { format!(" and {} more that day", it.count - 1) } else { String::new() };
        let message = if with_messages { format!("\t{}", it.message) } else { String::new() };
        _ = writeln!(out, "{}\t{node}\t{}\t{}\t{}\t{pod}{more}{message}", time(it.time), it.id, it.reason, it.resource);
    }
    out + "\nTo see why: evictguard replay --node NODE ID\n"
}

fn totals(totals: &[Total]) -> String {
    let row = |Total { namespace, workload, picked, would_pick, resources, nodes, last_time }: &Total| {
        let resources = resources.iter().map(|it| it.name()).collect::<Vec<_>>().join(",");
        format!("{namespace}\t{workload}\t{picked}\t{would_pick}\t{resources}\t{}\t{}\n", nodes.len(), time(*last_time))
    };
    let heading =
        if totals.is_empty() { "" } else { "\nNAMESPACE\tWORKLOAD\tPICKED\tWOULD PICK\tRESOURCES\tNODES\tLAST\n" };
    heading.to_owned() + &totals.iter().map(row).collect::<String>()
}

fn gaps(all: &Decisions) -> String {
    let cut = |until: fn(&Cut) -> Option<Timestamp>| -> Vec<_> {
        all.cut.iter().filter_map(|cut| Some(format!("{} up to {}", cut.node, time(until(cut)?)))).collect()
    };
    let gaps = [
        ("The totals are too low. For lack of room, victims were dropped on", cut(|it| it.victims_until)),
        ("For lack of room, decisions that picked no victim were dropped on", cut(|it| it.others_until)),
        ("The history cannot be read on", all.unreadable.clone()),
    ];
    let sentence = |(what, nodes): (&str, Vec<String>)| {
        let named = nodes[..nodes.len().min(MAX_NAMED_NODES)].join(", ");
        let rest = if nodes.len() > MAX_NAMED_NODES { ", and others that -o json lists" } else { "" };
        format!("\n{what} {}: {named}{rest}.\n", counted(nodes.len(), "node"))
    };
    gaps.into_iter().filter(|(_, nodes)| !nodes.is_empty()).map(sentence).collect()
}

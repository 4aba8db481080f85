//! Every guard of a cluster as a table.

use std::collections::BTreeMap;

use super::paint::{FAINT, Paint, elide};
use super::screen::{Size, style, word};
use crate::fleet::status::{Fleet, NodeStatus};
use crate::model::text::aligned;
use crate::model::{EXPOSED_REMEDY, GuardState, Headroom, LEAST_PLENTY_PERCENT};

/// `in_full` lists every exposed pod and problem under the table. Otherwise a row has the first of each.
pub fn fleet(Fleet { nodes, notes }: &Fleet, in_full: bool, size: Option<Size>, colour: bool) -> String {
    if nodes.is_empty() {
        return "No nodes.\n".into();
    }
    let paint = Paint { colour };
    let mut counts = BTreeMap::<_, usize>::new();
    nodes.iter().for_each(|node| *counts.entry(node.state).or_default() += 1);
    let counts: Vec<_> = counts.into_iter().map(|(state, count)| format!("{count} {}", word(state))).collect();
    let mut lines: Vec<_> = (!in_full).then(|| format!("Nodes: {}", counts.join(", "))).into_iter().collect();
    lines.extend(notes.iter().cloned());

    let rows: String = nodes.iter().map(row).collect();
    let table = aligned(&format!("NODE\tSTATE\tMODE\tVERSION\tTIGHTEST\tEXPOSED\tPROBLEMS\n{rows}"));
    let styles = [FAINT].into_iter().chain(nodes.iter().map(|node| style(node.state)));
    // A row that wraps would push the worst ones off a screen that is kept up to date.
    let width = size.filter(|_| !in_full).map_or(usize::MAX, |size| size.columns);
    lines.extend(table.lines().zip(styles).map(|(row, style)| paint.with(style, &elide(row.trim_end(), width))));

    for node in nodes.iter().filter(|_| in_full) {
        lines.push(String::new());
        lines.extend(node.problems.iter().map(|problem| format!("Problem: {problem}")));
        lines
            .extend(node.exposed_pods.iter().map(|pod| format!("Exposed: kubelet may evict {pod}; {EXPOSED_REMEDY}.")));
        lines.push(format!("For its decisions: evictguard history --node {}", node.name));
    }
    lines.join("\n") + "\n"
}

fn row(node: &NodeStatus) -> String {
    let first = |items: &[String]| match items {
        [] => None,
        [only] => Some(only.clone()),
        [first, rest @ ..] => Some(format!("{first} (+{})", rest.len())),
    };
    let is_also_paused = node.paused && node.state != GuardState::Paused;
    let cells = [
        Some(node.name.clone()),
        Some(word(node.state)),
        node.mode.map(|mode| format!("{mode}{}", if is_also_paused { ", paused" } else { "" })),
        node.version.clone(),
        node.tightest.map(headroom),
        first(&node.exposed_pods),
        first(&node.problems),
    ];
    cells.map(|cell| cell.unwrap_or("-".into())).join("\t") + "\n"
}

fn headroom(it: Headroom) -> String {
    match it.headroom_percent {
        _ if it.is_plenty() => format!("{} >{LEAST_PLENTY_PERCENT}% left", it.resource),
        ..0 => format!("{} none left", it.resource),
        percent => format!("{} {percent}% left", it.resource),
    }
}

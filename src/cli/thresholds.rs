//! `evictguard thresholds`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use serde::Serialize;

use super::output::OutputArgs;
use super::{Exit, HostArgs};
use crate::config;
use crate::kubelet::{Settings, Threshold};
use crate::model::text::{self, printable};
use crate::model::{Line, LineKind, Quantity, Signal};
use crate::node::Root;
use crate::node::kubelet::{self, Saved};

#[derive(clap::Args)]
pub struct Args {
    /// Read this in place of the running kubelet: a config file, a kubeadm file or a saved /configz reply
    #[arg(long, value_name = "FILE")]
    kubelet_config: Option<PathBuf>,
    /// Read these drop-in files in place of the running kubelet
    #[arg(long, value_name = "DIR")]
    kubelet_config_dir: Option<PathBuf>,
    /// Read this in place of the running kubelet: a saved command line or an arguments file
    #[arg(long, value_name = "FILE")]
    kubelet_flags: Option<PathBuf>,
    /// The guard's own config file, for its kubelet.flags
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    host: HostArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Shown<'a> {
    hard: BTreeMap<Signal, &'a str>,
    soft: BTreeMap<Signal, &'a str>,
    minimum_reclaim: BTreeMap<Signal, &'a str>,
    lines: Vec<ShownLine>,
    kube_reserved: &'a BTreeMap<String, Quantity>,
    system_reserved: &'a BTreeMap<String, Quantity>,
    pressure_transition_seconds: i64,
    max_pod_grace_seconds: i64,
    /// Absent for saved files.
    kubelet: Option<Running>,
    notes: &'a [String],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ShownLine {
    signal: Signal,
    kind: LineKind,
    level: String,
    grace_ms: i64,
    minimum_reclaim: Option<String>,
    source: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    node: String,
    distribution: &'static str,
    pid: Option<i32>,
    root_dir: String,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let root = Root::new(args.host.host_root);
    let saved = Saved { config: args.kubelet_config, config_dir: args.kubelet_config_dir, flags: args.kubelet_flags };
    let (settings, running) = if saved.config.is_some() || saved.config_dir.is_some() || saved.flags.is_some() {
        (saved.read(&root)?, None)
    } else {
        let found = kubelet::discover(&root, &config::load(args.config.as_deref())?.kubelet)?;
        let running = Running {
            node: kubelet::node_name(&root, Some(&found.settings)),
            distribution: found.distribution,
            pid: found.process.map(|process| process.pid),
            root_dir: found.settings.root_dir.display().to_string(),
        };
        (found.settings, Some(running))
    };
    args.output.print(&shown(&settings, running), table)?;
    Ok(Exit::Fine)
}

fn shown(settings: &Settings, kubelet: Option<Running>) -> Shown<'_> {
    fn written(thresholds: &BTreeMap<Signal, Threshold>) -> BTreeMap<Signal, &str> {
        thresholds.iter().map(|(signal, threshold)| (*signal, threshold.written.as_str())).collect()
    }
    let line = |Line { signal, kind, level, grace_ms, minimum_reclaim, source }| ShownLine {
        signal,
        kind,
        level: level.to_string(),
        grace_ms,
        minimum_reclaim: minimum_reclaim.as_ref().map(ToString::to_string),
        source,
    };
    Shown {
        hard: written(&settings.hard),
        soft: written(&settings.soft),
        minimum_reclaim: written(&settings.minimum_reclaim),
        lines: settings.lines().into_iter().map(line).collect(),
        kube_reserved: &settings.kube_reserved,
        system_reserved: &settings.system_reserved,
        pressure_transition_seconds: settings.pressure_transition_ms / 1000,
        max_pod_grace_seconds: settings.max_pod_grace_s,
        kubelet,
        notes: &settings.notes,
    }
}

fn table(shown: &Shown) -> String {
    use Signal::{ImagefsBytes, ImagefsInodes, Memory, NodefsBytes, NodefsInodes, Pids};
    let mut out = String::new();
    if let Some(Running { node, distribution, pid, .. }) = &shown.kubelet {
        let pid = pid.map_or("not seen running".to_owned(), |pid| format!("PID {pid}"));
        _ = writeln!(out, "Kubelet of {} ({distribution}, {pid})\n", printable(node));
    }
    if shown.lines.is_empty() {
        out.push_str("No threshold is set, so kubelet never evicts for node pressure.\n");
    } else {
        out.push_str("SIGNAL\tKIND\tBELOW\tGRACE\tRECLAIM\tSOURCE\n");
        for ShownLine { signal, kind, level, grace_ms, minimum_reclaim, source } in &shown.lines {
            let grace = if *grace_ms == 0 { "-".to_owned() } else { text::duration(*grace_ms) };
            let reclaim = minimum_reclaim.as_deref().unwrap_or("-");
            _ = writeln!(out, "{signal}\t{kind}\t{level}\t{grace}\t{reclaim}\t{}", printable(source));
        }
        out.push('\n');
        let signals = [Memory, NodefsBytes, NodefsInodes, ImagefsBytes, ImagefsInodes, Pids].into_iter();
        let off = signals.filter(|signal| shown.lines.iter().all(|line| line.signal != *signal));
        list(&mut out, "Off", off.map(|signal| signal.to_string()));
    }
    for (title, reserved) in [("Kube reserved", shown.kube_reserved), ("System reserved", shown.system_reserved)] {
        list(&mut out, title, reserved.iter().map(|(name, amount)| format!("{name}={amount}")));
    }
    for note in shown.notes {
        _ = writeln!(out, "Note: {}", printable(note));
    }
    out.trim_end().to_owned() + "\n"
}

fn list(out: &mut String, title: &str, items: impl Iterator<Item = String>) {
    let items: Vec<_> = items.collect();
    if !items.is_empty() {
        _ = writeln!(out, "{title}: {}", printable(&items.join(", ")));
    }
}

//! `evictguard replay`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};

use super::Exit;
use super::cluster::{TargetArgs, object_name};
use super::output::OutputArgs;
use super::recording::{decision_id, fetch, open};
use crate::config;
use crate::model::text::{duration, printable};
use crate::model::{Command, Mode, Report};
use crate::report::render;
use crate::store::archive;
use crate::store::replay::{Changes, Replay, replay};

#[derive(clap::Args)]
pub struct Args {
    /// A recording, a directory of them, or - for standard input. With --node, a decision's id
    #[arg(required_unless_present = "node")]
    recording: Option<PathBuf>,
    /// The decision to look for in a directory [default: the newest recording]
    #[arg(value_parser = decision_id, conflicts_with = "node")]
    id: Option<String>,
    /// Fetch the recording from the guard's pod on this node
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    node: Option<String>,
    #[command(flatten)]
    target: TargetArgs,
    /// Decide under this config instead, up to the first decision that differs
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Decide in this mode instead
    #[arg(long, value_enum)]
    mode: Option<Mode>,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let config = args.config.as_deref().map(|path| config::load(Some(path))).transpose()?;
    let (source, name) = source(&args)?;
    let result = replay(source, &name, &Changes { config, mode: args.mode })?;
    args.output.print(&result, text)?;
    Ok(if result.difference.is_some() { Exit::Findings } else { Exit::Fine })
}

/// With its name for messages.
fn source(args: &Args) -> anyhow::Result<(Box<dyn Read>, String)> {
    let given = args.recording.as_deref();
    if let Some(node) = &args.node {
        let id = given.map(|id| decision_id(&id.to_string_lossy())).transpose().map_err(|wanted| anyhow!(wanted))?;
        return Ok((Box::new(fetch(&args.target, node, id.as_deref())?), format!("the recording from {node}")));
    }
    let path = given.unwrap_or(Path::new("-"));
    ensure!(
        args.id.is_none() || path.is_dir(),
        "an id picks a recording in a directory, and {} is none",
        path.display()
    );
    if path == Path::new("-") {
        return Ok((Box::new(std::io::stdin()), "standard input".into()));
    }
    let file = if path.is_dir() { archive::find(path, args.id.as_deref())? } else { path.to_owned() };
    ensure!(
        file.exists() || decision_id(&file.to_string_lossy()).is_err(),
        "add --node, to say whose decision that is"
    );
    if path.is_dir() {
        eprintln!("evictguard: replaying {}", printable(&file.display().to_string()));
    }
    Ok((Box::new(open(&file)?), file.display().to_string()))
}

fn text(replay: &Replay) -> String {
    let rows =
        |reports: &[Report]| reports.iter().map(|it| render::report(it).trim_end().to_owned()).collect::<Vec<_>>();
    let section = |title: &str, reports: &[Report]| {
        [vec![title.to_owned()], if reports.is_empty() { vec!["Nothing.".into()] } else { rows(reports) }].concat()
    };
    let mut lines = if replay.other_policy {
        [
            section("Recorded by another release:", &replay.recorded),
            section("\nThis release, on the same readings:", &replay.timeline),
        ]
        .concat()
    } else {
        rows(&replay.timeline)
    };
    let replayed = format!("Replayed {} samples over {}", replay.steps, duration(replay.span_ms));
    lines.push(match &replay.difference {
        None => format!("\n{replayed}; every decision is as recorded."),
        Some(_) if replay.other_policy => {
            format!("\n{replayed}. The decisions differ; the later readings show what came of the recorded ones.")
        }
        Some(difference) => format!(
            "\n{replayed}, up to the first decision that differs.\nRecorded: {}\nNow: {}",
            summary(&difference.recorded),
            summary(&difference.replayed)
        ),
    });
    if replay.cut_short {
        lines.push("The recording ends in the middle of a sample.".into());
    }
    lines.join("\n") + "\n"
}

fn summary(commands: &[Command]) -> String {
    let reports: Vec<_> =
        commands.iter().filter_map(Command::as_report).map(|report| report.message.as_str()).collect();
    printable(&match commands {
        [] => "nothing yet.".into(),
        _ if reports.is_empty() => serde_json::to_string(commands).unwrap_or_default(),
        _ => reports.join(" "),
    })
}

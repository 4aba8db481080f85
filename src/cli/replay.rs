//! `evictguard replay`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Context;

use super::Exit;
use super::output::OutputArgs;
use crate::config;
use crate::model::text::{duration, printable};
use crate::model::{Command, Mode, Report};
use crate::report::render;
use crate::store::replay::{Changes, Replay, replay};

#[derive(clap::Args)]
pub struct Args {
    /// A file from the flight recorder or from `run --record`
    recording: PathBuf,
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
    let name = args.recording.display().to_string();
    let file = File::open(&args.recording).with_context(|| format!("cannot read {name}"))?;
    let result = replay(file, &name, &Changes { config, mode: args.mode })?;
    args.output.print(&result, text)?;
    Ok(if result.difference.is_some() { Exit::Findings } else { Exit::Fine })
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

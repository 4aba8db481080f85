//! A recording through the policy.

use std::io::Read;
use std::sync::Arc;

use serde::Serialize;

use super::recording::{self, Entry};
use crate::config::Config;
use crate::model::{Command, Mode, Report};
use crate::policy::State;

#[derive(Default, Serialize)]
pub struct Replay {
    pub steps: u64,
    pub span_ms: i64,
    /// What the policy reports now, up to and including the first difference.
    pub timeline: Vec<Report>,
    /// What followed it on the node came of the recorded decision, so the replay ends there.
    pub difference: Option<Difference>,
    /// The file ends in the middle of a line.
    pub cut_short: bool,
}

#[derive(Serialize)]
pub struct Difference {
    pub unix_ms: i64,
    pub recorded: Vec<Command>,
    pub replayed: Vec<Command>,
}

/// What to replay under in place of what was recorded.
#[derive(Default)]
pub struct Changes {
    pub config: Option<Config>,
    pub mode: Option<Mode>,
}

impl Changes {
    fn apply(&self, recorded: &Config) -> Config {
        // A file that leaves the mode at its default is about other settings.
        let stated = self.config.as_ref().map(|config| config.mode).filter(|&mode| mode != Mode::Report);
        Config {
            mode: self.mode.or(stated).unwrap_or(recorded.mode),
            ..self.config.as_ref().unwrap_or(recorded).clone()
        }
    }
}

/// The shield is renewed whenever a line comes near, which is no decision about any pod.
fn decisions(mut commands: Vec<Command>) -> Vec<Command> {
    commands.retain(|command| !matches!(command, Command::Shield(_)));
    commands
}

/// Whether two steps came to the same decisions, whatever their words.
fn agree(recorded: &[Command], replayed: &[Command]) -> bool {
    let same = |(a, b): (&Command, &Command)| match a.as_report().zip(b.as_report()) {
        Some((a, b)) => (&a.happening, a.resource, &a.pod) == (&b.happening, b.resource, &b.pod),
        None => a == b,
    };
    recorded.len() == replayed.len() && recorded.iter().zip(replayed).all(same)
}

pub fn replay(source: impl Read, name: &str, changes: &Changes) -> anyhow::Result<Replay> {
    let (mut result, mut first_ms) = (Replay::default(), None);
    let mut current: Option<(Arc<Config>, Box<State>)> = None;
    let cut_short = recording::read(source, name, |entry| {
        match entry {
            Entry::Checkpoint { config, state, after_gap } => {
                let own = current.take().filter(|_| !after_gap).map(|(_, own)| own);
                current = Some((Arc::new(changes.apply(&config)), own.unwrap_or(state)));
            }
            Entry::Step { snapshot, commands: recorded } => {
                let Some((config, state)) = &mut current else { return true };
                let (recorded, replayed) = (decisions(recorded), decisions(state.step(config, &snapshot)));
                result.steps += 1;
                result.span_ms = snapshot.at_ms - *first_ms.get_or_insert(snapshot.at_ms);
                result.timeline.extend(replayed.iter().filter_map(Command::as_report).cloned());
                if !agree(&recorded, &replayed) {
                    result.difference = Some(Difference { unix_ms: snapshot.unix_ms, recorded, replayed });
                }
            }
        }
        result.difference.is_none()
    })?;
    anyhow::ensure!(result.steps > 0, "{name} holds no samples");
    Ok(Replay { cut_short, ..result })
}

//! A recording through the policy.

use std::io::Read;
use std::sync::Arc;

use serde::Serialize;

use super::recording::{Entry, Reader};
use crate::config::Config;
use crate::model::{Command, Happening, Mode, Obstacle, Report};
use crate::policy::State;

#[derive(Default, Serialize)]
pub struct Replay {
    pub steps: u64,
    pub span_ms: i64,
    /// The recorded guard had another revision of the policy, so the replay goes on past a difference.
    pub other_policy: bool,
    /// What the recorded guard reported, and what the policy reports now.
    pub recorded: Vec<Report>,
    pub timeline: Vec<Report>,
    /// The first one. What followed it on the node came of the recorded decision, so the replay ends there.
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

/// Shield and reserve are renewed whenever a line comes near, which is no decision about any pod.
fn decisions(mut commands: Vec<Command>) -> Vec<Command> {
    commands.retain(|command| !matches!(command, Command::Shield(_) | Command::Reserve(_)));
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

/// Whether a report says what came of an action, which a replay that has left the recording cannot know.
fn is_consequence(report: &Report) -> bool {
    matches!(
        report.happening,
        Happening::Escalated
            | Happening::Ended { .. }
            | Happening::Blocked(Obstacle::KillFreesNothing | Obstacle::Unsolved)
    )
}

pub fn replay(source: impl Read, name: &str, changes: &Changes) -> anyhow::Result<Replay> {
    let mut reader = Reader::open(source, name)?;
    let (mut result, mut first_ms) = (Replay { other_policy: !reader.has_this_policy(), ..Replay::default() }, None);
    let mut current: Option<(Arc<Config>, Box<State>)> = None;
    while (result.other_policy || result.difference.is_none())
        && let Some(entry) = reader.next_entry()?
    {
        match entry {
            Entry::Checkpoint { config, state, after_gap } => {
                let own = current.take().filter(|_| !after_gap).map(|(_, own)| own);
                current = Some((Arc::new(changes.apply(&config)), own.unwrap_or(state)));
            }
            Entry::Step { snapshot, commands: recorded } => {
                let Some((config, state)) = &mut current else { continue };
                let (recorded, replayed) = (decisions(recorded), decisions(state.step(config, &snapshot)));
                result.steps += 1;
                result.span_ms = snapshot.at_ms - *first_ms.get_or_insert(snapshot.at_ms);
                let is_known = |report: &&Report| result.difference.is_none() || !is_consequence(report);
                result.timeline.extend(replayed.iter().filter_map(Command::as_report).filter(is_known).cloned());
                result.recorded.extend(recorded.iter().filter_map(Command::as_report).cloned());
                if result.difference.is_none() && !agree(&recorded, &replayed) {
                    result.difference = Some(Difference { unix_ms: snapshot.unix_ms, recorded, replayed });
                }
            }
        }
    }
    anyhow::ensure!(result.steps > 0, "{name} holds no samples");
    Ok(Replay { cut_short: reader.is_cut_short, ..result })
}

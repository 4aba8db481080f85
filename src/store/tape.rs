//! The last minutes of the policy's input, kept in memory until a decision makes them worth writing.

use std::collections::VecDeque;
use std::sync::Arc;

use super::recording::Entry;
use crate::config::Config;
use crate::model::{CgroupUsage, Command, DiskUsage, News, Snapshot};
use crate::policy::State;

const SEGMENT_MS: i64 = 60_000;
const SEGMENT_BYTES: usize = 192 << 10;
/// The present segment and those before it.
const SEGMENTS: usize = 3;
/// How long the tape is written after a decision.
const AFTER_MS: i64 = 60_000;
const WRITE_EVERY_MS: i64 = 1_000;

#[derive(Default)]
pub struct Tape {
    /// Each begins with a checkpoint, but for the first, whose beginning may have been written already.
    segments: VecDeque<Vec<Entry>>,
    config: Option<Arc<Config>>,
    segment_began_ms: i64,
    segment_bytes: usize,
    /// What comes next follows straight on from what has been written.
    continuous: bool,
    writing_until_ms: Option<i64>,
    written_ms: i64,
}

impl Tape {
    /// One that is written from beginning to end.
    pub fn running() -> Self {
        Self { writing_until_ms: Some(i64::MAX), ..Self::default() }
    }

    pub fn before_step(&mut self, config: &Arc<Config>, state: &State, now_ms: i64) {
        let is_full = now_ms - self.segment_began_ms >= SEGMENT_MS || self.segment_bytes >= SEGMENT_BYTES;
        if !is_full && self.config.as_ref().is_some_and(|kept| Arc::ptr_eq(kept, config)) {
            return;
        }
        if self.segments.len() >= SEGMENTS {
            self.segments.pop_front();
            self.continuous = false;
        }
        let checkpoint = Entry::Checkpoint { config: config.clone(), state: Box::new(state.clone()), after_gap: false };
        self.segments.push_back(vec![checkpoint]);
        (self.config, self.segment_began_ms, self.segment_bytes) = (Some(config.clone()), now_ms, 0);
    }

    pub fn after_step(&mut self, snapshot: Snapshot, commands: Vec<Command>) {
        if commands.iter().any(|command| command.as_report().is_some()) {
            self.writing_until_ms = self.writing_until_ms.max(Some(snapshot.at_ms + AFTER_MS));
        }
        self.segment_bytes += weight_bytes(&snapshot);
        if self.segments.is_empty() {
            self.segments.push_back(Vec::new());
        }
        if let Some(segment) = self.segments.back_mut() {
            segment.push(Entry::Step { snapshot, commands });
        }
    }

    /// What is ready to be written. Call it only when the writer can take it: until then the tape stays bounded.
    pub fn take(&mut self, now_ms: i64, last: bool) -> Option<Vec<Entry>> {
        let until_ms = self.writing_until_ms?;
        if !last && now_ms - self.written_ms < WRITE_EVERY_MS && self.segment_bytes < SEGMENT_BYTES / 2 {
            return None;
        }
        let mut entries: Vec<_> = self.segments.drain(..).flatten().collect();
        if let Some(Entry::Checkpoint { after_gap, .. }) = entries.first_mut() {
            *after_gap = !self.continuous;
        }
        (self.written_ms, self.segment_bytes, self.continuous) = (now_ms, 0, now_ms < until_ms);
        if !self.continuous {
            (self.writing_until_ms, self.config) = (None, None);
        }
        Some(entries)
    }
}

/// Roughly the memory that keeping a snapshot takes.
fn weight_bytes(snapshot: &Snapshot) -> usize {
    let news = snapshot.news.iter().map(|news| match news {
        News::Pods(pods) => 1_024 + pods.len() * size_of::<usize>(),
        News::Survey(survey) => survey.pods.len() * (size_of::<DiskUsage>() + 80),
        News::HostUsage(_, units) => 256 + units.len() * 96,
        _ => 256,
    });
    let census = snapshot.census.as_ref().map_or(0, |census| census.len() * (size_of::<CgroupUsage>() + 32));
    size_of::<Entry>() + 320 + census + news.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Happening, Report, Resource};

    /// Steps once a second, decides at the given seconds, and returns what was written.
    fn written(seconds: i64, decisions: &[i64]) -> Vec<Entry> {
        let (mut tape, config, mut written) = (Tape::default(), Arc::default(), Vec::new());
        for second in 0..seconds {
            let at_ms = second * 1_000;
            let (happening, resource) = (Happening::WouldAct, Resource::Memory);
            let report = Report { unix_ms: 0, happening, resource, pod: None, message: String::new(), evidence: None };
            tape.before_step(&config, &State::default(), at_ms);
            let commands = decisions.contains(&second).then(|| Command::Report(report.into()));
            tape.after_step(Snapshot { at_ms, ..Snapshot::default() }, commands.into_iter().collect());
            written.extend(tape.take(at_ms, false).into_iter().flatten());
        }
        written
    }

    #[test]
    fn a_calm_node_writes_nothing() {
        assert!(written(1_000, &[]).is_empty());
    }

    #[test]
    fn the_minutes_around_each_decision_are_written_from_a_checkpoint() {
        let entries = written(2_000, &[500, 1_500]);
        let episodes = entries.split(|entry| matches!(entry, Entry::Checkpoint { after_gap: true, .. }));
        let seconds = |episode: &[Entry]| {
            let steps = episode.iter().filter_map(|entry| match entry {
                Entry::Step { snapshot, .. } => Some(snapshot.at_ms / 1_000),
                Entry::Checkpoint { .. } => None,
            });
            steps.collect::<Vec<_>>()
        };
        assert_eq!(
            episodes.map(seconds).collect::<Vec<_>>(),
            [vec![], (360..=560).collect(), (1_341..=1_560).collect()]
        );
    }
}

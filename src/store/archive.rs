//! The flight recorder's directory: a file for each episode, the oldest deleted first.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::recording::{Entry, Reader, Writer};
use crate::config::Recorder;
use crate::model::{Command, time_of_id};

pub struct Archive {
    settings: Recorder,
    current: Option<Writer>,
}

impl Archive {
    pub fn new(settings: Recorder) -> Self {
        Self { settings, current: None }
    }

    pub fn append(&mut self, entries: &[Entry], unix_ms: i64) -> io::Result<()> {
        let max_bytes = self.settings.max_size_mib << 20;
        let episodes = entries.chunk_by(|_, next| !matches!(next, Entry::Checkpoint { .. }));
        for (entries, number) in episodes.zip(0..) {
            // A file can begin only at a checkpoint. One that fills up before the next loses its end.
            let size_bytes = self.current.as_ref().map(Writer::size_bytes);
            if let Entry::Checkpoint { after_gap, .. } = entries[0]
                && (after_gap || size_bytes.is_none_or(|bytes| bytes > max_bytes / 4))
            {
                self.current = None;
                fs::create_dir_all(&self.settings.directory)?;
                self.prune(max_bytes / 2)?;
                let time = Timestamp::from_millisecond(unix_ms + number).unwrap_or_default();
                let name = format!("{}.jsonl", time.strftime("%Y%m%dT%H%M%S%.3fZ"));
                self.current = Some(Writer::create(&self.settings.directory.join(name))?);
            }
            if let Some(mut writer) = self.current.take().filter(|writer| writer.size_bytes() < max_bytes / 2) {
                writer.append(entries)?;
                self.current = Some(writer);
            }
        }
        Ok(())
    }

    /// Deletes the oldest recordings until the rest fit.
    pub fn prune(&self, keep_bytes: u64) -> io::Result<()> {
        let mut total_bytes = 0;
        for (_, path) in recordings(&self.settings.directory)?.iter().rev() {
            total_bytes += fs::metadata(path)?.len().max(1);
            if total_bytes > keep_bytes {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

/// Oldest first, each with the time that it was begun. Other files in the directory are not the guard's.
fn recordings(directory: &Path) -> io::Result<Vec<(Timestamp, PathBuf)>> {
    let dated = |path: PathBuf| {
        let time = jiff::civil::DateTime::strptime("%Y%m%dT%H%M%S%.fZ.jsonl", path.file_name()?.to_str()?).ok()?;
        Some((TimeZone::UTC.to_timestamp(time).ok()?, path))
    };
    let mut recordings: Vec<_> =
        fs::read_dir(directory)?.map_while(Result::ok).filter_map(|it| dated(it.path())).collect();
    recordings.sort();
    Ok(recordings)
}

/// The recording that holds this decision, or with none the newest.
pub fn find(directory: &Path, id: Option<&str>) -> anyhow::Result<PathBuf> {
    let shown = directory.display();
    let mut recordings = recordings(directory).with_context(|| format!("cannot read the recordings in {shown}"))?;
    let oldest = recordings.first().map(|(time, _)| *time);
    let oldest = oldest
        .with_context(|| format!("{shown} has no recordings; the guard makes one when it has something to report"))?;
    let Some((id, time)) = id.zip(id.and_then(time_of_id)) else {
        return Ok(recordings.swap_remove(recordings.len() - 1).1);
    };
    recordings.sort_by_key(|(begun, _)| begun.duration_since(time).abs());
    let mut problem = String::new();
    for (_, path) in recordings {
        match holds(&path, id) {
            Ok(true) => return Ok(path),
            Ok(false) => {}
            Err(error) => problem = format!("; {error:#}"),
        }
    }
    anyhow::bail!("no recording in {shown} holds the decision {id}; the oldest that is kept is of {oldest:.0}{problem}")
}

fn holds(path: &Path, id: &str) -> anyhow::Result<bool> {
    let name = path.display().to_string();
    let mut reader = Reader::open(File::open(path).with_context(|| format!("cannot read {name}"))?, &name)?;
    while let Some(entry) = reader.next_entry()? {
        if let Entry::Step { commands, .. } = entry
            && commands.iter().filter_map(Command::as_report).any(|report| report.id() == id)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

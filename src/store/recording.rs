//! Recordings on disk: a header line, then one JSON entry a line.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::migration;
use crate::config::{Config, Recorder};
use crate::model::{Command, Snapshot, text};
use crate::policy::{REVISION, State};

const FORMAT: &str = "evictguard-recording";
const VERSION: u32 = 2;
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
    /// The revision of the policy that made the decisions.
    #[serde(default)]
    policy: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Entry {
    /// A place to start from. `after_gap` says that the steps before it were not kept.
    Checkpoint { config: Arc<Config>, state: Box<State>, after_gap: bool },
    Step {
        snapshot: Snapshot,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        commands: Vec<Command>,
    },
}

pub struct Writer(BufWriter<File>);

impl Writer {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        let mut writer = Self(BufWriter::new(file));
        writer.append(&[Header { format: FORMAT.into(), version: VERSION, policy: REVISION }])?;
        Ok(writer)
    }

    pub fn append(&mut self, entries: &[impl Serialize]) -> io::Result<()> {
        for entry in entries {
            serde_json::to_writer(&mut self.0, entry)?;
            self.0.write_all(b"\n")?;
        }
        self.0.flush()
    }

    fn size_bytes(&self) -> u64 {
        self.0.get_ref().metadata().map_or(0, |metadata| metadata.len())
    }
}

/// The flight recorder's directory: a file for each episode, the oldest deleted first.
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
                let time = jiff::Timestamp::from_millisecond(unix_ms + number).unwrap_or_default();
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

    /// Deletes the oldest recordings until the rest fit. Other files in the directory are not the guard's to delete.
    pub fn prune(&self, keep_bytes: u64) -> io::Result<()> {
        let paths = fs::read_dir(&self.settings.directory)?.map_while(Result::ok).map(|entry| entry.path());
        let is_ours = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            jiff::civil::DateTime::strptime("%Y%m%dT%H%M%S%.fZ.jsonl", &*name).is_ok()
        };
        let mut paths: Vec<_> = paths.filter(is_ours).collect();
        paths.sort();
        let mut total_bytes = 0;
        for path in paths.iter().rev() {
            total_bytes += fs::metadata(path)?.len().max(1);
            if total_bytes > keep_bytes {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

pub struct Reader<'a, R> {
    source: BufReader<R>,
    name: &'a str,
    header: Header,
    line: Vec<u8>,
    number: u64,
    /// The last line was cut short, by a crash or a full disk. That ends the recording and is no error.
    pub is_cut_short: bool,
}

impl<'a, R: Read> Reader<'a, R> {
    pub fn open(source: R, name: &'a str) -> anyhow::Result<Self> {
        let (source, header) = (BufReader::new(source), Header::default());
        let mut reader = Self { source, name, header, line: Vec::new(), number: 0, is_cut_short: false };
        reader.read_line()?;
        reader.header = match serde_json::from_str::<Header>(&text::decode(&reader.line)) {
            Ok(header) if header.format == FORMAT && (1..=VERSION).contains(&header.version) => header,
            Ok(header) if header.format == FORMAT => {
                bail!("{name} has format {}; replay it with a newer release", header.version)
            }
            _ => bail!("{name} is not a recording: it does not begin with an {FORMAT} header line in UTF-8"),
        };
        Ok(reader)
    }

    /// Whether the recorded guard decided as this one does.
    pub fn has_this_policy(&self) -> bool {
        self.header.policy == REVISION
    }

    fn read_line(&mut self) -> anyhow::Result<u64> {
        self.line.clear();
        self.number += 1;
        let read = self.source.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line);
        Ok(read.with_context(|| format!("cannot read {}", self.name))? as u64)
    }

    fn parse(&self, text: &str) -> serde_json::Result<Entry> {
        if self.header.version == VERSION && self.has_this_policy() {
            return serde_json::from_str(text);
        }
        let mut entry = serde_json::from_str(text)?;
        if self.header.version == 1 {
            migration::from_version_1(&mut entry);
        }
        migration::from_another_policy(&mut entry);
        serde_json::from_value(entry)
    }

    pub fn next_entry(&mut self) -> anyhow::Result<Option<Entry>> {
        loop {
            let (length, name, number) = (self.read_line()?, self.name, self.number);
            if length == MAX_LINE_BYTES {
                bail!("{name}:{number}: the line is longer than {}", text::bytes(MAX_LINE_BYTES as i64));
            }
            let text = text::decode(&self.line);
            if length > 0 && text.trim().is_empty() {
                continue;
            }
            return match self.parse(&text) {
                Ok(entry) => Ok(Some(entry)),
                Err(error) if error.is_eof() && !self.line.ends_with(b"\n") => {
                    self.is_cut_short = length > 0;
                    Ok(None)
                }
                Err(error) => bail!("{name}:{number}: the recording is damaged: {error}"),
            };
        }
    }
}

//! Recordings on disk: a header line, then one JSON entry a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::migration;
use crate::config::Config;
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

    pub(super) fn size_bytes(&self) -> u64 {
        self.0.get_ref().metadata().map_or(0, |metadata| metadata.len())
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

    /// An editor or a terminal may have ended the last line, and added empty ones.
    fn is_at_end(&mut self) -> bool {
        let mut rest = self.source.by_ref().take(MAX_LINE_BYTES).bytes();
        rest.all(|byte| byte.is_ok_and(|byte| byte == 0 || byte.is_ascii_whitespace()))
    }

    pub fn next_entry(&mut self) -> anyhow::Result<Option<Entry>> {
        loop {
            let (length, name, number) = (self.read_line()?, self.name, self.number);
            if length == MAX_LINE_BYTES && !self.line.ends_with(b"\0") {
                bail!("{name}:{number}: the line is longer than {}", text::bytes(MAX_LINE_BYTES as i64));
            }
            let text = text::decode(&self.line);
            // A crash can leave a file at its new length, with NULs where the last writes did not land.
            let (text, is_padded) = (text.trim_end().trim_end_matches('\0'), text.contains('\0'));
            if length > 0 && text.trim().is_empty() && !is_padded {
                continue;
            }
            return match self.parse(text) {
                Ok(entry) => Ok(Some(entry)),
                Err(error) if error.is_eof() && self.is_at_end() => {
                    self.is_cut_short = length > 0;
                    Ok(None)
                }
                Err(error) => bail!("{name}:{number}: the recording is damaged: {error}"),
            };
        }
    }
}

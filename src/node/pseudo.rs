//! The small text files of `/proc` and cgroups, read without allocating.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Reading several files through their directory saves walking its path for each.
pub struct Directory(OwnedFd);

impl Directory {
    pub fn open(path: &Path) -> Option<Self> {
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok().map(Self)
    }

    pub fn file(&self, name: &str) -> Option<File> {
        rustix::fs::openat(&self.0, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from)
    }
}

/// Holds the text of one file at a time.
pub struct Reader(Box<[u8]>);

impl Default for Reader {
    fn default() -> Self {
        Self(vec![0; 16 << 10].into())
    }
}

impl Reader {
    /// The kernel renders such a file anew for each read from its start, so one that stays open saves the lookup.
    pub fn text(&mut self, file: &File) -> Option<&str> {
        let length = file.read_at(&mut self.0, 0).ok()?;
        str::from_utf8(&self.0[..length]).ok()
    }

    /// `max`, which means no limit, is absent like an unreadable file.
    pub fn number(&mut self, file: &File) -> Option<i64> {
        self.text(file)?.trim().parse().ok()
    }

    pub fn text_at(&mut self, path: &Path) -> Option<&str> {
        self.text(&File::open(path).ok()?)
    }

    pub fn number_at(&mut self, path: &Path) -> Option<i64> {
        self.number(&File::open(path).ok()?)
    }

    pub fn number_in(&mut self, directory: &Directory, name: &str) -> Option<i64> {
        self.number(&directory.file(name)?)
    }
}

/// The first number after each key, from lines such as `anon 4096` or `MemTotal:  2026000 kB`.
pub fn fields<const N: usize>(text: &str, keys: [&str; N]) -> [Option<i64>; N] {
    let mut values = [None; N];
    let mut missing = N;
    for line in text.split('\n') {
        let named = |key: &&str| line.as_bytes().get(key.len()) == Some(&b' ') && line.starts_with(key);
        if let Some(index) = keys.iter().position(named) {
            values[index] = line.split_ascii_whitespace().nth(1).and_then(|value| value.parse().ok());
            missing -= 1;
            if missing == 0 {
                break;
            }
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_matches_whole_and_a_missing_one_is_absent() {
        let text = "file_dirty 1\nfile 2\nMemTotal:   3 kB\nbroken x\n";
        assert_eq!(fields(text, ["file", "MemTotal:", "anon", "broken"]), [Some(2), Some(3), None, None]);
    }
}

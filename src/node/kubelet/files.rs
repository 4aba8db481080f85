//! Reads the files that kubelet's flags name, as kubelet sees them.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::mounts;
use super::process::{self, Process, Program};
use crate::config::yaml;
use crate::kubelet::Document;
use crate::node::Root;

/// A start time is known only to the second, and kubelet may be started by a script that first writes its config.
const START_SLACK: Duration = Duration::from_secs(5);
const MAX_DROP_IN_DEPTH: usize = 16;

pub struct Files<'a> {
    root: &'a Root,
    process: Option<&'a Process>,
    /// Kubelet has not seen what was written after this.
    read_by: Option<SystemTime>,
    edited: RefCell<Vec<String>>,
}

impl<'a> Files<'a> {
    pub fn new(root: &'a Root, process: Option<&'a Process>) -> Self {
        // An embedded kubelet starts later than its process.
        let started = process.filter(|process| process.program == Program::Kubelet).and_then(|it| it.started(root));
        Self { root, process, read_by: started.and_then(|it| it.checked_add(START_SLACK)), edited: RefCell::default() }
    }

    /// The node's path for one of kubelet's.
    pub fn on_node(&self, path: &Path) -> PathBuf {
        let path = self.absolute(path);
        self.process.and_then(|process| mounts::on_node(self.root, process.pid, &path)).unwrap_or(path)
    }

    pub fn document(&self, path: &Path) -> Result<Document> {
        let (file, name) = (self.locate(path), path.display().to_string());
        if self.read_by.is_some_and(|read_by| modified(&file) > Some(read_by)) {
            self.edited.borrow_mut().push(name.clone());
        }
        Document::parse(&read(&file)?, &name)
    }

    /// Every `.conf` file under a directory, in kubelet's order.
    pub fn drop_ins(&self, directory: &Path) -> Result<Vec<Document>> {
        self.drop_ins_within(directory, MAX_DROP_IN_DEPTH)
    }

    /// The files read so far that are newer than kubelet.
    pub fn edited(&self) -> Vec<String> {
        self.edited.take()
    }

    fn drop_ins_within(&self, directory: &Path, depth: usize) -> Result<Vec<Document>> {
        ensure!(depth > 0, "{} is more than {MAX_DROP_IN_DEPTH} directories deep", directory.display());
        let (located, mut documents) = (self.locate(directory), Vec::new());
        for name in sorted_names(&located)? {
            // Kubelet follows a link to a file, and never one to a directory.
            if located.join(&name).symlink_metadata().is_ok_and(|it| it.is_dir()) {
                documents.extend(self.drop_ins_within(&directory.join(name), depth - 1)?);
            } else if name.as_encoded_bytes().ends_with(b".conf") {
                documents.push(self.document(&directory.join(name))?);
            }
        }
        Ok(documents)
    }

    /// Where to open it from here.
    fn locate(&self, path: &Path) -> PathBuf {
        let on_node = self.root.resolve(self.on_node(path));
        let private = self
            .process
            .filter(|_| !on_node.exists())
            .map(|process| Root::new(process::path(self.root, process.pid, "root")).resolve(self.absolute(path)));
        private.filter(|path| path.exists()).unwrap_or(on_node)
    }

    /// A service starts in `/`, which stands in if the working directory cannot be seen.
    fn absolute(&self, path: &Path) -> PathBuf {
        let process = self.process.filter(|_| path.is_relative());
        let directory = process.and_then(|process| process::path(self.root, process.pid, "cwd").read_link().ok());
        directory.unwrap_or_else(|| "/".into()).join(path)
    }
}

/// Only a regular file, since opening a pipe would block.
pub fn read(file: &Path) -> Result<String> {
    ensure!(file.metadata().ok().is_none_or(|it| it.is_file()), "{} is not a regular file", file.display());
    yaml::read(file)
}

pub fn sorted_names(directory: &Path) -> Result<Vec<OsString>> {
    let names = directory.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names.with_context(|| format!("cannot list {}", directory.display()))?;
    names.sort();
    Ok(names)
}

pub fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().and_then(|it| it.modified()).ok()
}

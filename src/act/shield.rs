//! Shield: lowering protected containers' `oom_score_adj`, so that the kernel picks others.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{Target, members};
use crate::node::pseudo::Reader;
use crate::node::{Root, cgroups};
use crate::store::journal::{Change, Journal, Slot};

/// What kubelet gives node-critical pods. The kernel can still kill such a container at its own limit.
const SHIELDED: i32 = -997;

pub struct Shields {
    root: Root,
    journal: Journal,
    /// Children inherit the score, so it is kept and restored by container and not by process.
    containers: BTreeMap<PathBuf, (Slot, i32)>,
}

impl Shields {
    pub fn new(root: Root, journal: Journal) -> Self {
        Self { root, journal, containers: BTreeMap::new() }
    }

    /// Shields these pods and no others. Says whether a container was newly shielded.
    pub fn set(&mut self, targets: &[Target]) -> io::Result<bool> {
        let wanted: Vec<_> = targets.iter().flat_map(Target::workloads).collect();
        let mut result = Ok(false);
        for (container, (slot, original)) in self.containers.extract_if(.., |container, _| !wanted.contains(container))
        {
            match restore(&self.root, &container, original) {
                Ok(()) => self.journal.clear(slot),
                Err(error) => result = Err(error),
            }
        }
        for container in wanted {
            let added = self.shield(container);
            result = result.and_then(|earlier| Ok(added? || earlier));
        }
        result
    }

    fn shield(&mut self, container: PathBuf) -> io::Result<bool> {
        let is_new = !self.containers.contains_key(&container);
        if is_new {
            let score = |&pid| Reader::default().number_at(&score_file(&self.root, pid));
            let original = cgroups::processes(&container).pids.iter().find_map(score).map(|score| score as i32);
            let Some(original) = original.filter(|&score| score > SHIELDED) else { return Ok(false) };
            let slot = self.journal.add(Change::Score { cgroup: self.root.on_node(&container), original })?;
            self.containers.insert(container.clone(), (slot, original));
        }
        rescore(&self.root, &container, |score| score > SHIELDED, SHIELDED).map(|()| is_new)
    }
}

pub(super) fn restore(root: &Root, container: &Path, original: i32) -> io::Result<()> {
    rescore(root, container, |score| score == SHIELDED, original)
}

fn score_file(root: &Root, pid: i32) -> PathBuf {
    root.join(format!("/proc/{pid}/oom_score_adj"))
}

fn rescore(root: &Root, container: &Path, applies: impl Fn(i32) -> bool, new: i32) -> io::Result<()> {
    let (mut reader, mut result) = (Reader::default(), Ok(()));
    let open = |pid| match File::options().read(true).write(true).open(score_file(root, pid)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        file => Some(file),
    };
    members::for_each(container, open, |file| {
        let written = file.and_then(|file| match reader.number(&file) {
            Some(score) if applies(score as i32) => file.write_all_at(format!("{new:<5}").as_bytes(), 0),
            _ => Ok(()),
        });
        if written.as_ref().is_err_and(|error| error.raw_os_error() != Some(rustix::io::Errno::SRCH.raw_os_error())) {
            result = written;
        }
    });
    result
}

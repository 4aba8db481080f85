//! Shield: lowering protected containers' `oom_score_adj`, so that the kernel picks others.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::undo_log::UndoLog;
use super::{Target, members};
use crate::node::pseudo::Reader;
use crate::node::{Root, cgroups, clock};
use crate::store::journal::Change;

/// What kubelet gives node-critical pods. The kernel can still kill such a container at its own limit.
const SHIELDED: i32 = -997;
const DENIED_REMEDY: &str = ". A security policy such as Bottlerocket's lets nobody change the score of a pod that is not \
    privileged; with the class system-node-critical, kubelet gives it the same score";

pub struct Shields {
    root: Root,
    /// Children inherit the score, so it is kept and restored by container and not by process.
    log: UndoLog,
}

impl Shields {
    /// Nothing can be shielded until [`Self::prepare`] has succeeded.
    pub fn new(root: Root, journal: PathBuf) -> Self {
        Self { log: UndoLog::new(root.clone(), journal), root }
    }

    /// Makes the journal ready, and undoes what an earlier guard left in it. The caller has the lock.
    pub fn prepare(&mut self) -> io::Result<()> {
        self.log.prepare_and_undo()
    }

    /// Shields these pods and no others. Says whether a container was newly shielded. One pod's failure does not stop
    /// the rest, and the error names every pod that had one.
    pub fn set(&mut self, targets: &[Target]) -> io::Result<bool> {
        let workloads: Vec<_> = targets.iter().map(Target::workloads).collect();
        self.log.release_all_but(&workloads.concat());
        self.undo_due(clock::monotonic_ms());
        let (mut is_new, mut unshielded, mut failure) = (false, BTreeSet::new(), None);
        for (target, container) in
            targets.iter().zip(&workloads).flat_map(|(it, all)| all.iter().map(move |one| (it, one)))
        {
            match self.shield(container) {
                Ok(added) => is_new |= added,
                Err(error) => {
                    unshielded.insert(target.pod.api.to_string());
                    failure = Some(error);
                }
            }
        }
        let Some(error) = failure else { return Ok(is_new) };
        let remedy = if error.kind() == io::ErrorKind::PermissionDenied { DENIED_REMEDY } else { "" };
        Err(io::Error::new(error.kind(), format!("{}: {error}{remedy}", Vec::from_iter(unshielded).join(", "))))
    }

    fn shield(&mut self, container: &Path) -> io::Result<bool> {
        let is_new = !self.log.take_back(container);
        if is_new {
            let score = |&pid| Reader::default().number_at(&score_file(&self.root, pid));
            let original = cgroups::processes(container).pids.iter().find_map(score).map(|score| score as i32);
            let Some(original) = original.filter(|&score| score > SHIELDED) else { return Ok(false) };
            self.log.record(container, Change::Score { cgroup: self.root.on_node(container), original })?;
        }
        rescore(&self.root, container, |score| score > SHIELDED, SHIELDED).map(|()| is_new)
    }

    /// Takes off the shields that are no longer wanted. Call it again while there is a [`Self::problem`].
    pub fn undo_due(&mut self, now_ms: i64) {
        self.log.undo_due(now_ms);
    }

    pub fn problem(&self) -> Option<String> {
        self.log.problem()
    }
}

pub(super) fn restore(root: &Root, container: &Path, original: i32) -> io::Result<()> {
    if cgroups::processes(container).out_of_sight {
        return Err(io::Error::other("its processes cannot be seen without the node's PID namespace (hostPID)"));
    }
    rescore(root, container, |score| score == SHIELDED, original)
}

fn score_file(root: &Root, pid: i32) -> PathBuf {
    root.join(format!("/proc/{pid}/oom_score_adj"))
}

fn rescore(root: &Root, container: &Path, applies: impl Fn(i32) -> bool, new: i32) -> io::Result<()> {
    let (mut reader, mut result) = (Reader::default(), Ok(()));
    let open = |pid| match File::options().read(true).write(true).open(score_file(root, pid)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        // A score that needs no change needs no right to change it.
        Err(_) if Reader::default().number_at(&score_file(root, pid)).is_some_and(|it| !applies(it as i32)) => None,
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

//! Keeping a pod's workload containers frozen, but never one that is dying: under the cgroupfs driver the runtime
//! takes a frozen cgroup for a paused container, even an empty one, and refuses to delete it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::undo_log::UndoLog;
use super::{Target, members, pending, read, set};
use crate::model::HoldKind;
use crate::node::Root;

pub const FILE: &str = HoldKind::Freeze.name();
pub const FROZEN: &str = "1";
pub const THAWED: &str = "0";

/// runc thaws a container that it kills, and the kill takes a moment to spread from the init process to the rest. So
/// a container that was thawed is frozen again only if it is alive and well after this long.
pub const REFREEZE_AFTER_MS: i64 = 1_000;

/// Containers are named by their cgroups.
#[derive(Default)]
pub struct Freeze {
    frozen: BTreeSet<PathBuf>,
    thawed_ms: BTreeMap<PathBuf, i64>,
}

impl Freeze {
    /// Also renews it, since a container may have restarted or died. One container's failure does not stop the rest.
    pub fn apply(&mut self, target: &Target, log: &mut UndoLog, now_ms: i64) -> io::Result<()> {
        let is_over = |container: &&PathBuf| {
            !members::is_populated(container) || read(&container.join(FILE)).is_ok_and(|state| state == THAWED)
        };
        let over: Vec<_> = self.frozen.iter().filter(is_over).cloned().collect();
        over.into_iter().for_each(|container| self.let_go(container, log, now_ms));

        let workloads = target.workloads();
        if workloads.is_empty() {
            return Err(io::Error::other("it has no container that is known to be a workload"));
        }
        let mut result = Ok(());
        for container in workloads {
            if !self.frozen.contains(&container) && self.may_freeze(&target.root, &container, now_ms) {
                result = result.and(self.freeze(container, log));
            }
        }
        result
    }

    fn may_freeze(&self, root: &Root, container: &Path, now_ms: i64) -> bool {
        // Processes that are exiting keep a cgroup populated, but are not listed in it.
        let has_survived =
            |thawed_ms: &i64| now_ms - thawed_ms >= REFREEZE_AFTER_MS && !members::oldest(container).is_empty();
        self.thawed_ms.get(container).is_none_or(has_survived)
            && members::is_populated(container)
            && !pending::has_kill(root, container)
    }

    fn freeze(&mut self, container: PathBuf, log: &mut UndoLog) -> io::Result<()> {
        let file = container.join(FILE);
        if read(&file)? == FROZEN && log.change(&file).is_none() {
            // Somebody else froze it, so it is theirs to thaw.
            return Ok(());
        }
        log.record_setting(&file, THAWED)?;
        set(&file, FROZEN).inspect_err(|_| log.release(&file))?;
        self.frozen.insert(container);
        Ok(())
    }

    fn let_go(&mut self, container: PathBuf, log: &mut UndoLog, now_ms: i64) {
        log.release(&container.join(FILE));
        self.frozen.remove(&container);
        self.thawed_ms.insert(container, now_ms);
    }

    /// Leaves every container's change due to be undone.
    pub fn release(&mut self, log: &mut UndoLog, now_ms: i64) {
        std::mem::take(&mut self.frozen).into_iter().for_each(|container| self.let_go(container, log, now_ms));
    }
}

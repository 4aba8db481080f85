//! Reserve: keeping memory out of reclaim with `memory.min`, so that networking runs on while the node thrashes.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::limit::parse;
use super::undo_log::UndoLog;
use super::{is_gone, read, set};
use crate::model::ReserveBudget;
use crate::node::census::MemoryFiles;
use crate::node::pseudo::fields;
use crate::node::{Root, cgroups, clock};
use crate::policy::{Claim, reserve_sizes};

pub(super) const FILE: &str = "memory.min";
const MIB: i64 = 1 << 20;

/// Whose memory to reserve.
#[derive(Clone)]
pub struct Claimant {
    pub cgroup: PathBuf,
    pub is_networking: bool,
}

pub struct Reserves {
    mount: PathBuf,
    log: UndoLog,
    /// By cgroup, in whole MiB, so that a few pages more or less call for no write.
    sizes: BTreeMap<PathBuf, i64>,
}

impl Reserves {
    /// Nothing can be reserved until [`Self::prepare`] has succeeded.
    pub fn new(root: Root, journal: PathBuf) -> Self {
        Self { mount: root.join(cgroups::MOUNT), log: UndoLog::new(root, journal), sizes: BTreeMap::new() }
    }

    /// Makes the journal ready, and undoes what an earlier guard left in it. The caller has the lock.
    pub fn prepare(&mut self) -> io::Result<()> {
        self.log.prepare_and_undo()
    }

    /// Measures what these cgroups use now. [`Self::renew`] then reserves that for them, and nothing for any other.
    pub fn resize(&mut self, claimants: &[Claimant], budget: ReserveBudget) {
        let measured = claimants.iter().filter_map(|claimant| Some((claimant.cgroup.clone(), measure(claimant)?)));
        let (cgroups, claims): (Vec<_>, Vec<_>) = measured.unzip();
        let sizes = reserve_sizes(&claims, budget).into_iter().map(|bytes| bytes / MIB * MIB);
        self.sizes = cgroups.into_iter().zip(sizes).collect();
    }

    /// The files that it keeps up, whether or not it has had to raise them.
    pub fn files(&self) -> Vec<PathBuf> {
        self.wanted().into_keys().collect()
    }

    /// Brings the files in line with the sizes. Says whether one was newly raised.
    pub fn renew(&mut self) -> io::Result<bool> {
        let (mut raised, mut result) = (Vec::new(), Ok(false));
        for (file, wanted) in self.wanted() {
            let is_new = self.log.change(&file).is_none();
            match self.raise(&file, wanted) {
                Ok(false) => continue,
                Ok(true) => result = result.map(|earlier| earlier || is_new),
                Err(error) if is_gone(&error) => continue,
                Err(error) => result = Err(error),
            }
            raised.push(file);
        }
        self.log.release_all_but(&raised);
        self.undo_due(clock::monotonic_ms());
        result
    }

    /// Protection has to be unbroken from the root down to the cgroup that a page is charged to. Children that together
    /// claim more than their parent has share it by their usage, so each container may claim the pod's whole size.
    fn wanted(&self) -> BTreeMap<PathBuf, Wanted> {
        let mut wanted = BTreeMap::<_, Wanted>::new();
        for (cgroup, &bytes) in &self.sizes {
            let added = self.original(&cgroup.join(FILE)).map_or(0, |original| (bytes - parse(&original)).max(0));
            for above in cgroup.ancestors().take_while(|above| *above != self.mount) {
                let sum = wanted.entry(above.join(FILE)).or_default();
                *sum = Wanted { least: sum.least + bytes, added: sum.added + added };
            }
            let below = cgroups::subdirectories(cgroup).map(|name| cgroup.join(name).join(FILE));
            wanted.extend(below.map(|file| (file, Wanted { least: bytes, added: 0 })));
        }
        wanted
    }

    /// What the file would hold without the guard. Whatever somebody else wrote last is that.
    fn original(&self, file: &Path) -> io::Result<String> {
        let present = read(file)?;
        Ok(self.log.original(file).filter(|_| is_marked(&present)).map_or(present, str::to_owned))
    }

    /// Says whether the file now holds more than its original.
    fn raise(&mut self, file: &Path, wanted: Wanted) -> io::Result<bool> {
        let original = self.original(file)?;
        let bytes = parse(&original).saturating_add(wanted.added).max(wanted.least);
        if bytes <= parse(&original) {
            return Ok(false);
        }
        self.log.record_latest_setting(file, &original)?;
        let value = marked(bytes).to_string();
        if read(file)? != value {
            set(file, &value)?;
        }
        Ok(true)
    }

    /// Takes back what is no longer wanted. Call it again while there is a [`Self::problem`].
    pub fn undo_due(&mut self, now_ms: i64) {
        self.log.undo_due(now_ms);
    }

    pub fn problem(&self) -> Option<String> {
        self.log.problem()
    }
}

#[derive(Clone, Copy, Default)]
struct Wanted {
    least: i64,
    /// On top of the original, which is there for other children.
    added: i64,
}

fn measure(Claimant { cgroup, is_networking }: &Claimant) -> Option<Claim> {
    let number = |name| read(&cgroup.join(name)).ok()?.parse().ok();
    let stat = read(&cgroup.join("memory.stat")).ok()?;
    let memory = MemoryFiles::UNIFIED.parse(Some(number("memory.current")?), &stat)?;
    // Code that runs is on the inactive list until reclaim first looks at it, but so is much that never runs.
    // Every page that is reserved costs another program one, so only networking has the benefit of the doubt.
    let mapped_bytes = fields(&stat, ["file_mapped"])[0].unwrap_or(0).min(memory.active_cache + memory.inactive_cache);
    Some(Claim {
        is_networking: *is_networking,
        resident_bytes: memory.resident,
        hot_cache_bytes: memory.active_cache.max(if *is_networking { mapped_bytes } else { 0 }),
        limit_bytes: number("memory.max"),
    })
}

/// The guard's values are one page over a whole MiB. So even after a crash they can be told from one that somebody
/// else has written since, which must not be lowered.
fn marked(bytes: i64) -> i64 {
    (bytes + MIB - 1) / MIB * MIB + rustix::param::page_size() as i64
}

pub(super) fn is_marked(value: &str) -> bool {
    parse(value) % MIB == rustix::param::page_size() as i64
}

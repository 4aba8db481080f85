//! Hold: braking a pod's growth while a victim stops.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::{Target, set};
use crate::model::{HOLD_SLACK_BYTES, PodId, Resource};
use crate::node::Root;
use crate::store::journal::{Change, Journal, Slot};

pub struct Holds {
    root: Root,
    journal: Journal,
    held: BTreeMap<(PodId, Resource), BTreeMap<PathBuf, Setting>>,
}

struct Setting {
    slot: Slot,
    original: String,
    /// As the kernel shows it back, which may be rounded.
    ours: String,
}

fn read(file: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(file)?.trim().to_owned())
}

impl Holds {
    pub fn new(root: Root, journal: Journal) -> Self {
        Self { root, journal, held: BTreeMap::new() }
    }

    pub fn held(&self) -> Vec<(PodId, Resource)> {
        self.held.keys().cloned().collect()
    }

    /// Also renews a hold: systemd resets cgroup files when it reloads, and a container may have restarted.
    pub fn hold(&mut self, target: &Target, resource: Resource) -> io::Result<()> {
        let settings = self.held.entry((target.pod.id.clone(), resource)).or_default();
        // Each file, with the counter that it caps and the slack above that.
        let files = match resource {
            Resource::Memory => {
                vec![(target.memory_cgroup.join("memory.high"), Some(("memory.current", HOLD_SLACK_BYTES)))]
            }
            Resource::Pids => vec![(target.pids_cgroup.join("pids.max"), Some(("pids.current", 0)))],
            Resource::Disk | Resource::Inodes => {
                target.workloads().iter().map(|it| (it.join("cgroup.freeze"), None)).collect()
            }
        };
        if files.is_empty() {
            return Err(io::Error::other("it has no container that is known to be a workload"));
        }
        for (file, counter) in files {
            let present = read(&file)?;
            let setting = match settings.entry(file.clone()) {
                Entry::Occupied(known) if known.get().ours == present => continue,
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let slot = self
                        .journal
                        .add(Change::Setting { file: self.root.on_node(&file), original: present.clone() })?;
                    new.insert(Setting { slot, original: present.clone(), ours: String::new() })
                }
            };
            let value = match counter {
                None => 1,
                Some((counter, slack)) => {
                    let usage: i64 = read(&file.with_file_name(counter))?.parse().map_err(io::Error::other)?;
                    (usage + slack).min(present.parse().unwrap_or(i64::MAX))
                }
            };
            set(&file, &value.to_string())?;
            setting.ours = read(&file)?;
        }
        Ok(())
    }

    pub fn release(&mut self, pod: &PodId, resource: Resource) {
        for (file, setting) in self.held.remove(&(pod.clone(), resource)).into_iter().flatten() {
            match super::undo::restore_setting(&file, &setting.original) {
                Ok(()) => self.journal.clear(setting.slot),
                Err(error) => tracing::warn!("cannot restore {}: {error}", file.display()),
            }
        }
    }
}

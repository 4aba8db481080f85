//! One pass over every pod's files.
//!
//! Figures are partial only if the next survey might see more without anything having been written. What every survey
//! leaves out, such as a layer that cannot be found, a remote mount or a file that the guard may not look at, is no
//! reason: growth in the rest still shows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Filesystems;
use super::held::{Held, Search};
use super::layers::Layers;
use super::local::{LocalVolumes, Scan};
use super::mounts::Device;
use super::pace::{Limits, Pace};
use super::tally::Tally;
use super::trees::{Heading, Inventory};
use super::walk::{BUFFER_BYTES, walk};
use crate::model::{DiskUsage, Filesystem, PodId, Space, Survey};
use crate::node::{Root, clock};

/// Every byte figure of a pod that no survey has sized yet. It is below any request, so nothing is done about it.
pub const UNMEASURED: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Both,
    /// Several times faster. Byte figures are those of the last survey of both, or [`UNMEASURED`].
    InodesOnly,
}

/// Keep one for the life of the guard: it remembers the layers of containers that have exited.
pub struct Surveyor {
    root: Root,
    pub(super) limits: Limits,
    hurry: Arc<AtomicBool>,
    layers: Layers,
    local: LocalVolumes,
    last: BTreeMap<PodId, DiskUsage>,
}

impl Surveyor {
    pub fn new(root: Root) -> Self {
        Self {
            root,
            limits: Limits::default(),
            hurry: Arc::default(),
            layers: Layers::default(),
            local: LocalVolumes::default(),
            last: BTreeMap::new(),
        }
    }

    /// Another thread sets this to make the survey in progress, or the next one, urgent. It is cleared after each.
    pub fn hurry(&self) -> Arc<AtomicBool> {
        self.hurry.clone()
    }

    /// `cgroups` are the pods' cgroup directories, already under the root. Unless it is urgent, it rests as it goes.
    pub fn survey(
        &mut self,
        filesystems: &Filesystems,
        cgroups: &BTreeMap<PodId, PathBuf>,
        urgent: bool,
        wanted: Wanted,
    ) -> Survey {
        let started_ms = clock::monotonic_ms();
        self.hurry.fetch_or(urgent, Ordering::Relaxed);
        let mut pace = Pace::new(self.limits, &self.hurry);
        let inventory = Inventory::take(&self.root, filesystems, cgroups);
        self.layers.refresh(&self.root, &inventory.mounts, filesystems.layers_dir(), inventory.containers());

        let mut buffer = vec![MaybeUninit::uninit(); BUFFER_BYTES];
        let scan = Scan { root: &self.root, filesystems, host_mounts: &inventory.mounts, cgroups, wanted };
        self.local.survey(&scan, &mut pace, &mut buffer);
        let mut held = Held::default();
        let mut pods = BTreeMap::new();
        for pod in self.slowest_first(&inventory) {
            // Before the walk, so that a file that is deleted in between is missed once and not counted twice.
            pace.start_open_files();
            let (root, host_mounts, layers) = (&self.root, &inventory.mounts, &self.layers);
            let mut search = Search { root, host_mounts, layers, pod: &pod, held: &mut held };
            let saw_all = cgroups.get(&pod).is_none_or(|cgroup| search.run(cgroup, wanted, &mut pace));
            pace.start_walks();
            let mut usage = self.walk_pod(&pod, filesystems, &inventory, wanted, &mut pace, &mut buffer);
            usage.partial |= !saw_all;
            pods.insert(pod, usage);
        }
        for (pod, device, space) in held.charges() {
            pods.entry(pod.clone()).and_modify(|usage| charge(usage, filesystems, Some(device), space));
        }
        for (pod, device, space) in self.local.charges() {
            let is_nodefs = Some(device) == filesystems.device(Filesystem::Node);
            pods.entry(pod.clone()).and_modify(|it| {
                *(if is_nodefs { &mut it.kept_on_nodefs } else { &mut it.kept_on_layer_device }) = space
            });
        }
        if wanted == Wanted::InodesOnly {
            pods.iter_mut().for_each(|(pod, usage)| carry_bytes_over(usage, self.last.get(pod).copied()));
        }

        self.last.clone_from(&pods);
        self.hurry.store(false, Ordering::Relaxed);
        let readings = filesystems.read();
        Survey { started_ms, finished_ms: clock::monotonic_ms(), layout: filesystems.layout(), readings, pods }
    }

    /// In this order, the figures of a pod with few files are fresh when the survey ends, whatever its neighbours hold.
    fn slowest_first(&self, inventory: &Inventory) -> Vec<PodId> {
        let pods: BTreeSet<_> = inventory.pods().chain(self.layers.pods().cloned()).collect();
        let files = |pod: &PodId| self.last.get(pod).map_or(0, |last| (last.on_nodefs + last.on_layer_device).inodes);
        let ordered: BTreeSet<_> = pods.into_iter().map(|pod| (Reverse(files(&pod)), pod)).collect();
        ordered.into_iter().map(|(_, pod)| pod).collect()
    }

    fn walk_pod(
        &self,
        pod: &str,
        filesystems: &Filesystems,
        inventory: &Inventory,
        wanted: Wanted,
        pace: &mut Pace,
        buffer: &mut [MaybeUninit<u8>],
    ) -> DiskUsage {
        let mut usage = DiskUsage::default();
        let mut tally = Tally::default();
        for tree in inventory.trees(pod, &self.layers) {
            if inventory.mounts.holding(&tree.dir).is_some_and(|mount| mount.remote) {
                continue;
            }
            let (sum, top) = walk(&self.root.join(&tree.dir), &tree.fenced, wanted, &mut tally, pace, buffer);
            usage.partial |= sum.partial;
            match tree.heading {
                Heading::Layers => usage.layers = usage.layers + sum.present,
                Heading::Volumes => usage.volumes = usage.volumes + sum.present,
                // Kubelet counts log files, but not their directory.
                Heading::Logs => {
                    usage.logs = usage.logs + sum.present + Space { bytes: -top.bytes, inodes: -top.inodes }
                }
                Heading::Uncounted => {}
            }
            charge(&mut usage, filesystems, inventory.mounts.device_of(&self.root, &tree.dir), sum.freed);
        }
        usage
    }
}

/// Space on any other device, such as a disk for logs alone, relieves none of kubelet's signals.
fn charge(usage: &mut DiskUsage, filesystems: &Filesystems, device: Option<Device>, space: Space) {
    if device == filesystems.device(Filesystem::Node) {
        usage.on_nodefs = usage.on_nodefs + space;
    } else if device == filesystems.device(Filesystem::Container) {
        usage.on_layer_device = usage.on_layer_device + space;
    }
}

fn carry_bytes_over(usage: &mut DiskUsage, mut last: Option<DiskUsage>) {
    fn figures(usage: &mut DiskUsage) -> [&mut Space; 5] {
        [&mut usage.layers, &mut usage.logs, &mut usage.volumes, &mut usage.on_nodefs, &mut usage.on_layer_device]
    }
    let bytes = last.as_mut().map_or([UNMEASURED; 5], |last| figures(last).map(|space| space.bytes));
    figures(usage).into_iter().zip(bytes).for_each(|(space, bytes)| space.bytes = bytes);
}

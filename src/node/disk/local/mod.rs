//! Growth on `hostPath` and local persistent volumes, charged to the pod that writes it.
//!
//! A walk says how much a volume grew, and the kernel's counters say who can have done it.

mod find;
mod share;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

use self::find::Volume;
use self::share::Share;
use super::mounts::{Device, Mounts};
use super::pace::Pace;
use super::tally::Tally;
use super::walk::walk;
use super::{Filesystems, Wanted};
use crate::model::{PodId, Space};
use crate::node::pseudo::{Reader, fields};
use crate::node::{Root, cgroups, clock, writes};

/// The kernel keeps about this much for a new file, and charges it to the cgroup that made the file.
const SLAB_BYTES_PER_INODE: i64 = 1_024;
/// A pod that has written less than this since its volumes were last walked has not made them grow.
const LEAST_WRITTEN: Space = Space { bytes: 1 << 20, inodes: 256 };
/// Volumes that have not grown are left alone for this many times as long as their walk took.
const REST_TIMES: i64 = 10;

#[derive(Default)]
pub struct LocalVolumes {
    /// By the container's cgroup. Mounts do not change while it runs.
    containers: BTreeMap<PathBuf, Vec<Volume>>,
    accounts: BTreeMap<(PodId, Device), Account>,
    /// The counters as of the last survey: the node's, and each pod's.
    written: Option<(Space, BTreeMap<PodId, Space>)>,
}

/// One pod's volumes on one device.
#[derive(Default)]
struct Account {
    volumes: BTreeSet<Volume>,
    /// Of bytes and of inodes.
    shares: [Share; 2],
    written_since_walk: Space,
    is_growing: bool,
    rests_until_ms: i64,
}

/// What one survey gives this part of it.
pub struct Scan<'a> {
    pub root: &'a Root,
    pub filesystems: &'a Filesystems,
    pub host_mounts: &'a Mounts,
    pub cgroups: &'a BTreeMap<PodId, PathBuf>,
    pub wanted: Wanted,
}

impl LocalVolumes {
    pub fn survey(&mut self, scan: &Scan, pace: &mut Pace, buffer: &mut [MaybeUninit<u8>]) {
        self.find(scan);
        if self.accounts.is_empty() {
            self.written = None;
            return;
        }
        self.count_writes(scan);
        for account in self.accounts.values_mut().filter(|account| account.is_worth_a_walk()) {
            pace.start_volumes(account.is_growing);
            account.walk(scan, pace, buffer);
        }
    }

    /// What each pod has added to its volumes on each device.
    pub fn charges(&self) -> impl Iterator<Item = (&PodId, Device, Space)> {
        self.accounts.iter().map(|((pod, device), account)| (pod, *device, account.charged()))
    }

    fn find(&mut self, scan: &Scan) {
        let mut known = std::mem::take(&mut self.containers);
        self.accounts.retain(|(pod, _), _| scan.cgroups.contains_key(pod));
        for (pod, cgroup) in scan.cgroups {
            for (_, container) in cgroups::containers(cgroup) {
                let found = || find::volumes(scan.root, scan.filesystems, scan.host_mounts, &container);
                let Some(volumes) = known.remove(&container).or_else(found) else { continue };
                for volume in &volumes {
                    self.accounts.entry((pod.clone(), volume.source.device)).or_default().add(volume);
                }
                self.containers.insert(container, volumes);
            }
        }
    }

    fn count_writes(&mut self, scan: &Scan) {
        let mut reader = Reader::default();
        let slab = |reader: &mut Reader, file: &Path, key| {
            reader.text_at(file).and_then(|text| fields(text, [key])[0]).unwrap_or(0)
        };
        let node_slab_bytes = slab(&mut reader, &scan.root.join("/proc/meminfo"), "SReclaimable:") << 10;
        let node = Space { bytes: writes::of_node(scan.root), inodes: node_slab_bytes / SLAB_BYTES_PER_INODE };
        let pods = scan.cgroups.iter().map(|(pod, cgroup)| {
            let inodes = slab(&mut reader, &cgroup.join("memory.stat"), "slab_reclaimable") / SLAB_BYTES_PER_INODE;
            (pod.clone(), Space { bytes: writes::of_cgroup(&mut reader, scan.root, cgroup), inodes })
        });
        let pods: BTreeMap<_, _> = pods.collect();
        let Some((node_then, pods_then)) = self.written.replace((node, pods.clone())) else { return };

        let since = |pod: &PodId| pods[pod].above(pods_then.get(pod).copied().unwrap_or_default());
        let by_host = node.above(node_then) - pods.keys().map(since).sum();
        let writers: Vec<_> = self.accounts.iter().filter(|((pod, _), _)| since(pod) != Space::default()).collect();
        let by_sharers = self.accounts.iter().map(|((pod, _), account)| {
            let sharers = writers.iter().filter(|((other, _), theirs)| other != pod && account.overlaps(theirs));
            sharers.map(|((other, _), _)| since(other)).sum()
        });
        let by_sharers: Vec<Space> = by_sharers.collect();
        for (((pod, _), account), by_sharers) in self.accounts.iter_mut().zip(by_sharers) {
            account.add_writes(since(pod), by_sharers, by_host);
        }
    }
}

impl Account {
    /// What a new volume already holds is no growth, so the sum begins again.
    fn add(&mut self, volume: &Volume) {
        if !self.volumes.contains(volume) {
            self.volumes.insert(volume.clone());
            self.shares = Default::default();
        }
    }

    fn charged(&self) -> Space {
        Space { bytes: self.shares[0].charged, inodes: self.shares[1].charged }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let meet = |a: &Volume, b: &Volume| a.source.holds(&b.source) || b.source.holds(&a.source);
        self.volumes.iter().any(|own| other.volumes.iter().any(|theirs| meet(own, theirs)))
    }

    fn add_writes(&mut self, own: Space, sharers: Space, host: Space) {
        let host = if self.volumes.iter().all(|volume| volume.is_claimed) { Space::default() } else { host };
        let parts = [(own.bytes, sharers.bytes, host.bytes), (own.inodes, sharers.inodes, host.inodes)];
        for (share, (own, sharers, host)) in self.shares.iter_mut().zip(parts) {
            (share.own, share.sharers, share.host) = (share.own + own, share.sharers + sharers, share.host + host);
        }
        self.written_since_walk = self.written_since_walk + own;
    }

    fn is_worth_a_walk(&self) -> bool {
        let least = if self.charged() == Space::default() { LEAST_WRITTEN } else { Space::default() };
        self.written_since_walk.above(least) != Space::default() && clock::monotonic_ms() >= self.rests_until_ms
    }

    /// A walk that is cut short measures nothing.
    fn walk(&mut self, scan: &Scan, pace: &mut Pace, buffer: &mut [MaybeUninit<u8>]) {
        let (began_ms, before) = (clock::monotonic_ms(), self.charged());
        let dirs = || self.volumes.iter().filter_map(|volume| volume.dir.as_deref());
        let (mut tally, mut size, mut is_whole) = (Tally::default(), Space::default(), true);
        for dir in dirs().filter(|dir| !dirs().any(|outer| outer != *dir && dir.starts_with(outer))) {
            // Pods' logs are charged to those pods already.
            let mut fenced = scan.host_mounts.below(dir);
            fenced.extend(scan.filesystems.logs_dir.strip_prefix(dir).map(Path::to_owned));
            let (sum, _) = walk(&scan.root.join(dir), &fenced, scan.wanted, &mut tally, pace, buffer);
            (size, is_whole) = (size + sum.present, is_whole && !sum.partial);
        }
        let now_ms = clock::monotonic_ms();
        if is_whole {
            self.shares[1].measure(now_ms, size.inodes);
            if scan.wanted == Wanted::Both {
                self.shares[0].measure(now_ms, size.bytes);
            }
        }
        self.is_growing = self.charged().above(before) != Space::default();
        self.written_since_walk = Space::default();
        self.rests_until_ms = now_ms + if self.is_growing { 0 } else { REST_TIMES * (now_ms - began_ms) };
    }
}

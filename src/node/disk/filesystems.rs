//! Kubelet's three filesystems: which devices they are, and how full.

use std::path::{Path, PathBuf};

use rustix::fs::StatVfs;

use super::mounts::{Device, Mounts};
use super::{canonical, runtime};
use crate::model::{DiskLayout, Filesystem, Reading, Readings, Signal};
use crate::node::{Root, clock};

/// Where kubelet and the runtime were told to keep things, as the node sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Places {
    pub kubelet_root: PathBuf,
    pub pod_logs: PathBuf,
    pub runtime_endpoint: Option<String>,
    /// Stated by the operator, so it ends the search.
    pub runtime_root: Option<PathBuf>,
}

impl Default for Places {
    fn default() -> Self {
        Self {
            kubelet_root: "/var/lib/kubelet".into(),
            pod_logs: "/var/log/pods".into(),
            runtime_endpoint: None,
            runtime_root: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filesystems {
    pub(super) pods_dir: PathBuf,
    pub(super) logs_dir: PathBuf,
    layers_dir: Option<PathBuf>,
    node: Probe,
    image: Probe,
    container: Probe,
}

/// A directory that stands for its filesystem.
#[derive(Clone, Debug, PartialEq)]
struct Probe {
    under_root: PathBuf,
    device: Option<Device>,
}

impl Filesystems {
    /// Reads files and the mount table, and perhaps the process list. Call it again when kubelet restarts.
    pub fn find(root: &Root, places: &Places) -> Self {
        let mounts = Mounts::of_host(root);
        let probe = |dir: &Path| {
            let dir = dir.ancestors().find(|dir| root.join(dir).exists()).unwrap_or(dir);
            Probe { under_root: root.join(dir), device: mounts.device_of(root, dir) }
        };
        let node = probe(&canonical(root, &places.kubelet_root));
        let storage = runtime::find(root, places, &mounts);
        Self {
            pods_dir: canonical(root, places.kubelet_root.join("pods")),
            logs_dir: canonical(root, &places.pod_logs),
            image: storage.as_ref().map_or_else(|| node.clone(), |storage| probe(&storage.images)),
            container: storage.as_ref().map_or_else(|| node.clone(), |storage| probe(&storage.layers)),
            layers_dir: storage.map(|storage| storage.layers),
            node,
        }
    }

    /// Where the runtime keeps writable layers. If that was not found, all three filesystems are taken to be nodefs.
    pub fn layers_dir(&self) -> Option<&Path> {
        self.layers_dir.as_deref()
    }

    pub fn layout(&self) -> DiskLayout {
        if !self.shares_device(Filesystem::Node, Filesystem::Container) {
            DiskLayout::SplitDisk
        } else if !self.shares_device(Filesystem::Node, Filesystem::Image) {
            DiskLayout::SplitImage
        } else {
            DiskLayout::Single
        }
    }

    pub fn shares_device(&self, a: Filesystem, b: Filesystem) -> bool {
        self.device(a) == self.device(b)
    }

    /// Bytes and inodes of all three, with one `statvfs` for each device.
    pub fn read(&self) -> Readings {
        let mut readings = Readings::new();
        let mut devices: Vec<(Option<Device>, Option<StatVfs>)> = Vec::new();
        let at_ms = clock::monotonic_ms();
        for &filesystem in Filesystem::ALL {
            let Probe { under_root, device } = self.probe(filesystem);
            let index = devices.iter().position(|(known, _)| known == device).unwrap_or_else(|| {
                devices.push((*device, rustix::fs::statvfs(under_root).ok()));
                devices.len() - 1
            });
            readings.extend(devices[index].1.iter().flat_map(|stat| signals(filesystem, stat, at_ms)));
        }
        readings
    }

    pub(super) fn device(&self, filesystem: Filesystem) -> Option<Device> {
        self.probe(filesystem).device
    }

    fn probe(&self, filesystem: Filesystem) -> &Probe {
        match filesystem {
            Filesystem::Node => &self.node,
            Filesystem::Image => &self.image,
            Filesystem::Container => &self.container,
        }
    }
}

/// Blocks reserved for root are not available. btrfs has no inode count and reports 0 of 0, which is no shortage.
pub(super) fn signals(
    filesystem: Filesystem,
    stat: &StatVfs,
    at_ms: i64,
) -> impl Iterator<Item = (Signal, Reading)> + use<> {
    let (bytes, inodes) = match filesystem {
        Filesystem::Node => (Signal::NodefsBytes, Signal::NodefsInodes),
        Filesystem::Image => (Signal::ImagefsBytes, Signal::ImagefsInodes),
        Filesystem::Container => (Signal::ContainerfsBytes, Signal::ContainerfsInodes),
    };
    let counts = [(bytes, stat.f_bavail, stat.f_blocks, stat.f_frsize), (inodes, stat.f_ffree, stat.f_files, 1)];
    counts.into_iter().filter_map(move |(signal, available, capacity, unit)| {
        let amount = |count: u64| i64::try_from(count.checked_mul(unit)?).ok();
        let capacity = amount(capacity).filter(|&capacity| capacity > 0)?;
        Some((signal, Reading { at_ms, available: amount(available)?, capacity }))
    })
}

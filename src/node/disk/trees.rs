//! Which directories are a pod's, and under which heading kubelet counts each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::containers::{self, CRI_DIR, LogLink};
use super::layers::Layers;
use super::mounts::{Mount, Mounts};
use super::{Filesystems, names_in};
use crate::model::PodId;
use crate::node::Root;

/// The kinds of volume that kubelet counts as local storage.
const LOCAL_VOLUMES: [&str; 3] = ["kubernetes.io~empty-dir", "kubernetes.io~configmap", "kubernetes.io~git-repo"];
/// What lies under these in a pod's directory is either listed by itself or outlives the pod.
const VOLUME_DIRS: [&str; 3] = ["volumes", "volume-subpaths", "volumeDevices"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heading {
    Layers,
    Logs,
    Volumes,
    /// It goes with the pod, but kubelet does not rank by it.
    Uncounted,
}

pub struct Tree {
    pub dir: PathBuf,
    pub heading: Heading,
    /// Paths under it to leave out.
    pub fenced: Vec<PathBuf>,
}

/// What is read once for a whole survey.
pub struct Inventory<'a> {
    root: &'a Root,
    filesystems: &'a Filesystems,
    pub mounts: Mounts,
    links: BTreeMap<String, Vec<LogLink>>,
    running: BTreeMap<String, BTreeSet<String>>,
    log_dirs: BTreeMap<String, PathBuf>,
}

impl<'a> Inventory<'a> {
    pub fn take(root: &'a Root, filesystems: &'a Filesystems, cgroups: &BTreeMap<PodId, PathBuf>) -> Self {
        // A container is mounted before it has a cgroup, so in this order a new one is never seen without its layer.
        let mut running: BTreeMap<_, _> =
            cgroups.iter().map(|(pod, cgroup)| (pod.to_string(), containers::running(cgroup))).collect();
        let mounts = Mounts::of_host(root);
        let mut links = BTreeMap::<_, Vec<_>>::new();
        let mounted: BTreeSet<_> = mounts.iter().filter_map(Mount::containerd_id).collect();
        for link in containers::log_links(root) {
            // Under gVisor or Kata a container has no cgroup of its own.
            if mounted.contains(link.id_prefix.as_str()) {
                running.entry(link.pod.clone()).or_default().insert(link.id_prefix.clone());
            }
            links.entry(link.pod.clone()).or_default().push(link);
        }
        let log_dirs = names_in(&root.join(&filesystems.logs_dir))
            .filter_map(|name| Some((name.to_str()?.rsplit_once('_')?.1.to_owned(), filesystems.logs_dir.join(name))))
            .collect();
        Self { root, filesystems, mounts, links, running, log_dirs }
    }

    /// The pods that kubelet has a directory for.
    pub fn pods(&self) -> impl Iterator<Item = PodId> {
        let names = names_in(&self.root.join(&self.filesystems.pods_dir));
        names.filter_map(|name| Some(name.to_str().filter(|&name| name != "lost+found")?.into()))
    }

    /// Pod and container id of every container that is known, running or not.
    pub fn containers(&self) -> impl Iterator<Item = (&str, &str)> {
        let running = self.running.iter().flat_map(|(pod, ids)| ids.iter().map(move |id| (pod.as_str(), id.as_str())));
        let linked = self.links.values().flatten().filter(|link| containers::is_id(&link.id_prefix));
        running.chain(linked.map(|link| (link.pod.as_str(), link.id_prefix.as_str())))
    }

    /// Id and name of the containers that kubelet counts: those that are running, without the sandbox.
    fn counted(&self, pod: &str) -> Vec<(&str, &str)> {
        let links = self.links.get(pod).into_iter().flatten();
        let pairs = links.flat_map(|link| self.running.get(pod).into_iter().flatten().map(move |id| (id, link)));
        let matching = pairs.filter(|(id, link)| id.starts_with(&link.id_prefix));
        matching.map(|(id, link)| (id.as_str(), link.container_name.as_str())).collect()
    }

    /// Those that a tenant cannot fill with files come first, so that the time bound does not fall on them.
    pub fn trees(&self, pod: &str, layers: &Layers) -> Vec<Tree> {
        let counted = self.counted(pod);
        let tree = |dir: PathBuf, heading| Tree { fenced: self.mounts.below(&dir), dir, heading };
        let children = |dir: PathBuf| names_in(&self.root.join(&dir)).map(move |name| dir.join(name));
        let heading_if = |counts, heading| if counts { heading } else { Heading::Uncounted };
        let mut trees = Vec::new();

        for dir in self.log_dirs.get(pod).cloned().into_iter().flat_map(children) {
            let heading = heading_if(counted.iter().any(|(_, name)| dir.ends_with(name)), Heading::Logs);
            trees.push(tree(dir, heading));
        }

        // The termination log and /etc/hosts are here, and containers can write to both.
        let pod_dir = self.filesystems.pods_dir.join(pod);
        let mut own_files = tree(pod_dir.clone(), Heading::Uncounted);
        own_files.fenced.extend(VOLUME_DIRS.map(PathBuf::from));
        trees.push(own_files);

        // An emptyDir that is a mount is in memory.
        let volumes = LOCAL_VOLUMES.iter().flat_map(|kind| children(pod_dir.join("volumes").join(kind)));
        trees.extend(volumes.filter(|dir| self.mounts.at(dir).is_none()).map(|dir| tree(dir, Heading::Volumes)));

        for (id, layer) in layers.of(pod) {
            let is_counted = counted.iter().any(|(counted, _)| counted == id);
            trees.push(tree(layer.dir.clone(), heading_if(is_counted, Heading::Layers)));
            // containerd keeps an image's `VOLUME`s beside its snapshotter.
            let image_volumes = layer.dir.ancestors().nth(4).map(|dir| dir.join(CRI_DIR).join("containers").join(id));
            trees.extend(image_volumes.map(|dir| tree(dir.join("volumes"), Heading::Uncounted)));
        }
        trees
    }
}

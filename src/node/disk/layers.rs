//! Where each container's writable layer is.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::canonical;
use super::mounts::Mounts;
use crate::model::PodId;
use crate::node::Root;

#[derive(Debug)]
pub struct Layer {
    /// As mount tables spell it.
    pub upper_dir: PathBuf,
    pub dir: PathBuf,
}

/// By pod and container id. A layer is remembered for as long as it is on disk: a container that exits loses its
/// cgroup and its mount at once, but its files only when kubelet removes it.
#[derive(Debug, Default)]
pub struct Layers(BTreeMap<PodId, BTreeMap<String, Layer>>);

impl Layers {
    pub fn refresh<'a>(
        &mut self,
        root: &Root,
        mounts: &Mounts,
        layers_dir: Option<&Path>,
        containers: impl Iterator<Item = (&'a str, &'a str)>,
    ) {
        let upper_dirs = LazyCell::new(|| {
            let mounted = mounts.iter().filter_map(|it| Some((it.containerd_id()?.to_owned(), it.upper_dir.clone()?)));
            mounted.chain(layers_dir.into_iter().flat_map(|dir| listed_by_crio(root, dir))).collect::<BTreeMap<_, _>>()
        });
        for (pod, id) in containers {
            if !self.of(pod).any(|(known, _)| known == id)
                && let Some(upper_dir) = upper_dirs.get(id)
            {
                let layer = Layer { upper_dir: upper_dir.clone(), dir: canonical(root, upper_dir) };
                self.0.entry(pod.into()).or_default().insert(id.to_owned(), layer);
            }
        }
        let is_gone = |dir: &Path| {
            mounts.holding(dir).is_none_or(|mount| !mount.remote)
                && root.join(dir).symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        self.0.retain(|_, layers| {
            layers.retain(|_, layer| !is_gone(&layer.dir));
            !layers.is_empty()
        });
    }

    pub fn pods(&self) -> impl Iterator<Item = &PodId> {
        self.0.keys()
    }

    pub fn of(&self, pod: &str) -> impl Iterator<Item = (&String, &Layer)> + use<'_> {
        self.0.get(pod).into_iter().flatten()
    }
}

/// CRI-O's mounts are named for the layer, not the container, and can be in a namespace of their own.
fn listed_by_crio(root: &Root, graph_root: &Path) -> Vec<(String, PathBuf)> {
    #[derive(Deserialize)]
    struct Container {
        id: String,
        layer: String,
    }
    let read = |list: &Path| -> Option<Vec<Container>> {
        serde_json::from_reader(BufReader::new(File::open(root.join(list)).ok()?)).ok()
    };
    let lists = [
        graph_root.join("overlay-containers/containers.json"),
        graph_root.join("overlay-containers/volatile-containers.json"),
        "/run/containers/storage/overlay-containers/volatile-containers.json".into(),
    ];
    let containers = lists.iter().filter_map(|list| read(list)).flatten();
    containers.map(|Container { id, layer }| (id, graph_root.join("overlay").join(layer).join("diff"))).collect()
}

//! Which containers there are, from kubelet's log links and the pods' cgroups.

use std::collections::BTreeSet;
use std::path::Path;

use super::mounts::Mounts;
use super::names_in;
use crate::node::{Root, cgroups};

/// The ids of workload containers, running or not. Never those of sandboxes.
pub fn workload_containers(root: &Root) -> BTreeSet<String> {
    let (whole, cut): (BTreeSet<_>, _) = log_links(root).map(|link| link.id_prefix).partition(|id| is_id(id));
    if cut.is_empty() {
        return whole;
    }
    // A long pod name must not put a container out of reach. containerd keeps a state directory for each workload
    // container, apart from those of sandboxes.
    let mounts = Mounts::of_host(root);
    let recorded = mounts.iter().filter_map(|mount| {
        let (id, state_dir) = (mount.containerd_id()?, mount.point.ancestors().nth(4)?);
        root.join(state_dir).join(CRI_DIR).join("containers").join(id).is_dir().then(|| id.to_owned())
    });
    whole.into_iter().chain(recorded).collect()
}

/// containerd's directory for Kubernetes, under both its root and its state directory.
pub const CRI_DIR: &str = "io.containerd.grpc.v1.cri";

/// `<pod>_<namespace>_<container>-<id>.log`, which leads to `<namespace>_<pod>_<uid>/<container>/<restarts>.log`.
#[derive(Debug, PartialEq)]
pub struct LogLink {
    pub pod: String,
    pub container_name: String,
    /// Kubelet cuts the link's name to 255 bytes, which can take part of the id or all of it.
    pub id_prefix: String,
}

impl LogLink {
    /// The target says where the id starts. The name alone does not, since a pod's name can imitate an id.
    fn parse(name: &str, target: &Path) -> Option<Self> {
        let mut dirs = target.iter().rev().skip(1).map(|dir| dir.to_str());
        let (container_name, pod_dir) = (dirs.next()??, dirs.next()??);
        let (namespace, rest) = pod_dir.split_once('_')?;
        let (pod_name, pod) = rest.rsplit_once('_')?;
        let (stem, before_id) = (name.strip_suffix(".log")?, format!("{pod_name}_{namespace}_{container_name}-"));
        let id_prefix = stem.strip_prefix(&before_id).or_else(|| before_id.starts_with(stem).then_some(""))?;
        Some(Self { pod: pod.into(), container_name: container_name.into(), id_prefix: id_prefix.into() })
    }
}

pub fn log_links(root: &Root) -> impl Iterator<Item = LogLink> + use<> {
    let dir = root.resolve("/var/log/containers");
    names_in(&dir).filter_map(move |name| LogLink::parse(name.to_str()?, &dir.join(&name).read_link().ok()?))
}

/// The containers that have a cgroup in this pod's, the sandbox included.
pub fn running(pod_cgroup: &Path) -> BTreeSet<String> {
    cgroups::containers(pod_cgroup).map(|(id, _)| id).filter(|id| is_id(id)).collect()
}

pub fn is_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

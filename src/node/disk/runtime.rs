//! Finds where the container runtime keeps images and writable layers, without asking it.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::mounts::Mounts;
use super::{Places, canonical, names_in};
use crate::kubelet::Flags;
use crate::model::text;
use crate::node::Root;
use crate::node::kubelet::process;

const SNAPSHOTTER: &str = "io.containerd.snapshotter.v1.overlayfs";
const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
const CRIO_SOCKET: &str = "/run/crio/crio.sock";

/// Distributions that bring their own containerd: a word in its socket's path, and its root.
const BUNDLED: [(&str, &str); 4] = [
    ("k3s", "/var/lib/rancher/k3s/agent/containerd"),
    ("k3s", "/var/lib/rancher/rke2/agent/containerd"),
    ("k0s", "/var/lib/k0s/containerd"),
    ("microk8s", "/var/snap/microk8s/common/var/lib/containerd"),
];

/// The runtime's directories. Both exist.
#[derive(Clone, Debug, PartialEq)]
pub struct Storage {
    pub images: PathBuf,
    pub layers: PathBuf,
}

/// What the operator says comes first, then what is mounted, then what the runtime was told, then the stock places.
pub fn find(root: &Root, places: &Places, mounts: &Mounts) -> Option<Storage> {
    if let Some(stated) = &places.runtime_root {
        return in_root(root, stated);
    }
    let socket = places.runtime_endpoint.as_deref().filter(|endpoint| !endpoint.is_empty()).map(socket_path);
    if socket.as_ref().is_some_and(|socket| socket.ends_with("crio.sock")) {
        return crio(root);
    }
    mounted(root, mounts)
        .or_else(|| running_containerd(root, socket.as_deref()))
        .or_else(|| (socket.is_none() && root.resolve(CRIO_SOCKET).exists()).then(|| crio(root))?)
        .or_else(|| bundled(root, socket.as_deref()))
        .or_else(|| in_root(root, &Containerd::configured(root, &[]).root))
}

fn socket_path(endpoint: &str) -> PathBuf {
    let path = Path::new(endpoint.trim_start_matches("unix://"));
    path.strip_prefix("/var/run").map_or_else(|_| path.to_owned(), |rest| Path::new("/run").join(rest))
}

fn existing(root: &Root, dir: &Path) -> Option<PathBuf> {
    Some(canonical(root, dir)).filter(|found| dir.is_absolute() && root.join(found).is_dir())
}

/// containerd reports its snapshotter's directory, which can be a mount of its own.
fn in_root(root: &Root, dir: &Path) -> Option<Storage> {
    let dir = existing(root, &dir.join(SNAPSHOTTER)).or_else(|| existing(root, dir))?;
    Some(Storage { images: dir.clone(), layers: dir })
}

/// A container's upper directory is `<snapshotter>/snapshots/<number>/fs`.
fn mounted(root: &Root, mounts: &Mounts) -> Option<Storage> {
    let mut of_containers = mounts.iter().filter(|mount| mount.containerd_id().is_some());
    of_containers.find_map(|mount| {
        let snapshots = mount.upper_dir.as_ref()?.ancestors().nth(2).filter(|dir| dir.ends_with("snapshots"))?;
        in_root(root, snapshots.parent()?)
    })
}

fn bundled(root: &Root, socket: Option<&Path>) -> Option<Storage> {
    let fits = |word: &str| socket.is_none_or(|socket| socket.to_string_lossy().contains(word));
    BUNDLED.iter().filter(|(word, _)| fits(word)).find_map(|(_, dir)| in_root(root, Path::new(dir)))
}

/// A node can run several, as k3s does beside Docker. Kubelet's socket tells them apart.
fn running_containerd(root: &Root, socket: Option<&Path>) -> Option<Storage> {
    let running = process::pids(root)
        .filter(|&pid| process::read(root, pid, "comm").is_some_and(|name| name.trim_end() == "containerd"))
        // A pod can give a process any name and flags.
        .filter(|&pid| process::read(root, pid, "cgroup").is_some_and(|cgroups| !process::is_in_pod(root, &cgroups)))
        .map(|pid| process::words(root, pid))
        .filter(|words| !words.is_empty())
        .map(|words| Containerd::configured(root, &words));
    let chosen = running
        .filter(|containerd| socket.is_none_or(|socket| socket == containerd.socket))
        .min_by_key(|containerd| !BUNDLED.iter().any(|(word, _)| containerd.socket.to_string_lossy().contains(word)))?;
    in_root(root, &chosen.root)
}

struct Containerd {
    root: PathBuf,
    socket: PathBuf,
}

impl Containerd {
    fn configured(root: &Root, words: &[String]) -> Self {
        let flags = Flags::new(words.iter().map(|word| long_form(word)), "containerd's command line");
        let file = flags.get("config").unwrap_or("/etc/containerd/config.toml");
        let config = Settings::read(root, Path::new(file)).unwrap_or_default();
        let dir = flags.get("root").or(set(&config.root)).unwrap_or("/var/lib/containerd");
        let address = flags.get("address").or(set(&config.grpc.address)).unwrap_or(CONTAINERD_SOCKET);
        Self { root: dir.into(), socket: socket_path(address) }
    }
}

/// Unlike kubelet, containerd takes one dash or two before any name.
fn long_form(word: &str) -> String {
    let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')) else { return word.to_owned() };
    match flag.split_at(flag.find('=').unwrap_or(flag.len())) {
        ("c", value) => format!("--config{value}"),
        ("a", value) => format!("--address{value}"),
        _ => format!("--{flag}"),
    }
}

/// CRI-O's own settings and their drop-ins override those of the storage library.
fn crio(root: &Root) -> Option<Storage> {
    let read = |file: &str| Settings::read(root, Path::new(file));
    let library = read("/etc/containers/storage.conf").or_else(|| read("/usr/share/containers/storage.conf"));
    let drop_in_dir = Path::new("/etc/crio/crio.conf.d");
    let drop_ins: std::collections::BTreeSet<_> = names_in(&root.resolve(drop_in_dir)).collect();
    let drop_ins = drop_ins.iter().filter_map(|name| Settings::read(root, &drop_in_dir.join(name)));
    let own = read("/etc/crio/crio.conf").into_iter().chain(drop_ins).map(|settings| settings.crio);
    let stores: Vec<Store> = library.map(|settings| settings.storage).into_iter().chain(own).collect();

    let graph_root = stores.iter().rev().find_map(|store| set(&store.graphroot));
    let layers = existing(root, Path::new(graph_root.unwrap_or("/var/lib/containers/storage")))?;
    let image_store = stores.iter().rev().find_map(|store| set(&store.imagestore));
    let images = image_store.and_then(|dir| existing(root, Path::new(dir))).unwrap_or_else(|| layers.clone());
    Some(Storage { images, layers })
}

/// Both runtimes write an unset value as an empty string.
fn set(value: &str) -> Option<&str> {
    Some(value).filter(|value| !value.is_empty())
}

/// The keys that matter here in containerd's, CRI-O's and the storage library's TOML files.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    root: String,
    grpc: Grpc,
    storage: Store,
    crio: Store,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Grpc {
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Store {
    #[serde(alias = "root")]
    graphroot: String,
    imagestore: String,
}

impl Settings {
    /// Most of these files are optional. One that is there but unusable is reported.
    fn read(root: &Root, file: &Path) -> Option<Self> {
        let path = Some(root.resolve(file)).filter(|path| path.is_file())?;
        let parsed = crate::config::yaml::read(&path).and_then(|text| Ok(toml::from_str(&text)?));
        let complain = |error: &anyhow::Error| {
            let message = text::printable(&format!("ignoring {}: {error:#}", file.display()));
            tracing::warn!("{message}; if it moves the runtime's storage, set kubelet.runtimeRoot");
        };
        parsed.inspect_err(complain).ok()
    }
}

//! Finds where the container runtime keeps images and writable layers, without asking it.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::mounts::Mounts;
use super::{Places, canonical, names_in};
use crate::model::text;
use crate::node::Root;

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
    let read = |process: &Path, file| std::fs::read(process.join(file)).map(|bytes| text::decode(&bytes).into_owned());
    let proc = root.join("/proc");
    let running = names_in(&proc)
        .map(|pid| proc.join(pid))
        .filter(|process| read(process, "comm").is_ok_and(|name| name.trim_end() == "containerd"))
        // A pod can give a process any name and flags.
        .filter(|process| read(process, "cgroup").is_ok_and(|cgroup| !cgroup.contains("kubepods")))
        .filter_map(|process| read(&process, "cmdline").ok())
        .map(|command| Containerd::configured(root, &command.split('\0').collect::<Vec<_>>()));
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
    fn configured(root: &Root, arguments: &[&str]) -> Self {
        let file = flag(arguments, &["config", "c"]).unwrap_or("/etc/containerd/config.toml");
        let config = Settings::read(root, Path::new(file)).unwrap_or_default();
        let dir = flag(arguments, &["root"]).or(set(&config.root)).unwrap_or("/var/lib/containerd");
        let address = flag(arguments, &["address", "a"]).or(set(&config.grpc.address)).unwrap_or(CONTAINERD_SOCKET);
        Self { root: dir.into(), socket: socket_path(address) }
    }
}

/// Go programs take one dash or two, and `=` or a space. The last one wins.
fn flag<'a>(arguments: &[&'a str], names: &[&str]) -> Option<&'a str> {
    arguments.iter().enumerate().rev().find_map(|(index, argument)| {
        let argument = argument.strip_prefix('-')?.trim_start_matches('-');
        let next = arguments.get(index + 1).copied();
        let (name, value) = argument.split_once('=').map_or((argument, next), |(name, value)| (name, Some(value)));
        value.filter(|_| names.contains(&name))
    })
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

//! Finds the node's kubelet and reads its settings, from `/proc` and files alone.

mod files;
mod k3s;
mod microk8s;
mod mounts;
pub(super) mod process;
mod saved;
mod saved_flags;
mod service;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use self::files::Files;
pub use self::process::Process;
use self::process::Program;
pub use self::saved::Saved;
use super::Root;
use crate::config;
use crate::kubelet::{Flags, Inputs, Settings};

/// Kubelet's settings, and what they were read from.
#[derive(Clone, Debug)]
pub struct Found {
    pub settings: Settings,
    /// For people only: nothing is decided by it.
    pub distribution: &'static str,
    /// Absent when the settings were stated and no kubelet is in sight.
    pub process: Option<Process>,
    /// A file, and when it last changed, whose next change also means new settings.
    watched: Option<(PathBuf, Option<SystemTime>)>,
}

impl Found {
    /// False once that kubelet has gone or been replaced. Costs one small read and at most one `stat`.
    pub fn is_current(&self, root: &Root) -> bool {
        self.process.as_ref().is_none_or(|process| process.is_running(root))
            && self.watched.as_ref().is_none_or(|(path, modified)| files::modified(path) == *modified)
    }
}

/// How a kubelet was started.
#[derive(Default)]
struct Launch {
    flags: Flags,
    notes: Vec<String>,
    /// A file that is written just before an embedded kubelet starts, which can be long after its process did.
    written_last: Option<PathBuf>,
}

/// The settings of the running kubelet, or those that follow from the flags in the guard's config.
pub fn discover(root: &Root, stated: &config::Kubelet) -> Result<Found> {
    let (process, launch) = match &stated.flags {
        Some(words) => {
            let flags = Flags::new(words.iter().flat_map(|item| stated_words(item)), "kubelet.flags");
            (process::candidates(root).into_iter().next(), Launch { flags, ..Launch::default() })
        }
        None => running(root)?,
    };
    let files = Files::new(root, process.as_ref());
    let mut settings = read(&files, &launch.flags).context(
        "kubelet's settings are unknown until they can be read, or are stated as `kubelet.flags` in the guard's config",
    )?;
    settings.notes.extend(launch.notes);
    let watched = match &process {
        Some(_) => launch.written_last,
        None => launch.flags.get("config").map(|path| root.resolve(path)),
    };
    let watched = watched.map(|path| (path.clone(), files::modified(&path)));
    Ok(Found { settings, distribution: distribution(&launch.flags), process, watched })
}

/// People also put `--config /path`, or a whole pasted command line, in one item.
fn stated_words(item: &str) -> Vec<String> {
    let is_several = item.contains(" --") || item.split('=').next().is_some_and(|name| name.contains(' '));
    is_several.then(|| crate::kubelet::words(item).ok()).flatten().unwrap_or_else(|| vec![item.to_owned()])
}

fn running(root: &Root) -> Result<(Option<Process>, Launch)> {
    for process in process::candidates(root) {
        let launch = match process.program {
            Program::Kubelet => {
                Some(Launch { flags: Flags::new(process.words.clone(), "kubelet's command line"), ..Launch::default() })
            }
            Program::K3s => k3s::launch(root, &process)?,
            Program::Kubelite => microk8s::launch(root, &process)?,
        };
        if let Some(launch) = launch {
            return Ok((Some(process), launch));
        }
    }
    bail!(
        "no running kubelet was found in {}, so its thresholds are unknown: \
         if this is a node, state kubelet's command line as `kubelet.flags` in the guard's config",
        root.join("/proc").display()
    )
}

fn read(files: &Files, flags: &Flags) -> Result<Settings> {
    let config = flags.get("config").map(|path| files.document(path.as_ref())).transpose()?;
    let drop_ins = flags.get("config-dir").map(|path| files.drop_ins(path.as_ref())).transpose()?;
    let mut settings = Settings::merge(&Inputs { config, drop_ins, flags: flags.clone() })?;
    for path in [&mut settings.root_dir, &mut settings.pod_logs_dir].into_iter().chain(&mut settings.kubeconfig) {
        *path = files.on_node(path);
    }
    settings.notes.extend(files.edited().iter().map(|name| {
        format!("{name} changed after kubelet started, and kubelet keeps the earlier settings until it restarts")
    }));
    Ok(settings)
}

/// By the first text that occurs in kubelet's flags.
fn distribution(flags: &Flags) -> &'static str {
    const MARKS: [(&str, &str); 16] = [
        ("/rke2/", "RKE2"),
        ("/agent/kubelet.kubeconfig", "k3s"),
        ("/microk8s/", "MicroK8s"),
        ("/k0s/", "k0s"),
        ("kubecfg-kube-node", "RKE"),
        ("/etc/kubernetes/kubelet.yaml", "Talos"),
        ("openshift", "OpenShift"),
        ("/home/kubernetes/", "GKE"),
        ("kubernetes.azure.com", "AKS"),
        ("/etc/kubernetes/kubelet/config.json", "EKS"),
        ("/etc/kubernetes/kubelet/kubelet-config.json", "EKS"),
        ("/etc/kubernetes/kubelet/config", "Bottlerocket"),
        ("/var/lib/kubelet/kubelet.conf", "kops"),
        ("kind://", "kind"),
        ("/var/lib/minikube/", "minikube"),
        ("/var/lib/kubelet/config.yaml", "kubeadm"),
    ];
    MARKS.iter().find(|(mark, _)| flags.mentions(mark)).map_or("other", |(_, name)| name)
}

/// The name that kubelet registers: its override or the host's name, in lower case.
pub fn node_name(root: &Root, settings: Option<&Settings>) -> String {
    let read = |path: PathBuf| {
        let text = std::fs::read_to_string(path).ok()?;
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned)
    };
    // The kernel answers with the reader's own host name, which in a pod can be the pod's.
    let in_pod = root.join("/") != Path::new("/");
    let configured = || read(root.resolve("/etc/hostname")).filter(|name| in_pod && !name.starts_with("localhost"));
    let name = settings.and_then(|settings| settings.hostname_override.clone());
    let name = name.or_else(configured).or_else(|| read(root.join("/proc/sys/kernel/hostname")));
    name.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned()).trim().to_lowercase()
}

#[cfg(test)]
mod tests;

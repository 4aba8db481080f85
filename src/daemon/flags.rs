//! The settings in force: flags over the config file, and kubelet's where both are silent.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::cluster::{Cluster, Target};
use crate::config::{self, Config};
use crate::kubelet::Settings;
use crate::model::Mode;
use crate::node::Root;
use crate::node::disk::Places;

/// What the command line says. It wins over the config file.
#[derive(Clone, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub mode: Option<Mode>,
    pub listen: Option<SocketAddr>,
    pub node: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub api_server: Option<String>,
}

impl Flags {
    pub fn load_config(&self) -> anyhow::Result<Config> {
        Ok(self.over(config::load(self.config.as_deref())?))
    }

    pub fn over(&self, file: Config) -> Config {
        Config {
            mode: self.mode.unwrap_or(file.mode),
            listen: self.listen.unwrap_or(file.listen),
            node: self.node.clone().or(file.node),
            kubeconfig: self.kubeconfig.clone().or(file.kubeconfig),
            api_server: self.api_server.clone().or(file.api_server),
            ..file
        }
    }
}

/// The stated kubeconfig; or else what the environment offers; or else the running kubelet's own.
pub fn connect(config: &Config, kubelet: Option<&Settings>) -> anyhow::Result<Cluster> {
    let offered = ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"]
        .iter()
        .any(|name| std::env::var_os(name).is_some_and(|it| !it.is_empty()));
    let kubelets = kubelet.and_then(|settings| settings.kubeconfig.clone()).filter(|_| !offered);
    Cluster::connect(&Target {
        kubeconfig: config.kubeconfig.clone().or(kubelets),
        context: None,
        api_server: config.api_server.clone(),
    })
}

pub fn is_in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

pub fn node_name(config: &Config, root: &Root, kubelet: Option<&Settings>) -> String {
    config.node.clone().unwrap_or_else(|| crate::node::kubelet::node_name(root, kubelet))
}

pub fn places(config: &Config, kubelet: &Settings) -> Places {
    Places {
        kubelet_root: kubelet.root_dir.clone(),
        pod_logs: kubelet.pod_logs_dir.clone(),
        runtime_endpoint: kubelet.runtime_endpoint.clone(),
        runtime_root: config.kubelet.runtime_root.clone(),
    }
}

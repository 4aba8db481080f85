//! Finding the API server and the credentials for it, as kubectl does.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use http::HeaderValue;
use kube::config::{Config, Kubeconfig, KubeconfigError};

use super::plugin::Plugin;
use crate::node::Stamp;

const MAX_KUBECONFIG_MIB: u64 = 16;

/// Which cluster to talk to. With nothing set: `KUBECONFIG`, `~/.kube/config`, then the pod's service account.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Replaces the address in the kubeconfig or the pod's environment.
    pub api_server: Option<String>,
}

/// A client's settings, and the state of the files that they came from.
pub(super) struct Settings {
    pub config: Config,
    pub plugin: Option<Plugin>,
    files: Vec<(PathBuf, Stamp)>,
}

fn stamped(path: impl Into<PathBuf>) -> (PathBuf, Stamp) {
    let path = path.into();
    let stamp = Stamp::of(&path);
    (path, stamp)
}

impl Settings {
    pub fn changed(&self) -> bool {
        self.files.iter().any(|(path, then)| Stamp::of(path) != *then)
    }
}

impl Target {
    pub(super) fn load(&self) -> anyhow::Result<Settings> {
        let paths = self.kubeconfigs();
        let mut files: Vec<_> = paths.iter().map(stamped).collect();
        let mut config = if !paths.is_empty() {
            let mut kubeconfig = Kubeconfig::default();
            for path in &paths {
                kubeconfig = merge(kubeconfig, path).with_context(|| format!("kubeconfig {}", path.display()))?;
            }
            files.extend(kubeconfig.clusters.iter().filter_map(|named| {
                named.cluster.as_ref().and_then(|cluster| cluster.certificate_authority.as_ref()).map(stamped)
            }));
            let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
            self.choose_context(kubeconfig).with_context(|| format!("kubeconfig {}", names.join(":")))?
        } else if self.context.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            Config::incluster().map_err(|error| anyhow!("cannot use the pod's service account: {error}"))?
        } else {
            bail!("found no kubeconfig and no service account; pass --kubeconfig or point KUBECONFIG at a file");
        };

        let user = &mut config.auth_info;
        files.extend([&user.client_certificate, &user.client_key, &user.token_file].into_iter().flatten().map(stamped));
        // kube would notice a new token only after a minute, and would send the file's final newline.
        if let Some(path) = user.token_file.take() {
            let token = std::fs::read_to_string(&path).with_context(|| format!("cannot read the token in {path}"))?;
            ensure!(!token.trim().is_empty(), "the token file {path} is empty");
            user.token = Some(token.trim().into());
        }
        if let Some(address) = &self.api_server {
            config.cluster_url = server_url(address)?;
        }
        // A budget's refusal is a 429, which kube would retry for minutes.
        config.default_retry = false;
        let agent = HeaderValue::from_static(concat!("evictguard/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
        Ok(Settings { plugin: Plugin::take_from(&mut config.auth_info), config, files })
    }

    /// A file that was named must exist. Those in `KUBECONFIG` need not.
    fn kubeconfigs(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.kubeconfig {
            return vec![path.clone()];
        }
        let mut paths: Vec<_> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => std::env::split_paths(&list).collect(),
            None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        paths.retain(|path| path.exists());
        paths
    }

    fn choose_context(&self, mut kubeconfig: Kubeconfig) -> anyhow::Result<Config> {
        let known: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
        ensure!(!known.is_empty(), "it has no contexts");
        let chosen = self.context.clone().or(kubeconfig.current_context.take()).unwrap_or_default();
        ensure!(!chosen.is_empty(), "no current context is set; pass --context with one of {}", known.join(", "));
        ensure!(known.contains(&chosen.as_str()), "no context is named {chosen}; it has {}", known.join(", "));
        kubeconfig.current_context = Some(chosen);
        let mut config = Config::try_from(kubeconfig).map_err(plain)?;
        config.cluster_url = server_url(&config.cluster_url.to_string())?;
        Ok(config)
    }
}

fn merge(earlier: Kubeconfig, path: &Path) -> anyhow::Result<Kubeconfig> {
    let file = path.metadata()?;
    ensure!(!file.file_type().is_char_device(), "it is a device, not a file");
    ensure!(file.len() <= MAX_KUBECONFIG_MIB << 20, "it is larger than {MAX_KUBECONFIG_MIB} MiB");
    let mut next = Kubeconfig::read_from(path).map_err(plain)?;
    // kubectl writes an empty string for none, and lets a later file fill it.
    next.current_context.take_if(|name| name.is_empty());
    earlier.merge(next).map_err(plain)
}

/// kube's errors repeat their sources, and a syntax error quotes the lines around it, which may hold a key.
fn plain(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::Parse(error) => anyhow!("{}", error.without_snippet()),
        KubeconfigError::ReadConfig(error, _) => error.into(),
        other => anyhow!("{other}"),
    }
}

fn server_url(address: &str) -> anyhow::Result<http::Uri> {
    let scheme = if address.contains("://") { "" } else { "https://" };
    let url = format!("{scheme}{address}").parse::<http::Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|h| !h.is_empty()))
        .with_context(|| format!("{address:?} is not an API server's address, such as https://HOST:6443"))
}

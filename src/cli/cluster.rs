//! What the commands that talk to a cluster share.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::SignedDuration;

use crate::cluster::{self, Cluster, Target};
use crate::config::{self, Protect};
use crate::model::text::printable;

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The guard's config file, for its `protect` settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub target: TargetArgs,
}

#[derive(clap::Args)]
pub struct TargetArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl ClusterArgs {
    pub fn protect(&self) -> anyhow::Result<Protect> {
        Ok(config::load(self.config.as_deref())?.protect)
    }
}

impl TargetArgs {
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub fn connect(&self) -> anyhow::Result<Cluster> {
        Cluster::connect(&Target {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            api_server: None,
        })
    }

    /// Runs `work` on this thread, with a client for the chosen cluster.
    pub fn run<T>(&self, work: impl AsyncFnOnce(&Cluster) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let cluster = self.connect()?;
        cluster::block_on(async {
            cluster.sign_in().await?;
            work(&cluster).await
        })
    }
}

/// Checks the name of a node or namespace, which becomes part of a request's path.
pub fn object_name(name: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.starts_with(plain) && name.chars().all(|c| plain(c) || matches!(c, '-' | '.')) {
        Ok(name.to_owned())
    } else {
        Err("a name has only lower-case letters, digits, '-' and '.'")
    }
}

/// A length of time as kubectl takes it: `90s`, `1h30m` or `0`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = if text == "0" { Ok(SignedDuration::ZERO) } else { text.parse() };
    signed.ok().and_then(|signed| signed.try_into().ok()).ok_or("expected a time with its unit, such as 90s or 5m")
}

/// Prints lines with the time so far, except one that repeats the last. They go to standard error, so that standard
/// output holds the result alone, and work goes on if nobody reads them.
pub fn progress() -> impl FnMut(String) {
    let (began, mut last) = (Instant::now(), String::new());
    move |line| {
        if line != last {
            let _ = writeln!(std::io::stderr(), "[{:>3}s] {}", began.elapsed().as_secs(), printable(&line));
            last = line;
        }
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

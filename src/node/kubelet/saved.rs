//! Settings from copies of a kubelet's files, which need not come from this machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::files::Files;
use super::{k3s, microk8s};
use crate::config::yaml;
use crate::kubelet::{Document, Flags, Inputs, Settings};
use crate::node::Root;

const THRESHOLD_FLAGS: [&str; 2] = ["eviction-hard", "eviction-soft"];

/// `config` and `config_dir` stand in for whatever the flags name.
pub struct Saved {
    pub config: Option<PathBuf>,
    pub config_dir: Option<PathBuf>,
    pub flags: Option<PathBuf>,
}

impl Saved {
    /// A file that the flags name and that has no stand-in is looked for under `root`.
    pub fn read(&self, root: &Root) -> Result<Settings> {
        let read_config = |path: &PathBuf| Document::parse(&yaml::read(path)?, &path.display().to_string());
        let mut config = self.config.as_ref().map(read_config).transpose()?;
        let mut notes = Vec::new();
        let flags = match &self.flags {
            Some(path) => read_flags(root, path, &mut notes)?,
            None => config.as_ref().map(|config| config.kubeadm_flags.clone()).unwrap_or_default(),
        };
        let files = Files::new(root, None);
        let mut is_here = |path: &str, option: &str| {
            if root.resolve(path).try_exists().unwrap_or(true) {
                return Ok(true);
            }
            let missing = format!("the flags name {path}, which is not on this machine");
            let says_something = self.config.is_some()
                || self.config_dir.is_some()
                || THRESHOLD_FLAGS.iter().any(|flag| flags.all(flag).next().is_some());
            ensure!(says_something, "{missing}, and set no threshold themselves: give a copy with {option}");
            notes.push(format!("{missing}; it is taken to set nothing, unless you give a copy with {option}"));
            Ok(false)
        };

        if let (None, Some(path)) = (&config, flags.get("config")) {
            let here = is_here(path, "--kubelet-config")?;
            config = Some(if here { files.document(path.as_ref())? } else { Document::empty(path) });
        }
        let drop_ins = match (&self.config_dir, flags.get("config-dir")) {
            (Some(path), _) => Some(Files::new(&Root::new("/"), None).drop_ins(&std::path::absolute(path)?)?),
            (None, Some(path)) if is_here(path, "--kubelet-config-dir")? => Some(files.drop_ins(path.as_ref())?),
            (None, _) => None,
        };
        let mut settings = Settings::merge(&Inputs { config, drop_ins, flags })?;
        settings.notes.append(&mut notes);
        Ok(settings)
    }
}

fn read_flags(root: &Root, path: &Path, notes: &mut Vec<String>) -> Result<Flags> {
    let (text, name) = (yaml::read(path)?, path.display().to_string());
    if text.trim_start().starts_with('{') || text.lines().any(|line| line.starts_with("kind:")) {
        Document::parse(&text, &name)?;
        bail!("{name} is a config file: give it to --kubelet-config");
    }
    ensure!(
        !text.contains("FLAG: --"),
        "{name} is kubelet's log, which lists every flag whether it was given or not: save its command line instead"
    );
    let mut flags = microk8s::flags(&text, &name)?;
    // An environment file may well set none.
    ensure!(
        !flags.is_empty() || flags.mentions("KUBELET_"),
        "{name} holds no flags: give kubelet's command line, or a file with one flag on each line"
    );
    if flags.all("kubelet-arg").next().is_some() {
        let launch = k3s::rebuild(root, flags, &BTreeMap::new())?;
        flags = launch.with_context(|| format!("{name} starts k3s without a kubelet"))?.flags;
        if flags.get("config-dir").is_none() {
            notes.push("k3s's own settings are taken to be flags that beat any file, as before k3s 1.32".to_owned());
        }
    }
    for flag in THRESHOLD_FLAGS {
        let is_missed = flags.all(flag).next().is_none() && flags.mentions(&format!("{flag}="));
        ensure!(!is_missed, "{name} has {flag}, but not as a flag: write --{flag}=, with a plain space before it");
    }
    if flags.mentions("EnvironmentFile=") {
        notes.push("the unit's EnvironmentFile was not read; the running command line has its flags too".to_owned());
    }
    Ok(flags)
}

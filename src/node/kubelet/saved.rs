//! Settings from copies of a kubelet's files, which need not come from this machine.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::files::Files;
use super::saved_flags::{self, SAVE_COMMAND_LINE, SavedFlags};
use crate::config::yaml;
use crate::kubelet::{Document, Inputs, Settings};
use crate::node::Root;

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
        let SavedFlags { flags, are_whole, mut notes } = match &self.flags {
            Some(path) => saved_flags::read(root, path)?,
            None => {
                let flags = config.as_ref().map(|config| config.kubeadm_flags.clone()).unwrap_or_default();
                SavedFlags { flags, are_whole: true, notes: Vec::new() }
            }
        };
        // That flag replaces whatever a file has, so the hard thresholds are known without one.
        let says_something =
            config.is_some() || self.config_dir.is_some() || flags.all("eviction-hard").next().is_some();
        if !are_whole && config.is_none() && flags.get("config").is_none() {
            ensure!(
                says_something,
                "these are only some of kubelet's flags, and its hard thresholds are not among them: \
                 give its config file, often /var/lib/kubelet/config.yaml, with --kubelet-config; or {SAVE_COMMAND_LINE}"
            );
            notes.push("if kubelet has a config file too, give it with --kubelet-config for the other settings".into());
        }
        let files = Files::new(root, None);
        let mut is_here = |path: &str, option: &str| {
            if root.resolve(path).try_exists().unwrap_or(true) {
                return Ok(true);
            }
            let missing = format!("the flags name {path}, which is not on this machine");
            ensure!(says_something, "{missing}, and set no hard threshold themselves: give a copy with {option}");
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

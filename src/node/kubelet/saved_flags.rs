//! Kubelet's flags from a file that somebody saved. Where the file is not the whole truth, it says so.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{k3s, microk8s, service};
use crate::config::yaml;
use crate::kubelet::{self, Document, Flags};
use crate::node::Root;

const THRESHOLD_FLAGS: [&str; 2] = ["eviction-hard", "eviction-soft"];
pub const SAVE_COMMAND_LINE: &str =
    "save the running kubelet's flags with: cat /proc/$(pidof -s kubelet)/cmdline >FILE";

pub struct SavedFlags {
    pub flags: Flags,
    /// They are all of kubelet's flags, so what they do not name is not set.
    pub are_whole: bool,
    pub notes: Vec<String>,
}

pub fn read(root: &Root, path: &Path) -> Result<SavedFlags> {
    let (text, name) = (yaml::read(path)?, path.display().to_string());
    let has_key = |key: &str| text.lines().any(|line| line.trim_start_matches(['"', '\'']).starts_with(key));
    if has_key("kubelet-arg") && !has_key("kubelet-arg=") {
        let flags = k3s::add_config(Flags::default(), &text, &name)?;
        return embedded(root, flags, k3s::NO_CONFIG, &name);
    }
    if text.trim_start().starts_with('{') || has_key("kind:") {
        Document::parse(&text, &name)?;
        bail!("{name} is a config file: give it to --kubelet-config");
    }
    ensure!(
        !text.contains("FLAG: --"),
        "{name} is kubelet's log, which lists every flag whether it was given or not: {SAVE_COMMAND_LINE}"
    );
    let unit = service::from_unit(root, &text);
    let words = match &unit {
        Some(unit) => kubelet::unwrap_words(unit.words.clone()),
        None => microk8s::words(&text, &name)?,
    };
    let unknown: Vec<_> = placeholders(&words, unit.is_some()).collect();
    // What a script assigns to a variable is among its words already, unless it is computed.
    let is_assigned = |word: &str| {
        let variable = word.trim_start_matches(['$', '{']).split(['}', ':']).next().unwrap_or_default();
        unit.is_none() && text.split_whitespace().any(|it| it.split_once('=').is_some_and(|(name, _)| name == variable))
    };
    if let Some(word) = unknown.iter().find(|word| !is_assigned(word)) {
        bail!("{name} takes flags from {word}, whose value it does not have; {SAVE_COMMAND_LINE}");
    }

    let (flags, program) = (Flags::new(words.clone(), &name), program(&words));
    match program {
        Some("rke2") => return embedded(root, flags, "/etc/rancher/rke2/config.yaml", &name),
        _ if program == Some("k3s") || flags.all("kubelet-arg").next().is_some() => {
            return embedded(root, flags, k3s::CONFIG, &name);
        }
        _ => {}
    }
    // An environment file may well set none.
    ensure!(
        !flags.is_empty() || flags.mentions("KUBELET_"),
        "{name} holds no flags: give kubelet's command line, or a file with one flag on each line"
    );
    for flag in THRESHOLD_FLAGS {
        let uses = flags.all(flag).count();
        let is_missed = uses == 0 && flags.mentions(&format!("{flag}="));
        ensure!(!is_missed, "{name} has {flag}, but not as a flag: write --{flag}=, with a plain space before it");
        let has_branches = words.iter().any(|word| matches!(word.as_str(), "fi" | "esac"));
        ensure!(uses == 0 || !has_branches, "{name} is a script that may or may not use --{flag}; {SAVE_COMMAND_LINE}");
    }
    let unread = unit.iter().flat_map(|unit| &unit.unread_files);
    let notes = unread.map(|file| format!("the unit's EnvironmentFile {file} is not on this machine")).collect();
    Ok(SavedFlags { flags, are_whole: program == Some("kubelet") && unknown.is_empty(), notes })
}

/// What k3s or RKE2 would give kubelet.
fn embedded(root: &Root, own: Flags, config: &str, name: &str) -> Result<SavedFlags> {
    let config = k3s::config_named_in(&own).unwrap_or(config.into());
    let environment = BTreeMap::from([(k3s::CONFIG_VARIABLE.into(), config.clone())]);
    let flags = k3s::rebuild(root, own, &environment)?.with_context(|| format!("{name} starts no kubelet"))?.flags;
    let is_users = flags.all("eviction-hard").any(|it| it.origin != k3s::BUILT_IN);
    ensure!(
        is_users || flags.get("config").is_none(),
        "{name} gives kubelet a config file, whose thresholds count only from release 1.32; give --kubelet-config what \
         this prints: kubectl get --raw /api/v1/nodes/NODE/proxy/configz"
    );
    let mut notes = Vec::new();
    if config == k3s::NO_CONFIG {
        notes.push("the service's command line is taken to have no --kubelet-arg".into());
    } else if !root.resolve(&config).exists() {
        notes.push(format!("{config} is not on this machine; if it has a kubelet-arg, give it to --kubelet-flags"));
    }
    if flags.get("config-dir").is_none() {
        notes.push("the distribution's own settings are taken to be flags that beat any file, as before 1.32".into());
    }
    Ok(SavedFlags { flags, are_whole: true, notes })
}

/// The program that these words start, if it is or holds kubelet.
fn program(words: &[String]) -> Option<&str> {
    words.windows(2).enumerate().find_map(|(place, pair)| match (pair[0].rsplit('/').next()?, pair[1].as_str()) {
        (program @ ("k3s" | "rke2"), "server" | "agent") => Some(program),
        ("kubelet", next) if next.starts_with('-') && (place == 0 || pair[0].ends_with("bin/kubelet")) => {
            Some("kubelet")
        }
        _ => None,
    })
}

/// The variables, commands and template fields that stand where a flag could.
fn placeholders(words: &[String], is_one_command: bool) -> impl Iterator<Item = &str> {
    words.windows(2).filter_map(move |pair| {
        let (before, word) = (&pair[0], pair[1].as_str());
        let is_flag = before.starts_with("--");
        let is_value = is_flag && !before.contains('=') && word.starts_with("${") && !before.ends_with("args");
        let is_among_flags = is_one_command || is_flag || before.ends_with("kubelet") || before.starts_with('$');
        (word.starts_with(['$', '`', '{']) && is_among_flags && !is_value).then_some(word)
    })
}

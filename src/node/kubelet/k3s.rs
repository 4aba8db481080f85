//! k3s runs kubelet inside its own process, so kubelet's flags are rebuilt from what k3s was given.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::service::{self, Service};
use super::{Launch, Process, files, process};
use crate::config::yaml;
use crate::kubelet::Flags;
use crate::node::Root;

pub const BUILT_IN: &str = "k3s's own settings";
pub const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
pub const CONFIG_VARIABLE: &str = "K3S_CONFIG_FILE";
/// In place of a config file's path, for none.
pub const NO_CONFIG: &str = "-";

/// Absent for a server that runs no kubelet.
pub fn launch(root: &Root, process: &Process) -> Result<Option<Launch>> {
    let service = command_line(root, process);
    let note = "k3s hides its command line and its service was not found, so any --kubelet-arg given there is missed";
    let notes = service.is_none().then(|| note.to_owned()).into_iter().collect();
    let Service { file, words, environment, .. } = service.unwrap_or_default();
    let launch = rebuild(root, Flags::new(words, &file), &environment)?;
    Ok(launch.map(|launch| Launch { notes, ..launch }))
}

/// k3s wipes its arguments, which may hold secrets, so they are taken from whatever started it.
fn command_line(root: &Root, process: &Process) -> Option<Service> {
    let from = |words: Vec<String>, file: &str| {
        let has_arguments = words.iter().rev().skip(1).any(|word| process::is_k3s_role(word));
        has_arguments.then(|| Service { file: file.to_owned(), words, ..Service::default() })
    };
    let runs_k3s = |service: &Service| service.words.iter().any(|word| process::is_k3s_role(word));
    let unit = |name| service::read(root, name).filter(runs_k3s);
    let own = service::name(&process.cgroups).and_then(unit);
    own.or_else(|| from(process.words.clone(), "k3s's command line"))
        .or_else(|| from(process::words(root, process.parent_pid), "the command that started k3s"))
        .or_else(|| ["k3s", "k3s-agent"].into_iter().find_map(unit))
}

/// The flags that k3s hands to kubelet.
pub fn rebuild(root: &Root, command: Flags, environment: &BTreeMap<String, String>) -> Result<Option<Launch>> {
    let variable = |name: &str| environment.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let named = config_named_in(&command);
    let mut own = config_flags(root, variable(CONFIG_VARIABLE).or(named.as_deref()).unwrap_or(CONFIG))?;
    own.append(command);
    if own.is_on("disable-agent") {
        return Ok(None);
    }

    let data = own.get("d").or(own.get("data-dir")).or(variable("K3S_DATA_DIR")).unwrap_or("/var/lib/rancher/k3s");
    let drop_ins = format!("{data}/agent/etc/kubelet.conf.d");
    let defaults = root.resolve(format!("{drop_ins}/00-k3s-defaults.conf"));
    let has_drop_ins = defaults.is_file();
    let mut flags = Flags::default();
    flags.push("kubeconfig", &format!("{data}/agent/kubelet.kubeconfig"), BUILT_IN);
    if has_drop_ins {
        flags.push("config-dir", &drop_ins, BUILT_IN);
    } else {
        // Before 1.32 these were flags, which beat any config file of the user's.
        flags.push("eviction-hard", "imagefs.available<5%,nodefs.available<5%", BUILT_IN);
        flags.push("eviction-minimum-reclaim", "imagefs.available=10%,nodefs.available=10%", BUILT_IN);
        let endpoint = own.get("container-runtime-endpoint").unwrap_or("unix:///run/k3s/containerd/containerd.sock");
        flags.push("container-runtime-endpoint", endpoint, BUILT_IN);
    }
    if let Some(name) = node_name(root, own.get("node-name").or(variable("K3S_NODE_NAME")), own.is_on("with-node-id")) {
        flags.push("hostname-override", &name, BUILT_IN);
    }
    Ok(Some(Launch { flags: with_users(flags, &own, has_drop_ins), notes: Vec::new(), written_last: Some(defaults) }))
}

pub fn config_named_in(command: &Flags) -> Option<String> {
    let mut without_kubelets = command.clone();
    without_kubelets.remove("kubelet-arg");
    without_kubelets.get("config").or(without_kubelets.get("c")).map(String::from)
}

/// `name=value` replaces k3s's own value, `name+=value` goes after it and `name-=value` before it.
fn with_users(mut built_in: Flags, own: &Flags, has_drop_ins: bool) -> Flags {
    let (mut before, mut after) = (Flags::default(), Flags::default());
    for given in own.all("kubelet-arg") {
        let (name, value) = given.value.split_once('=').unwrap_or((given.value, "true"));
        let name = name.trim_start_matches('-');
        // k3s has copied these into its own directory.
        if has_drop_ins && matches!(name, "config" | "config-dir") {
            continue;
        }
        built_in.remove(name);
        let side = if name.ends_with('-') { &mut before } else { &mut after };
        side.push(name.trim_end_matches(['+', '-']), value, &format!("kubelet-arg of {}", given.origin));
    }
    before.append(built_in);
    before.append(after);
    before
}

fn node_name(root: &Root, given: Option<&str>, with_id: bool) -> Option<String> {
    let id = with_id.then(|| files::read(&root.resolve("/etc/rancher/node/id")).ok()).flatten();
    let Some(id) = id else { return given.map(str::to_owned) };
    Some(format!("{}-{}", given.map_or_else(|| super::node_name(root, None), str::to_owned), id.trim()))
}

/// The config file and then the files in its `.d` directory, as flags.
fn config_flags(root: &Root, config: &str) -> Result<Flags> {
    let directory = format!("{config}.d");
    let names = files::sorted_names(&root.resolve(&directory)).unwrap_or_default();
    let is_yaml = |name: &&str| [".yaml", ".yml"].iter().any(|ending| name.to_lowercase().ends_with(ending));
    let drop_ins = names.iter().filter_map(|name| name.to_str()).filter(is_yaml);
    let mut flags = Flags::default();
    for path in [config.to_owned()].into_iter().chain(drop_ins.map(|name| format!("{directory}/{name}"))) {
        let file = root.resolve(Path::new(&path));
        if file.try_exists().unwrap_or(true) {
            flags = add_config(flags, &files::read(&file)?, &path)?;
        }
    }
    Ok(flags)
}

/// A later key replaces an earlier one, and `key+` adds to it.
pub fn add_config(mut flags: Flags, text: &str, name: &str) -> Result<Flags> {
    for (key, value) in yaml::documents(text, name)?.first().and_then(Value::as_object).into_iter().flatten() {
        flags.remove(key);
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            flags.push(key.trim_end_matches('+'), &crate::kubelet::scalar(item).unwrap_or_default(), name);
        }
    }
    Ok(flags)
}

//! Recovers a command line from the systemd unit or OpenRC script that started it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::files;
use crate::kubelet::join_lines;
use crate::node::Root;

/// In systemd's order of precedence.
const UNIT_DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

#[derive(Default)]
pub struct Service {
    /// Where the command is written.
    pub file: String,
    pub words: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

/// The name of the service that owns these cgroups.
pub fn name(cgroups: &str) -> Option<&str> {
    let mut parts = cgroups.lines().flat_map(|line| line.rsplit('/'));
    parts.find_map(|part| part.strip_suffix(".service").or(part.strip_prefix("openrc.")))
}

pub fn read(root: &Root, name: &str) -> Option<Service> {
    let mut service = systemd(root, name).or_else(|| openrc(root, name))?;
    let variables = || service.environment.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    // A variable that stands alone is split into words.
    let words = service.words.iter().flat_map(|word| match word.strip_prefix('$') {
        Some(name) if !name.starts_with('{') => split(service.environment.get(name).map_or("", String::as_str)),
        _ => vec![expand(word, variables())],
    });
    service.words = words.collect();
    Some(service)
}

/// Fills in `${NAME}` and `$NAME/`.
pub fn expand<'a>(word: &str, variables: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    variables.fold(word.to_owned(), |word, (name, value)| {
        word.replace(&format!("${{{name}}}"), value).replace(&format!("${name}/"), &format!("{value}/"))
    })
}

fn systemd(root: &Root, name: &str) -> Option<Service> {
    let paths = UNIT_DIRECTORIES.map(|directory| format!("{directory}/{name}.service"));
    let unit = paths.iter().map(PathBuf::from).find(|path| root.resolve(path).is_file())?;
    let mut drop_ins = BTreeMap::new();
    for directory in paths.iter().map(|path| PathBuf::from(format!("{path}.d"))) {
        for file in files::sorted_names(&root.resolve(&directory)).unwrap_or_default() {
            drop_ins.entry(file.clone()).or_insert(directory.join(file));
        }
    }
    let drop_ins = drop_ins.into_values().filter(|path| path.extension().is_some_and(|it| it == "conf"));
    let (mut service, mut from_files) = (Service::default(), BTreeMap::new());
    for path in [unit].into_iter().chain(drop_ins) {
        for (key, value) in assignments(root, &path) {
            match key.as_str() {
                "ExecStart" => {
                    (service.file, service.words) = (path.display().to_string(), split(&value.replace("%%", "%")))
                }
                "Environment" => service.environment.extend(split(&value).iter().filter_map(|pair| assignment(pair))),
                "EnvironmentFile" => from_files.extend(variables(root, value.trim_start_matches('-').as_ref())),
                _ => {}
            }
        }
    }
    service.environment.extend(from_files);
    Some(service)
}

fn openrc(root: &Root, name: &str) -> Option<Service> {
    let (script, settings) = (format!("/etc/init.d/{name}"), format!("/etc/conf.d/{name}"));
    let paths = [&settings, &script, &format!("/etc/rancher/k3s/{name}.env")];
    let environment: BTreeMap<_, _> = paths.into_iter().flat_map(|path| variables(root, path.as_ref())).collect();
    // The shell reads this string again, so a variable in it becomes words.
    let arguments = expand(environment.get("command_args")?, environment.iter().map(|(k, v)| (k.as_str(), v.as_str())));
    Some(Service { file: script, words: split(&arguments), environment })
}

/// The `KEY=value` lines of a file that may be missing.
fn assignments(root: &Root, path: &Path) -> Vec<(String, String)> {
    let text = files::read(&root.resolve(path)).unwrap_or_default();
    join_lines(&text).lines().filter_map(|line| assignment(line.strip_prefix("export ").unwrap_or(line))).collect()
}

fn assignment(text: &str) -> Option<(String, String)> {
    text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
}

/// The same without their quotes. The string that k3s's OpenRC script opens is closed only on a later line.
fn variables(root: &Root, path: &Path) -> impl Iterator<Item = (String, String)> + use<> {
    assignments(root, path).into_iter().map(|(key, value)| {
        let unquoted = value.strip_prefix(['"', '\'']).map(|rest| rest.strip_suffix(&value[..1]).unwrap_or(rest));
        (key, unquoted.unwrap_or(&value).to_owned())
    })
}

fn split(text: &str) -> Vec<String> {
    shlex::Shlex::new(text).collect()
}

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
    /// Environment files that were named and not found.
    pub unread_files: Vec<String>,
}

/// The name of the service that owns these cgroups.
pub fn name(cgroups: &str) -> Option<&str> {
    let mut parts = cgroups.lines().flat_map(|line| line.rsplit('/'));
    parts.find_map(|part| part.strip_suffix(".service").or(part.strip_prefix("openrc.")))
}

pub fn read(root: &Root, name: &str) -> Option<Service> {
    Some(systemd(root, name).or_else(|| openrc(root, name))?.expanded(|_| Vec::new()))
}

/// A saved unit, with any drop-ins after it, if it has a command. Variables that it does not set stay as they are.
pub fn from_unit(root: &Root, text: &str) -> Option<Service> {
    let service = Service::of_units(root, [(String::new(), text.to_owned())].into_iter());
    (!service.words.is_empty()).then(|| service.expanded(|word| vec![word.to_owned()]))
}

impl Service {
    /// Each is a file's name and its text.
    fn of_units(root: &Root, units: impl Iterator<Item = (String, String)>) -> Self {
        let (mut service, mut from_files) = (Self::default(), BTreeMap::new());
        for (name, text) in units {
            for (key, value) in assignments(&text) {
                match key.as_str() {
                    "ExecStart" => (service.file, service.words) = (name.clone(), split(&value.replace("%%", "%"))),
                    "Environment" => service.environment.extend(split(&value).iter().filter_map(|it| assignment(it))),
                    "EnvironmentFile" => {
                        let path = value.trim_start_matches('-');
                        service.unread_files.extend((!root.resolve(path).exists()).then(|| path.to_owned()));
                        from_files.extend(variables(root, path.as_ref()));
                    }
                    _ => {}
                }
            }
        }
        service.environment.extend(from_files);
        service
    }

    /// A variable that stands alone is split into words.
    fn expanded(self, unset: fn(&str) -> Vec<String>) -> Self {
        let variables = || self.environment.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let words = self.words.iter().flat_map(|word| match word.strip_prefix('$') {
            Some(name) if !name.starts_with('{') => self.environment.get(name).map_or(unset(word), |it| split(it)),
            _ => vec![expand(word, variables())],
        });
        Self { words: words.collect(), ..self }
    }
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
    let units = [unit].into_iter().chain(drop_ins).map(|path| (path.display().to_string(), text_of(root, &path)));
    Some(Service::of_units(root, units))
}

fn openrc(root: &Root, name: &str) -> Option<Service> {
    let (script, settings) = (format!("/etc/init.d/{name}"), format!("/etc/conf.d/{name}"));
    let paths = [&settings, &script, &format!("/etc/rancher/k3s/{name}.env")];
    let environment: BTreeMap<_, _> = paths.into_iter().flat_map(|path| variables(root, path.as_ref())).collect();
    // The shell reads this string again, so a variable in it becomes words.
    let arguments = expand(environment.get("command_args")?, environment.iter().map(|(k, v)| (k.as_str(), v.as_str())));
    Some(Service { file: script, words: split(&arguments), environment, ..Service::default() })
}

/// Of a file that may be missing.
fn text_of(root: &Root, path: &Path) -> String {
    files::read(&root.resolve(path)).unwrap_or_default()
}

/// The `KEY=value` lines.
fn assignments(text: &str) -> Vec<(String, String)> {
    join_lines(text).lines().filter_map(|line| assignment(line.strip_prefix("export ").unwrap_or(line))).collect()
}

fn assignment(text: &str) -> Option<(String, String)> {
    text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
}

/// The same without their quotes. The string that k3s's OpenRC script opens is closed only on a later line.
fn variables(root: &Root, path: &Path) -> impl Iterator<Item = (String, String)> + use<> {
    assignments(&text_of(root, path)).into_iter().map(|(key, value)| {
        let unquoted = value.strip_prefix(['"', '\'']).map(|rest| rest.strip_suffix(&value[..1]).unwrap_or(rest));
        (key, unquoted.unwrap_or(&value).to_owned())
    })
}

fn split(text: &str) -> Vec<String> {
    shlex::Shlex::new(text).collect()
}

//! The manifests in a directory, and the parts of it that only another tool can turn into manifests.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::PIPE;
use crate::config::yaml;

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The keys of a kustomization that change no workload.
const HARMLESS_KEYS: [&str; 7] =
    ["apiVersion", "kind", "metadata", "configMapGenerator", "secretGenerator", "generatorOptions", "sortOptions"];
const TEMPLATE_EXTENSIONS: [&str; 9] = ["cue", "erb", "gotmpl", "in", "j2", "jsonnet", "libsonnet", "tmpl", "tpl"];

#[derive(Default)]
pub struct Tree {
    pub files: Vec<PathBuf>,
    pub charts: Vec<Chart>,
    /// Files in a template language that may make pods.
    pub templates: Vec<PathBuf>,
}

pub struct Chart {
    pub directory: PathBuf,
    pub may_make_pods: bool,
}

impl Tree {
    pub fn of(path: &Path) -> Result<Self> {
        let mut tree = Self::default();
        match path.file_name().and_then(OsStr::to_str) {
            _ if path.is_dir() => tree.add(path)?,
            Some(name) if name == "Chart.yaml" || KUSTOMIZATIONS.contains(&name) => {
                tree.add(path.parent().filter(|parent| !parent.is_empty()).unwrap_or(Path::new(".")))?;
            }
            _ => tree.files.push(path.into()),
        }
        Ok(tree)
    }

    fn add(&mut self, directory: &Path) -> Result<()> {
        if directory.join("Chart.yaml").is_file() {
            self.charts.push(Chart {
                directory: directory.into(),
                may_make_pods: has_dependencies(directory) || may_make_pods(directory)?,
            });
            return Ok(());
        }
        // The files alone would give another verdict than what is applied, and perhaps a harmful patch.
        for file in KUSTOMIZATIONS.map(|name| directory.join(name)).iter().filter(|file| file.is_file()) {
            let (name, shown) = (file.display().to_string(), super::quoted(directory));
            if let Some(key) = yaml::documents(&yaml::read(file)?, &name)?.iter().find_map(key_to_render) {
                bail!("{name} has `{key}`, which only kustomize can apply; run: kubectl kustomize {shown} {PIPE}");
            }
        }
        let is_kustomization = |path: &Path| KUSTOMIZATIONS.iter().any(|name| path.ends_with(name));
        for (path, is_directory) in entries(directory)?.into_iter().filter(|(path, _)| !is_kustomization(path)) {
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            if is_directory {
                self.add(&path)?;
            } else if matches!(extension.to_str(), Some("yaml" | "yml" | "json" | "manifest")) && path.is_file() {
                self.files.push(path);
            } else if TEMPLATE_EXTENSIONS.iter().any(|it| extension == *it) && mentions_pods(&path) {
                self.templates.push(path);
            }
        }
        Ok(())
    }
}

/// A kustomization that only lists what is under its own directory needs no rendering.
fn key_to_render(kustomization: &Value) -> Option<&str> {
    let is_below = |path: &str| {
        !path.contains([':', '?'])
            && !path.starts_with("github.com/")
            && Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    let is_harmless = |key: &str, value: &Value| match value {
        Value::Null => true,
        Value::Array(items) if items.is_empty() => true,
        Value::Array(items) if matches!(key, "resources" | "bases") => {
            items.iter().all(|item| item.as_str().is_some_and(is_below))
        }
        _ => HARMLESS_KEYS.contains(&key),
    };
    let keys = kustomization.as_object()?.iter().filter(|(key, value)| !is_harmless(key, value));
    keys.map(|(key, _)| key.as_str()).min_by_key(|key| *key == "resources")
}

fn has_dependencies(chart: &Path) -> bool {
    yaml::read(&chart.join("Chart.yaml")).map_or(true, |text| text.contains("dependencies"))
        || ["charts", "requirements.yaml"].iter().any(|name| chart.join(name).exists())
}

fn may_make_pods(directory: &Path) -> Result<bool> {
    for (path, is_directory) in entries(directory)? {
        let found = if is_directory { may_make_pods(&path)? } else { mentions_pods(&path) };
        if found {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Any pod has containers. A file that cannot be read may have them too.
fn mentions_pods(file: &Path) -> bool {
    !file.is_file() || yaml::read(file).map_or(true, |text| text.contains("containers"))
}

/// In order, without hidden ones. A link to a directory is not taken for one, since it could loop.
fn entries(directory: &Path) -> Result<Vec<(PathBuf, bool)>> {
    let entries = std::fs::read_dir(directory).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut entries: Vec<_> = (entries.with_context(|| format!("cannot read {}", directory.display()))?.iter())
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
        .collect();
    entries.sort();
    Ok(entries)
}

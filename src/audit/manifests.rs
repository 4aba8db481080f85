//! Fills an inventory from files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::Inventory;
use crate::config::yaml;
use crate::model::api::{Pod, Workload};

/// Reads files, directories and `-`, which is standard input.
pub fn read(paths: &[PathBuf], inventory: &mut Inventory) -> Result<()> {
    let mut reader = Reader { inventory, pods: Vec::new(), objects: 0 };
    for path in paths {
        let before = reader.objects;
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        if path == "-" {
            reader.text(&yaml::read_from(std::io::stdin().lock(), &name)?, &name)?;
        } else {
            let files = if path.is_dir() { files_under(path)? } else { vec![path.clone()] };
            files.iter().try_for_each(|file| reader.text(&yaml::read(file)?, &file.display().to_string()))?;
        }
        // A failed `helm template` before the pipe must not pass for a clean audit.
        ensure!(reader.objects > before, "{name} holds no Kubernetes object");
    }
    reader.pods.into_iter().for_each(|(pod, source)| inventory.add_pod(pod, Some(&source)));
    Ok(())
}

/// Skips hidden entries, and follows no link to a directory, which could loop.
fn files_under(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(directory).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut files = Vec::new();
    for entry in entries.with_context(|| format!("cannot read {}", directory.display()))? {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.extend(files_under(&path)?);
        } else if matches!(extension.to_str(), Some("yaml" | "yml" | "json" | "manifest")) && path.is_file() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

struct Reader<'a> {
    inventory: &'a mut Inventory,
    /// Held back until their workloads have been read.
    pods: Vec<(Pod, String)>,
    objects: usize,
}

impl Reader<'_> {
    fn text(&mut self, text: &str, source: &str) -> Result<()> {
        yaml::documents(text, source)?.into_iter().try_for_each(|mut document| {
            drop_nulls(&mut document);
            self.object(document, "", source)
        })
    }

    /// The items of a typed list, such as `DaemonSetList`, may leave out their kind.
    fn object(&mut self, mut object: Value, implied_kind: &str, source: &str) -> Result<()> {
        let kind = object["kind"].as_str().unwrap_or(implied_kind).to_owned();
        if let Value::Array(items) = object {
            return items.into_iter().try_for_each(|item| self.object(item, "", source));
        } else if kind.is_empty() || !object.is_object() {
            return Ok(());
        }
        self.objects += 1;
        if let Some(item_kind) = kind.strip_suffix("List")
            && let Value::Array(items) = object["items"].take()
        {
            return items.into_iter().try_for_each(|item| self.object(item, item_kind, source));
        }
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default().to_owned();
        self.add(&kind, &name, object, source).with_context(|| format!("{source}: cannot read {kind} {name:?}"))
    }

    fn add(&mut self, kind: &str, name: &str, mut object: Value, source: &str) -> Result<()> {
        if let Some(job) = object.pointer_mut("/spec/jobTemplate/spec").map(Value::take) {
            object["spec"] = job;
        }
        let built_in = object["apiVersion"].as_str().is_none_or(|version| !version.contains('.'));
        match kind {
            "Pod" if built_in => self.pods.push((serde_json::from_value(object)?, source.into())),
            "Node" if built_in => self.inventory.add_node(serde_json::from_value(object)?),
            // In a dump of a cluster, their Deployment or CronJob speaks for them.
            "ReplicaSet" | "Job" if object["metadata"]["ownerReferences"].is_array() => {}
            "DaemonSet" | "Deployment" | "StatefulSet" | "ReplicaSet" | "ReplicationController" | "Job" | "CronJob" => {
                let patchable = built_in && !kind.ends_with("Job");
                ensure!(!name.is_empty(), "it has no metadata.name");
                let mut workload: Workload = serde_json::from_value(object)?;
                workload.metadata.name = name.into();
                self.inventory.add_workload(kind, patchable, workload, Some(source));
            }
            // Skipping a misspelt DaemonSet or List would pass for a clean audit.
            _ if built_in && (object["items"].is_array() || object["spec"]["template"]["spec"].is_object()) => {
                bail!("Kubernetes has no such kind; check its spelling");
            }
            _ => {}
        }
        Ok(())
    }
}

/// Kubernetes reads a null as a field that was left out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

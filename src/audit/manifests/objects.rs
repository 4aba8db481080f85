//! From the parts of one file to the objects of an inventory.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::PIPE;
use crate::audit::Inventory;
use crate::config::stream::Part;
use crate::model::api::{Pod, Workload};
use crate::model::text::clipped;

const MAX_WAITING_MIB: usize = 32;
/// Kinds whose controller installs workloads that are defined elsewhere, each with its API group.
const INSTALLERS: [(&str, &str); 6] = [
    ("HelmRelease", "helm.toolkit.fluxcd.io/"),
    ("HelmChart", "helm.cattle.io/"),
    ("Installation", "operator.tigera.io/"),
    ("Template", "template.openshift.io/"),
    ("Application", "argoproj.io/"),
    ("ApplicationSet", "argoproj.io/"),
];

pub struct Objects<'a> {
    inventory: &'a mut Inventory,
    source: &'a str,
    pub count: usize,
    /// The items of a typed list, such as `DaemonSetList`, may leave out their kind. Where the list's own comes last,
    /// they wait for it here, as JSON.
    waiting: String,
}

impl<'a> Objects<'a> {
    pub fn new(inventory: &'a mut Inventory, source: &'a str) -> Self {
        Self { inventory, source, count: 0, waiting: String::new() }
    }

    pub fn take(&mut self, part: Part) -> Result<()> {
        match part {
            Part::Item(item, None) if !item["kind"].is_string() => {
                self.waiting += &format!("{item}\n");
                ensure!(
                    self.waiting.len() <= MAX_WAITING_MIB << 20,
                    "{} has more than {MAX_WAITING_MIB}MiB of items with no kind; put the list's `kind` first",
                    self.source
                );
                Ok(())
            }
            Part::Item(item, list_kind) => self.item(item, list_kind.as_deref().unwrap_or_default()),
            Part::Document(document) => {
                for line in std::mem::take(&mut self.waiting).lines() {
                    self.item(serde_json::from_str(line)?, document["kind"].as_str().unwrap_or_default())?;
                }
                self.item(document, "")
            }
        }
    }

    fn item(&mut self, mut object: Value, list_kind: &str) -> Result<()> {
        let kind = object["kind"].as_str().or(list_kind.strip_suffix("List")).unwrap_or_default().to_owned();
        if let Value::Array(items) = object {
            return items.into_iter().try_for_each(|item| self.item(item, ""));
        } else if kind.is_empty() || !object.is_object() {
            return Ok(());
        }
        self.count += 1;
        if kind.ends_with("List")
            && let Value::Array(items) = object["items"].take()
        {
            return items.into_iter().try_for_each(|item| self.item(item, &kind));
        }
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default().to_owned();
        let (source, shown) = (self.source, format!("{} {:?}", clipped(&kind, 64), clipped(&name, 253)));
        self.add(&kind, &name, object).with_context(|| format!("{source}: cannot read {shown}"))
    }

    fn add(&mut self, kind: &str, name: &str, mut object: Value) -> Result<()> {
        if let Some(job) = object.pointer_mut("/spec/jobTemplate/spec").map(Value::take) {
            object["spec"] = job;
        }
        let version = object["apiVersion"].as_str().unwrap_or_default().to_owned();
        let built_in = !version.contains('.');
        match kind {
            "Pod" if built_in => {
                let pod = serde_json::from_value(object)?;
                if self.is_rendered(kind, name, &pod) {
                    self.inventory.add_pod(pod, Some(self.source));
                }
            }
            "Node" if built_in => self.inventory.add_node(serde_json::from_value(object)?),
            // In a dump of a cluster, their Deployment or CronJob speaks for them.
            "ReplicaSet" | "Job" if object["metadata"]["ownerReferences"].is_array() => {}
            "DaemonSet" | "Deployment" | "StatefulSet" | "ReplicaSet" | "ReplicationController" | "Job" | "CronJob" => {
                ensure!(!name.is_empty(), "it has no metadata.name");
                let lacks_selector = version == "apps/v1" && object["spec"]["selector"].is_null();
                let mut workload: Workload = serde_json::from_value(object)?;
                // Other groups have kinds of these names, with no pods.
                if built_in && let Some(lack) = lack(&workload.spec.template, lacks_selector) {
                    bail!(
                        "it has {lack}, so it is not whole; if it is a patch, run: kubectl kustomize DIRECTORY {PIPE}"
                    );
                }
                workload.metadata.name = name.into();
                workload.spec.template.metadata.namespace.clone_from(&workload.metadata.namespace);
                if self.is_rendered(kind, name, &workload.spec.template) {
                    self.inventory.add_workload(kind, built_in && !kind.ends_with("Job"), workload, Some(self.source));
                }
            }
            "Kustomization" | "Component" if version.starts_with("kustomize.config.k8s.io/") => {
                bail!("only kustomize can apply it; run: kubectl kustomize DIRECTORY {PIPE}");
            }
            "Kustomization" if version.starts_with("kustomize.toolkit.") && changes_workloads(&object["spec"]) => {
                self.leave_out(kind, name, "changes manifests as Flux applies them; audit the cluster instead");
            }
            _ if INSTALLERS.iter().any(|(known, group)| *known == kind && version.starts_with(group)) => {
                self.leave_out(kind, name, "installs workloads that are defined elsewhere; audit the cluster instead");
            }
            // Skipping a misspelt DaemonSet or List would pass for a clean audit.
            _ if built_in && (object["items"].is_array() || object["spec"]["template"]["spec"].is_object()) => {
                bail!("Kubernetes has no such kind; check its spelling");
            }
            _ => {}
        }
        Ok(())
    }

    /// A template can be valid YAML, with a placeholder where the verdict needs a value.
    fn is_rendered(&mut self, kind: &str, name: &str, pod: &Pod) -> bool {
        let mut values = pod.metadata.labels.values().chain([&pod.metadata.namespace, &pod.spec.priority_class_name]);
        let Some(value) = values.find(|value| value.contains("{{") || value.contains("${")) else { return true };
        let advice =
            format!("holds the placeholder {}; fill it in, as with: envsubst <FILE {PIPE}", clipped(value, 64));
        self.leave_out(kind, name, &advice);
        false
    }

    fn leave_out(&mut self, kind: &str, name: &str, why: &str) {
        self.inventory.unjudged.push(format!("{kind} {} in {} {why}", clipped(name, 253), self.source));
    }
}

/// What the API server would refuse a workload for, and a patch may well leave out.
fn lack(template: &Pod, lacks_selector: bool) -> Option<&'static str> {
    match &template.spec.containers[..] {
        [] => Some("no containers"),
        containers if containers.iter().any(|it| it.image.is_empty()) => Some("a container with no image"),
        _ => lacks_selector.then_some("no selector"),
    }
}

fn changes_workloads(flux_spec: &Value) -> bool {
    ["patches", "components", "images", "targetNamespace"].iter().any(|key| flux_spec.get(key).is_some())
}

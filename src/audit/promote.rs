//! The admission policy that gives networking pods a critical class as they are created.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::config::Protect;
use crate::protection::catalogue::{self, Traits};

/// Of the API, the most settled first.
pub const VERSIONS: [&str; 3] = ["v1", "v1beta1", "v1alpha1"];
/// The policy leaves one of these on each networking pod that had no critical class.
pub const PROMOTED: &str = "evictguard/promoted-from";
pub const NOT_PROMOTED: &str = "evictguard/not-promoted";

/// The policy and its bindings, as YAML.
pub fn manifest(version: &str, protect: &Protect) -> String {
    let entries = catalogue::entries();
    let trusted = || ["kube-system"].into_iter().chain(protect.trusted_namespaces.iter().map(String::as_str));
    let homes: BTreeSet<_> = entries.iter().flat_map(|entry| &entry.namespaces).map(String::as_str).collect();
    let addons = entries.iter().filter(|entry| entry.traits.is_none());
    let addons =
        addons.map(|it| json!({"labels": it.labels, "images": it.images, "namespaces": it.namespaces}).to_string());
    let traits = entries.iter().filter_map(|entry| entry.traits.as_ref()).map(traits_expression);
    let indented = |lines: Vec<String>, between| {
        lines.iter().map(|line| format!("          {line}")).collect::<Vec<_>>().join(between)
    };
    include_str!("promote.yaml")
        .replace("@VERSION@", version)
        .replace("@ADDONS@", &indented(addons.collect(), ",\n"))
        .replace("@TRAITS@", &indented(traits.collect(), " ||\n"))
        .replace("@NAMESPACES@", &json!(trusted().chain(homes).collect::<Vec<_>>()).to_string())
        .replace("@TRUSTED@", &json!(trusted().collect::<Vec<_>>()).to_string())
}

fn traits_expression(traits: &Traits) -> String {
    let ends_with =
        |wanted: &String| format!("{}{}", if wanted.starts_with('/') { "^" } else { "/" }, wanted.replace('.', "[.]"));
    let writes = traits.writes.iter().map(|alternatives| {
        let pattern = alternatives.iter().map(ends_with).collect::<Vec<_>>().join("|");
        format!("variables.writtenHostPaths.exists(path, path.matches('({pattern})/*$'))")
    });
    let flags = [(traits.host_network, "variables.hasHostNetwork"), (traits.net_admin, "variables.administersNetwork")];
    let flags = flags.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, variable)| variable.to_owned());
    flags.chain(writes).collect::<Vec<_>>().join(" && ")
}

pub async fn served_version(cluster: &Cluster) -> Result<&'static str> {
    const GROUP: &str = "/apis/admissionregistration.k8s.io";
    let lists =
        |list: &Value, key, wanted| list.as_array().is_some_and(|items| items.iter().any(|it| it[key] == wanted));
    let group: Value = cluster.get(GROUP).await?.unwrap_or_default();
    for version in VERSIONS.into_iter().filter(|version| lists(&group["versions"], "version", *version)) {
        let served: Value = cluster.get(&format!("{GROUP}/{version}")).await?.unwrap_or_default();
        if lists(&served["resources"], "kind", "MutatingAdmissionPolicy") {
            return Ok(version);
        }
    }
    bail!("this API server does not offer MutatingAdmissionPolicy; use `evictguard audit --patch` instead")
}

//! Finds kubelet's configuration in the files that people have.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};

use super::Flags;
use super::merge::{is_known_key, scalar};
use crate::config::yaml;

/// One `KubeletConfiguration`.
#[derive(Clone, Debug, Default)]
pub struct Document {
    pub(super) name: String,
    pub(super) fields: Map<String, Value>,
    /// A `/configz` reply has had its defaults filled in, so what it lacks is off.
    pub(super) is_final: bool,
    /// The flags that kubeadm would start kubelet with, if this is a kubeadm file.
    pub kubeadm_flags: Flags,
}

impl Document {
    /// Stands in for a file that sets nothing.
    pub fn empty(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Reads a config file, a kubeadm file, kubeadm's ConfigMap, OpenShift's KubeletConfig or a `/configz` reply, in YAML or JSON.
    pub fn parse(text: &str, name: &str) -> Result<Self> {
        let mut documents = yaml::documents(text, name)?;
        if let Some(inner) = documents.iter().find_map(|it| it["data"]["kubelet"].as_str()) {
            documents = yaml::documents(inner, &format!("{name}, data.kubelet"))?;
        }
        let mut found = documents.iter().filter_map(|document| match (&document["kubeletconfig"], document) {
            (Value::Object(fields), _) => Some((fields, true)),
            (_, Value::Object(fields)) if document["kind"] == "KubeletConfiguration" => Some((fields, false)),
            // OpenShift's, which it lays over a file that sets no threshold.
            _ if document["kind"] == "KubeletConfig" => Some((document["spec"]["kubeletConfig"].as_object()?, false)),
            // Kubelet itself needs the kind, so this is the inside of a reply, or an excerpt.
            (_, Value::Object(fields)) if document["kind"].is_null() && fields.keys().any(|key| is_known_key(key)) => {
                Some((fields, fields.contains_key("enableServer")))
            }
            _ => None,
        });
        let Some((fields, is_final)) = found.next() else { bail!("{name} {}", what_instead(&documents)) };
        ensure!(
            found.all(|(other, _)| other == fields),
            "{name} holds several kubelet configurations: give one node's"
        );
        let kubeadm_flags = kubeadm_flags(&documents, name);
        Ok(Self { name: name.to_owned(), fields: fields.clone(), is_final, kubeadm_flags })
    }
}

fn what_instead(documents: &[Value]) -> String {
    let has = |key: &str| documents.iter().any(|it| it.get(key).is_some());
    let kinds: Vec<_> = documents.iter().filter_map(|it| it["kind"].as_str()).take(8).collect();
    let (what, remedy) = if documents.is_empty() {
        ("is empty".to_owned(), "")
    } else if kinds == ["Config"] || has("clusters") {
        ("is a kubeconfig, which holds credentials and no thresholds".to_owned(), ", not its --kubeconfig")
    } else if !kinds.is_empty() {
        (format!("holds {} but no KubeletConfiguration", kinds.join(", ")), "")
    } else if has("kubelet-arg") {
        ("is a k3s or RKE2 config, which goes to --kubelet-flags".to_owned(), "")
    } else if documents.iter().any(|it| it.as_str().is_some_and(|text| text.contains("--"))) {
        ("holds flags, which go to --kubelet-flags".to_owned(), "")
    } else {
        ("holds no KubeletConfiguration".to_owned(), "")
    };
    format!("{what}: give a saved /configz reply or the file that kubelet's --config names{remedy}")
}

/// `kubeletExtraArgs` is a map up to kubeadm's v1beta3 and a list from v1beta4.
fn kubeadm_flags(documents: &[Value], name: &str) -> Flags {
    let pairs: Vec<_> = match documents.iter().find_map(|it| it["nodeRegistration"].get("kubeletExtraArgs")) {
        Some(Value::Object(map)) => map.iter().map(|(flag, value)| (flag.as_str(), value)).collect(),
        Some(Value::Array(list)) => list.iter().filter_map(|it| Some((it["name"].as_str()?, &it["value"]))).collect(),
        _ => Vec::new(),
    };
    let words = pairs.into_iter().map(|(flag, value)| format!("--{flag}={}", scalar(value).unwrap_or_default()));
    Flags::new(words, &format!("kubeletExtraArgs of {name}"))
}

//! Which add-on a pod looks like. Whether to believe it is decided elsewhere.

use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::model::api::{Container, Labels, Pod, PodSpec};

/// What an add-on does for the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Cni,
    Proxy,
    Dns,
    /// A central part that a CNI's agents depend on, such as Typha.
    Controller,
    Other,
}

/// A networking add-on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addon {
    pub name: &'static str,
    pub role: Role,
    /// A node that lacks its pod is broken.
    pub every_node: bool,
    /// It plugs into a CNI, or serves one, and gives no pod a network by itself.
    pub auxiliary: bool,
    /// It is known only by what it mounts, so it may be auxiliary all the same.
    pub is_guessed: bool,
    /// A memory limit below this is tight.
    pub memory_bytes: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Entry {
    name: String,
    role: Role,
    #[serde(default)]
    every_node: bool,
    #[serde(default)]
    auxiliary: bool,
    #[serde(default)]
    pub labels: Vec<String>,
    #[serde(default)]
    pub images: Vec<String>,
    #[serde(default)]
    pub namespaces: Vec<String>,
    memory_mib: Option<i64>,
    pub traits: Option<Traits>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Traits {
    pub writes: Vec<Vec<String>>,
    pub host_network: bool,
    pub net_admin: bool,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        addon: Vec<Entry>,
    }
    toml::from_str::<File>(include_str!("catalogue.toml")).expect("the catalogue is compiled in and tested").addon
});

pub fn entries() -> &'static [Entry] {
    &ENTRIES
}

/// Every entry that the pod resembles, the most telling first.
pub fn lookalikes(pod: &Pod) -> impl Iterator<Item = &'static Entry> {
    let by_label = ENTRIES.iter().filter(|entry| entry.labels_match(&pod.metadata.labels));
    // Only the first container: a workload with a DNS cache or a VIP as its sidecar is still a workload.
    let by_image = ENTRIES.iter().filter(|entry| pod.spec.containers.first().is_some_and(|main| entry.runs_in(main)));
    let by_traits = ENTRIES.iter().filter(|entry| entry.traits.as_ref().is_some_and(|traits| traits.fit(&pod.spec)));
    by_label.chain(by_image).chain(by_traits)
}

/// Whether some add-on is usually installed there.
pub fn is_home(namespace: &str) -> bool {
    ENTRIES.iter().any(|entry| entry.is_at_home_in(namespace))
}

impl Entry {
    pub fn addon(&'static self) -> Addon {
        let memory_bytes = self.memory_mib.unwrap_or(128) << 20;
        Addon {
            name: &self.name,
            role: self.role,
            every_node: self.every_node,
            auxiliary: self.auxiliary,
            is_guessed: self.traits.is_some(),
            memory_bytes,
        }
    }

    pub fn is_at_home_in(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|home| home == namespace)
    }

    pub fn labels_match(&self, labels: &Labels) -> bool {
        let present =
            |pair: &str| pair.split_once('=').is_some_and(|(key, value)| labels.get(key).is_some_and(|v| v == value));
        self.labels.iter().any(|set| set.split(',').all(present))
    }

    pub fn runs_in(&self, container: &Container) -> bool {
        let repository = container.repository();
        self.images.iter().any(|image| repository.strip_suffix(image).is_some_and(|r| r.is_empty() || r.ends_with('/')))
    }
}

impl Traits {
    fn fit(&self, spec: &PodSpec) -> bool {
        let written = |wanted: &String| written_host_paths(spec).any(|path| path.ends_with(wanted));
        // What runs once, as a set-up Job does, carries no traffic.
        !matches!(spec.restart_policy.as_str(), "Never" | "OnFailure")
            && (spec.host_network || !self.host_network)
            && (!self.net_admin || spec.all_containers().any(administers_network))
            && self.writes.iter().all(|alternatives| alternatives.iter().any(written))
    }
}

fn administers_network(container: &Container) -> bool {
    let context = &container.security_context;
    context.privileged
        || context.capabilities.add.iter().any(|name| matches!(name.trim_start_matches("CAP_"), "NET_ADMIN" | "ALL"))
}

/// Init containers count: many CNIs install themselves from one.
fn written_host_paths(spec: &PodSpec) -> impl Iterator<Item = &Path> {
    spec.volumes.iter().filter_map(|volume| {
        let path = Path::new(&volume.host_path.as_ref()?.path);
        let mut mounts = spec.all_containers().flat_map(|container| &container.volume_mounts);
        mounts.any(|mount| mount.name == volume.name && !mount.read_only).then_some(path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_can_match_and_none_matches_everything() {
        for entry in ENTRIES.iter() {
            match &entry.traits {
                Some(traits) => assert!(!traits.writes.is_empty(), "{}", entry.name),
                None => assert!(!entry.labels.is_empty(), "{}", entry.name),
            }
            let mut pairs = entry.labels.iter().flat_map(|set| set.split(','));
            assert!(pairs.all(|pair| pair.contains('=') && !pair.contains(' ')), "{}", entry.name);
        }
        assert_eq!(lookalikes(&Pod::default()).count(), 0);
    }
}

//! Kubelet's thresholds and reservations for a node, from what its host uses. No setting is ever lowered.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use crate::config::Floors;
use crate::kubelet::Settings;
use crate::model::text::{bytes, duration, printable};
use crate::model::{Overhead, Quantity, Resource, Signal, named_enum};
use crate::policy;

const MIB: i64 = 1 << 20;
/// Backups, log rotation and updates come round once a day.
const LONG_ENOUGH_S: i64 = 86_400;
/// A peak that is read once a minute misses short ones, and each further pod costs the runtime memory.
const MEMORY_PERCENT: i64 = 125;
const TASKS_TIMES: i64 = 2;
/// With more than this part of its memory kept from pods, a node is of no use.
const MOST_KEPT_PERCENT: i64 = 90;
const DISK_DEFAULTS: [(Signal, &str); 4] = [
    (Signal::NodefsBytes, "10%"),
    (Signal::NodefsInodes, "5%"),
    (Signal::ImagefsBytes, "15%"),
    (Signal::ImagefsInodes, "5%"),
];

named_enum! {
    /// A map in kubelet's configuration.
    Section {
        KubeReserved = "kubeReserved",
        SystemReserved = "systemReserved",
        EvictionHard = "evictionHard",
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Advice {
    pub watched_s: i64,
    pub watched_too_briefly: bool,
    /// Each section is whole, since kubelet forgets its default thresholds once one is set.
    pub settings: BTreeMap<Section, BTreeMap<String, Setting>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Setting {
    pub value: String,
    pub current: Option<String>,
    pub reason: String,
}

/// What is known of a node.
pub struct Facts<'a> {
    pub kubelet: &'a Settings,
    pub floors: &'a Floors,
    pub capacity_bytes: i64,
    pub need: Overhead,
    /// What protected pods use beyond their requests, if the pods are known.
    pub unrequested_bytes: Option<i64>,
    pub watched_s: i64,
}

/// A setting that has to be at least some amount.
struct Minimum {
    section: Section,
    key: &'static str,
    current: Option<i64>,
    least: i64,
    reason: String,
}

pub fn advise(facts: &Facts) -> anyhow::Result<Advice> {
    let mut settings = current(facts.kubelet);
    let mut kept_bytes = 0;
    for Minimum { section, key, current, least, reason } in minimums(facts) {
        let setting = settings.entry(section).or_default().entry(key.into()).or_insert_with(|| unset("", ""));
        let is_memory = key != "pid";
        kept_bytes += if is_memory { least.max(current.unwrap_or(0)) } else { 0 };
        if current >= Some(least) {
            setting.reason = format!("{reason} The present setting covers that.");
        } else {
            setting.value = if is_memory { format!("{}Mi", (least + MIB - 1) / MIB) } else { least.to_string() };
            setting.reason = reason;
        }
    }
    ensure!(
        kept_bytes <= facts.capacity_bytes / 100 * MOST_KEPT_PERCENT,
        "the host needs {} of this node's {}, which leaves no room for pods; look for a leak, or use a larger node",
        bytes(kept_bytes),
        bytes(facts.capacity_bytes)
    );
    for (signal, default) in DISK_DEFAULTS {
        let off = || unset(default, "It is off, so pods can fill this disk. This is kubelet's own default.");
        settings.entry(Section::EvictionHard).or_default().entry(signal.to_string()).or_insert_with(off);
    }
    Ok(Advice { watched_s: facts.watched_s, watched_too_briefly: facts.watched_s < LONG_ENOUGH_S, settings })
}

fn unset(value: &str, reason: &str) -> Setting {
    Setting { value: value.into(), current: None, reason: reason.into() }
}

fn current(kubelet: &Settings) -> BTreeMap<Section, BTreeMap<String, Setting>> {
    let kept = |value: String| Setting { current: Some(value.clone()), value, reason: "Unchanged.".into() };
    let reserved =
        |map: &BTreeMap<String, Quantity>| map.iter().map(|(key, it)| (key.clone(), kept(it.to_string()))).collect();
    let hard = kubelet.hard.iter().map(|(signal, it)| (signal.to_string(), kept(it.written.clone())));
    BTreeMap::from([
        (Section::KubeReserved, reserved(&kubelet.kube_reserved)),
        (Section::SystemReserved, reserved(&kubelet.system_reserved)),
        (Section::EvictionHard, hard.collect()),
    ])
}

fn minimums(&Facts { kubelet, floors, capacity_bytes, need, unrequested_bytes, .. }: &Facts) -> Vec<Minimum> {
    let reserved = |map: &BTreeMap<String, Quantity>, key: &str| map.get(key).and_then(|it| it.value());
    let (kube, system) = (&kubelet.kube_reserved, &kubelet.system_reserved);
    let with_room = |used_bytes: i64| used_bytes / 100 * MEMORY_PERCENT;
    let (kube_least, system_least) =
        (with_room(need.kube_bytes), with_room(need.system_bytes + unrequested_bytes.unwrap_or(0)));
    // Kubelet only adds the two reservations up, so what one has to spare counts for the other.
    let spare = |map, key, least: i64| (reserved(map, key).unwrap_or(0) - least).max(0);
    let memory = |section, map, least: i64, spare: i64, used: String| {
        let shared = if spare > 0 {
            format!(", less the {} that the other reservation has to spare", bytes(spare))
        } else {
            String::new()
        };
        let reason = format!("{used}. A quarter is added{shared}.");
        Minimum { section, key: "memory", current: reserved(map, "memory"), least: (least - spare).max(0), reason }
    };
    let pods = unrequested_bytes.map_or("what protected pods use beyond their requests is NOT known".into(), |it| {
        format!("protected pods use {} beyond their requests", bytes(it))
    });
    let floor_bytes = policy::floor(Resource::Memory, capacity_bytes, floors).0;
    vec![
        memory(
            Section::KubeReserved,
            kube,
            kube_least,
            spare(system, "memory", system_least),
            format!("Kubelet and the container runtime used up to {}", bytes(need.kube_bytes)),
        ),
        memory(
            Section::SystemReserved,
            system,
            system_least,
            spare(kube, "memory", kube_least),
            format!("The rest of the host used up to {}, and {pods}", bytes(need.system_bytes)),
        ),
        Minimum {
            section: Section::SystemReserved,
            key: "pid",
            current: reserved(system, "pid"),
            least: (TASKS_TIMES * need.tasks - spare(kube, "pid", 0)).max(0),
            reason: format!("The host ran up to {} tasks. Twice as many are kept from pods.", need.tasks),
        },
        Minimum {
            section: Section::EvictionHard,
            key: Signal::Memory.name(),
            current: kubelet.hard.get(&Signal::Memory).map(|it| it.level.of(capacity_bytes)),
            least: need.kernel_bytes + floor_bytes,
            reason: format!(
                "Kubelet counts {} as available that the kernel uses or keeps free, and the node needs {} more to stay responsive.",
                bytes(need.kernel_bytes),
                bytes(floor_bytes)
            ),
        },
    ]
}

impl Advice {
    /// It may have come from a node, so no text of it can end its comment or its quotes.
    pub fn drop_in(&self) -> String {
        let mut out = String::from(
            "# Save this as 50-evictguard.conf in kubelet's --config-dir, or merge it into kubelet's config file.\n\
             # Then restart kubelet. A flag such as --kube-reserved or --eviction-hard would win over it.\n",
        );
        _ = writeln!(out, "# {}", self.basis());
        out += "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
        for (section, settings) in &self.settings {
            _ = writeln!(out, "{section}:");
            for (key, Setting { value, current, reason }) in settings {
                let was = current.as_ref().filter(|current| *current != value).map(|it| format!(" It is {it} now."));
                let quoted = |text: &str| serde_json::Value::from(printable(text)).to_string();
                let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
                let key = if is_plain { key.clone() } else { quoted(key) };
                _ = writeln!(
                    out,
                    "  # {}\n  {key}: {}",
                    printable(&(reason.clone() + &was.unwrap_or_default())),
                    quoted(value)
                );
            }
        }
        out
    }

    pub fn basis(&self) -> String {
        let watched = duration(self.watched_s.saturating_mul(1_000));
        match self.watched_s {
            ..=0 => "This rests on one reading, which is too brief to know the peaks. Ask again once a guard has run here for a day.".into(),
            _ if self.watched_too_briefly => format!("The guard has watched for {watched}, which is too brief to know the peaks. Ask again after a day."),
            _ => format!("The guard has watched for {watched}."),
        }
    }
}

//! Lays drop-ins over the config file and flags over both, as kubelet does at start-up. Values stay text here.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{Document, Flags};
use crate::model::Signal;

/// What kubelet reads when it starts.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// The file that `--config` names.
    pub config: Option<Document>,
    /// The files under `--config-dir`, in order, if that flag is given.
    pub drop_ins: Option<Vec<Document>>,
    pub flags: Flags,
}

const DEFAULT_HARD: [(&str, &str); 5] = [
    ("memory.available", "100Mi"),
    ("nodefs.available", "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
    ("imagefs.inodesFree", "5%"),
];

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Scalar,
    /// Kept as its items joined by commas.
    List,
    /// With what stands between key and value in its flag.
    Map(char),
}

/// The settings that are read: key in the file, flag, and shape.
const FIELDS: [(&str, Option<&str>, Shape); 16] = [
    ("evictionHard", Some("eviction-hard"), Shape::Map('<')),
    ("evictionSoft", Some("eviction-soft"), Shape::Map('<')),
    ("evictionSoftGracePeriod", Some("eviction-soft-grace-period"), Shape::Map('=')),
    ("evictionMinimumReclaim", Some("eviction-minimum-reclaim"), Shape::Map('=')),
    ("kubeReserved", Some("kube-reserved"), Shape::Map('=')),
    ("systemReserved", Some("system-reserved"), Shape::Map('=')),
    ("featureGates", Some("feature-gates"), Shape::Map('=')),
    ("enforceNodeAllocatable", Some("enforce-node-allocatable"), Shape::List),
    ("evictionPressureTransitionPeriod", Some("eviction-pressure-transition-period"), Shape::Scalar),
    ("evictionMaxPodGracePeriod", Some("eviction-max-pod-grace-period"), Shape::Scalar),
    ("imageMinimumGCAge", Some("minimum-image-ttl-duration"), Shape::Scalar),
    ("imageGCHighThresholdPercent", Some("image-gc-high-threshold"), Shape::Scalar),
    ("cgroupRoot", Some("cgroup-root"), Shape::Scalar),
    ("containerRuntimeEndpoint", Some("container-runtime-endpoint"), Shape::Scalar),
    ("podLogsDir", None, Shape::Scalar),
    ("mergeDefaultEvictionSettings", None, Shape::Scalar),
];

pub(super) fn is_known_key(key: &str) -> bool {
    FIELDS.iter().any(|(known, ..)| *known == key)
}

/// A value as it was written, and where.
#[derive(Clone, Debug)]
pub(super) struct Written {
    pub text: String,
    pub source: String,
    pub is_flag: bool,
}

#[derive(Default)]
pub(super) struct Merged {
    scalars: BTreeMap<&'static str, Written>,
    maps: BTreeMap<&'static str, BTreeMap<String, Written>>,
    pub notes: Vec<String>,
}

impl Merged {
    pub fn of(inputs: &Inputs) -> Result<Self> {
        let mut merged = Self::default();
        if let Some(config) = &inputs.config {
            merged.patch(config, false)?;
            merged.note_misspelt_keys(config);
            merged.add_default_thresholds(config);
        }
        if let Some(drop_ins) = &inputs.drop_ins {
            // Kubelet writes the config out as JSON to patch it, and an empty list does not survive that.
            merged.scalars.retain(|_, value| !value.text.is_empty());
            drop_ins.iter().try_for_each(|drop_in| merged.patch(drop_in, true))?;
        }
        merged.apply_flags(&inputs.flags)?;
        Ok(merged)
    }

    pub fn scalar(&self, key: &str) -> Option<&Written> {
        self.scalars.get(key)
    }

    pub fn map(&self, key: &str) -> impl Iterator<Item = (&String, &Written)> + use<'_> {
        self.maps.get(key).into_iter().flatten()
    }

    /// A JSON merge patch: maps merge by key, and null deletes.
    fn patch(&mut self, document: &Document, is_drop_in: bool) -> Result<()> {
        let name = &document.name;
        let written = |text| Written { text, source: name.clone(), is_flag: false };
        for (key, _, shape) in FIELDS {
            let Some(value) = document.fields.get(key) else { continue };
            match (shape, value) {
                (_, Value::Null) => {
                    self.maps.remove(key);
                    self.scalars.remove(key);
                }
                (Shape::Map(_), Value::Object(entries)) => {
                    let map = self.maps.entry(key).or_default();
                    for (entry, value) in entries {
                        match scalar(value) {
                            Some(text) => map.insert(entry.clone(), written(text)),
                            None if value.is_null() && is_drop_in => map.remove(entry),
                            None => bail!("{name}: {key}: {entry} needs a single value"),
                        };
                    }
                }
                (Shape::Map(_), _) => bail!("{name}: {key} must be a map, with one `name: value` on each line"),
                (Shape::List, _) => {
                    let items = value.as_array().with_context(|| format!("{name}: {key} must be a list"))?;
                    self.scalars.insert(key, written(items.iter().filter_map(scalar).collect::<Vec<_>>().join(",")));
                }
                (Shape::Scalar, _) => {
                    let text = scalar(value).with_context(|| format!("{name}: {key} needs a single value"))?;
                    self.scalars.insert(key, written(text));
                }
            }
        }
        Ok(())
    }

    fn note_misspelt_keys(&mut self, config: &Document) {
        for key in config.fields.keys().filter(|key| !is_known_key(key)) {
            let bare = key.replace(['-', '_'], "");
            if let Some((meant, ..)) = FIELDS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(&bare)) {
                self.notes.push(format!("kubelet ignores {key} in {}: the key is {meant}", config.name));
            } else if let Ok(signal) = key.trim().parse::<Signal>() {
                self.notes.push(format!("kubelet ignores {signal} in {}: indent it, with plain spaces", config.name));
            }
        }
    }

    /// Defaults come only with a config file, and one threshold in it discards them all.
    fn add_default_thresholds(&mut self, config: &Document) {
        let merges = self.scalar("mergeDefaultEvictionSettings").is_some_and(|value| value.text == "true");
        if !config.is_final && (merges || !self.maps.contains_key("evictionHard")) {
            let hard = self.maps.entry("evictionHard").or_default();
            for (signal, text) in DEFAULT_HARD {
                let default = Written { text: text.to_owned(), source: "kubelet's default".to_owned(), is_flag: false };
                hard.entry(signal.to_owned()).or_insert(default);
            }
        }
    }

    /// A flag replaces the files' whole map or list, and adds to it when repeated. Only feature gates merge.
    fn apply_flags(&mut self, flags: &Flags) -> Result<()> {
        for (key, flag, shape) in FIELDS {
            let Some(flag) = flag else { continue };
            for (repeat, given) in flags.all(flag).enumerate() {
                let source = format!("--{flag} in {}", given.origin);
                let written = |text: &str| Written { text: text.to_owned(), source: source.clone(), is_flag: true };
                let Shape::Map(separator) = shape else {
                    let earlier = self.scalar(key).filter(|_| shape == Shape::List && repeat > 0);
                    let text = earlier.map_or(given.value.to_owned(), |it| format!("{},{}", it.text, given.value));
                    self.scalars.insert(key, written(&text));
                    continue;
                };
                let map = self.maps.entry(key).or_default();
                if repeat == 0 && key != "featureGates" {
                    map.clear();
                }
                for pair in given.value.split(',').filter(|pair| !pair.is_empty()) {
                    let (entry, text) = pair
                        .split_once(separator)
                        .with_context(|| format!("{source}: {pair:?} lacks a {separator}"))?;
                    map.insert(entry.trim().to_owned(), written(text.trim()));
                }
            }
        }
        Ok(())
    }
}

/// A single value as text. People leave the quotes off numbers.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

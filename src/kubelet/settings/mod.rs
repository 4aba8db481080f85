//! Kubelet's settings once merged and checked, and the lines that follow from them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::SignedDuration;

use super::Inputs;
use super::flags::is_true;
use super::merge::{Merged, Written};
use crate::model::{Amount, Filesystem, Line, LineKind, Quantity, Signal};

/// Paths are as the node sees them.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// A signal that is off is absent.
    pub hard: BTreeMap<Signal, Threshold>,
    pub soft: BTreeMap<Signal, Threshold>,
    pub soft_grace_ms: BTreeMap<Signal, i64>,
    pub minimum_reclaim: BTreeMap<Signal, Threshold>,
    /// Whether the hard memory threshold holds for the pods' parent cgroup too.
    pub enforces_allocatable: bool,
    pub pressure_transition_ms: i64,
    pub max_pod_grace_s: i64,
    pub kube_reserved: BTreeMap<String, Quantity>,
    pub system_reserved: BTreeMap<String, Quantity>,
    pub image_minimum_gc_age_ms: i64,
    pub image_gc_high_percent: i64,
    /// The feature gate, if it is set. It is on by default from 1.37.
    pub hugepage_aware_eviction: Option<bool>,
    pub root_dir: PathBuf,
    pub pod_logs_dir: PathBuf,
    pub cgroup_root: String,
    pub runtime_endpoint: Option<String>,
    pub hostname_override: Option<String>,
    /// Kubelet's own credentials.
    pub kubeconfig: Option<PathBuf>,
    /// What a reader should know about these settings, a sentence each.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Threshold {
    /// As `/configz` shows it.
    pub written: String,
    pub level: Amount,
    pub source: String,
}

/// Kubelet's usual directories, and no thresholds.
impl Default for Settings {
    fn default() -> Self {
        Self {
            hard: BTreeMap::new(),
            soft: BTreeMap::new(),
            soft_grace_ms: BTreeMap::new(),
            minimum_reclaim: BTreeMap::new(),
            enforces_allocatable: true,
            pressure_transition_ms: 300_000,
            max_pod_grace_s: 0,
            kube_reserved: BTreeMap::new(),
            system_reserved: BTreeMap::new(),
            image_minimum_gc_age_ms: 120_000,
            image_gc_high_percent: 85,
            hugepage_aware_eviction: None,
            root_dir: "/var/lib/kubelet".into(),
            pod_logs_dir: "/var/log/pods".into(),
            cgroup_root: "/".to_owned(),
            runtime_endpoint: None,
            hostname_override: None,
            kubeconfig: None,
            notes: Vec::new(),
        }
    }
}

impl Settings {
    /// Whether kubelet takes the hugepage pool off `memory.available`.
    pub fn counts_hugepages(&self, version: crate::model::KubeletVersion) -> bool {
        self.hugepage_aware_eviction.unwrap_or(version >= crate::model::KubeletVersion(37))
    }

    /// What kubelet sets aside for itself and the rest of the host.
    pub fn reserved_memory_bytes(&self) -> i64 {
        let each = [&self.kube_reserved, &self.system_reserved].map(|reserved| reserved.get("memory")?.value());
        each.into_iter().flatten().fold(0, i64::saturating_add)
    }

    /// Fails on thresholds that kubelet would refuse to start with.
    pub fn merge(inputs: &Inputs) -> Result<Self> {
        let (merged, flags, default) = (Merged::of(inputs)?, &inputs.flags, Self::default());
        let text = |key| merged.scalar(key).map(|it| it.text.clone()).filter(|text| !text.is_empty());
        let reserved = |key| merged.map(key).map(|(name, it)| (name.clone(), it.text.as_str().into())).collect();
        let enforced = merged.scalar("enforceNodeAllocatable");
        let hugepage_gate = merged.map("featureGates").find(|(gate, _)| *gate == "HugepageAwareEviction");
        let mut settings = Self {
            hard: by_signal(&merged, "evictionHard", threshold)?,
            soft: by_signal(&merged, "evictionSoft", threshold)?,
            soft_grace_ms: by_signal(&merged, "evictionSoftGracePeriod", |it| duration_ms(it).map(Some))?,
            minimum_reclaim: by_signal(&merged, "evictionMinimumReclaim", reclaim)?,
            enforces_allocatable: enforced.is_none_or(|it| it.text.split(',').any(|item| item == "pods"))
                && !flags.is_on("experimental-allocatable-ignore-eviction"),
            pressure_transition_ms: number(&merged, "evictionPressureTransitionPeriod", period_ms)?
                .unwrap_or(default.pressure_transition_ms),
            max_pod_grace_s: number(&merged, "evictionMaxPodGracePeriod", integer)?.unwrap_or(default.max_pod_grace_s),
            kube_reserved: reserved("kubeReserved"),
            system_reserved: reserved("systemReserved"),
            image_minimum_gc_age_ms: number(&merged, "imageMinimumGCAge", period_ms)?
                .unwrap_or(default.image_minimum_gc_age_ms),
            image_gc_high_percent: number(&merged, "imageGCHighThresholdPercent", integer)?
                .unwrap_or(default.image_gc_high_percent),
            hugepage_aware_eviction: hugepage_gate.map(|(_, it)| is_true(&it.text)),
            root_dir: flags.get("root-dir").map_or(default.root_dir, PathBuf::from),
            pod_logs_dir: text("podLogsDir").map_or(default.pod_logs_dir, PathBuf::from),
            cgroup_root: text("cgroupRoot").unwrap_or(default.cgroup_root),
            runtime_endpoint: text("containerRuntimeEndpoint"),
            hostname_override: flags.get("hostname-override").map(str::to_owned),
            kubeconfig: flags.get("kubeconfig").map(PathBuf::from),
            notes: merged.notes.clone(),
        };
        for (signal, threshold) in &settings.soft {
            ensure!(
                settings.soft_grace_ms.contains_key(signal),
                "{}: the soft threshold for {signal} has no grace period: add one to evictionSoftGracePeriod",
                threshold.source
            );
        }
        if settings.hard.keys().chain(settings.soft.keys()).any(|&signal| is_copied(signal)) {
            let note = "kubelet ignores containerfs thresholds, and uses those of nodefs or imagefs in their place";
            settings.notes.push(note.to_owned());
        }
        if inputs.config.is_none() && merged.map("evictionHard").next().is_none() {
            settings.notes.push("a kubelet without --config has no default thresholds".to_owned());
        }
        Ok(settings)
    }

    /// Every line in force but those of containerfs, which only copy another's.
    pub fn lines(&self) -> Vec<Line> {
        let hard = self.hard.iter().map(|(signal, threshold)| (*signal, threshold, 0));
        let soft = self.soft.iter().filter_map(|(signal, it)| Some((*signal, it, *self.soft_grace_ms.get(signal)?)));
        let mut lines = Vec::new();
        for (signal, threshold, grace_ms) in hard.chain(soft).filter(|(signal, ..)| !is_copied(*signal)) {
            let line = Line {
                signal,
                // Only the grace period tells kubelet which kind it has.
                kind: if grace_ms == 0 { LineKind::Hard } else { LineKind::Soft },
                level: threshold.level.clone(),
                grace_ms,
                minimum_reclaim: self.minimum_reclaim.get(&signal).map(|it| it.level.clone()),
                source: threshold.source.clone(),
            };
            if signal == Signal::Memory && line.kind == LineKind::Hard && self.enforces_allocatable {
                let source = format!("{}, copied from {signal}", line.source);
                lines.push(Line { signal: Signal::AllocatableMemory, source, ..line.clone() });
            }
            lines.push(line);
        }
        lines.sort_by_key(|line| (line.kind, line.signal));
        lines
    }
}

fn is_copied(signal: Signal) -> bool {
    signal.filesystem() == Some(Filesystem::Container)
}

/// Reads one value. `None` means that it counts as not set.
type Reader<T> = fn(&Written) -> Result<Option<T>>;

fn by_signal<T>(merged: &Merged, key: &str, read: Reader<T>) -> Result<BTreeMap<Signal, T>> {
    let mut values = BTreeMap::new();
    for (name, written) in merged.map(key) {
        let known = || Signal::ALL.iter().copied().filter(|signal| signal.is_kubelets());
        let signal = known().find(|signal| signal.name() == name).with_context(|| {
            let names = known().map(Signal::name).collect::<Vec<_>>().join(", ");
            format!("{}: {key}: {name:?} is not one of kubelet's signals: {names}", written.source)
        })?;
        let value = read(written).with_context(|| format!("{}: {key}: {name}", written.source))?;
        values.extend(value.map(|value| (signal, value)));
    }
    Ok(values)
}

fn number(merged: &Merged, key: &str, read: Reader<i64>) -> Result<Option<i64>> {
    merged.scalar(key).map_or(Ok(None), |it| read(it).with_context(|| format!("{}: {key}", it.source)))
}

fn amount(written: &Written) -> Result<Threshold> {
    let level = written.text.parse().map_err(anyhow::Error::msg)?;
    Ok(Threshold { written: written.text.clone(), level, source: written.source.clone() })
}

fn threshold(written: &Written) -> Result<Option<Threshold>> {
    // Kubelet compares the text, so `100.0%` is a live threshold.
    if matches!(written.text.as_str(), "0%" | "100%") {
        return Ok(None);
    }
    let threshold = amount(written)?;
    ensure!(threshold.level != Amount::Absolute(0), "kubelet refuses a threshold of 0: write 0% to turn it off");
    Ok(Some(threshold))
}

fn reclaim(written: &Written) -> Result<Option<Threshold>> {
    let reclaim = amount(written)?;
    ensure!(reclaim.level != Amount::Share(0.0), "kubelet refuses a minimum reclaim of 0%: write 0 or leave it out");
    Ok(Some(reclaim))
}

fn integer(written: &Written) -> Result<Option<i64>> {
    written.text.parse().map(Some).map_err(|_| anyhow!("{:?} is not a whole number", written.text))
}

/// In a file, where kubeadm and kops write `0s` for everything, zero stands for the default.
fn period_ms(written: &Written) -> Result<Option<i64>> {
    Ok(Some(duration_ms(written)?).filter(|&ms| ms != 0 || written.is_flag))
}

fn duration_ms(written: &Written) -> Result<i64> {
    let text = if written.text == "0" { "0s" } else { &written.text };
    let duration = text.parse::<SignedDuration>().ok().filter(|it| !it.is_negative());
    let duration = duration.with_context(|| format!("{text:?} is not a period: write it like 30s or 1m30s"))?;
    Ok(duration.as_millis().try_into().unwrap_or(i64::MAX))
}

#[cfg(test)]
mod tests;

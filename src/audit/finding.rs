//! What an audit can find, and how a finding is waived.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;

/// Scripts and waivers rely on these names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Id {
    NoCriticalPriority,
    PriorityMismatch,
    OomExposed,
    TightMemoryLimit,
    MemoryLimitHit,
    OomKilled,
    NoCpuRequest,
    MissingToleration,
    AutoscalerEviction,
    TenantSystemClass,
    UnverifiedAddon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: Id,
    pub severity: Severity,
    pub why: String,
    pub fix: String,
    /// A merge patch of the pod template.
    #[serde(skip)]
    pub patch: Option<Value>,
}

impl Finding {
    pub fn new(id: Id, severity: Severity, why: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { id, severity, why: why.into(), fix: fix.into(), patch: None }
    }

    pub fn patched(self, patch: Option<Value>) -> Self {
        Self { patch, ..self }
    }
}

/// `ID`, `ID:NAME` or `ID:NAMESPACE/NAME`.
#[derive(Clone, Debug)]
pub struct Waiver {
    id: Id,
    workload: Option<String>,
}

impl Waiver {
    pub fn covers(&self, id: Id, namespace: &str, name: &str) -> bool {
        self.id == id
            && self.workload.as_ref().is_none_or(|wanted| match wanted.split_once('/') {
                Some(parts) => parts == (namespace, name),
                None => wanted == name,
            })
    }
}

impl FromStr for Waiver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (id, workload) = text.split_once(':').map_or((text, None), |(id, workload)| (id, Some(workload.into())));
        Ok(Self { id: id.parse()?, workload })
    }
}

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        ValueEnum::from_str(text, false).map_err(|_| {
            let known: Vec<_> = Self::value_variants().iter().map(Self::to_string).collect();
            format!("{text:?} is no finding; use one of {}", known.join(", "))
        })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

fn write_name(value: &impl ValueEnum, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    value.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
}

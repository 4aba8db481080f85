//! The fixes that need no human decision, as `kubectl patch` commands.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Finding, Id, Identity, Report, Verdict};
use crate::model::text::printable;

#[derive(Serialize)]
pub struct Patches<'a> {
    patches: Vec<Patch<'a>>,
}

#[derive(Serialize)]
struct Patch<'a> {
    #[serde(flatten)]
    identity: &'a Identity,
    fixes: Vec<Id>,
    /// A JSON merge patch of the workload.
    patch: Value,
}

pub fn patches(report: &Report) -> Patches<'_> {
    Patches { patches: report.workloads.iter().filter_map(patch).collect() }
}

/// A script for `sh`. What cannot be patched is in its comments. `flags` pick the cluster.
pub fn script(report: &Report, flags: &[String]) -> String {
    let comment = |text: String| format!("# {}\n", printable(&text));
    let mut script = String::from("set -e\n");
    script.extend(report.notes.iter().map(|note| comment(format!("note: {note}"))));
    for workload in report.workloads.iter().filter(|workload| !workload.findings.is_empty()) {
        let Identity { kind, name, namespace } = &workload.identity;
        script += "\n";
        script += &comment(format!("{kind} {name}"));
        for finding in &workload.findings {
            let advice = if is_patched(workload, finding) { "patched below" } else { &finding.fix };
            script += &comment(format!("{}: {advice}", finding.id));
        }
        let Some(Patch { patch, .. }) = patch(workload) else { continue };
        if let Some(manager) = &workload.manager {
            script += &comment(format!("It is managed by {manager}, which may undo this: change it there too."));
        }
        let mut words = vec!["kubectl".into(), "patch".into(), format!("{}/{name}", kind.to_lowercase())];
        if namespace.is_empty() {
            script += &comment("Its manifest names no namespace, so kubectl uses its own; audit -n sets one.".into());
        } else {
            words.extend(["-n".into(), namespace.clone()]);
        }
        words.extend(flags.iter().cloned().chain(["--type", "merge", "-p"].map(String::from)));
        let quoted: Vec<_> = words.iter().chain([&patch.to_string()]).map(|word| quote(word)).collect();
        script += &(quoted.join(" ") + "\n");
    }
    script
}

fn patch(workload: &Verdict) -> Option<Patch<'_>> {
    let fixed: Vec<_> = workload.findings.iter().filter(|finding| is_patched(workload, finding)).collect();
    let mut template = json!({});
    for part in fixed.iter().filter_map(|finding| finding.patch.as_ref()) {
        merge(&mut template, part);
    }
    (!fixed.is_empty()).then(|| Patch {
        identity: &workload.identity,
        fixes: fixed.iter().map(|finding| finding.id).collect(),
        patch: json!({"spec": {"template": template}}),
    })
}

/// No cluster holds an object whose name the API server would refuse.
fn is_patched(workload: &Verdict, finding: &Finding) -> bool {
    let Identity { name, namespace, .. } = &workload.identity;
    let valid =
        |name: &str| !name.starts_with('-') && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
    finding.patch.is_some() && workload.patchable && !name.is_empty() && valid(name) && valid(namespace)
}

/// Keeps nulls, which delete a field when the result is applied.
fn merge(target: &mut Value, part: &Value) {
    match (target, part) {
        (Value::Object(target), Value::Object(part)) => {
            part.iter().for_each(|(key, value)| merge(target.entry(key).or_insert(Value::Null), value));
        }
        (target, part) => *target = part.clone(),
    }
}

pub(super) fn quote(word: &str) -> String {
    shlex::try_quote(&printable(word)).expect("printable text holds no NUL").into_owned()
}

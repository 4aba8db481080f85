//! Turns a config file's text into settings, or says what is wrong, where, and what to write.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rules::{RULES, Rule};
use super::{Config, LIMITS, Selector, lines};

/// `name` stands for the file in errors.
pub fn parse(text: &str, name: &str) -> Result<Config> {
    let mut documents = LIMITS.documents(text, name)?;
    ensure!(documents.len() <= 1, "{name} holds {} YAML documents; join them by removing `---`", documents.len());
    let mut document = documents.pop().unwrap_or_else(|| json!({}));
    let mut path = Vec::new();
    if let Err(fault) = check_section(&mut document, &mut path) {
        bail!("{name}:{}: {fault}", lines::find(text, &path));
    }
    Ok(serde_json::from_value(document)?)
}

/// Drops keys without a value, so that they take their defaults. On a fault, `path` is left pointing at it.
fn check_section(section: &mut Value, path: &mut Vec<String>) -> Result<(), String> {
    let prefix: String = path.iter().map(|key| format!("{key}.")).collect();
    let mut known: Vec<&str> =
        RULES.iter().filter_map(|rule| rule.key.strip_prefix(&prefix)?.split('.').next()).collect();
    known.dedup();
    let Value::Object(entries) = section else {
        let name = path.last().map_or("the file".into(), |key| format!("`{key}`"));
        return Err(format!("{name} must hold `key: value` lines; its keys are {}", known.join(", ")));
    };
    for (key, value) in entries.iter_mut() {
        path.push(key.clone());
        let full_key = format!("{prefix}{key}");
        if !known.contains(&key.as_str()) {
            return Err(match likely_meant(key, &prefix, &known) {
                Some(meant) => format!("unknown key `{}`; did you mean {meant}?", brief(&full_key)),
                None => format!("unknown key `{}`; the keys here are {}", brief(&full_key), known.join(", ")),
            });
        }
        match RULES.iter().find(|rule| rule.key == full_key) {
            _ if value.is_null() => {}
            Some(rule) => check_setting(rule, value, path)?,
            None => check_section(value, path)?,
        }
        path.pop();
    }
    entries.retain(|_, value| !value.is_null());
    Ok(())
}

fn check_setting(rule: &Rule, value: &Value, path: &mut Vec<String>) -> Result<(), String> {
    let Rule { key, wants, .. } = rule;
    let is_list = allows(rule, &json!([]));
    match value {
        Value::Array(items) if is_list => match items.iter().position(|item| !allows(rule, &json!([item]))) {
            None => Ok(()),
            Some(index) => {
                path.push(index.to_string());
                Err(format!("`{key}` cannot hold {}; write {wants}", describe(&items[index])))
            }
        },
        _ if is_list => Err(format!("`{key}` must be a list; start each item with `- ` and write {wants}")),
        _ if allows(rule, value) => Ok(()),
        Value::String(text) if text.parse().is_ok_and(|number| allows(rule, &Value::Number(number))) => {
            Err(format!("`{key}` is a number; remove the quotes"))
        }
        _ => Err(format!("`{key}` cannot be {}; write {wants}", describe(value))),
    }
}

/// Tries the value in a config that sets nothing else, so that a fault can only be its own.
fn allows(rule: &Rule, value: &Value) -> bool {
    // serde would also fill a struct from a list, and an enum from a mapping.
    let is_shaped = match value {
        Value::Array(items) => items.iter().all(|item| !item.is_array()),
        _ => !value.is_object(),
    };
    let alone = rule.key.rsplit('.').fold(value.clone(), |inner, key| json!({ key: inner }));
    is_shaped && serde_json::from_value(alone).is_ok_and(|config| (rule.holds)(&config))
}

/// A misspelt key of this section, or else a key that belongs in another.
fn likely_meant(key: &str, prefix: &str, known: &[&str]) -> Option<String> {
    let plain = |key: &str| key.rsplit('.').next().unwrap_or(key).replace(['-', '_'], "").to_lowercase();
    let likeness = |other: &str| strsim::jaro_winkler(&plain(&brief(key)), &plain(other));
    let here = known.iter().map(|key| (format!("`{prefix}{key}`"), likeness(key)));
    let elsewhere = RULES.iter().filter(|rule| prefix.is_empty() || !rule.key.starts_with(prefix)).map(|rule| {
        let place = match rule.key.split_once('.') {
            Some((section, key)) => format!("`{key}`, indented under `{section}:`"),
            None => format!("`{}`, not indented", rule.key),
        };
        (place, likeness(rule.key))
    });
    // Of equals, `max_by` takes the last.
    let (meant, likeness) = elsewhere.chain(here).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (likeness > 0.82).then_some(meant)
}

/// A selector has several parts, so the one at fault is named too.
fn describe(value: &Value) -> String {
    let shown = brief(&value.to_string());
    match Selector::deserialize(value) {
        Err(cause) if value.get("namespace").or(value.get("labels")).is_some() => {
            format!("{shown} ({})", brief(&cause.to_string()))
        }
        _ => shown,
    }
}

fn brief(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

//! Brings an entry of an earlier recording to the present format.

use serde_json::{Map, Value, json};

/// From format 1, whose checkpoints held the policy's own state and whose holds were named by resource.
pub fn from_version_1(entry: &mut Value) {
    if let Some(state) = entry.pointer_mut("/checkpoint/state") {
        *state = plain_state(state);
    }
    let commands = entry.pointer_mut("/step/commands").and_then(Value::as_array_mut).into_iter().flatten();
    let holds =
        commands.filter_map(Value::as_object_mut).flatten().filter(|(name, _)| *name == "hold" || *name == "release");
    for hold in holds.filter_map(|(_, hold)| hold.as_object_mut()) {
        let kind = match hold.get("resource").and_then(Value::as_str) {
            Some("memory") => "memory.high",
            Some("pids") => "pids.max",
            _ => "cgroup.freeze",
        };
        hold.insert("kind".into(), kind.into());
    }
}

/// Drops what only the policy that wrote the entry understands.
pub fn from_another_policy(entry: &mut Value) {
    if let Some(state) = entry.pointer_mut("/checkpoint/state").and_then(Value::as_object_mut) {
        state.remove("working");
    }
}

fn plain_state(old: &Value) -> Value {
    let mut node = old["world"].clone();
    if let Some((node, images)) = node.as_object_mut().zip(old.pointer("/reserves/spare_images")) {
        node.insert("spare_images".into(), images.clone());
    }
    let gauges = old["gauges"].as_object().into_iter().flatten();
    let usage: Map<_, _> = gauges.map(|(signal, gauge)| (signal.clone(), usage_history(&gauge["ledger"]))).collect();
    json!({"node": node, "usage": usage, "brakes": old["response"]["brakes"]})
}

fn usage_history(ledger: &Value) -> Value {
    let named = ["peak", "older", "newer"].map(|name| &ledger[name]).into_iter().filter(|sample| sample.is_object());
    let mut samples: Vec<_> = ledger["steps"].as_array().into_iter().flatten().chain(named).collect();
    samples.sort_by_key(|sample| sample["at_ms"].as_i64());
    samples.dedup_by_key(|sample| sample["at_ms"].as_i64());
    let sample = |old: &Value| {
        let mut pods: Vec<_> =
            old["pods"].as_object().into_iter().flatten().map(|(id, usage)| (id, usage.clone())).collect();
        pods.sort_by_key(|(id, _)| *id);
        for usage in pods.iter_mut().filter_map(|(_, usage)| usage.as_object_mut()) {
            let real = usage.get("real").cloned().unwrap_or_default();
            usage.extend([("peak".into(), real), ("peak_ms".into(), old["at_ms"].clone())]);
        }
        json!({"at_ms": old["at_ms"], "available": old["level"], "pods": pods})
    };
    samples.into_iter().map(sample).collect()
}

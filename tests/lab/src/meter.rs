//! What a service on the node uses.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::lab::Lab;

pub fn spread(mut figures: Vec<f64>) -> Value {
    let each = figures.clone();
    figures.sort_by(f64::total_cmp);
    json!({"each": each, "count": figures.len(), "median": figures.get(figures.len() / 2), "worst": figures.last()})
}

fn in_process(unit: &str, command: &str) -> String {
    format!("cd /proc/$(systemctl show -P MainPID {unit}) && {command}")
}

pub fn process_id(lab: &Lab, unit: &str) -> Result<f64> {
    lab.node_number(&in_process(unit, "cut -d' ' -f1 stat"))
}

/// Since it started. Threads of one name are added up.
pub fn cpu_ms_by_thread(lab: &Lab, unit: &str) -> Result<BTreeMap<String, f64>> {
    let lines = lab.node(&in_process(unit, "for task in task/*; do paste $task/comm $task/schedstat; done"))?;
    let mut threads = BTreeMap::new();
    for (name, figures) in lines.lines().filter_map(|line| line.split_once('\t')) {
        let ns: f64 = figures.split(' ').next().unwrap_or_default().parse()?;
        *threads.entry(name.to_owned()).or_default() += (ns / 1e6).round();
    }
    Ok(threads)
}

fn mib(lab: &Lab, unit: &str, field: &str, file: &str) -> Result<f64> {
    Ok((lab.node_number(&in_process(unit, &format!("grep ^{field}: {file} | tr -dc 0-9")))? / 10.24).round() / 100.0)
}

/// From the page tables. `VmRSS` can lag by megabytes.
pub fn resident_mib(lab: &Lab, unit: &str) -> Result<f64> {
    mib(lab, unit, "Rss", "smaps_rollup")
}

pub fn peak_mib(lab: &Lab, unit: &str) -> Result<f64> {
    Ok(mib(lab, unit, "VmHWM", "status")?.max(resident_mib(lab, unit)?))
}

pub fn descriptors(lab: &Lab, unit: &str) -> Result<f64> {
    lab.node_number(&in_process(unit, "ls fd | wc -l"))
}

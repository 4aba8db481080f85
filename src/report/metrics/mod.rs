//! The `/metrics` page. `docs/metrics.md` lists every name.

mod page;
mod totals;
mod view;

use std::time::Duration;

use super::counters::Counters;
use super::workloads::Workloads;
use crate::model::{Resource, View};
use page::Page;

/// What is known even when the guard thread does not answer.
pub struct Vitals {
    pub started_unix_s: i64,
    pub loop_age_ms: i64,
    pub ready: bool,
    pub dropped_log_lines: u64,
}

/// `view` comes with its age.
pub fn page(vitals: &Vitals, counters: &Counters, workloads: &Workloads, view: Option<(View, Duration)>) -> String {
    let mut page = Page::default();
    page.gauge("start_time_seconds", "When the guard started, in Unix time.").add(&[], vitals.started_unix_s as f64);
    page.gauge("loop_age_seconds", "Time since the guard's loop last turned.").add(&[], seconds(vitals.loop_age_ms));
    page.gauge("ready", "1 while /readyz succeeds.").add(&[], vitals.ready.into());
    page.counter("log_lines_dropped", "Log lines lost because standard error did not take them.")
        .add(&[], vitals.dropped_log_lines as f64);
    totals::write(&mut page, counters);
    totals::by_workload(&mut page, workloads);
    if let Some((view, age)) = view {
        view::write(&mut page, &view, age);
    }
    page.encode()
}

fn seconds(ms: i64) -> f64 {
    ms as f64 / 1e3
}

/// One metric has one unit, so each amount has a name for each of these.
fn unit(resource: Resource) -> &'static str {
    match resource {
        Resource::Memory | Resource::Disk => "bytes",
        Resource::Inodes => "inodes",
        Resource::Pids => "tasks",
    }
}

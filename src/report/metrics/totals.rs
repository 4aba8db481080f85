//! The counters. Those that alerts read start at zero, because `increase` cannot see a series being born. The wide
//! ones appear with their first event.

use std::sync::atomic::Ordering::Relaxed;

use super::{Page, unit};
use crate::model::{Obstacle, Resource, Rung, Verdict};
use crate::report::counters::{Counters, REACTION_BOUNDS_S};
use crate::report::workloads::{Series, Workloads};

pub fn write(page: &mut Page, counters: &Counters) {
    decisions(page, counters);
    actions(page, counters);
    relief(page, counters);
    for (outcome, count) in ["failed", "done"].into_iter().zip(&counters.reloads) {
        page.counter("config_reloads", "Attempts to reload the config file.")
            .add(&[("outcome", outcome)], count.get() as f64);
    }
    page.gauge("config_last_reload_successful", "0 while the config file is refused and the old settings hold.")
        .add(&[], (!counters.last_reload_failed.load(Relaxed)).into());
}

fn decisions(page: &mut Page, counters: &Counters) {
    for &resource in Resource::ALL {
        let labels = [("resource", resource.name())];
        page.counter("decisions", "Victims that the guard picked and acted on.")
            .add(&labels, counters.decisions[resource as usize].get() as f64);
        page.counter("would_act", "Victims that the guard picked in report mode.")
            .add(&labels, counters.would_act[resource as usize].get() as f64);
    }
    for &obstacle in Obstacle::ALL {
        page.counter("blocked", "Times that the guard did not act, or could go no further.")
            .add(&[("obstacle", obstacle.name())], counters.blocked[obstacle as usize].get() as f64);
    }
    page.counter("own_limit_warnings", "Times that a protected pod was near its own memory limit, or killed.")
        .add(&[], counters.own_limit.get() as f64);
}

/// Families of their own, so that the totals above keep their series that start at zero.
pub fn by_workload(page: &mut Page, workloads: &Workloads) {
    for (Series { namespace, workload, resource, is_dry }, &count) in &workloads.0 {
        let family = match is_dry {
            true => page.counter("workload_would_act", "Victims that the guard picked in report mode, by workload."),
            false => page.counter("workload_decisions", "Victims that the guard picked and acted on, by workload."),
        };
        family
            .add(&[("resource", resource.name()), ("pod_namespace", namespace), ("workload", workload)], count as f64);
    }
}

fn actions(page: &mut Page, counters: &Counters) {
    for &verdict in Verdict::ALL {
        let mut total = 0;
        for &rung in Rung::ALL {
            for &resource in Resource::ALL {
                let count = counters.actions[rung as usize][resource as usize][verdict as usize].get();
                total += count;
                if count > 0 {
                    let labels = [("rung", rung.name()), ("resource", resource.name()), ("outcome", verdict.name())];
                    page.counter("actions", "Attempts at a rung of the ladder.").add(&labels, count as f64);
                }
            }
        }
        if matches!(verdict, Verdict::Forbidden | Verdict::Unanswered | Verdict::Failed) {
            page.counter("action_failures", "Attempts at any rung that went wrong.")
                .add(&[("outcome", verdict.name())], total as f64);
        }
    }
    page.histogram(
        "reaction_seconds",
        "Time from the sample that made a line due to the first rung taken.",
        counters.reactions_us.get() as f64 / 1e6,
        REACTION_BOUNDS_S.into_iter().zip(counters.reactions.iter().map(|count| count.get())).collect(),
    );
}

fn relief(page: &mut Page, counters: &Counters) {
    for (result, count) in ["no-relief", "relieved"].into_iter().zip(&counters.ended) {
        page.counter("decisions_ended", "Decisions that ran their course, by whether the victim's usage fell.")
            .add(&[("result", result)], count.get() as f64);
    }
    for &resource in Resource::ALL {
        let (labels, unit) = ([("resource", resource.name())], unit(resource));
        page.counter(&format!("relief_predicted_{unit}"), "What stopping the victims was expected to free.")
            .add(&labels, counters.relief_predicted[resource as usize].get() as f64);
        page.counter(&format!("relief_measured_{unit}"), "What stopping the victims freed.")
            .add(&labels, counters.relief_measured[resource as usize].get() as f64);
    }
}

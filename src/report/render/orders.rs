//! Kubelet's queue and the guard's order for one resource, in full.

use super::paint::{FAINT, HEADING, PLAIN, PROTECTED, Paint};
use crate::model::text::{aligned, printable};
use crate::model::{Orders, Ranked, Resource};

/// Three tables with their columns aligned. `limit` cuts each to its head and its protected pods.
pub fn orders(resource: Resource, orders: &Orders, limit: Option<usize>, colour: bool) -> String {
    let paint = Paint { colour };
    let table = |title: &str, pods: &[Ranked], if_empty: &str| {
        let body = if pods.is_empty() { format!("{if_empty}\n") } else { table(resource, pods, orders, limit, paint) };
        format!("{}\n{body}", paint.with(HEADING, &format!("{title} ({resource})")))
    };
    let mut tables = vec![
        table("Kubelet's queue", &orders.kubelet, "No pods."),
        table("The guard's order", &orders.guard, "No pod may be picked."),
    ];
    if !orders.spared.is_empty() {
        tables.push(table("Spared by the guard", &orders.spared, ""));
    }
    tables.join("\n")
}

fn table(resource: Resource, pods: &[Ranked], orders: &Orders, limit: Option<usize>, paint: Paint) -> String {
    let shown: Vec<_> = head(pods, limit.unwrap_or(usize::MAX)).collect();
    let mut cells = String::from("#\tPOD\tPRIORITY\tUSAGE\tREQUEST\tGROWTH\tNOTE\n");
    for pod in &shown {
        let row = [
            pod.place.map(|place| place.to_string()),
            Some(name(pod)),
            Some(pod.priority.to_string()),
            Some(orders.usage_of(pod).map_or("?".into(), |usage| resource.show(usage))),
            Some(resource.show(pod.request)),
            growth(resource, pod),
            Some(printable(&note(pod).unwrap_or_default())),
        ];
        cells += &(row.map(|cell| cell.unwrap_or("-".into())).join("\t") + "\n");
    }
    let styles = shown.iter().map(|pod| if pod.protected.is_some() { PROTECTED } else { PLAIN });
    let rows = aligned(&cells);
    let rows = rows.lines().zip([FAINT].into_iter().chain(styles));
    let mut table: String = rows.map(|(row, style)| paint.with(style, row.trim_end()) + "\n").collect();
    if shown.len() < pods.len() {
        table += &(paint.with(FAINT, &format!("and {} more", pods.len() - shown.len())) + "\n");
    }
    table
}

/// The first `limit` pods, and the protected ones further down that kubelet could evict.
pub fn head(pods: &[Ranked], limit: usize) -> impl Iterator<Item = &Ranked> {
    let (first, rest) = pods.split_at(limit.min(pods.len()));
    first.iter().chain(rest.iter().filter(|pod| is_exposed(pod)))
}

pub fn is_exposed(pod: &Ranked) -> bool {
    pod.protected.is_some() && pod.place.is_some()
}

pub fn name(pod: &Ranked) -> String {
    printable(&format!("{}/{}", pod.namespace, pod.name))
}

/// `+30Mi/s`
pub fn growth(resource: Resource, pod: &Ranked) -> Option<String> {
    pod.growth_per_s.map(|rate| format!("{}{}/s", if rate > 0 { "+" } else { "" }, resource.show(rate)))
}

/// Why the pod is protected or passed over.
pub fn note(pod: &Ranked) -> Option<String> {
    let protected = pod.protected.as_ref().map(ToString::to_string);
    match (protected, &pod.skipped) {
        (Some(why), Some(skipped)) if skipped.contains(&why) => Some(skipped.clone()),
        (Some(why), Some(skipped)) if skipped != "protected" => Some(format!("protected: {why}; {skipped}")),
        (Some(why), _) => Some(format!("protected: {why}")),
        (None, skipped) => skipped.clone(),
    }
}

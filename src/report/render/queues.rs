//! The heads of both orders on the status screen, side by side.

use std::collections::BTreeMap;

use super::orders::{is_exposed, name};
use super::paint::{FAINT, PLAIN, PROTECTED, Paint, elide};
use super::signals::short;
use crate::model::text::aligned;
use crate::model::{Orders, Ranked, Resource};

/// The resource, two amounts and the gaps between the five columns.
const FIXED_WIDTH: usize = 6 + 2 * 6 + 4 * 2;

/// `depth` says how many rows each resource gets.
pub fn table(
    orders: &BTreeMap<Resource, Orders>,
    depth: impl Fn(Resource) -> usize,
    width: usize,
    paint: Paint,
) -> Vec<String> {
    let column = width.saturating_sub(FIXED_WIDTH) / 2;
    let mut cells = String::new();
    for (&resource, orders) in orders {
        if depth(resource) == 0 || orders.kubelet.is_empty() {
            continue;
        }
        let [kubelet, guard] =
            [&orders.kubelet, &orders.guard].map(|pods| head(resource, pods, orders, depth(resource), column, paint));
        for row in 0..kubelet.len().max(guard.len()) {
            let [kubelet, guard] = [&kubelet, &guard].map(|pods| pods.get(row).map_or("\t", String::as_str));
            cells += &format!("{}\t{kubelet}\t{guard}\n", if row == 0 { resource.name() } else { "" });
        }
    }
    if cells.is_empty() {
        return Vec::new();
    }
    let headings = ["NEXT", "FOR KUBELET (* protected)", "USES", "FOR THE GUARD", "USES"];
    let headings = headings.map(|heading| paint.with(FAINT, &elide(heading, column))).join("\t");
    aligned(&format!("{headings}\n{cells}")).lines().map(|line| line.trim_end().into()).collect()
}

/// A name and an amount for each row. However few the rows, they show where the first protected pod stands.
fn head(resource: Resource, pods: &[Ranked], orders: &Orders, depth: usize, width: usize, paint: Paint) -> Vec<String> {
    let mut queue = pods.iter().filter(|pod| pod.place.is_some());
    let mut shown: Vec<_> = queue.by_ref().take(depth).collect();
    let further = queue.find(|pod| is_exposed(pod)).filter(|_| !shown.iter().any(|pod| is_exposed(pod)));
    let mut remark = String::new();
    match (further, shown.as_mut_slice()) {
        (_, []) => return vec![paint.with(FAINT, "nobody") + "\t"],
        (Some(pod), [_]) => remark = format!(" (* at {})", pod.place.unwrap_or_default()),
        (Some(pod), [.., last]) => *last = pod,
        (None, _) => {}
    }
    let cells = |pod: &Ranked| {
        let (mark, style) = if pod.protected.is_some() { ("*", PROTECTED) } else { ("", PLAIN) };
        let place = format!("{:<3}", format!("{}{mark} ", pod.place.unwrap_or_default()));
        let name = elide(&name(pod), width.saturating_sub(place.len() + remark.len()));
        let usage = orders.usage_of(pod).map_or("?".into(), |usage| short(resource, usage));
        format!("{}{}\t{usage}", paint.with(style, &(place + &name)), paint.with(PROTECTED, &remark))
    };
    shown.into_iter().map(cells).collect()
}

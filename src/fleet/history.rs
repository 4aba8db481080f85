//! The guards' decisions in one list, and their totals by workload.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::Scope;
use crate::cluster::{Cluster, Row};
use crate::model::{Decision, HISTORY_ANNOTATION, Happening, History, Resource};

#[derive(Default, Serialize)]
pub struct Decisions {
    /// Oldest first.
    pub decisions: Vec<OnNode>,
    /// Most victims first.
    pub totals: Vec<Total>,
    /// The nodes that have dropped decisions of the time that was asked for.
    pub cut: Vec<Cut>,
    /// The nodes whose history cannot be read.
    pub unreadable: Vec<String>,
}

#[derive(Serialize)]
pub struct OnNode {
    pub node: String,
    #[serde(flatten)]
    pub decision: Decision,
}

#[derive(Default, Serialize)]
pub struct Total {
    pub namespace: String,
    pub workload: String,
    pub picked: u64,
    pub would_pick: u64,
    pub resources: BTreeSet<Resource>,
    pub nodes: BTreeSet<String>,
    pub last_time: Timestamp,
}

#[derive(Serialize)]
pub struct Cut {
    pub node: String,
    pub victims_until: Option<Timestamp>,
    pub others_until: Option<Timestamp>,
}

#[derive(Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub namespace: Option<String>,
}

pub async fn gather(cluster: &Cluster, scope: &Scope, filter: &Filter) -> anyhow::Result<Decisions> {
    let mut all = Decisions::default();
    let add = |row: Row| {
        if let Some(annotation) = row.metadata.annotations.get(HISTORY_ANNOTATION) {
            all.add(&row.metadata.name, annotation, filter);
        }
    };
    scope.each_node(cluster, add).await?;
    all.decisions.sort_by_key(|it| it.decision.time);
    all.totals = totals(&all.decisions);
    Ok(all)
}

impl Decisions {
    fn add(&mut self, node: &str, annotation: &str, filter: &Filter) {
        let Some(history) = History::parse(annotation) else { return self.unreadable.push(node.into()) };
        let is_recent = |time: &Timestamp| Some(*time) >= filter.since;
        let is_wanted = |it: &Decision| {
            is_recent(&it.last_time) && (filter.namespace.is_none() || it.namespace == filter.namespace)
        };
        let wanted = history.decisions.into_iter().filter(is_wanted);
        self.decisions.extend(wanted.map(|decision| OnNode { node: node.into(), decision }));
        let [victims_until, others_until] =
            [history.victims_cut_until, history.others_cut_until].map(|it| it.filter(is_recent));
        if victims_until.or(others_until).is_some() {
            self.cut.push(Cut { node: node.into(), victims_until, others_until });
        }
    }
}

fn totals(decisions: &[OnNode]) -> Vec<Total> {
    let mut totals = BTreeMap::<_, Total>::new();
    for OnNode { node, decision } in decisions.iter().filter(|it| it.decision.picks_a_victim()) {
        let Some((namespace, workload)) = decision.namespace.as_ref().zip(decision.workload.as_ref()) else { continue };
        let new = || Total { namespace: namespace.clone(), workload: workload.clone(), ..Total::default() };
        let total = totals.entry((namespace, workload)).or_insert_with(new);
        *(if decision.is(&Happening::Decided) { &mut total.picked } else { &mut total.would_pick }) +=
            u64::from(decision.count);
        total.resources.insert(decision.resource);
        total.nodes.insert(node.clone());
        total.last_time = total.last_time.max(decision.last_time);
    }
    let mut totals: Vec<_> = totals.into_values().collect();
    totals.sort_by_key(|it| Reverse(it.picked + it.would_pick));
    totals
}

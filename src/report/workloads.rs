//! Victims by workload, for a bounded number of workloads.

use std::collections::BTreeMap;

use crate::model::{Decision, Happening, Resource};

/// Further ones share a label. A series that went and came back would look like a reset.
const MAX_SERIES: usize = 64;
const OTHERS: &str = "other";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub namespace: String,
    pub workload: String,
    pub resource: Resource,
    /// The guard only said that it would act.
    pub is_dry: bool,
}

#[derive(Default)]
pub struct Workloads(pub BTreeMap<Series, u64>);

impl Workloads {
    pub fn count(&mut self, decision: &Decision) {
        let is_dry = decision.is(&Happening::WouldAct);
        let named = decision.namespace.clone().zip(decision.workload.clone());
        let Some((namespace, workload)) = named.filter(|_| decision.picks_a_victim()) else { return };
        let mut series = Series { namespace, workload, resource: decision.resource, is_dry };
        if self.0.len() >= MAX_SERIES && !self.0.contains_key(&series) {
            (series.namespace, series.workload) = (String::new(), OTHERS.into());
        }
        *self.0.entry(series).or_default() += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{PodRef, Report};

    #[test]
    fn past_the_bound_new_workloads_share_a_series_and_known_ones_keep_theirs() {
        let mut workloads = Workloads::default();
        for name in (0..1_000).chain([0]) {
            let pod = Some(PodRef { name: name.to_string(), ..PodRef::default() });
            let (happening, resource) = (Happening::Decided, Resource::Memory);
            let report = Report { unix_ms: 0, happening, resource, pod, message: String::new(), evidence: None };
            workloads.count(&Decision::of(&report).unwrap());
        }
        let count = |name: &str| workloads.0.iter().find(|(it, _)| it.workload == name).map(|(_, count)| *count);
        assert_eq!((workloads.0.len(), count("Pod/0"), count(OTHERS)), (MAX_SERIES + 1, Some(2), Some(936)));
    }
}

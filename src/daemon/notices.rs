//! A step's reports and holds as the owners of pods are to hear of them.

use std::collections::BTreeMap;

use crate::model::{Command, Happening, HoldKind, Notice, Outcome, Pod, PodId, Report, Resource, Rung, Verdict};
use crate::node::clock;
use crate::policy::State;
use crate::report::owner::{self, Largest};

/// What a pod's containers use now, by their ids.
pub type Measure<'a> = &'a dyn Fn(&Pod, Resource) -> BTreeMap<String, i64>;

/// Reports come first, since holds are the ones to drop when there is no room.
pub fn of_step(commands: &[Command], outcomes: &[Outcome], state: &State, measure: Measure) -> Vec<Notice> {
    let mut holds = BTreeMap::<&PodId, (Resource, Vec<HoldKind>)>::new();
    for command in commands {
        if let Command::Hold { pod, resource, kind, .. } = command
            && outcomes.iter().any(|it| (it.rung, it.verdict, &it.pod) == (Rung::Hold, Verdict::Done, pod))
        {
            holds.entry(pod).or_insert((*resource, Vec::new())).1.push(*kind);
        }
    }
    let mut for_owner = |report: &Report| {
        let victim = report.evidence.as_ref()?.victim.as_ref()?;
        let pod = state.pod(&report.pod.as_ref()?.uid.as_str().into())?;
        let held = holds.remove(&pod.id).map(|(_, kinds)| kinds).unwrap_or_default();
        owner::picked(report, pod, largest(pod, report.resource, victim.usage, measure), &held)
    };
    let notice =
        |report: &Report| Notice { for_owner: for_owner(report), report: Report { evidence: None, ..report.clone() } };
    let mut notices: Vec<_> = commands.iter().filter_map(Command::as_report).map(notice).collect();
    notices.extend(holds.into_iter().filter_map(|(pod, (resource, kinds))| {
        let pod = state.pod(pod)?;
        let (message, pod) = (owner::held(resource, pod, &kinds), Some(pod.api.clone()));
        let report =
            Report { unix_ms: clock::unix_ms(), happening: Happening::Held, resource, pod, message, evidence: None };
        Some(Notice { report, for_owner: None })
    }));
    notices
}

/// A pod's files are not told apart by container.
fn largest<'a>(pod: &'a Pod, resource: Resource, pod_usage: i64, measure: Measure) -> Largest<'a> {
    if let [only] = &pod.containers[..] {
        return Some((only, pod_usage));
    }
    let usages = measure(pod, resource);
    let measured = pod.containers.iter().zip(&pod.container_ids).filter_map(|(it, id)| Some((it, *usages.get(id)?)));
    // After a kill, what is left says nothing about who it was.
    let is_intact = measured.clone().map(|(_, usage)| usage).sum::<i64>() >= pod_usage / 2;
    measured.max_by_key(|(container, usage)| usage - container.requests.of(resource)).filter(|_| is_intact)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Container, Requests};

    #[test]
    fn the_container_furthest_over_its_request_is_named_unless_the_pod_has_already_shrunk() {
        let container = |(name, memory_bytes): (&str, i64)| Container {
            name: name.into(),
            requests: Requests { memory_bytes, disk_bytes: 0 },
        };
        let containers = [("database", 500), ("sidecar", 10)].map(container).into();
        let pod = Pod { containers, container_ids: vec!["1".into(), "2".into()], ..Pod::default() };
        let named = |database, sidecar| {
            let measure = |_: &Pod, _| BTreeMap::from([("1".into(), database), ("2".into(), sidecar)]);
            largest(&pod, Resource::Memory, 800, &measure).map(|(container, usage)| (container.name.as_str(), usage))
        };
        assert_eq!([named(600, 200), named(700, 100)], [Some(("sidecar", 200)), Some(("database", 700))]);
        assert_eq!([named(399, 1), named(398, 1)].map(|it| it.is_some()), [true, false]);
    }
}

//! What the owner of a pod is told: what happened to it, in kubelet's words where it has them, and what to change.

use crate::model::text::duration;
use crate::model::{Container, Happening, HoldKind, Pod, Report, Resource, Role, Victim};
use crate::policy::HOLD_MS;

const MIB: i64 = 1 << 20;
/// The request that is suggested leaves this much room above what was in use.
const REQUEST_PERCENT: i64 = 125;

/// The container that uses most beyond its request, and how much it uses.
pub type Largest<'a> = Option<(&'a Container, i64)>;

/// As Kubernetes calls it.
fn name(resource: Resource) -> &'static str {
    if resource == Resource::Disk { "ephemeral-storage" } else { resource.name() }
}

fn can_be_requested(resource: Resource) -> bool {
    matches!(resource, Resource::Memory | Resource::Disk)
}

/// `None` unless the report picks a victim.
pub fn picked(report: &Report, pod: &Pod, largest: Largest, holds: &[HoldKind]) -> Option<String> {
    let (evidence, resource) = (report.evidence.as_ref()?, report.resource);
    let victim = evidence.victim.as_ref()?;
    let (is_dry, pod_name) = (report.happening == Happening::WouldAct, &pod.api.name);
    let (threshold, available) = (resource.show(victim.threshold), resource.show(evidence.signal.available));
    let mut sentences = vec![
        format!("The node was low on resource: {}.", name(resource)),
        format!("Threshold quantity: {threshold}, available: {available}."),
        usage(resource, pod, victim, largest),
    ];
    let (verb, fate) =
        (if is_dry { "would be" } else { "is being" }, if victim.is_evicted { "evicted" } else { "stopped" });
    sentences.push(format!("Pod {pod_name} {verb} {fate}, because {}.", cause(resource, victim)));
    if is_dry {
        sentences.push("Nothing was done, since evictguard only reports on this node.".into());
    } else if victim.grace_s < pod.grace_s {
        sentences.push(format!("Its grace period is cut from {}s to {}s.", pod.grace_s, victim.grace_s));
    }
    if !holds.is_empty() {
        sentences.push(format!("Meanwhile {}.", effects(holds)));
    }
    sentences.push(fix(resource, pod, victim, largest));
    Some(sentences.join(" "))
}

pub fn held(resource: Resource, pod: &Pod, holds: &[HoldKind]) -> String {
    format!(
        "The node is low on resource: {}. Pod {} would add to the shortage, so {}, for {} at most.",
        name(resource),
        pod.api.name,
        effects(holds),
        duration(HOLD_MS)
    )
}

fn effects(holds: &[HoldKind]) -> String {
    let effect = |hold: &HoldKind| match hold {
        HoldKind::MemoryHigh => "its use of memory is throttled",
        HoldKind::PidsMax => "it cannot start processes or threads",
        HoldKind::Freeze => "its processes are paused",
    };
    holds.iter().map(effect).collect::<Vec<_>>().join(" and ")
}

fn usage(resource: Resource, pod: &Pod, victim: &Victim, largest: Largest) -> String {
    let (subject, usage, requests) = match largest {
        Some((container, usage)) => (format!("Container {}", container.name), usage, container.requests),
        None => ("The pod".into(), victim.usage, pod.requests),
    };
    match resource {
        _ if victim.role == Role::LocalWriter => format!("{subject} had written {}.", resource.amount(usage)),
        _ if can_be_requested(resource) => {
            format!(
                "{subject} was using {}, request is {}.",
                resource.show(usage),
                resource.show(requests.of(resource))
            )
        }
        _ => format!("{subject} was using {}.", resource.amount(usage)),
    }
}

fn cause(resource: Resource, victim: &Victim) -> String {
    let rate = resource.show(victim.growth_per_s.unwrap_or(0));
    match victim.role {
        Role::Cause => format!("its usage is growing by {rate}/s"),
        Role::LocalWriter => format!("it adds {rate}/s to a hostPath or local volume on kubelet's disk"),
        Role::MakesRoom => "it exceeds its request and a pod of a higher priority needs the room".into(),
        Role::StandIn => "kubelet was about to evict a pod that the node depends on, and then this one".into(),
        Role::Volunteer => "it has the annotation evictguard/evict-first".into(),
    }
}

fn fix(resource: Resource, pod: &Pod, victim: &Victim, largest: Largest) -> String {
    let (name, usage) = (name(resource), largest.map_or(victim.usage, |(_, usage)| usage));
    let request = format!("resources.requests.{name} to {}Mi or more", usage / 100 * REQUEST_PERCENT / MIB + 1);
    match (victim.role, resource) {
        (Role::Volunteer, _) => "To keep it, remove that annotation.".into(),
        (Role::LocalWriter, _) => "Its files stay. Delete some, or move the volume to a disk of its own.".into(),
        (Role::StandIn, _) if victim.usage <= pod.requests.of(resource) || !can_be_requested(resource) => {
            "The pod did nothing wrong. Ask the cluster's operator to run `evictguard audit` and `evictguard advise`."
                .into()
        }
        (Role::Cause, Resource::Inodes) => "Create fewer files, or keep them on a persistent volume.".into(),
        (Role::Cause, Resource::Pids) => "Look for threads that leak, or child processes that are never reaped.".into(),
        (_, Resource::Inodes | Resource::Pids) => "To keep it, give it a higher priority class.".into(),
        (Role::Cause, _) => format!("If that usage is normal, set {request}. If not, set resources.limits.{name}."),
        (Role::MakesRoom | Role::StandIn, _) => format!("To keep it, set {request}."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Evidence, PodRef, Requests, Signal, SignalView};

    fn told(happening: Happening, resource: Resource, role: Role, holds: &[HoldKind]) -> String {
        let requests = Requests { memory_bytes: 64 * MIB, disk_bytes: 0 };
        let api = PodRef { name: "web-0".into(), ..PodRef::default() };
        let (pod, container) =
            (Pod { api, requests, grace_s: 30, ..Pod::default() }, Container { name: "app".into(), requests });
        let signal =
            SignalView { signal: Signal::Memory, available: 110 * MIB, capacity: 0, falling_per_s: 0, lines: vec![] };
        let growth_per_s = Some(14 * MIB);
        let victim =
            Victim { role, usage: 500 * MIB, growth_per_s, threshold: 100 * MIB, is_evicted: true, grace_s: 10 };
        let evidence = Some(Evidence { signal, orders: Default::default(), victim: Some(victim) });
        let report = Report { unix_ms: 0, happening, resource, pod: None, message: String::new(), evidence };
        picked(&report, &pod, (resource == Resource::Memory).then_some((&container, 400 * MIB)), holds).unwrap()
    }

    #[test]
    fn it_names_the_container_its_request_the_grace_the_hold_and_the_fix() {
        assert_eq!(
            told(Happening::Decided, Resource::Memory, Role::Cause, &[HoldKind::MemoryHigh]),
            "The node was low on resource: memory. Threshold quantity: 100Mi, available: 110Mi. \
             Container app was using 400Mi, request is 64Mi. Pod web-0 is being evicted, because its usage is growing by \
             14Mi/s. Its grace period is cut from 30s to 10s. Meanwhile its use of memory is throttled. \
             If that usage is normal, set resources.requests.memory to 501Mi or more. If not, set resources.limits.memory."
        );
    }

    #[test]
    fn report_mode_claims_no_harm_and_no_fix_names_a_request_that_does_not_exist() {
        let dry = told(Happening::WouldAct, Resource::Disk, Role::MakesRoom, &[]);
        assert!(dry.contains("would be evicted") && !dry.contains("grace"), "{dry}");
        assert!(dry.contains("The pod was using 500Mi, request is 0.") && dry.contains("requests.ephemeral-storage"));
        for role in [Role::Cause, Role::MakesRoom, Role::StandIn, Role::Volunteer] {
            assert!(!told(Happening::Decided, Resource::Pids, role, &[]).contains("resources."), "{role:?}");
        }
    }
}

//! Who makes a pod.

use serde::{Deserialize, Serialize};

use super::api;

/// A CronJob names each Job after the minute for which it was scheduled. A Job may retry for this long after that.
const JOB_LASTS_MINUTES: i64 = 30 * 24 * 60;
const CLOCK_SKEW_MINUTES: i64 = 60;

/// The controller of a pod, or of its controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    pub fn of(metadata: &api::Metadata) -> Option<Self> {
        let api::OwnerReference { api_version, kind, name, uid, .. } = metadata.controller()?.clone();
        Some(Self { api_version, kind, name, uid })
    }

    /// The Deployment or CronJob behind a pod, by how they name what they make. That does not tell its UID.
    pub fn behind(pod: &api::Metadata) -> Option<Self> {
        let owner = pod.controller()?;
        let (name, suffix) = owner.name.rsplit_once('-')?;
        let is_schedule = || {
            let minutes_later = (pod.creation_timestamp?.as_second() / 60).checked_sub(suffix.parse().ok()?)?;
            Some((-CLOCK_SKEW_MINUTES..JOB_LASTS_MINUTES).contains(&minutes_later))
        };
        let kind = match owner.kind.as_str() {
            "ReplicaSet" if pod.labels.get("pod-template-hash").is_some_and(|hash| hash == suffix) => "Deployment",
            "Job" if is_schedule() == Some(true) => "CronJob",
            _ => return None,
        };
        Some(Self { api_version: owner.api_version.clone(), kind: kind.into(), name: name.into(), uid: String::new() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::model::PodRef;

    #[test]
    fn a_workload_is_named_after_what_people_edit() {
        let named = |(kind, name): (&str, &str)| {
            let metadata = json!({
                "name": "pod", "creationTimestamp": "2027-01-04T00:00:30Z", "labels": {"pod-template-hash": "5d4f8"},
                "ownerReferences": [{"kind": kind, "name": name, "controller": !kind.is_empty()}],
            });
            PodRef::of(&serde_json::from_value(json!({"metadata": metadata})).unwrap()).workload_name()
        };
        assert_eq!(named(("ReplicaSet", "my-web-5d4f8")), "Deployment/my-web");
        assert_eq!(named(("ReplicaSet", "my-web")), "ReplicaSet/my-web");
        assert_eq!(named(("Job", "backup-29983680")), "CronJob/backup");
        assert_eq!(named(("Job", "backup-20270104")), "Job/backup-20270104");
        assert_eq!(named(("StatefulSet", "db-5d4f8")), "StatefulSet/db-5d4f8");
        assert_eq!(named(("", "")), "Pod/pod");
    }
}

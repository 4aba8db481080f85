//! Evicting or deleting one pod, and never its namesake.

use std::time::Duration;

use serde_json::json;

use super::failure::outcome;
use super::{Cluster, Failure, Write};
use crate::model::{PodRef, Verdict, api};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    /// Honours PodDisruptionBudgets.
    Evict,
    Delete,
}

impl Cluster {
    /// Asks the Eviction API. With no `grace_s` the pod's own applies.
    pub async fn evict(&self, pod: &PodRef, grace_s: Option<i64>, deadline: Duration) -> (Verdict, String) {
        outcome(self.within(deadline, self.remove(pod, Removal::Evict, grace_s)).await, Failure::removal_verdict)
    }

    /// Deletes a pod whatever its budget says. It is first marked as disrupted, as an eviction would mark it, so
    /// that a Job's failure policy does not blame the pod.
    pub async fn override_budget(
        &self,
        pod: &PodRef,
        grace_s: i64,
        reason: &str,
        deadline: Duration,
    ) -> (Verdict, String) {
        let mark = json!({
            "metadata": {"uid": pod.uid},
            "status": {"conditions": [{
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "TerminationByEvictguard",
                "message": reason,
                "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
            }]},
        });
        let work = async {
            self.write(Write::Patch, &format!("{}/status", path(pod)), &mark).await?;
            self.remove(pod, Removal::Delete, Some(grace_s)).await
        };
        outcome(self.within(deadline, work).await, Failure::removal_verdict)
    }

    /// What the server has under this pod's name, which may be a namesake.
    pub async fn find(&self, pod: &PodRef) -> anyhow::Result<Option<api::Pod>> {
        self.get(&path(pod)).await
    }

    /// Done means accepted: the pod is gone only when its containers have exited.
    pub async fn remove(&self, pod: &PodRef, how: Removal, grace_s: Option<i64>) -> Result<(), Failure> {
        // With no grace at all the object would vanish while its containers still run.
        let options = json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_s.map(|s| s.max(1))});
        match how {
            Removal::Delete => self.write(Write::Delete, &path(pod), &options).await?,
            Removal::Evict => {
                let eviction = json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"namespace": pod.namespace, "name": pod.name},
                    "deleteOptions": options,
                });
                self.write(Write::Create, &format!("{}/eviction", path(pod)), &eviction).await?
            }
        };
        Ok(())
    }
}

fn path(pod: &PodRef) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

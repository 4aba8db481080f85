//! Reports as Events on the node, the pod, its controller, and the Deployment or CronJob behind that.

mod outbox;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::table::Object;
use super::{Cluster, Failure, Write};
use crate::model::text::{clipped, printable};
use crate::model::{Happening, Notice, Owner, PodRef};
use outbox::{Letter, Outbox};

const DEADLINE: Duration = Duration::from_secs(5);
const RETRY_MS: std::ops::Range<u64> = 3_000..7_000;
const MAX_MESSAGE_BYTES: usize = 1024;

pub struct Events {
    node: String,
    outbox: Outbox,
    /// The last refusal, so that a missing permission is logged once.
    refusal: String,
}

impl Events {
    pub fn new(node: &str) -> Self {
        Self { node: node.to_owned(), outbox: Outbox::new(Instant::now()), refusal: String::new() }
    }

    /// Publishes reports as they come, and retries through an outage. Returns after one last attempt when every
    /// sender is gone.
    pub async fn run(mut self, cluster: &Cluster, mut reports: mpsc::Receiver<Notice>) {
        loop {
            let retry = tokio::time::sleep(Duration::from_millis(fastrand::u64(RETRY_MS)));
            tokio::select! {
                notice = reports.recv() => match notice {
                    Some(notice) => self.outbox.add(notice, Instant::now()),
                    None => return self.flush(cluster).await,
                },
                () = retry, if !self.outbox.is_empty() => {}
            }
            while let Ok(notice) = reports.try_recv() {
                self.outbox.add(notice, Instant::now());
            }
            self.flush(cluster).await;
        }
    }

    async fn flush(&mut self, cluster: &Cluster) {
        while let Some(letter) = self.outbox.next(Instant::now()) {
            let top_owner = match &letter.notice.report.pod {
                Some(pod) => top_owner(cluster, pod).await,
                None => None,
            };
            for event in events(&self.node, letter, top_owner.as_ref()) {
                let namespace = event["metadata"]["namespace"].as_str().unwrap_or_default();
                let path = format!("/api/v1/namespaces/{namespace}/events");
                match cluster.within(DEADLINE, cluster.write(Write::Create, &path, &event)).await {
                    // A conflict means that an earlier attempt arrived.
                    Err(failure) if failure.code() == Some(409) => {}
                    Err(failure) if worth_retrying(&failure) => return,
                    Err(failure) if failure.to_string() != self.refusal => {
                        self.refusal = failure.to_string();
                        tracing::warn!("cannot publish an Event: {}", printable(&self.refusal));
                    }
                    _ => {}
                }
            }
            self.outbox.sent();
        }
    }
}

/// Credentials that have expired are about to be rotated.
fn worth_retrying(failure: &Failure) -> bool {
    failure.is_transient() || failure.code() == Some(401) || matches!(failure, Failure::Credentials(_))
}

/// `kubectl describe` finds Events by UID, and a Deployment's is only in its ReplicaSet. Kubelet's identity may not read
/// that, which leaves the name. `kubectl events --for` needs no more.
async fn top_owner(cluster: &Cluster, pod: &PodRef) -> Option<Owner> {
    let owner = pod.owner.as_ref()?;
    let plural = match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "ReplicaSet") => "replicasets",
        ("batch/v1", "Job") => "jobs",
        _ => return None,
    };
    let path = format!("/apis/{}/namespaces/{}/{plural}/{}", owner.api_version, pod.namespace, owner.name);
    let read = tokio::time::timeout(DEADLINE, cluster.get::<Object>(&path)).await;
    match read.ok().and_then(Result::ok).flatten().filter(|it| it.metadata.uid == owner.uid) {
        Some(object) => Owner::of(&object.metadata),
        None => pod.top_owner.as_deref().cloned(),
    }
}

fn events(node: &str, letter: &Letter, top_owner: Option<&Owner>) -> Vec<Value> {
    let Notice { report, for_owner } = &letter.notice;
    let subject = |version: &str, kind: &str, namespace: &str, name: &str, uid: &str| {
        json!({
            "apiVersion": version, "kind": kind, "namespace": namespace, "name": name, "uid": uid,
        })
    };
    // As in kubelet's Events, the node's name stands for its UID.
    let mut subjects = vec![subject("v1", "Node", "", node, node)];
    if let Some(pod) = &report.pod {
        subjects.push(subject("v1", "Pod", &pod.namespace, &pod.name, &pod.uid));
        let owners = pod.owner.iter().chain(top_owner).filter(|owner| owner.kind != "Node");
        subjects.extend(owners.map(|o| subject(&o.api_version, &o.kind, &pod.namespace, &o.name, &o.uid)));
    }
    let time = format!("{:.0}", Timestamp::from_millisecond(report.unix_ms).unwrap_or_else(|_| Timestamp::now()));
    // No recording has a report of a hold.
    let id = if report.happening == Happening::Held {
        String::new()
    } else {
        format!(" Decision {} on {node}.", report.id())
    };
    let event = |(index, subject): (usize, Value)| {
        let message = for_owner.as_ref().filter(|_| index > 0).unwrap_or(&report.message);
        let message = clipped(message, MAX_MESSAGE_BYTES.saturating_sub(id.len())) + &id;
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "namespace": subject["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default"),
                "name": format!("evictguard.{:x}.{:08x}.{index}", report.unix_ms, letter.id),
            },
            "involvedObject": subject,
            "type": if report.happening.is_routine() { "Normal" } else { "Warning" },
            "reason": report.happening.reason(),
            "message": message,
            "source": {"component": "evictguard", "host": node},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        })
    };
    subjects.into_iter().enumerate().map(event).collect()
}

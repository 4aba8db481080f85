//! Reports as Events on the pod, its controller and the node.
//!
//! `kubectl describe` finds Events by UID. A Deployment's UID is only in its ReplicaSet, which the guard may not
//! read, so the Event goes to the ReplicaSet.

mod outbox;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Cluster, Failure, Write};
use crate::model::Report;
use crate::model::text::printable;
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
    pub async fn run(mut self, cluster: &Cluster, mut reports: mpsc::Receiver<Report>) {
        loop {
            let retry = tokio::time::sleep(Duration::from_millis(fastrand::u64(RETRY_MS)));
            tokio::select! {
                report = reports.recv() => match report {
                    Some(report) => self.outbox.add(&report, Instant::now()),
                    None => return self.flush(cluster).await,
                },
                () = retry, if !self.outbox.is_empty() => {}
            }
            while let Ok(report) = reports.try_recv() {
                self.outbox.add(&report, Instant::now());
            }
            self.flush(cluster).await;
        }
    }

    /// Publishes one report, and any that are still waiting.
    pub async fn publish(&mut self, cluster: &Cluster, report: &Report) {
        self.outbox.add(report, Instant::now());
        self.flush(cluster).await;
    }

    async fn flush(&mut self, cluster: &Cluster) {
        while let Some(letter) = self.outbox.next(Instant::now()) {
            for event in events(&self.node, letter) {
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

fn events(node: &str, letter: &Letter) -> Vec<Value> {
    let report = &letter.report;
    let subject = |version: &str, kind: &str, namespace: &str, name: &str, uid: &str| {
        json!({
            "apiVersion": version, "kind": kind, "namespace": namespace, "name": name, "uid": uid,
        })
    };
    // As in kubelet's Events, the node's name stands for its UID.
    let mut subjects = vec![subject("v1", "Node", "", node, node)];
    if let Some(pod) = &report.pod {
        subjects.push(subject("v1", "Pod", &pod.namespace, &pod.name, &pod.uid));
        let owner = pod.owner.as_ref().filter(|owner| owner.kind != "Node");
        subjects.extend(owner.map(|o| subject(&o.api_version, &o.kind, &pod.namespace, &o.name, &o.uid)));
    }
    let time = format!("{:.0}", Timestamp::from_millisecond(report.unix_ms).unwrap_or_else(|_| Timestamp::now()));
    let mut message = printable(&report.message);
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let event = |(index, subject): (usize, Value)| {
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

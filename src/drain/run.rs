//! Carrying out a plan.

use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::json;

use super::{Ending, Entry, Options, Outcome, Plan, State, Tier};
use crate::cluster::{self, Cluster, Removal, Write};
use crate::model::{Verdict, api};

const POLL: Duration = Duration::from_secs(1);
/// An eviction that was refused is asked for again at every so-manyth poll.
const POLLS_PER_ATTEMPT: u64 = 3;
const REQUESTS_AT_ONCE: usize = 8;

pub enum Progress<'a> {
    Cordoned,
    /// A tier with this many pods begins.
    Tier(Tier, usize),
    /// A pod's state has changed.
    Pod(&'a Entry),
    /// The API server is away, and is waited for.
    Outage(&'a anyhow::Error),
}

/// Cordons the node and empties it. If a safeguard objects from the start, nothing is changed at all.
pub async fn drain(
    cluster: &Cluster,
    node: &str,
    options: &Options,
    show: &mut dyn FnMut(Progress<'_>),
) -> anyhow::Result<Outcome> {
    let path = format!("/api/v1/nodes/{node}");
    let found: api::Node =
        cluster.get(&path).await?.with_context(|| format!("the cluster has no node named {node}"))?;
    let mut cordoned = found.spec.unschedulable;
    let mut run = Run { cluster, node, options, plan: Plan::new(options), show };
    run.look().await?;
    let ending = if run.plan.is_blocked() {
        Ending::Blocked
    } else if options.dry_run {
        Ending::Planned
    } else {
        if !cordoned {
            let patch = json!({"spec": {"unschedulable": true}});
            cluster.write(Write::Patch, &path, &patch).await.with_context(|| format!("cannot cordon {node}"))?;
            cordoned = true;
        }
        (run.show)(Progress::Cordoned);
        let limit = options.timeout.unwrap_or(Duration::MAX);
        tokio::time::timeout(limit, run.through_outages()).await.unwrap_or(Ok(Ending::TimedOut))?
    };
    let mut entries = run.plan.entries;
    entries.sort_by_key(|entry| entry.tier.is_none());
    Ok(Outcome { ending, cordoned, entries })
}

struct Run<'a> {
    cluster: &'a Cluster,
    node: &'a str,
    options: &'a Options,
    plan: Plan<'a>,
    show: &'a mut dyn FnMut(Progress<'_>),
}

impl Run<'_> {
    async fn through_outages(&mut self) -> anyhow::Result<Ending> {
        loop {
            match self.all_tiers().await {
                Err(error) if cluster::is_transient(&error) => (self.show)(Progress::Outage(&error)),
                result => return result,
            }
            tokio::time::sleep(POLL * 2).await;
        }
    }

    async fn all_tiers(&mut self) -> anyhow::Result<Ending> {
        loop {
            // A pod that arrived meanwhile may belong before the next tier.
            self.look().await?;
            match self.plan.turn() {
                _ if self.plan.is_blocked() => return Ok(Ending::Blocked),
                Some(tier) => self.empty(tier).await?,
                None => return Ok(Ending::Drained),
            }
        }
    }

    async fn look(&mut self) -> anyhow::Result<()> {
        let mut pods = Vec::new();
        self.cluster.list_pods_on(self.node, |pod| pods.push(pod)).await?;
        self.plan.update(&pods, Timestamp::now());
        Ok(())
    }

    /// Returns when the tier's pods are gone, not when their evictions are accepted.
    async fn empty(&mut self, tier: Tier) -> anyhow::Result<()> {
        let awaited = |entry: &Entry| entry.tier == Some(tier) && entry.is_awaited();
        (self.show)(Progress::Tier(tier, self.plan.entries.iter().filter(|entry| awaited(entry)).count()));
        let (cluster, options) = (self.cluster, self.options);
        for poll in 0.. {
            let step = async |entry: &mut Entry| {
                let before = entry.clone();
                advance(cluster, options, entry, poll % POLLS_PER_ATTEMPT == 0).await?;
                anyhow::Ok((*entry != before).then(|| entry.clone()))
            };
            let entries = self.plan.entries.iter_mut().filter(|entry| awaited(entry));
            let mut steps = stream::iter(entries.map(step)).buffer_unordered(REQUESTS_AT_ONCE);
            while let Some(changed) = steps.next().await {
                changed?.iter().for_each(|entry| (self.show)(Progress::Pod(entry)));
            }
            drop(steps);
            if !self.plan.entries.iter().any(awaited) {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}

/// Looks at one pod, and asks for its removal if that is still needed.
async fn advance(cluster: &Cluster, options: &Options, entry: &mut Entry, may_ask: bool) -> anyhow::Result<()> {
    // Looking first matters: evicting a pod that a namesake has replaced would spend the namesake's budget.
    entry.observe(cluster.find(&entry.pod).await?.as_ref(), options, Timestamp::now());
    if !may_ask || !matches!(entry.state, State::Planned | State::Refused) {
        return Ok(());
    }
    let how = if options.disable_eviction { Removal::Delete } else { Removal::Evict };
    (entry.state, entry.detail) = match cluster.remove(&entry.pod, how, options.grace_s).await {
        Ok(()) => (State::Terminating, String::new()),
        Err(failure) => match failure.removal_verdict() {
            Verdict::Gone => (State::Gone, String::new()),
            Verdict::Refused | Verdict::Unanswered => (State::Refused, failure.to_string()),
            // Its namespace's deletion will take it.
            _ if failure.is_caused_by("NamespaceTerminating") => (State::Refused, failure.to_string()),
            _ => return Err(failure).with_context(|| format!("cannot remove {}", entry.pod)),
        },
    };
    Ok(())
}

//! The daemon's dealings with the API server: the two watches, removals, the taint and Events.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::flags::is_in_pod;
use super::network::Circumstances;
use super::publisher::Publisher;
use super::roster::Roster;
use super::{Message, Shared, connect, harden, node_name};
use crate::cluster::{Change, Cluster, Events};
use crate::model::{Decision, Mode, News, Notice, Outcome, Pod, Resource, Rung, Summary, Verdict};

const REMOVAL_DEADLINE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(5);
const RECHECK_RIGHTS: Duration = Duration::from_secs(60);

pub enum Request {
    /// Evicts; or, given a reason for overriding the budget, deletes.
    Remove {
        pod: Arc<Pod>,
        resource: Resource,
        grace_s: i64,
        overriding: Option<String>,
    },
    Steer(bool),
    /// Nothing is kept on the Node until there is one.
    Summary(Summary),
    Decision(Decision),
}

/// Returns when the guard has stopped asking.
pub async fn serve(
    shared: &Shared,
    mut circumstances: watch::Receiver<Circumstances>,
    mut requests: mpsc::UnboundedReceiver<Request>,
    reports: mpsc::Receiver<Notice>,
) {
    let roster = RefCell::new(Roster::restore(shared.clone(), circumstances.clone()));
    let publisher = RefCell::new(Publisher::restore(shared.state_dir.clone()));
    let Some((cluster, node)) = reach(shared, &mut circumstances, &mut requests, &publisher).await else { return };
    harden::shed_start_up_code();
    shared.outbox.send(Message::Rehearse);
    tracing::info!("watching node {node} at {}", cluster.server());
    let steering = watch::Sender::new(false);
    let background = async {
        tokio::join!(
            follow_pods(&cluster, &node, &roster, circumstances.clone()),
            cluster.watch_node(&node, |change| {
                match &change {
                    Change::Listed(node) | Change::Applied(node) => publisher.borrow_mut().see(Some(node)),
                    Change::Deleted(_) => publisher.borrow_mut().see(None),
                    _ => {}
                }
                roster.borrow_mut().node_changed(change)
            }),
            Publisher::run(&publisher, &cluster, &node, |problem| shared.outbox.problem("publish", problem)),
            Roster::keep_up(&roster),
            check_rights(shared, &cluster, &node, &roster, circumstances.clone()),
            steer(shared, &cluster, &node, &roster, steering.subscribe()),
        )
    };
    let work = async {
        tokio::select! {
            () = answer(shared, &cluster, requests, &steering, &publisher) => {}
            _ = background => {}
        }
        let untaint = async {
            if *steering.borrow() || *roster.borrow().tainted.borrow() {
                set_taint(shared, &cluster, &node, false).await;
            }
        };
        tokio::join!(untaint, Publisher::finish(&publisher, &cluster, &node));
    };
    tokio::join!(work, Events::new(&node).run(&cluster, reports));
}

/// Credentials may turn up later, with kubelet. Meanwhile every removal goes unanswered.
async fn reach(
    shared: &Shared,
    circumstances: &mut watch::Receiver<Circumstances>,
    requests: &mut mpsc::UnboundedReceiver<Request>,
    publisher: &RefCell<Publisher>,
) -> Option<(Cluster, String)> {
    let mut told = String::new();
    loop {
        let Circumstances { config, kubelet, .. } = circumstances.borrow_and_update().clone();
        let node = node_name(&config, &shared.root, kubelet.as_deref());
        shared.outbox.send(Message::NodeName(node.clone()));
        let problem = match connect(&config, kubelet.as_deref()) {
            Ok(cluster) => return Some((cluster, node)),
            Err(error) => format!("no API server, so pods cannot be listed or evicted: {error:#}"),
        };
        if problem != told {
            shared.outbox.problem("api", Some(problem.clone()));
            told = problem;
        }
        tokio::select! {
            () = sleep(RETRY) => {}
            request = requests.recv() => match request? {
                Request::Remove { pod, resource, overriding, .. } => {
                    tell(shared, &pod, resource, overriding.is_some(), (Verdict::Unanswered, told.clone()));
                }
                request => keep(shared, publisher, request),
            }
        }
    }
}

/// Takes in a request that needs no answer from the server.
fn keep(shared: &Shared, publisher: &RefCell<Publisher>, request: Request) {
    match request {
        Request::Summary(summary) => publisher.borrow_mut().set_summary(summary),
        Request::Decision(decision) => {
            shared.board.count_victim(&decision);
            publisher.borrow_mut().add(decision);
        }
        Request::Remove { .. } | Request::Steer(_) => {}
    }
}

fn tell(shared: &Shared, pod: &Pod, resource: Resource, overriding: bool, (verdict, detail): (Verdict, String)) {
    let rung = if overriding { Rung::Override } else { Rung::Evict };
    shared.outbox.send(Message::News(News::Outcome(Outcome { rung, pod: pod.id.clone(), resource, verdict, detail })));
}

async fn answer(
    shared: &Shared,
    cluster: &Cluster,
    mut requests: mpsc::UnboundedReceiver<Request>,
    steering: &watch::Sender<bool>,
    publisher: &RefCell<Publisher>,
) {
    let mut in_flight = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(()) = in_flight.next() => {}
            request = requests.recv() => match request {
                None => return,
                Some(Request::Steer(on)) => drop(steering.send_replace(on)),
                Some(Request::Remove { pod, resource, grace_s, overriding }) => in_flight.push(async move {
                    let answer = match &overriding {
                        Some(reason) => cluster.override_budget(&pod.api, grace_s, reason, REMOVAL_DEADLINE).await,
                        None => cluster.evict(&pod.api, Some(grace_s), REMOVAL_DEADLINE).await,
                    };
                    tell(shared, &pod, resource, overriding.is_some(), answer);
                }),
                Some(request) => keep(shared, publisher, request),
            }
        }
    }
}

/// Pods are cut down as they arrive, so new rules for that call for a new list.
async fn follow_pods(
    cluster: &Cluster,
    node: &str,
    roster: &RefCell<Roster>,
    mut circumstances: watch::Receiver<Circumstances>,
) {
    let mut version = roster.borrow().version.subscribe();
    timeout(Duration::from_secs(1), version.wait_for(Option::is_some)).await.ok();
    loop {
        let (protect, known) = (circumstances.borrow().config.protect.clone(), *version.borrow());
        tokio::select! {
            () = cluster.watch_pods(node, |change| roster.borrow_mut().pod_changed(change)) => {}
            Ok(_) = circumstances.wait_for(|it| it.config.protect != protect) => {}
            Ok(_) = version.wait_for(|version| *version != known) => {}
        }
    }
}

/// Asks when the server comes up and when the mode changes. That also takes a request through the code that an
/// eviction will need.
async fn check_rights(
    shared: &Shared,
    cluster: &Cluster,
    node: &str,
    roster: &RefCell<Roster>,
    mut circumstances: watch::Receiver<Circumstances>,
) {
    let mut up = roster.borrow().up.subscribe();
    while up.wait_for(|up| *up).await.is_ok() {
        let mode = circumstances.borrow().config.mode;
        let mut lacking = BTreeMap::new();
        for (rung, verb, subresource) in [(Rung::Evict, "create", "eviction"), (Rung::Override, "delete", "")] {
            if mode.allows(rung) && cluster.may(verb, "pods", subresource).await == Some(false) {
                lacking
                    .insert(rung, format!("not allowed to {verb} pods/{subresource}").trim_end_matches('/').to_owned());
            }
        }
        if mode != Mode::Report && cluster.set_taint(node, true, true).await.0 == Verdict::Forbidden {
            lacking.insert(Rung::Steer, "not allowed to taint the node; a node's own credentials never are".into());
        }
        // In a pod, the policy that allows the taint may come a moment after the new mode.
        let recheck = lacking.keys().any(|&rung| rung != Rung::Steer || is_in_pod());
        shared.outbox.send(Message::ApiRungs(lacking));
        tokio::select! {
            _ = up.wait_for(|up| !*up) => {}
            Ok(_) = circumstances.wait_for(|it| it.config.mode != mode) => {}
            () = sleep(RECHECK_RIGHTS), if recheck => {}
        }
    }
}

async fn set_taint(shared: &Shared, cluster: &Cluster, node: &str, on: bool) -> (Verdict, String) {
    shared.state_dir.note_taint(true);
    let answer = cluster.set_taint(node, on, false).await;
    if answer.0 == if on { Verdict::Forbidden } else { Verdict::Done } {
        shared.state_dir.note_taint(false);
    }
    answer
}

/// Keeps the node's taint as the policy wants it, which also takes off one that a dead guard left.
async fn steer(
    shared: &Shared,
    cluster: &Cluster,
    node: &str,
    roster: &RefCell<Roster>,
    mut wanted: watch::Receiver<bool>,
) {
    let mut tainted = roster.borrow().tainted.subscribe();
    loop {
        let on = *wanted.borrow_and_update();
        let mut retry = false;
        if on != *tainted.borrow_and_update() {
            let (verdict, detail) = set_taint(shared, cluster, node, on).await;
            if on {
                shared.board.count_action(Rung::Steer, Resource::Memory, verdict);
            }
            let problem = format!("cannot {} the node's taint: {detail}", if on { "set" } else { "remove" });
            shared.outbox.problem("taint", (verdict != Verdict::Done).then_some(problem));
            retry = matches!(verdict, Verdict::Unanswered | Verdict::Failed);
        }
        tokio::select! {
            _ = wanted.changed() => {}
            _ = tainted.changed() => {}
            () = sleep(RETRY), if retry => {}
        }
    }
}

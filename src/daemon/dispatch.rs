//! Carrying out the policy's commands: the instant ones here, and the rest by handing them on.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::api::Request;
use super::changes::Changes;
use super::housekeeping::Chore;
use super::network::Network;
use super::workers::{self, KernelJob};
use super::{Shared, notices, rehearsal};
use crate::act::reserve::Claimant;
use crate::act::{Target, signal};
use crate::model::{Command, Decision, Outcome, Pod, PodId, Report, Resource, Rung, Stop, Verdict};
use crate::node::sampler::Sampler;
use crate::node::{Root, census, clock};
use crate::policy::State;
use crate::report::log;
use crate::store::Lock;

const RECENT_REPORTS: usize = 12;
const LINKS_EVERY: Duration = Duration::from_secs(1);
const FOLLOW_UP_EVERY_MS: i64 = 500;
const PENDING_STOPS_EVERY_MS: i64 = 20;

pub struct Hands {
    shared: Shared,
    pub network: Network,
    chores: mpsc::Sender<Chore>,
    pub changes: Changes,
    links_asked: Option<Instant>,
    pending_stops_checked_ms: Option<i64>,
    followed_up_ms: Option<i64>,
    is_reserving: bool,
    pub linked_containers: Arc<BTreeSet<String>>,
    pub recent: Arc<VecDeque<Arc<Report>>>,
}

fn find_target(
    pod: &PodId,
    root: &Root,
    linked_containers: &Arc<BTreeSet<String>>,
    state: &State,
    sampler: &Sampler,
) -> Option<Target> {
    let directory = sampler.directories.get(pod)?;
    Some(Target {
        root: root.clone(),
        pod: state.pod(pod)?.clone(),
        memory_cgroup: sampler.cgroups.memory.join(directory),
        pids_cgroup: sampler.cgroups.pids.join(directory),
        linked_containers: linked_containers.clone(),
    })
}

impl Hands {
    pub fn new(
        shared: Shared,
        lock: Option<Lock>,
        network: Network,
        chores: mpsc::Sender<Chore>,
    ) -> anyhow::Result<Self> {
        let changes = Changes::start(shared.clone(), lock)?;
        let (links_asked, pending_stops_checked_ms, followed_up_ms, linked_containers, recent) = Default::default();
        Ok(Self {
            shared,
            network,
            chores,
            changes,
            links_asked,
            pending_stops_checked_ms,
            followed_up_ms,
            is_reserving: false,
            linked_containers,
            recent,
        })
    }

    pub fn rehearse(&mut self) {
        std::hint::black_box(rehearsal::decide());
        if !self.changes.unjournaled.contains_key(&Rung::Hold) {
            rehearsal::act(&mut self.changes.holds, &self.shared.root, &self.shared.state_dir.join("rehearsal")).ok();
        }
    }

    /// The frozen pods that have been told to stop, and cannot until they are thawed. It looks at most every 20 ms,
    /// and returns none in between.
    pub fn frozen_pods_told_to_stop(&mut self, now_ms: i64) -> Vec<PodId> {
        if self.pending_stops_checked_ms.is_some_and(|checked_ms| now_ms - checked_ms < PENDING_STOPS_EVERY_MS) {
            return Vec::new();
        }
        self.pending_stops_checked_ms = Some(now_ms);
        let told = self.changes.holds.frozen().filter(|target| signal::is_pending(target));
        told.map(|target| target.pod.id.clone()).collect()
    }

    /// When the pods have been measured, something has moved: the reserves follow it, and so does the host's usage.
    pub fn follow_up_measurement(&mut self, state: &State, sampler: &Sampler, now_ms: i64) {
        if self.followed_up_ms.is_some_and(|last_ms| now_ms - last_ms < FOLLOW_UP_EVERY_MS) {
            return;
        }
        self.followed_up_ms = Some(now_ms);
        if self.is_reserving {
            self.changes.ask(KernelJob::ResizeReserves);
        }
        for resource in state.wants_host_usage() {
            self.chores.send(Chore::ReadHostUsage(resource, sampler.cgroups.clone())).ok();
        }
    }

    /// Returns the outcomes that are known at once. Reports wait until everything has been done.
    pub fn carry_out(&mut self, commands: &[Command], state: &State, sampler: &mut Sampler) -> Vec<Outcome> {
        let outcomes: Vec<_> = commands.iter().filter_map(|command| self.act(command, state, sampler)).collect();
        let target = |pod: &PodId| find_target(pod, &self.shared.root, &self.linked_containers, state, sampler);
        self.changes.holds.renew(clock::monotonic_ms(), target);
        if state.is_acting() && self.links_asked.is_none_or(|asked| asked.elapsed() >= LINKS_EVERY) {
            self.links_asked = Some(Instant::now());
            self.chores.send(Chore::ReadLinks).ok();
        }
        commands.iter().filter_map(Command::as_report).for_each(|report| self.publish(report));
        let measure = |pod: &Pod, resource| {
            let directory = sampler.directories.get(&pod.id);
            directory.map(|directory| census::containers(&sampler.cgroups, directory, resource)).unwrap_or_default()
        };
        notices::of_step(commands, &outcomes, state, &measure).into_iter().for_each(|it| self.network.publish(it));
        outcomes
    }

    fn act(&mut self, command: &Command, state: &State, sampler: &mut Sampler) -> Option<Outcome> {
        if let Command::Shield(_) | Command::Reserve(_) = command {
            sampler.list_pods();
        }
        let target = |pod| find_target(pod, &self.shared.root, &self.linked_containers, state, sampler);
        let running = |pod| target(pod).filter(|target| !target.has_exited());
        let gone = |rung, pod: &PodId, resource| Outcome {
            rung,
            pod: pod.clone(),
            resource,
            verdict: Verdict::Gone,
            detail: String::new(),
        };
        match command {
            Command::Report(_) => {}
            Command::Shield(pods) => self.changes.ask(KernelJob::Shield(pods.iter().filter_map(target).collect())),
            Command::Reserve(wanted) => {
                let claimant =
                    |it: Target| Claimant { is_networking: it.pod.is_networking(), cgroup: it.memory_cgroup };
                let wanted = wanted
                    .as_ref()
                    .map(|(pods, budget)| (pods.iter().filter_map(target).map(claimant).collect(), *budget));
                self.is_reserving = wanted.is_some();
                self.changes.ask(KernelJob::Reserve(wanted));
            }
            Command::Trim { pod, bytes } => match target(pod) {
                Some(target) => self.changes.ask(KernelJob::Trim(target, *bytes)),
                None => return Some(gone(Rung::Trim, pod, Resource::Memory)),
            },
            Command::Hold { pod, resource, kind, high_bytes } => {
                let Some(target) = running(pod) else { return Some(gone(Rung::Hold, pod, *resource)) };
                let result = self.changes.holds.hold(&target, *kind, *high_bytes);
                return Some(workers::outcome(Rung::Hold, pod.clone(), *resource, result));
            }
            Command::Release { pod, kind, .. } => self.changes.holds.release(pod, *kind),
            Command::Signal { pod, resource, stop } => {
                let Some(target) = running(pod) else { return Some(gone(Rung::Signal, pod, *resource)) };
                let result = signal::send(&target, *stop);
                if *stop == Stop::Kill && result.is_ok() {
                    self.changes.holds.thaw_killed(pod);
                }
                return Some(workers::outcome(Rung::Signal, pod.clone(), *resource, result));
            }
            Command::Steer(on) => self.network.ask(Request::Steer(*on)),
            Command::Evict { pod, resource, grace_s } | Command::Override { pod, resource, grace_s, .. } => {
                let overriding =
                    if let Command::Override { reason, .. } = command { Some(reason.clone()) } else { None };
                let pod = state.pod(pod)?.clone();
                self.network.ask(Request::Remove { pod, resource: *resource, grace_s: *grace_s, overriding });
            }
        }
        None
    }

    fn publish(&mut self, report: &Report) {
        log::report(report);
        self.shared.board.count_report(report);
        Decision::of(report).into_iter().for_each(|decision| self.network.ask(Request::Decision(decision)));
        let recent = Arc::make_mut(&mut self.recent);
        if recent.len() == RECENT_REPORTS {
            recent.pop_front();
        }
        recent.push_back(Arc::new(report.clone()));
    }

    /// Leaves the node as it was found. Returns the lock, for the caller to drop when it has finished.
    pub fn stop(self) -> Option<Lock> {
        let lock = self.changes.stop();
        self.network.stop();
        lock
    }
}

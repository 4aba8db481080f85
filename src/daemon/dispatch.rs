//! Carrying out the policy's commands: the instant ones here, and the rest by handing them on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::api::Request;
use super::housekeeping::Chore;
use super::network::Network;
use super::workers::{self, KernelJob};
use super::{Shared, rehearsal};
use crate::act::hold::Holds;
use crate::act::shield::Shields;
use crate::act::{Target, signal, undo};
use crate::model::{Command, Outcome, PodId, Report, Resource, Rung, Verdict};
use crate::node::sampler::Sampler;
use crate::policy::State;
use crate::report::log;
use crate::store::journal::Journal;

const RECENT_REPORTS: usize = 12;
const LINKS_EVERY: Duration = Duration::from_secs(1);
const STOP_PATIENCE: Duration = Duration::from_secs(1);

pub struct Hands {
    shared: Shared,
    network: Network,
    chores: mpsc::Sender<Chore>,
    kernel: mpsc::Sender<KernelJob>,
    holds: Option<Holds>,
    has_lock: bool,
    links_asked: Option<Instant>,
    pub linked_containers: Arc<BTreeSet<String>>,
    /// The rungs that have no journal. A change that could not be undone after a crash is not made.
    pub unjournaled: BTreeMap<Rung, String>,
    pub recent: Arc<VecDeque<Arc<Report>>>,
}

/// Without the lock the journals may be a running guard's.
fn undo_leftovers(shared: &Shared, has_lock: bool) {
    let undone = if has_lock { undo::undo(&shared.root, &shared.state_dir) } else { undo::Undone::default() };
    undone.restored.iter().for_each(|what| tracing::info!("restored {what}"));
    undone.failed.iter().for_each(|what| tracing::warn!("{what}"));
}

impl Hands {
    pub fn new(shared: Shared, has_lock: bool, network: Network, chores: mpsc::Sender<Chore>) -> anyhow::Result<Self> {
        undo_leftovers(&shared, has_lock);
        let mut unjournaled = BTreeMap::new();
        let mut journal = |rung, name| {
            let journal = if has_lock {
                Journal::create(&shared.state_dir.join(name))
            } else {
                Err(std::io::Error::other("no lock"))
            };
            journal.map_err(|error| unjournaled.insert(rung, format!("cannot write the undo journal: {error}"))).ok()
        };
        let holds = journal(Rung::Hold, undo::HOLDS).map(|journal| Holds::new(shared.root.clone(), journal));
        let shields = journal(Rung::Shield, undo::SHIELDS).map(|journal| Shields::new(shared.root.clone(), journal));
        let kernel = workers::start_kernel_worker(shared.clone(), shields)?;
        let (linked_containers, recent) = Default::default();
        Ok(Self {
            shared,
            network,
            chores,
            kernel,
            holds,
            has_lock,
            links_asked: None,
            linked_containers,
            unjournaled,
            recent,
        })
    }

    pub fn rehearse(&mut self) {
        std::hint::black_box(rehearsal::decide());
        if let Some(holds) = &mut self.holds {
            rehearsal::act(holds, &self.shared.state_dir.join("rehearsal")).ok();
        }
    }

    fn target(&self, pod: &PodId, state: &State, sampler: &Sampler) -> Option<Target> {
        let directory = sampler.directories.get(pod)?;
        Some(Target {
            pod: state.pod(pod)?.clone(),
            memory_cgroup: sampler.cgroups.memory.join(directory),
            pids_cgroup: sampler.cgroups.pids.join(directory),
            linked_containers: self.linked_containers.clone(),
        })
    }

    /// Returns the outcomes that are known at once. Reports wait until everything has been done.
    pub fn carry_out(&mut self, commands: &[Command], state: &State, sampler: &mut Sampler) -> Vec<Outcome> {
        let outcomes = commands.iter().filter_map(|command| self.act(command, state, sampler)).collect();
        for (pod, resource) in self.holds.as_ref().map(Holds::held).unwrap_or_default() {
            // A failure here is a pod that is going away. If not, the hold slips, and that escalates.
            self.hold(&pod, resource, state, sampler).ok();
        }
        if state.is_acting() && self.links_asked.is_none_or(|asked| asked.elapsed() >= LINKS_EVERY) {
            self.links_asked = Some(Instant::now());
            self.chores.send(Chore::ReadLinks).ok();
        }
        commands.iter().filter_map(Command::as_report).for_each(|report| self.publish(report));
        outcomes
    }

    fn act(&mut self, command: &Command, state: &State, sampler: &mut Sampler) -> Option<Outcome> {
        if let Command::Shield(_) = command {
            sampler.list_pods();
        }
        let target = |pod| self.target(pod, state, sampler);
        let gone = |rung, pod: &PodId, resource| Outcome {
            rung,
            pod: pod.clone(),
            resource,
            verdict: Verdict::Gone,
            detail: String::new(),
        };
        match command {
            Command::Report(_) => {}
            Command::Shield(pods) => {
                self.kernel.send(KernelJob::Shield(pods.iter().filter_map(target).collect())).unwrap_or_default()
            }
            Command::Trim { pod, bytes } => match target(pod) {
                Some(target) => self.kernel.send(KernelJob::Trim(target, *bytes)).unwrap_or_default(),
                None => return Some(gone(Rung::Trim, pod, Resource::Memory)),
            },
            Command::Hold { pod, resource } => {
                let result = self.hold(pod, *resource, state, sampler);
                return Some(workers::outcome(Rung::Hold, pod.clone(), *resource, result));
            }
            Command::Release { pod, resource } => self.holds.as_mut()?.release(pod, *resource),
            Command::Signal { pod, resource, stop } => {
                let Some(target) = target(pod) else { return Some(gone(Rung::Signal, pod, *resource)) };
                return Some(workers::outcome(Rung::Signal, pod.clone(), *resource, signal::send(&target, *stop)));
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

    fn hold(&mut self, pod: &PodId, resource: Resource, state: &State, sampler: &Sampler) -> std::io::Result<()> {
        let target = self.target(pod, state, sampler).ok_or_else(|| std::io::Error::other("its cgroup has gone"))?;
        self.holds.as_mut().ok_or_else(|| std::io::Error::other("there is no undo journal"))?.hold(&target, resource)
    }

    fn publish(&mut self, report: &Report) {
        log::report(report);
        self.shared.board.count_report(report);
        self.network.publish(Report { evidence: None, ..report.clone() });
        let recent = Arc::make_mut(&mut self.recent);
        if recent.len() == RECENT_REPORTS {
            recent.pop_front();
        }
        recent.push_back(Arc::new(report.clone()));
    }

    /// Leaves the node as it was found.
    pub fn stop(mut self) {
        if let Some(holds) = &mut self.holds {
            holds.held().iter().for_each(|(pod, resource)| holds.release(pod, *resource));
        }
        let (done, flushed) = mpsc::channel();
        for job in [KernelJob::Shield(Vec::new()), KernelJob::Flush(done)] {
            self.kernel.send(job).ok();
        }
        flushed.recv_timeout(STOP_PATIENCE).ok();
        // This does the kernel worker's part if it is stuck in a trim.
        undo_leftovers(&self.shared, self.has_lock);
        self.network.stop();
    }
}

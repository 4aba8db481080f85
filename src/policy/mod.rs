//! Decides, with no I/O and no clock: the same snapshots always give the same commands.
//!
//! Three stages and a state machine, each of which uses only what the ones before it hand on:
//!
//! | Part | From | To |
//! |---|---|---|
//! | [`thresholds`] | A signal's readings | Which threshold is breached, and how soon |
//! | [`attribution`] | The pods' usage over time | Who is growing, and how fast |
//! | [`selection`] | A breach and its growers | Wait, decline, or stop this pod |
//! | [`action`] | A victim | Its phases, until its usage falls |
//!
//! [`tuning`] has every number.

mod action;
mod attribution;
mod barred;
mod brakes;
mod context;
mod explain;
mod holds;
mod host;
mod images;
mod intake;
mod node;
mod observe;
mod pace;
mod protected;
mod relapse;
mod reserve;
mod response;
mod selection;
#[cfg(test)]
mod testing;
mod thresholds;
mod trim;
mod tuning;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::attribution::{Attribution, Cause, Growth, Materiality, UsageHistory, attribute};
pub use self::brakes::Brakes;
use self::context::{Reported, StepContext};
use self::host::HostUnits;
pub use self::images::Images;
pub use self::intake::admit;
pub use self::pace::{Pace, SurveyNeed};
use self::protected::ProtectedPods;
pub use self::reserve::{Claim, reserve_sizes};
use self::response::Response;
use self::selection::rank;
pub use self::thresholds::floor;
use self::thresholds::{Breach, Credits, Nearness, SignalState};
use self::trim::Trims;
use self::tuning::{BLAME_STEPS, LAST_MOMENT_MS, LAST_MOMENT_PARTS, LAST_MOMENT_STEP_MS, MAJOR_PARTS, USAGE_FRESH_MS};
pub use self::tuning::{HOLD_MS, REVISION};
use crate::config::{Config, Floors, Protect};
use crate::model::{Command, News, NodeState, Pod, PodId, Resource, Rung, Signal, Snapshot};

/// The first three fields are plain data that recordings store, and that any revision of the policy can start from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    node: NodeState,
    usage: BTreeMap<Signal, UsageHistory>,
    brakes: Brakes,
    working: Working,
}

/// What only this [`REVISION`] understands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Working {
    now_ms: i64,
    pods_changed_ms: i64,
    /// The settings that the thresholds were set from, and that the pods were matched against.
    floors: Floors,
    protect: Protect,
    signals: BTreeMap<Signal, SignalState>,
    credits: Credits,
    /// For each signal that is breached.
    judged: BTreeMap<Signal, Judged>,
    response: Response,
    trims: Trims,
    protected: ProtectedPods,
    host: BTreeMap<Resource, HostUnits>,
    reported: Vec<Reported>,
}

/// What a breach was last put to a selection with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Judged {
    usage_ms: i64,
    nearness: Nearness,
    has_local_writer: bool,
    /// The pods that took the signal past a threshold of kubelet's, for as long as it stays there.
    crossed_by: BTreeMap<PodId, Growth>,
}

impl State {
    pub fn with_brakes(brakes: Brakes) -> Self {
        Self { brakes, ..Self::default() }
    }

    pub fn brakes(&self) -> &Brakes {
        &self.brakes
    }

    /// A pod on the node, or a victim that has already left the API.
    pub fn pod(&self, id: &PodId) -> Option<&Arc<Pod>> {
        let mut victims = self.working.response.actions.iter().map(|action| &action.pod);
        self.node.pods.get(id).or_else(|| victims.find(|pod| pod.id == *id))
    }

    pub fn pods(&self) -> &BTreeMap<PodId, Arc<Pod>> {
        &self.node.pods
    }

    pub fn is_acting(&self) -> bool {
        !self.working.response.actions.is_empty()
    }

    /// A shortage that the guard has given up on, in a sentence.
    pub fn unsolved(&self) -> Option<String> {
        let local_writer = || Some(self.brakes.local_writers.values().next()?.problem());
        self.working.response.unsolved.values().next().map(|(_, problem)| problem.clone()).or_else(local_writer)
    }

    /// Since when a threshold has been due, if one is.
    pub fn due_ms(&self, resource: Resource) -> Option<i64> {
        let signals = self.working.signals.values().filter(|state| state.resource() == resource);
        signals.flat_map(|state| &state.thresholds).filter_map(|threshold| threshold.due_ms).min()
    }

    pub fn step(&mut self, config: &Config, snapshot: &Snapshot) -> Vec<Command> {
        self.observe(config, snapshot);
        let Self { node, usage, brakes, working } = self;
        let (now_ms, unix_ms, mut reported) = (snapshot.at_ms, snapshot.unix_ms, std::mem::take(&mut working.reported));
        let mut context = StepContext { config, node, now_ms, unix_ms, reported: &mut reported, commands: Vec::new() };
        let had_memory_breach = working.has_memory_breach();
        let mut again = false;
        for news in &snapshot.news {
            match news {
                News::Outcome(outcome) if outcome.rung == Rung::Trim => working.trims.on_outcome(outcome, now_ms),
                News::Outcome(outcome) => {
                    working.response.on_outcome(&mut context, brakes, outcome);
                    again |= outcome.rung == Rung::Evict;
                }
                News::Signalled(pod) => working.response.on_signalled(pod, now_ms),
                _ => {}
            }
        }
        let signals = std::mem::take(&mut working.signals);
        // Before the selections, so that the holds of an action that ends can pass to the next.
        again |= working.response.end_actions(&mut context, brakes, &signals, usage);
        for (signal, state) in &signals {
            match state.breach().filter(|_| state.is_fresh(now_ms)).zip(usage.get(signal)) {
                Some((breach, history)) => working.judge(&mut context, brakes, &signals, breach, history, again),
                None => drop(working.judged.remove(signal)),
            }
        }
        working.response.advance(&mut context, brakes, &signals);
        working.signals = signals;

        let refresh = working.pods_changed_ms == now_ms || (working.has_memory_breach() && !had_memory_breach);
        working.protected.shield(&mut context, refresh);
        working.protected.reserve(&mut context, reserve::budget(&working.signals, node), refresh);
        if snapshot.census.is_some() {
            working.protected.check_limits(&mut context);
        }
        let commands = context.commands;
        working.reported = reported;
        commands
    }
}

impl Working {
    fn has_memory_breach(&self) -> bool {
        self.judged.keys().any(|signal| signal.resource() == Resource::Memory)
    }

    /// Takes a breach through the stages, if the pods' figures are fresh and something is new.
    fn judge(
        &mut self,
        context: &mut StepContext,
        brakes: &Brakes,
        signals: &BTreeMap<Signal, SignalState>,
        breach: Breach,
        history: &UsageHistory,
        again: bool,
    ) {
        let (node, signal, nearness) = (context.node, breach.signal(), breach.nearness);
        let Some(usage_ms) = history.latest().map(|sample| sample.at_ms) else { return };
        let last = self.judged.get(&signal);
        let is_new = again || last.is_none_or(|last| usage_ms > last.usage_ms || nearness > last.nearness);
        if !is_new || context.now_ms - usage_ms > USAGE_FRESH_MS + node.measuring_ms(breach.resource()) {
            return;
        }
        let mut attribution = self.attribute(node, &breach, history);
        if let Cause::Outside { unit, .. } = &mut attribution.cause {
            let units = self.host.get(&breach.resource());
            *unit = units.and_then(|units| units.grower(usage_ms - attribution.span_ms)).map(str::to_owned);
        }
        let is_past = breach.is_past_kubelets() && attribution.cause == Cause::Pods;
        let crossed_by = if is_past { attribution.growers.clone() } else { BTreeMap::new() };
        let has_local_writer = attribution.growers.values().any(|growth| growth.is_local && !growth.is_minor);
        self.judged.insert(signal, Judged { usage_ms, nearness, has_local_writer, crossed_by });

        if let (Cause::Protected(pod), Resource::Memory) = (&attribution.cause, breach.resource()) {
            self.protected.blame(&pod.id, context.now_ms);
        }
        if !self.trims.deal_with(context, signals, &breach, &attribution) {
            let ranking = rank(node, breach.state, Some(breach.threshold), history, &attribution);
            self.response.respond(context, brakes, breach, &attribution, &ranking);
        }
    }

    /// What the readings show, and what they cannot: that a held pod would grow, and who took the signal where it is.
    fn attribute(&self, node: &NodeState, breach: &Breach, history: &UsageHistory) -> Attribution {
        let (state, resource) = (breach.state, breach.resource());
        let material = Materiality::of(state, node);
        // A pod that writes a little is not the cause of a line that something else has gone far past.
        let part_of_shortfall = if breach.is_past_kubelets() { -breach.headroom() / MAJOR_PARTS } else { 0 };
        let mut found =
            attribute(history, node, resource, Materiality { pods: material.pods.max(part_of_shortfall), ..material });
        let pods = state.material_part(LAST_MOMENT_PARTS);
        let is_last_moment = !breach.is_soft() && (breach.room() < 0 || breach.left_ms() < LAST_MOMENT_MS);
        if found.cause == Cause::Nobody && is_last_moment && part_of_shortfall <= pods {
            let even_per_s = scale(state.step(), 1_000, LAST_MOMENT_STEP_MS);
            found = attribute(history, node, resource, Materiality { pods, even_per_s: Some(even_per_s), ..material });
        }
        if let Cause::Protected(pod) = &found.cause
            && resource == Resource::Memory
            && self.protected.is_restarting(node, pod, BLAME_STEPS * state.step())
        {
            found = Attribution::default();
        }
        let crossed_by =
            self.judged.get(&breach.signal()).filter(|_| found.cause == Cause::Nobody && breach.is_past_kubelets());
        let crossed_by =
            crossed_by.into_iter().flat_map(|judged| &judged.crossed_by).map(|(pod, growth)| (pod, *growth));
        let holds = &self.response.holds;
        let goes_on =
            |(pod, _): &(&PodId, _)| history.gain(pod, history.present()).is_some_and(|gain| gain.amount.real > 0);
        let waiting = self.response.actions.iter().filter_map(|action| action.waiting_cause(resource));
        let known =
            holds.released(resource).filter(goes_on).chain(waiting).chain(holds.held(resource)).chain(crossed_by);
        found.add_growers(known.filter(|(pod, _)| node.pods.contains_key(*pod)));
        // Past the limit people want a cause, and naming the host for less than usual costs no pod anything.
        if found.cause == Cause::Nobody && breach.room() < 0 {
            let closer = attribute(history, node, resource, Materiality { others: Some(material.pods), ..material });
            return if matches!(closer.cause, Cause::Outside { .. }) { closer } else { found };
        }
        found
    }
}

/// `amount × numerator / denominator`, without overflow.
fn scale(amount: i64, numerator: i64, denominator: i64) -> i64 {
    const LIMIT: i128 = 1 << 53;
    (i128::from(amount) * i128::from(numerator) / i128::from(denominator.max(1))).clamp(-LIMIT, LIMIT) as i64
}

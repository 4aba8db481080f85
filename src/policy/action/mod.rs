//! One victim, from the decision until its usage falls.

mod ladder;
mod tripwire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::tripwire::Tripwire;
use super::choice::Candidate;
use super::gauge::{Gauge, Mark};
use super::ledger::Holding;
use super::turn::Turn;
use crate::model::{Command, LineKind, Outcome, Pod, PodId, Resource, Rung, Signal, Stop, Verdict};

const RETRY_MS: i64 = 2_000;
/// What kubelet and the runtime add to a grace period.
const TEARDOWN_MS: i64 = 3_000;
/// A throttled pod still gains a little every two seconds. One that has gained nothing for longer has stopped.
const STOPPED_MS: i64 = 3_500;

/// Where the victim's removal through the API stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Removal {
    /// None is wanted: the containers are stopped and restart where they are.
    InPlace,
    /// No answer yet, or none of use.
    Open,
    Refused,
    Accepted {
        at_ms: i64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub signal: Signal,
    pub kind: LineKind,
    pub pod: Arc<Pod>,
    pub growing: bool,
    pub started_ms: i64,
    pub predicted: i64,
    pub removal: Removal,
    /// The pods that are braked meanwhile. The victim is one only if it is growing.
    pub held: BTreeSet<PodId>,
    /// Those that write to the disk. A frozen pod cannot shut down, so they are held only when time has run out.
    writers: BTreeSet<PodId>,
    /// Those that the kernel would not hold.
    unholdable: BTreeSet<PodId>,
    pub stopped: Option<(Stop, i64)>,
    /// Whether the brakes have counted the victim.
    pub counted: bool,
    grace_s: i64,
    tripwires: Vec<Tripwire>,
    /// When to ask the API server next. `None` while a request is out.
    ask_ms: Option<i64>,
    overriding: bool,
    usage: i64,
    peak: i64,
    measured_ms: i64,
    grew_ms: i64,
    fell_ms: i64,
    /// It was picked for its page cache, so that counts as its usage.
    for_cache: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Relieved {
        measured: i64,
    },
    Unrelieved {
        measured: i64,
    },
    /// The reason ended before the victim was touched.
    Needless,
}

impl Action {
    pub fn new(turn: &Turn, gauge: &Gauge, mark: &Mark, victim: &Candidate, for_cache: bool) -> Self {
        let pod = victim.pod.clone();
        let mut action = Self {
            signal: gauge.signal,
            kind: mark.kind,
            growing: victim.is_growing(),
            started_ms: turn.now_ms,
            predicted: victim.frees(),
            removal: Removal::Open,
            held: BTreeSet::new(),
            unholdable: BTreeSet::new(),
            stopped: None,
            counted: false,
            grace_s: turn.grace_s(&pod),
            tripwires: Vec::new(),
            writers: BTreeSet::new(),
            ask_ms: Some(turn.now_ms),
            overriding: false,
            usage: victim.frees(),
            peak: victim.frees(),
            measured_ms: turn.now_ms,
            grew_ms: turn.now_ms,
            fell_ms: turn.now_ms,
            for_cache,
            pod,
        };
        action.mind(gauge, mark);
        let can_hurry = mark.kind != LineKind::Soft && turn.counts_on(Rung::Signal);
        if action.pod.deleted_by_unix_ms.is_some() {
            action.removal = Removal::Accepted { at_ms: turn.now_ms };
        } else if can_hurry && action.pod.is_daemon() && action.kill_frees(turn) {
            // Evicted, it would be back at once. Restarted in place, kubelet's back-off paces it.
            action.removal = Removal::InPlace;
        } else if !can_hurry && mark.kind != LineKind::Soft {
            // A termination cannot be hurried later, so it has to fit before the line.
            let left_s = gauge.reached_in_ms(gauge.headroom(mark)).map_or(i64::MAX, |ms| ms / 1_000 - 1);
            action.grace_s = action.grace_s.min(left_s).max(1);
        }
        action
    }

    /// Takes in a line that has come due. An action that began at a soft line becomes one for the harder line.
    pub fn mind(&mut self, gauge: &Gauge, mark: &Mark) {
        if mark.kind == LineKind::Soft || self.tripwires.iter().any(|it| it.is_for(gauge, mark)) {
            return;
        }
        if self.kind == LineKind::Soft {
            (self.signal, self.kind) = (gauge.signal, mark.kind);
        }
        self.tripwires.push(Tripwire::new(gauge, mark));
    }

    pub fn resource(&self) -> Resource {
        self.signal.resource()
    }

    pub fn is_accepted(&self) -> bool {
        matches!(self.removal, Removal::Accepted { .. })
    }

    /// Whether it has gone too far for another victim to take its place.
    pub fn is_forced(&self) -> bool {
        self.overriding || (self.resource().is_on_disk() && self.held.contains(&self.pod.id))
    }

    /// What the victim has yet to give back, for as long as that can be believed.
    pub fn relief_on_its_way(&self, now_ms: i64) -> i64 {
        let since_ms = if let Removal::Accepted { at_ms } = self.removal { at_ms } else { self.started_ms };
        if now_ms <= since_ms + self.grace_s * 1_000 + TEARDOWN_MS { self.usage } else { 0 }
    }

    pub fn hold(&mut self, pod: &PodId) {
        if !self.unholdable.contains(pod) {
            if self.resource().is_on_disk() { &mut self.writers } else { &mut self.held }.insert(pod.clone());
        }
    }

    pub fn lose_hold(&mut self, pod: &PodId) {
        self.unholdable.extend(self.held.take(pod));
    }

    pub fn hear(&mut self, outcome: &Outcome, now_ms: i64) {
        if !matches!(outcome.rung, Rung::Evict | Rung::Override) || self.is_accepted() {
            return;
        }
        self.ask_ms = Some(now_ms + RETRY_MS);
        match outcome.verdict {
            Verdict::Done | Verdict::Gone => self.removal = Removal::Accepted { at_ms: now_ms },
            Verdict::Refused => self.removal = Removal::Refused,
            // A budget that has refused once is not forgotten because the server then fell silent.
            Verdict::Forbidden | Verdict::Unanswered | Verdict::Failed => {}
        }
    }

    pub fn advance(&mut self, turn: &mut Turn, gauges: &BTreeMap<Signal, Gauge>) -> Option<Ending> {
        let gauge = &gauges[&self.signal];
        self.measure(gauge);
        let measured = self.peak - self.usage;
        if self.usage <= self.predicted / 2 {
            let touched = self.is_accepted() || self.stopped.is_some() || self.ask_ms.is_none();
            // The rest is waited for while it keeps coming, so that what is reported is all of it.
            let pause_ms = if self.resource().is_on_disk() { 3_000 } else { 300 };
            let complete = self.usage <= self.predicted / 20 || turn.now_ms - self.fell_ms > pause_ms;
            return if touched { complete.then_some(Ending::Relieved { measured }) } else { Some(Ending::Needless) };
        }
        if self.is_overdue(turn.now_ms) {
            return Some(Ending::Unrelieved { measured });
        }
        let headroom = gauge.mark(self.kind).map(|mark| gauge.headroom(mark));
        let far = headroom.is_none_or(|headroom| headroom > 2 * gauge.max_margin(turn.config).max(gauge.step()));
        let untouched = !self.is_accepted() && self.stopped.is_none();
        let cleared =
            if self.kind == LineKind::Soft { headroom > Some(0) } else { self.has_stopped() && headroom > Some(0) };
        if untouched && self.ask_ms.is_some() && (far || cleared) {
            return Some(Ending::Needless);
        }
        if far {
            self.held.clear();
        } else if self.stopped.is_some() || (self.kind != LineKind::Soft && gauge.is_fresh(turn.now_ms) && !cleared) {
            let tripped = self.tripwires.iter_mut().filter_map(|it| it.is_tripped(gauges).then_some(())).count();
            self.escalate(turn, tripped > 0);
        }
        self.ask(turn);
        None
    }

    fn measure(&mut self, gauge: &Gauge) {
        let Some(checkpoint) = gauge.ledger.latest().filter(|it| it.at_ms > self.started_ms) else { return };
        let Some(holding) = checkpoint.pods.get(&self.pod.id).copied().unwrap_or(Some(Holding::default())) else {
            return;
        };
        self.measured_ms = checkpoint.at_ms;
        let usage = if self.for_cache { holding.counted } else { holding.real };
        if usage < std::mem::replace(&mut self.usage, usage) {
            self.fell_ms = checkpoint.at_ms;
        }
        if self.usage > self.peak {
            (self.peak, self.grew_ms) = (self.usage, checkpoint.at_ms);
        }
    }

    /// Whether a victim that was growing has stopped of its own accord. Behind a wall that cannot be seen.
    fn has_stopped(&self) -> bool {
        let walled = self.held.contains(&self.pod.id) && self.resource() != Resource::Memory;
        self.growing && !walled && !self.is_accepted() && self.measured_ms - self.grew_ms > STOPPED_MS
    }

    fn is_overdue(&self, now_ms: i64) -> bool {
        // Kubelet deletes files one by one, and only after the containers have ended.
        let release_ms = if self.resource().is_on_disk() { 120_000 } else { 20_000 };
        match (self.removal, self.stopped) {
            (Removal::Accepted { at_ms }, _) => now_ms > at_ms + self.grace_s * 1_000 + release_ms,
            (_, Some((Stop::Kill, at_ms))) => now_ms > at_ms + release_ms,
            _ => false,
        }
    }

    /// Files and tmpfs outlive the containers.
    fn kill_frees(&self, turn: &Turn) -> bool {
        match self.resource() {
            Resource::Memory => turn.world.memory(&self.pod.id).is_some_and(|it| it.shared < it.resident / 2),
            Resource::Pids => true,
            Resource::Disk | Resource::Inodes => false,
        }
    }

    fn ask(&mut self, turn: &mut Turn) {
        let wanted = matches!(self.removal, Removal::Open | Removal::Refused) && turn.may(Rung::Evict);
        if !wanted || self.ask_ms.is_none_or(|ask_ms| ask_ms > turn.now_ms) {
            return;
        }
        let (pod, resource, grace_s) = (self.pod.id.clone(), self.resource(), self.grace_s);
        self.ask_ms = None;
        turn.commands.push(if self.overriding {
            let reason = format!("It was growing and the node was about to run out of {resource}.");
            Command::Override { pod, resource, grace_s, reason }
        } else {
            Command::Evict { pod, resource, grace_s }
        });
    }

    pub fn stage(&self) -> &'static str {
        match (self.removal, self.stopped) {
            (_, Some((Stop::Kill, _))) => "killed, waiting for relief",
            (_, Some((Stop::Term, _))) => "sent SIGTERM",
            (Removal::Accepted { .. }, _) => "terminating",
            (Removal::Refused, _) if self.overriding => "overriding its budget",
            (Removal::Refused, _) => "refused by its budget",
            (Removal::Open | Removal::InPlace, _) => "waiting for the API server",
        }
    }
}

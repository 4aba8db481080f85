//! What the guard made of many histories, judged against kubelet alone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Mutex;

use evictguard::config::Config;
use evictguard::model::{Mode, PodId};

use super::promises::LONGEST_HOLD_MS;
use super::random::{Danger, History, Plot, history};
use super::{Actor, Admission, Loss, Run, run, run_alone};

/// Where the classes of near misses end, as percentages of capacity.
const CLEAR_PERCENT: [u8; 4] = [1, 2, 4, 15];

/// The seeds of the cases that count, out of how many cases.
#[derive(Debug, Default)]
pub struct Share {
    pub seeds: Vec<u64>,
    pub of: u64,
}

impl Share {
    fn count(&mut self, seed: u64, counts: bool) {
        self.of += 1;
        self.seeds.extend(counts.then_some(seed));
    }

    pub fn percent(&self) -> f64 {
        100.0 * self.seeds.len() as f64 / self.of.max(1) as f64
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.2}%: {} of {}", self.percent(), self.seeds.len(), self.of)
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub broken_promises: Vec<String>,
    /// Histories in which the guard removed a pod that was neither a cause, nor one that kubelet alone would have
    /// taken, nor the one that makes room for a more important grower, nor a stand-in for a protected pod that kubelet
    /// alone would have taken.
    pub wrong: Share,
    /// Histories in which a steady pod made room.
    pub made_room: Share,
    /// Histories with a cause that the guard may not stop, in which kubelet evicted a protected pod: with the guard,
    /// and alone.
    pub protected_lost: Share,
    pub protected_lost_alone: Share,
    /// Histories in which no line would have been crossed, that lost a pod.
    pub needless: Share,
    /// The same for those that come near a line, by how far short they stop at most.
    pub needless_by_percent: BTreeMap<u8, Share>,
    /// Leaks that the mode is able to stop, in which kubelet found its line crossed or the resource ran out.
    pub late: Share,
    pub late_by_plot: BTreeMap<Plot, Share>,
    /// The same for leaks that the mode has no means of stopping.
    pub late_when_hindered: Share,
    /// Those leaks in which kubelet or the kernel took a pod that was not a cause: with the guard, and alone.
    pub bystander_lost: Share,
    pub bystander_lost_alone: Share,
    /// Victims of those leaks that stop growing on SIGTERM and would have shut down in time, that were killed first.
    pub cut_short: Share,
    /// The same for victims that go on growing.
    pub cut_short_growing: Share,
}

/// The guard's victims that were not a cause: those that made room, and those that it had no right to.
pub fn steady_victims<'a>(run: &'a Run, alone: &[Loss]) -> (Vec<&'a PodId>, Vec<&'a PodId>) {
    let (mut made_room, mut wrong, mut served) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut losses: Vec<_> = run.victims().filter(|loss| !loss.was_cause).collect();
    // Each grower is owed one. A victim that could have gone for several takes one that the others leave.
    losses.sort_by_key(|loss| loss.made_room_for.len());
    for loss in losses {
        if loss.made_room_for.iter().any(|grower| served.insert(grower)) {
            made_room.push(&loss.pod);
        } else if !alone.iter().any(|taken| taken.pod == loss.pod || (loss.stood_in && taken.was_protected)) {
            wrong.push(&loss.pod);
        }
    }
    (made_room, wrong)
}

impl Tally {
    fn count(&mut self, seed: u64, history: &History, config: &Config, run: &Run, alone: &[Loss]) {
        self.broken_promises.extend(run.broken_promises.iter().map(|promise| format!("seed {seed}: {promise}")));
        let (made_room, wrong) = steady_victims(run, alone);
        self.wrong.count(seed, !wrong.is_empty());
        self.made_room.count(seed, !made_room.is_empty());
        let is_unreachable = history.node.moving().any(|tenant| tenant.is_unreachable);
        let is_refused = history.node.moving().any(|tenant| tenant.admission != Admission::Allowed);
        let returns_to_local_volume = history.node.moving().any(|tenant| tenant.is_pinned && tenant.writes_locally());
        let is_hindered = match (config.mode, &history.node.api.hangs_ms) {
            // Only a hold is left, and that has a deadline.
            (Mode::Enforce, hangs_ms) => is_unreachable && hangs_ms.end > LONGEST_HOLD_MS,
            (_, hangs_ms) => is_refused || returns_to_local_volume || !hangs_ms.is_empty(),
        };
        match history.danger() {
            Danger::Harmless => self.count_harmless(seed, history, run),
            Danger::Stoppable if !is_hindered => self.count_leak(seed, history, config, run, alone),
            Danger::Stoppable => self.late_when_hindered.count(seed, run.is_late()),
            Danger::Foreign => {
                let takes_protected =
                    |losses: &[Loss]| losses.iter().any(|it| it.by == Actor::Kubelet && it.was_protected);
                self.protected_lost.count(seed, takes_protected(&run.node.losses));
                self.protected_lost_alone.count(seed, takes_protected(alone));
            }
        }
    }

    fn count_harmless(&mut self, seed: u64, history: &History, run: &Run) {
        let lost = !run.node.losses.is_empty();
        self.needless.count(seed, lost);
        let comes_near = history.plots.iter().any(|plot| !matches!(plot, Plot::Calm | Plot::Limited));
        let class = CLEAR_PERCENT.into_iter().find(|&percent| 100.0 * history.clear <= percent.into());
        if let Some(percent) = class.filter(|_| comes_near || lost) {
            self.needless_by_percent.entry(percent).or_default().count(seed, lost);
        }
    }

    fn count_leak(&mut self, seed: u64, history: &History, config: &Config, run: &Run, alone: &[Loss]) {
        self.late.count(seed, run.is_late());
        for &plot in history.plots.iter().filter(|plot| plot.danger() == Danger::Stoppable) {
            self.late_by_plot.entry(plot).or_default().count(seed, run.is_late());
        }
        let takes_bystander = |losses: &[Loss]| losses.iter().any(|loss| loss.by != Actor::Guard && !loss.was_cause);
        self.bystander_lost.count(seed, takes_bystander(&run.node.losses));
        self.bystander_lost_alone.count(seed, takes_bystander(alone));
        let victims = run.victims().map(|loss| run.node.tenant(&loss.pod));
        for victim in victims.filter(|victim| victim.shutdown_ms < config.timing.max_grace.as_millis() as i64) {
            let share = if victim.stops_growing_on_sigterm { &mut self.cut_short } else { &mut self.cut_short_growing };
            share.count(seed, victim.life.cut_short);
        }
    }
}

/// On every processor.
pub fn tally(seeds: Range<u64>, config: &Config) -> Tally {
    let (seeds, tally) = (Mutex::new(seeds), Mutex::new(Tally::default()));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        for seed in std::iter::from_fn(next) {
            let history = history(seed);
            let guarded = run(history.node.clone(), config, history.seconds);
            let alone = run_alone(history.node.clone(), history.seconds);
            tally.lock().unwrap().count(seed, &history, config, &guarded, &alone);
        }
    };
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..processors).for_each(|_| drop(scope.spawn(work))));
    tally.into_inner().unwrap()
}

//! Decides, with no I/O and no clock: the same snapshots always give the same commands.
//!
//! A [`gauge`] says when a line is due, the [`ledger`] who grew, [`cause`] whether a pod is to blame and [`choice`]
//! which one goes. [`decide`] puts these together, and an [`action`] takes its victim up the ladder.

mod action;
mod brakes;
mod case;
mod cause;
mod choice;
mod decide;
mod explain;
mod gauge;
mod images;
mod intake;
mod ledger;
mod pace;
mod relapse;
mod reserves;
mod response;
mod trend;
mod trim;
mod turn;
mod view;
mod wards;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::brakes::Brakes;
use self::case::Case;
use self::gauge::{Gauge, Mark};
pub use self::images::Images;
pub use self::intake::admit;
use self::ledger::Checkpoint;
pub use self::pace::{Pace, SurveyNeed};
use self::reserves::Reserves;
use self::response::Response;
use self::turn::{Said, Turn};
use self::world::World;
use crate::config::{Config, Floors, Protect};
use crate::model::{Command, DiskLayout, News, Pod, PodId, Reading, Readings, Resource, Signal, Snapshot};

/// Pods' figures older than this do not justify an action, unless the signal has stood still since.
const MEASURED_WITHIN_MS: i64 = 300;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    now_ms: i64,
    world: World,
    gauges: BTreeMap<Signal, Gauge>,
    /// The floors that the gauges' lines were set from.
    floors: Floors,
    /// The settings that the pods were last matched against.
    protect: Protect,
    reserves: Reserves,
    response: Response,
    said: Vec<Said>,
    pods_changed_ms: i64,
}

impl State {
    pub fn with_brakes(brakes: Brakes) -> Self {
        let mut state = Self::default();
        state.response.brakes = brakes;
        state
    }

    pub fn brakes(&self) -> &Brakes {
        &self.response.brakes
    }

    /// A pod on the node, or a victim that has already left the API.
    pub fn pod(&self, id: &PodId) -> Option<&Arc<Pod>> {
        self.world.pods.get(id).or_else(|| self.response.actions.iter().map(|it| &it.pod).find(|pod| pod.id == *id))
    }

    pub fn pods(&self) -> &BTreeMap<PodId, Arc<Pod>> {
        &self.world.pods
    }

    pub fn is_acting(&self) -> bool {
        !self.response.actions.is_empty()
    }

    /// Since when a line has been due, if one is.
    pub fn due_ms(&self, resource: Resource) -> Option<i64> {
        let gauges = self.gauges.values().filter(|gauge| gauge.signal.resource() == resource);
        gauges.flat_map(|gauge| &gauge.marks).filter_map(|mark| mark.due_ms).min()
    }

    pub fn step(&mut self, config: &Config, snapshot: &Snapshot) -> Vec<Command> {
        self.observe(config, snapshot);
        let Self { world, gauges, response, reserves, said, .. } = self;
        let now_ms = snapshot.at_ms;
        let mut turn = Turn { config, world, now_ms, unix_ms: snapshot.unix_ms, said, commands: Vec::new() };
        let memory_is_ample = gauges.get(&Signal::RealMemory).is_some_and(|real| {
            real.is_fresh(now_ms) && real.marks.iter().all(|floor| real.headroom(floor) > 2 * real.max_margin(config))
        });
        let case = |gauge, mark| Case { gauge, mark, memory_is_ample, thrashing: reserves.thrashing };

        for news in &snapshot.news {
            if let News::Outcome(outcome) = news
                && let Some(rebuffed) = response.hear(&mut turn, outcome)
                && let Some(mark) = gauges[&rebuffed.signal].mark(rebuffed.kind)
            {
                response.decide(&mut turn, &case(&gauges[&rebuffed.signal], mark), Some(rebuffed));
            }
        }
        let mut weighed = Vec::new();
        for gauge in gauges.values() {
            if let Some(mark) = ready(gauge, now_ms) {
                response.decide(&mut turn, &case(gauge, mark), None);
                weighed.push(gauge.signal);
            }
        }
        response.advance(&mut turn, gauges);
        response.settle(&mut turn);

        let short_of_memory =
            |signal: &Signal| signal.resource() == Resource::Memory && gauges[signal].weighed_ms.is_none();
        response.wards.shield(&mut turn, self.pods_changed_ms == now_ms || weighed.iter().any(short_of_memory));
        if snapshot.census.is_some() {
            response.wards.check_limits(&mut turn);
        }
        for gauge in gauges.values_mut() {
            let lately = gauge.weighed_ms.filter(|weighed_ms| gauge.due().is_some() || now_ms - weighed_ms < 1_000);
            gauge.weighed_ms = if weighed.contains(&gauge.signal) { Some(now_ms) } else { lately };
        }
        turn.commands
    }

    fn observe(&mut self, config: &Config, snapshot: &Snapshot) {
        self.now_ms = snapshot.at_ms;
        let mut lines_changed = self.floors != config.floors;
        let mut survey = None;
        for news in &snapshot.news {
            match news {
                News::Pods(pods) => self.set_pods(pods.iter(), config),
                News::KubeletLines(lines) => (self.world.kubelet_lines, lines_changed) = (lines[..].into(), true),
                News::KubeletVersion(version) => self.world.kubelet_version = *version,
                News::Survey(new) => {
                    lines_changed |= new.layout != self.world.layout();
                    (self.world.survey, survey) = (Some(new.clone()), Some(new));
                }
                News::SpareImages(images) => self.reserves.set_spare_images(images.clone()),
                News::Paused(paused) => self.world.paused = *paused,
                News::Unavailable(rungs) => self.world.unavailable = rungs.clone(),
                News::Outcome(_) => {}
            }
        }
        self.floors.clone_from(&config.floors);
        if self.protect != config.protect {
            self.protect = config.protect.clone();
            self.set_pods(self.world.pods.clone().values(), config);
        }
        let memory_step = self.gauges.get(&Signal::RealMemory).map_or(i64::MAX / 4, Gauge::step);
        self.reserves.record(snapshot.at_ms, snapshot.strain, memory_step);
        self.read(config, &snapshot.readings, lines_changed);
        if let Some(census) = &snapshot.census {
            (self.world.census, self.world.census_ms) = (census.clone(), Some(snapshot.at_ms));
            self.checkpoint(snapshot.at_ms, &snapshot.readings, false);
        }
        if let Some(survey) = survey {
            self.checkpoint(snapshot.at_ms, &survey.readings, true);
        }
    }

    fn set_pods<'a>(&mut self, pods: impl Iterator<Item = &'a Arc<Pod>>, config: &Config) {
        let mut by_id = BTreeMap::new();
        for pod in pods {
            // A made-up mirror pod could name a running pod's UID as its hash, to lend it protection.
            if *pod.id == pod.api.uid || !by_id.contains_key(&pod.id) {
                by_id.insert(pod.id.clone(), intake::reprotect(pod, &config.protect));
            }
        }
        self.world.pods = Arc::new(by_id);
        self.pods_changed_ms = self.now_ms;
    }

    fn read(&mut self, config: &Config, readings: &Readings, lines_changed: bool) {
        let layout = self.world.layout();
        for &signal in Signal::ALL {
            let reading = readings.get(&signal).copied().filter(Reading::is_possible);
            let old = self.gauges.get(&signal).map(|gauge| gauge.reading);
            let Some(reading) = reading.or(old) else { continue };
            let gauge = self.gauges.entry(signal).or_insert_with(|| Gauge::new(signal, reading));
            let resized = old.is_none_or(|old| old.capacity != reading.capacity);
            // A new limit moves the level without anyone having grown.
            if old.is_some_and(|old| (old.capacity - reading.capacity).abs() > gauge.step()) {
                *gauge = Gauge::new(signal, reading);
            }
            gauge.reading = reading;
            gauge.trend.record(reading.at_ms, reading.available);
            if lines_changed || resized {
                gauge.set_lines(&self.world.kubelet_lines, has_floor(signal, layout).then_some(&config.floors));
            }
            self.reserves.credit(gauge, layout, config);
            gauge.judge(config);
        }
    }

    fn checkpoint(&mut self, at_ms: i64, readings: &Readings, on_disk: bool) {
        for (signal, reading) in readings.iter().filter(|(signal, _)| signal.resource().is_on_disk() == on_disk) {
            let acting = self.response.actions.iter().any(|action| action.signal == *signal);
            let Some(gauge) = self.gauges.get_mut(signal).filter(|_| reading.is_possible()) else { continue };
            // A signal with no line is kept only if it is the one that stands for its resource in `rank`.
            if acting || !gauge.marks.is_empty() || has_floor(*signal, DiskLayout::Single) {
                gauge
                    .ledger
                    .record(Checkpoint::new(at_ms, reading.available, self.world.holdings(*signal)), gauge.step());
            }
        }
    }
}

fn has_floor(signal: Signal, layout: DiskLayout) -> bool {
    match signal {
        Signal::RealMemory | Signal::RealPids | Signal::NodefsBytes | Signal::NodefsInodes => true,
        Signal::ImagefsBytes | Signal::ImagefsInodes => layout != DiskLayout::Single,
        _ => false,
    }
}

/// The line that is due, if the pods' figures are good enough to decide by and have not been weighed already.
fn ready(gauge: &Gauge, now_ms: i64) -> Option<&Mark> {
    let (mark, checkpoint) = (gauge.due()?, gauge.ledger.latest()?);
    let stood_still = (checkpoint.level - gauge.reading.available).abs() < gauge.step();
    let age_ms = now_ms - checkpoint.at_ms;
    let measured =
        age_ms <= MEASURED_WITHIN_MS || (stood_still && gauge.signal.resource().is_on_disk() && age_ms <= 5_000);
    let new = gauge.weighed_ms.is_none_or(|weighed_ms| checkpoint.at_ms > weighed_ms);
    let settled = gauge.signal.resource().is_on_disk() || !gauge.ledger.has_just_leapt(gauge.step(), now_ms);
    (gauge.is_fresh(now_ms) && measured && new && settled).then_some(mark)
}

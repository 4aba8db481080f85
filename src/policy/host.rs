//! Which of the host's own cgroups is growing. It goes into reports, and decides nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::State;
use super::tuning::{MAJOR_PARTS, NOW_MS};
use crate::model::{Resource, Signal};

/// The signal that stands for each resource of which the host's units can be measured.
const SIGNALS: [Signal; 3] = [Signal::RealMemory, Signal::RealPids, Signal::NodefsBytes];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostUnits {
    usage: BTreeMap<String, i64>,
    /// What was not the pods' when they were read.
    host_share: i64,
    /// The last that took much, and when that was seen.
    grower: Option<(String, i64)>,
}

impl HostUnits {
    /// The unit that has grown within this time, if one has.
    pub fn grower(&self, since_ms: i64) -> Option<&str> {
        self.grower.as_ref().filter(|(_, seen_ms)| *seen_ms >= since_ms - NOW_MS).map(|(unit, _)| unit.as_str())
    }
}

impl State {
    /// What is in use of a signal and is no pod's, as of when the pods were last measured.
    pub fn host_share(&self, signal: Signal) -> Option<i64> {
        let (state, history) = (self.working.signals.get(&signal)?, self.usage.get(&signal)?);
        let pods: i64 = history.usages().map(|(_, usage)| usage.counted).sum();
        Some(state.reading.capacity - history.latest()?.available - pods)
    }

    /// The resources for which the host's units should be read: their share has moved by a step since they last were.
    pub fn wants_host_usage(&self) -> impl Iterator<Item = Resource> {
        let has_moved = |signal: &Signal| {
            let then = self.working.host.get(&signal.resource()).map(|units| units.host_share);
            let is_far = |now: i64| then.is_none_or(|then| (now - then).abs() >= self.working.signals[signal].step());
            self.host_share(*signal).is_some_and(is_far)
        };
        SIGNALS.into_iter().filter(has_moved).map(Signal::resource)
    }

    pub(super) fn record_host_usage(&mut self, resource: Resource, usage: &BTreeMap<String, i64>) {
        let Some(signal) = SIGNALS.into_iter().find(|signal| signal.resource() == resource) else { return };
        let Some(host_share) = self.host_share(signal) else { return };
        let step = self.working.signals[&signal].step();
        let earlier = self.working.host.remove(&resource);
        let grower = earlier.and_then(|earlier| {
            let gains = usage.iter().map(|(unit, now)| (now - earlier.usage.get(unit).unwrap_or(&0), unit));
            let top = gains.max().filter(|(gain, _)| gain * MAJOR_PARTS >= (host_share - earlier.host_share).max(step));
            top.map(|(_, unit)| (unit.clone(), self.working.now_ms)).or(earlier.grower)
        });
        self.working.host.insert(resource, HostUnits { usage: usage.clone(), host_share, grower });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Command, Mode, News, Reading, Snapshot};
    use crate::policy::testing::{CAPACITY, MIB, config};

    /// What is first reported while the host takes all memory, of which `leak.service` takes this percentage.
    fn reported(percent: i64) -> String {
        let mut state = State::default();
        let mut commands = (0..500).flat_map(|step| {
            let (at_ms, taken) = (step * 100, step * 20 * MIB);
            let units = [("large.service".into(), 900 * MIB), ("leak.service".into(), taken * percent / 100)];
            let news = state.wants_host_usage().map(|resource| News::HostUsage(resource, units.clone().into()));
            let snapshot = Snapshot {
                at_ms,
                readings: [(Signal::RealMemory, Reading { at_ms, available: CAPACITY - taken, capacity: CAPACITY })]
                    .into(),
                census: Some(Arc::default()),
                news: news.collect(),
                ..Snapshot::default()
            };
            state.step(&config(Mode::Report), &snapshot)
        });
        commands.find_map(|command| Some(Command::as_report(&command)?.message.clone())).unwrap()
    }

    #[test]
    fn a_unit_is_named_only_if_it_took_a_large_part() {
        assert!(reported(40).contains("outside the pods: leak.service took"), "{}", reported(40));
        assert!(reported(25).contains("outside the pods: the host or the kernel took"), "{}", reported(25));
    }
}

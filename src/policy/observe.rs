//! Takes a snapshot in, before anything is decided.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::thresholds::SignalState;
use super::{State, intake};
use crate::config::Config;
use crate::model::{DiskLayout, News, Pod, Reading, Readings, Resource, Signal, Snapshot};

impl State {
    pub(super) fn observe(&mut self, config: &Config, snapshot: &Snapshot) {
        let at_ms = snapshot.at_ms;
        self.working.now_ms = at_ms;
        let mut lines_changed = self.working.floors != config.floors;
        let mut survey = None;
        for news in &snapshot.news {
            let node = &mut self.node;
            match news {
                News::Pods(pods) => self.set_pods(pods.iter(), config),
                News::KubeletLines(lines) => (node.kubelet_lines, lines_changed) = (lines[..].into(), true),
                News::KubeletVersion(version) => node.kubelet_version = *version,
                News::Survey(new) => {
                    lines_changed |= new.layout != node.layout();
                    (node.survey, survey) = (Some(new.clone()), Some(new));
                }
                News::SpareImages(images) => node.spare_images.clone_from(images),
                News::HostUsage(resource, usage) => self.record_host_usage(*resource, usage),
                News::Watermark(bytes) => node.watermark_bytes = *bytes,
                News::Paused(paused) => node.paused = *paused,
                News::Unavailable(rungs) => node.unavailable.clone_from(rungs),
                News::Outcome(_) | News::Signalled(_) => {}
            }
        }
        self.working.floors.clone_from(&config.floors);
        if self.working.protect != config.protect {
            self.working.protect = config.protect.clone();
            self.set_pods(self.node.pods.clone().values(), config);
        }
        let memory_step = self.working.signals.get(&Signal::RealMemory).map_or(i64::MAX, SignalState::step);
        self.working.credits.record(at_ms, snapshot.strain, memory_step);
        self.read_signals(config, &snapshot.readings, lines_changed);
        if let Some(census) = &snapshot.census {
            (self.node.census, self.node.census_ms) = (census.clone(), Some(at_ms));
            self.working.protected.note_restarts(&self.node, at_ms);
            self.record_usage(at_ms, &snapshot.readings, false);
        }
        if let Some(survey) = survey {
            self.record_usage(at_ms, &survey.readings, true);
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
        self.node.pods = Arc::new(by_id);
        self.working.pods_changed_ms = self.working.now_ms;
    }

    fn read_signals(&mut self, config: &Config, readings: &Readings, lines_changed: bool) {
        let (node, working) = (&self.node, &mut self.working);
        for &signal in Signal::ALL {
            let old = working.signals.get(&signal).map(|state| state.reading);
            let Some(reading) = readings.get(&signal).copied().filter(Reading::is_possible).or(old) else { continue };
            let state = working.signals.entry(signal).or_insert_with(|| SignalState::new(signal, reading));
            // A new limit moves the level without anyone having grown. Real memory has no limit: what it loses to huge
            // pages or a balloon was taken by the host.
            if signal != Signal::RealMemory
                && old.is_some_and(|old| (old.capacity - reading.capacity).abs() > state.step())
            {
                *state = SignalState::new(signal, reading);
                self.usage.remove(&signal);
            }
            let held = working.response.holds.held(signal.resource());
            state.record(reading, held.map(|(_, growth)| growth.per_s).sum());
            state.has_local_writer = working.judged.get(&signal).is_some_and(|judged| judged.has_local_writer);
            if lines_changed || old.is_none_or(|old| old.capacity != reading.capacity) {
                state.set_thresholds(&node.kubelet_lines, has_floor(signal, node.layout()).then_some(&config.floors));
            }
            working.credits.apply(state, node);
            state.judge(&config.timing, working.credits.thrashing && signal.resource() == Resource::Memory);
        }
    }

    fn record_usage(&mut self, at_ms: i64, readings: &Readings, on_disk: bool) {
        for (&signal, state) in self.working.signals.iter().filter(|(_, it)| it.resource().is_on_disk() == on_disk) {
            let Some(reading) = readings.get(&signal).filter(|reading| reading.is_possible()) else { continue };
            let is_acting = self.working.response.actions.iter().any(|action| action.signal == signal);
            // A signal with no threshold is kept only if it is the one that stands for its resource in `rank`.
            if is_acting || !state.thresholds.is_empty() || has_floor(signal, DiskLayout::Single) {
                self.usage.entry(signal).or_default().record(
                    at_ms,
                    reading.available,
                    state.step(),
                    self.node.usage(signal),
                );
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CgroupUsage, Command, Happening, Mode, Obstacle};
    use crate::policy::testing::config;

    /// What is reported while the signal's capacity shrinks until nothing is left.
    fn reported(signal: Signal, unit: i64) -> Vec<Happening> {
        let mut state = State::default();
        let commands = (0..50).flat_map(|step| {
            let (at_ms, available) = (step * 100, (49 - step) * unit);
            let readings = [(signal, Reading { at_ms, available, capacity: available + 50 * unit })].into();
            let census = Some(Arc::new([("pod".into(), CgroupUsage::default())].into()));
            state.step(&config(Mode::Report), &Snapshot { at_ms, readings, census, ..Snapshot::default() })
        });
        commands.filter_map(|command| Command::as_report(&command).map(|report| report.happening.clone())).collect()
    }

    #[test]
    fn huge_pages_are_the_hosts_growth_and_a_lower_limit_is_nobodys() {
        assert_eq!(reported(Signal::RealMemory, 20 << 20), [Happening::Blocked(Obstacle::OutsideCause)]);
        assert_eq!(reported(Signal::RealPids, 1_000), []);
    }
}

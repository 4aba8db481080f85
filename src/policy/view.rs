//! The policy's state as people see it.

use super::attribution::{Materiality, attribute};
use super::selection::rank;
use super::thresholds::SignalState;
use super::tuning::SHOWN_PARTS;
use super::{State, explain, scale};
use crate::config::Config;
use crate::model::{ActionView, BrakesView, Detail, Orders, Resource, View};

impl State {
    /// Both orders for a resource, by its signal with the least headroom for its size.
    pub fn orders(&self, resource: Resource, detail: Detail) -> Option<Orders> {
        let share_left = |state: &SignalState| {
            state.thresholds.first().map_or(i64::MAX, |it| scale(state.headroom(it), 1 << 20, state.reading.capacity))
        };
        let signals = self.working.signals.values().filter(|state| state.resource() == resource);
        let measured = signals.filter_map(|state| Some((state, self.usage.get(&state.signal)?)));
        let (state, history) = measured.min_by_key(|(state, _)| share_left(state))?;
        if detail == Detail::Protected {
            return Some(explain::exposure(&self.node, state.signal));
        }
        let shown = Materiality {
            pods: (state.material() / SHOWN_PARTS).max(1),
            others: None,
            ..Materiality::of(state, &self.node)
        };
        let attribution = match state.breach() {
            Some(breach) => self.working.attribute(&self.node, &breach, history),
            None => attribute(history, &self.node, resource, shown),
        };
        let ranking = rank(&self.node, state, state.thresholds.first(), history, &attribution);
        Some(explain::orders(&self.node, state, &attribution, &ranking, usize::MAX))
    }

    /// Leaves empty what only the daemon knows.
    pub fn view(&self, config: &Config, detail: Detail) -> View {
        let (brakes, now_ms) = (&self.brakes, self.working.now_ms);
        let actions = self.working.response.actions.iter().map(|action| ActionView {
            resource: action.resource(),
            namespace: action.pod.api.namespace.clone(),
            name: action.pod.api.name.clone(),
            age_ms: now_ms - action.started_ms,
            stage: action.describe().into(),
            held_pods: action
                .holds
                .keys()
                .filter(|pod| self.working.response.holds.held_for_ms(pod, now_ms).is_some())
                .count(),
        });
        let newest = |on_disk| {
            let signals =
                self.working.signals.values().filter(move |state| state.signal.resource().is_on_disk() == on_disk);
            signals.map(|state| state.reading.at_ms).max()
        };
        let taken = [
            ("signals", newest(false)),
            ("filesystems", newest(true)),
            ("cgroups", self.node.census_ms),
            ("survey", self.node.survey.as_ref().map(|survey| survey.finished_ms)),
        ];
        View {
            node: String::new(),
            mode: config.mode,
            unix_ms: 0,
            off_node: false,
            pods: self.node.pods.len(),
            protected_pods: self.node.pods.values().filter(|pod| pod.protection.is_some()).count(),
            exposed_pods: self.node.pods.values().filter(|pod| pod.is_exposed()).map(|pod| pod.api.clone()).collect(),
            unreserved_bytes: None,
            signals: self
                .working
                .signals
                .values()
                .filter(|state| state.is_fresh(now_ms))
                .map(SignalState::view)
                .collect(),
            orders: Resource::ALL
                .iter()
                .filter(|_| detail != Detail::None)
                .filter_map(|&resource| Some((resource, self.orders(resource, detail)?)))
                .collect(),
            rungs: Default::default(),
            brakes: BrakesView {
                paused: self.node.paused,
                open_breakers: Resource::ALL.iter().copied().filter(|&it| brakes.is_open(it, now_ms)).collect(),
                victims: brakes.victims(now_ms),
                max_victims: config.max_victims,
            },
            actions: actions.collect(),
            recent: Vec::new(),
            problems: Default::default(),
            shortages: Default::default(),
            data_age_ms: taken.into_iter().filter_map(|(kind, at_ms)| Some((kind.into(), now_ms - at_ms?))).collect(),
        }
    }
}

//! The policy's state as people see it.

use super::choice::choose;
use super::gauge::Gauge;
use super::trend::scale;
use super::{State, explain};
use crate::config::Config;
use crate::model::{ActionView, BrakesView, Detail, Orders, Resource, View};

impl State {
    /// Both orders for a resource, by its signal with the least headroom for its size.
    pub fn orders(&self, resource: Resource, detail: Detail) -> Option<Orders> {
        let share_left = |gauge: &&Gauge| {
            gauge
                .marks
                .first()
                .map(|mark| scale(gauge.headroom(mark), 1 << 20, gauge.reading.capacity))
                .unwrap_or(i64::MAX)
        };
        let gauges = self.gauges.values().filter(|it| it.signal.resource() == resource && it.ledger.latest().is_some());
        let gauge = gauges.min_by_key(share_left)?;
        if detail == Detail::Protected {
            return Some(explain::exposure(&self.world, gauge.signal));
        }
        // Far from a line, an old fall says nothing about who would be picked now.
        let growth = gauge.due().and_then(|_| gauge.growth());
        let growth = growth.or_else(|| gauge.ledger.present_growth().filter(|it| it.total > gauge.least() / 8));
        let choice = choose(&self.world, gauge, gauge.marks.first(), growth.as_ref());
        Some(explain::orders(&self.world, gauge, &choice, usize::MAX))
    }

    /// Leaves empty what only the daemon knows.
    pub fn view(&self, config: &Config, detail: Detail) -> View {
        let (brakes, now_ms) = (&self.response.brakes, self.now_ms);
        let actions = self.response.actions.iter().map(|action| ActionView {
            resource: action.resource(),
            namespace: action.pod.api.namespace.clone(),
            name: action.pod.api.name.clone(),
            age_ms: now_ms - action.started_ms,
            stage: action.stage().into(),
            held_pods: action.held.len(),
        });
        let newest = |on_disk| {
            let gauges = self.gauges.values().filter(move |gauge| gauge.signal.resource().is_on_disk() == on_disk);
            gauges.map(|gauge| gauge.reading.at_ms).max()
        };
        let taken = [
            ("signals", newest(false)),
            ("filesystems", newest(true)),
            ("cgroups", self.world.census_ms),
            ("survey", self.world.survey.as_ref().map(|survey| survey.finished_ms)),
        ];
        View {
            node: String::new(),
            mode: config.mode,
            unix_ms: 0,
            pods: self.world.pods.len(),
            protected_pods: self.world.pods.values().filter(|pod| pod.protection.is_some()).count(),
            signals: self.gauges.values().filter(|gauge| gauge.is_fresh(now_ms)).map(Gauge::view).collect(),
            orders: Resource::ALL
                .iter()
                .filter_map(|&resource| Some((resource, self.orders(resource, detail)?)))
                .collect(),
            rungs: Default::default(),
            brakes: BrakesView {
                paused: self.world.paused,
                open_breakers: Resource::ALL.iter().copied().filter(|&it| brakes.is_open(it, now_ms)).collect(),
                victims: brakes.victims(now_ms),
                max_victims: config.max_victims,
            },
            actions: actions.collect(),
            recent: Vec::new(),
            problems: Default::default(),
            data_age_ms: taken.into_iter().filter_map(|(kind, at_ms)| Some((kind.into(), now_ms - at_ms?))).collect(),
        }
    }
}

//! Every pod's part in one signal, over time.

use serde::{Deserialize, Serialize};

use crate::model::{PodId, Usage, UsageSample};
use crate::policy::tuning::{HISTORY_MS, NOW_MS, PEAK_MS, SAMPLE_AGE_RATIO, TROUGH_STEPS};

/// Oldest first, and sparser with age, so that it shows the last 100 ms of a burst and the last day of a slow leak.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageHistory(Vec<UsageSample>);

/// What a pod took between two of its own complete readings.
#[derive(Clone, Copy, Debug)]
pub struct Gain {
    pub amount: Usage,
    pub span_ms: i64,
    /// How long before the latest sample the later of the two was.
    pub age_ms: i64,
}

impl UsageHistory {
    /// `pods` are in order of id. `step` is the signal's.
    pub fn record(&mut self, at_ms: i64, available: i64, step: i64, mut pods: Vec<(PodId, Option<Usage>)>) {
        self.0.retain(|sample| (1..HISTORY_MS).contains(&(at_ms - sample.at_ms)));
        for (place, (pod, usage)) in pods.iter_mut().enumerate() {
            let Some(usage) = usage else { continue };
            let earlier = self.0.iter().rev().find_map(|sample| sample.of_at(pod, place));
            let peak = earlier.filter(|earlier| earlier.peak > usage.real && at_ms - earlier.peak_ms < PEAK_MS);
            (usage.peak, usage.peak_ms) = peak.map_or((usage.real, at_ms), |earlier| (earlier.peak, earlier.peak_ms));
            let former = earlier.filter(|earlier| at_ms - earlier.former_peak_ms < PEAK_MS).unwrap_or_default();
            let is_well_below = usage.peak - usage.real >= TROUGH_STEPS * step;
            (usage.former_peak, usage.former_peak_ms) =
                if is_well_below { (usage.peak, at_ms) } else { (former.former_peak, former.former_peak_ms) };
        }
        self.0.push(UsageSample { at_ms, available, pods: pods.into() });
        let is_crowded = |three: &[UsageSample]| at_ms - three[0].at_ms < SAMPLE_AGE_RATIO * (at_ms - three[2].at_ms);
        while let Some(first) = self.0.windows(3).position(is_crowded) {
            self.0.remove(first + 1);
        }
    }

    /// Makes all of a pod's growth from here on count as new.
    pub fn forget_peak(&mut self, pod: &PodId) {
        let pods = self.0.iter_mut().flat_map(|sample| std::sync::Arc::make_mut(&mut sample.pods));
        pods.filter(|(id, _)| id == pod)
            .flat_map(|(_, usage)| usage)
            .for_each(|usage| (usage.peak, usage.former_peak) = (usage.real, 0));
    }

    pub fn samples(&self) -> &[UsageSample] {
        &self.0
    }

    pub fn latest(&self) -> Option<&UsageSample> {
        self.0.last()
    }

    /// The index of the oldest sample that is part of the present. The last two always are.
    pub fn present(&self) -> usize {
        let now_ms = self.latest().map_or(0, |latest| latest.at_ms);
        self.0.partition_point(|sample| now_ms - sample.at_ms > NOW_MS).min(self.0.len().saturating_sub(2))
    }

    /// The pod's latest complete reading, if that is part of the present, and its index.
    fn reading(&self, pod: &PodId, place: usize) -> Option<(usize, Usage)> {
        let read = |index: usize| Some((index, self.0[index].of_at(pod, place)?));
        read(self.0.len().checked_sub(1)?).or_else(|| (self.present()..self.0.len()).rev().find_map(read))
    }

    pub fn usage(&self, pod: &PodId) -> Option<Usage> {
        self.reading(pod, 0).map(|(_, usage)| usage)
    }

    /// What every pod uses, known or not.
    pub fn usages(&self) -> impl Iterator<Item = (&PodId, Usage)> {
        self.latest()
            .into_iter()
            .flat_map(|latest| latest.pods.iter())
            .filter_map(|(pod, usage)| Some((pod, (*usage)?)))
    }

    /// How far the pod is below a peak that it has been well below since, if it is no more than `slack` above that.
    pub fn until_former_peak(&self, pod: &PodId, slack: i64) -> Option<i64> {
        let Usage { real, former_peak, .. } = self.usage(pod)?;
        (former_peak > 0 && real <= former_peak + slack).then_some(former_peak - real)
    }

    /// Since the sample at `index`, or a neighbouring one if the pod was not read whole then.
    pub fn gain(&self, pod: &PodId, index: usize) -> Option<Gain> {
        self.gain_at(pod, 0, index)
    }

    /// The same for every pod that is there now.
    pub fn gains(&self, index: usize) -> impl Iterator<Item = (&PodId, Gain)> {
        let pods = self.latest().into_iter().flat_map(|latest| latest.pods.iter().enumerate());
        pods.filter_map(move |(place, (pod, _))| Some((pod, self.gain_at(pod, place, index)?)))
    }

    fn gain_at(&self, pod: &PodId, place: usize, index: usize) -> Option<Gain> {
        let (last, now) = self.reading(pod, place)?;
        let index = index.min(last.checked_sub(1)?);
        let mut near = [0, 1, -1, 2, -2].into_iter().map(|by| index.saturating_add_signed(by).min(last - 1));
        let (first, then) = near.find_map(|index| Some((index, self.0[index].of_at(pod, place)?)))?;
        let amount = Usage {
            counted: now.counted - then.counted,
            real: now.real - then.real,
            limited: now.limited - then.limited,
            kept: now.kept - then.kept,
            peak: now.peak - then.peak,
            ..now
        };
        let read_ms = self.0[last].at_ms;
        Some(Gain { amount, span_ms: read_ms - self.0[first].at_ms, age_ms: self.latest()?.at_ms - read_ms })
    }
}

//! Shares out the latest material growth among the pods and the rest of the node.

use super::Materiality;
use super::history::{Gain, UsageHistory};
use crate::model::{PodId, Usage};
use crate::policy::scale;
use crate::policy::tuning::{NOW_MS, PACE_KEPT_PARTS};

/// How much of what a pod took counts as growth.
pub type Measure<'a> = &'a dyn Fn(&PodId, &Usage) -> i64;

pub struct Window<'a> {
    pub span_ms: i64,
    /// What was material over that time.
    pub least: i64,
    /// The pods that are still growing, and by how much they have.
    pub pods: Vec<Share<'a>>,
    /// The same for all that is not a pod that could be read.
    pub outside: i64,
    pub has_unread: bool,
}

pub struct Share<'a> {
    pub pod: &'a PodId,
    pub amount: i64,
    /// All that it took in the window, by every measure.
    pub gain: Usage,
    pub per_s: i64,
}

/// The shortest window in which the pods, or something else, took a material amount.
pub fn latest_growth<'a>(history: &'a UsageHistory, measure: Measure, material: Materiality) -> Option<Window<'a>> {
    let (latest, samples) = (history.latest()?, history.samples());
    let age_ms = |index: usize| latest.at_ms - samples[index].at_ms;
    // Where a reading is missing, a gain spans more than the window.
    let within = |amount, gain: &Gain, index| {
        if gain.span_ms > age_ms(index) { scale(amount, age_ms(index), gain.span_ms) } else { amount }
    };
    // What the pods took by this measure, and what is left of the signal's fall after all that they took.
    let split = |index: usize| {
        let (measured, counted) = history.gains(index).fold((0, 0), |(measured, counted), (pod, it)| {
            (
                measured + within(measure(pod, &it.amount), &it, index).max(0),
                counted + within(it.amount.counted, &it, index),
            )
        });
        (measured, samples[index].available - latest.available - counted)
    };
    let last = samples.len() - 1;
    let mut splits = (0..last).rev().map(|index| (index, split(index)));
    let by_rate =
        |index| material.even_per_s.filter(|_| age_ms(index) >= NOW_MS).map(|it| scale(it, age_ms(index), 1_000));
    let least = |index| by_rate(index).map_or(material.pods, |amount| amount.clamp(1, material.pods));
    let (far, (pods, outside)) = splits.find(|&(index, (pods, outside))| {
        pods >= least(index) || material.others.is_some_and(|least| outside >= least)
    })?;
    let (span_ms, present) = (age_ms(far), history.present().max(far));
    // What was taken early in the window and then kept is size. So a share counts only as far as the window's last
    // part bears it out, with a factor of two for uneven growth.
    let late = (far + 1..last).rev().find(|&index| 4 * age_ms(index) >= span_ms).unwrap_or((far + 1).min(last - 1));
    let sustained = |amount: i64, late_amount, late_ms| amount.min(scale(late_amount, 2 * span_ms, late_ms)).max(0);

    let share = |(pod, gain): (_, Gain)| {
        let whole = Some(within(measure(pod, &gain.amount), &gain, far)).filter(|&it| it > 0)?;
        let lately = history.gain(pod, late)?;
        // A pod that was not read whole when the present began is judged from a later reading.
        let mut gains = (present..last).filter_map(|index| history.gain(pod, index));
        let now = gains.find(|it| it.span_ms <= age_ms(present).max(material.lately.span_ms))?;
        let amount = sustained(whole, measure(pod, &lately.amount), lately.span_ms);
        // Between distant readings, growth is recent only as far as the signal's earlier fall cannot account for it.
        // What a pod took while the earlier one was being made is in its gain, but not in that fall.
        let before = history.gain(pod, present.saturating_sub(1)).filter(|it| it.span_ms > now.span_ms);
        let while_measuring = before.map_or(0, |it| {
            scale(it.amount.counted - now.amount.counted, 2 * material.lately.measuring_ms, it.span_ms - now.span_ms)
        });
        let earlier_fall = samples[present].available - material.lately.highest + while_measuring.max(0);
        let at_pace = |ms| scale(amount, ms, PACE_KEPT_PARTS * span_ms);
        let is_recent = now.span_ms <= material.lately.span_ms
            || now.amount.counted - earlier_fall > at_pace(material.lately.span_ms);
        let keeps_pace =
            is_recent && now.age_ms <= material.lately.span_ms && measure(pod, &now.amount) > at_pace(now.span_ms);
        // A small amount counts by its rate only if it did not come all at once.
        let early = measure(pod, &gain.amount) - measure(pod, &lately.amount);
        let is_even =
            pods >= material.pods || early > scale(whole, gain.span_ms - lately.span_ms, PACE_KEPT_PARTS * span_ms);
        let per_s = scale(measure(pod, &lately.amount), 1_000, lately.span_ms).max(1);
        (amount > 0 && keeps_pace && is_even).then_some(Share { pod, amount, gain: gain.amount, per_s })
    };
    Some(Window {
        span_ms,
        least: least(far),
        pods: history.gains(far).filter_map(share).collect(),
        outside: material.others.map_or(0, |_| sustained(outside, split(late).1, age_ms(late))),
        has_unread: history.gains(far).count() < latest.pods.len(),
    })
}

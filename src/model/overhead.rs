//! What a node uses beside its pods, and the peaks of that over the last days.

use serde::{Deserialize, Serialize};

pub const OVERHEAD_EVERY_S: i64 = 60;
const DAY_S: i64 = 86_400;
const KEPT_DAYS: usize = 7;
/// With this many days, the worst is taken for an incident and not for need.
const DAYS_TO_DROP_THE_WORST: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overhead {
    /// The working set of kubelet and the container runtime.
    pub kube_bytes: i64,
    /// That of the rest of the host.
    pub system_bytes: i64,
    /// What the kernel uses or keeps free. Kubelet counts it as available.
    pub kernel_bytes: i64,
    pub tasks: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peaks {
    /// Oldest first, each with how long it was watched.
    days: Vec<(Overhead, i64)>,
}

impl Overhead {
    /// Each figure as `pick` chooses it from that figure's values, the highest first.
    fn pick(all: &[Self], pick: impl Fn(&[i64]) -> i64) -> Self {
        let of = |figure: fn(&Self) -> i64| {
            let mut values: Vec<_> = all.iter().map(figure).collect();
            values.sort_by_key(|value| std::cmp::Reverse(*value));
            pick(&values)
        };
        Self {
            kube_bytes: of(|it| it.kube_bytes),
            system_bytes: of(|it| it.system_bytes),
            kernel_bytes: of(|it| it.kernel_bytes),
            tasks: of(|it| it.tasks),
        }
    }

    fn max(self, other: Self) -> Self {
        Self::pick(&[self, other], |values| values[0])
    }
}

impl Peaks {
    /// Takes in a reading that stands for [`OVERHEAD_EVERY_S`].
    pub fn add(&mut self, reading: Overhead) {
        match self.days.last_mut() {
            Some((peak, watched_s)) if *watched_s < DAY_S => {
                (*peak, *watched_s) = (peak.max(reading), *watched_s + OVERHEAD_EVERY_S)
            }
            _ => self.days.push((reading, 0)),
        }
        self.days.drain(..self.days.len().saturating_sub(KEPT_DAYS));
    }

    pub fn watched_s(&self) -> i64 {
        self.days.iter().map(|(_, watched_s)| watched_s).sum()
    }

    /// The usual peak, and no less than what is in use now.
    pub fn need(&self, now: Overhead) -> Overhead {
        let days: Vec<_> = self.days.iter().map(|(peak, _)| *peak).collect();
        let dropped = usize::from(days.len() >= DAYS_TO_DROP_THE_WORST);
        Overhead::pick(&days, |values| values.get(dropped).copied().unwrap_or(0)).max(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_day_stops_counting_once_there_are_enough_others() {
        let tasks = |tasks| Overhead { tasks, ..Overhead::default() };
        let (mut peaks, mut needs) = (Peaks::default(), Vec::new());
        for peak in [900, 200, 300, 100, 100, 100, 100, 100, 100, 100] {
            (0..=DAY_S / OVERHEAD_EVERY_S).for_each(|minute| peaks.add(tasks(if minute == 7 { peak } else { 50 })));
            needs.push(peaks.need(tasks(0)).tasks);
        }
        assert_eq!(needs, [900, 900, 900, 300, 300, 300, 300, 200, 100, 100]);
        assert_eq!((peaks.watched_s(), peaks.need(tasks(400)).tasks), (7 * DAY_S, 400));
    }
}

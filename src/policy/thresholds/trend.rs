//! How fast a level falls.

use serde::{Deserialize, Serialize};

use crate::policy::scale;
use crate::policy::tuning::{RATE_WINDOW_MS, TREND_MS};

/// Recent levels, oldest first, and sparser with age.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trend(Vec<(i64, i64)>);

impl Trend {
    pub fn record(&mut self, at_ms: i64, level: i64) {
        let samples = &mut self.0;
        if samples.last().is_some_and(|&(last_ms, _)| last_ms >= at_ms) {
            return;
        }
        samples.push((at_ms, level));
        let crowded = samples.windows(3).position(|three| three[2].0 - three[0].0 < (at_ms - three[2].0) / 3);
        if let Some(first) = crowded {
            samples.remove(first + 1);
        }
        while samples.get(1).is_some_and(|&(second_ms, _)| at_ms - second_ms > TREND_MS) {
            samples.remove(0);
        }
    }

    /// From the highest level in the window, so that an earlier trough does not hide a new fall.
    pub fn fall_within(&self, window_ms: i64) -> i64 {
        let Some(&(now_ms, level)) = self.0.last() else { return 0 };
        let start_ms = now_ms - window_ms;
        let inside = self.0.partition_point(|&(at_ms, _)| at_ms < start_ms);
        let mut highest = self.0[inside..].iter().map(|&(_, level)| level).max().unwrap_or(level);
        if let (Some(before), Some(after)) = (self.0[..inside].last(), self.0.get(inside)) {
            highest = highest.max(before.1 + scale(after.1 - before.1, start_ms - before.0, after.0 - before.0));
        }
        highest - level
    }

    pub fn falling_per_s(&self) -> i64 {
        scale(self.fall_within(RATE_WINDOW_MS), 1_000, RATE_WINDOW_MS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(samples: impl IntoIterator<Item = (i64, i64)>) -> Trend {
        let mut trend = Trend::default();
        samples.into_iter().for_each(|(at_ms, level)| trend.record(at_ms, level));
        trend
    }

    #[test]
    fn a_steady_fall_has_its_rate_however_it_is_sampled() {
        for gap_ms in [10, 250, 2_000] {
            let trend = trend((0..=60_000 / gap_ms).map(|n| (n * gap_ms, 1_000_000 - 5 * n * gap_ms)));
            assert_eq!(trend.falling_per_s(), 5_000);
            assert_eq!(trend.fall_within(12_000), 60_000);
            assert!(trend.0.len() < 80, "{} samples kept", trend.0.len());
        }
    }

    #[test]
    fn a_fall_after_relief_counts_from_the_peak() {
        assert_eq!(trend([(0, 100), (1_000, 900), (2_000, 500)]).fall_within(10_000), 400);
    }

    #[test]
    fn a_level_that_has_stopped_has_no_rate() {
        assert_eq!(trend([(0, 900), (1_000, 100), (2_500, 100)]).falling_per_s(), 0);
    }
}

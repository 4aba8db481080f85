//! How much of one resource a pod, or the host, takes over time.

use std::ops::Range;

/// A wait, and then growth at a steady rate. Negative growth is given back at once.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub wait_ms: i64,
    pub per_s: i64,
    pub adds: i64,
}

pub const ENDLESS: i64 = i64::MAX;

#[derive(Clone, Debug, Default)]
pub struct Load {
    pub base: i64,
    pub stretches: Vec<Stretch>,
    /// The first stretch is played once, and the rest over and over.
    pub repeats: bool,
    pub limit: Option<i64>,
    /// Its growth is page cache.
    pub is_cache: bool,
    /// Its growth is on a local volume, which kubelet does not count and removal does not free.
    pub is_local: bool,
    pub grown: i64,
    /// When it last tried to grow, whether or not a hold let it.
    pub wanted_ms: Option<i64>,
    /// It has been through a peak, and given it back.
    pub has_peaked: bool,
    index: usize,
    began_ms: i64,
    added: i64,
}

impl Load {
    pub fn steady(base: i64) -> Self {
        Self { base, ..Self::default() }
    }

    pub fn then(mut self, wait_ms: i64, per_s: i64, adds: i64) -> Self {
        self.stretches.push(Stretch { wait_ms, per_s, adds });
        self
    }

    /// Grows by `height`, gives it back after `rest_ms`, and does so again and again.
    pub fn saw_tooth(self, wait_ms: i64, per_s: i64, height: i64, rest_ms: i64) -> Self {
        Self {
            repeats: true,
            ..self.then(wait_ms, per_s, height).then(rest_ms, 0, -height).then(rest_ms, per_s, height)
        }
    }

    pub fn limited_to(self, limit: i64) -> Self {
        Self { limit: Some(limit), ..self }
    }

    pub fn in_cache(self) -> Self {
        Self { is_cache: true, ..self }
    }

    pub fn on_local_volume(self) -> Self {
        Self { is_local: true, ..self }
    }

    pub fn kept(&self) -> i64 {
        if self.is_local { self.grown } else { 0 }
    }

    /// What only removal frees.
    pub fn real(&self) -> i64 {
        self.base + if self.is_cache { 0 } else { self.grown }
    }

    pub fn cached(&self) -> i64 {
        if self.is_cache { self.grown } else { 0 }
    }

    pub fn fastest_per_s(&self) -> i64 {
        self.stretches.iter().map(|stretch| stretch.per_s).max().unwrap_or(0)
    }

    pub fn is_over(&self) -> bool {
        self.index >= self.stretches.len() || Some(self.real()) >= self.limit.or(Some(i64::MAX))
    }

    /// Plays from the first stretch again. What it has taken stays.
    pub fn start_at(&mut self, at_ms: i64) {
        (self.index, self.began_ms, self.added) = (0, at_ms, 0);
    }

    /// `allow` cuts the growth that it wants down to what it gets.
    pub fn advance(&mut self, span: &Range<i64>, allow: impl FnOnce(&Self, i64) -> i64) {
        let Some(&stretch) = self.stretches.get(self.index) else { return };
        let from_ms = span.start.max(self.began_ms + stretch.wait_ms);
        if from_ms >= span.end {
            return;
        }
        let growth = if stretch.adds < 0 {
            self.has_peaked = true;
            stretch.adds
        } else {
            // By difference, so that slow rates are not rounded away.
            let until = |ms: i64| (i128::from(stretch.per_s) * i128::from(ms) / 1_000) as i64;
            let left = (stretch.adds - self.added).min(self.limit.map_or(i64::MAX, |limit| limit - self.real()));
            if left > 0 {
                self.wanted_ms =
                    Some(span.end.min(from_ms + (left as f64 * 1e3 / stretch.per_s as f64).min(1e9) as i64));
            }
            allow(self, (until(span.end) - until(from_ms)).min(left).max(0))
        };
        (self.grown, self.added) = ((self.grown + growth).max(0), self.added + growth);
        if self.added == stretch.adds {
            let is_last = self.index + 1 == self.stretches.len();
            (self.index, self.began_ms, self.added) =
                (if is_last && self.repeats { 1 } else { self.index + 1 }, span.end, 0);
        }
    }
}

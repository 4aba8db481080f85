//! What a victim has given back.

use serde::{Deserialize, Serialize};

use crate::model::PodId;
use crate::policy::attribution::{Counted, UsageHistory};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relief {
    pub predicted: i64,
    pub usage: i64,
    peak: i64,
    pub counted: Counted,
    pub measured_ms: i64,
    pub grew_ms: i64,
    fell_ms: i64,
}

impl Relief {
    pub fn new(predicted: i64, counted: Counted, now_ms: i64) -> Self {
        let (usage, peak) = (predicted, predicted);
        Self { predicted, usage, peak, counted, measured_ms: now_ms, grew_ms: now_ms, fell_ms: now_ms }
    }

    pub fn measure(&mut self, history: &UsageHistory, pod: &PodId) {
        let Some(sample) = history.latest().filter(|sample| sample.at_ms > self.measured_ms) else { return };
        let Some(usage) = sample.of(pod).map(|usage| self.counted.of(&usage)) else {
            return;
        };
        self.measured_ms = sample.at_ms;
        if usage < std::mem::replace(&mut self.usage, usage) {
            self.fell_ms = sample.at_ms;
        }
        if usage > self.peak {
            (self.peak, self.grew_ms) = (usage, sample.at_ms);
        }
    }

    pub fn measured(&self) -> i64 {
        self.peak - self.usage
    }

    pub fn has_come(&self) -> bool {
        self.usage <= self.predicted / 2
    }

    /// The rest is waited for while it keeps coming, so that what is reported is all of it.
    pub fn is_complete(&self, now_ms: i64, pause_ms: i64) -> bool {
        self.usage <= self.predicted / 20 || now_ms - self.fell_ms > pause_ms
    }
}

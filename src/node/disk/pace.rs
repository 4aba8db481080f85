//! How long a survey may work, and when it rests.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Working time: rests do not count.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub pod: Duration,
    /// Each pod may take half of what is left of this, so that a few huge ones leave time for the others.
    pub survey: Duration,
    /// What a pod gets however late its turn comes, and separately the time for its open files.
    pub least: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { pod: Duration::from_secs(10), survey: Duration::from_secs(30), least: Duration::from_millis(500) }
    }
}

/// How much of its allowance the current task has used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spent {
    Little,
    Half,
    All,
}

pub struct Pace<'a> {
    limits: Limits,
    hurry: &'a AtomicBool,
    worked_before_rest: Duration,
    awake_since: Instant,
    task_started: Duration,
    allowance: Duration,
    steps: u32,
    spent: Spent,
}

impl<'a> Pace<'a> {
    const STEPS_PER_CLOCK_READ: u32 = 64;
    const WORK: Duration = Duration::from_millis(5);
    const REST: Duration = Duration::from_millis(20);

    pub fn new(limits: Limits, hurry: &'a AtomicBool) -> Self {
        Self {
            limits,
            hurry,
            worked_before_rest: Duration::ZERO,
            awake_since: Instant::now(),
            task_started: Duration::ZERO,
            allowance: Duration::ZERO,
            steps: 0,
            spent: Spent::Little,
        }
    }

    pub fn worked(&self) -> Duration {
        self.worked_before_rest + self.awake_since.elapsed()
    }

    pub fn start_open_files(&mut self) {
        self.start(self.limits.least);
    }

    pub fn start_walks(&mut self) {
        let share = self.limits.survey.saturating_sub(self.worked()) / 2;
        self.start(share.min(self.limits.pod).max(self.limits.least));
    }

    /// Local volumes can be of any size, so they get a pod's whole time only once they are known to grow.
    pub fn start_volumes(&mut self, is_growing: bool) {
        if is_growing { self.start_walks() } else { self.start(4 * self.limits.least) }
    }

    fn start(&mut self, allowance: Duration) {
        (self.task_started, self.allowance, self.spent) = (self.worked(), allowance, Spent::Little);
    }

    /// To be called for every small piece of work. May sleep.
    pub fn step(&mut self) -> Spent {
        self.steps = self.steps.wrapping_add(1);
        if self.steps.is_multiple_of(Self::STEPS_PER_CLOCK_READ) { self.check() } else { self.spent }
    }

    /// To be called for every larger piece of work. May sleep.
    pub fn check(&mut self) -> Spent {
        let worked = self.worked();
        self.spent = match worked.saturating_sub(self.task_started) {
            used if used >= self.allowance => Spent::All,
            used if used >= self.allowance / 2 => Spent::Half,
            _ => Spent::Little,
        };
        if worked - self.worked_before_rest >= Self::WORK && !self.hurry.load(Ordering::Relaxed) {
            std::thread::sleep(Self::REST);
            (self.worked_before_rest, self.awake_since) = (worked, Instant::now());
        }
        self.spent
    }
}

//! Keeps the guard's status and history on its Node, with as few writes as will do.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::cluster::{Cluster, Failure};
use crate::model::{Decision, GuardState, HISTORY_ANNOTATION, History, STATUS_ANNOTATION, Summary, api};
use crate::store::{PUBLISHED_FILE, StateDir, saved};

/// A change that is over by then is never written, and an action's reports go in one write.
const SETTLE: Duration = Duration::from_secs(3);
/// No minute holds more than two writes.
const WINDOW: Duration = Duration::from_secs(62);
const AFTER_REFUSAL: Duration = Duration::from_secs(300);
/// The next guard is waiting to start.
const LAST_WRITE_PATIENCE: Duration = Duration::from_secs(1);

/// It is saved, so that a crash or an outage loses no decision.
#[derive(Default, Serialize, Deserialize)]
struct Kept {
    summary: Option<Summary>,
    history: History,
    /// The history goes on from the one that was on the Node.
    is_continued: bool,
}

/// What is on the Node.
#[derive(Default)]
struct Published {
    summary: Option<Summary>,
    history: History,
}

pub struct Publisher {
    state_dir: StateDir,
    kept: Kept,
    /// `None` while there is no Node to write on.
    published: Option<Published>,
    changed: Rc<Notify>,
}

/// The times of the last two writes, the latest first.
#[derive(Default)]
struct Writes([Option<Instant>; 2]);

impl Writes {
    /// A new status alone waits for its even share of the window, which often leaves a write free for a decision.
    fn next(&self, has_decision: bool, now: Instant) -> Instant {
        let [last, one_before] = self.0;
        let waits = [last.filter(|_| !has_decision).map(|at| at + WINDOW / 2), one_before.map(|at| at + WINDOW)];
        waits.into_iter().flatten().fold(now, Instant::max)
    }

    fn count(&mut self, now: Instant) {
        self.0 = [Some(now), self.0[0]];
    }
}

impl Publisher {
    pub fn restore(state_dir: StateDir) -> Self {
        let kept = saved::load(&state_dir.join(PUBLISHED_FILE)).unwrap_or_default();
        Self { kept: Kept { summary: None, ..kept }, state_dir, published: None, changed: Rc::default() }
    }

    pub fn set_summary(&mut self, summary: Summary) {
        self.kept.summary = Some(summary);
        self.changed.notify_one();
    }

    pub fn add(&mut self, decision: Decision) {
        self.kept.history.add(decision);
        self.save();
        self.changed.notify_one();
    }

    /// Whatever has gone from the Node is written again.
    pub fn see(&mut self, node: Option<&api::Node>) {
        self.published = node.map(|node| {
            let annotation = |key| node.metadata.annotations.get(key).map_or("", String::as_str);
            let history = History::parse(annotation(HISTORY_ANNOTATION)).unwrap_or_default();
            Published { summary: Summary::parse(annotation(STATUS_ANNOTATION)), history }
        });
        if let Some(published) = &self.published
            && !std::mem::replace(&mut self.kept.is_continued, true)
        {
            let own = std::mem::replace(&mut self.kept.history, published.history.clone());
            self.kept.history.append(own);
        }
        self.changed.notify_one();
    }

    /// The Node has the history too, so a full `/run` matters only in an outage.
    fn save(&self) {
        saved::save(&self.state_dir.join(PUBLISHED_FILE), &self.kept).ok();
    }

    /// `None` if no write is called for.
    fn has_unpublished_decision(&self) -> Option<bool> {
        let (summary, published) = self.kept.summary.as_ref().zip(self.published.as_ref())?;
        let has_decision = self.kept.history != published.history;
        let has_news = published.summary.as_ref().is_none_or(|published| summary.is_news_beside(published));
        (has_decision || has_news).then_some(has_decision)
    }

    /// Never returns. `tell` hears why the server refuses the writes, or that it no longer does.
    pub async fn run(this: &RefCell<Self>, cluster: &Cluster, node: &str, tell: impl Fn(Option<String>)) {
        let (changed, mut writes, mut is_refused) = (this.borrow().changed.clone(), Writes::default(), false);
        let is_due = || this.borrow().has_unpublished_decision();
        loop {
            while is_due().is_none() {
                changed.notified().await;
            }
            sleep(SETTLE).await;
            while let Some(at) = is_due().map(|has_decision| writes.next(has_decision, Instant::now()))
                && at > Instant::now()
            {
                tokio::select! { () = sleep_until(at) => {}, () = changed.notified() => {} }
            }
            if is_due().is_none() {
                continue;
            }
            let result = Self::write(this, cluster, node).await;
            writes.count(Instant::now());
            match result {
                // The watches say why the server is out of reach.
                Err(failure) if !matches!(failure.code(), Some(400 | 403 | 422)) => {}
                Err(failure) => {
                    is_refused = true;
                    tell(Some(format!(
                        "cannot keep its status on the Node; grant it or set publishStatus: false: {failure}"
                    )));
                    sleep(AFTER_REFUSAL).await;
                }
                Ok(()) if std::mem::take(&mut is_refused) => tell(None),
                Ok(()) => {}
            }
        }
    }

    async fn write(this: &RefCell<Self>, cluster: &Cluster, node: &str) -> Result<(), Failure> {
        let (annotations, written) = {
            let this = this.borrow();
            this.save();
            (this.annotations(), Published { summary: this.kept.summary.clone(), history: this.kept.history.clone() })
        };
        cluster.annotate(node, annotations).await?;
        this.borrow_mut().published = Some(written);
        Ok(())
    }

    fn annotations(&self) -> Value {
        let Kept { summary, history, is_continued } = &self.kept;
        let mut annotations = Map::new();
        annotations.insert(STATUS_ANNOTATION.into(), serde_json::json!(summary).to_string().into());
        if *is_continued && *history != History::default() {
            annotations.insert(HISTORY_ANNOTATION.into(), history.to_json().into());
        }
        annotations.into()
    }

    /// Says on the Node that the guard has stopped, with any decision that was still waiting.
    pub async fn finish(this: &RefCell<Self>, cluster: &Cluster, node: &str) {
        let Some(summary) = this.borrow_mut().kept.summary.take() else { return };
        let (tightest, exposed_pods, problems) = Default::default();
        this.borrow_mut().set_summary(Summary {
            state: GuardState::Stopped,
            tightest,
            exposed_pods,
            problems,
            ..summary
        });
        timeout(LAST_WRITE_PATIENCE, Self::write(this, cluster, node)).await.ok();
    }

    /// What a guard left that died while its Node said that it was running.
    pub fn of_dead_guard(state_dir: StateDir) -> Option<Self> {
        let kept: Kept = saved::load(&state_dir.join(PUBLISHED_FILE))?;
        let was_running = kept.summary.as_ref().is_some_and(|summary| summary.state != GuardState::Stopped);
        was_running.then(|| Self { kept, state_dir, published: None, changed: Rc::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_minute_holds_more_than_two_writes_whatever_calls_for_them() {
        for seed in 0..100 {
            let (mut random, mut writes, mut times) = (fastrand::Rng::with_seed(seed), Writes::default(), Vec::new());
            let mut now = Instant::now();
            for _ in 0..50 {
                now = writes.next(random.bool(), now + Duration::from_secs(random.u64(..40)));
                writes.count(now);
                times.push(now);
            }
            assert!(times.windows(3).all(|three| three[2] - three[0] > Duration::from_secs(60)));
        }
    }

    #[test]
    fn a_decision_does_not_wait_for_the_status_that_went_just_before_it() {
        let (mut writes, now) = (Writes::default(), Instant::now());
        writes.count(now);
        assert_eq!(
            [true, false].map(|has_decision| writes.next(has_decision, now) - now),
            [Duration::ZERO, WINDOW / 2]
        );
    }
}

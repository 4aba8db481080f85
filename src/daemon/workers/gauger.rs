//! Reads the filesystems' signals. A `statvfs` can hang on a dead device; the readings then grow old and lapse.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::daemon::{Message, Shared, spawn};
use crate::model::Readings;
use crate::node::disk::Filesystems;

pub struct Gauger {
    orders: mpsc::Sender<(Filesystems, i64)>,
    latest: Arc<Mutex<Readings>>,
    ordered: Option<(Filesystems, i64)>,
}

impl Gauger {
    pub fn start(shared: Shared) -> anyhow::Result<Self> {
        let (orders, inbox) = mpsc::channel::<(Filesystems, i64)>();
        let latest = Arc::<Mutex<Readings>>::default();
        let published = latest.clone();
        spawn("filesystems", 128, move || {
            let Ok(mut order) = inbox.recv() else { return };
            let mut told = Readings::new();
            loop {
                let readings = order.0.read();
                let moved = readings.iter().any(|(signal, new)| {
                    told.get(signal).is_none_or(|old| (old.available - new.available).abs() > new.capacity / 2_000)
                });
                published.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&readings);
                if moved {
                    told = readings;
                    shared.outbox.send(Message::Wake);
                }
                match inbox.recv_timeout(Duration::from_millis(order.1 as u64)) {
                    Ok(new) => order = inbox.try_iter().last().unwrap_or(new),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self { orders, latest, ordered: None })
    }

    /// A small change of pace is not worth waking the thread.
    pub fn order(&mut self, filesystems: &Filesystems, every_ms: i64) {
        let close = |ordered_ms: i64| (ordered_ms * 3 / 4..=ordered_ms * 2).contains(&every_ms);
        if self.ordered.as_ref().is_none_or(|(ordered, ordered_ms)| ordered != filesystems || !close(*ordered_ms)) {
            self.orders.send(self.ordered.insert((filesystems.clone(), every_ms)).clone()).ok();
        }
    }

    pub fn add_to(&self, readings: &mut Readings) {
        if let Ok(latest) = self.latest.try_lock() {
            readings.extend(latest.iter());
        }
    }
}

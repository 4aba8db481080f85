//! Puts `memory.high` below a pod's usage. It has a thread of its own, so that a hold never waits behind a trim.

use std::sync::{Arc, mpsc};

use crate::act::slow_write::SlowWrite;
use crate::daemon::{Message, Outbox, spawn};

pub fn start_throttle_worker(outbox: Outbox) -> anyhow::Result<mpsc::Sender<Arc<SlowWrite>>> {
    let (writes, inbox) = mpsc::channel::<Arc<SlowWrite>>();
    spawn("throttle", 128, move || {
        for write in inbox {
            write.run();
            // The value may have landed after the release, which the guard can finish only now.
            if write.is_cancelled() {
                outbox.send(Message::Wake);
            }
        }
    })?;
    Ok(writes)
}

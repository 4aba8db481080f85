//! Writes recordings: to the file of `--record` if there is one, and otherwise to the flight recorder's directory.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::config::Recorder;
use crate::daemon::{Shared, spawn};
use crate::node::clock;
use crate::store::recording::{Archive, Entry, Writer};

pub struct Scribe {
    batches: mpsc::Sender<Vec<Entry>>,
    busy: Arc<AtomicBool>,
}

impl Scribe {
    pub fn start(shared: Shared, mut file: Option<Writer>, settings: Recorder) -> anyhow::Result<Self> {
        let (batches, inbox) = mpsc::channel::<Vec<Entry>>();
        let busy = Arc::<AtomicBool>::default();
        let writing = busy.clone();
        let (mut archive, mut failing) = (Archive::new(settings), false);
        spawn("recorder", 256, move || {
            for entries in inbox {
                let written = match &mut file {
                    Some(file) => file.append(&entries),
                    None => archive.append(&entries, clock::unix_ms()),
                };
                // Every message costs the guard a sample, and that sample would be recorded in its turn.
                if std::mem::replace(&mut failing, written.is_err()) != written.is_err() {
                    shared
                        .outbox
                        .problem("recorder", written.err().map(|error| format!("cannot write the recording: {error}")));
                }
                writing.store(false, Ordering::Release);
            }
        })?;
        Ok(Self { batches, busy })
    }

    pub fn is_idle(&self) -> bool {
        !self.busy.load(Ordering::Acquire)
    }

    /// For a stop, and only briefly: the disk may be what is wrong.
    pub fn wait(&self) {
        (0..50).take_while(|_| !self.is_idle()).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
    }

    pub fn write(&self, entries: Vec<Entry>) {
        self.busy.store(true, Ordering::Release);
        self.batches.send(entries).ok();
    }
}

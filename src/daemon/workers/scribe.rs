//! Writes recordings: to the file of `--record` if there is one, and otherwise to the flight recorder's directory.

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::config::Recorder;
use crate::daemon::{Message, Outbox, spawn};
use crate::node::clock;
use crate::store::archive::Archive;
use crate::store::recording::{Entry, Writer};

/// A write that takes this long is hanging, as on a frozen filesystem.
const HUNG_AFTER_MS: i64 = 5_000;
/// The disk may be what is wrong.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

pub struct Scribe {
    batches: mpsc::Sender<Vec<Entry>>,
    /// After each batch, why the recording is failing, if it is.
    errors: mpsc::Receiver<Option<String>>,
    error: Option<String>,
    writing_since_ms: Option<i64>,
}

impl Scribe {
    pub fn start(outbox: Outbox, mut file: Option<Writer>, settings: Recorder) -> anyhow::Result<Self> {
        let mut archive = Archive::new(settings);
        Self::start_with(outbox, move |entries| match &mut file {
            Some(file) => file.append(entries).map(|()| !entries.is_empty()),
            // After a failure the archive drops entries, with no error, until a checkpoint lets it begin a new file.
            None => archive
                .append(entries, clock::unix_ms())
                .map(|()| entries.iter().any(|entry| matches!(entry, Entry::Checkpoint { .. }))),
        })
    }

    /// `append` says whether it is sure to have written anything. Only that ends a failure.
    fn start_with(
        outbox: Outbox,
        mut append: impl FnMut(&[Entry]) -> io::Result<bool> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let ((batches, inbox), (finished, errors)) = (mpsc::channel::<Vec<Entry>>(), mpsc::channel());
        spawn("recorder", 256, move || {
            let mut error = None;
            for entries in inbox {
                let was_failing = error.is_some();
                match append(&entries) {
                    Ok(true) => error = None,
                    Ok(false) => {}
                    Err(cause) => error = Some(format!("cannot write the recording: {cause}")),
                }
                finished.send(error.clone()).ok();
                // Every message costs the guard a sample, and that sample would be recorded in its turn.
                if error.is_some() != was_failing {
                    outbox.send(Message::Wake);
                }
            }
        })?;
        Ok(Self { batches, errors, error: None, writing_since_ms: None })
    }

    pub fn is_idle(&mut self) -> bool {
        if let Ok(error) = self.errors.try_recv() {
            (self.error, self.writing_since_ms) = (error, None);
        }
        self.writing_since_ms.is_none()
    }

    pub fn is_hung(&mut self, now_ms: i64) -> bool {
        !self.is_idle() && self.writing_since_ms.is_some_and(|since_ms| now_ms - since_ms >= HUNG_AFTER_MS)
    }

    pub fn problem(&mut self, now_ms: i64) -> Option<String> {
        let hung = "cannot write the recording: a write has not returned; its filesystem may be frozen";
        if self.is_hung(now_ms) { Some(hung.into()) } else { self.error.clone() }
    }

    /// Only when it is idle.
    pub fn write(&mut self, entries: Vec<Entry>, now_ms: i64) {
        self.writing_since_ms = self.batches.send(entries).is_ok().then_some(now_ms);
    }

    /// Writes the last entries, and waits briefly for everything to be written.
    pub fn finish(mut self, entries: Option<Vec<Entry>>, now_ms: i64) {
        if self.is_hung(now_ms) {
            return;
        }
        entries.into_iter().for_each(|entries| self.write(entries, now_ms));
        drop(self.batches);
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.errors.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok() {}
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use super::*;
    use crate::daemon::messages;

    #[test]
    fn a_failure_lasts_until_something_is_really_written() {
        let disk = tempfile::tempdir().unwrap();
        let directory = disk.path().join("recordings");
        let settings = Recorder { directory: directory.clone(), max_size_mib: 1 };
        let mut scribe = Scribe::start(messages::channel().0, None, settings).unwrap();
        let mut fails_after = |entry: &Entry| {
            scribe.write(vec![entry.clone()], 0);
            while !scribe.is_idle() {
                std::thread::sleep(Duration::from_millis(1));
            }
            scribe.problem(0).is_some()
        };
        let checkpoint = Entry::Checkpoint { config: Arc::default(), state: Box::default(), after_gap: false };
        let step = Entry::Step { snapshot: Default::default(), commands: Vec::new() };

        fs::write(&directory, "in the way").unwrap();
        assert!(fails_after(&checkpoint) && fails_after(&step));
        fs::remove_file(&directory).unwrap();
        assert!(fails_after(&step), "it was dropped");
        assert!(!fails_after(&checkpoint) && !fails_after(&step));
    }

    #[test]
    fn a_write_that_hangs_is_a_problem_and_holds_up_a_stop_only_briefly() {
        let (_thaw, frozen) = mpsc::channel::<()>();
        let mut scribe = Scribe::start_with(messages::channel().0, move |_| Ok(frozen.recv().is_ok())).unwrap();
        scribe.write(Vec::new(), 0);
        assert_eq!(scribe.problem(HUNG_AFTER_MS - 1), None);
        assert!(scribe.problem(HUNG_AFTER_MS).unwrap().contains("frozen"));
        let began = Instant::now();
        scribe.finish(Some(Vec::new()), 1);
        assert!(began.elapsed() < 2 * STOP_PATIENCE);
    }
}

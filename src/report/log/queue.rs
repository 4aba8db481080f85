//! A bounded queue between whoever logs and the one thread that may block on standard error.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const MAX_LINES: usize = 512;
const MAX_BYTES: usize = 128 << 10;
const STACK_BYTES: usize = 64 << 10;

pub struct Queue {
    /// Dropped before `writer`, which then finds the channel closed.
    lines: SyncSender<Box<[u8]>>,
    writer: Writer,
    /// Queued or being written.
    pending_bytes: Arc<AtomicUsize>,
    dropped: &'static AtomicU64,
}

struct Writer(Thread);

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl Queue {
    pub fn start(sink: impl Write + Send + 'static, dropped: &'static AtomicU64) -> io::Result<Self> {
        let (lines, queued) = sync_channel(MAX_LINES);
        let pending_bytes = Arc::new(AtomicUsize::new(0));
        let pending = pending_bytes.clone();
        let builder = thread::Builder::new().name("log".into()).stack_size(STACK_BYTES);
        let writer = builder.spawn(move || write_lines(&queued, sink, &pending, dropped))?;
        Ok(Self { lines, writer: Writer(writer.thread().clone()), pending_bytes, dropped })
    }

    /// Never waits. A line for which there is no room is counted and lost.
    pub fn push(&self, line: Box<[u8]>) {
        let bytes = line.len();
        if self.pending_bytes.fetch_add(bytes, SeqCst) + bytes > MAX_BYTES || self.lines.try_send(line).is_err() {
            self.pending_bytes.fetch_sub(bytes, SeqCst);
            self.dropped.fetch_add(1, Relaxed);
        }
        self.writer.0.unpark();
    }

    pub fn flush(&self, patience: Duration) {
        let started = Instant::now();
        while self.pending_bytes.load(SeqCst) > 0 && started.elapsed() < patience {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn write_lines(queued: &Receiver<Box<[u8]>>, mut sink: impl Write, pending_bytes: &AtomicUsize, dropped: &AtomicU64) {
    loop {
        match queued.try_recv() {
            Ok(line) => {
                if sink.write_all(&line).is_err() {
                    dropped.fetch_add(1, Relaxed);
                }
                pending_bytes.fetch_sub(line.len(), SeqCst);
            }
            // Not `recv`: to wake that, a sender takes a lock that this thread may hold.
            Err(TryRecvError::Empty) => thread::park(),
            Err(TryRecvError::Disconnected) => return,
        }
    }
}

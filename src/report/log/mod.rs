//! Logs on standard error. A pipe that nobody reads loses lines, and delays no one.

mod queue;
mod report;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tracing::Dispatch;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;

use crate::model::text::printable;
use queue::Queue;
pub use report::report;

const LEVEL_VARIABLE: &str = "EVICTGUARD_LOG";
const FLUSH_PATIENCE: Duration = Duration::from_millis(300);

static DROPPED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Dropping it gives the queued lines a moment to be written.
#[must_use]
pub struct LogGuard(Option<Arc<Queue>>);

impl Drop for LogGuard {
    fn drop(&mut self) {
        if let Some(queue) = &self.0 {
            queue.flush(FLUSH_PATIENCE);
        }
    }
}

/// Starts the log thread and sends `tracing` to it. Only the first call in a process has an effect.
pub fn init(format: LogFormat) -> LogGuard {
    let queue = match Queue::start(io::stderr(), &DROPPED) {
        Ok(queue) => Arc::new(queue),
        Err(error) => {
            let _ = writeln!(io::stderr(), "evictguard: running without a log, whose thread cannot start: {error}");
            return LogGuard(None);
        }
    };
    let wanted = std::env::var(LEVEL_VARIABLE).unwrap_or_default();
    let level = level(&wanted);
    let _ = tracing::dispatcher::set_global_default(dispatch(format, level.unwrap_or(LevelFilter::INFO), &queue));
    if level.is_none() {
        tracing::warn!("{LEVEL_VARIABLE}={wanted} is not one of off, error, warn, info, debug, trace; using info");
    }
    LogGuard(Some(queue))
}

pub(super) fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

fn level(wanted: &str) -> Option<LevelFilter> {
    match wanted.trim() {
        "" => Some(LevelFilter::INFO),
        name => name.parse().ok(),
    }
}

fn dispatch(format: LogFormat, level: LevelFilter, queue: &Arc<Queue>) -> Dispatch {
    // Libraries log every failed request, which the guard reports once. Their trace level shows what is on the wire.
    let libraries = if level == LevelFilter::TRACE { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(libraries).with_target(env!("CARGO_CRATE_NAME"), level);
    let queue = queue.clone();
    let lines = tracing_subscriber::fmt::layer()
        .with_target(level >= LevelFilter::DEBUG)
        .with_writer(move || LineWriter { format, queue: queue.clone() });
    let registry = tracing_subscriber::registry().with(filter);
    match format {
        LogFormat::Text => registry.with(lines).into(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true).with_span_list(false)).into(),
    }
}

/// The subscriber writes each event whole, in one call.
struct LineWriter {
    format: LogFormat,
    queue: Arc<Queue>,
}

impl Write for LineWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.queue.push(match self.format {
            LogFormat::Json => event.into(),
            // Done here, so that no caller can forget it and let a name forge a line.
            LogFormat::Text => (printable(String::from_utf8_lossy(event).trim_end()) + "\n").into_bytes().into(),
        });
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

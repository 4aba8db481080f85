//! Views, orders and reports as text for people.

mod fleet;
mod orders;
mod paint;
mod queues;
mod screen;
mod signals;

use jiff::Timestamp;

use crate::model::Report;
use crate::model::text::printable;
pub use fleet::fleet;
pub use orders::orders;
pub(super) use orders::{growth, head, note};
pub use screen::{Size, screen};

/// One line of a timeline, without its newline: `09:12:44.310Z  memory  PressureVictim  The sentence.`
pub fn report(report: &Report) -> String {
    let time = clock(report.unix_ms, "%H:%M:%S%.3fZ");
    format!("{time}  {:6}  {:14}  {}", report.resource, report.happening.reason(), printable(&report.message))
}

/// In UTC, like the logs.
fn clock(unix_ms: i64, format: &str) -> String {
    Timestamp::from_millisecond(unix_ms).map_or("?".into(), |time| time.strftime(format).to_string())
}

//! How the guard explains itself: metrics, health probes, the status socket, logs and the terminal.
//!
//! Nothing here can make the guard thread wait. It leaves what it knows on the [`Board`], and the servers pick it up.

mod board;
mod counters;
pub mod http;
pub mod log;
mod metrics;
pub mod owner;
pub mod render;
pub mod socket;
mod workloads;

pub use board::{Board, MakeView};

/// A guard that has never had a list of pods counts none, which is not the same as an empty node.
fn knows_pods(view: &crate::model::View) -> bool {
    view.pods > 0 || view.data_age_ms.contains_key("pods")
}

//! Kubelet's rules, with no I/O.

mod document;
mod flags;
mod merge;
pub mod queue;
pub mod requests;
mod settings;

pub use document::Document;
pub use flags::{Flags, join_lines, unwrap_words, words};
pub use merge::{Inputs, scalar};
pub use settings::{Settings, Threshold};

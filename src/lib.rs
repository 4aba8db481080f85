//! evictguard stops the right pod before kubelet or the kernel takes out a node's networking.
//!
//! The modules are layers, and `docs/architecture.md` gives their order. Decisions live in [`policy`] and
//! [`kubelet`], which do no I/O.

pub mod act;
pub mod advise;
pub mod audit;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod daemon;
pub mod drain;
pub mod fleet;
pub mod kubelet;
pub mod model;
pub mod node;
pub mod policy;
pub mod protection;
pub mod report;
pub mod store;
pub mod validate;

//! Drains a node in tiers.

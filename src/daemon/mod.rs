//! The daemon's threads and their wiring.

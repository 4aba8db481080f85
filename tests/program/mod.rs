//! The program under test.

use std::path::PathBuf;

/// Another build to test in place of Cargo's, such as a script that starts one under an emulator.
pub fn stand_in() -> Option<PathBuf> {
    std::env::var_os("EVICTGUARD_TESTED").map(PathBuf::from)
}

pub fn path() -> PathBuf {
    stand_in().unwrap_or(env!("CARGO_BIN_EXE_evictguard").into())
}

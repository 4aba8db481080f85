//! The threads that wait on disks and on the kernel, so that the guard never does.

mod file_watch;
mod gauger;
mod kernel;
mod scribe;
mod throttle;
mod walker;

pub use gauger::Gauger;
pub use kernel::{KernelJob, outcome, start_kernel_worker};
pub use scribe::Scribe;
pub use throttle::start_throttle_worker;
pub use walker::Walker;

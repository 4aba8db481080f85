//! Trim: having the kernel drop a pod's page cache. It blocks, so it runs on a worker.

use std::io;

use super::{Target, set};

pub fn trim(target: &Target, bytes: i64) -> io::Result<()> {
    let file = target.memory_cgroup.join("memory.reclaim");
    // Before Linux 6.11 the kernel cannot be told to leave other memory out of swap; the policy watches for that.
    let result = set(&file, &format!("{bytes} swappiness=0")).or_else(|error| match error.kind() {
        io::ErrorKind::InvalidInput => set(&file, &bytes.to_string()),
        _ => Err(error),
    });
    // The kernel found less than was asked for, and dropped that.
    result.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(()) } else { Err(error) })
}

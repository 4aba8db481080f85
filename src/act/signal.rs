//! Signal: stopping a pod's workload containers from the node.

use std::io;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{Target, members};
use crate::model::Stop;

pub fn send(target: &Target, stop: Stop) -> io::Result<()> {
    let signal = if stop == Stop::Kill { Signal::KILL } else { Signal::TERM };
    let mut result = Err(io::Error::other("it has no process in a container that is known to be a workload"));
    for container in target.workloads() {
        let open = |pid| pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok();
        members::for_each(&container, open, |process| match pidfd_send_signal(process, signal) {
            Ok(()) | Err(Errno::SRCH) => result = Ok(()),
            Err(error) if result.is_err() => result = Err(error.into()),
            Err(_) => {}
        });
    }
    result
}

//! Signal: stopping a pod's workload containers from the node.

use std::io;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{Target, members, pending};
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

/// Whether a frozen pod has been told to stop: a workload container has a stop signal that it has not taken. The
/// runtime signals a container's init process, so only the oldest few are looked at.
///
/// The kernel drops a signal for which the init of a PID namespace has no handler, so that one is never pending.
pub fn is_pending(target: &Target) -> bool {
    target.workloads().iter().any(|container| pending::has_stop(&target.root, container))
}

//! Which local rungs this node and these privileges allow. Nothing is changed in finding out.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use rustix::fs::Access;
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use rustix::thread::{CapabilitySet, capabilities};

use crate::model::Rung;
use crate::node::Root;
use crate::node::cgroups::Cgroups;

/// The kernel's fixed inode number for the PID namespace that it boots with.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The rungs that are not available, each with the reason.
pub fn unavailable(root: &Root, cgroups: &Cgroups) -> BTreeMap<Rung, String> {
    let parent = cgroups.parent.as_ref();
    let needs = |met: bool, what: &str| if met { Ok(()) } else { Err(format!("needs {what}")) };
    let writable = |mount: &std::path::Path, file: &str, feature: &str| {
        let file = mount.join(parent.ok_or("the pods' cgroups were not found")?).join(file);
        needs(file.exists(), feature)?;
        rustix::fs::access(&file, Access::WRITE_OK).map_err(|error| format!("cannot write {}: {error}", file.display()))
    };
    let capable =
        |capability, name| needs(capabilities(None).is_ok_and(|sets| sets.effective.contains(capability)), name);
    // A node that is itself a container has a namespace of its own, and shares it if its /proc shows this process.
    let sees_pods = std::fs::metadata("/proc/self/ns/pid")
        .is_ok_and(|namespace| namespace.ino() == FIRST_PID_NAMESPACE)
        || std::fs::read_link(root.join("/proc/self"))
            .is_ok_and(|pid| pid.as_os_str() == std::process::id().to_string().as_str());
    let host_pids = || needs(sees_pods, "the node's PID namespace (hostPID)");
    let own_score = root.join("/proc/self/oom_score_adj");

    let checks = [
        (
            Rung::Shield,
            host_pids()
                .and_then(|()| capable(CapabilitySet::SYS_RESOURCE, "CAP_SYS_RESOURCE"))
                .and_then(|()| needs(rustix::fs::access(&own_score, Access::WRITE_OK).is_ok(), "a writable /proc")),
        ),
        (Rung::Reserve, writable(&cgroups.memory, "memory.min", "cgroup v2")),
        (Rung::Trim, writable(&cgroups.memory, "memory.reclaim", "cgroup v2 and Linux 5.19")),
        (Rung::Hold, writable(&cgroups.memory, "memory.high", "cgroup v2")),
        (
            Rung::Signal,
            host_pids()
                .and_then(|()| capable(CapabilitySet::KILL, "CAP_KILL"))
                .and_then(|()| needs(pidfd_open(getpid(), PidfdFlags::empty()).is_ok(), "pidfd_open (Linux 5.3)")),
        ),
    ];
    checks.into_iter().filter_map(|(rung, check)| Some((rung, check.err()?))).collect()
}

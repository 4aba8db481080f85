//! The cgroups outside the pods: systemd's units, or whatever stands for them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::census::MemoryFiles;
use super::cgroups::{Cgroups, processes, subdirectories};
use super::kubelet::process;
use super::pseudo::{Directory, Reader};
use super::{Root, writes};
use crate::model::Resource;

const MAX_UNITS: usize = 512;

/// How the names of kubelet's and the runtimes' processes begin.
const NODE_PROGRAMS: [&str; 8] = ["kubelet", "kubelite", "containerd", "crio", "dockerd", "k3s", "k0s", "rke2"];

/// Relative to a mount. A slice, or any other group at the top, stands for the cgroups in it.
fn units(cgroups: &Cgroups) -> Vec<PathBuf> {
    let (mut units, mut groups) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(group) = groups.pop().filter(|_| units.len() < MAX_UNITS) {
        let children = subdirectories(&cgroups.memory.join(&group)).map(|name| group.join(name));
        for child in children.filter(|child| Some(child) != cgroups.parent.as_ref()).take(MAX_UNITS) {
            let is_group = child.extension().map_or(group.as_os_str().is_empty(), |kind| kind == "slice")
                || cgroups.parent.as_ref().is_some_and(|parent| parent.starts_with(&child));
            let has_children = || subdirectories(&cgroups.memory.join(&child)).next().is_some();
            if is_group && has_children() { groups.push(child) } else { units.push(child) }
        }
    }
    units
}

/// The cgroups of kubelet and the container runtime, as full paths. A scope is only a login or a container.
pub fn node_services(root: &Root, cgroups: &Cgroups) -> Vec<PathBuf> {
    let is_node_program = |&pid: &i32| {
        process::read(root, pid, "comm").is_some_and(|name| NODE_PROGRAMS.iter().any(|it| name.starts_with(it)))
    };
    let services = units(cgroups).into_iter().filter(|unit| unit.extension().is_none_or(|kind| kind != "scope"));
    let services = services.map(|unit| cgroups.memory.join(unit));
    services.filter(|cgroup| processes(cgroup).pids.iter().any(is_node_program)).collect()
}

/// What each unit uses of memory or tasks. For the disk it is what the unit has written, wherever to.
pub fn usage(root: &Root, cgroups: &Cgroups, resource: Resource) -> BTreeMap<String, i64> {
    let mut reader = Reader::default();
    let mut amount = |unit: &Path| match resource {
        Resource::Memory => {
            let cgroup = Directory::open(&cgroups.memory.join(unit))?;
            Some(MemoryFiles::of(cgroups).read(&mut reader, &cgroup)?.resident)
        }
        Resource::Pids => reader.number_at(&cgroups.pids.join(unit).join("pids.current")),
        Resource::Disk => Some(writes::of_cgroup(&mut reader, root, &cgroups.memory.join(unit))),
        Resource::Inodes => None,
    };
    units(cgroups).iter().filter_map(|unit| Some((unit.to_str()?.to_owned(), amount(unit)?))).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn units_are_found_in_slices_and_plain_groups_and_never_among_the_pods() {
        let node = tempfile::tempdir().unwrap();
        let root = Root::new(node.path());
        let cgroups = [
            ("system.slice/kubelet.service", "kubelet"),
            ("system.slice/cron.service/child", "cron"),
            ("podruntime/runtime", "containerd-shim"),
            ("docker/0123", "java"),
            ("init", "machined"),
            ("user.slice/user-0.slice/session-1.scope", "k3s"),
            ("kubepods/poda/main", "dockerd"),
        ];
        for ((cgroup, program), pid) in cgroups.into_iter().zip(1..) {
            let (cgroup, process) = (root.join("/sys/fs/cgroup").join(cgroup), root.join(format!("/proc/{pid}")));
            [&cgroup, &process].into_iter().for_each(|directory| fs::create_dir_all(directory).unwrap());
            fs::write(cgroup.join("cgroup.procs"), format!("{pid}\n")).unwrap();
            fs::write(process.join("comm"), program).unwrap();
            fs::write(process.join("io"), format!("wchar: 9\nwrite_bytes: {pid}\n")).unwrap();
        }
        fs::write(root.join("/sys/fs/cgroup/cgroup.controllers"), "memory pids").unwrap();
        let cgroups = Cgroups::find(&root, "/");

        let written = [
            ("system.slice/kubelet.service", 1),
            ("system.slice/cron.service", 2),
            ("podruntime/runtime", 3),
            ("docker/0123", 4),
            ("init", 5),
            ("user.slice/user-0.slice/session-1.scope", 6),
        ];
        assert_eq!(usage(&root, &cgroups, Resource::Disk), written.map(|(unit, bytes)| (unit.into(), bytes)).into());
        let mut services = node_services(&root, &cgroups);
        services.sort();
        assert_eq!(services, ["podruntime/runtime", "system.slice/kubelet.service"].map(|it| cgroups.memory.join(it)));
    }
}

//! Where pods and containers are in the cgroup tree, on either version and under either driver.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::Root;
use super::pseudo::Reader;
use crate::model::PodId;

pub const MOUNT: &str = "/sys/fs/cgroup";

#[derive(Clone, Debug, PartialEq)]
pub struct Cgroups {
    pub unified: bool,
    /// It is mounted with `memory_hugetlb_accounting`, as systemd does from 259.
    pub counts_huge_pages: bool,
    /// The mounts of the two controllers, which are one on cgroup v2.
    pub memory: PathBuf,
    pub pids: PathBuf,
    /// The pods' parent, relative to a mount like every `PathBuf` that is returned here.
    pub parent: Option<PathBuf>,
}

impl Cgroups {
    /// The runtime can overrule kubelet's choice of driver, so the tree is asked and not the settings.
    pub fn find(root: &Root, cgroup_root: &str) -> Self {
        let mount = root.join(MOUNT);
        let unified = mount.join("cgroup.controllers").exists();
        let controller = |name| if unified { mount.clone() } else { mount.join(name) };
        let (memory, pids) = (controller("memory"), controller("pids"));
        let candidates = [cgroup_root, "/", "/kubelet"].into_iter().flat_map(parent_names);
        // A change of driver leaves the old tree behind, empty.
        let tasks = |parent: &PathBuf| Reader::default().number_at(&pids.join(parent).join("pids.current"));
        let parent =
            candidates.filter(|parent| memory.join(parent).is_dir()).rev().max_by_key(|it| tasks(it) > Some(0));
        Self { unified, counts_huge_pages: unified && counts_huge_pages(root), memory, pids, parent }
    }

    pub fn pods(&self) -> BTreeMap<PodId, PathBuf> {
        let mut pods = BTreeMap::new();
        let Some(parent) = &self.parent else { return pods };
        for name in subdirectories(&self.memory.join(parent)) {
            let child = parent.join(&name);
            if let Some(pod) = pod_id(&name) {
                pods.insert(pod, child);
            } else {
                let class = subdirectories(&self.memory.join(&child));
                pods.extend(class.filter_map(|name| Some((pod_id(&name)?, child.join(name)))));
            }
        }
        pods
    }
}

/// The cgroups' mount is among the first of what can be thousands.
fn counts_huge_pages(root: &Root) -> bool {
    let table = fs::File::open(root.join("/proc/1/mounts")).into_iter().flat_map(|file| BufReader::new(file).lines());
    let cgroups = table.map_while(Result::ok).find(|line| line.split(' ').nth(2) == Some("cgroup2"));
    cgroups.is_some_and(|line| line.contains("memory_hugetlb_accounting"))
}

/// The pods' parent under the cgroupfs driver and under systemd's.
fn parent_names(cgroup_root: &str) -> [PathBuf; 2] {
    let parts = || cgroup_root.split('/').filter(|part| !part.is_empty()).chain(["kubepods"]);
    let (mut slices, mut name) = (PathBuf::new(), String::new());
    for part in parts() {
        name += &part.trim_end_matches(".slice").replace('-', "_");
        slices.push(format!("{name}.slice"));
        name.push('-');
    }
    [parts().collect(), slices]
}

fn pod_id(name: &str) -> Option<PodId> {
    match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit('-').next()?.strip_prefix("pod").map(|id| id.replace('_', "-").into()),
        None => name.strip_prefix("pod").map(Into::into),
    }
}

pub fn subdirectories(directory: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().map_while(Result::ok);
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// A pod's containers, the sandbox among them, as their ids and directories. CRI-O's monitors are none.
pub fn containers(pod: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    subdirectories(pod).filter(|name| !name.contains("conmon")).filter_map(move |name| {
        let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?.to_owned();
        Some((id, pod.join(name)))
    })
}

pub struct Processes {
    /// Sorted.
    pub pids: Vec<i32>,
    /// There are more cgroups than are read.
    pub partial: bool,
    /// Some are in another PID namespace.
    pub out_of_sight: bool,
}

/// The processes in a cgroup and below it. Containers can have cgroups of their own below theirs.
pub fn processes(cgroup: &Path) -> Processes {
    const MAX_CGROUPS: usize = 1_024;
    let (mut pids, mut pending, mut room) = (Vec::new(), VecDeque::from([cgroup.to_owned()]), MAX_CGROUPS);
    while let Some(cgroup) = pending.pop_front() {
        // A threaded cgroup refuses this, and its processes are listed in its parent.
        let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        pids.extend(listed.lines().filter_map(|pid| pid.parse::<i32>().ok()));
        pending.extend(subdirectories(&cgroup).take(room).inspect(|_| room -= 1).map(|name| cgroup.join(name)));
    }
    // A process outside this PID namespace is listed as 0.
    let out_of_sight = pids.contains(&0);
    pids.retain(|&pid| pid > 0);
    pids.sort_unstable();
    Processes { pids, partial: room == 0, out_of_sight }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods_in(directories: &[&str], cgroup_root: &str) -> Vec<String> {
        let node = tempfile::tempdir().unwrap();
        let mount = node.path().join("sys/fs/cgroup");
        directories.iter().for_each(|directory| fs::create_dir_all(mount.join(directory)).unwrap());
        if !mount.join("memory").exists() {
            fs::write(mount.join("cgroup.controllers"), "memory pids").unwrap();
        }
        Cgroups::find(&Root::new(node.path()), cgroup_root).pods().keys().map(|id| id.to_string()).collect()
    }

    #[test]
    fn pods_are_found_in_every_layout() {
        let systemd = [
            "kubepods.slice/kubepods-poda_1.slice",
            "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podb_2.slice",
        ];
        assert_eq!(pods_in(&systemd, "/"), ["a-1", "b-2"]);
        assert_eq!(pods_in(&["kubepods/poda-1", "kubepods/besteffort/pod0123abcd"], ""), ["0123abcd", "a-1"]);
        assert_eq!(pods_in(&["memory/kubepods/burstable/poda-1"], "/"), ["a-1"]);
        assert_eq!(pods_in(&["kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_1.slice"], ""), ["a-1"]);
        assert_eq!(pods_in(&["my_k8s.slice/my_k8s-kubepods.slice/my_k8s-kubepods-poda_1.slice"], "/my-k8s"), ["a-1"]);
        assert_eq!(pods_in(&["custom/root/kubepods/poda-1", "kubepods/podstale"], "/custom/root"), ["a-1"]);
    }

    #[test]
    fn huge_pages_count_only_under_that_mount_option() {
        let node = tempfile::tempdir().unwrap();
        fs::create_dir_all(node.path().join("proc/1")).unwrap();
        for (options, expected) in [("rw,nsdelegate", false), ("rw,memory_hugetlb_accounting", true)] {
            let table = format!("proc /proc proc rw 0 0\ncgroup2 /sys/fs/cgroup cgroup2 {options} 0 0\n");
            fs::write(node.path().join("proc/1/mounts"), table).unwrap();
            assert_eq!(counts_huge_pages(&Root::new(node.path())), expected);
        }
    }

    #[test]
    fn a_nested_clusters_pods_are_not_the_nodes() {
        assert!(pods_in(&["system.slice/docker-1.scope/kubepods/poda-1"], "/").is_empty());
    }

    #[test]
    fn containers_are_named_by_id_under_both_runtimes() {
        let pod = tempfile::tempdir().unwrap();
        for name in ["cri-containerd-aa.scope", "crio-bb.scope", "crio-conmon-bb.scope", "cc", "crio-dd"] {
            fs::create_dir(pod.path().join(name)).unwrap();
        }
        let mut ids: Vec<_> = containers(pod.path()).map(|(id, _)| id).collect();
        ids.sort();
        assert_eq!(ids, ["aa", "bb", "cc", "dd"]);
    }
}

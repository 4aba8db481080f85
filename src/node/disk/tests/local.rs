use super::*;

const MIB: i64 = 1 << 20;

/// Two pods, and counters that the test moves as the kernel would.
struct Case {
    node: Node,
    /// In MiB: by the host, and by each pod.
    written: [i64; 3],
}

/// Each pod's mount, as the directory on the disk and its options.
fn case(mounts: [(&str, &str); 2]) -> Case {
    let mut node = Node::new();
    for ((uid, pid), (dir, options)) in [("a", 11), ("b", 12)].into_iter().zip(mounts) {
        let container = node.container(uid, "main");
        node.mkdir(dir);
        node.append(format!("{}/cgroup.procs", container.cgroup), format!("{pid}\n"));
        let table =
            format!("40 1 0:50 / / rw - overlay overlay rw\n41 40 8:1 {dir} /data {options} - ext4 /dev/sda1 rw\n");
        node.append(format!("/proc/{pid}/mountinfo"), table);
    }
    Case { node, written: [0; 3] }
}

impl Case {
    /// The MiB that are charged to each pod when, for a while, these writes have made a directory grow by 2 a survey.
    fn charged(&mut self, dir: &str, writes: [i64; 3]) -> [i64; 2] {
        let mut survey = |_| {
            self.written = std::array::from_fn(|who| self.written[who] + writes[who]);
            let pages = self.written.iter().sum::<i64>() * MIB / rustix::param::page_size() as i64;
            fs::write(self.node.path("/proc/vmstat"), format!("nr_dirtied {pages}\n")).unwrap();
            for (pid, mib) in [11, 12].into_iter().zip(&self.written[1..]) {
                fs::write(self.node.path(format!("/proc/{pid}/io")), format!("write_bytes: {}\n", mib * MIB)).unwrap();
            }
            self.node.file(format!("{dir}/{}", fastrand::u64(..)), 2 << 10);
            // Longer than the rest after a walk that found no growth.
            std::thread::sleep(std::time::Duration::from_millis(100));
            let pods = self.node.survey_of(Wanted::Both);
            ["a", "b"].map(|uid| pods[uid].kept_on_nodefs.bytes / MIB)
        };
        // The first survey reads the counters, and the second sizes the volume.
        [0, 1, 2, 3].map(&mut survey)[3]
    }
}

#[test]
fn a_shared_path_is_charged_to_the_pod_that_writes_and_not_to_one_that_reads() {
    let shared = || case([("/srv/data", "rw"), ("/srv", "rw")]);
    assert_eq!(shared().charged("/srv/data", [0, 2, 0]), [4, 0]);
    assert_eq!(shared().charged("/srv/data", [0, 0, 2]), [0, 4]);
    assert_eq!(shared().charged("/srv/data", [2, 0, 0]), [0, 0]);
}

#[test]
fn a_log_shipper_is_not_charged_for_the_logs_that_it_copies() {
    let shipper = |options| case([("/var/log", options), ("/srv", "rw")]);
    assert_eq!(shipper("rw").charged("/var/log", [2, 2, 0]), [0, 0]);
    assert_eq!(shipper("rw").charged("/var/log/pods/shop_web_c/main", [0, 2, 0]), [0, 0]);
    assert_eq!(shipper("ro,relatime").charged("/var/log", [0, 2, 0]), [0, 0]);
}

#[test]
fn the_hosts_writes_hide_no_growth_of_a_persistent_volume() {
    let charged = |dir| case([(dir, "rw"), ("/srv", "rw")]).charged(dir, [50, 6, 9]);
    assert_eq!(["/opt/local-path/pvc-1_shop_db", "/opt/db"].map(charged), [[4, 0], [0, 0]]);
}

#[test]
fn a_pods_own_volume_is_not_charged_twice_and_a_mount_of_the_whole_node_is_not_walked() {
    let own = "/var/lib/kubelet/pods/a/volumes/kubernetes.io~empty-dir/scratch";
    assert_eq!(case([(own, "rw"), ("/", "rw")]).charged(own, [0, 2, 2]), [0, 0]);
}

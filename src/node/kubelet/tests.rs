use std::fs;
use std::os::unix::fs::symlink;

use super::*;

const SERVICE: &str = "0::/system.slice/kubelet.service";
const UID: &str = "0b6f3c1e-52a4-4d0b-9c57-7f1d2e8a6b90";

struct Node(tempfile::TempDir);

impl Node {
    fn new() -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        node.start(1, "/sbin/init", "0::/init.scope");
        node
    }

    fn root(&self) -> Root {
        Root::new(self.0.path())
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn config(&self, path: &str, hard: &str) {
        self.write(path, &format!("kind: KubeletConfiguration\nevictionHard: {{{hard}}}\n"));
    }

    /// A process of root's. A higher PID starts later.
    fn start(&self, pid: i32, command: &str, cgroup: &str) {
        let name = command.split(' ').next().unwrap().rsplit('/').next().unwrap();
        self.stat(pid, name, 'S', pid);
        self.write(&format!("/proc/{pid}/cmdline"), &(command.replace(' ', "\0") + "\0"));
        self.write(&format!("/proc/{pid}/cgroup"), &format!("{cgroup}\n"));
        self.write(&format!("/proc/{pid}/status"), &format!("Uid:\t0\t0\t0\t0\nNSpid:\t{pid}\n"));
    }

    fn stat(&self, pid: i32, name: &str, state: char, started_ticks: i32) {
        let stat = format!("{pid} ({name}) {state} 1 {}{started_ticks}{}\n", "0 ".repeat(17), " 0".repeat(30));
        self.write(&format!("/proc/{pid}/stat"), &stat);
    }

    /// With its arguments wiped, as k3s leaves them.
    fn start_k3s(&self, cgroup: &str) {
        self.start(700, "k3s-server", cgroup);
        self.write("/proc/700/cmdline", "/usr/local/bin/k3s server\0\0\0\0\0");
    }

    fn discover(&self) -> Result<Found> {
        discover(&self.root(), &config::Kubelet::default())
    }

    fn hard(&self) -> String {
        hard(&self.discover().unwrap())
    }
}

fn hard(found: &Found) -> String {
    found.settings.hard.iter().map(|(signal, it)| format!("{signal}<{}", it.written)).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_kubelet_of_its_own_is_read_wherever_the_distribution_keeps_its_config() {
    let cases = [
        ("kubeadm", "/var/lib/kubelet/config.yaml", ""),
        ("kind", "/var/lib/kubelet/config.yaml", "--provider-id=kind://docker/kind/worker"),
        ("kops", "/var/lib/kubelet/kubelet.conf", ""),
        ("EKS", "/etc/kubernetes/kubelet/config.json", ""),
        ("Bottlerocket", "/etc/kubernetes/kubelet/config", ""),
        ("GKE", "/home/kubernetes/kubelet-config.yaml", ""),
        ("AKS", "/etc/default/kubeletconfig.json", "--node-labels=kubernetes.azure.com/mode=user"),
        ("Talos", "/etc/kubernetes/kubelet.yaml", ""),
        ("OpenShift", "/etc/kubernetes/kubelet.conf", "--node-labels=node.openshift.io/os_id=rhcos"),
        ("k0s", "/run/k0s/kubelet/config.yaml", ""),
        ("other", "/srv/kubelet.yaml", ""),
    ];
    for (distribution, path, flag) in cases {
        let node = Node::new();
        node.config(path, "memory.available: 300Mi");
        node.start(500, &format!("/usr/bin/kubelet --config {path} {flag}"), "0::/podruntime/kubelet");
        let found = node.discover().unwrap();
        assert_eq!((found.distribution, hard(&found).as_str()), (distribution, "memory.available<300Mi"));
        assert_eq!(found.settings.lines()[0].source, path);
    }
}

#[test]
fn drop_ins_are_read_in_kubelets_order_through_the_nodes_links() {
    let (node, directory) = (Node::new(), "/var/lib/rancher/rke2/agent/etc/kubelet.conf.d");
    node.config(&format!("{directory}/00-rke2-defaults.conf"), "nodefs.available: 5%, imagefs.available: 5%");
    node.config(&format!("{directory}/20-dir/a.conf"), "nodefs.available: 6%, pid.available: 1%");
    node.config(&format!("{directory}/20-dir.conf"), "nodefs.available: 7%");
    node.config(&format!("{directory}/90.conf.bak"), "nodefs.available: 8%");
    node.config("/etc/elsewhere", "imagefs.available: 9%");
    symlink("/etc/elsewhere", node.root().join(format!("{directory}/30.conf"))).unwrap();
    symlink(directory, node.root().join(format!("{directory}/loop"))).unwrap();
    node.start(400, "/usr/local/bin/rke2 agent", "0::/system.slice/rke2-agent.service");
    node.start(500, &format!("kubelet --config-dir={directory}"), "0::/system.slice/rke2-agent.service");
    assert_eq!(node.hard(), "nodefs.available<7% imagefs.available<9% pid.available<1%");
    assert_eq!(node.discover().unwrap().distribution, "RKE2");
}

#[test]
fn no_process_of_a_pod_or_a_user_is_taken_for_kubelet() {
    let (node, impostor) = (Node::new(), "/kubelet --eviction-hard=memory.available<99%");
    node.start(10, impostor, "0::/kubepods.slice/kubepods-besteffort.slice/a.slice/cri-containerd-b.scope");
    node.start(11, impostor, &format!("0::/../../pod{UID}/abc"));
    node.start(12, impostor, &format!("5:memory:/kubepods/burstable/pod{UID}/abc/system.slice/kubelet.service\n0::/"));
    for (pid, status) in
        [(13, "Uid:\t1000\t1000\t1000\t1000"), (14, "Uid:\t1000\t0\t0\t0"), (15, "Uid:\t0\t0\t0\t0\nNSpid:\t15\t7")]
    {
        node.start(pid, impostor, SERVICE);
        node.write(&format!("/proc/{pid}/status"), status);
    }
    node.start(16, "/bin/k3s server", &format!("0::/kubepods/pod{UID}/abc"));
    node.start(17, "/usr/bin/kubelet --version", "0::/user.slice");
    node.start(18, "/usr/local/bin/k3s kubectl get pods", "0::/user.slice");
    node.start(19, "/bin/sh /opt/kubelet", SERVICE);
    node.stat(19, "kubelet", 'S', 19);
    let error = node.discover().unwrap_err().to_string();
    assert!(error.starts_with("no running kubelet") && error.contains("`kubelet.flags`"), "{error}");

    node.start(
        500,
        "/usr/bin/kubelet --eviction-hard=memory.available<1Gi",
        "0::/../../../system.slice/kubelet.service",
    );
    assert_eq!(node.hard(), "memory.available<1Gi");
}

#[test]
fn a_node_that_is_itself_a_pod_finds_its_own_kubelet() {
    let (node, outer) = (Node::new(), format!("5:memory:/kubepods/pod{UID}/abc"));
    node.start(1, "/sbin/init", &format!("{outer}/init.scope"));
    node.start(10, "kubelet --eviction-hard=pid.available<1", &format!("{outer}/kubelet/kubepods/pod{UID}/def"));
    node.start(500, "kubelet --eviction-hard=pid.available<2", &format!("{outer}/system.slice/kubelet.service"));
    assert_eq!(node.hard(), "pid.available<2");
}

#[test]
fn settings_are_current_only_while_that_very_process_runs() {
    let node = Node::new();
    node.start(500, "kubelet", SERVICE);
    let found = node.discover().unwrap();
    assert!(found.is_current(&node.root()));
    for (state, started_ticks) in [('Z', 500), ('S', 900)] {
        node.stat(500, "kubelet", state, started_ticks);
        assert!(!found.is_current(&node.root()));
    }
    fs::remove_dir_all(node.root().join("/proc/500")).unwrap();
    assert!(!found.is_current(&node.root()));
}

#[test]
fn paths_in_kubelets_own_mount_namespace_become_the_nodes() {
    let node = Node::new();
    let table = |rows: &[&str]| rows.iter().map(|row| format!("2 1 {row} rw - ext4 /dev/x rw\n")).collect::<String>();
    node.start(500, "kubelet --config=/etc/k/config --kubeconfig=/private/kubeconfig --config-dir=/private", SERVICE);
    node.write("/proc/1/mountinfo", &table(&["8:1 / /", "8:2 / /mnt/data"]));
    let own = ["0:50 / /", "8:1 /opt/k /etc/k", "8:2 /kubelet /var/lib/kubelet", "8:1 /var/log /var/log"];
    node.write("/proc/500/mountinfo", &table(&own));
    node.config("/etc/k/config", "memory.available: 1Gi");
    node.config("/opt/k/config", "memory.available: 2Gi");
    node.config("/proc/500/root/private/a.conf", "pid.available: 3%");
    let found = node.discover().unwrap();
    assert_eq!(hard(&found), "memory.available<2Gi pid.available<3%");
    assert_eq!(
        [found.settings.root_dir, found.settings.pod_logs_dir],
        ["/mnt/data/kubelet", "/var/log/pods"].map(PathBuf::from)
    );
}

#[test]
fn relative_paths_start_at_kubelets_working_directory() {
    let node = Node::new();
    node.start(500, "kubelet --config=k.yaml --root-dir=state", SERVICE);
    symlink("/srv", node.root().join("/proc/500/cwd")).unwrap();
    node.config("/srv/k.yaml", "");
    assert_eq!(node.discover().unwrap().settings.root_dir, Path::new("/srv/state"));
}

#[test]
fn a_config_that_cannot_be_read_is_an_error_and_never_the_defaults() {
    let node = Node::new();
    node.start(500, "kubelet --config=/gone.yaml", SERVICE);
    let error = format!("{:#}", node.discover().unwrap_err());
    assert!(error.contains("/gone.yaml") && error.contains("`kubelet.flags`"), "{error}");
}

#[test]
fn a_config_that_is_newer_than_kubelet_is_noted() {
    let node = Node::new();
    node.start(500, "kubelet --config=/k.yaml", SERVICE);
    node.config("/k.yaml", "");
    let now_s = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let notes = [now_s, now_s - 600].map(|boot_s| {
        node.write("/proc/stat", &format!("cpu 1\nbtime {boot_s}\n"));
        node.discover().unwrap().settings.notes.concat()
    });
    assert!(notes[0].is_empty() && notes[1].starts_with("/k.yaml changed after kubelet started"), "{notes:?}");
}

#[test]
fn stated_flags_replace_the_running_ones_and_need_no_kubelet() {
    let node = Node::new();
    node.config("/k.yaml", "pid.available: 1%");
    let stated = config::Kubelet { flags: Some(vec!["--config /k.yaml".into()]), runtime_root: None };
    let found = discover(&node.root(), &stated).unwrap();
    assert_eq!((hard(&found).as_str(), found.is_current(&node.root())), ("pid.available<1%", true));
    fs::File::open(node.root().join("/k.yaml")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(!found.is_current(&node.root()));

    node.start(500, "kubelet --eviction-hard=memory.available<1Gi", SERVICE);
    let found = discover(&node.root(), &stated).unwrap();
    assert_eq!((hard(&found).as_str(), found.process.map(|it| it.pid)), ("pid.available<1%", Some(500)));
}

#[test]
fn older_k3s_has_built_in_flags_that_beat_a_config_file() {
    let node = Node::new();
    node.start_k3s("0::/");
    node.write("/etc/rancher/k3s/config.yaml", "kubelet-arg: config=/k.yaml\n");
    node.config("/k.yaml", "memory.available: 1Gi");
    let found = node.discover().unwrap();
    assert_eq!((found.distribution, hard(&found).as_str()), ("k3s", "nodefs.available<5% imagefs.available<5%"));
    assert_eq!(found.settings.lines()[0].minimum_reclaim, Some("10%".parse().unwrap()));
    assert_eq!(found.settings.runtime_endpoint.unwrap(), "unix:///run/k3s/containerd/containerd.sock");
    assert!(found.settings.notes[0].contains("its service was not found"));
}

#[test]
fn newer_k3s_is_read_again_once_it_has_written_its_drop_ins() {
    let (node, directory) = (Node::new(), "/data/agent/etc/kubelet.conf.d");
    node.start_k3s("0::/system.slice/k3s.service");
    node.write("/etc/rancher/k3s/config.yaml", "data-dir: /data\nkubelet-arg: [config=/k.yaml]\n");
    node.config("/k.yaml", "memory.available: 2Gi");
    let early = node.discover().unwrap();
    node.config(&format!("{directory}/10-cli-config.conf"), "memory.available: 1Gi");
    node.config(&format!("{directory}/00-k3s-defaults.conf"), "nodefs.available: 5%");
    assert!(!early.is_current(&node.root()));
    let found = node.discover().unwrap();
    assert_eq!(hard(&found), "memory.available<1Gi nodefs.available<5%");
    assert_eq!(found.settings.kubeconfig.unwrap(), Path::new("/data/agent/kubelet.kubeconfig"));
}

#[test]
fn k3s_config_drop_ins_replace_a_key_or_add_to_it() {
    let node = Node::new();
    node.start_k3s("0::/");
    node.write("/etc/rancher/k3s/config.yaml", "kubelet-arg: [eviction-hard=memory.available<9Gi]");
    node.write("/etc/rancher/k3s/config.yaml.d/1.yaml", "kubelet-arg: [eviction-hard+=pid.available<1%]");
    node.write("/etc/rancher/k3s/config.yaml.d/2.yml", "kubelet-arg+: --eviction-hard+=nodefs.available<2%");
    node.write("/etc/rancher/k3s/config.yaml.d/3.yaml.bak", "kubelet-arg: []");
    assert_eq!(node.hard(), "nodefs.available<2% imagefs.available<5% pid.available<1%");
}

#[test]
fn the_arguments_that_k3s_hides_come_from_its_unit() {
    let (node, unit) = (Node::new(), "/etc/systemd/system/k3s-edge.service");
    node.start_k3s("0::/system.slice/k3s-edge.service");
    let command = "ExecStart=/usr/local/bin/k3s \\\n    agent \\\n\t'--kubelet-arg' \\\n\t'eviction-hard=pid.available<1%%' \\\n\n";
    node.write(unit, &format!("[Service]\nEnvironmentFile=-{unit}.env\n{command}"));
    node.write(&format!("{unit}.env"), "K3S_NODE_NAME='Edge'\nEXTRA=\"--with-node-id -c /k3s.yaml\"\n");
    assert_eq!(node.hard(), "pid.available<1%");

    node.write(&format!("{unit}.d/override.conf"), "[Service]\nExecStart=\nExecStart=/bin/k3s agent $EXTRA\n");
    node.write("/k3s.yaml", "kubelet-arg: eviction-hard=pid.available<2%");
    node.write("/etc/rancher/node/id", "ab12\n");
    let found = node.discover().unwrap();
    assert_eq!(hard(&found), "pid.available<2%");
    assert_eq!(node_name(&node.root(), Some(&found.settings)), "edge-ab12");
}

#[test]
fn the_arguments_that_k3s_hides_come_from_openrc_or_its_parent() {
    let node = Node::new();
    node.start_k3s("0::/openrc.k3s");
    let script = "#!/sbin/openrc-run\ncommand_args=\"server \\\n\t'--kubelet-arg=eviction-hard=pid.available<1' \\\n\n    >>/var/log/k3s.log 2>&1\"\n";
    node.write("/etc/init.d/k3s", script);
    assert_eq!(node.hard(), "pid.available<1");

    node.start_k3s("0::/init");
    node.start(
        1,
        "docker-init -- /bin/k3d-entrypoint.sh server --kubelet-arg=eviction-hard=pid.available<2",
        "0::/init",
    );
    assert_eq!(node.hard(), "pid.available<2");
}

#[test]
fn a_k3s_server_without_an_agent_has_no_kubelet() {
    let node = Node::new();
    node.start_k3s("0::/");
    node.write("/etc/rancher/k3s/config.yaml", "disable-agent: true");
    assert!(node.discover().unwrap_err().to_string().starts_with("no running kubelet"));
}

#[test]
fn microk8s_is_read_from_its_arguments_file() {
    let (node, file) = (Node::new(), "/var/snap/microk8s/7000/args/kubelet");
    node.start(
        500,
        &format!("/snap/microk8s/7000/kubelite --kubelet-args-file={file}"),
        "0::/system.slice/snap.service",
    );
    node.write(
        file,
        "# the node's\n--root-dir=${SNAP_COMMON}/var/lib/kubelet\n--eviction-hard=\"nodefs.available<1Gi\"\n",
    );
    let found = node.discover().unwrap();
    assert_eq!((found.distribution, hard(&found).as_str()), ("MicroK8s", "nodefs.available<1Gi"));
    assert_eq!(found.settings.root_dir, Path::new("/var/snap/microk8s/common/var/lib/kubelet"));
}

#[test]
fn from_a_pod_the_node_is_named_after_the_host_and_not_the_pod() {
    let node = Node::new();
    node.write("/proc/sys/kernel/hostname", "From-Kernel\n");
    node.write("/etc/hostname", "localhost\n");
    assert_eq!(node_name(&node.root(), None), "from-kernel");
    node.write("/etc/hostname", "# set at first boot\nWorker-1\n");
    assert_eq!(node_name(&node.root(), Some(&Settings::default())), "worker-1");
}

#[test]
fn a_mounted_directory_is_found_despite_a_space_or_a_final_slash() {
    let node = Node::new();
    node.start(500, "kubelet --root-dir=/data/", SERVICE);
    node.write("/proc/1/mountinfo", "2 1 8:2 / /mnt/big\\040disk rw - ext4 /dev/x rw\n");
    node.write("/proc/500/mountinfo", "3 1 8:2 /kubelet /data rw - ext4 /dev/x rw\n");
    assert_eq!(node.discover().unwrap().settings.root_dir, Path::new("/mnt/big disk/kubelet"));
}

#[test]
fn a_stat_line_that_is_cut_short_hides_nothing() {
    let node = Node::new();
    node.write("/proc/400/stat", "400 (kubelet)");
    node.start(500, "kubelet --eviction-hard=pid.available<9", SERVICE);
    assert_eq!(node.hard(), "pid.available<9");
}

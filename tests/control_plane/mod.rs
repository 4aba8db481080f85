//! A real etcd and kube-apiserver on loopback. Nodes have no kubelet: tests write the statuses.
//!
//! ```text
//! EVICTGUARD_K8S_BIN=DIRECTORY cargo test -- --include-ignored
//! ```
//!
//! The directory holds `etcd`, `kube-apiserver`, `kube-controller-manager`, `kube-scheduler` and `kubectl`.
//! `openssl` must be on the path.

// Each test binary uses its own part of this.
#![allow(dead_code)]

pub mod objects;
mod process;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use evictguard::cluster::{self, Cluster, Selectors, Target, Write};
use process::Tethered;
use rustix::process::Signal;
use serde_json::{Value, json};

const ADMIN_TOKEN: &str = "test-admin";
/// What [`ControlPlane::shared`] empties between tests.
const COLLECTIONS: [&str; 7] = [
    "/apis/apps/v1/daemonsets",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/policy/v1/poddisruptionbudgets",
    "/api/v1/pods",
    "/api/v1/nodes",
    "/api/v1/events",
];

pub struct ControlPlane {
    /// Holds the logs, keys and kubeconfigs.
    pub directory: PathBuf,
    /// An administrator's.
    pub kubeconfig: PathBuf,
    /// API server, etcd's clients, etcd's peers.
    ports: [u16; 3],
    api_server_arguments: String,
    admin: Cluster,
    runtime: tokio::runtime::Runtime,
    controllers: Vec<Tethered>,
    api_server: Option<Tethered>,
    _etcd: Tethered,
    _cleaner: Tethered,
}

impl ControlPlane {
    /// This test binary's one server, for one test at a time, with no controllers and no nodes, pods, workloads,
    /// budgets or Events.
    pub fn shared() -> MutexGuard<'static, Self> {
        static SHARED: LazyLock<Mutex<ControlPlane>> = LazyLock::new(|| Mutex::new(ControlPlane::start()));
        let mut plane = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        plane.controllers.clear();
        if plane.api_server.is_none() {
            plane.start_api_server();
        }
        plane.freeze(false);
        for collection in COLLECTIONS {
            let (group, plural) = collection.rsplit_once('/').unwrap();
            plane.list(collection).iter().for_each(|object| plane.delete(&object_path(group, plural, object)));
        }
        plane
    }

    /// A server of the caller's own.
    pub fn start() -> Self {
        Self::start_with("")
    }

    pub fn start_with(api_server_arguments: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("evictguard-test-").tempdir().unwrap().keep();
        let cleaner = Tethered::cleaner(&directory);
        openssl(&directory, "ecparam -name prime256v1 -genkey -noout -out ca.key");
        openssl(&directory, "req -x509 -new -key ca.key -subj /CN=test-ca -days 2 -out ca.crt");
        issue(&directory, "server", "/CN=server -addext subjectAltName=IP:127.0.0.1,DNS:localhost");
        std::fs::write(directory.join("tokens.csv"), format!("{ADMIN_TOKEN},admin,admin,system:masters\n")).unwrap();

        let ports @ [api, clients, peers] = process::free_ports();
        let etcd = format!(
            "--data-dir=etcd --listen-client-urls=http://127.0.0.1:{clients} \
             --advertise-client-urls=http://127.0.0.1:{clients} --listen-peer-urls=http://127.0.0.1:{peers} \
             --initial-advertise-peer-urls=http://127.0.0.1:{peers} --initial-cluster=default=http://127.0.0.1:{peers}"
        );
        let kubeconfig = write_kubeconfig(&directory, api, "admin", json!({"token": ADMIN_TOKEN}));
        let mut plane = Self {
            api_server_arguments: api_server_arguments.into(),
            admin: connect(&kubeconfig),
            runtime: cluster::runtime().unwrap(),
            controllers: Vec::new(),
            api_server: None,
            _etcd: Tethered::server("etcd", &directory, &etcd),
            _cleaner: cleaner,
            directory,
            kubeconfig,
            ports,
        };
        plane.start_api_server();
        plane
    }

    pub fn start_api_server(&mut self) {
        let [api, etcd, _] = self.ports;
        let arguments = format!(
            "--etcd-servers=http://127.0.0.1:{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={api} --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
             --tls-cert-file=server.pem --tls-private-key-file=server.pem --client-ca-file=ca.crt \
             --token-auth-file=tokens.csv --authorization-mode=Node,RBAC --allow-privileged \
             --enable-admission-plugins=NodeRestriction --disable-admission-plugins=ServiceAccount,TaintNodesByCondition \
             --service-account-issuer=test --service-account-key-file=ca.key --service-account-signing-key-file=ca.key {}",
            self.api_server_arguments
        );
        self.api_server = Some(Tethered::server("kube-apiserver", &self.directory, &arguments));
        let began = Instant::now();
        // The answer is a bare "ok", so one that cannot be parsed is the good one.
        let ready = |error: anyhow::Error| matches!(error.downcast_ref(), Some(cluster::Failure::Garbled(_)));
        while !self.block_on(self.admin.get::<Value>("/readyz")).is_err_and(ready) {
            let log = || std::fs::read_to_string(self.directory.join("kube-apiserver.log")).unwrap();
            assert!(began.elapsed() < Duration::from_secs(120), "the API server did not start:\n{}", log());
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// A frozen API server accepts connections and never answers.
    pub fn freeze(&self, frozen: bool) {
        process::signal("kube-apiserver", &self.directory, if frozen { Signal::STOP } else { Signal::CONT });
    }

    /// Starts the named controllers, such as `daemonset,disruption`.
    pub fn start_controllers(&mut self, names: &str) {
        self.start_component("kube-controller-manager", &format!("--controllers={names}"));
    }

    pub fn start_scheduler(&mut self) {
        self.start_component("kube-scheduler", "");
    }

    fn start_component(&mut self, program: &str, arguments: &str) {
        let arguments = format!("--kubeconfig=admin.conf --leader-elect=false --secure-port=0 {arguments}");
        self.controllers.push(Tethered::server(program, &self.directory, &arguments));
    }

    /// Writes `NAME.conf`, a kubeconfig with this `user` entry.
    pub fn kubeconfig_with(&self, name: &str, user: Value) -> PathBuf {
        write_kubeconfig(&self.directory, self.ports[0], name, user)
    }

    /// A kubeconfig for `user` in `group`. Its certificate and key are in one file, `NAME.pem`, as kubelet's are.
    /// Calling this again with the same name rotates them.
    pub fn kubeconfig_for(&self, name: &str, user: &str, group: &str) -> PathBuf {
        issue(&self.directory, name, &format!("/O={group}/CN={user}"));
        let (path, pem) = (self.directory.join(format!("{name}.conf")), format!("{name}.pem"));
        if path.exists() {
            path
        } else {
            self.kubeconfig_with(name, json!({"client-certificate": pem, "client-key": pem}))
        }
    }

    /// Creates an object, its namespace if need be, and its status if it has one. Returns the server's copy.
    pub fn create(&self, object: Value) -> Value {
        if let Some(namespace) = object["metadata"]["namespace"].as_str() {
            let namespace = json!({"metadata": {"name": namespace}});
            let result = self.block_on(self.admin.write(Write::Create, "/api/v1/namespaces", &namespace));
            assert!(result.as_ref().err().is_none_or(|failure| failure.code() == Some(409)), "{result:?}");
        }
        let path = path_of(&object);
        let created = self.write(Write::Create, path.rsplit_once('/').unwrap().0, &object);
        match object.get("status") {
            Some(status) => self.patch(&format!("{path}/status"), json!({"status": status})),
            None => created,
        }
    }

    /// Applies a strategic merge patch.
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.write(Write::Patch, path, &patch)
    }

    /// Removes an object at once, as kubelet does when a pod's containers have exited.
    pub fn delete(&self, path: &str) {
        self.write(Write::Delete, path, &json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"}));
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        self.block_on(self.admin.get(path)).unwrap()
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        let mut objects = Vec::new();
        self.block_on(self.admin.list(path, Selectors::default(), |object| objects.push(object))).unwrap();
        objects
    }

    /// kubectl, as the administrator.
    pub fn kubectl_command(&self) -> Command {
        let mut command = Command::new(process::binary("kubectl"));
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.directory.join("cache"));
        command
    }

    /// What kubectl prints. It must succeed.
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        succeed(self.kubectl_command().args(arguments))
    }

    /// The program under test, as the administrator unless `--kubeconfig` says otherwise.
    pub fn evictguard_command(&self) -> Command {
        let mut command = Command::new(crate::program::path());
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub fn evictguard(&self, arguments: &[&str]) -> Output {
        self.evictguard_command().args(arguments).output().unwrap()
    }

    fn write(&self, how: Write, path: &str, body: &Value) -> Value {
        let answer = self.block_on(self.admin.write(how, path, body));
        serde_json::from_slice(&answer.unwrap_or_else(|failure| panic!("{path}: {failure}"))).unwrap()
    }

    /// On another thread, so that asynchronous tests can call it too.
    fn block_on<T: Send>(&self, work: impl Future<Output = T> + Send) -> T {
        std::thread::scope(|scope| scope.spawn(|| self.runtime.block_on(work)).join().unwrap())
    }
}

pub fn connect(kubeconfig: &Path) -> Cluster {
    Cluster::connect(&Target { kubeconfig: Some(kubeconfig.to_owned()), ..Target::default() }).unwrap()
}

/// Where an object is in the API.
pub fn path_of(object: &Value) -> String {
    let version = object["apiVersion"].as_str().unwrap();
    let group = format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" });
    let kind = object["kind"].as_str().unwrap().to_lowercase();
    let plural = if kind.ends_with('s') { kind + "es" } else { kind + "s" };
    object_path(&group, &plural, object)
}

/// A finished command's exit code, and its output followed by its errors.
pub fn said(output: Output) -> (i32, String) {
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Polls until `condition` holds.
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn object_path(group: &str, plural: &str, object: &Value) -> String {
    let name = object["metadata"]["name"].as_str().unwrap();
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{group}/namespaces/{namespace}/{plural}/{name}"),
        None => format!("{group}/{plural}/{name}"),
    }
}

fn write_kubeconfig(directory: &Path, port: u16, name: &str, user: Value) -> PathBuf {
    let server = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "ca.crt"});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": user}],
    });
    let path = directory.join(format!("{name}.conf"));
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    path
}

/// Writes a certificate and its key to `NAME.pem`.
fn issue(directory: &Path, name: &str, subject: &str) {
    let request = format!(
        "req -x509 -CA ca.crt -CAkey ca.key -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc \
         -keyout - -addext basicConstraints=CA:FALSE -subj {subject}"
    );
    std::fs::write(directory.join(format!("{name}.pem")), openssl(directory, &request)).unwrap();
}

pub fn openssl(directory: &Path, arguments: &str) -> String {
    succeed(Command::new("openssl").args(arguments.split_whitespace()).current_dir(directory))
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

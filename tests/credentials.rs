//! Credential plugins, and certificates that rustls would refuse.

mod control_plane;
mod fake_node;
mod program;

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use control_plane::{ControlPlane, connect, openssl, said};
use evictguard::cluster;
use serde_json::{Value, json};

/// A script that notes each run in `runs`, and a kubeconfig's user for it.
fn plugin(directory: &Path, body: &str) -> Value {
    let (program, runs) = (directory.join("plugin"), directory.join("runs"));
    fs::write(&program, format!("#!/bin/sh\necho >>{}\n{body}\n", runs.display())).unwrap();
    fs::write(&runs, "").unwrap();
    fs::set_permissions(&runs, fs::Permissions::from_mode(0o666)).unwrap();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": [program]});
    json!({"exec": exec})
}

fn prints(status: Value) -> String {
    format!("cat <<'END'\n{}\nEND", json!({"kind": "ExecCredential", "status": status}))
}

fn runs(directory: &Path) -> usize {
    fs::read_to_string(directory.join("runs")).unwrap().lines().count()
}

/// For a server that closes every connection.
fn kubeconfig(directory: &Path, user: Value) -> PathBuf {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "users": [{"name": "u", "user": user}],
    });
    std::thread::spawn(move || listener.incoming().for_each(drop));
    fs::write(directory.join("kubeconfig"), kubeconfig.to_string()).unwrap();
    directory.join("kubeconfig")
}

#[test]
fn an_outage_runs_a_plugin_again_only_when_its_token_has_expired() {
    let count = |expiry: &str| {
        let directory = tempfile::tempdir().unwrap();
        let user = plugin(directory.path(), &prints(json!({"token": "t", "expirationTimestamp": expiry})));
        let cluster = connect(&kubeconfig(directory.path(), user));
        assert!(runs(directory.path()) == 0, "nothing has needed it yet");
        cluster::block_on(async {
            let (began, mut asked_after_s) = (Instant::now(), 0);
            while asked_after_s < 15 {
                asked_after_s = began.elapsed().as_secs() as usize;
                let error = cluster.get::<Value>("/version").await.unwrap_err();
                assert!(cluster::is_transient(&error), "{error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok((runs(directory.path()), 1 + began.elapsed().as_secs() as usize / 10))
        })
    };
    let counts = std::thread::scope(|scope| {
        ["2999-01-01T00:00:00Z", "2001-01-01T00:00:00Z"].map(|it| scope.spawn(move || count(it))).map(|it| it.join())
    });
    let [(lasting, _), (expired, one_in_10_s)] = counts.map(|count| count.unwrap().unwrap());
    assert!(lasting == 1 && (2..=one_in_10_s).contains(&expired), "{lasting} and {expired} runs");
}

#[test]
fn a_plugin_that_hangs_is_killed_with_its_children_and_the_guard_serves_meanwhile() {
    let node = fake_node::Node::real();
    let directory = node.path("");
    kubeconfig(&directory, plugin(&directory, "/bin/sleep 600 &\necho $! >state/child\nwait"));
    let mut guard = node.start("--kubeconfig kubeconfig");
    let child =
        guard.eventually("the plugin", || fs::read_to_string(node.path("state/child")).ok()?.trim().parse().ok());
    let began = Instant::now();
    assert!(guard.get("/healthz").0 == 200 && began.elapsed() < Duration::from_secs(5));
    guard.logged("the credential plugin /bin/sh: it gave no answer within 12s");
    let is_alive = || procfs::process::Process::new(child).and_then(|it| it.stat()).is_ok_and(|it| it.state != 'Z');
    guard.eventually("the end of its child", || (!is_alive()).then_some(()));
    assert_eq!(runs(&directory), 1);
    guard.stop();
}

#[test]
fn a_plugin_that_fails_is_named_without_what_it_printed() {
    let directory = tempfile::tempdir().unwrap();
    for (body, expected) in
        [("echo s3cret; exit 3", "exit status: 3"), ("echo s3cret", "no ExecCredential"), ("yes", "more than")]
    {
        let path = kubeconfig(directory.path(), plugin(directory.path(), body));
        let mut command = Command::new(program::path());
        let (code, text) = said(command.arg("audit").arg("--kubeconfig").arg(path).output().unwrap());
        assert!(code == 2 && text.contains(expected) && !text.contains("s3cret"), "{text}");
    }
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_version_1_certificate_and_a_plugins_credentials_sign_in() {
    let plane = ControlPlane::shared();
    let directory = &plane.directory;
    openssl(directory, "req -new -newkey rsa:2048 -noenc -keyout old.key -subj /O=system:masters/CN=old -out old.csr");
    openssl(directory, "x509 -req -in old.csr -CA ca.crt -CAkey ca.key -days 2 -out old.crt");
    let shown = openssl(directory, "x509 -in old.crt -noout -text");
    assert!(shown.contains("Version: 1"), "this openssl makes no version 1 certificate: {shown}");
    let audit = |user| {
        let path = plane.kubeconfig_with("other", user);
        said(plane.evictguard(&["audit", "--kubeconfig", path.to_str().unwrap()]))
    };
    let [certificate, key] = ["old.crt", "old.key"].map(|name| fs::read_to_string(directory.join(name)).unwrap());
    assert_eq!(audit(json!({"client-certificate": "old.crt", "client-key": "old.key"})).0, 0);
    for status in [json!({"token": "test-admin"}), json!({"clientCertificateData": certificate, "clientKeyData": key})]
    {
        assert_eq!((audit(plugin(directory, &prints(status))).0, runs(directory)), (0, 1));
    }
    let (code, text) = audit(json!({"client-certificate": "ca.crt", "client-key": "old.key"}));
    assert!(code == 2 && text.contains("KeyMismatch"), "a later version's key is still checked: {text}");
}

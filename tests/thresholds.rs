//! `evictguard thresholds`, run as people run it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/thresholds");

/// A node with nothing on it, and a place for files.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        scratch.file("guard.yaml", "");
        scratch
    }

    fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.0.path().join(name);
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    fn run(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_evictguard"));
        command.current_dir(FIXTURES).arg("thresholds").args(arguments);
        command.arg("--host-root").arg(self.0.path()).arg("--config").arg(self.0.path().join("guard.yaml"));
        command.output().unwrap()
    }

    fn text(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[arguments, &["-o", "json"]].concat())).unwrap()
    }

    fn error(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        String::from_utf8(output.stderr).unwrap()
    }
}

#[test]
fn json_has_the_thresholds_as_written_and_the_derived_lines_apart() {
    let shown = Scratch::new().json(&["--kubelet-config", "kubeadm.yaml"]);
    assert_eq!(shown["hard"], json!({"memory.available": "0.5Gi", "nodefs.available": "7.5%"}));
    assert_eq!(shown["soft"], json!({"memory.available": "1Gi"}));
    let derived = json!({
        "signal": "allocatableMemory.available", "kind": "hard", "level": "512Mi", "graceMs": 0, "minimumReclaim": null,
        "source": "kubeadm.yaml, copied from memory.available",
    });
    assert_eq!(shown["lines"][1], derived);
}

#[test]
fn the_table_gives_each_line_its_source_and_names_what_is_off() {
    let expected = "\
SIGNAL                       KIND  BELOW  GRACE  RECLAIM  SOURCE
memory.available             hard  512Mi  -      -        kubeadm.yaml
allocatableMemory.available  hard  512Mi  -      -        kubeadm.yaml, copied from memory.available
nodefs.available             hard  7.5%   -      2Gi      kubeadm.yaml
memory.available             soft  1Gi    90s    -        kubeadm.yaml

Off: nodefs.inodesFree, imagefs.available, imagefs.inodesFree, pid.available
Kube reserved: memory=512Mi
";
    assert_eq!(Scratch::new().text(&["--kubelet-config", "kubeadm.yaml"]), expected);
}

#[test]
fn a_configz_reply_is_read_without_showing_its_secrets() {
    let shown = Scratch::new().json(&["--kubelet-config", "configz.json"]);
    assert_eq!(shown["hard"], json!({"memory.available": "200Mi", "pid.available": "10%"}));
    assert!(!shown.to_string().contains("not-for-printing"));
}

#[test]
fn files_saved_on_windows_give_the_same_thresholds() {
    let scratch = Scratch::new();
    let files = [
        ("--kubelet-config", "kubeadm.yaml"),
        ("--kubelet-config", "configz.json"),
        ("--kubelet-flags", "command-line.txt"),
    ];
    for (option, name) in files {
        let text =
            format!("\u{feff}{}", fs::read_to_string(Path::new(FIXTURES).join(name)).unwrap().replace('\n', "\r\n"));
        for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
            let saved = scratch.json(&[option, &scratch.file("saved", bytes)]);
            assert_eq!(saved["hard"], scratch.json(&[option, name])["hard"], "{name}");
        }
    }
}

#[test]
fn drop_ins_lie_over_the_config_and_flags_over_both() {
    let (scratch, files) = (Scratch::new(), ["--kubelet-config", "kubeadm.yaml", "--kubelet-config-dir", "drop-ins"]);
    assert_eq!(scratch.json(&files)["hard"], json!({"nodefs.available": "12%"}));
    let shown = scratch.json(&[&files[..], &["--kubelet-flags", "command-line.txt"]].concat());
    assert_eq!(shown["hard"], json!({"memory.available": "750Mi", "pid.available": "2000"}));
    assert_eq!((&shown["soft"], &shown["notes"]), (&json!({"memory.available": "1Gi"}), &json!([])));
}

#[test]
fn a_config_file_that_is_not_here_is_named_and_never_guessed_at() {
    let scratch = Scratch::new();
    let text = scratch.text(&["--kubelet-flags", "command-line.txt"]);
    assert!(text.contains("Note: the flags name /var/lib/kubelet/config.yaml, which is not on this machine"), "{text}");

    let flags = scratch.file("flags", "kubelet --config=/k.yaml");
    assert!(scratch.error(&["--kubelet-flags", &flags]).contains("give a copy with --kubelet-config"));
    scratch.file("k.yaml", "kind: KubeletConfiguration\nevictionHard: {pid.available: 3%}");
    assert_eq!(scratch.json(&["--kubelet-flags", &flags])["hard"], json!({"pid.available": "3%"}));
}

#[test]
fn a_saved_k3s_command_line_gives_kubelets_flags() {
    let scratch = Scratch::new();
    let flags = scratch.file("flags", "k3s server --kubelet-arg 'eviction-hard=memory.available<1Gi'");
    assert_eq!(scratch.json(&["--kubelet-flags", &flags])["hard"], json!({"memory.available": "1Gi"}));
}

#[test]
fn the_wrong_file_is_named_for_what_it_is() {
    let scratch = Scratch::new();
    let kubeconfig =
        scratch.file("kubelet.conf", "apiVersion: v1\nkind: Config\nusers: [{user: {exec: {args: [--a]}}}]");
    for option in ["--kubelet-config", "--kubelet-flags"] {
        assert!(scratch.error(&[option, &kubeconfig]).contains("is a kubeconfig"));
        assert!(scratch.error(&[option, "missing"]).contains("cannot read missing"));
    }
    assert!(scratch.error(&["--kubelet-flags", "kubeadm.yaml"]).contains("give it to --kubelet-config"));
    assert!(scratch.error(&["--kubelet-flags", &scratch.file("empty", "")]).contains("holds no flags"));
    let pasted = scratch.file("pasted", "--v=2 \u{2013}eviction-hard=pid.available<1");
    assert!(scratch.error(&["--kubelet-flags", &pasted]).contains("not as a flag"));
    let log = scratch.file("log", "I0102 flags.go:64] FLAG: --eviction-hard=\"\"");
    assert!(scratch.error(&["--kubelet-flags", &log]).contains("kubelet's log"));
}

#[test]
fn without_a_kubelet_the_guards_config_can_state_the_flags() {
    let scratch = Scratch::new();
    assert!(scratch.error(&[]).contains("`kubelet.flags`"));
    scratch.file("guard.yaml", "kubelet:\n  flags: [--eviction-hard=pid.available<5%, --hostname-override=N1]");
    let shown = scratch.json(&[]);
    assert_eq!((&shown["hard"], &shown["kubelet"]["node"]), (&json!({"pid.available": "5%"}), &json!("n1")));
}

#[test]
fn text_from_a_file_cannot_drive_the_terminal() {
    let scratch = Scratch::new();
    let config =
        scratch.file("a\u{1b}[2J", "evictionHard: {pid.available: 1%}\nkubeReserved: {\"\\e[2J\": \"\\e[2J\"}");
    assert!(!scratch.text(&["--kubelet-config", &config]).contains('\u{1b}'));
}

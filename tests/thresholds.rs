//! `evictguard thresholds`, run as people run it.

mod program;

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
        let mut command = Command::new(program::path());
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
fn k3s_and_rke2_have_thresholds_of_their_own_unless_they_are_given_others() {
    let scratch = Scratch::new();
    let shown = |text: &str| scratch.json(&["--kubelet-flags", &scratch.file("saved", text)]);
    for program in ["k3s \\\n  server \\\n  '--disable' traefik", "rke2 agent"] {
        let shown = shown(&format!("[Service]\nEnvironmentFile=-/etc/default/%N\nExecStart=/usr/local/bin/{program}"));
        assert_eq!(shown["hard"], json!({"imagefs.available": "5%", "nodefs.available": "5%"}));
        assert_eq!(shown["minimumReclaim"]["nodefs.available"], "10%");
    }
    for value in ["\n  - eviction-hard=memory.available<350Mi", " 'eviction-hard=memory.available<350Mi'"] {
        assert_eq!(shown(&format!("token: a\nkubelet-arg:{value}"))["hard"], json!({"memory.available": "350Mi"}));
    }
    assert!(
        scratch.error(&["--kubelet-flags", &scratch.file("saved", "kubelet-arg: [config=/k]")]).contains("configz")
    );
}

#[test]
fn only_a_whole_command_line_can_show_that_kubelet_never_evicts() {
    let scratch = Scratch::new();
    let with = |text: &str| ["--kubelet-flags".to_owned(), scratch.file("saved", text)];
    for whole in ["kubelet\0--v=2\0", "[Service]\nEnvironment=A=--v=2\nExecStart=/bin/kubelet $A --node-ip ${IP}"] {
        assert!(scratch.text(&with(whole).each_ref().map(String::as_str)).contains("never evicts"));
    }
    for (part, expected) in [
        ("KUBELET_KUBEADM_ARGS=\"--node-ip=192.0.2.7\"", "--kubelet-config"),
        ("--eviction-soft=memory.available<1Gi", "--kubelet-config"),
        ("[Service]\nEnvironment=KUBELET_EXTRA_ARGS=--v=2", "--kubelet-config"),
        ("#!/bin/sh\n/etc/eks/bootstrap.sh a --use-max-pods false\nsystemctl enable kubelet --now", "--kubelet-config"),
        ("[Service]\nEnvironmentFile=/etc/default/kubelet\nExecStart=/bin/kubelet --v=2 $MORE", "$MORE"),
        ("kubelet --eviction-hard=pid.available<1 ${MORE}", "${MORE}"),
        ("kubelet --v=2 {{ more }}", "{{"),
        ("kubelet --v=2 `cat more`", "`cat"),
        ("MORE=$(cat more)\n/bin/kubelet --v=2 $MORE", "--kubelet-config"),
        ("bootstrap.sh a --kubelet-extra-args \"${MORE}\"", "${MORE}"),
        ("if large; then\nA=--eviction-hard=pid.available<1\nfi\n/bin/kubelet $A", "may or may not"),
    ] {
        let error = scratch.error(&with(part).each_ref().map(String::as_str));
        assert!(error.contains(expected) && error.contains("cmdline"), "{part}: {error}");
    }
}

#[test]
fn a_unit_gives_only_the_flags_that_its_last_command_uses() {
    let scratch = Scratch::new();
    scratch.file("env", "B='--eviction-hard=pid.available<2'");
    let unit = "[Service]\nEnvironment=A=--eviction-hard=memory.available<1\nExecStart=/bin/kubelet $A\n\
                # a drop-in\n[Service]\nEnvironmentFile=-/env\nExecStart=\nExecStart=/bin/kubelet $B";
    assert_eq!(scratch.json(&["--kubelet-flags", &scratch.file("unit", unit)])["hard"], json!({"pid.available": "2"}));
}

#[test]
fn openshifts_kubelet_config_is_read_unless_there_are_several() {
    let scratch = Scratch::new();
    let pool = |mib| {
        format!("kind: KubeletConfig\nspec: {{kubeletConfig: {{evictionHard: {{memory.available: {mib}Mi}}}}}}\n---\n")
    };
    let shown = scratch.json(&["--kubelet-config", &scratch.file("one", pool(600))]);
    assert_eq!(shown["hard"], json!({"memory.available": "600Mi"}));
    assert!(scratch.error(&["--kubelet-config", &scratch.file("two", pool(600) + &pool(1))]).contains("several"));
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

//! `evictguard audit -f` on the files and directories that people have.

mod control_plane;
mod program;

use std::fs;
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use control_plane::objects::{pod_of, with, workload};
use control_plane::said;
use serde_json::{Value, json};

fn audit() -> Command {
    let mut command = Command::new(program::path());
    command.arg("audit");
    command
}

/// The exit code and all that is printed, for a path in a directory of these files.
fn judged(files: &[(&str, &str)], path: &str, arguments: &[&str]) -> (i32, String) {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = directory.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, text)).unwrap();
    }
    said(audit().current_dir(&directory).args(["-f", path]).args(arguments).output().unwrap())
}

#[track_caller]
fn expect(files: &[(&str, &str)], path: &str, code: i32, words: &[&str]) {
    let (got, text) = judged(files, path, &[]);
    assert!(got == code && words.iter().all(|word| text.contains(word)), "exit {got}: {text}");
}

fn cni(class: &str) -> Value {
    let spec = json!({"priorityClassName": class, "tolerations": [{"operator": "Exists"}]});
    workload("DaemonSet", "kube-system", "cilium", spec)
}

fn sound() -> String {
    cni("system-node-critical").to_string()
}

#[test]
fn a_kustomization_is_read_only_if_it_changes_nothing() {
    let sound = sound();
    let with_kustomization = |text| [("my cni/net.yaml", sound.as_str()), ("my cni/kustomization.yml", text)];
    let plain =
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: [./net.yaml]\npatches: []";
    for path in [".", "my cni/kustomization.yml"] {
        expect(&with_kustomization(plain), path, 0, &["daemonset/cilium"]);
        for change in
            ["namespace: a", "patches: [{patch: x}]", "resources: [../base]", "resources: ['https://a.example']"]
        {
            expect(&with_kustomization(change), path, 2, &["kubectl kustomize '", "my cni' | evictguard audit -f -"]);
        }
    }
    assert!(!judged(&with_kustomization("labels: [a]"), ".", &["--patch"]).1.contains("kubectl patch"));
}

#[test]
fn a_patch_is_never_judged_as_a_workload() {
    for missing in [
        json!({"spec": {"selector": null}}),
        json!({"spec": {"template": {"spec": {"containers": null}}}}),
        json!({"spec": {"template": {"spec": {"containers": [{"name": "cilium"}]}}}}),
    ] {
        expect(&[("patch.yaml", &with(cni(""), missing).to_string())], ".", 2, &["if it is a patch", "kustomize"]);
    }
}

#[test]
fn a_chart_is_named_and_fails_the_audit_only_if_it_may_hold_pods() {
    let (sound, exposed) = (sound(), cni("").to_string());
    let beside =
        |cni, template| [("net.yaml", cni), ("web/Chart.yaml", "name: web"), ("web/templates/a.yaml", template)];
    let words = ["daemonset/cilium", "helm template ./web | evictguard audit -f -"];
    expect(&beside(&sound, "name: {{ .Release.Name }}"), ".", 0, &words);
    expect(&beside(&sound, "containers: {{ .Values.all }}"), ".", 2, &words);
    expect(&beside(&exposed, "containers: {{ .Values.all }}"), ".", 1, &words);
    expect(&beside(&sound, "name: {{ .Release.Name }}"), "web", 2, &["helm template web"]);
    expect(&beside(&sound, "name: {{ .Release.Name }}"), "web/templates/a.yaml", 2, &["helm template"]);
}

#[test]
fn whatever_stands_for_pods_that_cannot_be_seen_keeps_the_audit_from_passing() {
    let flux =
        |kind, group, spec| json!({"apiVersion": format!("{group}.toolkit.fluxcd.io/v2"), "kind": kind, "spec": spec});
    for (other, advice) in [
        ("{% if a %}\nkind: Pod\n{% endif %}".into(), "render it"),
        (cni("${CLASS}").to_string(), "envsubst"),
        (cni("{{ .Values.class }}").to_string(), "placeholder"),
        (flux("HelmRelease", "helm", json!({})).to_string(), "audit the cluster"),
        (flux("Kustomization", "kustomize", json!({"patches": [{}]})).to_string(), "audit the cluster"),
    ] {
        expect(&[("a.yaml", &other), ("net.yaml", &sound())], ".", 2, &["daemonset/cilium", advice]);
    }
    expect(
        &[("a.yaml", &flux("Kustomization", "kustomize", json!({})).to_string()), ("net.yaml", &sound())],
        ".",
        0,
        &[],
    );
}

#[test]
fn a_file_in_a_template_language_is_named_if_it_may_hold_pods() {
    expect(&[("cni.yaml.j2", "containers: {{ all }}"), ("net.yaml", &sound())], ".", 2, &["cni.yaml.j2 is a template"]);
    expect(&[("motd.j2", "{{ words }}"), ("net.yaml", &sound())], ".", 0, &[]);
}

#[test]
fn a_job_is_no_add_on_whatever_its_labels() {
    let job = with(cni(""), json!({"apiVersion": "batch/v1", "kind": "Job"}));
    expect(&[("hook.yaml", &job.to_string())], ".", 0, &["errors: 0"]);
}

#[test]
fn an_error_never_quotes_a_huge_value_whole() {
    let huge = with(cni(""), json!({"spec": {"template": {"spec": {"hostNetwork": "x".repeat(1 << 20)}}}}));
    let (code, text) = judged(&[("a.json", &huge.to_string())], ".", &[]);
    assert!(code == 2 && text.len() < 3_000, "{} bytes", text.len());
}

#[test]
fn a_dump_of_30_000_pods_takes_little_memory_and_counts_those_that_come_before_their_workload() {
    let mut child = audit().args(["-f", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = BufWriter::new(child.stdin.take().unwrap());
    write!(
        input,
        r#"{{"apiVersion": "v1", "items": [{}"#,
        pod_of(&with(cni(""), json!({"metadata": {"uid": ""}})), "a")
    )
    .unwrap();
    let web = with(workload("StatefulSet", "shop", "NAME", json!({})), json!({"metadata": {"uid": ""}}));
    let web = pod_of(&web, "a").to_string();
    (0..30_000).for_each(|n| write!(input, ",\n{}", web.replace("NAME", &format!("web-{n}"))).unwrap());
    write!(input, r#",{}], "kind": "List"}}"#, sound()).and_then(|()| input.flush()).unwrap();
    let peak_kib = procfs::process::Process::new(child.id() as i32).unwrap().status().unwrap().vmhwm.unwrap();
    drop(input);
    let (code, text) = said(child.wait_with_output().unwrap());
    assert!(code == 1 && text.matches("daemonset/cilium").count() == 1 && text.contains("errors: 1"), "{text}");
    assert!(peak_kib < 100 << 10, "{peak_kib} KiB");
}

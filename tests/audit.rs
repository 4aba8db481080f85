//! `evictguard audit` on manifests.

mod control_plane;
mod program;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output, Stdio};

use control_plane::objects::{node, pod, pod_of, with, workload};
use serde_json::{Value, json};

const NETWORK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/audit/network.yaml");

fn run(arguments: &[&str], input: &str) -> Output {
    let mut command = Command::new(program::path());
    command.arg("audit").args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

fn report(arguments: &[&str], objects: &[Value]) -> Value {
    let input: &[&str] = if objects.is_empty() { &[] } else { &["-f", "-"] };
    let output = run(&[arguments, input, &["-o", "json"]].concat(), &stream(objects));
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

/// `NAME SEVERITY ID` for each finding.
fn findings(arguments: &[&str], objects: &[Value]) -> Vec<String> {
    let report = report(arguments, objects);
    let lines = report["workloads"].as_array().unwrap().iter().flat_map(|workload| {
        let findings = workload["findings"].as_array().unwrap().iter();
        findings.map(|finding| format!("{} {} {}", workload["name"], finding["severity"], finding["id"]))
    });
    lines.map(|line| line.replace('"', "")).collect()
}

/// A DaemonSet with nothing wrong, until `spec` is merged into it.
fn sound(name: &str, spec: Value) -> Value {
    let sound = json!({"priorityClassName": "system-node-critical", "tolerations": [{"operator": "Exists"}]});
    let mut set = workload("DaemonSet", "kube-system", name, with(sound, spec));
    for container in set["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap() {
        *container = with(json!({"image": name}), container.take());
    }
    set
}

fn annotated(workload: Value, key: &str, value: &str) -> Value {
    with(workload, json!({"spec": {"template": {"metadata": {"annotations": {key: value}}}}}))
}

fn tainted(name: &str, key: &str) -> Value {
    with(node(name), json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}))
}

#[test]
fn a_cpu_request_counts_wherever_it_comes_from_unless_it_is_zero() {
    let with_cpu = |name, resources: Value| {
        sound(name, json!({"containers": [{"name": "main", "image": "app", "resources": resources}]}))
    };
    let objects = [
        with_cpu("cilium", json!({"requests": {"cpu": "0"}, "limits": {"cpu": "1"}})),
        with_cpu("kube-proxy", json!({})),
        with_cpu("calico-node", json!({"limits": {"cpu": "1m"}})),
        with(
            with_cpu("kube-router", json!({})),
            json!({"spec": {"template": {"spec": {"resources": {"requests": {"cpu": 1}}}}}}),
        ),
    ];
    assert_eq!(findings(&[], &objects), ["cilium warning no-cpu-request", "kube-proxy info no-cpu-request"]);
}

#[test]
fn a_rendered_chart_is_judged_and_its_monitoring_agent_left_out() {
    let expected = [
        "fabric error no-critical-priority",
        "fabric warning tight-memory-limit",
        "fabric warning missing-toleration",
        "dns error no-critical-priority",
    ];
    assert_eq!(findings(&["-f", NETWORK], &[]), expected);
    let workloads = &report(&["-f", NETWORK], &[])["workloads"];
    assert_eq!([0, 1, 2].map(|index| workloads[index]["protected"].clone()), [true, true, false]);
    assert!(workloads[0]["findings"][0]["why"].as_str().unwrap().contains("critical-pod annotation"));
    assert_eq!(findings(&["-f", NETWORK, "-n", "kube-system"], &[]), expected[3..]);
    assert_eq!(findings(&["-f", NETWORK, "-l", "app in (fabric)"], &[]), expected[..3]);
}

#[test]
fn the_exit_code_follows_the_worst_finding() {
    let code = |arguments: &[&str], spec| run(arguments, &stream(&[sound("cilium", spec)])).status.code().unwrap();
    assert_eq!(code(&["-f", "-", "--fail-on", "info"], json!({})), 0);
    assert_eq!(code(&["-f", "-"], json!({"tolerations": []})), 0);
    assert_eq!(code(&["-f", "-", "--fail-on", "warning"], json!({"tolerations": []})), 1);
    assert_eq!(code(&["-f", "-"], json!({"priorityClassName": "high"})), 1);
}

#[test]
fn only_the_class_of_a_template_counts() {
    let judged = |spec| findings(&[], &[sound("cilium", spec)]);
    let number_alone = json!({"priorityClassName": null, "priority": 2_000_001_000});
    assert_eq!(judged(number_alone), ["cilium error no-critical-priority"]);
    assert_eq!(judged(json!({"priority": 0})), ["cilium error priority-mismatch"]);
    assert_eq!(judged(json!({"priority": 2_000_001_000})), [""; 0]);
}

#[test]
fn cluster_critical_is_open_to_the_kernel_unless_guaranteed() {
    let exposed = |requests: Value, init: Value| {
        let main = json!({"resources": {"limits": {"cpu": "500m", "memory": "1Gi"}, "requests": requests}});
        let spec =
            json!({"priorityClassName": "system-cluster-critical", "containers": [main], "initContainers": init});
        findings(&[], &[sound("kube-dns", spec)]) == ["kube-dns warning oom-exposed"]
    };
    assert!(!exposed(json!({}), json!([])));
    assert!(!exposed(json!({"cpu": 0.5, "memory": "1024Mi"}), json!([])));
    assert!(exposed(json!({"cpu": "100m"}), json!([])));
    assert!(exposed(json!({}), json!([{"name": "no-limits"}])));
}

#[test]
fn a_small_helper_is_not_a_tight_limit() {
    let limited = |memory: &str| json!({"resources": {"limits": {"memory": memory}}});
    let tight = |containers: Value| {
        findings(&[], &[sound("cilium", json!({"containers": containers}))])
            .contains(&"cilium warning tight-memory-limit".into())
    };
    assert!(tight(json!([limited("200Mi")])));
    assert!(!tight(json!([{}, limited("20Mi")])));
    assert!(!tight(json!([limited("20Mi"), limited("1Gi")])));
}

#[test]
fn real_taints_count_after_the_controllers_tolerations() {
    let severity = |spec: Value, node: Value| {
        let cni = sound("cilium", with(json!({"tolerations": []}), spec));
        report(&[], &[cni, node])["workloads"][0]["findings"][0]["severity"].clone()
    };
    let no_network = tainted("a", "node.kubernetes.io/network-unavailable");
    assert_eq!(severity(json!({}), no_network.clone()), "error");
    assert_eq!(severity(json!({"hostNetwork": true}), no_network), "warning");
    assert_eq!(severity(json!({}), tainted("a", "node.kubernetes.io/disk-pressure")), "warning");
    assert_eq!(severity(json!({}), tainted("a", "virtual-kubelet.io/provider")), "warning");
    assert_eq!(severity(json!({"nodeSelector": {"pool": "b"}}), tainted("a", "gpu")), "warning");
    let windows = json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}});
    assert_eq!(severity(json!({}), with(tainted("a", "os"), windows)), "warning");
}

#[test]
fn the_autoscaler_is_raised_only_where_it_would_evict() {
    let cni = sound("cilium", json!({}));
    let beside = |flags: Value| {
        let spec = json!({"containers": [{"image": "example.com/cluster-autoscaler:v1", "command": flags}]});
        findings(&[], &[cni.clone(), workload("Deployment", "kube-system", "scaler", spec)])
    };
    assert_eq!(beside(json!([])), ["cilium warning autoscaler-eviction"]);
    assert_eq!(beside(json!(["--drain-priority-config", "0:60"])), ["cilium info autoscaler-eviction"]);
    assert_eq!(beside(json!(["sh", "-c", "run --daemonset-eviction-for-occupied-nodes=false"])), [""; 0]);
    let unseen = report(&["--autoscaler"], std::slice::from_ref(&cni));
    assert!(unseen["workloads"][0]["findings"][0]["why"].as_str().unwrap().contains("unknown"));
    let opted_out = annotated(cni, "cluster-autoscaler.kubernetes.io/enable-ds-eviction", "false");
    assert_eq!(findings(&["--autoscaler"], &[opted_out]), [""; 0]);
}

#[test]
fn running_pods_overrule_their_template() {
    let cni = sound("cilium", json!({}));
    let old = with(pod_of(&cni, "a"), json!({"spec": {"priority": 0, "priorityClassName": null}}));
    let status =
        json!({"containerStatuses": [{"name": "cilium", "lastState": {"terminated": {"reason": "OOMKilled"}}}]});
    let killed = with(pod_of(&cni, "b"), json!({"status": status}));
    let limits = json!({"containers": [{"name": "cilium", "resources": {"limits": {"memory": "1Gi"}}}]});
    let limited = with(killed.clone(), json!({"spec": limits}));
    assert_eq!(findings(&[], &[old, cni.clone()]), ["cilium error no-critical-priority"]);
    assert_eq!(findings(&[], &[killed, cni.clone()]), ["cilium warning oom-killed"]);
    assert_eq!(findings(&[], &[limited, cni]), ["cilium error memory-limit-hit"]);
}

#[test]
fn static_pods_are_one_workload_whose_fix_is_a_manifest_edit() {
    let mirror = |node: &str| {
        let metadata =
            json!({"labels": {"component": "kube-proxy"}, "annotations": {"kubernetes.io/config.mirror": "0"}});
        with(pod("kube-system", &format!("kube-proxy-{node}"), node), json!({"metadata": metadata}))
    };
    let pods = [mirror("a"), mirror("b")];
    assert_eq!(findings(&[], &pods), ["kube-proxy warning no-critical-priority", "kube-proxy info no-cpu-request"]);
    assert!(report(&[], &pods)["workloads"][0]["findings"][0]["fix"].as_str().unwrap().contains("its manifest"));
    assert_eq!(report(&["--patch"], &pods), json!({"patches": []}));
}

#[test]
fn a_tenant_gains_no_protection_patch_or_waiver() {
    let forged = [workload("DaemonSet", "shop", "calico-node", json!({}))];
    assert!(findings(&[], &forged).contains(&"calico-node warning unverified-addon".into()));
    assert_eq!(report(&[], &forged)["workloads"][0]["protected"], false);
    assert_eq!(report(&["--patch"], &forged), json!({"patches": []}));

    let critical =
        |namespace| workload("Deployment", namespace, "web", json!({"priorityClassName": "system-node-critical"}));
    let hiding = annotated(critical("shop"), "evictguard/waive", "tenant-system-class");
    assert_eq!(findings(&[], &[hiding]), ["web warning tenant-system-class"]);
    assert_eq!(findings(&[], &[critical("kube-system"), critical("calico-system")]), [""; 0]);

    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "protect: {trustedNamespaces: [shop]}").unwrap();
    assert_eq!(findings(&["--config", config.path().to_str().unwrap()], &[critical("shop")]), [""; 0]);
}

#[test]
fn a_chart_rendered_without_its_namespace_is_still_recognised() {
    let dns = |namespace| [workload("Deployment", namespace, "coredns", json!({}))];
    assert_eq!(findings(&[], &dns("")), ["coredns error no-critical-priority"]);
    assert_eq!(
        findings(&[], &dns("default")),
        ["coredns error no-critical-priority", "coredns warning unverified-addon"]
    );
    assert_eq!(report(&["--patch", "-n", "kube-system"], &dns(""))["patches"][0]["namespace"], "kube-system");
}

#[test]
fn a_waived_finding_is_kept_apart_and_not_patched() {
    let cni = [sound("cilium", json!({"tolerations": []}))];
    for waiver in
        ["missing-toleration", "missing-toleration:cilium", "oom-exposed,missing-toleration:kube-system/cilium"]
    {
        assert_eq!(report(&["--waive", waiver], &cni)["workloads"][0]["waived"][0]["id"], "missing-toleration");
        assert_eq!(report(&["--waive", waiver, "--patch"], &cni), json!({"patches": []}));
    }
    assert_eq!(findings(&["--waive", "missing-toleration:other/cilium"], &cni).len(), 1);
    let report = report(&[], &[annotated(cni[0].clone(), "evictguard/waive", "typo, missing-toleration")]);
    assert_eq!(report["workloads"][0]["findings"], json!([]));
    assert!(report["notes"][0].as_str().unwrap().contains("\"typo\" is no finding"));
}

#[test]
fn directories_are_read_in_depth_and_typed_lists_unpacked() {
    let directory = tempfile::tempdir().unwrap();
    let item = with(sound("cilium", json!({"priorityClassName": null})), json!({"kind": null}));
    std::fs::create_dir(directory.path().join("cni")).unwrap();
    let list =
        json!({"kind": "DaemonSetList", "items": [item, {"kind": "Unknown", "spec": {"template": 7}}]}).to_string();
    for (name, text) in [("cni/list.json", &*list), ("values.yaml", "a: 1"), ("notes.txt", "{"), (".x.yaml", "{")] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    std::os::unix::fs::symlink(".", directory.path().join("loop")).unwrap();
    assert_eq!(findings(&["-f", directory.path().to_str().unwrap()], &[]), ["cilium error no-critical-priority"]);
}

#[test]
fn bad_input_gets_one_line_and_exit_2() {
    let wrong_type = stream(&[sound("cilium", json!({"hostNetwork": "yes please"}))]);
    for (path, input, message) in [
        ("-", "", "standard input holds no Kubernetes object"),
        ("-", "kind: Pod\na: b: c\n", "standard input:2"),
        ("-", &*wrong_type, "cannot read DaemonSet \"cilium\": invalid type"),
        ("-", "{kind: Daemonset, spec: {template: {spec: {}}}}", "no such kind"),
        ("-", "{kind: DaemonSet}", "no metadata.name"),
        ("absent.yaml", "", "cannot read absent.yaml"),
    ] {
        let output = run(&["-f", path], input);
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && error.contains(message) && error.lines().count() == 1, "{error}");
    }
}

#[test]
fn names_and_values_stay_text_in_a_script() {
    const ODD: &str = "a'\"$(echo b)`echo c`\\\n\u{1b}";
    let misnamed = with(sound("cilium", json!({"priorityClassName": ODD})), json!({"metadata": {"name": ODD}}));
    let input = stream(&[misnamed, sound("netd", json!({"tolerations": [{"key": ODD}]}))]);
    assert!(!run(&["-f", "-"], &input).stdout.contains(&0x1b));

    let directory = tempfile::tempdir().unwrap();
    let kubectl = directory.path().join("kubectl");
    std::fs::write(&kubectl, "#!/bin/sh\nprintf '%s\\n' \"$@\"\n").unwrap();
    std::fs::set_permissions(&kubectl, std::fs::Permissions::from_mode(0o755)).unwrap();
    let script = String::from_utf8(run(&["-f", "-", "--patch", "--context", "it's $x"], &input).stdout).unwrap();
    let output = Command::new("/bin/sh").args(["-c", &script]).env("PATH", directory.path()).output().unwrap();
    let words: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().collect();
    let (patch, command) = words.split_last().unwrap();
    assert_eq!(command, ["patch", "daemonset/netd", "-n", "kube-system", "--context=it's $x", "--type", "merge", "-p"]);
    assert_eq!(serde_json::from_str::<Value>(patch).unwrap()["spec"]["template"]["spec"]["tolerations"][0]["key"], ODD);
}

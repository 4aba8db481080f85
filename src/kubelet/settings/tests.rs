use proptest::prelude::*;

use super::*;
use crate::kubelet::{Document, Flags, words};

const DEFAULTS: &str =
    "memory.available<100Mi nodefs.available<10% nodefs.inodesFree<5% imagefs.available<15% imagefs.inodesFree<5%";

fn document(name: &str, body: &str) -> Document {
    Document::parse(&format!("kind: KubeletConfiguration\n{body}"), name).unwrap()
}

fn merge(config: Option<&str>, drop_ins: &[&str], flags: &str) -> Result<Settings> {
    Settings::merge(&Inputs {
        config: config.map(|body| document("main", body)),
        drop_ins: (!drop_ins.is_empty()).then(|| drop_ins.iter().map(|body| document("drop-in", body)).collect()),
        flags: Flags::new(words(flags).unwrap(), "the flags"),
    })
}

fn hard_of(settings: &Settings) -> String {
    settings.hard.iter().map(|(signal, it)| format!("{signal}<{}", it.written)).collect::<Vec<_>>().join(" ")
}

fn hard(config: Option<&str>, drop_ins: &[&str], flags: &str) -> String {
    hard_of(&merge(config, drop_ins, flags).unwrap())
}

fn hard_in_file(text: &str) -> Result<String> {
    let config = Document::parse(text, "f")?;
    let flags = config.kubeadm_flags.clone();
    Ok(hard_of(&Settings::merge(&Inputs { config: Some(config), drop_ins: None, flags })?))
}

fn signals(settings: &Settings) -> Vec<(Signal, LineKind)> {
    settings.lines().iter().map(|line| (line.signal, line.kind)).collect()
}

#[test]
fn defaults_come_only_with_a_config_file_that_sets_no_threshold() {
    assert_eq!(hard(Some(""), &[], ""), DEFAULTS);
    assert_eq!(hard(Some("evictionHard:"), &[], ""), DEFAULTS);
    assert_eq!(hard(Some("evictionHard: {}"), &[], ""), "");
    assert_eq!(hard(Some("evictionHard: {pid.available: 2000}"), &[], ""), "pid.available<2000");
    assert_eq!(hard(None, &[], "--v=2"), "");
    assert_eq!(hard(None, &["evictionHard: {nodefs.available: 5%}"], ""), "nodefs.available<5%");
}

#[test]
fn defaults_are_merged_on_request_but_only_from_the_main_file() {
    let merging = "mergeDefaultEvictionSettings: true\nevictionHard: {memory.available: 1Gi}";
    assert_eq!(hard(Some(merging), &[], ""), DEFAULTS.replace("100Mi", "1Gi"));
    assert_eq!(hard(Some("evictionHard: {}"), &[merging], ""), "memory.available<1Gi");
    assert_eq!(hard(Some(merging), &[], "--eviction-hard=pid.available<9"), "pid.available<9");
}

#[test]
fn drop_ins_merge_by_key_and_null_deletes() {
    let drop_ins =
        ["evictionHard: {memory.available: 1Gi}", "evictionHard: {memory.available: 2Gi, imagefs.inodesFree: null}"];
    let settings = merge(Some(""), &drop_ins, "").unwrap();
    assert_eq!(hard_of(&settings), DEFAULTS.replace("100Mi", "2Gi").replace(" imagefs.inodesFree<5%", ""));
    let sources = [Signal::Memory, Signal::NodefsBytes].map(|signal| settings.hard[&signal].source.as_str());
    assert_eq!(sources, ["drop-in", "kubelet's default"]);
    assert_eq!(hard(Some(""), &["evictionHard: null"], ""), "");
}

#[test]
fn a_flag_replaces_the_whole_map_and_adds_to_itself() {
    let flags = "--eviction-hard 'memory.available < 1Gi, pid.available<5%,' --eviction-hard=pid.available<9";
    assert_eq!(hard(Some(""), &[], flags), "memory.available<1Gi pid.available<9");
    assert_eq!(hard(Some(""), &[], "--eviction-hard="), "");
}

#[test]
fn only_the_exact_texts_turn_a_signal_off() {
    let flags = "--eviction-hard=memory.available<0%,nodefs.available<100%,imagefs.available<100.0%";
    assert_eq!(hard(None, &[], flags), "imagefs.available<100.0%");
}

#[test]
fn the_hard_memory_line_is_copied_for_the_pods_cgroup_with_its_reclaim() {
    let config = "evictionHard: {memory.available: 5%}\nevictionMinimumReclaim: {memory.available: 1Gi}\n\
                  evictionSoft: {memory.available: 2Gi}\nevictionSoftGracePeriod: {memory.available: 1m30s}";
    let line = |signal, kind, level, grace_ms, source: &str| Line {
        signal,
        kind,
        level,
        grace_ms,
        minimum_reclaim: Some(Amount::Absolute(1 << 30)),
        source: source.into(),
    };
    let expected = [
        line(Signal::Memory, LineKind::Hard, Amount::Share(0.05), 0, "main"),
        line(Signal::AllocatableMemory, LineKind::Hard, Amount::Share(0.05), 0, "main, copied from memory.available"),
        line(Signal::Memory, LineKind::Soft, Amount::Absolute(2 << 30), 90_000, "main"),
    ];
    assert_eq!(merge(Some(config), &[], "").unwrap().lines(), expected);
}

#[test]
fn the_copy_needs_pods_to_be_enforced() {
    let copied = |config, drop_ins, flags| {
        signals(&merge(Some(config), drop_ins, flags).unwrap()).contains(&(Signal::AllocatableMemory, LineKind::Hard))
    };
    assert!(!copied("enforceNodeAllocatable: [none]", &[], ""));
    assert!(!copied("enforceNodeAllocatable: []", &[], ""));
    assert!(!copied("", &["enforceNodeAllocatable: []"], ""));
    assert!(!copied("", &[], "--enforce-node-allocatable="));
    assert!(!copied("", &[], "--experimental-allocatable-ignore-eviction"));
    assert!(copied("enforceNodeAllocatable: []", &["maxPods: 9"], ""));
    assert!(copied("", &[], "--enforce-node-allocatable=pods --enforce-node-allocatable=kube-reserved"));
}

#[test]
fn a_soft_threshold_without_grace_time_is_hard() {
    let settings =
        merge(None, &[], "--eviction-soft=memory.available<1Gi --eviction-soft-grace-period=memory.available=0");
    assert_eq!(
        signals(&settings.unwrap()),
        [(Signal::Memory, LineKind::Hard), (Signal::AllocatableMemory, LineKind::Hard)]
    );
}

#[test]
fn containerfs_thresholds_and_misspelt_keys_are_noted_and_have_no_effect() {
    let settings = merge(Some("evictionHard: {containerfs.available: 5%}\neviction-soft: {a: b}"), &[], "").unwrap();
    assert_eq!(signals(&settings), []);
    assert!(settings.notes[0].contains("the key is evictionSoft") && settings.notes[1].contains("containerfs"));
}

#[test]
fn a_threshold_that_lost_its_indent_is_noted() {
    let settings = merge(Some("evictionHard:\n\u{a0}\u{a0}memory.available: 1Gi"), &[], "").unwrap();
    assert_eq!(hard_of(&settings), DEFAULTS);
    assert!(settings.notes[0].starts_with("kubelet ignores memory.available in main"));
}

#[test]
fn a_zero_period_is_the_default_in_a_file_and_zero_in_a_flag() {
    let periods = |flags| {
        let settings = merge(Some("evictionPressureTransitionPeriod: 0s\nimageMinimumGCAge: 0s"), &[], flags).unwrap();
        [settings.pressure_transition_ms, settings.image_minimum_gc_age_ms]
    };
    assert_eq!(periods(""), [300_000, 120_000]);
    assert_eq!(periods("--eviction-pressure-transition-period=0s --minimum-image-ttl-duration=1.5h"), [0, 5_400_000]);
}

#[test]
fn the_other_settings_come_from_file_and_flags() {
    let config = "podLogsDir: /logs\ncgroupRoot: /kubelet\ncontainerRuntimeEndpoint: unix:///a\nkubeReserved: {pid: 9}\n\
                  systemReserved: {memory: 1Gi}\nfeatureGates: {HugepageAwareEviction: false}";
    let flags = "--root-dir /data --kubeconfig /k --hostname-override=N --container-runtime-endpoint=unix:///b \
                 --kube-reserved=memory=2Gi --feature-gates=Other=true --eviction-max-pod-grace-period -1";
    let settings = merge(Some(config), &[], flags).unwrap();
    let expected = Settings {
        hard: settings.hard.clone(),
        max_pod_grace_s: -1,
        kube_reserved: [("memory".into(), "2Gi".into())].into(),
        system_reserved: [("memory".into(), "1Gi".into())].into(),
        hugepage_aware_eviction: Some(false),
        root_dir: "/data".into(),
        pod_logs_dir: "/logs".into(),
        cgroup_root: "/kubelet".into(),
        runtime_endpoint: Some("unix:///b".into()),
        hostname_override: Some("N".into()),
        kubeconfig: Some("/k".into()),
        ..Settings::default()
    };
    assert_eq!(settings, expected);
}

#[test]
fn what_kubelet_would_refuse_is_refused_with_its_place() {
    let cases = [
        ("evictionHard: {memory.availble: 1Gi}", "", "main: evictionHard: \"memory.availble\" is not one of"),
        ("evictionHard: {realMemory.available: 1Gi}", "", "is not one of kubelet's signals"),
        ("evictionHard: {memory.available: 1GB}", "", "main: evictionHard: memory.available: \"1GB\" is not an amount"),
        ("evictionHard: {memory.available: 0}", "", "write 0% to turn it off"),
        ("evictionHard: {memory.available: 101%}", "", "not between 0% and 100%"),
        ("evictionHard: {memory.available: }", "", "memory.available needs a single value"),
        ("evictionHard: memory.available<1Gi", "", "evictionHard must be a map"),
        ("evictionSoft: {pid.available: 5%}", "", "pid.available has no grace period"),
        ("evictionSoftGracePeriod: {pid.available: 90}", "", "\"90\" is not a period"),
        ("evictionSoftGracePeriod: {pid.available: -1s}", "", "\"-1s\" is not a period"),
        ("evictionMinimumReclaim: {pid.available: 0%}", "", "minimum reclaim of 0%"),
        (
            "",
            "--eviction-hard=memory.available=1Gi",
            "--eviction-hard in the flags: \"memory.available=1Gi\" lacks a <",
        ),
    ];
    for (config, flags, expected) in cases {
        let error = format!("{:#}", merge(Some(config), &[], flags).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_configz_reply_gets_no_defaults() {
    assert_eq!(hard_in_file(r#"{"kubeletconfig": {"kind": "KubeletConfiguration"}}"#).unwrap(), "");
    assert_eq!(hard_in_file(r#"{"enableServer": true, "cgroupRoot": "/"}"#).unwrap(), "");
}

#[test]
fn kubeadms_files_are_read_with_their_extra_flags() {
    let config_map =
        "kind: ConfigMap\ndata:\n  kubelet: |\n    kind: KubeletConfiguration\n    evictionHard: {pid.available: 1%}";
    assert_eq!(hard_in_file(config_map).unwrap(), "pid.available<1%");
    for args in ["{eviction-hard: pid.available<9}", "[{name: eviction-hard, value: pid.available<9}]"] {
        let text = format!(
            "kind: JoinConfiguration\nnodeRegistration: {{kubeletExtraArgs: {args}}}\n---\nkind: KubeletConfiguration"
        );
        assert_eq!(hard_in_file(&text).unwrap(), "pid.available<9");
    }
}

#[test]
fn the_wrong_file_is_named_for_what_it_is() {
    let cases = [
        ("kind: Config\nusers: [{user: {token: secret}}]", "f is a kubeconfig"),
        ("# nothing", "f is empty"),
        ("kind: KubeProxyConfiguration\nfeatureGates: {}", "holds KubeProxyConfiguration but no KubeletConfiguration"),
        ("kubelet-arg: [a=b]", "k3s or RKE2"),
        ("kubelet --v=2", "--kubelet-flags"),
        ("[1, 2]", "holds no KubeletConfiguration"),
    ];
    for (text, expected) in cases {
        let error = hard_in_file(text).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("secret"), "{error}");
    }
}

proptest! {
    #[test]
    fn any_flags_give_an_error_or_lines_that_can_be_saved(
        text in r#"(--eviction-(hard|soft|soft-grace-period)[= ](memory|pid)\.available[<=][-0-9.e]{1,4}(%|Mi|s|) |[ "'\\\n\x00=,é]|A=){0,6}"#,
    ) {
        let flags = Flags::new(words(&text).unwrap_or_default(), "");
        if let Ok(settings) = Settings::merge(&Inputs { flags, ..Inputs::default() }) {
            let saved = serde_json::to_string(&settings.lines()).unwrap();
            prop_assert_eq!(serde_json::from_str::<Vec<Line>>(&saved).unwrap(), settings.lines());
        }
    }
}

#[test]
fn memory_is_reserved_for_the_host_by_both_settings_together() {
    let reserved = |config| merge(Some(config), &[], "").unwrap().reserved_memory_bytes();
    assert_eq!(reserved("kubeReserved: {memory: 1Gi}\nsystemReserved: {memory: 512Mi}"), 1_536 << 20);
    assert_eq!(reserved("kubeReserved: {cpu: '1'}"), 0);
}

//! The config file, and the commands that need no node: `config`, `completions` and `man`.

mod program;

use std::process::Command;

use evictguard::config::{self, Config};
use evictguard::model::{Amount, Mode, Rung};
use jiff::SignedDuration;
use serde_json::{Value, json};

const EVERY_KEY: &str = r#"
mode: enforce
listen: "[::1]:9000"
node: node-1.internal
kubeconfig: /etc/kubernetes/kubelet.conf
apiServer: https://192.0.2.1:6443
floors: {memory: 256Mi, disk: 2.5%, inodes: 0, pids: 500}
timing: {lead: 0, maxMarginPercent: 2.5, maxGrace: 1m30s, steerFor: 1500ms}
maxVictims: 2
disabledRungs: [signal, trim]
protect:
  selectors:
    - namespace: storage
      labels: {app: csi, critical: "true", version: "1.10"}
    - namespace: monitoring
  priorityClasses: [infra]
  trustedNamespaces: [net]
kubelet: {flags: ["--eviction-hard=memory.available<1Gi,nodefs.available<5%"], runtimeRoot: /data/containerd}
recorder: {directory: /data/recordings, maxSizeMib: 0}
"#;

fn parse(text: &str) -> Config {
    config::parse(text, "f").unwrap()
}

fn error(text: &str) -> String {
    format!("{:#}", config::parse(text, "f").expect_err(text))
}

/// The exit code, standard output and standard error. `FILE` among the arguments stands for a file with `contents`.
fn evictguard(arguments: &[&str], contents: impl AsRef<[u8]>) -> (i32, String, String) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("FILE"), contents).unwrap();
    let output = Command::new(program::path()).args(arguments).current_dir(&directory).output();
    let output = output.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn every_key_is_read() {
    let config = parse(EVERY_KEY);
    assert_eq!(config.mode, Mode::Enforce);
    assert_eq!(config.floors.memory, Some(Amount::Absolute(256 << 20)));
    assert_eq!(config.floors.disk, Some(Amount::Share(0.025)));
    assert_eq!(config.floors.inodes, Some(Amount::Absolute(0)));
    assert_eq!((config.timing.lead, config.timing.max_grace), (SignedDuration::ZERO, SignedDuration::from_secs(90)));
    assert_eq!(config.disabled_rungs, [Rung::Trim, Rung::Signal].into());
    assert_eq!(config.protect.selectors[0].labels["version"], "1.10");
}

#[test]
fn what_is_left_empty_takes_its_default() {
    for text in ["", "# none\n", "---\n", "{}", "null", "mode:\nfloors:\n  # memory: 1Gi\ntiming:\n  lead: ~\n"] {
        assert_eq!(parse(text), Config::default(), "{text:?}");
    }
}

#[test]
fn a_config_survives_json_and_being_shown() {
    for text in ["", EVERY_KEY] {
        let config = parse(text);
        assert_eq!(serde_json::from_str::<Config>(&serde_json::to_string(&config).unwrap()).unwrap(), config);
        for format in ["text", "json"] {
            assert_eq!(parse(&evictguard(&["config", "show", "FILE", "-o", format], text).1), config);
        }
    }
}

#[test]
fn the_shipped_file_and_the_manual_show_every_key_with_its_default() {
    let shipped = include_str!("../systemd/config.yaml");
    assert_eq!(parse(shipped), Config::default());
    let uncommented: String =
        shipped.split_inclusive('\n').map(|line| line.strip_prefix('#').unwrap_or(line)).collect();
    assert_eq!(parse(&uncommented), Config::default());

    fn keys(value: &Value, prefix: &str) -> Vec<String> {
        let keys_of = |(key, value): (&String, &Value)| match value {
            Value::Object(_) => keys(value, &format!("{key}.")),
            _ => vec![format!("{prefix}{key}")],
        };
        let mut keys: Vec<_> = value.as_object().unwrap().iter().flat_map(keys_of).collect();
        keys.sort();
        keys
    }
    let all = keys(&json!(Config::default()), "");
    assert_eq!(keys(&config::yaml::documents(&uncommented, "f").unwrap()[0], ""), all);
    for key in all {
        assert!(include_str!("../docs/configuration.md").contains(&format!("| `{key}` |")), "{key}");
    }
}

#[test]
fn a_wrong_key_gets_its_line_and_the_likely_one() {
    for (text, expected) in [
        ("mdoe: evict", "f:1: unknown key `mdoe`; did you mean `mode`?"),
        (
            "# c\n\ntiming:\n  lead: 1s\n  max_grace:",
            "f:5: unknown key `timing.max_grace`; did you mean `timing.maxGrace`?",
        ),
        ("floors:\nmemory: 1Gi", "f:2: unknown key `memory`; did you mean `memory`, indented under `floors:`?"),
        ("timing.lead: 1s", "f:1: unknown key `timing.lead`; did you mean `lead`, indented under `timing:`?"),
        ("floors:\n  mode: evict", "f:2: unknown key `floors.mode`; did you mean `mode`, not indented?"),
        ("floors: {cpu: 1}", "f:1: unknown key `floors.cpu`; the keys here are memory, disk, inodes, pids"),
        ("mode: evict\nnode: a\nmode: report", "f:3: `mode` is set twice; keep one"),
    ] {
        assert_eq!(error(text), expected);
    }
}

#[test]
fn a_wrong_value_gets_its_line_and_what_to_write() {
    for (key, values, remedy) in [
        ("mode", "enforcing true [evict] {evict:}", "report, evict or enforce"),
        ("listen", "9857 localhost:9857", "an IP address and a port"),
        ("apiServer", "192.0.2.1:6443 ''", "a URL"),
        ("maxVictims", "0 -1 1.5 1e30", "at least 1"),
        ("maxVictims", "'2'", "remove the quotes"),
        ("floors.memory", "256 500m 256MB -1Gi 51% 0.05 65Ti 99999999999999999999Ei", "with its unit"),
        ("floors.disk", "10 100%", "with its unit"),
        ("floors.pids", "0.05 5 many 5G 1e30", "a count"),
        ("timing.lead", "-1s 12 2h", "a duration"),
        ("timing.maxGrace", "0 999ms", "from 1s"),
        ("timing.steerFor", "-3m 1d", "a duration"),
        ("timing.maxMarginPercent", "-1 25.1 .nan 4%", "from 0 to 25"),
        ("disabledRungs", "signal [kill] [null]", "override or signal"),
        ("protect.trustedNamespaces", "['*'] ['a,b']", "exact name"),
        ("protect.selectors", "[[storage]] [{}]", "namespace: NAME"),
        ("recorder.maxSizeMib", "32Mi 18446744073709551615", "a whole number"),
    ] {
        for value in values.split(' ') {
            let text = format!("# one\n{}: {value}\n", key.replace('.', ":\n  "));
            let (error, line) = (error(&text), text.lines().count());
            assert!(error.starts_with(&format!("f:{line}: `{key}` ")) && error.contains(remedy), "{text}{error}");
        }
    }
}

#[test]
fn a_wrong_selector_gets_its_own_line() {
    let good = "protect:\n  selectors:\n    - namespace: a\n      labels:\n    - namespace: b\n";
    assert_eq!(parse(good).protect.selectors.len(), 2);
    for (wrong, cause) in [
        ("labels: {app: x}", "missing field `namespace`"),
        ("{namespace: c, matchLabels: {app: x}}", "unknown field `matchLabels`"),
        ("{namespace: c, labels: {v: 1.10}}", "expected a string"),
        ("{namespace: c, labels: {app: csi-*}}", "exact labels"),
    ] {
        let error = error(&format!("{good}    - {wrong}\n"));
        assert!(error.starts_with("f:6: `protect.selectors` cannot hold") && error.contains(cause), "{error}");
    }
}

#[test]
fn what_is_not_one_mapping_is_refused() {
    assert!(error("mode:evict").starts_with("f:1: the file must hold `key: value` lines"));
    assert!(error("mode: evict\nfloors: 1Gi").starts_with("f:2: `floors` must hold"));
    assert!(error("mode: evict\n---\nmaxVictims: 1").contains("2 YAML documents"));
}

#[test]
fn check_exits_2_on_a_wrong_missing_or_oversized_file() {
    let (code, printed, _) = evictguard(&["config", "check", "--config", "FILE", "-o", "json"], "mode: evict\r\n");
    assert_eq!((code, printed.parse().ok()), (0, Some(json!({"valid": true, "file": "FILE", "mode": "evict"}))));
    for (file, contents, expected) in [
        ("FILE", "\n\"\\e[2J\": 1".into(), "FILE:2: unknown key `\\u{1b}[2J`"),
        ("FILE", "#".repeat(1 << 20), "FILE is larger than the limit of 256KiB"),
        ("absent", String::new(), "cannot read absent"),
    ] {
        let (code, printed, complaint) = evictguard(&["config", "check", file], contents);
        assert!(code == 2 && printed.is_empty() && complaint.contains(expected), "{complaint}");
    }
}

#[test]
fn the_manual_page_and_completions_reach_nested_subcommands() {
    assert!(evictguard(&["man"], "").1.contains(".SS \"evictguard config check\""));
    for shell in ["bash", "zsh", "fish"] {
        let (code, script, _) = evictguard(&["completions", shell], "");
        assert!(code == 0 && script.contains("thresholds") && script.contains("show"), "{shell}");
    }
}

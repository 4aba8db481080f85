use super::*;
use crate::kubelet::Threshold;

const NEED: Overhead = Overhead { kube_bytes: 400 * MIB, system_bytes: 120 * MIB, kernel_bytes: 150 * MIB, tasks: 300 };

fn advice(kubelet: &Settings, capacity_mib: i64, watched_s: i64) -> anyhow::Result<Advice> {
    let floors = Floors { memory: Some("100Mi".parse().unwrap()), ..Floors::default() };
    advise(&Facts {
        kubelet,
        floors: &floors,
        capacity_bytes: capacity_mib * MIB,
        need: NEED,
        unrequested_bytes: Some(80 * MIB),
        watched_s,
    })
}

fn values(kubelet: &Settings) -> Vec<String> {
    let sections = advice(kubelet, 8_000, 0).unwrap().settings.into_values();
    sections.flatten().map(|(key, setting)| format!("{key}={}", setting.value)).collect()
}

fn hard(settings: &[(Signal, &str)]) -> BTreeMap<Signal, Threshold> {
    let threshold =
        |text: &str| Threshold { written: text.into(), level: text.parse().unwrap(), source: String::new() };
    settings.iter().map(|(signal, text)| (*signal, threshold(text))).collect()
}

#[test]
fn a_kubelet_with_nothing_set_gets_what_the_host_needs_and_its_own_disk_defaults() {
    assert_eq!(
        values(&Settings::default()).join(" "),
        "memory=500Mi memory=250Mi pid=600 imagefs.available=15% imagefs.inodesFree=5% memory.available=250Mi \
         nodefs.available=10% nodefs.inodesFree=5%"
    );
}

#[test]
fn nothing_is_lowered_or_lost_and_one_reservation_covers_for_the_other() {
    let kubelet = |kube_memory: &str| Settings {
        kube_reserved: [("cpu".into(), "70m".into()), ("memory".into(), kube_memory.into())].into(),
        hard: hard(&[(Signal::Memory, "5%"), (Signal::NodefsBytes, "3%"), (Signal::Pids, "10%")]),
        ..Settings::default()
    };
    assert_eq!(
        values(&kubelet("600Mi")).join(" "),
        "cpu=70m memory=600Mi memory=150Mi pid=600 imagefs.available=15% imagefs.inodesFree=5% memory.available=5% \
         nodefs.available=3% nodefs.inodesFree=5% pid.available=10%"
    );
    assert_eq!(values(&kubelet("2Gi"))[1..3], ["memory=2Gi", "memory=0Mi"]);
    assert_eq!(values(&kubelet("499Mi"))[1..3], ["memory=500Mi", "memory=250Mi"]);
}

#[test]
fn it_says_when_it_has_watched_for_less_than_a_day() {
    let is_brief = |watched_s| advice(&Settings::default(), 8_000, watched_s).unwrap().drop_in().contains("too brief");
    assert_eq!([0, 86_399, 86_400].map(is_brief), [true, true, false]);
}

#[test]
fn settings_that_leave_pods_no_room_are_not_advised() {
    assert_eq!([1_100, 1_120].map(|mib| advice(&Settings::default(), mib, 0).is_ok()), [false, true]);
}

#[test]
fn text_from_a_node_cannot_add_a_setting() {
    let escape = "x\"\nfailSwapOn: false\u{85}\u{2028}a: ";
    let setting = Setting { value: escape.into(), current: Some(format!("{escape}.")), reason: escape.into() };
    let settings = [(Section::KubeReserved, [(escape.into(), setting)].into())].into();
    let drop_in = Advice { watched_s: i64::MAX, watched_too_briefly: false, settings }.drop_in();
    let read = crate::config::yaml::documents(&drop_in, "advice").unwrap().remove(0);
    let size = |value: &serde_json::Value| value.as_object().unwrap().len();
    assert_eq!((size(&read), size(&read["kubeReserved"])), (3, 1));
}

//! What each setting may hold, and how to say so.

use std::ops::RangeInclusive;

use jiff::SignedDuration;

use super::{Config, Selector};
use crate::model::Amount;

pub struct Rule {
    pub key: &'static str,
    /// Completes "write …". For a list, it describes one item.
    pub wants: &'static str,
    pub holds: fn(&Config) -> bool,
}

const fn rule(key: &'static str, wants: &'static str, holds: fn(&Config) -> bool) -> Rule {
    Rule { key, wants, holds }
}

const SIZE: &str = "a size from 1Mi to 64Ti with its unit, such as 256Mi, a percentage up to 50%, or 0 for no floor";
const COUNT: &str = "a count from 10 to 4G, a percentage up to 50%, or 0 for no floor";
const SELECTOR: &str = "`{namespace: NAME, labels: {KEY: \"VALUE\"}}`, with exact labels; `*` may stand for a part of the name, as in `\"team-*\"`, but not for all of it";
const SIZES: RangeInclusive<i64> = 1 << 20..=64 << 40;
const COUNTS: RangeInclusive<i64> = 10..=4_000_000_000;
const HOUR_S: i64 = 3_600;

pub const RULES: &[Rule] = &[
    rule("mode", "report, evict or enforce", |_| true),
    rule("listen", "an IP address and a port, such as 127.0.0.1:9857", |_| true),
    rule("node", "the name that `kubectl get nodes` shows", |c| c.node.iter().all(|name| is_name(name))),
    rule("kubeconfig", "a file's path", |c| c.kubeconfig.iter().all(|path| path.file_name().is_some())),
    rule("apiServer", "a URL such as https://10.0.0.1:6443", |c| c.api_server.iter().all(|url| is_url(url))),
    rule("publishStatus", "true or false", |_| true),
    rule("floors.memory", SIZE, |c| is_floor(&c.floors.memory, SIZES)),
    rule("floors.disk", SIZE, |c| is_floor(&c.floors.disk, SIZES)),
    rule("floors.inodes", COUNT, |c| is_floor(&c.floors.inodes, COUNTS)),
    rule("floors.pids", COUNT, |c| is_floor(&c.floors.pids, COUNTS)),
    rule("timing.lead", "a duration from 0s to 1h with its unit, such as 12s", |c| lasts(c.timing.lead, 0..=HOUR_S)),
    rule("timing.maxMarginPercent", "a plain number from 0 to 25", |c| {
        (0.0..=25.0).contains(&c.timing.max_margin_percent)
    }),
    rule("timing.maxGrace", "a duration from 1s to 1h with its unit, such as 10s", |c| {
        lasts(c.timing.max_grace, 1..=HOUR_S)
    }),
    rule("timing.steerFor", "a duration from 0s to 24h with its unit, such as 3m", |c| {
        lasts(c.timing.steer_for, 0..=24 * HOUR_S)
    }),
    rule("maxVictims", "a whole number of at least 1; for no victims, set `mode: report`", |c| c.max_victims >= 1),
    rule("disabledRungs", "shield, reserve, trim, hold, evict, stand-in, steer, override or signal", |_| true),
    rule("protect.selectors", SELECTOR, |c| c.protect.selectors.iter().all(can_match)),
    rule("protect.priorityClasses", "a PriorityClass's exact name", |c| {
        c.protect.priority_classes.iter().all(|name| is_name(name))
    }),
    rule("protect.trustedNamespaces", "a namespace's exact name", |c| {
        c.protect.trusted_namespaces.iter().all(|name| is_name(name))
    }),
    rule("kubelet.flags", "one argument in quotes, such as \"--config=/var/lib/kubelet/config.yaml\"", |_| true),
    rule("kubelet.runtimeRoot", "an absolute path", |c| c.kubelet.runtime_root.iter().all(|path| path.is_absolute())),
    rule("recorder.directory", "a directory's path", |c| !c.recorder.directory.as_os_str().is_empty()),
    rule("recorder.maxSizeMib", "a whole number of MiB up to 65536, or 0 for no recordings", |c| {
        c.recorder.max_size_mib <= 65_536
    }),
];

/// A tiny floor is a slip: `256` for `256Mi`, `500m` (half a byte) for `500Mi`, `5` or `0.05` for `5%`. So is one
/// that no node has.
fn is_floor(floor: &Option<Amount>, range: RangeInclusive<i64>) -> bool {
    match *floor {
        None => true,
        Some(Amount::Absolute(amount)) => amount == 0 || range.contains(&amount),
        Some(Amount::Share(share)) => (0.0..=0.5).contains(&share),
    }
}

fn lasts(duration: SignedDuration, seconds: RangeInclusive<i64>) -> bool {
    (SignedDuration::from_secs(*seconds.start())..=SignedDuration::from_secs(*seconds.end())).contains(&duration)
}

/// A pattern or a comma-separated list would match no object, and so protect nothing without a word.
fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

fn can_match(selector: &Selector) -> bool {
    let is_label = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    // A pattern for every namespace would let any tenant protect itself with a label.
    let fixed = selector.namespace.replace('*', "");
    is_name(&fixed)
        && fixed.contains(|c: char| c.is_ascii_alphanumeric())
        && selector.labels.iter().all(|(key, value)| is_label(key) && is_label(value))
}

fn is_url(url: &str) -> bool {
    url.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("https" | "http")))
}

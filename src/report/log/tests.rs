use std::io::{BufRead, BufReader, Read};
use std::time::Instant;

use super::*;
use crate::model::*;

fn start(sink: io::PipeWriter) -> (Arc<Queue>, &'static AtomicU64) {
    let dropped = Box::leak(Box::default());
    (Arc::new(Queue::start(sink, dropped).unwrap()), dropped)
}

fn logged(format: LogFormat, level: LevelFilter, log: impl FnOnce()) -> String {
    let (mut reader, writer) = io::pipe().unwrap();
    tracing::dispatcher::with_default(&dispatch(format, level, &start(writer).0), log);
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    text
}

fn decision(pods: usize) -> Report {
    let pod = |place: usize| Ranked {
        place: Some(place),
        namespace: "shop".into(),
        name: format!("web-{place}"),
        priority: 0,
        usage: Some(900 << 20),
        request: 64 << 20,
        growth_per_s: Some(30 << 20),
        protected: (place == pods).then(|| Protection::Networking("cilium".into())),
        skipped: None,
    };
    let source = "--eviction-hard".into();
    let line = LineView { kind: LineKind::Hard, level: 100, source, headroom: 40, reached_in_ms: None };
    let signal =
        SignalView { signal: Signal::Memory, available: 140, capacity: 2048, falling_per_s: 0, lines: vec![line] };
    let spared = vec![Ranked { place: None, skipped: Some("within its request".into()), ..pod(2) }];
    let orders = Orders { kubelet: (1..=pods).map(pod).collect(), guard: vec![pod(1)], spared };
    Report {
        unix_ms: 0,
        happening: Happening::Decided,
        resource: Resource::Memory,
        pod: Some(PodRef { namespace: "shop".into(), name: "web-1".into(), ..PodRef::default() }),
        message: "Stopping shop/web-1.".into(),
        evidence: Some(Evidence { victim: None, signal, orders }),
    }
}

#[test]
fn a_blocked_pipe_delays_nobody_and_every_line_is_written_or_counted() {
    let (reader, writer) = io::pipe().unwrap();
    let (queue, dropped) = start(writer);
    tracing::dispatcher::with_default(&dispatch(LogFormat::Text, LevelFilter::INFO, &queue), || {
        (0..5_000).for_each(|line| tracing::info!("line {line:0100}"));
    });
    let flushing = Instant::now();
    drop(LogGuard(Some(queue)));
    assert!(flushing.elapsed() < Duration::from_secs(5));

    let written = BufReader::new(reader).lines().count() as u64;
    assert!((1..2_000).contains(&written), "{written}");
    assert_eq!(written + dropped.load(Ordering::Relaxed), 5_000);
}

#[test]
fn a_closed_pipe_counts_as_dropped_lines() {
    let (queue, dropped) = start(io::pipe().unwrap().1);
    queue.push(b"lost\n"[..].into());
    queue.flush(Duration::from_secs(30));
    assert_eq!(dropped.load(Ordering::Relaxed), 1);
}

#[test]
fn a_decision_is_one_line_with_its_evidence() {
    let text = logged(LogFormat::Json, LevelFilter::INFO, || report(&decision(250)));
    let line: serde_json::Value = serde_json::from_str(&text).unwrap();
    let fields = ["level", "message", "reason", "pod", "signal", "line", "line_source"].map(|key| &line[key]);
    let expected =
        ["WARN", "Stopping shop/web-1.", "PressureVictim", "shop/web-1", "memory.available", "hard", "--eviction-hard"];
    assert_eq!(fields, expected);
    assert_eq!(line["available"], 140);
    assert_eq!(line.get("reached_in_ms"), None);
    assert_eq!(line["guard_order"], "1. shop/web-1 (priority 0, uses 900Mi, requests 64Mi, +30Mi/s)");
    assert!(line["spared"].as_str().unwrap().ends_with("within its request)"));
    let queue = line["kubelet_queue"].as_str().unwrap();
    assert!(queue.contains("; 250. shop/web-250 (") && queue.ends_with("networking (cilium)); 237 more"), "{queue}");
}

#[test]
fn a_name_cannot_forge_a_line() {
    let name = "x\n2027 ERROR forged\r\x1b[2J";
    for format in [LogFormat::Text, LogFormat::Json] {
        let text = logged(format, LevelFilter::INFO, || tracing::info!(pod = %name, "saw {name}"));
        assert_eq!(text.matches(char::is_control).collect::<String>(), "\n", "{text}");
    }
}

#[test]
fn libraries_are_heard_only_at_trace() {
    let log = || {
        tracing::error!(target: "kube_client", "theirs");
        tracing::debug!("ours");
    };
    let lines = [LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE]
        .map(|level| logged(LogFormat::Text, level, log).lines().count());
    assert_eq!(lines, [0, 1, 2]);
}

#[test]
fn an_empty_level_is_info_and_an_unknown_one_is_noticed() {
    assert_eq!(["", " DEBUG\r", "verbose"].map(level), [Some(LevelFilter::INFO), Some(LevelFilter::DEBUG), None]);
}

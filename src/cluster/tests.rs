//! What a real API server cannot be made to do on cue.

use std::io::{BufRead, BufReader, Read, Write as _};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::{Value, json};

use super::*;
use crate::model::{PodRef, Verdict, api};

/// Ends an answer whose connection is to stay open.
const HANG: &str = "<hang>";

fn from_kubeconfig(text: &str, context: Option<&str>) -> anyhow::Result<Cluster> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Cluster::connect(&Target {
        kubeconfig: Some(file.path().into()),
        context: context.map(Into::into),
        api_server: None,
    })
}

/// A server that gives these answers in turn and then none, and the request lines that it got.
fn scripted(answers: Vec<(u16, String)>) -> (Cluster, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = json!({
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
    });
    let (seen, requests) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut answers, mut hanging) = (answers.into_iter(), Vec::new());
        for mut stream in listener.incoming().flatten() {
            let Some((code, body)) = answers.next() else {
                hanging.push(stream);
                continue;
            };
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|l| !l.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            reader.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
            let _ = seen.send(head[0].clone());
            let answer = format!("HTTP/1.1 {code} X\r\nConnection: close\r\n\r\n{}", body.trim_end_matches(HANG));
            let _ = stream.write_all(answer.as_bytes());
            hanging.extend(body.ends_with(HANG).then_some(stream));
        }
    });
    (from_kubeconfig(&kubeconfig.to_string(), Some("c")).unwrap(), requests)
}

fn pod(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version}})
}

fn unreadable() -> Value {
    json!({"metadata": {"namespace": "n", "name": "odd", "resourceVersion": "7"}, "spec": {"priority": "high"}})
}

fn list(items: &[Value], metadata: Value) -> (u16, String) {
    (200, serde_json::to_string_pretty(&json!({"kind": "PodList", "metadata": metadata, "items": items})).unwrap())
}

fn events(events: &[(&str, Value)]) -> (u16, String) {
    (200, events.iter().map(|(kind, object)| format!("{}\n", json!({"type": kind, "object": object}))).collect())
}

async fn names(cluster: &Cluster) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    cluster.list("/api/v1/pods", Selectors::default(), |pod: api::Pod| names.push(pod.metadata.name)).await?;
    Ok(names)
}

#[tokio::test]
async fn a_list_follows_its_pages_whatever_is_in_the_objects() {
    let large = json!({"metadata": {"name": "large", "annotations": {"a": "é\"]},\\".repeat(100_000)}}});
    let first = list(&[pod("a", "1"), large, pod("b", "1")], json!({"continue": "x+y="}));
    let (cluster, requests) = scripted(vec![first, (200, r#"{"metadata":{},"items":null}"#.into())]);
    assert_eq!(names(&cluster).await.unwrap(), ["a", "large", "b"]);
    assert!(requests.iter().nth(1).unwrap().contains("continue=x%2By%3D"));
}

#[tokio::test]
async fn a_list_that_cannot_be_read_in_full_is_an_error_and_never_a_short_list() {
    let whole = list(&[pod("a", "1"), pod("b", "1")], json!({})).1;
    let cuts = (0..whole.len()).step_by(7).map(|length| (whole[..length].to_owned(), "cannot understand"));
    let others = [
        ("<html>Sign in</html>".to_owned(), "not JSON"),
        ("{}".to_owned(), "not a list"),
        (format!(r#"{{"items":["{}"#, "x".repeat(17 << 20)), "larger than 16 MiB"),
        (list(&[unreadable()], json!({})).1, "cannot read n/odd"),
    ];
    let (bodies, causes): (Vec<_>, Vec<_>) = cuts.chain(others).map(|(body, cause)| ((200, body), cause)).unzip();
    let (cluster, _) = scripted(bodies);
    for cause in causes {
        let error = names(&cluster).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn throttling_and_a_proxys_errors_are_not_taken_for_a_budget_or_a_missing_pod() {
    let status = |message: &str, details: Value| json!({"message": message, "details": details}).to_string();
    let cases = [
        (429, status("Too many requests", json!({"retryAfterSeconds": 1})), Verdict::Unanswered),
        (429, "Too many requests".into(), Verdict::Unanswered),
        (502, "<html>".into(), Verdict::Unanswered),
        (404, "404 page not found".into(), Verdict::Failed),
        (409, status("the object has been modified", json!({"name": "budget"})), Verdict::Unanswered),
        (403, status("pdb disruptions allowed is negative", json!({"kind": "poddisruptionbudget"})), Verdict::Refused),
        (401, status("Unauthorized", json!({})), Verdict::Failed),
    ];
    let (cluster, _) = scripted(cases.iter().map(|(code, body, _)| (*code, body.clone())).collect());
    for (_, body, verdict) in cases {
        assert_eq!(cluster.evict(&PodRef::default(), None, Duration::from_secs(20)).await.0, verdict, "{body}");
    }
}

const WEBHOOK_DENIAL: &str = r#"admission webhook "drain.example.com" denied the request: it will be rolled"#;
const WEBHOOK_AWAY: &str = r#"Internal error occurred: failed calling webhook "drain.example.com": connection refused"#;
const POLICY_DENIAL: &str =
    r#"pods "a" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no"#;

fn failure(code: u16, message: &str) -> (u16, String) {
    (code, json!({"message": message, "details": {"name": "a", "kind": "pods"}}).to_string())
}

#[tokio::test]
async fn any_denial_of_a_removal_is_a_refusal_but_a_broken_server_and_missing_rights_are_not() {
    let by_webhook = [400, 401, 403, 404, 409, 422, 429, 500, 503].map(|code| (code, WEBHOOK_DENIAL, Verdict::Refused));
    let by_policy = [401, 403, 413, 422].map(|code| (code, POLICY_DENIAL, Verdict::Refused));
    let others = [
        (400, r#"admission webhook "w" denied the request without explanation"#, Verdict::Refused),
        (
            422,
            r#"pods "a" is forbidden: ValidatingAdmissionPolicy 'p' denied request: misconfigured"#,
            Verdict::Refused,
        ),
        (500, WEBHOOK_AWAY, Verdict::Refused),
        (500, "etcdserver: request timed out", Verdict::Unanswered),
        (504, "Timeout: request did not complete within the allotted timeout", Verdict::Unanswered),
        (403, r#"pods "a" is forbidden: not yet ready to handle request"#, Verdict::Unanswered),
        (403, r#"pods "a" is forbidden: User "u" cannot create resource "pods/eviction""#, Verdict::Forbidden),
    ];
    let (pod, deadline) = (PodRef::default(), Duration::from_secs(20));
    for (code, message, verdict) in by_webhook.into_iter().chain(by_policy).chain(others) {
        let (cluster, _) = scripted(vec![failure(code, message), (200, "{}".into()), failure(code, message)]);
        assert_eq!(cluster.evict(&pod, None, deadline).await, (verdict, message.into()), "{code}");
        assert_eq!(cluster.override_budget(&pod, 1, "why", deadline).await, (verdict, message.into()), "{code}");
    }
}

#[tokio::test]
async fn a_denial_of_another_write_keeps_the_meaning_of_its_code() {
    for (code, message, verdict) in [(403, POLICY_DENIAL, Verdict::Forbidden), (500, WEBHOOK_AWAY, Verdict::Unanswered)]
    {
        let (cluster, _) = scripted(vec![(200, pod("a", "1").to_string()), failure(code, message)]);
        assert_eq!(cluster.set_taint("a", true, false).await.0, verdict);
    }
}

#[tokio::test]
async fn a_watch_skips_odd_objects_resumes_relists_when_expired_and_notices_a_hang() {
    let (cluster, requests) = scripted(vec![
        list(&[unreadable(), pod("a", "1")], json!({"resourceVersion": "5"})),
        events(&[("ADDED", pod("b", "6")), ("MODIFIED", unreadable())]),
        events(&[("DELETED", pod("b", "8")), ("BOOKMARK", pod("", "9"))]),
        events(&[("ERROR", json!({"code": 410, "message": "too old"}))]),
        list(&[], json!({"resourceVersion": "20"})),
        (200, events(&[("ADDED", pod("last", "21"))]).1 + HANG),
    ]);
    let (told, mut changes) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move { cluster.watch_pods("n", |change| told.send(change).unwrap()).await });
    let mut next = async || match changes.recv().await.unwrap() {
        Change::Listed(pod) | Change::Applied(pod) => format!("+{}", pod.metadata.name),
        Change::Deleted(pod) => format!("-{}", pod.metadata.name),
        other => format!("{other:?}"),
    };
    for expected in ["Relisting", "+a", "Synced", "Up", "+b", "-b", "Relisting", "Synced", "+last"] {
        assert_eq!(next().await, expected);
    }
    let version =
        |line: String| line.split_once("resourceVersion=").unwrap().1.split([' ', '&']).next().map(String::from);
    assert_eq!(requests.try_iter().filter_map(version).collect::<Vec<_>>(), ["0", "5", "7", "9", "0", "20"]);

    tokio::time::pause();
    let hung = tokio::time::Instant::now();
    assert!(next().await.contains("no answer within 15s"));
    assert!(hung.elapsed() < Duration::from_secs(100));
}

#[test]
fn a_faulty_kubeconfig_is_explained_without_quoting_it() {
    let error = |text, context| format!("{:#}", from_kubeconfig(text, context).err().unwrap());
    let two =
        "contexts: [{name: dev, context: {cluster: c}}, {name: prod, context: {cluster: c}}]\ncurrent-context: ''";
    assert!(error("", None).ends_with("it has no contexts"));
    assert!(error(two, None).ends_with("pass --context with one of dev, prod"));
    assert!(error(two, Some("test")).ends_with("no context is named test; it has dev, prod"));
    let broken = error("users:\n- name: me\n  user:\n    token: hunter2\n   oops: [\n", None);
    assert!(broken.contains("line 5") && !broken.contains("hunter2") && !broken.contains('\n'), "{broken}");
}

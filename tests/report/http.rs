//! The probes, and the server under clients that are slow, many or wrong.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use crate::guard::{Guard, response};
use crate::views::calm;

#[test]
fn health_follows_the_guards_loop() {
    let guard = Guard::start(calm);
    guard.board.set_ready(Ok(()));
    assert_eq!(guard.get("/healthz"), (200, "ok\n".into()));
    guard.skip(Duration::from_secs(11));
    for path in ["/healthz", "/readyz"] {
        let (status, body) = guard.get(path);
        assert_eq!(status, 503);
        assert!(body.starts_with("the guard's loop has not turned for "), "{body}");
    }
    guard.beat();
    assert_eq!(guard.get("/healthz").0, 200);
    assert_eq!(guard.wakeups.load(SeqCst), 0);
}

#[test]
fn readiness_gives_its_reason() {
    let guard = Guard::start(calm);
    assert_eq!(guard.get("/readyz"), (503, "starting\n".into()));
    guard.board.set_ready(Ok(()));
    assert_eq!(guard.get("/readyz?verbose"), (200, "ok\n".into()));
    guard.board.set_ready(Err("another guard holds the lock".into()));
    assert_eq!(guard.get("/readyz"), (503, "another guard holds the lock\n".into()));
}

#[test]
fn wrong_requests_get_the_matching_status() {
    let guard = Guard::start(calm);
    assert_eq!(guard.get("/").0, 404);
    assert_eq!(guard.send("POST /metrics HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n").0, 405);
    assert_eq!(guard.send("what is this?\r\n\r\n").0, 400);
    assert_eq!(guard.send(&format!("GET /metrics HTTP/1.1\r\nCookie: {}", "x".repeat(20_000))).0, 431);
    assert_eq!(guard.send("HEAD /healthz HTTP/1.1\r\n\r\n"), (200, String::new()));
}

#[test]
fn a_request_may_come_in_pieces_or_from_netcat() {
    let guard = Guard::start(calm);
    let mut stream = guard.connect();
    for piece in ["\r\n\r\n", "GET /metr", "ics HTTP/1.0\n", "\n"] {
        thread::sleep(Duration::from_millis(80));
        stream.write_all(piece.as_bytes()).unwrap();
    }
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(response(stream).0, 200);
}

#[test]
fn a_silent_connection_is_closed() {
    let guard = Guard::start(calm);
    let mut silent = guard.connect();
    assert_eq!(guard.get("/healthz").0, 200);
    guard.skip(Duration::from_secs(6));
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}

/// The server is a process of its own here, so that its memory can be measured.
#[test]
fn a_thousand_dawdlers_keep_out_no_probe_and_take_little_memory() {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Nofile).maximum;
    setrlimit(Nofile, Rlimit { current: maximum, maximum }).unwrap();

    let directory = tempfile::tempdir().unwrap();
    let mut server = Command::new(std::env::current_exe().unwrap());
    server.args(["--ignored", "--exact", "serve_a_made_up_node"]).env("EVICTGUARD_STATE_DIR", directory.path());
    let mut server = server.stdout(Stdio::null()).spawn().unwrap();
    let address = (0..3_000).find_map(|_| {
        thread::sleep(Duration::from_millis(10));
        std::fs::read_to_string(directory.path().join("address")).ok()?.parse::<SocketAddr>().ok()
    });
    let send = |request: &str| {
        let mut stream = TcpStream::connect(address.unwrap()).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let heap_kib = || procfs::process::Process::new(server.id() as i32).unwrap().status().unwrap().rssanon.unwrap();
    let scrape = "GET /metrics HTTP/1.1\r\n\r\n";
    assert_eq!(response(send(scrape)).0, 200);
    let idle_kib = heap_kib();

    let headers = |bytes: usize| format!("GET /metrics HTTP/1.1\r\nCookie: {}", "x".repeat(bytes));
    let beginnings = ["", "\r\n\r\n", &headers(8_000), &headers(9_000), scrape];
    let _dawdlers: Vec<_> = beginnings.into_iter().cycle().take(1_000).map(send).collect();
    let asked = Instant::now();
    assert_eq!(response(send("GET /healthz HTTP/1.1\r\n\r\n")).0, 200);
    assert!(response(send(scrape)).1.contains("evictguard_pods 31\n"));
    // Waiting for the dawdlers to time out, seat by seat, would take 20 s.
    assert!(asked.elapsed() < Duration::from_secs(12));
    assert!(heap_kib() < idle_kib + 1024, "{idle_kib} KiB became {}", heap_kib());
    drop(directory);
    server.wait().unwrap();
}

#[test]
fn a_flood_of_scrapes_wakes_the_guard_once_a_second() {
    let guard = Guard::start(calm);
    let started = Instant::now();
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| (0..50).for_each(|_| assert_eq!(guard.get("/metrics").0, 200)));
        }
    });
    assert!(guard.wakeups.load(SeqCst) as u64 <= started.elapsed().as_secs() + 1);
}

//! `evictguard status`, as a script or `kubectl exec` runs it.

use std::io::{BufRead, BufReader};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;

use evictguard::model::View;
use evictguard::report::socket;

use crate::guard::Guard;
use crate::views::{self, alarming, calm};

fn status(directory: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(crate::program::path());
    command.arg("status").arg("--state-dir").arg(directory).args(args);
    command
}

fn failure(directory: &Path, args: &[&str]) -> String {
    let output = status(directory, args).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), output.stdout.len(), message.lines().count()), (Some(2), 0, 1), "{message}");
    message
}

#[test]
fn a_pipe_gets_whole_names_and_no_escape_codes() {
    let guard = Guard::start(alarming);
    let output = status(&guard.directory, &[]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && !text.contains(['\x1b', '…']), "{text}");
    assert!(text.starts_with("ip-10-0-42-117.eu-central-1.compute.internal  ACTING  enforce mode"), "{text}");
    assert!(text.contains(&alarming().recent[1].message), "{text}");
}

#[test]
fn json_is_the_whole_view() {
    let guard = Guard::start(calm);
    let view: View =
        serde_json::from_slice(&status(&guard.directory, &["-o", "json"]).output().unwrap().stdout).unwrap();
    assert_eq!(view, View { unix_ms: view.unix_ms, ..calm() });
}

#[test]
fn watching_prints_fresh_views_until_the_reader_leaves() {
    let guard = Guard::start(calm);
    let mut child = status(&guard.directory, &["--watch", "-o", "json"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().take(2);
    let views: Vec<View> = lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    assert!(views[1].unix_ms > views[0].unix_ms);
    assert!(child.wait().unwrap().success());
}

#[test]
fn no_guard_is_one_line_and_exit_2() {
    let directory = tempfile::tempdir().unwrap();
    assert!(failure(directory.path(), &["--watch"]).contains("no guard is listening on"));
    drop(UnixListener::bind(directory.path().join(socket::FILE_NAME)).unwrap());
    assert!(failure(directory.path(), &[]).contains("no guard is listening on"));
}

#[test]
fn a_guard_without_a_view_says_why() {
    let guard = Guard::start(calm);
    guard.stuck.store(true, SeqCst);
    guard.board.set_ready(Err("another guard holds the lock".into()));
    assert!(failure(&guard.directory, &[]).ends_with("nothing to show yet: another guard holds the lock\n"));
}

#[test]
fn clients_that_do_not_read_a_large_view_lose_their_seats() {
    fn large() -> View {
        let mut view = calm();
        view.orders.values_mut().for_each(|orders| *orders = views::orders(500, 3, 1 << 30));
        view
    }
    let guard = Guard::start(large);
    let _idle: Vec<_> = (0..8).map(|_| UnixStream::connect(guard.directory.join(socket::FILE_NAME)).unwrap()).collect();
    assert_eq!(socket::fetch(&guard.directory).unwrap().orders, large().orders);
}

//! The real servers on loopback, and a thread that answers them as the guard does.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use evictguard::model::{Decision, Happening, Obstacle, PodRef, Report, Resource, Rung, Verdict, View};
use evictguard::report::{Board, http, socket};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::views;

pub struct Guard {
    pub board: Arc<Board>,
    pub address: SocketAddr,
    pub directory: PathBuf,
    pub wakeups: Arc<AtomicUsize>,
    /// While set, the guard thread publishes nothing.
    pub stuck: Arc<AtomicBool>,
    runtime: Handle,
    _stop: oneshot::Sender<()>,
    temporary: Option<tempfile::TempDir>,
}

impl Guard {
    pub fn start(view: fn() -> View) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut guard = Self::start_in(directory.path(), view);
        guard.temporary = Some(directory);
        guard
    }

    pub fn start_in(directory: &Path, view: fn() -> View) -> Self {
        let (wake, woken) = mpsc::channel();
        let board = Arc::new(Board::new(Box::new(move || wake.send(()).unwrap())));
        let (wakeups, stuck) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        let (weak_board, count, is_stuck) = (Arc::downgrade(&board), wakeups.clone(), stuck.clone());
        thread::spawn(move || {
            for board in woken.into_iter().filter_map(|()| weak_board.upgrade()) {
                count.fetch_add(1, SeqCst);
                if board.view_wanted().is_some() && !is_stuck.load(SeqCst) {
                    board.beat();
                    board.publish(Box::new(move |_| view()));
                }
            }
        });

        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let tcp = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let unix = runtime.block_on(async { UnixListener::bind(directory.join(socket::FILE_NAME)) }).unwrap();
        let (address, handle, (_stop, stopped)) =
            (tcp.local_addr().unwrap(), runtime.handle().clone(), oneshot::channel());
        runtime.spawn(http::serve(tcp, board.clone()));
        runtime.spawn(socket::serve(unix, board.clone()));
        thread::spawn(move || runtime.block_on(stopped));
        Self { board, address, directory: directory.into(), wakeups, stuck, runtime: handle, _stop, temporary: None }
    }

    /// Moves the servers' clock ahead.
    pub fn skip(&self, time: Duration) {
        let (done, finished) = mpsc::channel();
        self.runtime.spawn(async move {
            tokio::time::pause();
            tokio::time::advance(time).await;
            tokio::time::resume();
            done.send(()).unwrap();
        });
        finished.recv().unwrap();
    }

    /// Beats on the servers' clock.
    pub fn beat(&self) {
        let _clock = self.runtime.enter();
        self.board.beat();
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
    }

    pub fn send(&self, request: &str) -> (u16, String) {
        let mut stream = self.connect();
        stream.write_all(request.as_bytes()).unwrap();
        response(stream)
    }

    pub fn count_one_of_everything(&self) {
        let ended = Happening::Ended { relieved: true, predicted: 900 << 20, measured: 880 << 20 };
        let blocked = Happening::Blocked(Obstacle::Budget);
        for happening in [Happening::Decided, Happening::WouldAct, blocked, Happening::OwnLimit, ended] {
            let report = Report { pod: Some(PodRef::default()), ..views::report(0, happening, "") };
            self.board.count_report(&report);
            Decision::of(&report).iter().for_each(|decision| self.board.count_victim(decision));
        }
        self.board.count_action(Rung::Hold, Resource::Memory, Verdict::Done);
        self.board.count_action(Rung::Evict, Resource::Memory, Verdict::Unanswered);
        self.board.observe_reaction(Duration::from_millis(5));
        self.board.count_reload(false);
    }
}

/// The status and the body.
pub fn response(mut stream: TcpStream) -> (u16, String) {
    let mut bytes = Vec::new();
    // A refusal is followed by a reset when the rest of the request is left unread.
    let ending = stream.read_to_end(&mut bytes);
    let text = String::from_utf8(bytes).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no response: {ending:?}"));
    (head["HTTP/1.1 ".len()..][..3].parse().unwrap(), body.into())
}

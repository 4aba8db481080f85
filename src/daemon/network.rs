//! The thread that serves HTTP and the status socket, talks to the API server, and takes the process's signals.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc as queue, watch};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;

use super::api::{self, Request};
use super::housekeeping::Chore;
use super::{Message, Shared, spawn};
use crate::cluster;
use crate::config::Config;
use crate::kubelet::Settings;
use crate::model::{Happening, Notice};
use crate::report::{http, socket};

const SOCKET_PATIENCE: Duration = Duration::from_secs(1);
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// What the housekeeper has found out.
#[derive(Clone)]
pub struct Circumstances {
    pub config: Arc<Config>,
    pub kubelet: Option<Arc<Settings>>,
    /// The guard has the lock, and has looked for kubelet at least once.
    pub searched: bool,
}

impl Circumstances {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, kubelet: None, searched: false }
    }
}

pub struct Network {
    requests: queue::UnboundedSender<Request>,
    reports: queue::Sender<Notice>,
    /// Takes a sender to drop once the status socket has been tried.
    status: queue::UnboundedSender<mpsc::Sender<()>>,
    /// Closes when the thread has ended.
    ended: mpsc::Receiver<()>,
}

impl Network {
    /// Call it with the lock. It returns when `status` can connect, so that this is so once systemd hears of the start.
    pub fn serve_status(&self) {
        let (tried, done) = mpsc::channel();
        self.status.send(tried).ok();
        done.recv_timeout(SOCKET_PATIENCE).ok();
    }

    pub fn ask(&self, request: Request) {
        self.requests.send(request).ok();
    }

    /// With no room left the Event is dropped. The report is in the log all the same.
    pub fn publish(&self, notice: Notice) {
        // A crowd's holds leave half of it to decisions.
        if notice.report.happening != Happening::Held || self.reports.capacity() > self.reports.max_capacity() / 2 {
            self.reports.try_send(notice).ok();
        }
    }

    /// Gives the thread a moment to take the taint off and send the last Events.
    pub fn stop(self) {
        drop((self.requests, self.reports, self.status));
        self.ended.recv_timeout(STOP_PATIENCE).ok();
    }
}

pub fn start(
    shared: Shared,
    circumstances: watch::Receiver<Circumstances>,
    chores: mpsc::Sender<Chore>,
) -> anyhow::Result<Network> {
    let runtime = cluster::runtime()?;
    let [mut terminate, mut interrupt, mut hang_up] = {
        let _inside = runtime.enter();
        let listen = |kind| signal(kind).context("cannot handle signals");
        [listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?, listen(SignalKind::hangup())?]
    };
    let (requests, requests_inbox) = queue::unbounded_channel();
    let (reports, reports_inbox) = queue::channel(32);
    let (status, mut status_inbox) = queue::unbounded_channel();
    let (running, ended) = mpsc::channel();
    spawn("network", 2048, move || {
        LocalSet::new().block_on(&runtime, async {
            let outbox = shared.outbox.clone();
            spawn_local(async move {
                loop {
                    tokio::select! {
                        _ = terminate.recv() => outbox.send(Message::Stop),
                        _ = interrupt.recv() => outbox.send(Message::Stop),
                        _ = hang_up.recv() => chores.send(Chore::Reload).unwrap_or_default(),
                    }
                }
            });
            spawn_local(feed_watchdog(shared.clone()));
            spawn_local(serve_http(shared.clone(), circumstances.borrow().config.listen));
            let mut circumstances = circumstances;
            if let Some(tried) = status_inbox.recv().await {
                spawn_local(serve_status(shared.clone(), tried));
            }
            if circumstances.wait_for(|it| it.searched).await.is_ok() {
                api::serve(&shared, circumstances, requests_inbox, reports_inbox).await;
                std::fs::remove_file(shared.state_dir.join(socket::FILE_NAME)).ok();
            }
        });
        drop::<mpsc::Sender<()>>(running);
        runtime.shutdown_background();
    })?;
    Ok(Network { requests, reports, status, ended })
}

/// It follows the guard thread, so systemd restarts a guard that is stuck while its servers still answer.
async fn feed_watchdog(shared: Shared) {
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    loop {
        if shared.board.health().is_ok() {
            sd_notify::notify(&[NotifyState::Watchdog]).ok();
        }
        sleep(timeout / 2).await;
    }
}

/// A port that is taken, as by the guard that this one waits for, is no reason not to guard.
async fn serve_http(shared: Shared, address: std::net::SocketAddr) {
    let mut told = false;
    let listener = loop {
        match TcpListener::bind(address).await {
            Ok(listener) => break listener,
            Err(error) if !told => {
                shared.outbox.problem("listen", Some(format!("cannot listen on {address}: {error}")))
            }
            Err(_) => {}
        }
        told = true;
        sleep(Duration::from_secs(1)).await;
    };
    shared.outbox.problem("listen", None);
    tracing::info!("serving /metrics, /healthz and /readyz on {}", listener.local_addr().unwrap_or(address));
    http::serve(listener, shared.board).await;
}

async fn serve_status(shared: Shared, tried: mpsc::Sender<()>) {
    let path = shared.state_dir.join(socket::FILE_NAME);
    std::fs::remove_file(&path).ok();
    let (mut told, mut tried) = (false, Some(tried));
    // A full `/run` may have room later.
    let listener = loop {
        let bound = UnixListener::bind(&path);
        drop(tried.take());
        match bound {
            Ok(listener) => break listener,
            Err(error) if !told => {
                shared.outbox.problem("status", Some(format!("cannot serve `status` on {}: {error}", path.display())))
            }
            Err(_) => {}
        }
        told = true;
        sleep(Duration::from_secs(1)).await;
    };
    shared.outbox.problem("status", None);
    socket::serve(listener, shared.board).await;
}

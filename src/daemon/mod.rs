//! The daemon's threads and their wiring.
//!
//! The [`guard`] thread samples, decides and takes the instant local rungs. Whatever can block has a thread of its
//! own, started before the guard begins, and reports back with a [`Message`].

mod api;
mod dispatch;
mod guard;
mod harden;
mod housekeeping;
mod network;
pub mod once;
mod problems;
mod rehearsal;
mod roster;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;

use self::dispatch::Hands;
use self::guard::Guard;
use crate::cluster::{Cluster, Target};
use crate::config::{self, Config};
use crate::kubelet::Settings;
use crate::model::{Mode, News, Rung};
use crate::node::Root;
use crate::node::disk::Filesystems;
use crate::report::Board;
use crate::store::recording::Writer;
use crate::store::{Lock, StateDir};

/// What the command line says. It wins over the config file.
#[derive(Clone, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub mode: Option<Mode>,
    pub listen: Option<SocketAddr>,
    pub node: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub api_server: Option<String>,
}

impl Flags {
    pub fn load_config(&self) -> anyhow::Result<Config> {
        Ok(self.over(config::load(self.config.as_deref())?))
    }

    pub fn over(&self, file: Config) -> Config {
        Config {
            mode: self.mode.unwrap_or(file.mode),
            listen: self.listen.unwrap_or(file.listen),
            node: self.node.clone().or(file.node),
            kubeconfig: self.kubeconfig.clone().or(file.kubeconfig),
            api_server: self.api_server.clone().or(file.api_server),
            ..file
        }
    }
}

/// What the other threads tell the guard.
enum Message {
    News(News),
    Config(Arc<Config>),
    Kubelet(Arc<Settings>),
    Filesystems(Filesystems),
    LinkedContainers(BTreeSet<String>),
    NodeName(String),
    PausedByAnnotation(bool),
    /// The rungs that the API server does not allow, each with the reason.
    ApiRungs(BTreeMap<Rung, String>),
    /// A problem begins, or with `None` ends.
    Problem(&'static str, Option<String>),
    Rehearse,
    Wake,
    Stop,
}

/// The way to the guard. Once the guard has stopped there is nobody to tell, which is no error.
#[derive(Clone)]
struct Outbox(mpsc::Sender<Message>);

impl Outbox {
    fn send(&self, message: Message) {
        self.0.send(message).ok();
    }

    fn problem(&self, key: &'static str, problem: Option<String>) {
        self.send(Message::Problem(key, problem));
    }
}

/// What every thread is given.
#[derive(Clone)]
struct Shared {
    root: Root,
    state_dir: StateDir,
    board: Arc<Board>,
    outbox: Outbox,
}

fn spawn(name: &str, stack_kib: usize, work: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).stack_size(stack_kib << 10).spawn(work);
    thread.map(drop).with_context(|| format!("cannot start the {name} thread"))
}

/// The stated kubeconfig; or else what the environment offers; or else the running kubelet's own.
pub fn connect(config: &Config, kubelet: Option<&Settings>) -> anyhow::Result<Cluster> {
    let offered = ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"]
        .iter()
        .any(|name| std::env::var_os(name).is_some_and(|it| !it.is_empty()));
    let kubelets = kubelet.and_then(|settings| settings.kubeconfig.clone()).filter(|_| !offered);
    Cluster::connect(&Target {
        kubeconfig: config.kubeconfig.clone().or(kubelets),
        context: None,
        api_server: config.api_server.clone(),
    })
}

pub fn node_name(config: &Config, root: &Root, kubelet: Option<&Settings>) -> String {
    config.node.clone().unwrap_or_else(|| crate::node::kubelet::node_name(root, kubelet))
}

/// Runs until SIGTERM or SIGINT. Once it has started, no failure but that of the process ends it.
pub fn run(flags: Flags, root: Root, state_dir: StateDir, record: Option<PathBuf>) -> anyhow::Result<()> {
    let fill_bytes_per_s = harden::measure_fill_rate();
    let config_stamp = housekeeping::config_stamp(&flags);
    let config = Arc::new(flags.load_config()?);
    if config.kubeconfig.is_some() {
        connect(&config, None)?;
    }
    let record =
        record.map(|path| Writer::create(&path).with_context(|| format!("cannot record to {}", path.display())));
    let record = record.transpose()?;

    let (outbox, inbox) = mpsc::channel();
    let (outbox, waker) = (Outbox(outbox.clone()), Outbox(outbox));
    let board = Arc::new(Board::new(Box::new(move || waker.send(Message::Wake))));
    let shared = Shared { root, state_dir, board, outbox };
    let (chores, chores_inbox) = mpsc::channel();
    let (circumstances, watched) = tokio::sync::watch::channel(network::Circumstances::new(config.clone()));
    let network = network::start(shared.clone(), watched, chores.clone())?;

    let Some(lock) = wait_for_lock(&shared, &inbox) else { return Ok(()) };
    tracing::info!("evictguard {} starts in {} mode", env!("CARGO_PKG_VERSION"), config.mode);
    housekeeping::start(shared.clone(), flags, config_stamp, chores_inbox, circumstances)?;
    let hands = Hands::new(shared.clone(), lock.is_some(), network, chores)?;
    Guard::new(shared, config, hands, record, fill_bytes_per_s)?.run(&inbox);
    Ok(())
}

/// `None` if told to stop meanwhile, and `Some(None)` if there is no lock to be had.
fn wait_for_lock(shared: &Shared, inbox: &mpsc::Receiver<Message>) -> Option<Option<Lock>> {
    let directory = shared.state_dir.path().display();
    let mut deferred = Vec::new();
    for attempt in 0_u64.. {
        match shared.state_dir.try_lock() {
            Ok(None) if attempt == 0 => {
                let waiting = format!("another guard holds the lock on {directory}; waiting for it to stop");
                tracing::warn!("{waiting}");
                sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&waiting)]).ok();
                shared.board.set_ready(Err(waiting));
            }
            Ok(None) => {}
            outcome => {
                deferred.into_iter().for_each(|message| shared.outbox.send(message));
                let problem = |error| {
                    format!("cannot use the state directory {directory}: {error}; nothing is saved, held or shielded")
                };
                return Some(outcome.unwrap_or_else(|error| {
                    shared.outbox.problem("state", Some(problem(error)));
                    None
                }));
            }
        }
        shared.board.beat();
        match inbox.recv_timeout(Duration::from_millis(250)) {
            Ok(Message::Stop) => break,
            Ok(Message::Wake) | Err(_) => {}
            Ok(message) => deferred.push(message),
        }
    }
    None
}

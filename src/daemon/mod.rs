//! The daemon's threads and their wiring.
//!
//! The [`guard`] thread samples, decides and takes the instant local rungs. Whatever can block has a thread of its
//! own, started before the guard begins, and reports back with a [`Message`].

mod api;
mod changes;
mod dispatch;
mod flags;
mod guard;
mod harden;
mod housekeeping;
mod messages;
mod network;
mod notices;
pub mod once;
mod problems;
mod publisher;
mod rehearsal;
mod roster;
mod workers;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;

use self::dispatch::Hands;
pub use self::flags::{Flags, connect, node_name};
use self::guard::Guard;
use self::messages::{Inbox, Message, Outbox};
pub use self::publisher::Publisher;
use crate::node::Root;
use crate::report::Board;
use crate::store::recording::Writer;
use crate::store::{Lock, StateDir};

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

/// Runs until SIGTERM or SIGINT. Once it has started, no failure but that of the process ends it.
pub fn run(flags: Flags, root: Root, state_dir: StateDir, record: Option<PathBuf>) -> anyhow::Result<()> {
    let fill_bytes_per_s = harden::measure_fill_rate();
    harden::refuse_huge_pages();
    let config_stamp = housekeeping::config_stamp(&flags);
    let config = Arc::new(flags.load_config()?);
    if config.kubeconfig.is_some() {
        connect(&config, None)?;
    }
    let record =
        record.map(|path| Writer::create(&path).with_context(|| format!("cannot record to {}", path.display())));
    let record = record.transpose()?;

    let (outbox, inbox) = messages::channel();
    let waker = outbox.clone();
    let board = Arc::new(Board::new(Box::new(move || waker.send(Message::Wake))));
    let shared = Shared { root, state_dir, board, outbox };
    let (chores, chores_inbox) = mpsc::channel();
    let (circumstances, watched) = tokio::sync::watch::channel(network::Circumstances::new(config.clone()));
    let network = network::start(shared.clone(), watched, chores.clone())?;

    let Some(lock) = wait_for_lock(&shared, &inbox) else { return Ok(()) };
    tracing::info!("evictguard {} starts in {} mode", env!("CARGO_PKG_VERSION"), config.mode);
    network.serve_status();
    housekeeping::start(shared.clone(), flags, config_stamp, chores_inbox, circumstances)?;
    let hands = Hands::new(shared.clone(), lock, network, chores)?;
    Guard::new(shared, config, hands, record, fill_bytes_per_s)?.run(&inbox);
    Ok(())
}

/// `None` if told to stop meanwhile, and `Some(None)` if there is no lock to be had.
fn wait_for_lock(shared: &Shared, inbox: &Inbox) -> Option<Option<Lock>> {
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
        match inbox.next_within(Duration::from_millis(250)) {
            Some(Message::Stop) => break,
            Some(Message::Wake) | None => {}
            Some(message) => deferred.push(message),
        }
    }
    None
}

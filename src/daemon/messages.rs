//! The one way to the guard thread.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::config::Config;
use crate::kubelet::Settings;
use crate::model::{News, Rung, Shortage};
use crate::node::disk::Filesystems;

/// What the other threads tell the guard.
pub enum Message {
    News(News),
    Config(Arc<Config>),
    Kubelet(Arc<Settings>),
    Filesystems(Filesystems),
    LinkedContainers(BTreeSet<String>),
    /// The cgroups of kubelet and the runtime.
    NodeServices(Vec<PathBuf>),
    NodeName(String),
    PausedByAnnotation(bool),
    /// The rungs that the API server does not allow, each with the reason.
    ApiRungs(BTreeMap<Rung, String>),
    /// The journals of shields and reserves cannot be written, or now can.
    KernelJournals(std::io::Result<()>),
    /// A problem begins, or with `None` ends.
    Problem(&'static str, Option<String>),
    /// The same for a shortage.
    Shortage(Shortage, Option<String>),
    Rehearse,
    Wake,
    Stop,
}

/// The inbox is for the thread that calls this.
pub fn channel() -> (Outbox, Inbox) {
    let (sender, receiver) = mpsc::channel();
    (Outbox { sender, guard: thread::current() }, Inbox(receiver))
}

/// Once the guard has stopped there is nobody to tell, which is no error.
#[derive(Clone)]
pub struct Outbox {
    sender: mpsc::Sender<Message>,
    guard: Thread,
}

impl Outbox {
    pub fn send(&self, message: Message) {
        self.sender.send(message).ok();
        self.guard.unpark();
    }

    pub fn problem(&self, key: &'static str, problem: Option<String>) {
        self.send(Message::Problem(key, problem));
    }
}

pub struct Inbox(mpsc::Receiver<Message>);

impl Inbox {
    /// It may give up early. `recv_timeout` would take a lock that a starved sender may hold, and costs twice as much.
    pub fn next_within(&self, patience: Duration) -> Option<Message> {
        self.0.try_recv().ok().or_else(|| {
            thread::park_timeout(patience);
            self.0.try_recv().ok()
        })
    }

    pub fn waiting(&self) -> impl Iterator<Item = Message> {
        self.0.try_iter()
    }
}

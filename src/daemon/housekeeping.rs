//! What changes seldom or may block: the guard's config, kubelet's settings and log links, and the host's own state.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::flags::places;
use super::network::Circumstances;
use super::{Flags, Message, Shared, spawn};
use crate::config::{self, Config};
use crate::model::{News, OVERHEAD_EVERY_S, Peaks, Resource, Shortage};
use crate::node::cgroups::Cgroups;
use crate::node::disk::{self, Filesystems};
use crate::node::kubelet::{self, Found};
use crate::node::{Stamp, host, overhead, shortages};
use crate::store::{PEAKS_FILE, saved};

/// Kubelet looks at its thresholds as often, so new ones are known by the time that they matter.
const ROUND: Duration = Duration::from_secs(10);
const HOST_EVERY: Duration = Duration::from_secs(OVERHEAD_EVERY_S as u64);
/// A search reads every process, so one that keeps failing is slowed down to this.
const SLOWEST_SEARCH: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq)]
pub enum Chore {
    Reload,
    ReadLinks,
    ReadHostUsage(Resource, Cgroups),
}

struct Housekeeper {
    shared: Shared,
    flags: Flags,
    circumstances: watch::Sender<Circumstances>,
    config: Arc<Config>,
    config_stamp: Stamp,
    kubelet: Option<Found>,
    /// The pods' cgroups, and those of kubelet and the runtime.
    cgroups: Option<(Cgroups, Vec<PathBuf>)>,
    shortages: BTreeSet<Shortage>,
    peaks: Peaks,
    next_look_at_host: Instant,
    /// When to search again, and how long was waited last time, while the search has not found everything.
    retry: Option<(Instant, Duration)>,
}

pub fn config_stamp(flags: &Flags) -> Stamp {
    let path = flags.config.as_deref().unwrap_or(Path::new(config::DEFAULT_PATH));
    Stamp::of(path)
}

/// `config_stamp` is from before the config was first read.
pub fn start(
    shared: Shared,
    flags: Flags,
    config_stamp: Stamp,
    chores: Receiver<Chore>,
    circumstances: watch::Sender<Circumstances>,
) -> anyhow::Result<()> {
    let config = circumstances.borrow().config.clone();
    spawn("housekeeping", 1024, move || {
        let mut keeper = Housekeeper {
            peaks: saved::load(&shared.state_dir.join(PEAKS_FILE)).unwrap_or_default(),
            shared,
            flags,
            circumstances,
            config,
            config_stamp,
            kubelet: None,
            cgroups: None,
            shortages: BTreeSet::new(),
            next_look_at_host: Instant::now(),
            retry: None,
        };
        keeper.search();
        let mut todo = Vec::new();
        loop {
            keeper.round(&todo);
            let until_retry = keeper.retry.map_or(ROUND, |(at, _)| at.saturating_duration_since(Instant::now()));
            todo = match chores.recv_timeout(ROUND.min(until_retry)) {
                Ok(chore) => chores.try_iter().chain([chore]).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
        }
    })
}

impl Housekeeper {
    fn round(&mut self, todo: &[Chore]) {
        if todo.contains(&Chore::ReadLinks) {
            self.shared.outbox.send(Message::LinkedContainers(disk::workload_containers(&self.shared.root)));
        }
        for (place, chore) in todo.iter().enumerate() {
            if let Chore::ReadHostUsage(resource, cgroups) = chore
                && !todo[..place].contains(chore)
            {
                let usage = host::usage(&self.shared.root, cgroups, *resource);
                self.shared.outbox.send(Message::News(News::HostUsage(*resource, usage)));
            }
        }
        let stamp = config_stamp(&self.flags);
        if std::mem::replace(&mut self.config_stamp, stamp) != stamp || todo.contains(&Chore::Reload) {
            self.reload();
        }
        let due = match self.retry {
            Some((at, _)) if Instant::now() >= at => true,
            _ => self.kubelet.as_ref().is_some_and(|found| !found.is_current(&self.shared.root)),
        };
        if due {
            self.search();
        }
        if Instant::now() >= self.next_look_at_host {
            self.next_look_at_host = Instant::now() + HOST_EVERY;
            self.check_shortages();
            self.record_overhead();
        }
    }

    /// For `advise`, which says itself when it has too little to go by.
    fn record_overhead(&mut self) {
        let Some((cgroups, services)) = &mut self.cgroups else { return };
        if let Some(found) = self.kubelet.as_ref().filter(|_| cgroups.parent.is_none()) {
            *cgroups = Cgroups::find(&self.shared.root, &found.settings.cgroup_root);
        }
        if let Some((reading, _)) = overhead::read(&self.shared.root, cgroups, services) {
            self.peaks.add(reading);
            saved::save(&self.shared.state_dir.join(PEAKS_FILE), &self.peaks).ok();
        }
    }

    /// The guard is not woken for nothing.
    fn check_shortages(&mut self) {
        let found = &mut self.shortages;
        for &shortage in Shortage::ALL {
            let sentence = shortages::check(&self.shared.root, shortage);
            if found.remove(&shortage) || sentence.is_some() {
                found.extend(sentence.is_some().then_some(shortage));
                self.shared.outbox.send(Message::Shortage(shortage, sentence));
            }
        }
    }

    fn reload(&mut self) {
        let loaded = self.flags.load_config();
        let problem = loaded.as_ref().err().map(|error| format!("keeping the previous config: {error:#}"));
        self.shared.outbox.problem("config", problem);
        self.shared.board.count_reload(loaded.is_ok());
        let Some(new) = loaded.ok().filter(|new| *new != *self.config).map(Arc::new) else { return };
        let old = std::mem::replace(&mut self.config, new.clone());
        let fixed = |it: &Config| {
            (
                it.listen,
                it.node.clone(),
                it.kubeconfig.clone(),
                it.api_server.clone(),
                it.recorder.clone(),
                it.publish_status,
            )
        };
        if fixed(&old) != fixed(&new) {
            tracing::warn!(
                "changes to listen, node, kubeconfig, apiServer, recorder and publishStatus take effect at the next start"
            );
        }
        tracing::info!("reloaded the config; the mode is {}", new.mode);
        self.shared.outbox.send(Message::Config(new.clone()));
        self.circumstances.send_modify(|circumstances| circumstances.config = new.clone());
        if old.kubelet != new.kubelet {
            self.search();
        }
    }

    fn search(&mut self) {
        let Shared { root, outbox, .. } = &self.shared;
        let found = kubelet::discover(root, &self.config.kubelet);
        let known = self.circumstances.borrow().kubelet.clone();
        let fallback = if known.is_some() {
            "its last thresholds stay in force"
        } else {
            "only the guard's own floors are in force"
        };
        outbox.problem("kubelet", found.as_ref().err().map(|error| format!("{error:#}; {fallback}")));
        self.kubelet = found.ok();
        let settings = self.kubelet.as_ref().map(|found| Arc::new(found.settings.clone())).or(known.clone());
        if let Some(settings) = settings.as_ref().filter(|&settings| Some(settings) != known.as_ref()) {
            let lines =
                settings.lines().into_iter().map(|line| format!("{} {}<{}", line.kind, line.signal, line.level));
            let lines = Some(lines.collect::<Vec<_>>().join(", ")).filter(|lines| !lines.is_empty());
            tracing::info!("kubelet's thresholds: {}", lines.as_deref().unwrap_or("none"));
            settings.notes.iter().for_each(|note| tracing::info!("{note}"));
            outbox.send(Message::Kubelet(settings.clone()));
        }
        let filesystems = Filesystems::find(root, &places(&self.config, &settings.clone().unwrap_or_default()));
        let no_layers = self.kubelet.is_some() && filesystems.layers_dir().is_none();
        let problem = "the container runtime's directory was not found, so imagefs is taken to be nodefs; set kubelet.runtimeRoot";
        outbox.problem("runtime", no_layers.then(|| problem.into()));
        outbox.send(Message::Filesystems(filesystems));
        if let Some(settings) = &settings {
            let cgroups = Cgroups::find(root, &settings.cgroup_root);
            let services = host::node_services(root, &cgroups);
            outbox.send(Message::NodeServices(services.clone()));
            self.cgroups = Some((cgroups, services));
        }
        self.circumstances.send_modify(|it| (it.kubelet, it.searched) = (settings, true));
        let wait = self.retry.map_or(Duration::from_secs(1), |(_, waited)| SLOWEST_SEARCH.min(waited * 2));
        self.retry = (self.kubelet.is_none() || no_layers).then(|| (Instant::now() + wait, wait));
    }
}

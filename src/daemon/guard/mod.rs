//! The thread that samples and decides. It never waits on the network, a disk, a log or another thread.

mod checks;
mod records;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;

use self::checks::{Pause, Reservation};
use super::dispatch::Hands;
use super::flags::is_in_pod;
use super::messages::{Inbox, Message};
use super::problems::Problems;
use super::workers::{Gauger, KernelJob, Scribe, Walker};
use super::{Shared, harden};
use crate::config::Config;
use crate::kubelet::Settings;
use crate::model::{Detail, KubeletVersion, News, Pod, Protection, Rung, Signal, Snapshot, Summary, Verdict};
use crate::node::cgroups::Cgroups;
use crate::node::clock;
use crate::node::disk::Filesystems;
use crate::node::sampler::Sampler;
use crate::policy::{Brakes, Pace, State};
use crate::store::recording::Writer;
use crate::store::tape::Tape;
use crate::store::{BRAKES_FILE, saved};

/// Every sample looks for the pause file too. This keeps a pause effective within 10 s between them.
const PAUSE_WHILE_GLANCING_MS: i64 = 8_000;

pub struct Guard {
    shared: Shared,
    config: Arc<Config>,
    state: State,
    sampler: Sampler,
    fill_bytes_per_s: i64,
    hands: Hands,
    gauger: Gauger,
    walker: Walker,
    scribe: Scribe,
    tape: Option<Tape>,
    /// For the next step.
    news: Vec<News>,
    problems: Problems,
    shortages: Problems,
    node: String,
    kubelet: Arc<Settings>,
    version: KubeletVersion,
    filesystems: Option<Filesystems>,
    api_rungs: BTreeMap<Rung, String>,
    /// Why each rung is unavailable, and what that was found from. `None` calls for a new look.
    rungs: Option<(Cgroups, BTreeMap<Rung, String>)>,
    pause: Pause,
    reservation: Reservation,
    saved_brakes: Brakes,
    has_kubelet: bool,
    is_place_logged: bool,
    /// As the config was at the start. A guard that fell silent half-way would go on looking calm.
    publishes: bool,
    /// What was last handed on for the Node, and when it was last made.
    summary: Option<Summary>,
    summarized_ms: i64,
    knows_pods: bool,
    /// The exposed workloads that have been logged.
    exposed: BTreeSet<String>,
    watch_down_ms: Option<i64>,
    /// `None` once systemd has been told.
    starting_ms: Option<i64>,
}

impl Guard {
    pub fn new(
        shared: Shared,
        config: Arc<Config>,
        hands: Hands,
        record: Option<Writer>,
        fill_bytes_per_s: i64,
    ) -> anyhow::Result<Self> {
        let brakes: Brakes = saved::load(&shared.state_dir.join(BRAKES_FILE)).unwrap_or_default();
        Ok(Self {
            state: State::with_brakes(brakes.clone()),
            saved_brakes: brakes,
            sampler: Sampler::new(shared.root.clone(), "/"),
            gauger: Gauger::start(shared.clone())?,
            walker: Walker::start(shared.clone())?,
            tape: if record.is_some() {
                Some(Tape::running())
            } else {
                (config.recorder.max_size_mib > 0).then(Tape::default)
            },
            scribe: Scribe::start(shared.outbox.clone(), record, config.recorder.clone())?,
            news: Vec::new(),
            problems: Problems::default(),
            shortages: Problems::default(),
            node: config.node.clone().unwrap_or_default(),
            kubelet: Arc::default(),
            version: KubeletVersion::default(),
            filesystems: None,
            api_rungs: BTreeMap::new(),
            rungs: None,
            pause: Pause::default(),
            reservation: Reservation::default(),
            has_kubelet: false,
            is_place_logged: false,
            publishes: config.publish_status,
            summary: None,
            summarized_ms: 0,
            knows_pods: false,
            exposed: BTreeSet::new(),
            watch_down_ms: None,
            starting_ms: Some(clock::monotonic_ms()),
            shared,
            config,
            fill_bytes_per_s,
            hands,
        })
    }

    pub fn run(mut self, inbox: &Inbox) {
        self.check_place();
        self.problems.set("hardening", harden::harden());
        self.hands.rehearse();
        tracing::debug!("memory can fill at {}/s", crate::model::text::bytes(self.fill_bytes_per_s));
        self.news.push(News::Watermark(self.sampler.watermark_bytes()));
        let mut pace = self.turn();
        while self.wait(inbox, pace).into_iter().chain(inbox.waiting()).all(|message| self.hear(message)) {
            pace = self.turn();
        }
        sd_notify::notify(&[NotifyState::Stopping]).ok();
        let leaving = self.is_being_deleted();
        let lock = self.hands.stop();
        if leaving {
            self.shared.state_dir.purge().ok();
        }
        // A thread that hangs in a write outlives the others and keeps every file open, so the lock goes first.
        drop(lock);
        let now_ms = clock::monotonic_ms();
        self.scribe.finish(self.tape.and_then(|mut tape| tape.take(now_ms, true)), now_ms);
        tracing::info!("stopped");
    }

    /// Returns when there is a message or it is time for a sample. On a calm node a glance that shows no change
    /// stands in for most samples, at a quarter of the cost.
    fn wait(&mut self, inbox: &Inbox, pace: Pace) -> Option<Message> {
        if pace.sleep_ms == 0 {
            return None;
        }
        let (glances, glances_per_pause_check) =
            (pace.glance_for_ms / pace.sleep_ms, PAUSE_WHILE_GLANCING_MS / pace.sleep_ms);
        for glance in 1.. {
            if let Some(message) = inbox.next_within(Duration::from_millis(pace.sleep_ms as u64)) {
                return Some(message);
            }
            if glance % glances_per_pause_check == 0 {
                self.check_pause(clock::monotonic_ms());
            }
            if glance >= glances || !self.news.is_empty() || self.has_work_left() || self.sampler.has_moved() {
                break;
            }
            self.shared.board.beat();
        }
        None
    }

    /// Whether something needs seeing to that no signal would call a sample for.
    fn has_work_left(&mut self) -> bool {
        self.hands.changes.has_work_left() || !self.scribe.is_idle()
    }

    /// Whether this is a pod that is going for good. Nothing would come after it to delete its state.
    fn is_being_deleted(&self) -> bool {
        let going = |pod: &Arc<Pod>| pod.protection == Some(Protection::Guard) && pod.deleted_by_unix_ms.is_some();
        is_in_pod() && self.state.pods().values().any(going)
    }

    /// Says whether to go on.
    fn hear(&mut self, message: Message) -> bool {
        match message {
            Message::Stop => return false,
            Message::Wake => {}
            Message::Rehearse => self.hands.rehearse(),
            Message::News(news) => self.take_news(news),
            Message::Config(config) => (self.config, self.rungs) = (config, None),
            Message::Kubelet(settings) => {
                self.sampler.relocate(Some(&settings.cgroup_root));
                self.news.push(News::KubeletLines(settings.lines()));
                self.reservation.reserved_bytes = Some(settings.reserved_memory_bytes());
                (self.kubelet, self.has_kubelet) = (settings, true);
            }
            Message::Filesystems(filesystems) => self.filesystems = Some(filesystems),
            Message::LinkedContainers(ids) => self.hands.linked_containers = Arc::new(ids),
            Message::NodeServices(cgroups) => self.hands.changes.ask(KernelJob::NodeServices(cgroups)),
            Message::NodeName(node) => self.node = node,
            Message::PausedByAnnotation(paused) => self.pause.by_annotation = paused,
            Message::ApiRungs(rungs) => (self.api_rungs, self.rungs) = (rungs, None),
            Message::KernelJournals(result) => {
                self.hands.changes.note_kernel_journals(result);
                self.rungs = None;
            }
            Message::Shortage(shortage, sentence) => drop(self.shortages.set(shortage.name(), sentence)),
            Message::Problem(key, problem) => {
                if key == "api" {
                    self.watch_down_ms =
                        problem.is_some().then(|| self.watch_down_ms.unwrap_or_else(clock::monotonic_ms));
                }
                self.problems.set(key, problem);
            }
        }
        true
    }

    fn take_news(&mut self, news: News) {
        match &news {
            News::Survey(_) => self.walker.busy = false,
            News::KubeletVersion(version) => self.version = *version,
            News::Pods(pods) => {
                self.check_exposure(pods);
                self.knows_pods = true;
                self.news.retain(|earlier| !matches!(earlier, News::Pods(_)));
            }
            News::Outcome(outcome) => {
                self.shared.board.count_action(outcome.rung, outcome.resource, outcome.verdict);
                if outcome.verdict == Verdict::Failed {
                    tracing::warn!(pod = &*outcome.pod, "the {} rung failed: {}", outcome.rung, outcome.detail);
                }
            }
            _ => {}
        }
        self.news.push(news);
    }

    /// One sample, one decision.
    fn turn(&mut self) -> Pace {
        let at_ms = clock::monotonic_ms();
        self.check_pause(at_ms);
        self.check_rungs(at_ms);
        self.news.extend(self.hands.frozen_pods_told_to_stop(at_ms).into_iter().map(News::Signalled));
        let view_wanted = self.shared.board.view_wanted();
        let snapshot = self.sample(at_ms, view_wanted == Some(Detail::All));
        if let Some(tape) = &mut self.tape {
            tape.before_step(&self.config, &self.state, at_ms);
        }
        let commands = self.state.step(&self.config, &snapshot);
        let outcomes = self.hands.carry_out(&commands, &self.state, &mut self.sampler);
        outcomes.into_iter().for_each(|outcome| self.take_news(News::Outcome(outcome)));

        self.time_reactions(&commands);
        if snapshot.census.is_some() || snapshot.news.iter().any(|news| matches!(news, News::Survey(_))) {
            self.hands.follow_up_measurement(&self.state, &self.sampler, at_ms);
            self.check_reservation();
        }
        self.problems.set("undo-holds", self.hands.changes.holds.problem());
        self.problems.set("unsolved", self.state.unsolved());
        self.check_place();
        self.check_sight(&snapshot);
        self.keep_records(snapshot, commands);
        if view_wanted.is_some() {
            self.publish_view(at_ms);
        }
        self.shared.board.beat();
        let pace = self.schedule();
        self.summarize(at_ms, pace);
        pace
    }

    /// `is_watched` says that a person waits for the pods' figures. A scrape shows none, and takes them as they are.
    fn sample(&mut self, at_ms: i64, is_watched: bool) -> Snapshot {
        self.sampler.hugepage_aware = self.kubelet.counts_hugepages(self.version);
        let (mut readings, strain) = self.sampler.sample(at_ms);
        self.gauger.add_to(&mut readings);
        let news = std::mem::take(&mut self.news);
        let mut snapshot = Snapshot { at_ms, unix_ms: clock::unix_ms(), readings, strain, census: None, news };
        let needed = self.state.wants_census(&snapshot);
        if needed || (is_watched && self.state.census_is_stale(&snapshot)) {
            let processes = !self.state.is_near_a_line(Signal::RealMemory) || self.state.is_near_a_line(Signal::Pids);
            snapshot.census = Some(self.sampler.census(self.state.pods(), processes));
            if self.state.wants_strain(at_ms) {
                self.sampler.read_strain(&mut snapshot.strain);
            }
        }
        snapshot
    }

    fn schedule(&mut self) -> Pace {
        let pace = self.state.pace(self.fill_bytes_per_s);
        if let Some(filesystems) = &self.filesystems {
            self.gauger.order(filesystems, pace.filesystems_every_ms);
            if let Some(need) = pace.survey {
                self.walker.order(filesystems, need, || {
                    self.sampler.list_pods();
                    self.sampler.pod_cgroups()
                });
            }
        }
        pace
    }
}

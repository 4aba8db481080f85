//! A made-up node that answers the policy's commands. Each history runs twice, with the guard and with only kubelet
//! and the kernel, and the first run is judged against the second.

mod effects;
mod kubelet;
mod load;
mod node;
mod plots;
mod promises;
pub mod random;
mod sensors;
pub mod tally;
mod tenant;

use std::sync::Arc;

use evictguard::config::Config;
use evictguard::model::{Command, Happening, News, Report, Snapshot};
use evictguard::policy::{State, SurveyNeed};

pub use self::load::{ENDLESS, Load};
pub use self::node::{Actor, Loss, Node, Pool};
pub use self::tenant::{Admission, Tenant};

/// A run goes on for this long after the node was overrun or came to rest, to see what the guard makes of that.
const AFTERMATH_MS: i64 = 20_000;

/// What a history came to with the guard.
pub struct Run {
    /// As it was at the end.
    pub node: Node,
    pub broken_promises: Vec<String>,
    /// Every command, with its time.
    pub commands: Vec<(i64, Command)>,
    /// The least room above a hard line or a floor.
    pub least_headroom: i64,
}

impl Run {
    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.commands.iter().filter_map(|(_, command)| command.as_report())
    }

    /// The pods that the guard evicted, deleted or signalled.
    pub fn victims(&self) -> impl Iterator<Item = &Loss> {
        self.node.losses.iter().filter(|loss| loss.by == Actor::Guard)
    }

    /// Kubelet found its line crossed, or a resource ran out.
    pub fn is_late(&self) -> bool {
        self.node.overrun_ms.is_some()
    }

    /// The time and the pod of the first decision, whether it was carried out or only reported.
    pub fn first_decision(&self) -> Option<(i64, String)> {
        let decisive = |report: &&Report| {
            matches!(report.happening, Happening::Decided | Happening::WouldAct | Happening::Trimmed)
        };
        self.reports().find(decisive).map(|report| (report.unix_ms, report.pod.clone().unwrap_or_default().name))
    }
}

/// The pods that kubelet and the kernel take by themselves. They act later than the guard, so they get longer.
pub fn run_alone(mut node: Node, seconds: i64) -> Vec<Loss> {
    let (mut rested_ms, end_ms) = (0, (seconds + 60) * 1_000);
    while node.now_ms < end_ms && node.now_ms - rested_ms < AFTERMATH_MS {
        node.advance(node.now_ms + 250);
        if !node.is_at_rest() {
            rested_ms = node.now_ms;
        }
    }
    node.losses
}

pub fn run(mut node: Node, config: &Config, seconds: i64) -> Run {
    let (mut state, mut watch) = (State::default(), promises::Watch::default());
    let (mut commands, mut least_headroom) = (Vec::new(), i64::MAX);
    let mut news = vec![News::KubeletLines(node.kubelet_lines()), News::SpareImages(node.spare_images.clone())];
    let (mut on_its_way, mut surveying, mut busy_ms) = (Vec::<(i64, News)>::new(), false, 0);
    let fill_bytes_per_s = node.fill_bytes_per_s();
    let has_disk = node.pools.iter().any(|pool| pool.resource.is_on_disk());
    while node.now_ms < (seconds * 1_000).min(node.overrun_ms.unwrap_or(busy_ms) + AFTERMATH_MS) {
        let now_ms = node.now_ms;
        news.extend(on_its_way.extract_if(.., |(at_ms, _)| *at_ms <= now_ms).map(|(_, news)| news));
        surveying &= !news.iter().any(|news| matches!(news, News::Survey(_)));
        if (now_ms == 0 || node.api_answers()) && std::mem::take(&mut node.pods_changed) {
            news.push(News::Pods(node.pods()));
        }
        news.extend(
            node.moving().filter(|it| it.has_signal_pending(now_ms)).map(|it| News::Signalled(it.pod.id.clone())),
        );
        let (readings, news) = (node.readings(), std::mem::take(&mut news));
        let mut snapshot = Snapshot { at_ms: now_ms, unix_ms: now_ms, readings, news, ..Snapshot::default() };
        if state.wants_census(&snapshot) {
            snapshot.census = Some(Arc::new(node.census()));
            snapshot.strain = node.strain();
        }
        for command in state.step(config, &snapshot) {
            watch.check(&node, config, &command);
            on_its_way.extend(node.obey(&command).map(|(at_ms, outcome)| (at_ms, News::Outcome(outcome))));
            commands.push((now_ms, command));
        }
        watch.check_deadlines(now_ms);

        let pace = state.pace(fill_bytes_per_s);
        if let Some(need) = pace.survey.filter(|_| has_disk && !surveying) {
            let survey = node.survey(if need == SurveyNeed::Routine { 4 } else { 1 });
            on_its_way.push((survey.finished_ms, News::Survey(Arc::new(survey))));
            surveying = true;
        }
        let sleep_ms = if has_disk { pace.sleep_ms.min(pace.filesystems_every_ms) } else { pace.sleep_ms };
        let wake_ms = on_its_way.iter().map(|(at_ms, _)| *at_ms).fold(now_ms + sleep_ms, i64::min);
        node.advance(wake_ms.max(now_ms + 1));
        least_headroom = node.pools.iter().map(|pool| node.headroom(pool)).fold(least_headroom, i64::min);
        if state.is_acting() || !node.is_at_rest() {
            busy_ms = node.now_ms;
        }
    }
    // A pause is the policy's way to stop.
    let pause = Snapshot { at_ms: node.now_ms, news: vec![News::Paused(true)], ..Snapshot::default() };
    state.step(config, &pause).iter().for_each(|command| watch.check(&node, config, command));
    Run { node, broken_promises: watch.finish(), commands, least_headroom }
}

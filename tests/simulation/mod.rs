//! A made-up node that answers the policy's commands, and checks each against the guard's promises as it comes.

mod node;
mod promises;
pub mod random;
pub mod tally;

use std::collections::BTreeSet;
use std::sync::Arc;

use evictguard::config::Config;
use evictguard::model::{Command, Happening, News, Outcome, PodId, Report, Resource, Rung, Snapshot, Stop, Verdict};
use evictguard::policy::{State, SurveyNeed};

pub use self::node::{Load, Node, Tenant};

/// What one history came to.
#[derive(Default)]
pub struct Run {
    pub broken_promises: Vec<String>,
    /// Every command, with its time.
    pub commands: Vec<(i64, Command)>,
    /// The pods that were evicted, deleted or signalled.
    pub victims: BTreeSet<PodId>,
    /// The least room above the nearest hard line or floor.
    pub least_headroom: i64,
    /// Kubelet evicted, or the resource ran out.
    pub overrun: bool,
    /// For each victim that needs less than `timing.maxGrace` to shut down, whether it was killed first.
    pub cut_short: Vec<bool>,
}

impl Run {
    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.commands.iter().filter_map(|(_, command)| command.as_report())
    }

    /// The time and the pod of the first decision, whether it was carried out or only reported.
    pub fn first_decision(&self) -> Option<(i64, String)> {
        let decisive = |report: &&Report| {
            matches!(report.happening, Happening::Decided | Happening::WouldAct | Happening::Trimmed)
        };
        self.reports().find(decisive).map(|report| (report.unix_ms, report.pod.clone().unwrap_or_default().name))
    }
}

/// Runs until the time is up or the node is overrun.
pub fn run(mut node: Node, config: &Config, seconds: i64) -> Run {
    let (mut state, mut run) = (State::default(), Run { least_headroom: i64::MAX, ..Run::default() });
    let mut news = vec![News::KubeletLines(node.kubelet_lines())];
    let (mut due, mut told_pods, mut surveying) = (Vec::<(i64, News)>::new(), Vec::new(), false);
    let mut watch = promises::Watch::default();
    while node.now_ms < seconds * 1_000 && !run.overrun {
        let now_ms = node.now_ms;
        news.extend(due.extract_if(.., |(at_ms, _)| *at_ms <= now_ms).map(|(_, news)| news));
        surveying &= !news.iter().any(|news| matches!(news, News::Survey(_)));
        if (now_ms == 0 || node.api_answers()) && node.pods() != told_pods {
            told_pods = node.pods();
            news.push(News::Pods(told_pods.clone()));
        }
        let readings = node.readings();
        let mut snapshot = Snapshot {
            at_ms: now_ms,
            unix_ms: now_ms,
            readings,
            news: std::mem::take(&mut news),
            ..Snapshot::default()
        };
        if state.wants_census(config, &snapshot) {
            snapshot.census = Some(Arc::new(node.census()));
            snapshot.strain = node.strain();
        }
        for command in state.step(config, &snapshot) {
            run.broken_promises.extend(
                watch.check(&node, config, &command).map(|promise| format!("{promise}: {command:?} at {now_ms} ms")),
            );
            due.extend(
                obey(&mut node, &command, &mut run.victims).map(|(at_ms, outcome)| (at_ms, News::Outcome(outcome))),
            );
            run.commands.push((now_ms, command));
        }

        let pace = state.pace(config, node.fill_bytes_per_s());
        if node.resource.is_on_disk()
            && !surveying
            && let Some(need) = pace.survey
        {
            let survey = node.survey(if need == SurveyNeed::Routine { 4 } else { 1 });
            due.push((survey.finished_ms, News::Survey(Arc::new(survey))));
            surveying = true;
        }
        let sleep_ms =
            if node.resource.is_on_disk() { pace.sleep_ms.min(pace.filesystems_every_ms) } else { pace.sleep_ms };
        let wake_ms = due.iter().map(|(at_ms, _)| *at_ms).chain([now_ms + sleep_ms]).min().unwrap_or(now_ms);
        run.overrun = node.advance(wake_ms.max(now_ms + 1));
        run.least_headroom = run.least_headroom.min(node.headroom());
    }
    let willing = |it: &&Tenant| it.shutdown_ms < config.timing.max_grace.as_millis() as i64;
    let victims = node.tenants.iter().filter(|it| run.victims.contains(&it.pod.id));
    run.cut_short = victims.filter(willing).map(|it| it.cut_short).collect();
    // A pause is the policy's way to stop.
    let pause = Snapshot { at_ms: node.now_ms, news: vec![News::Paused(true)], ..Snapshot::default() };
    let last = state.step(config, &pause);
    run.broken_promises
        .extend(last.iter().filter_map(|command| watch.check(&node, config, command)).map(str::to_owned));
    run.broken_promises.extend(watch.leftovers().map(str::to_owned));
    run
}

/// Returns the outcome, and when the policy hears of it.
fn obey(node: &mut Node, command: &Command, victims: &mut BTreeSet<PodId>) -> Option<(i64, Outcome)> {
    let (now_ms, answers, latency_ms) = (node.now_ms, node.api_answers(), node.api.latency_ms);
    let (rung, pod, after_ms, verdict) = match command {
        Command::Report(_) | Command::Shield(_) | Command::Steer(_) => return None,
        Command::Trim { pod, bytes } => {
            node.tenant(pod).trim(*bytes);
            (Rung::Trim, pod, 300, Verdict::Done)
        }
        Command::Hold { pod, .. } => {
            node.tenant(pod).hold();
            (Rung::Hold, pod, 0, Verdict::Done)
        }
        Command::Release { pod, .. } => {
            node.tenant(pod).release();
            return None;
        }
        Command::Evict { pod, .. } if !answers => (Rung::Evict, pod, 3_000, Verdict::Unanswered),
        Command::Override { pod, .. } if !answers => (Rung::Override, pod, 3_000, Verdict::Unanswered),
        Command::Evict { pod, .. } if node.tenant(pod).budget => (Rung::Evict, pod, latency_ms, Verdict::Refused),
        Command::Evict { pod, grace_s, .. } | Command::Override { pod, grace_s, .. } => {
            node.tenant(pod).delete(now_ms + latency_ms + 300, *grace_s);
            victims.insert(pod.clone());
            (
                if matches!(command, Command::Evict { .. }) { Rung::Evict } else { Rung::Override },
                pod,
                latency_ms,
                Verdict::Done,
            )
        }
        Command::Signal { pod, stop, .. } => {
            node.tenant(pod).signal(now_ms, *stop == Stop::Kill);
            victims.insert(pod.clone());
            (Rung::Signal, pod, 0, Verdict::Done)
        }
    };
    let resource = if rung == Rung::Trim { Resource::Memory } else { node.resource };
    Some((now_ms + after_ms, Outcome { rung, pod: pod.clone(), resource, verdict, detail: String::new() }))
}

//! The `status` screen: as much detail as the terminal has room for, with what is urgent at the top.

use std::cmp::Reverse;

use clap::builder::styling::Style;

use super::paint::{ALARM, FAINT, GOOD, HEADING, PLAIN, Paint, WARNING, elide, wrap};
use super::signals::{self, Row, danger_style, short};
use super::{clock, queues};
use crate::model::text::{duration, printable};
use crate::model::{Danger, EXPOSED_REMEDY, GuardState, Mode, OFF_NODE_NOTE, Resource, View, unreserved_advice};
use crate::report::knows_pods;

/// A view is at most 1.5 s old while the guard answers.
const STALE_MS: i64 = 5_000;
const LABEL_WIDTH: usize = 9;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

#[derive(Clone, Copy)]
struct Detail {
    /// Rows of the orders for the resource that is under pressure, and for each of the others.
    pressed_depth: usize,
    depth: usize,
    reports: usize,
    spaced: bool,
}

const fn detail(pressed_depth: usize, depth: usize, reports: usize, spaced: bool) -> Detail {
    Detail { pressed_depth, depth, reports, spaced }
}

/// From the richest. A depth of 0 hides the other resources, but only while one is under pressure.
const DETAILS: [Detail; 11] = [
    detail(8, 3, 10, true),
    detail(5, 3, 5, true),
    detail(4, 2, 3, true),
    detail(3, 2, 2, true),
    detail(3, 1, 3, true),
    detail(3, 1, 2, true),
    detail(3, 0, 2, true),
    detail(3, 0, 2, false),
    detail(3, 0, 1, false),
    detail(2, 0, 1, false),
    detail(1, 0, 1, false),
];

/// Without a size, as for a pipe, no name is cut and no sentence is wrapped. Even the least detail may be too high.
pub fn screen(view: &View, now_unix_ms: i64, size: Option<Size>, colour: bool) -> String {
    let rows = signals::fold(&view.signals);
    let screen = Screen { view, now_unix_ms, rows, columns: size.map(|size| size.columns), paint: Paint { colour } };
    let mut lines = Vec::new();
    for detail in DETAILS {
        lines = screen.lines(detail);
        // One row stays free for the prompt.
        if size.is_none_or(|size| lines.len() < size.rows) {
            break;
        }
    }
    lines.join("\n") + "\n"
}

/// The states that need no attention are in lower case.
pub(super) fn word(state: GuardState) -> String {
    let word = state.name().replace('-', " ");
    if matches!(state, GuardState::Calm | GuardState::Paused | GuardState::NoKubelet) {
        word
    } else {
        word.to_uppercase()
    }
}

pub(super) fn style(state: GuardState) -> Style {
    match state {
        GuardState::Calm => GOOD,
        GuardState::NoKubelet => PLAIN,
        _ if state <= GuardState::Blind => ALARM,
        _ => WARNING,
    }
}

struct Screen<'a> {
    view: &'a View,
    now_unix_ms: i64,
    rows: Vec<Row<'a>>,
    columns: Option<usize>,
    paint: Paint,
}

impl Screen<'_> {
    fn lines(&self, detail: Detail) -> Vec<String> {
        let acting = self.view.actions.first().map(|action| action.resource);
        let pressed = acting.or(self.worst().map(Row::resource));
        let depth = |resource: Resource| match pressed {
            Some(pressed) if pressed == resource => detail.pressed_depth,
            Some(_) => detail.depth,
            None => detail.depth.max(1),
        };
        let sections = [
            self.urgent(),
            signals::table(&self.rows, self.columns.unwrap_or(80), self.paint),
            queues::table(&self.view.orders, depth, self.width(), self.paint),
            [
                if pressed.is_none() { [self.exposed(), self.unreserved()].concat() } else { Vec::new() },
                self.rungs(),
                self.brakes(),
                self.recent(detail.reports),
            ]
            .concat(),
        ];
        let sections: Vec<_> = sections.into_iter().filter(|section| !section.is_empty()).collect();
        let body = if detail.spaced { sections.join(&String::new()) } else { sections.concat() };
        [vec![self.title()], body].concat()
    }

    fn width(&self) -> usize {
        self.columns.unwrap_or(usize::MAX)
    }

    /// The signal in most danger, if any is.
    fn worst(&self) -> Option<&Row<'_>> {
        let soonest = |row: &Row| row.line().and_then(|line| line.reached_in_ms).unwrap_or(i64::MAX);
        let in_danger = self.rows.iter().filter(|row| row.danger() > Danger::Calm);
        in_danger.min_by_key(|row| (Reverse(row.danger()), soonest(row)))
    }

    fn stale_for_ms(&self) -> Option<i64> {
        Some(self.now_unix_ms.saturating_sub(self.view.unix_ms)).filter(|age_ms| *age_ms > STALE_MS)
    }

    fn title(&self) -> String {
        let view = self.view;
        let (state, style) = match view.state() {
            _ if self.stale_for_ms().is_some() => ("STALE".into(), ALARM),
            state => (word(state), style(state)),
        };
        let pods = format!("{} pods, {} protected  ", view.pods, view.protected_pods);
        let pods = if self.width() >= 72 && knows_pods(view) { &pods } else { "" };
        let paused = if view.brakes.paused && state != word(GuardState::Paused) { "paused  " } else { "" };
        let facts = format!("{paused}{} mode  {pods}{}", view.mode, clock(view.unix_ms, "%H:%M:%SZ"));
        let room = self.width().saturating_sub(state.len() + 4);
        let node = elide(&printable(&view.node), room.saturating_sub(facts.len()).max(room / 4));
        let facts = elide(&facts, room.saturating_sub(node.chars().count()));
        format!("{}  {}  {facts}", self.paint.with(HEADING, &node), self.paint.with(style, &state))
    }

    fn urgent(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(age_ms) = self.stale_for_ms() {
            let text = format!("The guard's loop is not answering. This view is {} old.", duration(age_ms));
            lines.extend(self.entry("Stale", ALARM, &text));
        }
        if let Some(row) = self.worst() {
            lines.extend(self.entry("Pressure", danger_style(row.danger()), &pressure(row).unwrap_or_default()));
        }
        for action in &self.view.actions {
            let held = if action.held_pods > 0 { format!(", {} held", action.held_pods) } else { String::new() };
            let (pod, age) = (format!("{}/{}", action.namespace, action.name), duration(action.age_ms));
            lines.extend(self.entry(
                "Acting",
                ALARM,
                &format!("{pod}: {} ({}, {age}{held})", action.stage, action.resource),
            ));
        }
        lines.extend(self.view.shortages.values().flat_map(|shortage| self.entry("Shortage", WARNING, shortage)));
        // Missing rungs have a line of their own.
        let problems = self.view.real_problems().filter(|(key, _)| *key != "rungs");
        lines.extend(problems.flat_map(|(_, problem)| self.entry("Problem", WARNING, problem)));
        if self.view.off_node {
            lines.extend(self.entry("Note", FAINT, OFF_NODE_NOTE));
        }
        lines
    }

    fn exposed(&self) -> Vec<String> {
        let Some((first, others)) = self.view.exposed_pods.split_first() else { return Vec::new() };
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        self.entry(
            "Exposed",
            WARNING,
            &format!("Kubelet may evict networking pods: {first}{others}. {EXPOSED_REMEDY}."),
        )
    }

    fn unreserved(&self) -> Vec<String> {
        self.view.unreserved_bytes.map_or(Vec::new(), |bytes| self.entry("Advice", FAINT, &unreserved_advice(bytes)))
    }

    fn rungs(&self) -> Vec<String> {
        let rungs = &self.view.rungs;
        let usable: Vec<_> = rungs.iter().filter(|(_, why)| why.is_none()).map(|(rung, _)| rung.name()).collect();
        let text = match self.view.mode {
            Mode::Report => "none: report mode only says what it would do".into(),
            _ if usable.is_empty() => "none".into(),
            _ => usable.join(", "),
        };
        // One missing privilege often takes several rungs.
        let mut missing: Vec<(&str, Vec<&str>)> = Vec::new();
        for (rung, why) in rungs.iter().filter_map(|(rung, why)| Some((rung.name(), why.as_deref()?))) {
            match missing.iter_mut().find(|(known, _)| *known == why) {
                Some((_, rungs)) => rungs.push(rung),
                None => missing.push((why, vec![rung])),
            }
        }
        let missing: Vec<_> = missing.iter().map(|(why, rungs)| format!("no {} ({why})", rungs.join(" or "))).collect();
        if missing.is_empty() {
            return self.entry("Rungs", FAINT, &text);
        }
        [self.entry("Rungs", FAINT, &text), self.entry("Missing", WARNING, &missing.join("; "))].concat()
    }

    fn brakes(&self) -> Vec<String> {
        let brakes = &self.view.brakes;
        let (victims, cap) = (brakes.victims, brakes.max_victims);
        let mut limits = vec![format!("{victims} of at most {cap} in ten minutes")];
        limits.extend((victims >= cap).then(|| "cap REACHED".into()));
        limits.extend(brakes.open_breakers.iter().map(|resource| format!("{resource} breaker OPEN")));
        self.entry("Victims", if limits.len() == 1 { FAINT } else { WARNING }, &limits.join("; "))
    }

    /// Newest first, so that a screen that is cut off loses the oldest.
    fn recent(&self, count: usize) -> Vec<String> {
        if self.view.recent.is_empty() {
            return self.entry("Recent", FAINT, "no decisions");
        }
        let entries = self.view.recent.iter().rev().take(count).flat_map(|report| {
            let age = match self.now_unix_ms.saturating_sub(report.unix_ms) {
                ..1_000 => "now".into(),
                age_ms => duration(age_ms) + " ago",
            };
            let style = if report.happening.is_routine() { GOOD } else { WARNING };
            self.entry(&age, style, &format!("{}: {}", report.happening.reason(), report.message))
        });
        entries.collect()
    }

    /// A label, and text that wraps beside it.
    fn entry(&self, label: &str, style: Style, text: &str) -> Vec<String> {
        let labels = [(label, style)].into_iter().chain(std::iter::repeat(("", PLAIN)));
        let lines = wrap(&printable(text), self.width().saturating_sub(LABEL_WIDTH));
        let beside = |((label, style), line): ((&str, Style), String)| {
            self.paint.with(style, &format!("{label:LABEL_WIDTH$}")) + &line
        };
        labels.zip(lines).map(beside).collect()
    }
}

/// `memory.available is 140Mi above its hard line (kubelet's default), falling 30Mi/s`
fn pressure(row: &Row) -> Option<String> {
    let (line, show) = (row.line()?, |amount: i64| short(row.resource(), amount.saturating_abs()));
    let side = if line.headroom < 0 { "below" } else { "above" };
    let trend = match row.view.falling_per_s {
        0 => "steady".into(),
        rate => format!("{} {}/s", if rate > 0 { "falling" } else { "rising" }, show(rate)),
    };
    Some(format!(
        "{} is {} {side} its {} line ({}), {trend}",
        row.view.signal,
        show(line.headroom),
        line.kind,
        line.source
    ))
}

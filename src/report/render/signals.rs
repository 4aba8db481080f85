//! The signals on the status screen, each with a bar.

use clap::builder::styling::Style;

use super::paint::{ALARM, FAINT, GOOD, PLAIN, Paint, WARNING, elide};
use crate::model::text::{aligned, duration};
use crate::model::{Danger, LineView, Resource, SignalView};

const BAR_CELLS: std::ops::RangeInclusive<usize> = 8..=40;

pub fn danger_style(danger: Danger) -> Style {
    match danger {
        Danger::Calm => GOOD,
        Danger::Near => WARNING,
        Danger::Past => ALARM,
    }
}

/// One signal, or several that measure the same filesystem.
pub struct Row<'a> {
    pub view: &'a SignalView,
    signals: usize,
}

/// Roles that share a device read the same. Each such group shows as the role whose line is nearest.
pub fn fold(signals: &[SignalView]) -> Vec<Row<'_>> {
    let reading = |view: &SignalView| (view.signal.resource(), view.capacity, view.available);
    let mut rows: Vec<Row> = Vec::new();
    for view in signals {
        let row = Row { view, signals: 1 };
        match rows.iter_mut().find(|known| row.resource().is_on_disk() && reading(known.view) == reading(view)) {
            Some(known) => {
                known.signals += 1;
                if row.headroom() < known.headroom() {
                    known.view = view;
                }
            }
            None => rows.push(row),
        }
    }
    rows
}

impl Row<'_> {
    pub fn resource(&self) -> Resource {
        self.view.signal.resource()
    }

    pub fn line(&self) -> Option<&LineView> {
        self.view.lines.first()
    }

    fn headroom(&self) -> i64 {
        self.line().map_or(i64::MAX, |line| line.headroom)
    }

    pub fn danger(&self) -> Danger {
        self.view.danger()
    }

    fn name(&self) -> String {
        let folded = if self.signals > 1 { format!(" ({} fs)", self.signals) } else { String::new() };
        format!("{}{folded}", self.view.signal)
    }

    fn cells(&self, name_width: usize, bar_cells: Option<usize>, paint: Paint) -> String {
        let show = |amount| short(self.resource(), amount);
        let style = if self.danger() == Danger::Calm { PLAIN } else { danger_style(self.danger()) };
        let bar = bar_cells.map(|cells| self.bar(cells, paint) + "\t").unwrap_or_default();
        let line = self.line().map_or("none\t-\t-".into(), |line| {
            let time = if line.headroom < 0 { "past".into() } else { line.reached_in_ms.map_or("-".into(), duration) };
            let (headroom, time) = (paint.with(style, &show(line.headroom)), paint.with(style, &time));
            format!("{} {}\t{headroom}\t{time}", line.kind, show(line.level))
        });
        let name = paint.with(style, &elide(&self.name(), name_width));
        format!("{name}\t{bar}{}\t{line}\n", show(self.view.available))
    }

    /// Fills from the left with what is used, and reaches the mark only when the line is crossed.
    fn bar(&self, cells: usize, paint: Paint) -> String {
        let cell_of = |available| ((1.0 - self.view.share(available)) * cells as f64).round() as usize;
        let mark = self.line().map(|line| cell_of(line.level).min(cells - 1));
        let used = cell_of(self.view.available).min(cells);
        let used = match mark {
            Some(mark) if self.headroom() < 0 => used.max(mark + 1),
            Some(mark) => used.min(mark),
            None => used,
        };
        let glyph = |cell| match (cell < used, Some(cell) == mark) {
            (true, true) => '╋',
            (true, false) => '━',
            (false, true) => '┃',
            (false, false) => '·',
        };
        let (used, free): (String, String) = ((0..used).map(glyph).collect(), (used..cells).map(glyph).collect());
        paint.with(danger_style(self.danger()), &used) + &free
    }
}

/// The bars take the width that the figures leave, and go where there is too little. After that the names shrink.
pub fn table(rows: &[Row], width: usize, paint: Paint) -> Vec<String> {
    let table = |name_width: usize, bar_cells: Option<usize>, paint: Paint| {
        let heading = format!("SIGNAL\t{}FREE\tLINE\tHEADROOM\tIN", bar_cells.map_or("", |_| "USED\t"));
        let cells: String = rows.iter().map(|row| row.cells(name_width, bar_cells, paint)).collect();
        let table = aligned(&format!("{heading}\n{cells}"));
        let styles = [FAINT].into_iter().chain(std::iter::repeat(PLAIN));
        table.lines().zip(styles).map(|(line, style)| paint.with(style, line)).collect::<Vec<_>>()
    };
    let names = rows.iter().map(|row| row.name().len()).max().unwrap_or(0);
    let figures =
        table(names, None, Paint { colour: false }).iter().map(|line| line.chars().count()).max().unwrap_or(0);
    let room = width.saturating_sub(figures + 2).min(*BAR_CELLS.end());
    table(names.saturating_sub(figures.saturating_sub(width)), BAR_CELLS.contains(&room).then_some(room), paint)
}

/// Like [`Resource::show`], but with large counts cut down too: `4.2M`.
pub fn short(resource: Resource, amount: i64) -> String {
    match (resource, amount.unsigned_abs()) {
        (Resource::Memory | Resource::Disk, _) | (_, ..100_000) => resource.show(amount),
        (_, ..1_000_000) => format!("{}k", amount / 1_000),
        (_, ..100_000_000) => format!("{:.1}M", amount as f64 / 1e6),
        (_, ..1_000_000_000) => format!("{}M", amount / 1_000_000),
        _ => format!("{:.1}G", amount as f64 / 1e9),
    }
}

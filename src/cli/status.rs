//! `evictguard status`.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use super::output::{self, Format, OutputArgs};
use super::{Exit, StateArgs};
use crate::model::View;
use crate::model::text::printable;
use crate::node::clock;
use crate::report::render::{self, Size};
use crate::report::socket;

/// The guard makes no more than one full view a second.
const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Update every second; with -o json, print one view a line
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    state: StateArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let directory = args.state.directory();
    let view = socket::fetch(&directory)?;
    match (args.watch, args.output.output) {
        (true, format) => watch(&directory, view, format)?,
        (false, Format::Text) => output::print(&screen(&view, terminal()))?,
        (false, Format::Json) => args.output.print(&view, |_| String::new())?,
    }
    Ok(Exit::Fine)
}

/// Outlasts a restart of the guard. Ends with a signal, or when the reader leaves.
fn watch(directory: &Path, first: View, format: Format) -> anyhow::Result<()> {
    let mut view = anyhow::Ok(first);
    let mut drawn = false;
    loop {
        let size = terminal().filter(|_| format == Format::Text);
        let frame = match (&view, size) {
            (Ok(view), Some(size)) => redraw(&screen(view, Some(size)), size, drawn),
            (Ok(view), None) if format == Format::Json => serde_json::to_string(view)? + "\n",
            (Ok(view), None) => screen(view, None) + "\n",
            (Err(error), Some(size)) => redraw(&waiting(error), size, false),
            (Err(error), None) if drawn => io::stderr().write_all(waiting(error).as_bytes()).map(|()| String::new())?,
            (Err(_), None) => String::new(),
        };
        drawn = view.is_ok();
        let mut stdout = io::stdout();
        match stdout.write_all(frame.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            result => result?,
        }
        std::thread::sleep(REFRESH);
        view = socket::fetch(directory);
    }
}

fn waiting(error: &anyhow::Error) -> String {
    format!("evictguard: {} (trying again)\n", printable(&format!("{error:#}")))
}

/// Paints over the last frame. It sets no mode of the terminal, so there is nothing to restore after any kind of exit,
/// and the last frame stays on the screen.
fn redraw(frame: &str, size: Size, drawn: bool) -> String {
    const HOME: &str = "\x1b[H";
    const CLEAR_SCREEN: &str = "\x1b[2J";
    const CLEAR_LINE: &str = "\x1b[2K";
    const CLEAR_BELOW: &str = "\x1b[J";
    let lines: String = frame.lines().take(size.rows.max(2) - 1).map(|line| format!("{CLEAR_LINE}{line}\n")).collect();
    format!("{HOME}{}{lines}{CLEAR_BELOW}", if drawn { "" } else { CLEAR_SCREEN })
}

fn screen(view: &View, size: Option<Size>) -> String {
    let colour = size.is_some() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    render::screen(view, clock::unix_ms(), size, colour)
}

/// Absent unless standard output is a terminal that takes escape codes.
fn terminal() -> Option<Size> {
    if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
        return None;
    }
    // `kubectl exec -t` sends the size a moment after the command has started.
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    let (columns, rows) = size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()));
    Some(Size { columns, rows })
}

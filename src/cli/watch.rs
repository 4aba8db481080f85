//! `--watch`: showing something again and again.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::output::Format;
use crate::model::text::printable;
use crate::report::render::Size;

/// However long a look takes, it waits this many times as long, so that a large cluster is not kept busy.
const REST_TIMES: u32 = 10;

/// Outlasts a failure to look. Ends with a signal, or when the reader leaves.
pub fn watch<T: Serialize>(
    format: Format,
    least_pause: Duration,
    mut look: impl FnMut() -> anyhow::Result<T>,
    text: impl Fn(&T, Option<Size>) -> String,
) -> anyhow::Result<()> {
    let (mut began, mut drawn) = (Instant::now(), false);
    let mut seen = Ok(look()?);
    loop {
        let rest = seen.as_ref().map_or(Duration::ZERO, |_| began.elapsed() * REST_TIMES);
        let size = terminal().filter(|_| format == Format::Text);
        let frame = match (&seen, size) {
            (Ok(seen), Some(size)) => redraw(&text(seen, Some(size)), size, drawn),
            (Ok(seen), None) if format == Format::Json => serde_json::to_string(seen)? + "\n",
            (Ok(seen), None) => text(seen, None) + "\n",
            (Err(error), Some(size)) => redraw(&waiting(error), size, false),
            (Err(error), None) if drawn => io::stderr().write_all(waiting(error).as_bytes()).map(|()| String::new())?,
            (Err(_), None) => String::new(),
        };
        drawn = seen.is_ok();
        let mut stdout = io::stdout();
        match stdout.write_all(frame.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            result => result?,
        }
        std::thread::sleep(least_pause.max(rest));
        began = Instant::now();
        seen = look();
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

/// Absent unless standard output is a terminal that takes escape codes.
pub fn terminal() -> Option<Size> {
    if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
        return None;
    }
    // `kubectl exec -t` sends the size a moment after the command has started.
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    let (columns, rows) = size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()));
    Some(Size { columns, rows })
}

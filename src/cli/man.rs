//! `evictguard man`: one page for every subcommand.

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::{Cli, Exit, output};
use crate::config;

const EXIT_STATUS: &[(&str, &str)] =
    &[("0", "Fine."), ("1", "Findings, or a failed check or drain."), ("2", "The command could not run.")];

const FILES: &[(&str, &str)] = &[
    (config::DEFAULT_PATH, "Settings. The file and each of its keys are optional."),
    ("/run/evictguard", "The lock, the undo journal, saved pods and the status socket."),
    ("/run/evictguard/paused", "While this file exists, the guard takes no action."),
    ("/var/lib/evictguard", "Recordings."),
];

#[derive(clap::Args)]
pub struct Args {}

pub(super) fn run(_: Args) -> anyhow::Result<Exit> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let man = Man::new(command.clone());
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    Roff::new().control("SH", ["COMMANDS"]).to_writer(&mut page)?;
    render_subcommands(&command, &mut page)?;
    for (title, entries) in [("EXIT STATUS", EXIT_STATUS), ("FILES", FILES)] {
        let mut section = Roff::new();
        section.control("SH", [title]);
        for &(term, meaning) in entries {
            section.control("TP", []).text([bold(term)]).text([roman(meaning)]);
        }
        section.to_writer(&mut page)?;
    }
    output::print(&String::from_utf8(page)?)?;
    Ok(Exit::Fine)
}

fn render_subcommands(parent: &Command, page: &mut Vec<u8>) -> anyhow::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        if command.has_subcommands() {
            render_subcommands(command, page)?;
            continue;
        }
        let man = Man::new(command.clone());
        let mut body = Vec::new();
        man.render_synopsis_section(&mut body)?;
        man.render_description_section(&mut body)?;
        man.render_options_section(&mut body)?;
        Roff::new().control("SS", [command.get_bin_name().unwrap_or_default()]).to_writer(page)?;
        // What would be a section on the subcommand's own page is a paragraph here.
        for line in String::from_utf8(body)?.lines() {
            page.extend(if line.starts_with(".SH") { ".PP" } else { line }.bytes().chain(*b"\n"));
        }
    }
    Ok(())
}

//! `evictguard completions`.

use clap::CommandFactory;

use super::{Cli, Exit, output};

#[derive(clap::Args)]
pub struct Args {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "evictguard", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(Exit::Fine)
}

//! `evictguard rank`.

use super::Exit;
use super::output::OutputArgs;
use super::run::GuardArgs;
use crate::daemon::once;
use crate::model::Resource;
use crate::model::text::printable;
use crate::report::render;

#[derive(clap::Args)]
pub struct Args {
    /// What the node is short of
    #[arg(long, default_value = "memory", value_enum)]
    signal: Resource,
    #[command(flatten)]
    guard: GuardArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let (flags, root) = args.guard.into_parts();
    let warn = |warning: String| eprintln!("evictguard: {}", printable(&warning));
    let orders = once::orders(flags.load_config()?, &root, args.signal, warn)?;
    args.output.print(&orders, |orders| render::orders(args.signal, orders, None, false))?;
    Ok(Exit::Fine)
}

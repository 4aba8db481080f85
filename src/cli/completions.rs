//! `evictguard completions`.

#[derive(clap::Args)]
pub struct Args {}

pub(super) fn run(_: Args) -> anyhow::Result<super::Exit> {
    anyhow::bail!("completions is not built yet")
}

//! `evictguard config`.

#[derive(clap::Args)]
pub struct Args {}

pub(super) fn run(_: Args) -> anyhow::Result<super::Exit> {
    anyhow::bail!("config is not built yet")
}

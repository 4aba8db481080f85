//! `evictguard thresholds`.

#[derive(clap::Args)]
pub struct Args {}

pub(super) fn run(_: Args) -> anyhow::Result<super::Exit> {
    anyhow::bail!("thresholds is not built yet")
}

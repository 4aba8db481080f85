//! `evictguard man`.

#[derive(clap::Args)]
pub struct Args {}

pub(super) fn run(_: Args) -> anyhow::Result<super::Exit> {
    anyhow::bail!("man is not built yet")
}

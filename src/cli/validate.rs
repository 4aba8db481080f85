//! `evictguard validate`.

#[derive(clap::Args)]
pub struct Args {}

pub(super) fn run(_: Args) -> anyhow::Result<super::Exit> {
    anyhow::bail!("validate is not built yet")
}

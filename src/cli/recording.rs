//! `evictguard recording`, and the search for a recording that `replay` shares.

use std::io::{Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::Exit;
use super::cluster::{TargetArgs, object_name};
use crate::model::time_of_id;
use crate::store::archive;
use crate::{config, fleet};

#[derive(clap::Args)]
pub struct Args {
    /// A decision's id, from its Event, its log line or `history` [default: the newest recording]
    #[arg(value_parser = decision_id)]
    id: Option<String>,
    /// Fetch it from the guard's pod on this node [default: this machine]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    node: Option<String>,
    /// The guard's config file, for its recorder.directory
    #[arg(long, value_name = "FILE", conflicts_with = "node")]
    config: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn decision_id(text: &str) -> Result<String, &'static str> {
    time_of_id(text).map(|_| text.to_owned()).ok_or("a decision's id looks like 20270104-093104-7f3a")
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    ensure!(!std::io::stdout().is_terminal(), "a recording is for `replay`, so send it to a file or a pipe");
    let mut source: Box<dyn Read> = match &args.node {
        Some(node) => Box::new(fetch(&args.target, node, args.id.as_deref())?),
        None => {
            let directory = config::load(args.config.as_deref())?.recorder.directory;
            Box::new(open(&archive::find(&directory, args.id.as_deref())?)?)
        }
    };
    match std::io::copy(&mut source, &mut std::io::stdout()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(Exit::Fine),
    }
}

pub fn open(path: &Path) -> anyhow::Result<std::fs::File> {
    std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn fetch(target: &TargetArgs, node: &str, id: Option<&str>) -> anyhow::Result<impl Read + use<>> {
    let arguments: Vec<_> = ["recording"].into_iter().chain(id).collect();
    let instead = format!("{} | evictguard replay -", arguments.join(" "));
    target.run(async |cluster| fleet::ask_guard(cluster, node, &arguments, &instead).await).map(Cursor::new)
}

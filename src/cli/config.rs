//! `evictguard config`.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::Exit;
use super::output::OutputArgs;
use crate::config;
use crate::model::text::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check a config file; exit 2 if the guard would refuse it
    Check(FileArgs),
    /// Show a config file's settings with the defaults filled in
    Show(FileArgs),
}

#[derive(clap::Args)]
struct FileArgs {
    /// The config file [default: /etc/evictguard/config.yaml, if it exists]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

impl FileArgs {
    fn path(&self) -> Option<&Path> {
        self.file.as_deref().or(self.config.as_deref())
    }
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    match args.action {
        Action::Check(args) => {
            let path = config::source(args.path())?;
            let mode = config::load(path)?.mode;
            let file = path.map(Path::to_string_lossy);
            args.output.print(&json!({"valid": true, "file": file, "mode": mode}), |_| match &file {
                Some(file) => format!("{} is valid; its mode is {mode}\n", printable(file)),
                None => format!("{} does not exist, so the defaults apply\n", config::DEFAULT_PATH),
            })?;
        }
        Action::Show(args) => {
            let config = config::load(args.path())?;
            let yaml = serde_saphyr::to_string(&config)?;
            args.output.print(&config, |_| yaml)?;
        }
    }
    Ok(Exit::Fine)
}

//! MicroK8s runs kubelet inside `kubelite`, with the flags of an arguments file.

use anyhow::{Context, Result};

use super::{Launch, Process, files};
use crate::kubelet::{self, Flags};
use crate::node::Root;

/// Snapd fixes these, and reading them from the process would need `CAP_SYS_PTRACE`.
const SNAP_VARIABLES: [(&str, &str); 3] = [
    ("SNAP_DATA", "/var/snap/microk8s/current"),
    ("SNAP_COMMON", "/var/snap/microk8s/common"),
    ("SNAP", "/snap/microk8s/current"),
];

pub fn launch(root: &Root, process: &Process) -> Result<Option<Launch>> {
    let own = Flags::new(process.words.clone(), "kubelite's command line");
    let path = own.get("kubelet-args-file").unwrap_or("/var/snap/microk8s/current/args/kubelet");
    let flags = Flags::new(words(&files::read(&root.resolve(path))?, path)?, path);
    Ok(Some(Launch { flags, ..Launch::default() }))
}

/// Saved flags, with the snap's variables filled in.
pub fn words(text: &str, name: &str) -> Result<Vec<String>> {
    let expand = |word: String| super::service::expand(&word, SNAP_VARIABLES.into_iter());
    Ok(kubelet::words(text).with_context(|| name.to_owned())?.into_iter().map(expand).collect())
}

//! The status socket. The guard writes one JSON value to whoever connects, and reads nothing: its view, or a string
//! that says why it has none yet.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use hyper::body::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Board;
use crate::model::View;

/// In the state directory, whose permissions say who may connect.
pub const FILE_NAME: &str = "status.sock";

const MAX_CLIENTS: usize = 8;
const WRITE_DEADLINE: Duration = Duration::from_secs(2);
const READ_DEADLINE: Duration = Duration::from_secs(5);
/// Ten times the view of 2,500 pods.
const MAX_ANSWER_BYTES: u64 = 64 << 20;

/// Serves until it is dropped.
pub async fn serve(listener: UnixListener, board: Arc<Board>) {
    let seats = Arc::new(Semaphore::new(MAX_CLIENTS));
    loop {
        let seat = seats.clone().acquire_owned().await;
        let Ok((mut stream, _)) = listener.accept().await else {
            // Out of descriptors or buffers, which retrying at once would not cure.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let board = board.clone();
        tokio::spawn(async move {
            let answer = board.view_json().await.unwrap_or_else(|| excuse(&board));
            // A client that hangs up or does not read loses only its own answer.
            let _ = timeout(WRITE_DEADLINE, stream.write_all(&answer)).await;
            drop(seat);
        });
    }
}

fn excuse(board: &Board) -> Bytes {
    let reason = board.readiness().err().unwrap_or_else(|| "its loop did not answer".into());
    serde_json::Value::String(reason).to_string().into()
}

/// Asks the guard whose state directory this is for its view. Blocks.
pub fn fetch(state_dir: &Path) -> anyhow::Result<View> {
    let path = state_dir.join(FILE_NAME);
    let shown = path.display();
    let stream = UnixStream::connect(&path).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(
            "no guard is listening on {shown}; start one with `evictguard run`, \
             or ask as the guard's user, or give its --state-dir; for a cluster's guards, add --all-nodes"
        ),
        ErrorKind::PermissionDenied => anyhow!("permission denied for {shown}; ask as the guard's user, usually root"),
        _ => anyhow!("cannot connect to {shown}: {error}"),
    })?;
    stream.set_read_timeout(Some(READ_DEADLINE))?;
    let mut answer = Vec::new();
    stream.take(MAX_ANSWER_BYTES).read_to_end(&mut answer).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => anyhow!("the guard on {shown} did not answer in {READ_DEADLINE:?}; see its log"),
        _ => anyhow!("cannot read from {shown}: {error}"),
    })?;
    ensure!(!answer.is_empty(), "the guard on {shown} hung up without an answer; see its log");
    if let Ok(reason) = serde_json::from_slice::<String>(&answer) {
        bail!("the guard is running but has nothing to show yet: {reason}");
    }
    serde_json::from_slice(&answer)
        .with_context(|| format!("cannot read the answer on {shown}; use the same version as the running guard"))
}

//! Running a command in a container, as `kubectl exec` does.

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::Cluster;
use super::request::PATIENCE;
use crate::model::{PodRef, text};

const MAX_OUTPUT_BYTES: usize = 256 << 20;
const MAX_ERRORS_BYTES: u64 = 4 << 10;
const PIPE_BYTES: usize = 64 << 10;

impl Cluster {
    /// Returns what the command prints. If it fails, what it said is the error.
    pub async fn exec(&self, pod: &PodRef, container: &str, command: &[&str]) -> anyhow::Result<Vec<u8>> {
        let pods = Api::<Pod>::namespaced(self.client().await?, &pod.namespace);
        let params = AttachParams::default().container(container).max_stdout_buf_size(PIPE_BYTES);
        let started = timeout(PATIENCE, pods.exec(&pod.name, command.iter().copied(), &params)).await;
        let mut process = started.context("the API server did not answer")?.map_err(|error| {
            anyhow!("cannot run a command in {pod}, which takes the permission to create pods/exec: {error}")
        })?;
        let (Some(output), Some(errors), Some(status)) = (process.stdout(), process.stderr(), process.take_status())
        else {
            bail!("the connection to {pod} has no streams");
        };
        let mut said = Vec::new();
        let read_errors = async { Ok(errors.take(MAX_ERRORS_BYTES).read_to_end(&mut said).await?) };
        let (output, _) = tokio::try_join!(read_patiently(output), read_errors)?;
        match timeout(PATIENCE, status).await.ok().flatten() {
            Some(status) if status.status.as_deref() == Some("Success") => Ok(output),
            Some(status) if said.is_empty() => bail!("in {pod}: {}", status.message.unwrap_or_default()),
            Some(_) => bail!("in {pod}: {}", text::decode(&said).trim().trim_start_matches("evictguard: ")),
            None => bail!("the connection to {pod} broke before the command ended"),
        }
    }
}

async fn read_patiently(mut source: impl AsyncRead + Unpin) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // A starved node is slow to start a process.
    while timeout(4 * PATIENCE, source.read_buf(&mut bytes)).await.context("the node stopped sending")?? > 0 {
        ensure!(bytes.len() <= MAX_OUTPUT_BYTES, "the node sent more than {}", text::bytes(MAX_OUTPUT_BYTES as i64));
    }
    Ok(bytes)
}

//! The booted cluster, through the `lab` script.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// A kind of node. Changing it takes a boot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    pub kubernetes: &'static str,
    pub kernel_arguments: &'static str,
    pub memory_mib: u32,
}

impl Machine {
    pub const USUAL: Self = Self { kubernetes: "1.34.3", kernel_arguments: "", memory_mib: 2048 };
}

pub struct Lab {
    pub machine: Machine,
    pub guard_binary: PathBuf,
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn sleep_s(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds.max(0.0)));
}

/// Says whether the condition came true in time.
pub fn within(seconds: u64, mut condition: impl FnMut() -> Result<bool>) -> Result<bool> {
    let began = Instant::now();
    while !condition()? {
        if began.elapsed().as_secs() >= seconds {
            return Ok(false);
        }
        sleep_s(0.7);
    }
    Ok(true)
}

impl Lab {
    pub fn script(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        let mut command = Command::new(repository().join("tests/lab/lab"));
        command.args(arguments).current_dir(repository()).env("LAB_K8S", self.machine.kubernetes);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().context("no standard input")?.write_all(input)?;
        let output = child.wait_with_output()?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        ensure!(
            output.status.success(),
            "lab {}: {}{stdout}",
            arguments.join(" "),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(stdout)
    }

    /// A shell command on the node.
    pub fn node(&self, command: &str) -> Result<String> {
        self.script(&["node", command], b"")
    }

    pub fn node_json(&self, command: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.node(command)?)?)
    }

    pub fn node_number(&self, command: &str) -> Result<f64> {
        let text = self.node(command)?;
        text.trim().parse().with_context(|| format!("{command} printed {text:?}"))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let command =
            format!("mkdir -p $(dirname {path}) && cat >/tmp/draft && chmod 755 /tmp/draft && mv /tmp/draft {path}");
        self.script(&["node", &command], content.as_ref()).map(drop)
    }

    /// A shell command on this machine that can reach the cluster. `$GUARD` is the binary under test.
    pub fn local(&self, command: &str) -> Result<String> {
        self.script(&["inside", "env", &format!("GUARD={}", self.guard_binary.display()), "bash", "-c", command], b"")
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.local(&format!("kubectl {arguments}"))
    }

    pub fn get(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get {arguments}"))?)?)
    }

    pub fn list(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(&format!("{kind} -A -o json"))?["items"].take())?)
    }

    pub fn apply(&self, objects: &[Value]) -> Result<()> {
        let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.script(&["kubectl", "apply", "--validate=false", "-f", "-"], list.to_string().as_bytes()).map(drop)
    }

    /// A stopped API server accepts connections and never answers.
    pub fn hang_api(&self, hanging: bool) -> Result<()> {
        self.script(&["signal", "apiserver", if hanging { "STOP" } else { "CONT" }], b"").map(drop)
    }

    /// The guard's, or nothing if none is running.
    pub fn metrics(&self) -> Result<String> {
        self.node("curl -s 127.0.0.1:9857/metrics 127.0.0.1:9858/metrics; true")
    }

    /// By the node's clock.
    pub fn unix_ms(&self) -> Result<f64> {
        self.node_number("date +%s%3N")
    }

    pub fn memory_available_mib(&self) -> Result<i64> {
        Ok(self.node_number("grep MemAvailable /proc/meminfo | tr -dc 0-9")? as i64 >> 10)
    }

    /// Fills the disk from the host until this percentage is free, so that a scenario need not write it all.
    pub fn fill_disk_to(&self, free_percent: f64) -> Result<()> {
        let permille = (free_percent * 10.0) as u32;
        let size = format!("$(( ($(stat -f -c '%a - %b * {permille} / 1000' /)) * 4096 ))");
        self.node(&format!("mkdir -p /ballast && fallocate -l {size} /ballast/$(date +%s%N)")).map(drop)
    }

    /// Restarts kubelet with these lines added to its config file and these flags.
    pub fn configure_kubelet(&self, lines: &str, flags: &str) -> Result<()> {
        self.node("cp -n /var/lib/kubelet/config.yaml /root/kubelet.yaml")?;
        self.write("/root/kubelet-lines", lines)?;
        self.write("/etc/default/kubelet", format!("KUBELET_FLAGS={flags}\n"))?;
        self.node(
            "cat /root/kubelet.yaml /root/kubelet-lines >/var/lib/kubelet/config.yaml && systemctl restart kubelet",
        )?;
        ensure!(within(60, || Ok(self.kubelet("stats/summary").is_ok()))?, "kubelet did not come back");
        Ok(())
    }

    pub fn kubelet(&self, path: &str) -> Result<Value> {
        self.get(&format!("--raw /api/v1/nodes/node1/proxy/{path}"))
    }
}

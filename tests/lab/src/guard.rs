//! Starting and stopping what guards the node: evictguard, a peer, or nothing.

use anyhow::Result;

use crate::lab::{Lab, repository};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Guard {
    Report,
    Evict,
    Enforce,
    /// Kubelet alone.
    None,
    /// Kubelet with a critical class for the CNI, and memory reserved for the host.
    TunedKubelet,
    Earlyoom,
    SystemdOomd,
}

pub const RUN: &str = "evictguard run --kubeconfig /etc/kubernetes/kubelet.conf";

/// Prints every change that a guard can make to the node and that is still in place.
const LEFTOVERS: &str = r#"cd /sys/fs/cgroup
    find . -path '*kubepods*pod*' \( -name memory.high -o -name cgroup.freeze -o -name pids.max \) -exec grep -HvxE 'max|0' {} + 2>/dev/null |
      grep -E 'pod[0-9a-f]{8}'
    find . -name memory.min -exec grep -Hvx 0 {} + 2>/dev/null
    for pid in $(pgrep -f '^/hog canary:60'); do grep -Hx -- -997 /proc/$pid/oom_score_adj; done; true"#;

impl Guard {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self).map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn is_ours(self) -> bool {
        matches!(self, Self::Report | Self::Evict | Self::Enforce)
    }

    /// evictguard runs under its own unit, with no config file.
    pub fn start(self, lab: &Lab) -> Result<()> {
        match self {
            Self::None => Ok(()),
            Self::TunedKubelet => {
                let promote = r#"patch ds weave-net -p '{"spec": {"template": {"spec": {"priorityClassName": "system-node-critical"}}}}'"#;
                lab.kubectl(&format!(
                    "-n kube-system {promote} && kubectl -n kube-system rollout status ds/weave-net --timeout 90s"
                ))?;
                let lines = lab.node("cat /root/kubelet-lines 2>/dev/null; true")?;
                lab.configure_kubelet(&format!("{lines}systemReserved: {{memory: 400Mi}}\n"), "")
            }
            Self::Earlyoom => lab.node("systemctl start earlyoom").map(drop),
            // It watches nothing until it is told what to manage.
            Self::SystemdOomd => {
                let manage = "systemctl set-property --runtime kubepods.slice ManagedOOMMemoryPressure=kill";
                lab.node(&format!("systemctl start systemd-oomd && {manage}")).map(drop)
            }
            mode => {
                lab.write(
                    "/run/systemd/system/evictguard.service",
                    std::fs::read(repository().join("systemd/evictguard.service"))?,
                )?;
                let command = format!("[Service]\nExecStart=\nExecStart={RUN} --mode {}\n", mode.name());
                lab.write("/run/systemd/system/evictguard.service.d/mode.conf", command)?;
                lab.node("systemctl daemon-reload && systemctl start evictguard").map(drop)
            }
        }
    }
}

pub fn stop_all(lab: &Lab) -> Result<()> {
    let units =
        "evictguard evictguard-bare evictguard-second earlyoom systemd-oomd.socket systemd-oomd oomd probe flood";
    lab.node(&format!(
        "systemctl stop {units} 2>/dev/null; rm -rf /run/systemd/system/evictguard.service*; systemctl reset-failed"
    ))
    .map(drop)
}

/// Holds, shields, reserves and taints.
pub fn changes(lab: &Lab) -> Result<String> {
    let taints = lab.kubectl("get node node1 -o jsonpath={.spec.taints[*].key}")?;
    // Kubelet gives a promoted CNI the same score as a shield does.
    let class =
        lab.kubectl("get pod -n kube-system -l name=weave-net -o jsonpath={.items[*].spec.priorityClassName}")?;
    let is_kubelets = |line: &str| class == "system-node-critical" && line.contains("oom_score_adj");
    let local: String = local_changes(lab)?.split_inclusive('\n').filter(|line| !is_kubelets(line)).collect();
    Ok(local + if taints.contains("evictguard") { &taints } else { "" })
}

pub fn local_changes(lab: &Lab) -> Result<String> {
    lab.node(LEFTOVERS)
}

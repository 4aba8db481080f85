//! Getting a node ready for the next scenario, by tidying the last one's where that is enough.

use anyhow::{Context, Result, ensure};

use crate::guard;
use crate::lab::{Lab, within};
use crate::pods::{fate, items};
use crate::scenarios::Scenario;

const RESIDENTS: usize = 4;
/// Low enough that a pod can use them up before it uses up memory.
const TASK_LIMIT: u32 = 3_000;

#[derive(Default)]
pub struct Stage {
    /// The kubelet settings of the node that is up, if it can be used again.
    kubelet_lines: Option<String>,
}

impl Stage {
    /// The next scenario gets a fresh node.
    pub fn spoil(&mut self) {
        self.kubelet_lines = None;
    }

    pub fn prepare(&mut self, lab: &mut Lab, scenario: &Scenario) -> Result<()> {
        let reusable = self.kubelet_lines.is_some() && lab.machine == scenario.machine && tidy(lab).unwrap_or(false);
        if !reusable {
            lab.machine = scenario.machine;
            self.spoil();
            boot(lab)?;
        }
        let lines = scenario.kubelet_lines();
        if self.kubelet_lines.as_deref().unwrap_or_default() != lines {
            lab.configure_kubelet(&lines, "")?;
        }
        self.kubelet_lines = Some(lines);
        lab.kubectl("apply --validate=false -f tests/lab/residents.yaml")?;
        let ready = || Ok(lab.list("pods")?.iter().filter(|pod| fate(Some(pod)) == "ok").count() == RESIDENTS);
        ensure!(within(120, ready)?, "the residents did not start");
        Ok(())
    }
}

fn boot(lab: &Lab) -> Result<()> {
    lab.script(&["build", &std::env::var("HOG_BINARY").context("start the lab with tests/lab/run")?], b"")?;
    lab.script(&["up", &lab.machine.memory_mib.to_string(), lab.machine.kernel_arguments], b"")?;
    lab.write("/usr/local/bin/evictguard", std::fs::read(&lab.guard_binary)?)?;
    lab.node(&format!("sysctl -q kernel.threads-max={}", TASK_LIMIT * lab.machine.memory_mib / 2048)).map(drop)
}

/// Says whether the node is as good as new.
fn tidy(lab: &Lab) -> Result<bool> {
    lab.hang_api(false)?;
    guard::stop_all(lab)?;
    lab.kubectl("delete pdb,jobs,deployments,daemonsets,pods -A -l lab --grace-period 1 --timeout 40s")?;
    lab.kubectl("delete validatingadmissionpolicies,validatingadmissionpolicybindings -l lab")?;
    for pod in lab.list("pods")?.iter().filter(|pod| fate(Some(pod)) != "ok") {
        let (name, namespace) = (&pod["metadata"]["name"], &pod["metadata"]["namespace"]);
        lab.kubectl(&format!("delete pod {name} -n {namespace} --grace-period 1 --timeout 40s --ignore-not-found"))?;
    }
    lab.node("swapoff -a; rm -rf /ballast /swap /etc/evictguard /run/evictguard /var/lib/evictguard")?;
    lab.kubectl("annotate node node1 evictguard/status- evictguard/history-")?;
    let pods = || {
        Ok(lab.list("pods")?.len() <= RESIDENTS
            && lab.node_number("ls /var/lib/kubelet/pods | wc -l")? <= RESIDENTS as f64)
    };
    let emptied = within(40, pods)?;
    lab.local(
        "for namespace in default kube-system; do kubectl delete --raw /api/v1/namespaces/$namespace/events; done",
    )?;
    let node = lab.get("node node1 -o json")?;
    Ok(emptied && items(&node["spec"]["taints"]).is_empty())
}

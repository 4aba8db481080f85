//! A node as cloud providers set it up: credentials come from a plugin, and real-time priority is refused.

use anyhow::Result;

use super::usual::memory_burst;
use super::{Scenario, scenario};
use crate::guard::Guard;
use crate::lab::sleep_s;
use crate::trial::Trial;

/// Hands out kubelet's own certificate, and notes its OOM score at each run.
const PLUGIN: &str = r#"#!/bin/sh
cat /proc/self/oom_score_adj >>/run/evictguard/plugin-runs
pem() { awk "/client-$1-data/ { print \$2 }" /root/kubelet.conf | base64 -d | awk '{ printf "%s\\n", $0 }'; }
printf '{"status": {"clientCertificateData": "%s", "clientKeyData": "%s"}}' "$(pem certificate)" "$(pem key)"
"#;

pub fn all() -> Vec<Scenario> {
    vec![Scenario { starts_its_own_guard: true, spoils_node: true, ..scenario("credential-plugin", plugin) }]
}

fn plugin(t: &mut Trial) -> Result<()> {
    t.lab.write("/root/plugin", PLUGIN)?;
    t.lab.write("/run/systemd/system/evictguard.service.d/managed.conf", "[Service]\nRestrictRealtime=yes\n")?;
    // Kubelet has read the file already.
    let use_plugin = "sed -i -e '/client-key-data/d' -e 's|client-certificate-data.*|exec: {command: /root/plugin}|'";
    t.lab.node(&format!("cp /etc/kubernetes/kubelet.conf /root && {use_plugin} /etc/kubernetes/kubelet.conf"))?;
    Guard::Enforce.start(t.lab)?;
    t.lab.hang_api(true)?;
    sleep_s(40.0);
    t.lab.hang_api(false)?;
    sleep_s(10.0);
    memory_burst(t)?;
    let runs = t.lab.node("cat /run/evictguard/plugin-runs")?;
    t.expect(runs == "0\n", format!("the plugin ran with the scores {runs:?}, and not once with 0"));
    t.expect_log("refuses the guard real-time priority")
}

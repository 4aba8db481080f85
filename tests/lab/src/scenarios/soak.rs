//! Half an hour of everything but a shortage.

use std::time::Instant;

use anyhow::Result;

use super::usual::outage;
use super::{Scenario, scenario};
use crate::lab::sleep_s;
use crate::pods::pod;
use crate::trial::Trial;

const MINUTES: u64 = 30;
/// How close the loads come to the floor of memory: just outside the margin.
const CLOSEST_MIB: i64 = 240;

pub fn all() -> Vec<Scenario> {
    vec![Scenario { spoils_node: true, ..scenario("soak", soak) }]
}

fn soak(t: &mut Trial) -> Result<()> {
    let (began, mut random, mut samples) = (Instant::now(), fastrand::Rng::with_seed(1), Vec::new());
    for round in (0..).take_while(|_| began.elapsed().as_secs() < MINUTES * 60) {
        let memory = format!("memory:{}:{}", random.u32(60..400), t.lab.memory_available_mib()? - CLOSEST_MIB - 30);
        let steps = [memory, "disk:200:2100".into(), "threads:500:2300".into()];
        t.start([pod(&format!("load-{round}"), &steps[round % 3]), pod(&format!("churn-{round}"), "")])?;
        match round % 4 {
            0 => outage(t, 20.0)?,
            1 => t.lab.configure_kubelet("", "")?,
            2 => drop(t.lab.node("date -s '+1 hour'; sleep 5; date -s '-1 hour'")?),
            _ => {}
        }
        sleep_s(18.0);
        let fates = t.fates()?;
        t.expect(fates.values().all(|fate| fate == "ok"), format!("round {round}: {fates:?}"));
        ["load", "churn"].iter().for_each(|prefix| t.forget(prefix));
        t.lab.kubectl("delete pods -l lab --grace-period 1")?;
        let process = "cd /proc/$(systemctl show -P MainPID evictguard)";
        samples.push([
            t.lab.node_number(&format!("{process}; grep VmRSS status | tr -dc 0-9"))?,
            t.lab.node_number(&format!("{process}; ls fd | wc -l"))?,
        ]);
    }
    let (settled, last) = (samples[samples.len() / 3], samples[samples.len() - 1]);
    t.notes.insert(
        "resident_kib_and_descriptors".into(),
        serde_json::json!({"after a third": settled, "at the end": last, "rounds": samples.len()}),
    );
    t.expect(last[0] < settled[0] + 512.0 && last[1] <= settled[1] + 4.0, "memory or descriptors grew");
    t.expect_no_log("PressureVictim")
}

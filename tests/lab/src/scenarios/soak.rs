//! Half an hour of everything but a shortage.

use std::time::Instant;

use anyhow::Result;

use super::usual::outage;
use super::{Scenario, scenario};
use crate::lab::sleep_s;
use crate::meter;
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
    let started = meter::process_id(t.lab, "evictguard")?;
    for round in (0..).take_while(|_| began.elapsed().as_secs() < MINUTES * 60) {
        let memory = format!("memory:{}:{}", random.u32(60..400), t.lab.memory_available_mib()? - CLOSEST_MIB - 30);
        let steps = [memory, "disk:200:2100".into(), "threads:500:2300".into()];
        t.start([pod(&format!("load-{round}"), &steps[round % 3]), pod(&format!("churn-{round}"), "")])?;
        match round % 5 {
            0 => outage(t, 20.0)?,
            1 => t.lab.configure_kubelet("", "")?,
            2 => drop(t.lab.node("date -s '+1 hour'; sleep 5; date -s '-2 hour'; sleep 5; date -s '+1 hour'")?),
            3 => drop(t.lab.script(&["api"], b"")?),
            _ => {}
        }
        sleep_s(18.0);
        let (fates, known) = (t.fates()?, t.lab.node_json("evictguard status -o json")?["pods"].take());
        t.expect(fates.values().all(|fate| fate == "ok"), format!("round {round}: {fates:?}"));
        t.expect(known == fates.len(), format!("round {round}: the guard knew {known} of {} pods", fates.len()));
        ["load", "churn"].iter().for_each(|prefix| t.forget(prefix));
        t.lab.kubectl("delete pods -l lab --grace-period 1")?;
        samples.push((meter::resident_mib(t.lab, "evictguard")?, meter::descriptors(t.lab, "evictguard")?));
    }
    let (settled, last) = (samples[samples.len() / 3], samples[samples.len() - 1]);
    t.expect(last.0 < settled.0 + 0.5 && last.1 <= settled.1 + 4.0, "memory or descriptors grew");
    t.expect(meter::process_id(t.lab, "evictguard")? == started, "the guard restarted");
    t.notes.insert("resident_mib_and_descriptors_by_round".into(), serde_json::json!(samples));
    t.expect_no_log("PressureVictim")?;
    t.expect_no_log("CacheTrimmed")
}

//! The everyday ways to starve a node, and loads that only look like them.

use anyhow::Result;

use super::{Scenario, scenario};
use crate::lab::{sleep_s, within};
use crate::pods::{culprit, pod};
use crate::trial::Trial;

pub fn all() -> Vec<Scenario> {
    vec![
        scenario("memory-leak", |t| removed(t, "memory:200:600 memory:15:4000", 80)),
        scenario("memory-burst", memory_burst),
        scenario("memory-crowd", memory_crowd),
        scenario("disk-fill", disk_fill),
        scenario("inode-fill", |t| removed(t, "inodes:4000:84000", 100)),
        scenario("pid-fill", |t| removed(t, "threads:500:1800 pids:40:1700", 60)),
        scenario("ignores-sigterm", |t| removed(t, "term:ignore memory:300:4000", 40)),
        scenario("budget-refuses", |t| {
            let culprit = culprit("sleep:4 memory:100:4000");
            t.create(&[culprit.budget(), culprit.0])?;
            t.expect_removal(50)
        }),
        scenario("api-down", |t| {
            t.start([culprit("sleep:4 memory:100:4000")])?;
            outage(t, 45.0)?;
            t.expect_removal(30)
        }),
        scenario("plateau", |t| spared(t, "memory:300:750", 15.0)),
        scenario("cold-cache", |t| spared(t, "disk:100:1500", 28.0)),
        scenario("own-limit", |t| {
            t.start([pod("culprit", "disk:200:1500").limit(64)])?;
            t.expect_peace(30.0)
        }),
        Scenario {
            memory_line_mib: 500,
            ..scenario("memory-leak-tuned", |t| removed(t, "memory:200:400 memory:10:4000", 70))
        },
        Scenario { memory_line_mib: 500, ..scenario("hot-cache", |t| spared(t, "cache:40:1300", 55.0)) },
        Scenario { memory_line_mib: 400, ..scenario("steady-neighbours", steady_neighbours) },
    ]
}

pub fn removed(t: &mut Trial, steps: &str, seconds: u64) -> Result<()> {
    t.start([culprit(steps)])?;
    t.expect_removal(seconds)
}

fn spared(t: &mut Trial, steps: &str, seconds: f64) -> Result<()> {
    t.start([pod("culprit", steps)])?;
    t.expect_peace(seconds)
}

pub fn outage(t: &Trial, seconds: f64) -> Result<()> {
    t.lab.hang_api(true)?;
    sleep_s(seconds);
    t.lab.hang_api(false)
}

pub fn memory_burst(t: &mut Trial) -> Result<()> {
    t.start([pod("culprit", "memory:300:4000")])?;
    t.expect_removal(40)
}

pub fn disk_fill(t: &mut Trial) -> Result<()> {
    t.lab.fill_disk_to(40.0)?;
    removed(t, "disk:40:1400", 90)
}

pub fn memory_crowd(t: &mut Trial) -> Result<()> {
    t.start((0..6).map(|n| pod(&format!("culprit-{n}"), "memory:50:100 memory:5:160").class("business").request(128)))?;
    sleep_s(45.0);
    let hurt = t.culprits_hurt()?;
    t.expect((1..=3).contains(&hurt.len()), format!("{} culprits were hurt, where up to three had to go", hurt.len()));
    t.expect(hurt.iter().all(|fate| !fate.starts_with("killed")), "a culprit was killed but left on the node");
    Ok(())
}

fn steady_neighbours(t: &mut Trial) -> Result<()> {
    t.start((0..2).map(|n| pod(&format!("neighbour-{n}"), "memory:100:150").request(32)))?;
    within(10, || Ok(t.lab.memory_available_mib()? < 950))?;
    removed(t, "memory:15:4000", 90)
}

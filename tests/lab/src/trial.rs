//! One run of a scenario, and the checks that every scenario gets.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::guard::{self, Guard};
use crate::lab::{Lab, sleep_s, within};
use crate::pods::{Pod, fate, items, name, pod};

const IN_PROGRESS: &str = "evictguard_actions_in_progress ";
const WORST_STALL_MS: f64 = 500.0;
/// Long enough for a second, needless action to show.
const AFTERMATH_S: f64 = 4.0;

pub struct Trial<'a> {
    pub lab: &'a Lab,
    pub guard: Guard,
    /// The scenario starves the node on purpose, in a way that no eviction can help.
    pub harm_is_expected: bool,
    /// The scenario crosses a line that kubelet deals with by deleting images.
    pub crossing_is_expected: bool,
    /// Figures for the result.
    pub notes: BTreeMap<String, Value>,
    pub faults: Vec<String>,
    memory_line_mib: f64,
    began_unix_ms: f64,
    oom_kills_before: f64,
    /// Names by UID.
    watched: BTreeMap<String, String>,
}

fn oom_kills(lab: &Lab) -> Result<f64> {
    lab.node_number("grep oom_kill /proc/vmstat | tr -dc 0-9")
}

impl<'a> Trial<'a> {
    pub fn begin(lab: &'a Lab, guard: Guard, memory_line_mib: u32) -> Result<Self> {
        let probe = "systemd-run -q -u probe -p OOMScoreAdjust=-1000 -p CPUSchedulingPolicy=fifo -p StandardOutput=truncate:/dev/shm/probe hog probe";
        let mut trial = Self {
            lab,
            guard,
            harm_is_expected: false,
            crossing_is_expected: false,
            notes: BTreeMap::new(),
            faults: Vec::new(),
            memory_line_mib: memory_line_mib.into(),
            began_unix_ms: lab.node_number(&format!("{probe} && date +%s%3N"))?,
            oom_kills_before: oom_kills(lab)?,
            watched: BTreeMap::new(),
        };
        trial.watch_pods()?;
        Ok(trial)
    }

    pub fn watch_pods(&mut self) -> Result<()> {
        for pod in self.lab.list("pods")? {
            self.watched.insert(pod["metadata"]["uid"].as_str().unwrap_or_default().into(), name(&pod).into());
        }
        Ok(())
    }

    /// For pods that the scenario itself replaces.
    pub fn forget(&mut self, prefix: &str) {
        self.watched.retain(|_, name| !name.starts_with(prefix));
    }

    /// Returns once they have all started.
    pub fn start(&mut self, pods: impl IntoIterator<Item = Pod>) -> Result<()> {
        self.create(&pods.into_iter().map(|pod| pod.0).collect::<Vec<_>>())
    }

    /// Adds idle pods until the node has this many.
    pub fn crowd(&mut self, pods: usize) -> Result<()> {
        let idle = |n| pod(&format!("idle-{n}"), "").spec("hostNetwork", true.into());
        self.start((self.fates()?.len()..pods).map(idle))
    }

    pub fn create(&mut self, objects: &[Value]) -> Result<()> {
        self.lab.apply(objects)?;
        sleep_s(0.5);
        self.watch_pods()?;
        let started = within(90, || Ok(self.lab.list("pods")?.iter().all(|pod| pod["status"]["phase"] != "Pending")))?;
        ensure!(started, "the pods did not start");
        self.watch_pods()
    }

    pub fn fates(&self) -> Result<BTreeMap<String, String>> {
        let pods = self.lab.list("pods")?;
        let find = |uid: &str| pods.iter().find(|pod| pod["metadata"]["uid"] == uid);
        Ok(self.watched.iter().map(|(uid, name)| (name.clone(), fate(find(uid)))).collect())
    }

    /// The fates of the culprits that are not `ok`.
    pub fn culprits_hurt(&self) -> Result<Vec<String>> {
        Ok(self
            .fates()?
            .into_iter()
            .filter(|(name, fate)| name.starts_with("culprit") && fate != "ok")
            .map(|(_, fate)| fate)
            .collect())
    }

    pub fn expect(&mut self, holds: bool, fault: impl Into<String>) {
        if !holds {
            self.faults.push(fault.into());
        }
    }

    /// Waits for the culprit to leave the node and the guard to finish with it, and a moment more.
    pub fn expect_removal(&mut self, seconds: u64) -> Result<()> {
        let is_gone = |fate: &String| !fate.starts_with("killed") && fate != "Pending";
        let (removed, hurt) =
            (within(seconds, || Ok(self.culprits_hurt()?.iter().any(is_gone)))?, self.culprits_hurt()?);
        self.expect(
            removed,
            if hurt.is_empty() { "no culprit was stopped" } else { "a culprit was killed but left on the node" },
        );
        // A victim that is still held would be let loose when the guard is stopped, with nobody watching.
        let is_idle = || {
            Ok(!self
                .lab
                .metrics()?
                .lines()
                .any(|line| line.strip_prefix(IN_PROGRESS).is_some_and(|n| !n.starts_with('0'))))
        };
        let has_ended = within(90, is_idle)?;
        self.expect(has_ended, "the action never ended");
        sleep_s(AFTERMATH_S);
        Ok(())
    }

    /// Watches for this long, during which no culprit may be stopped.
    pub fn expect_no_harm_for(&mut self, seconds: f64) -> Result<()> {
        sleep_s(seconds);
        let hurt = self.culprits_hurt()?;
        self.expect(hurt.is_empty(), "a pod was stopped needlessly");
        Ok(())
    }

    /// The same, and the guard may not even pick one.
    pub fn expect_peace(&mut self, seconds: f64) -> Result<()> {
        self.expect_no_harm_for(seconds)?;
        self.expect_no_log("PressureVictim")
    }

    /// What the guard has logged since the trial began.
    pub fn log(&self) -> Result<String> {
        let since = (self.began_unix_ms / 1e3) as i64;
        self.lab.node(&format!("journalctl -q -o cat -u 'evictguard*' --since @{since}; cat /var/log/pods/*_evictguard-*/*/*.log 2>/dev/null; true"))
    }

    pub fn expect_log(&mut self, text: &str) -> Result<()> {
        let found = !self.guard.is_ours() || self.log()?.contains(text);
        self.expect(found, format!("the guard never said {text:?}"));
        Ok(())
    }

    pub fn expect_no_log(&mut self, text: &str) -> Result<()> {
        let found = self.log()?.contains(text);
        self.expect(!found, format!("the guard said {text:?}"));
        Ok(())
    }

    /// Waits on the node for a hold, and then runs a command there at once. Returns its output.
    pub fn when_held(&self, then: &str) -> Result<String> {
        let held = "grep -qs '\"setting\"' /run/evictguard/holds.journal";
        self.lab.node(&format!(
            "for _ in $(seq 600); do if {held}; then {then}; exit; fi; sleep 0.1; done; echo no hold came >&2; exit 1"
        ))
    }

    /// The Events with this reason since the trial began, oldest first.
    pub fn events(&self, reason: &str) -> Result<Vec<Value>> {
        let listed =
            self.lab.get(&format!("events -A -o json --field-selector reason={reason} --sort-by .firstTimestamp"))?;
        Ok(items(&listed["items"]).to_vec())
    }

    pub fn finish(mut self) -> Result<Value> {
        let (lab, fates) = (self.lab, self.fates()?);
        let probe = lab.node("cat /dev/shm/probe")?;
        let rows: Vec<Vec<f64>> =
            probe.lines().map(|line| line.split(' ').filter_map(|word| word.parse().ok()).collect()).collect();
        let rows: Vec<_> = rows.into_iter().filter(|row| row.len() == 7).collect();
        let lowest = |column: usize| rows.iter().map(|row| row[column]).fold(f64::INFINITY, f64::min);
        let seconds = |holds: &dyn Fn(&[f64]) -> bool| {
            rows.windows(2).filter(|two| holds(&two[0])).fold(0.0, |ms, two| ms + two[1][0] - two[0][0]) / 1e3
        };
        let past_line_s = seconds(&|row| row[1] < self.memory_line_mib || row[3] < 15.0 || row[4] < 5.0);
        let without_cni_s = seconds(&|row| row[6] == 0.0);

        let stalls = lab.node("grep -sh ' stall ' /var/log/pods/kube-system_kube-proxy*/*/*.log; true")?;
        let stalls = stalls.lines().filter_map(|line| {
            let words: Vec<f64> = line.rsplit(' ').take(3).filter_map(|word| word.parse().ok()).collect();
            (*words.get(1)? > self.began_unix_ms).then(|| words[0])
        });
        let worst_stall_ms = stalls.fold(0.0, f64::max);
        let evictions = self.events("Evicted")?.into_iter().filter(|event| event["source"]["component"] == "kubelet");
        let evicted: Vec<_> = evictions.map(|event| event["involvedObject"]["name"].clone()).collect();
        let oom_kills = oom_kills(lab)? - self.oom_kills_before;
        let bystanders = fates.iter().filter(|(name, fate)| !name.starts_with("culprit") && *fate != "ok");
        let bystanders: Vec<_> = bystanders.map(|(name, _)| name.as_str()).collect();

        if !self.harm_is_expected {
            self.expect(bystanders.is_empty(), format!("hurt {}", bystanders.join(", ")));
            self.expect(evicted.is_empty(), "kubelet evicted");
            self.expect(
                past_line_s == 0.0 || self.guard != Guard::Enforce || self.crossing_is_expected,
                "a hard line of kubelet's was crossed",
            );
            self.expect(oom_kills == 0.0, "the kernel killed");
            self.expect(worst_stall_ms <= WORST_STALL_MS, "kube-proxy stalled");
            self.expect(lowest(5) >= 10.0, "the node ran out of tasks");
        }
        guard::stop_all(lab)?;
        let leftovers = guard::changes(lab)?;
        self.expect(leftovers.is_empty() || !self.guard.is_ours(), format!("left behind: {leftovers}"));
        Ok(json!({
            "faults": self.faults, "notes": self.notes, "pods": fates, "bystanders_hurt": bystanders,
            "kubelet_evicted": evicted, "kernel_oom_kills": oom_kills, "worst_stall_ms": worst_stall_ms,
            "seconds_past_kubelet_line": past_line_s, "seconds_without_cni": without_cni_s,
            "lowest": {"memory_available_mib": lowest(1), "MemAvailable_mib": lowest(2), "disk_pct": lowest(3), "inodes_pct": lowest(4), "tasks_left": lowest(5)},
        }))
    }
}

//! Whether the guard is paused, what it is able to do, and whether it can see.

use std::collections::BTreeSet;
use std::sync::Arc;

use sd_notify::NotifyState;

use super::Guard;
use crate::act::probe;
use crate::model::{EXPOSED_REMEDY, Mode, News, Pod, Rung, Signal, Snapshot, unreserved_advice};

const PAUSE_FILE_EVERY_MS: i64 = 1_000;
/// systemd hears that the guard is up once it knows its pods, or after this long without them.
const START_PATIENCE_MS: i64 = 3_000;
/// The host's usage drifts by as much from one minute to the next.
const LEAST_UNRESERVED_BYTES: i64 = 32 << 20;

#[derive(Default)]
pub struct Pause {
    pub by_annotation: bool,
    by_file: bool,
    file_checked_ms: Option<i64>,
    told: bool,
}

/// The memory that kubelet sets aside for the host.
#[derive(Default)]
pub struct Reservation {
    /// `None` until kubelet has been found.
    pub reserved_bytes: Option<i64>,
    pub short_by_bytes: Option<i64>,
    is_logged: bool,
}

impl Guard {
    pub(super) fn check_pause(&mut self, at_ms: i64) {
        let pause = &mut self.pause;
        if pause.file_checked_ms.is_none_or(|checked_ms| at_ms - checked_ms >= PAUSE_FILE_EVERY_MS) {
            (pause.by_file, pause.file_checked_ms) = (self.shared.state_dir.is_paused(), Some(at_ms));
        }
        if pause.told != (pause.by_file || pause.by_annotation) {
            pause.told = !pause.told;
            tracing::info!("{}", if pause.told { "paused: only reporting from now on" } else { "no longer paused" });
            self.news.push(News::Paused(pause.told));
        }
    }

    pub(super) fn check_rungs(&mut self, at_ms: i64) {
        if self.hands.changes.recover(at_ms) {
            self.rungs = None;
        }
        let cgroups = &self.sampler.cgroups;
        if self.rungs.as_ref().is_some_and(|(probed, _)| probed == cgroups) {
            return;
        }
        let mut rungs = probe::unavailable(&self.shared.root, cgroups);
        rungs.extend(
            self.hands.changes.unjournaled.iter().chain(&self.api_rungs).map(|(rung, why)| (*rung, why.clone())),
        );
        rungs.retain(|rung, _| self.config.mode.allows(*rung));
        let lacking =
            rungs.iter().filter(|(rung, _)| **rung != Rung::Steer && !self.config.disabled_rungs.contains(rung));
        let lacking: Vec<_> = lacking.map(|(rung, why)| format!("{rung} ({why})")).collect();
        self.problems.set("rungs", (!lacking.is_empty()).then(|| format!("unavailable: {}", lacking.join("; "))));
        let mut unavailable: BTreeSet<_> = rungs.keys().copied().collect();
        // `report` lacks privileges on purpose, but no privilege would give it these.
        if self.config.mode == Mode::Report && !cgroups.unified {
            unavailable.extend([Rung::Trim, Rung::Hold]);
        }
        self.news.push(News::Unavailable(unavailable));
        rungs.extend(self.config.disabled_rungs.iter().map(|&rung| (rung, "disabled in the config".into())));
        self.rungs = Some((cgroups.clone(), rungs));
    }

    /// Names the networking pods that kubelet may evict, once for each workload.
    pub(super) fn check_exposure(&mut self, pods: &[Arc<Pod>]) {
        let exposed = || pods.iter().filter(|pod| pod.is_exposed());
        let new = exposed().filter(|pod| !self.exposed.contains(pod.workload()));
        let names: Vec<_> = new.map(|pod| pod.api.to_string()).collect();
        if !names.is_empty() {
            tracing::warn!("kubelet may evict networking pods: {}; {EXPOSED_REMEDY}", names.join(", "));
        }
        self.exposed = exposed().map(|pod| pod.workload().to_owned()).collect();
    }

    /// Says once that kubelet reserves less memory than the host uses. That takes the pods' cgroups to tell.
    pub(super) fn check_reservation(&mut self) {
        let used_bytes = self.state.host_share(Signal::RealMemory).filter(|_| self.sampler.cgroups.parent.is_some());
        let short_by = used_bytes.zip(self.reservation.reserved_bytes).map(|(used, reserved)| used - reserved);
        self.reservation.short_by_bytes = short_by.filter(|&bytes| bytes >= LEAST_UNRESERVED_BYTES);
        if let Some(bytes) = self.reservation.short_by_bytes
            && !std::mem::replace(&mut self.reservation.is_logged, true)
        {
            tracing::warn!("{}", unreserved_advice(bytes));
        }
    }

    /// Says when the guard is blind.
    pub(super) fn check_sight(&mut self, snapshot: &Snapshot) {
        let unread =
            |signal, what: &str| (!snapshot.readings.contains_key(&signal)).then(|| format!("cannot read {what}"));
        self.problems.set(
            "signals",
            unread(Signal::RealMemory, "/proc/meminfo").or(unread(Signal::RealPids, "the number of tasks")),
        );
        let no_cgroups = self.sampler.cgroups.parent.is_none() && self.filesystems.is_some();
        self.problems
            .set("cgroups", no_cgroups.then(|| "the pods' cgroups were not found, so no pod can be measured".into()));
        let no_pods =
            (!self.knows_pods).then(|| self.problems.get("api").map_or("the pods are not known yet", String::as_str));
        let blind = self
            .problems
            .get("signals")
            .map(String::as_str)
            .or(no_pods)
            .or(self.problems.get("cgroups").map(String::as_str));
        self.shared.board.set_ready(blind.map_or(Ok(()), |why| Err(why.into())));

        let settled = self.filesystems.is_some() && (self.knows_pods || self.watch_down_ms.is_some());
        if self.starting_ms.take_if(|since_ms| settled || snapshot.at_ms - *since_ms >= START_PATIENCE_MS).is_some() {
            sd_notify::notify(&[NotifyState::Ready, NotifyState::Status("guarding")]).ok();
        }
    }
}

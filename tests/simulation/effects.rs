//! What the guard's commands do to the node.

use evictguard::model::{Command, HOLD_SLACK_BYTES, HoldKind, Outcome, PodId, Resource, Rung, Stop, Verdict};

use super::node::{Actor, Node};
use super::tenant::Admission;

/// From an accepted eviction until kubelet's SIGTERM.
const KUBELET_MS: i64 = 300;
const TIMEOUT_MS: i64 = 3_000;
const SIGKILL_MS: i64 = 5;

impl Node {
    /// Returns the outcome, and when the policy hears of it.
    pub fn obey(&mut self, command: &Command) -> Option<(i64, Outcome)> {
        let (rung, pod, resource, (after_ms, verdict)) = match *command {
            Command::Report(_) | Command::Shield(_) | Command::Reserve(_) | Command::Steer(_) => return None,
            Command::Trim { ref pod, bytes } => {
                let load = &mut self.tenant_mut(pod).loads[Resource::Memory as usize];
                load.grown -= bytes.min(load.cached());
                (Rung::Trim, pod, Resource::Memory, (300, Verdict::Done))
            }
            Command::Hold { ref pod, resource, kind, high_bytes } => {
                let tenant = self.tenant_mut(pod);
                let just_above = tenant.load(Resource::Memory).real() + HOLD_SLACK_BYTES;
                match kind {
                    HoldKind::MemoryHigh => tenant.holds.memory_high = high_bytes.or(Some(just_above)),
                    HoldKind::PidsMax => tenant.holds.no_new_tasks = true,
                    HoldKind::Freeze => tenant.holds.frozen = true,
                }
                (Rung::Hold, pod, resource, (0, Verdict::Done))
            }
            Command::Release { ref pod, kind, .. } => {
                let holds = &mut self.tenant_mut(pod).holds;
                match kind {
                    HoldKind::MemoryHigh => holds.memory_high = None,
                    HoldKind::PidsMax => holds.no_new_tasks = false,
                    HoldKind::Freeze => holds.frozen = false,
                }
                return None;
            }
            Command::Evict { ref pod, resource, grace_s } => {
                (Rung::Evict, pod, resource, self.remove(pod, resource, grace_s, self.tenant(pod).admission))
            }
            Command::Override { ref pod, resource, grace_s, .. } => {
                (Rung::Override, pod, resource, self.remove(pod, resource, grace_s, Admission::Allowed))
            }
            Command::Signal { ref pod, resource, stop } => {
                (Rung::Signal, pod, resource, (0, self.signal(pod, resource, stop)))
            }
        };
        Some((self.now_ms + after_ms, Outcome { rung, pod: pod.clone(), resource, verdict, detail: String::new() }))
    }

    fn remove(&mut self, pod: &PodId, resource: Resource, grace_s: i64, admission: Admission) -> (i64, Verdict) {
        let latency_ms = self.api.latency_ms;
        let verdict = if !self.api_answers() {
            return (TIMEOUT_MS, Verdict::Unanswered);
        } else if self.sensors.random.u8(..100) < self.api.failing_percent {
            Verdict::Failed
        } else if !self.tenant(pod).is_present() {
            Verdict::Gone
        } else if admission != Admission::Allowed && !self.tenant(pod).life.deleted {
            Verdict::Refused
        } else {
            if !self.tenant(pod).life.deleted {
                self.lose(pod, Actor::Guard, resource);
            }
            self.delete(pod, self.now_ms + latency_ms + KUBELET_MS, grace_s);
            Verdict::Done
        };
        (latency_ms, verdict)
    }

    fn signal(&mut self, pod: &PodId, resource: Resource, stop: Stop) -> Verdict {
        let now_ms = self.now_ms;
        if self.tenant(pod).is_unreachable || !self.tenant(pod).is_running(now_ms) {
            return Verdict::Failed;
        }
        self.lose(pod, Actor::Guard, resource);
        match stop {
            Stop::Term => self.tenant_mut(pod).terminate(now_ms),
            Stop::Kill => self.tenant_mut(pod).kill(now_ms + SIGKILL_MS),
        }
        Verdict::Done
    }
}

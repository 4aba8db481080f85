//! Seeded node histories.

use evictguard::model::{Protection, Resource};
use fastrand::Rng;

use super::kubelet::ROUND_MS;
use super::plots::Stage;
pub use super::plots::{Danger, Plot};
use super::tenant::IGNORES_SIGTERM_MS;
use super::{Admission, Load, Node, Pool, Tenant};

pub struct History {
    /// One for each of the node's pools.
    pub plots: Vec<Plot>,
    pub node: Node,
    pub seconds: i64,
    /// How far short of the nearest line harmless growth stops, as a share of capacity.
    pub clear: f64,
}

impl History {
    pub fn danger(&self) -> Danger {
        self.plots.iter().map(|plot| plot.danger()).max().unwrap_or(Danger::Harmless)
    }
}

/// Evenly spread over orders of magnitude.
pub(super) fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

pub(super) fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// A pod of any kind, which uses nothing yet.
pub(super) fn stranger(random: &mut Rng, number: usize) -> Tenant {
    let tenant = Tenant::new(&format!("pod-{number}"), pick(random, &[-10, 0, 0, 1_000]));
    let tenant = match random.u8(..10) {
        0 => tenant.protected(Some(Protection::Networking("cni".into()))),
        1 => tenant.owned_by("DaemonSet"),
        2 | 3 => tenant.owned_by("Job"),
        _ => tenant,
    };
    Tenant {
        admission: match random.u8(..16) {
            0 | 1 => Admission::Budget,
            2 => Admission::Webhook,
            _ => Admission::Allowed,
        },
        shutdown_ms: pick(random, &[100, 100, 3_000, 8_000, IGNORES_SIGTERM_MS]),
        stops_growing_on_sigterm: random.bool(),
        is_unreachable: random.u8(..30) == 0,
        ..tenant
    }
}

/// Shares it out among the host and the tenants, and returns it with its headroom.
fn pool(random: &mut Rng, resource: Resource, tenants: &mut [Tenant]) -> (Pool, i64) {
    let capacity = match resource {
        Resource::Memory | Resource::Disk => between(random, 1024_f64.powi(3), 1024_f64.powi(4)),
        Resource::Inodes => between(random, 1e5, 1e8),
        Resource::Pids => between(random, 1e4, 4e6),
    } as i64;
    let share = |share: f64| (capacity as f64 * share) as i64;
    let weights: Vec<_> = tenants.iter().map(|_| between(random, 1.0, 300.0)).collect();
    let each = (0.1 + 0.4 * random.f64()) / weights.iter().sum::<f64>();
    let mut pool = Pool::new(resource, capacity, Load::steady(share(0.1)));
    let mut available = capacity - pool.host.base;
    for (tenant, weight) in tenants.iter_mut().zip(weights) {
        let base = share(weight * each).max(1);
        *tenant = std::mem::take(tenant).with(resource, pick(random, &[0, base / 2, base * 2]), Load::steady(base));
        available -= base;
    }
    pool.kubelet_line = (random.u8(..4) > 0).then(|| share(between(random, 0.01, 0.15)));
    pool.noise = if random.bool() { share(between(random, 1e-5, 2e-3)) } else { 0 };
    let headroom = available - pool.floor().max(pool.kubelet_line.unwrap_or(0));
    (pool, headroom)
}

pub fn history(seed: u64) -> History {
    let random = &mut Rng::with_seed(seed);
    let mut tenants: Vec<_> =
        (0..between(random, 1.0, 251.0) as usize).map(|number| stranger(random, number)).collect();
    let mut resources =
        vec![pick(random, &[Resource::Memory, Resource::Memory, Resource::Disk, Resource::Inodes, Resource::Pids])];
    resources.extend(Some(pick(random, Resource::ALL)).filter(|second| *second != resources[0] && random.u8(..4) == 0));
    let pools: Vec<_> = resources.iter().map(|&resource| pool(random, resource, &mut tenants)).collect();
    let (slowness, clear) = (if random.u8(..10) == 0 { 10 } else { 1 }, between(random, 0.005, 0.15));

    let (mut plots, mut written, mut leader) = (Vec::new(), Vec::new(), None);
    for (mut pool, headroom) in pools {
        let clear = (pool.capacity as f64 * clear) as i64;
        let mut stage = Stage { random, pool: &mut pool, tenants: &mut tenants, headroom, clear, slowness };
        let plot = match leader {
            Some((resource, headroom, Plot::Leak)) if stage.random.bool() => {
                stage.follow(resource, headroom);
                Plot::Leak
            }
            _ => {
                let plot = pick(stage.random, Plot::WEIGHTED);
                stage.write(plot)
            }
        };
        leader = Some((stage.pool.resource, stage.headroom, plot));
        plots.push(plot);
        written.push(pool);
    }

    let mut node = Node::new(written, tenants);
    node.kubelet.next_round_ms = random.i64(1..=ROUND_MS);
    node.api.latency_ms = between(random, 10.0, 1_000.0) as i64;
    node.api.failing_percent = pick(random, &[0, 0, 0, 20]);
    if random.u8(..6) == 0 {
        node.api.hangs_ms = 1_000..random.i64(10_000..120_000) * slowness.min(3);
    }
    node.sensors.faulty_percent = pick(random, &[0, 0, 2]);
    node.sensors.partial_percent = pick(random, &[0, 0, 10]);
    node.sensors.scan_ms = between(random, 10.0, 500.0) as i64;
    node.sensors.random = random.fork();
    History { plots, node, seconds: 90 * slowness, clear }
}

//! Seeded node histories.

use std::sync::Arc;

use evictguard::model::{Owner, Pod, PodRef, Protection, Requests, Resource};
use fastrand::Rng;

use super::{Load, Node, Tenant};

pub const SECONDS: i64 = 90;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plot {
    /// Nothing grows.
    Calm,
    /// A pod grows and stops short of every line.
    Plateau,
    /// A pod's own limit stops it short.
    Limited,
    /// One pod or several grow without end.
    Leak,
    /// A protected pod, an unknown one or the host does.
    ForeignLeak,
}

pub fn tenant(name: &str, priority: i32, request: i64, load: Load) -> Tenant {
    let requests = Requests { memory_bytes: request, disk_bytes: request };
    let api = PodRef { namespace: "default".into(), name: name.into(), uid: name.into(), owner: None };
    let pod = Pod {
        id: name.into(),
        api,
        priority,
        kubelet_requests: requests,
        requests,
        grace_s: 30,
        restarts: true,
        ..Pod::default()
    };
    Tenant { pod: Arc::new(pod), load, shutdown_ms: 100, ..Tenant::default() }
}

/// Evenly spread over orders of magnitude.
fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

fn bystander(random: &mut Rng, number: usize, base: i64) -> Tenant {
    let request = [0, base / 2, base * 2][random.usize(..3)];
    let mut tenant = tenant(
        &format!("pod-{number}"),
        [-10, 0, 0, 1_000][random.usize(..4)],
        request,
        Load { base, ..Load::default() },
    );
    let pod = Arc::make_mut(&mut tenant.pod);
    pod.restarts = random.u8(..5) > 0;
    match random.u8(..10) {
        0 => pod.protection = Some(Protection::Networking("cni".into())),
        1 => {
            (pod.restarts, pod.api.owner) =
                (true, Some(Owner { kind: "DaemonSet".into(), uid: format!("set-{number}"), ..Owner::default() }))
        }
        _ => {}
    }
    tenant.budget = random.u8(..8) == 0;
    tenant.shutdown_ms = [100, 100, 3_000, 8_000, 600_000][random.usize(..5)];
    tenant
}

pub struct History {
    pub plot: Plot,
    pub node: Node,
    /// How far short of the nearest line a harmless plot stops, as a share of capacity.
    pub clear: f64,
}

pub fn history(seed: u64, floor_percent: i64) -> History {
    let mut random = Rng::with_seed(seed);
    let resource =
        [Resource::Memory, Resource::Memory, Resource::Disk, Resource::Inodes, Resource::Pids][random.usize(..5)];
    let capacity = match resource {
        Resource::Memory | Resource::Disk => between(&mut random, 1024_f64.powi(3), 1024_f64.powi(4)),
        Resource::Inodes => between(&mut random, 1e5, 1e8),
        Resource::Pids => between(&mut random, 1e4, 4e6),
    } as i64;
    let share = |share: f64| (capacity as f64 * share) as i64;
    let weights: Vec<_> =
        (0..between(&mut random, 1.0, 251.0) as usize).map(|_| between(&mut random, 1.0, 300.0)).collect();
    let each = (0.1 + 0.4 * random.f64()) / weights.iter().sum::<f64>();
    let tenants = weights
        .iter()
        .enumerate()
        .map(|(number, weight)| bystander(&mut random, number, share(weight * each).max(1)))
        .collect();

    let mut node = Node::new(resource, capacity, Load { base: share(0.1), ..Load::default() }, tenants);
    node.floor_percent = floor_percent;
    node.kubelet_line = (random.u8(..4) > 0).then(|| share(between(&mut random, 0.01, 0.15)));
    node.api.latency_ms = between(&mut random, 10.0, 1_000.0) as i64;
    if random.u8(..6) == 0 {
        node.api.hangs_ms = 1_000..random.i64(10_000..120_000);
    }
    node.noise = if random.bool() { share(between(&mut random, 1e-5, 2e-3)) } else { 0 };
    node.faulty_percent = [0, 0, 2][random.usize(..3)];
    node.survey_ms = between(&mut random, 10.0, 500.0) as i64;

    let plot = [Plot::Calm, Plot::Plateau, Plot::Limited, Plot::Leak, Plot::Leak, Plot::ForeignLeak][random.usize(..6)];
    // From a leak that needs a minute for 1% of the node to a burst that takes 25% a second; 2% on disk.
    let per_s = share(between(&mut random, 2e-4, if resource.is_on_disk() { 0.02 } else { 0.25 })).max(2);
    let runway = node.headroom().min(per_s * random.i64(2..40));
    let clear = between(&mut random, 0.005, 0.15);
    node.host.base += node.headroom()
        - runway
        - if matches!(plot, Plot::Leak | Plot::ForeignLeak) { 0 } else { share(clear).min(node.headroom() - runway) };
    let load = Load { base: 1, from_ms: random.i64(4_000..10_000), per_s, adds: capacity };
    let short = (node.headroom() - share(clear)).max(0);
    let culprit = |random: &mut Rng, number, load: Load| {
        let mut culprit = Tenant { load, threads: [1, 1, 4, 16][random.usize(..4)], ..bystander(random, number, 0) };
        Arc::make_mut(&mut culprit.pod).protection = None;
        culprit
    };
    let mut first = culprit(&mut random, 1_000, load.clone());
    match plot {
        Plot::Calm => first.load.adds = 0,
        Plot::Limited if !resource.is_on_disk() => first.limit = Some(short + 1),
        Plot::Plateau | Plot::Limited => first.load.adds = short,
        Plot::Leak => {
            let crowd = [1, 1, 1, 2, 4][random.usize(..5)];
            // Part of what the host had was leaked earlier.
            let base = share(0.05 / crowd as f64);
            node.host.base -= base * crowd;
            first.load = Load { base, per_s: (per_s / crowd).max(1), ..load };
            node.tenants
                .extend((1..crowd).map(|number| culprit(&mut random, 1_000 + number as usize, first.load.clone())));
        }
        Plot::ForeignLeak => match random.u8(..3) {
            0 => Arc::make_mut(&mut first.pod).protection = Some(Protection::CriticalPriority),
            1 => first.unknown = true,
            _ => (node.host, first.load.adds) = (Load { base: node.host.base, ..load }, 0),
        },
    }
    node.tenants.push(first);
    node.random = random;
    History { plot: if plot == Plot::Limited && resource.is_on_disk() { Plot::Plateau } else { plot }, node, clear }
}

//! Made-up nodes.

use evictguard::model::*;
use evictguard::node::clock::unix_ms;

const MI: i64 = 1 << 20;
const GI: i64 = 1 << 30;

pub fn signal(
    signal: Signal,
    available: i64,
    capacity: i64,
    falling_per_s: i64,
    lines: &[(LineKind, i64)],
) -> SignalView {
    let line = |&(kind, level): &(LineKind, i64)| LineView {
        kind,
        level,
        source: "/var/lib/kubelet/config.yaml".into(),
        headroom: available - level,
        reached_in_ms: (falling_per_s > 0).then(|| (available - level).max(0) * 1_000 / falling_per_s),
    };
    SignalView { signal, available, capacity, falling_per_s, lines: lines.iter().map(line).collect() }
}

pub fn pod(place: usize, namespace: &str, name: &str, usage: i64) -> Ranked {
    Ranked {
        place: Some(place),
        namespace: namespace.into(),
        name: name.into(),
        priority: 0,
        usage: Some(usage),
        request: 0,
        growth_per_s: Some(0),
        protected: (namespace == "kube-system").then(|| Protection::Networking("cilium".into())),
        skipped: None,
    }
}

/// The networking pod stands at `cni_place` in kubelet's queue.
pub fn orders(pods: usize, cni_place: usize, usage: i64) -> Orders {
    let mut kubelet: Vec<_> = (1..=pods)
        .map(|place| match place {
            _ if place == cni_place => pod(place, "kube-system", "cilium-x7k2p", usage / 9),
            _ => pod(place, "shop", &format!("checkout-worker-7d9f8b6c5d-q{place:04}"), usage / place as i64),
        })
        .collect();
    let (spared, guard): (Vec<_>, Vec<_>) = kubelet.iter().cloned().partition(|pod| pod.protected.is_some());
    kubelet.insert(0, Ranked { place: None, ..pod(0, "kube-system", "kube-proxy-9zq4m", usage / 20) });
    Orders {
        kubelet,
        guard: guard.into_iter().zip(1..).map(|(pod, place)| Ranked { place: Some(place), ..pod }).collect(),
        spared: spared.into_iter().map(|pod| Ranked { place: None, ..pod }).collect(),
    }
}

pub fn report(age_ms: i64, happening: Happening, message: &str) -> Report {
    let (resource, message) = (Resource::Memory, message.into());
    Report { unix_ms: unix_ms() - age_ms, happening, resource, pod: None, message, evidence: None }
}

pub fn calm() -> View {
    use LineKind::*;
    View {
        off_node: false,
        node: "ip-10-0-42-117.eu-central-1.compute.internal".into(),
        mode: Mode::Enforce,
        unix_ms: unix_ms(),
        pods: 31,
        protected_pods: 2,
        exposed_pods: Vec::new(),
        unreserved_bytes: None,
        shortages: Default::default(),
        signals: vec![
            signal(Signal::Memory, 9 * GI, 16 * GI, 0, &[(Hard, 100 * MI)]),
            signal(Signal::AllocatableMemory, 8 * GI, 15 * GI, 0, &[(Hard, 100 * MI)]),
            signal(Signal::RealMemory, 10 * GI, 16 * GI, 0, &[(Floor, 200 * MI)]),
            signal(Signal::NodefsBytes, 31 * GI, 100 * GI, MI, &[(Hard, 10 * GI), (Floor, GI)]),
            signal(Signal::NodefsInodes, 5_900_000, 6_553_600, 0, &[(Hard, 327_680)]),
            signal(Signal::ImagefsBytes, 31 * GI, 100 * GI, MI, &[(Hard, 15 * GI)]),
            signal(Signal::ImagefsInodes, 5_900_000, 6_553_600, 0, &[(Hard, 327_680)]),
            signal(Signal::ContainerfsBytes, 31 * GI, 100 * GI, MI, &[(Hard, 10 * GI)]),
            signal(Signal::ContainerfsInodes, 5_900_000, 6_553_600, 0, &[(Hard, 327_680)]),
            signal(Signal::Pids, 124_100, 126_000, 0, &[]),
            signal(Signal::RealPids, 124_100, 126_000, 0, &[(Floor, 1_000)]),
        ],
        orders: [
            (Resource::Memory, orders(30, 7, 900 * MI)),
            (Resource::Disk, orders(30, 12, 2 * GI)),
            (Resource::Inodes, orders(30, 1, 5_400)),
            (Resource::Pids, orders(30, 30, 210)),
        ]
        .into(),
        rungs: Rung::ALL.iter().map(|rung| (*rung, None)).collect(),
        brakes: BrakesView { max_victims: 6, ..BrakesView::default() },
        actions: Vec::new(),
        recent: Vec::new(),
        problems: [].into(),
        data_age_ms: [("signals".into(), 400), ("survey".into(), 20_000), ("pods".into(), 0)].into(),
    }
}

pub fn alarming() -> View {
    use LineKind::*;
    let mut view = calm();
    view.signals[0] = signal(Signal::Memory, 420 * MI, 16 * GI, 30 * MI, &[(Soft, 500 * MI), (Hard, 100 * MI)]);
    view.signals[2] = signal(Signal::RealMemory, 330 * MI, 16 * GI, 30 * MI, &[(Floor, 200 * MI)]);
    view.orders.insert(Resource::Memory, orders(30, 1, 9 * GI));
    view.rungs.insert(Rung::Steer, Some("a node may not taint itself".into()));
    view.brakes = BrakesView { open_breakers: vec![Resource::Disk], victims: 2, ..view.brakes };
    view.actions.push(ActionView {
        resource: Resource::Memory,
        namespace: "shop".into(),
        name: "checkout-worker-7d9f8b6c5d-q0002".into(),
        age_ms: 2_300,
        stage: "evicting".into(),
        held_pods: 1,
    });
    view.problems.insert("api".into(), "The API server has not answered for 40s.".into());
    view.shortages.insert("conntrack".into(), "the conntrack table is 95% full".into());
    view.unreserved_bytes = Some(300 << 20);
    view.exposed_pods.push(PodRef {
        namespace: "kube-system".into(),
        name: "cilium-x7k2p".into(),
        ..PodRef::default()
    });
    let ended = Happening::Ended { relieved: true, predicted: GI, measured: GI };
    let decided = "Stopping shop/checkout-worker-7d9f8b6c5d-q0002, which uses 4.5Gi against a request of 0 and grows \
                   30Mi/s: realMemory.available reaches its floor in 4.3s.";
    view.recent = vec![
        report(420_000, ended, "Stopping batch/export-28190 freed 1.0Gi, as predicted."),
        report(2_300, Happening::Decided, decided),
    ];
    view
}

/// Every string that comes from outside tries to forge a line and to drive the terminal.
pub fn oddly_named() -> View {
    let odd = || "a\"b\\c\nforged 1\t\u{1b}[2J\u{202e}".to_string();
    let mut view = alarming();
    view.node = odd();
    view.signals[0].lines[0].source = odd();
    view.rungs.insert(Rung::Hold, Some(odd()));
    view.problems.insert(odd(), odd());
    view.shortages.insert(odd(), odd());
    view.exposed_pods[0].name = odd();
    (view.actions[0].name, view.actions[0].stage, view.recent[1].message) = (odd(), odd(), odd());
    for orders in view.orders.values_mut() {
        for pod in orders.kubelet.iter_mut().chain(&mut orders.guard).chain(&mut orders.spared) {
            (pod.name, pod.skipped) = (odd(), Some(odd()));
        }
    }
    view
}

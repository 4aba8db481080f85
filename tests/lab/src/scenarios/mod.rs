//! Every scenario, by group.

mod cluster;
mod costs;
mod failures;
mod fleet;
mod install;
mod ladder;
mod managed;
mod networking;
mod nodes;
mod parity;
mod reaction;
mod restraint;
mod soak;
mod upgrades;
mod usual;
mod victims;
mod volumes;

use anyhow::{Result, ensure};

use crate::guard::Guard;
use crate::lab::Machine;
use crate::trial::Trial;

type Play = fn(&mut Trial) -> Result<()>;

#[derive(Clone, Copy, PartialEq)]
pub enum Networking {
    StandIns,
    Real,
    /// The same, and the guard comes with its admission policy.
    Promoted,
}

#[derive(Clone)]
pub struct Scenario {
    pub name: &'static str,
    pub play: Play,
    pub guard: Guard,
    pub machine: Machine,
    pub networking: Networking,
    /// Kubelet's hard `memory.available`.
    pub memory_line_mib: u32,
    /// Further lines for kubelet's config file.
    pub kubelet: &'static str,
    /// Harm cannot be avoided, and must be no more than kubelet does alone.
    pub against_kubelet: bool,
    pub starts_its_own_guard: bool,
    /// The node cannot be tidied afterwards.
    pub spoils_node: bool,
}

const DEFAULT_MEMORY_LINE_MIB: u32 = 100;
/// The floor of the usual node is at 116 MiB.
const UNDER_FLOOR_MIB: i64 = 105;

fn scenario(name: &'static str, play: Play) -> Scenario {
    Scenario {
        name,
        play,
        guard: Guard::Enforce,
        machine: Machine::USUAL,
        networking: Networking::StandIns,
        memory_line_mib: DEFAULT_MEMORY_LINE_MIB,
        kubelet: "",
        against_kubelet: false,
        starts_its_own_guard: false,
        spoils_node: false,
    }
}

/// A missed target is a figure in its notes, not a fault.
fn benchmark(name: &'static str, play: Play) -> Scenario {
    Scenario { starts_its_own_guard: true, spoils_node: true, ..scenario(name, play) }
}

impl Scenario {
    pub fn kubelet_lines(&self) -> String {
        match self.memory_line_mib {
            DEFAULT_MEMORY_LINE_MIB => self.kubelet.into(),
            mib => format!(
                "mergeDefaultEvictionSettings: true\nevictionHard: {{memory.available: {mib}Mi}}\n{}",
                self.kubelet
            ),
        }
    }
}

fn groups() -> Vec<(&'static str, Vec<Scenario>)> {
    vec![
        ("usual", usual::all()),
        ("restraint", restraint::all()),
        ("victims", victims::all()),
        ("ladder", ladder::all()),
        ("failures", failures::all()),
        ("volumes", volumes::all()),
        ("networking", networking::all()),
        ("parity", parity::all()),
        ("nodes", [nodes::all(), managed::all()].concat()),
        ("cluster", cluster::all()),
        ("install", [install::all(), upgrades::all()].concat()),
        ("fleet", fleet::all()),
        ("costs", [reaction::all(), costs::all()].concat()),
        ("steadiness", soak::all()),
    ]
}

pub fn listing() -> String {
    let names = |scenarios: &[Scenario]| scenarios.iter().map(|it| it.name).collect::<Vec<_>>().join(" ");
    groups().iter().map(|(group, scenarios)| format!("{group}:\n  {}\n", names(scenarios))).collect()
}

/// In the order that they are first named, and each once.
pub fn select(names: &[String]) -> Result<Vec<Scenario>> {
    let mut selected = Vec::<Scenario>::new();
    for name in names {
        let of_group = |(group, scenarios): (&'static str, Vec<Scenario>)| {
            scenarios.into_iter().filter(move |scenario| group == name || scenario.name == name)
        };
        let mut named: Vec<_> = groups().into_iter().flat_map(of_group).collect();
        ensure!(!named.is_empty(), "there is no scenario or group named {name}; see --help");
        named.retain(|scenario| selected.iter().all(|earlier| earlier.name != scenario.name));
        selected.extend(named);
    }
    Ok(selected)
}

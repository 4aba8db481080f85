//! What the policy made of many histories.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use evictguard::config::{Config, Floors};
use evictguard::model::{Amount, Mode, Resource};

use super::random::{History, Plot, SECONDS, history};
use super::{Node, Run, run};

/// Where the classes of near misses end, as percentages of capacity.
const CLEAR_PERCENT: [u8; 4] = [1, 2, 4, 15];

/// The seeds of the cases that went wrong, out of how many cases.
#[derive(Debug, Default)]
pub struct Share {
    pub seeds: Vec<u64>,
    pub of: u64,
}

impl Share {
    fn count(&mut self, seed: u64, wrong: bool) {
        self.of += 1;
        self.seeds.extend(wrong.then_some(seed));
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.2}% of {}", 100.0 * self.seeds.len() as f64 / self.of.max(1) as f64, self.of)
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub broken_promises: Vec<String>,
    /// Histories in which no line would have been crossed, that lost a pod.
    pub needless: Share,
    /// The same by plot; for a plateau, by resource and by how far short it stops at most.
    pub needless_by_kind: BTreeMap<(String, Option<(Resource, u8)>), Share>,
    /// Leaks that the mode is able to stop, that overran the node.
    pub late: Share,
    /// The same by resource, on the nodes where the floor is the only line.
    pub late_at_floor: BTreeMap<Resource, Share>,
    /// Victims of those leaks that would have shut down in time, that were killed first.
    pub cut_short: Share,
}

impl Tally {
    fn count(&mut self, seed: u64, History { plot, node, clear }: &History, mode: Mode, run: &Run) {
        self.broken_promises.extend(run.broken_promises.iter().map(|promise| format!("seed {seed}: {promise}")));
        let hindered = !node.api.hangs_ms.is_empty() || node.tenants.iter().any(|it| it.load.adds > 0 && it.budget);
        match plot {
            Plot::Calm | Plot::Plateau | Plot::Limited => {
                let class = CLEAR_PERCENT.into_iter().find(|&percent| 100.0 * clear <= percent.into());
                let class = class.filter(|_| *plot == Plot::Plateau).map(|percent| (node.resource, percent));
                for share in
                    [&mut self.needless, self.needless_by_kind.entry((format!("{plot:?}"), class)).or_default()]
                {
                    share.count(seed, !run.victims.is_empty());
                }
            }
            Plot::Leak if mode == Mode::Enforce || !hindered => {
                self.late.count(seed, run.overrun);
                if node.kubelet_line.is_none() {
                    self.late_at_floor.entry(node.resource).or_default().count(seed, run.overrun);
                }
                run.cut_short.iter().for_each(|&cut_short| self.cut_short.count(seed, cut_short));
            }
            Plot::Leak | Plot::ForeignLeak => {}
        }
    }
}

/// The config for one node. The default floors are left to the policy, so that they are checked against the manual's.
pub fn config_for(node: &Node, config: &Config) -> Config {
    let floor =
        |resource| (node.floor_percent != 100 && node.resource == resource).then(|| Amount::Absolute(node.floor()));
    let [memory, disk, inodes, pids] = [Resource::Memory, Resource::Disk, Resource::Inodes, Resource::Pids].map(floor);
    Config { floors: Floors { memory, disk, inodes, pids }, ..config.clone() }
}

/// On every processor.
pub fn tally(seeds: Range<u64>, config: &Config, floor_percent: i64) -> Tally {
    let (seeds, tally) = (Mutex::new(seeds), Mutex::new(Tally::default()));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        for seed in std::iter::from_fn(next) {
            let history = history(seed, floor_percent);
            let run = run(history.node.clone(), &config_for(&history.node, config), SECONDS);
            tally.lock().unwrap().count(seed, &history, config.mode, &run);
        }
    };
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..processors).for_each(|_| drop(scope.spawn(work))));
    tally.into_inner().unwrap()
}

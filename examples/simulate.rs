//! Drives the policy through seeded node histories: `cargo run --release --example simulate -- --help`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/simulation/mod.rs"]
mod simulation;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use evictguard::config::{self, Config, Timing};
use evictguard::model::Mode;
use evictguard::model::text::aligned;
use jiff::SignedDuration;
use simulation::random::{self, History};
use simulation::tally::{Tally, config_for, tally};

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 100_000)]
    histories: u64,
    #[arg(long, default_value = "enforce")]
    mode: Mode,
    /// Other timing to try
    #[arg(long)]
    config: Option<PathBuf>,
    /// The floors, as a percentage of their defaults
    #[arg(long, default_value_t = 100)]
    floor_percent: i64,
    /// Run the histories under other leads, margins and floors, one change at a time
    #[arg(long)]
    sweep: bool,
    /// Show one history instead
    #[arg(long, conflicts_with = "sweep")]
    seed: Option<u64>,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let config = args.config.map_or_else(|| Ok(Config::default()), |path| config::load(Some(&path)))?;
    let config = Config { mode: args.mode, ..config };
    let broken_promises = match args.seed {
        Some(seed) => tell(random::history(seed, args.floor_percent), &config),
        None if args.sweep => sweep(args.histories, &config),
        None => break_down(tally(0..args.histories, &config, args.floor_percent)),
    };
    println!("{} broken promises", broken_promises.len());
    broken_promises.iter().take(8).for_each(|promise| println!("  {promise:.200}"));
    Ok(ExitCode::from(u8::from(!broken_promises.is_empty())))
}

/// Like the two below, it returns the broken promises.
fn tell(History { plot, node, .. }: History, config: &Config) -> Vec<String> {
    println!(
        "{plot:?}: {} of {}, kubelet's line {:?}, {:?}",
        node.capacity, node.resource, node.kubelet_line, node.api
    );
    for it in node.tenants.iter().filter(|it| it.load.adds > 0) {
        println!("{}: {:?}, budget {}, shutdown {} ms", it.pod.id, it.load, it.budget, it.shutdown_ms);
    }
    let config = config_for(&node, config);
    let run = simulation::run(node, &config, random::SECONDS);
    for (at_ms, command) in &run.commands {
        println!("{at_ms:>6} {}", command.as_report().map_or_else(|| format!("{command:?}"), |it| it.message.clone()));
    }
    println!("least headroom {}, overrun {}", run.least_headroom, run.overrun);
    run.broken_promises
}

fn break_down(tally: Tally) -> Vec<String> {
    let kinds = tally.needless_by_kind.iter().map(|((plot, class), share)| {
        let class = class.map(|(resource, percent)| format!(" of {resource}, up to {percent}% short"));
        (format!("  {plot}{}", class.unwrap_or_default()), share)
    });
    let floors = tally.late_at_floor.iter().map(|(resource, share)| (format!("  {resource}, floor alone"), share));
    let rows = [("needless".into(), &tally.needless)].into_iter().chain(kinds);
    let rows = rows.chain([("late".into(), &tally.late)]).chain(floors).chain([("cut short".into(), &tally.cut_short)]);
    let rows =
        rows.map(|(name, share)| format!("{name}\t{share}\tseeds {:?}\n", &share.seeds[..share.seeds.len().min(6)]));
    print!("{}", aligned(&rows.collect::<String>()));
    tally.broken_promises
}

fn sweep(histories: u64, config: &Config) -> Vec<String> {
    let timing = || config.timing.clone();
    let leads = [2, 4, 8, 12, 24].map(|seconds| {
        (format!("lead {seconds}s"), Timing { lead: SignedDuration::from_secs(seconds), ..timing() }, 100)
    });
    let margins = [1.0, 2.0, 8.0]
        .map(|percent| (format!("margin {percent}%"), Timing { max_margin_percent: percent, ..timing() }, 100));
    let floors = [25, 50, 200].map(|percent| (format!("floors {percent}%"), timing(), percent));
    let (mut table, mut broken_promises) = ("\tneedless\tlate\tcut short\tlate, floor alone\n".to_owned(), Vec::new());
    for (name, timing, floor_percent) in leads.into_iter().chain(margins).chain(floors) {
        let tally = tally(0..histories, &Config { timing, ..config.clone() }, floor_percent);
        table += &format!("{name}\t{}\t{}\t{}", tally.needless, tally.late, tally.cut_short);
        table.extend(tally.late_at_floor.iter().map(|(resource, share)| format!("\t{resource} {share}")));
        table.push('\n');
        broken_promises.extend(tally.broken_promises);
    }
    print!("{}", aligned(&table));
    broken_promises
}

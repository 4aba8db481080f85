//! Drives the policy through seeded node histories: `cargo run --release --example simulate -- --help`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/simulation/mod.rs"]
mod simulation;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use evictguard::config::{self, Config};
use evictguard::model::Mode;
use simulation::random;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 100_000)]
    histories: u64,
    #[arg(long, default_value = "enforce")]
    mode: Mode,
    /// Other timing to try
    #[arg(long)]
    config: Option<PathBuf>,
    /// Show one history instead
    #[arg(long)]
    seed: Option<u64>,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let config = args.config.map_or_else(|| Ok(Config::default()), |path| config::load(Some(&path)))?;
    let config = Config { mode: args.mode, ..config };
    if let Some(seed) = args.seed {
        let (plot, node) = random::history(seed);
        println!(
            "{plot:?}: {} of {}, kubelet's line {:?}, {:?}",
            node.capacity, node.resource, node.kubelet_line, node.api
        );
        for it in node.tenants.iter().filter(|it| it.load.adds > 0) {
            println!("{}: {:?}, budget {}, shutdown {} ms", it.pod.id, it.load, it.budget, it.shutdown_ms);
        }
        let run = simulation::run(node, &config, random::SECONDS);
        for (at_ms, command) in &run.commands {
            println!(
                "{at_ms:>6} {}",
                command.as_report().map_or_else(|| format!("{command:?}"), |it| it.message.clone())
            );
        }
        println!(
            "least headroom {}, overrun {}, broken promises {:?}",
            run.least_headroom, run.overrun, run.broken_promises
        );
        return Ok(ExitCode::SUCCESS);
    }
    let tally = random::tally(0..args.histories, &config);
    println!("{} histories in {} mode; {} broken promises", tally.histories, config.mode, tally.broken_promises.len());
    tally.broken_promises.iter().take(8).for_each(|promise| println!("  {promise:.200}"));
    for (what, seeds, of) in [("needless", &tally.needless, tally.harmless), ("late", &tally.late, tally.leaks)] {
        let percent = 100.0 * seeds.len() as f64 / of.max(1) as f64;
        println!("{what}: {} of {of} ({percent:.2}%); first seeds {:?}", seeds.len(), &seeds[..seeds.len().min(12)]);
    }
    Ok(ExitCode::from(u8::from(!tally.broken_promises.is_empty())))
}

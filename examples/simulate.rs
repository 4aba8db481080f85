//! Drives the policy through seeded node histories: `cargo run --profile simulation --example simulate -- --help`.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/simulation/mod.rs"]
mod simulation;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use evictguard::config::{self, Config};
use evictguard::model::text::aligned;
use evictguard::model::{Mode, Resource};
use simulation::random::{self, History};
use simulation::tally::{Share, Tally, steady_victims, tally};

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 100_000)]
    histories: u64,
    #[arg(long, default_value_t = 0)]
    first_seed: u64,
    #[arg(long, default_value = "enforce")]
    mode: Mode,
    /// Other settings to try. The histories are laid out around the default floors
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
    let broken_promises = match args.seed {
        Some(seed) => tell(random::history(seed), &config),
        None => break_down(tally(args.first_seed..args.first_seed + args.histories, &config)),
    };
    println!("{} broken promises", broken_promises.len());
    broken_promises.iter().take(8).for_each(|promise| println!("  {promise:.200}"));
    Ok(ExitCode::from(u8::from(!broken_promises.is_empty())))
}

/// Like the one below, it returns the broken promises.
fn tell(History { plots, node, seconds, clear }: History, config: &Config) -> Vec<String> {
    println!("{plots:?}, {:.2}% clear, {:?}, {:?}", 100.0 * clear, node.api, node.sensors);
    for pool in &node.pools {
        let (resource, show) = (pool.resource, |amount| Resource::show(pool.resource, amount));
        let (line, host) = (pool.kubelet_line.map(show), &pool.host.stretches);
        let [capacity, headroom, noise] = [pool.capacity, node.headroom(pool), pool.noise].map(show);
        println!("{resource}: {capacity}, hard line {line:?}, headroom {headroom}, noise {noise}, host {host:?}");
        for it in node.moving().filter(|it| !it.load(resource).stretches.is_empty()) {
            let (stops, load) = (it.stops_growing_on_sigterm, &it.load(resource).stretches);
            println!("  {}: {load:?}, {:?}, shutdown {} ms, stops {stops}", it.pod.id, it.admission, it.shutdown_ms);
        }
    }
    let (alone, run) = (simulation::run_alone(node.clone(), seconds), simulation::run(node, config, seconds));
    for (at_ms, command) in &run.commands {
        println!("{at_ms:>6} {}", command.as_report().map_or_else(|| format!("{command:?}"), |it| it.message.clone()));
    }
    for (name, losses) in [("with the guard", &run.node.losses), ("alone", &alone)] {
        let losses: Vec<_> = losses.iter().take(12).map(|loss| format!("{} by {:?}", loss.pod, loss.by)).collect();
        println!("lost {name}: {}", losses.join(", "));
    }
    let (least, overrun_ms, wrong) = (run.least_headroom, run.node.overrun_ms, steady_victims(&run, &alone).1);
    println!("least headroom {least}, overrun at {overrun_ms:?} ms, wrong victims {wrong:?}");
    run.broken_promises
}

fn break_down(tally: Tally) -> Vec<String> {
    let row =
        |name: &str, share: &Share| format!("{name}\t{share}\tseeds {:?}\n", &share.seeds[..share.seeds.len().min(6)]);
    let mut table = row("wrong victim", &tally.wrong) + &row("made room", &tally.made_room);
    table += &row("needless", &tally.needless);
    table.extend(
        tally.needless_by_percent.iter().map(|(percent, share)| row(&format!("  up to {percent}% short"), share)),
    );
    table += &(row("late, with no means left", &tally.late_when_hindered) + &row("late", &tally.late));
    table.extend(tally.late_by_plot.iter().map(|(plot, share)| row(&format!("  {plot:?}"), share)));
    table +=
        &(row("bystander lost", &tally.bystander_lost) + &row("  with kubelet alone", &tally.bystander_lost_alone));
    table +=
        &(row("protected pod lost", &tally.protected_lost) + &row("  with kubelet alone", &tally.protected_lost_alone));
    table += &(row("cut short", &tally.cut_short) + &row("  of those that grow on", &tally.cut_short_growing));
    print!("{}", aligned(&table));
    tally.broken_promises
}

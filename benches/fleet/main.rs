//! Measures a hub with a large fleet of simulated agents on loopback. `scripts/bench fleet` runs
//! this.
//!
//! | File | Its job |
//! | --- | --- |
//! | `manifests` | The clusters, Secrets and profiles. No two clusters are alike. |
//! | `real_hub` | Starts the hub's replicas and their agents, and observes them. |
//! | `measure` | The measurements that have a target. |
//! | `targets` | Prints those beside their targets. |
//! | `kills` | Kills replicas in mid-plan, and checks that nothing is lost. |
//! | `extras` | Slower measurements, for `--extras`. |
//! | `baseline` | A bare gRPC server with as many streams, which shows what any hub would cost. |
//! | `agents`, `child` | The simulated agents, and the processes in which they run. |
//! | `limits`, `usage`, `timing` | What the machine allows, what the hub uses, and how long. |

mod agents;
mod baseline;
mod child;
#[path = "../common/mod.rs"]
mod common;
mod extras;
mod kills;
mod limits;
mod manifests;
mod measure;
mod real_hub;
#[path = "../../tests/e2e/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod targets;
mod timing;
mod usage;

use std::process::ExitCode;

use clap::{Parser, ValueEnum, value_parser};
use measure::Figures;
use real_hub::{FleetShape, HubWithFleet};

/// The measurements single out three sites, which the smaller fleet must have too.
const MIN_CLUSTERS: i64 = 30;

#[derive(Parser)]
struct Args {
    /// The size of the fleet. A tenth of it is measured first, for comparison
    #[arg(long, default_value_t = 10_000)]
    #[arg(value_parser = value_parser!(u32).range(MIN_CLUSTERS..=1_000_000))]
    clusters: u32,
    /// Link only this many of the clusters. The others are just declared and planned
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(MIN_CLUSTERS..))]
    connected: Option<u32>,
    /// Run this many replicas on PostgreSQL, and kill two of them in mid-plan, one after the other
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=8))]
    replicas: u32,
    /// Store a single hub's data in PostgreSQL, which then shares the machine
    #[arg(long)]
    postgresql: bool,
    /// How often to time a change to a profile
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure only the full size
    #[arg(long)]
    quick: bool,
    /// Also measure lists, a silent agent, an agent that floods the hub, and a restart
    #[arg(long, conflicts_with = "replicas")]
    extras: bool,
    /// Run as one of the benchmark's own child processes
    #[arg(long, hide = true)]
    child: Option<ChildRole>,
    /// Ignored; `cargo bench` passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ChildRole {
    Agents,
    BareServer,
}

fn main() -> ExitCode {
    let args = Args::parse();
    limits::raise_open_file_limit();
    match args.child {
        Some(ChildRole::Agents) => agents::serve_parent(),
        Some(ChildRole::BareServer) => baseline::serve_parent(),
        None => return run(&args),
    }
    ExitCode::SUCCESS
}

fn run(args: &Args) -> ExitCode {
    let full = FleetShape {
        clusters: args.clusters as usize,
        connected: args.connected.unwrap_or(u32::MAX).min(args.clusters) as usize,
        replicas: args.replicas as usize,
        uses_postgresql: args.postgresql || args.replicas > 1,
    };
    if let Err(refusal) = limits::check(&full) {
        eprintln!("error: {refusal}");
        return ExitCode::FAILURE;
    }
    println!("{}", manifests::describe_profiles());

    let tenth = FleetShape {
        clusters: full.clusters / 10,
        connected: full.connected / 10,
        ..full
    };
    let small = (!args.quick).then(|| measure_fleet(tenth, args, |_| {}));
    let large = measure_fleet(full, args, |hub| {
        if full.replicas > 1 {
            kills::kill_replicas_in_mid_plan(hub);
        }
    });
    targets::print_table(small.as_ref(), &large);
    ExitCode::SUCCESS
}

/// Takes and prints all measurements for one size of fleet. `finally` gets the hub last.
fn measure_fleet(
    shape: FleetShape,
    args: &Args,
    finally: impl FnOnce(&mut HubWithFleet),
) -> Figures {
    println!("\n{shape}");
    let mut hub = HubWithFleet::start(shape);
    let (hub_figures, traffic) = measure::measure_hub(&mut hub, args.rounds as usize);
    if args.extras {
        extras::print_all(&mut hub, hub_figures.profile_change.seconds);
    }
    finally(&mut hub);

    // The baseline has the machine to itself.
    drop(hub);
    Figures {
        shape,
        hub: hub_figures,
        bare: baseline::measure(&shape, &traffic),
    }
}

//! Measures a hub with a large fleet of simulated agents on loopback. `scripts/bench fleet` runs
//! this.
//!
//! `real_hub` has the measurements. `baseline` is a bare gRPC server with as many streams, which
//! shows how much of the cost any hub would have.

mod baseline;
#[path = "../common/mod.rs"]
mod common;
mod real_hub;
#[path = "../../tests/e2e/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod timing;

use clap::Parser;
use real_hub::{HubWithFleet, PROFILES};
use rustix::process::{Resource, getrlimit, setrlimit};
use support::{Postgres, block_on};
use timing::ROUNDS;

const MAX_CLUSTERS: i64 = 50_000;
/// How many files a process may need to have open, besides one socket for each cluster.
const SPARE_FILES: u64 = 500;

#[derive(Parser)]
struct Args {
    /// The size of the fleet. A tenth of it is measured too, for comparison
    #[arg(long, default_value_t = 10_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(10..=MAX_CLUSTERS))]
    clusters: u32,
    /// Give one profile a template, so that no two clusters have the same plan
    #[arg(long)]
    templated: bool,
    /// Store the data in PostgreSQL, which then shares the machine
    #[arg(long)]
    postgresql: bool,
    /// Measure only changes, and only at the full size
    #[arg(long)]
    quick: bool,
    /// Run as the baseline's server, on this address
    #[arg(long, hide = true)]
    serve: Option<String>,
    /// Ignored; `cargo bench` passes it
    #[arg(long, hide = true)]
    bench: bool,
}

/// The figures that are compared between two sizes of fleet.
struct ScalingFigures {
    change_seconds: f64,
    mebibytes_for_clusters: f64,
}

fn main() {
    let args = Args::parse();
    if let Some(address) = &args.serve {
        block_on(baseline::serve(address));
        return;
    }

    raise_open_file_limit(args.clusters);
    let clusters = args.clusters as usize;
    if args.quick {
        measure_fleet(clusters, &args);
        return;
    }
    let small = measure_fleet(clusters / 10, &args);
    let large = measure_fleet(clusters, &args);
    println!(
        "ten times the clusters: {:.1}x the time of a change, {:.1}x the memory",
        large.change_seconds / small.change_seconds,
        large.mebibytes_for_clusters / small.mebibytes_for_clusters
    );
}

fn raise_open_file_limit(clusters: u32) {
    let mut limit = getrlimit(Resource::Nofile);
    let maximum = limit.maximum;
    limit.current = maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    assert!(
        maximum.is_none_or(|maximum| maximum > u64::from(clusters) + SPARE_FILES),
        "that needs more open files than the limit of {maximum:?}"
    );
}

/// Prints all measurements for one size of fleet.
fn measure_fleet(clusters: usize, args: &Args) -> ScalingFigures {
    println!("{clusters} clusters with {PROFILES} profiles each");
    let postgres = args.postgresql.then(Postgres::start);
    let mut hub = HubWithFleet::start(clusters, args.templated, postgres.as_ref());

    let cpu_before = hub.cpu_seconds();
    let change_seconds = hub.median_change_seconds();
    let cpu_per_change = (hub.cpu_seconds() - cpu_before) / ROUNDS as f64;
    let mebibytes_for_clusters = hub.mebibytes_for_clusters();
    println!(
        "  enrolled and healthy in {:.1} s; the hub has {:.0} MiB, \
         which is {:.0} KiB more for each cluster",
        hub.enrolment_seconds,
        hub.mebibytes(),
        1024.0 * mebibytes_for_clusters / clusters as f64
    );
    if !args.quick {
        hub.print_cost_at_rest();
        hub.print_command_times();
        hub.print_cost_of_flood(change_seconds);
        hub.print_recovery_from_kill();
    }

    // The baseline sends the same assignment, and has the machine to itself.
    let assignment = hub.fleet.site_0_assignment();
    drop(hub);
    let baseline = baseline::measure(clusters, &assignment);
    println!(
        "  a change of {} bytes: {change_seconds:.2} s, \
         with {cpu_per_change:.2} s of the hub's CPU",
        assignment.len()
    );
    println!(
        "  the bare server: {:.2} s, and {:.0} KiB for each stream; the hub takes {:.1}x as long",
        baseline.change_seconds,
        baseline.kibibytes_per_stream,
        change_seconds / baseline.change_seconds
    );
    ScalingFigures {
        change_seconds,
        mebibytes_for_clusters,
    }
}

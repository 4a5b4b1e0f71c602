//! The real hub with a fleet of simulated agents on loopback, beside a bare tonic server with as many streams.

mod baseline;
#[path = "../common/mod.rs"]
mod common;
#[path = "../../tests/e2e/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::Parser;
use common::{median, memory};
use serde_json::{Value, json};
use support::*;

const PROFILES: usize = 20;
const ROUNDS: usize = 5;
const MAX_CLUSTERS: i64 = 50_000;
/// Of each wait. The benchmark fails past it.
const LIMIT: Duration = Duration::from_secs(600);

#[derive(Parser)]
struct Args {
    /// It also runs with a tenth of this, for comparison
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(10..=MAX_CLUSTERS))]
    clusters: u32,
    /// One profile has a template, so that no two clusters have the same plan
    #[arg(long)]
    templated: bool,
    /// On PostgreSQL, which then shares the machine
    #[arg(long)]
    postgresql: bool,
    /// Only the changes, and only at the full size
    #[arg(long)]
    quick: bool,
    #[arg(long, hide = true)]
    serve: Option<String>,
    #[arg(long, hide = true)]
    bench: bool,
}

/// More finely than the tests' wait, since this one is timed.
#[track_caller]
fn until(mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < LIMIT, "gave up waiting");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// A few hundred at a time, as a fleet is enrolled.
fn gather(clusters: usize, mut add: impl FnMut(&mut Crowd)) -> Crowd {
    let mut crowd = Crowd::default();
    for count in 0..clusters {
        until(|| crowd.tally.connected.load(Relaxed) + 200 > count);
        add(&mut crowd);
    }
    until(|| crowd.tally.connected.load(Relaxed) == clusters);
    crowd
}

fn manifest(index: usize, round: usize, is_templated: bool) -> Value {
    let mut profile = wanting(&format!("profile-{index}"), REPOSITORY, "app", "1.0.0");
    let site = if is_templated && index == 1 {
        "{{ .ClusterName }}"
    } else {
        "any"
    };
    let values = json!({"replicas": 2, "settings": {"round": round, "site": site, "endpoint": "https://telemetry.example.com/v1", "limits": {"cpu": "500m", "memory": "256Mi"}}});
    profile["spec"]["helmCharts"][0]["values"] = format!("{values:#}").into();
    profile
}

struct Run {
    hub: Hub,
    crowd: Crowd,
    round: usize,
}

impl Run {
    fn process(&self) -> String {
        self.hub.process.as_ref().unwrap().id().to_string()
    }

    fn mebibytes(&self) -> f64 {
        memory(&self.process(), "RssAnon:")
    }

    fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process())).unwrap();
        stat.split(' ')
            .skip(13)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
            .sum()
    }

    fn healthy(&self, profile: usize) -> u64 {
        self.hub.get(&format!("profile profile-{profile}"))["status"]["healthy"]
            .as_u64()
            .unwrap()
    }

    /// From the start of `towline apply` until `towline get` shows every cluster healthy on the change.
    fn change(&mut self) -> f64 {
        self.round += 1;
        let count = self.crowd.members.len();
        let tally = &self.crowd.tally;
        let before = tally.assignments.load(Relaxed);
        seconds(|| {
            self.hub.apply(&manifest(0, self.round, false));
            until(|| tally.assignments.load(Relaxed) >= before + count);
            until(|| self.healthy(0) == count as u64);
        })
    }

    fn changes(&mut self) -> f64 {
        median::<ROUNDS>(std::array::from_fn(|_| self.change()))
    }

    fn rest(&self, empty: f64) {
        let _silent = bare_link(&self.hub, "silent");
        let began = Instant::now();
        let before = self.cpu_seconds();
        while self.hub.get("cluster silent")["status"]["connected"] == true {
            std::thread::sleep(Duration::from_secs(1));
        }
        let time = began.elapsed().as_secs_f64();
        let busy = self.cpu_seconds() - before;
        println!(
            "  at rest: {:.0} KiB for each cluster, {:.1}% of a core; a silent agent shows as disconnected after {time:.0} s",
            1024.0 * (self.mebibytes() - empty) / self.crowd.members.len() as f64,
            100.0 * busy / time
        );
    }

    fn operate(&self) {
        let before = self.hub.metric("plans_total");
        let label = seconds(|| _ = self.hub.run("label cluster site-1 ring=canary").ok());
        println!(
            "  label: {label:.3} s, and {} planned",
            self.hub.metric("plans_total") - before
        );
        let times = ["clusters", "profiles", "releases --profile profile-3"].map(|what| {
            format!(
                "{what} {:.2} s",
                seconds(|| _ = self.hub.run(&format!("get {what}")).ok())
            )
        });
        let size = std::fs::metadata(self.hub.folder.path().join("hub.db"))
            .map_or(0, |file| file.len() >> 20);
        println!("  get: {}; hub.db has {size} MiB", times.join(", "));
    }

    fn abuse(&mut self, usual: f64) {
        let before = self.mebibytes();
        let (sent, _flooding) = flood(&self.hub, "flood");
        until(|| sent.load(Relaxed) > 200);
        let time = self.changes();
        println!(
            "  with an agent that floods and never reads: a change takes {:.2}x as long, and the hub {:+.0} MiB",
            time / usual,
            self.mebibytes() - before
        );
    }

    fn restart(&mut self) {
        let count = self.crowd.members.len();
        let tally = self.crowd.tally.clone();
        let began = Instant::now();
        let connections = tally.connections.load(Relaxed);
        let assignments = tally.assignments.load(Relaxed);
        self.hub.restart();
        let start = began.elapsed().as_secs_f64();
        let mut slowest = 0.0_f64;
        let mut arrivals = vec![(Instant::now(), 0)];
        while tally.connections.load(Relaxed) < connections + count {
            assert!(began.elapsed() < LIMIT, "gave up waiting");
            slowest = slowest.max(seconds(|| {
                _ = self.hub.run("label cluster site-1 ring=rest").ok()
            }));
            std::thread::sleep(Duration::from_millis(500));
            arrivals.push((
                Instant::now(),
                tally.connections.load(Relaxed) - connections,
            ));
        }
        let peak = arrivals
            .windows(2)
            .map(|pair| (pair[1].1 - pair[0].1) as f64 / (pair[1].0 - pair[0].0).as_secs_f64())
            .fold(0.0, f64::max);
        let time = began.elapsed().as_secs_f64();
        let again = tally.assignments.load(Relaxed) - assignments;
        println!(
            "  after a kill: up in {start:.1} s, all back in {time:.1} s at up to {peak:.0} a second, {again} assignments sent again, slowest command {slowest:.2} s"
        );
    }
}

/// Gives the time of a change, and the hub's memory for its clusters.
fn measure(clusters: usize, args: &Args) -> (f64, f64) {
    println!("{clusters} clusters with {PROFILES} profiles each");
    let postgres = args.postgresql.then(Postgres::start);
    let url = postgres
        .as_ref()
        .map(|postgres| format!("--database-url={}", postgres.url()));
    let mut run = Run {
        hub: Hub::start(&Vec::from_iter(
            url.as_deref().into_iter().chain(["--enrolment-rate=1000"]),
        )),
        crowd: Crowd::default(),
        round: 0,
    };
    run.hub.push(&app("1.0.0"));
    run.hub.apply(
        &(0..PROFILES)
            .map(|index| manifest(index, 0, args.templated))
            .collect(),
    );
    let empty = run.mebibytes();
    let token = run.hub.token(&format!("--label env=fv --uses {clusters}"));
    let urls = [run.hub.url()];
    let enrolling = seconds(|| {
        run.crowd = gather(clusters, |crowd| {
            crowd.add(&urls, Some(&token), |_, _| None)
        });
        until(|| run.healthy(PROFILES - 1) == clusters as u64);
    });
    let cpu = run.cpu_seconds();
    let change = run.changes();
    let cpu = (run.cpu_seconds() - cpu) / ROUNDS as f64;
    let grown = run.mebibytes() - empty;
    println!(
        "  enrolled and healthy in {enrolling:.1} s; the hub has {:.0} MiB, which is {:.0} KiB more for each cluster",
        empty + grown,
        1024.0 * grown / clusters as f64
    );
    if !args.quick {
        run.rest(empty);
        run.operate();
        run.abuse(change);
        run.restart();
    }
    let assignment = run.crowd.tally.first_assignment.lock().unwrap().clone();
    drop(run);
    let (bare, bare_kibibytes) = baseline::measure(clusters, &assignment);
    println!(
        "  a change of {} bytes: {change:.2} s, with {cpu:.2} s of the hub's CPU",
        assignment.len()
    );
    println!(
        "  the bare server: {bare:.2} s, and {bare_kibibytes:.0} KiB for each stream; the hub takes {:.1}x as long",
        change / bare
    );
    (change, grown)
}

fn main() {
    let args = Args::parse();
    if let Some(address) = &args.serve {
        return block_on(baseline::serve(address));
    }
    let clusters = args.clusters as usize;
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit {
            current: files.maximum,
            ..files
        },
    )
    .unwrap();
    assert!(
        files
            .maximum
            .is_none_or(|limit| limit > clusters as u64 + 500),
        "that needs more open files than the limit of {:?}",
        files.maximum
    );
    let small = (!args.quick).then(|| measure(clusters / 10, &args));
    let (time, memory) = measure(clusters, &args);
    if let Some((small_time, small_memory)) = small {
        println!(
            "ten times the clusters: {:.1}x the time of a change, {:.1}x the memory",
            time / small_time,
            memory / small_memory
        );
    }
}

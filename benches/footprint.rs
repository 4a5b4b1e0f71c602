//! What the agent costs at rest, beside one process that watches the same cluster, and how soon a dead leader is replaced.
//! `scripts/bench footprint` runs it.

mod common;
#[path = "../tests/e2e/support/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
mod support;

use std::process::Command;
use std::time::{Duration, Instant};

use common::memory;
use rustix::process::Signal;
use serde_json::json;
use support::*;

const SMALL_RELEASES: usize = 20;
/// Of ConfigMaps, and as many of Secrets.
const UNRELATED: usize = 10_000;
/// Long enough for the agent to return its free memory.
const SETTLING_TIME: Duration = Duration::from_secs(15);
/// Holds whole heartbeats, and one of the hub's transport pings.
const IDLE_TIME: Duration = Duration::from_secs(300);
/// IPv4, and TCP with timestamps.
const HEADER_BYTES: u64 = 52;

/// Both ways, with the headers of every packet.
fn link_bytes(hub: &Hub) -> u64 {
    let sockets = run(
        Command::new("ss").args([
            "-tinH",
            "state",
            "established",
            "dst",
            &hub.address.to_string(),
        ]),
        b"",
    )
    .ok();
    let count = |name: &str| {
        sockets
            .split_whitespace()
            .find_map(|word| word.strip_prefix(name)?.parse::<u64>().ok())
            .unwrap()
    };
    count("bytes_sent:")
        + count("bytes_received:")
        + HEADER_BYTES * (count("segs_out:") + count("segs_in:"))
}

/// Half of them have Helm's label, as another tool's releases do, and so pass through the agent's watches.
fn add_unrelated(cluster: &Cluster) {
    cluster.request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": "unrelated"}}),
    );
    let fill = |resource: &str| {
        for number in 0..UNRELATED {
            let labels = json!({"app.kubernetes.io/managed-by": if number % 2 == 0 { "Helm" } else { "hand" }});
            let object = json!({"metadata": {"name": format!("object-{number}"), "labels": labels}, "data": {"key": "abcd".repeat(256)}});
            cluster.request(
                "POST",
                &format!("/api/v1/namespaces/unrelated/{resource}"),
                &object,
            );
        }
    };
    std::thread::scope(|scope| {
        ["configmaps", "secrets"]
            .map(|resource| scope.spawn(move || fill(resource)))
            .map(drop)
    });
}

fn main() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let start = |instance: &str| {
        Daemon::start(site.command(&hub.url()).args([
            "--instance",
            instance,
            "--metrics-listen",
            &own_address().to_string(),
        ]))
    };
    let await_leader = |instance: &str| {
        let started = Instant::now();
        hub.await_cluster("edge", |status| {
            status["agent"]["instance"] == instance && status["connected"] == true
        });
        started.elapsed().as_secs_f64()
    };
    hub.push(&std::fs::read(corpus("charts/kyverno-3.2.5.tgz")).unwrap());
    let mut entries = Vec::from_iter(
        (0..SMALL_RELEASES)
            .map(|number| site.entry("app", "1.0.0", &format!("small-{number}"), &json!({}))),
    );
    entries.push(site.entry("kyverno", "3.2.5", "kyverno", &json!({})));
    let mut all = profile("all", &entries);
    all["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
    hub.apply(&all);
    let first = start("first");
    hub.wait("profile/all", "healthy");
    let second = start("second");
    let peer = Daemon::start(site.cluster.command("kubectl", "default").args([
        "get",
        "deployments",
        "--all-namespaces",
        "--watch",
    ]));
    let report = |when: &str, leader: &Daemon, standby: &Daemon| {
        std::thread::sleep(SETTLING_TIME);
        let [leader, standby, peer] =
            [leader, standby, &peer].map(|process| memory(&process.id().to_string(), "RssAnon:"));
        println!(
            "{when}: leader {leader:.1} MiB, standby {standby:.1} MiB, `kubectl get --watch` {peer:.1} MiB; the leader is {:.2} of that",
            leader / peer
        );
    };
    report("after installing", &first, &second);
    add_unrelated(site.cluster);
    report("with unrelated objects", &first, &second);

    first.signal(Signal::TERM);
    println!(
        "a new leader is connected {:.1} s after SIGTERM",
        await_leader("second")
    );
    hub.wait("profile/all", "healthy");
    let third = start("third");
    report("after taking over", &second, &third);
    let before = link_bytes(&hub);
    std::thread::sleep(IDLE_TIME);
    let daily = (link_bytes(&hub) - before) as f64 * 86_400.0 / IDLE_TIME.as_secs_f64();
    println!("the idle link carries {:.2} MB a day", daily / 1e6);
    report("five minutes later", &second, &third);

    // The worst case: just after a renewal, and with a connection that stays open.
    let lease = || site.cluster.get(&site.lease_path())["spec"]["renewTime"].take();
    let last = lease();
    eventually(lease, |renewed| *renewed != last);
    second.signal(Signal::STOP);
    println!(
        "a new leader is connected {:.1} s after the old one falls silent",
        await_leader("third")
    );
}

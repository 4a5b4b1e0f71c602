//! Measures the agent's memory and traffic at rest, and how soon a dead leader is replaced. Its
//! memory is compared with a `kubectl get --watch` on the same cluster. `scripts/bench footprint`
//! runs this. With `--images` it measures the memory of agents that have an image store.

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

use common::anonymous_mebibytes;
use rustix::process::Signal;
use serde_json::{Value, json};
use support::*;

const SMALL_RELEASES: usize = 20;
const LAYER_BYTES: usize = 20_000_000;
/// The cluster gets this many ConfigMaps that belong to no release, and as many Secrets.
const UNRELATED_OBJECTS: usize = 10_000;
/// This is long enough for the agent to return its free memory to the system.
const SETTLING_TIME: Duration = Duration::from_secs(15);
/// This spans a whole number of heartbeats.
const IDLE_TIME: Duration = Duration::from_secs(304);
/// The size of an IPv4 header and a TCP header with timestamps.
const PACKET_HEADER_BYTES: u64 = 52;
const SECONDS_PER_DAY: f64 = 86_400.0;

fn main() {
    if std::env::args().any(|argument| argument == "--images") {
        measure_with_image_store();
    } else {
        measure_without_image_store();
    }
}

fn measure_without_image_store() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    apply_profile(&hub, &site, &[]);
    let first = start_agent(&hub, &site, "first");
    hub.wait("profile/all", "healthy");
    let second = start_agent(&hub, &site, "second");
    let kubectl = start_peer(&site);

    // Memory should not depend on what else is in the cluster.
    print_memory("after installing", &first, &second, &kubectl);
    create_unrelated_objects(site.cluster);
    print_memory("with unrelated objects", &first, &second, &kubectl);

    // The leader ends cleanly, so it can hand its Lease over.
    first.signal(Signal::TERM);
    let seconds = seconds_until_connected(&hub, "second");
    println!("a new leader is connected {seconds:.1} s after SIGTERM");
    hub.wait("profile/all", "healthy");
    let third = start_agent(&hub, &site, "third");
    print_memory("after taking over", &second, &third, &kubectl);

    let bytes_before = link_bytes(&hub);
    std::thread::sleep(IDLE_TIME);
    let idle_bytes = (link_bytes(&hub) - bytes_before) as f64;
    let daily_bytes = idle_bytes * SECONDS_PER_DAY / IDLE_TIME.as_secs_f64();
    println!("the idle link carries {:.2} MB a day", daily_bytes / 1e6);
    print_memory("five minutes later", &second, &third, &kubectl);

    // In the worst case the leader freezes just after renewing its Lease, with its link still open.
    let renew_time = || site.cluster.get(&site.lease_path())["spec"]["renewTime"].take();
    let last_renewal = renew_time();
    eventually(renew_time, |renewal| *renewal != last_renewal);
    second.signal(Signal::STOP);
    let seconds = seconds_until_connected(&hub, "third");
    println!("a new leader is connected {seconds:.1} s after the old one falls silent");
}

/// Each small release gets an image of its own, which is then upgraded by a delta.
fn measure_with_image_store() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let registry = Registry::start_plain(unique_address());
    let mirror_url = format!("http://{}", registry.address);
    let spec = json!({"prefix": "source.invalid", "mirror": mirror_url});
    hub.apply(&towline_manifest("Registry", "ours", &spec));
    let payloads = Vec::from_iter((0..SMALL_RELEASES).map(|_| random_bytes(LAYER_BYTES)));
    let release_version = |version: &str| {
        let mut images = Vec::new();
        for (number, payload) in payloads.iter().enumerate() {
            let repository = format!("small-{number}");
            registry.push_packed(&repository, version, &[&PackedLayer::of(payload, version)]);
            images.push(format!("source.invalid/{repository}:{version}"));
        }
        apply_profile(&hub, &site, &images);
        hub.wait("profile/all", "healthy");
        images
    };

    let mirrors = [Mirror::new(), Mirror::new()];
    let start = |mirror: &Mirror| {
        let mut command = site.agent_command(&hub.url());
        command.args(["--metrics-listen", &unique_address().to_string()]);
        Daemon::start(mirror.add_flags(&mut command))
    };
    let leader = start(&mirrors[0]);
    leader.await_log("the agent has started, and leads");
    let standby = start(&mirrors[1]);
    let kubectl = start_peer(&site);

    for version in ["1", "2"] {
        let bytes_before = hub.metric("image_bytes_sent_total");
        for image in release_version(version) {
            for mirror in &mirrors {
                eventually_eq(|| mirror.pull(&image), Some(version.to_owned()));
            }
        }
        let megabytes = (hub.metric("image_bytes_sent_total") - bytes_before) as f64 / 1e6;
        let when = format!("after version {version}, which took {megabytes:.2} MB");
        print_memory(&when, &leader, &standby, &kubectl);
    }
}

fn start_peer(site: &Site) -> Daemon {
    let mut watch = site.cluster.command("kubectl", "default");
    Daemon::start(watch.args(["get", "deployments", "--all-namespaces", "--watch"]))
}

/// Applies the profile `all`, which has Kyverno and the small releases, with drift detection.
/// The small releases name `images`, if there are any.
fn apply_profile(hub: &Hub, site: &Site, images: &[String]) {
    hub.push(&std::fs::read(corpus_path("charts/kyverno-3.2.5.tgz")).unwrap());
    let mut entries: Vec<_> = (0..SMALL_RELEASES)
        .map(|number| {
            let name = format!("small-{number}");
            let values = match images.get(number) {
                Some(image) => json!({"extra": [pod_template(&name, image).to_string()]}),
                None => json!({}),
            };
            site.chart_entry("app", "1.0.0", &name, &values)
        })
        .collect();
    entries.push(site.chart_entry("kyverno", "3.2.5", "kyverno", &json!({})));
    let mut all = profile("all", &entries);
    all["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
    hub.apply(&all);
}

fn pod_template(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"name": name},
        "template": {"spec": {"containers": [{"name": "app", "image": image}]}},
    })
}

fn start_agent(hub: &Hub, site: &Site, instance: &str) -> Daemon {
    Daemon::start(
        site.agent_command(&hub.url())
            .args(["--instance", instance])
            .args(["--metrics-listen", &unique_address().to_string()]),
    )
}

fn seconds_until_connected(hub: &Hub, instance: &str) -> f64 {
    let started = Instant::now();
    hub.await_cluster("edge", |status| {
        status["agent"]["instance"] == instance && status["connected"] == true
    });
    started.elapsed().as_secs_f64()
}

fn print_memory(when: &str, leader: &Daemon, standby: &Daemon, kubectl: &Daemon) {
    std::thread::sleep(SETTLING_TIME);
    let leader = anonymous_mebibytes(leader.id());
    let standby = anonymous_mebibytes(standby.id());
    let kubectl = anonymous_mebibytes(kubectl.id());
    println!(
        "{when}: leader {leader:.1} MiB, standby {standby:.1} MiB, \
         `kubectl get --watch` {kubectl:.1} MiB; the leader is {:.2} of that",
        leader / kubectl
    );
}

/// Returns how many bytes the agent's link has carried both ways, with every packet's headers.
fn link_bytes(hub: &Hub) -> u64 {
    let mut ss = Command::new("ss");
    ss.args(["-tinH", "state", "established", "dst"])
        .arg(hub.address.to_string());
    let socket = run(&mut ss, b"").ok();
    let counter = |name: &str| {
        socket
            .split_whitespace()
            .find_map(|word| word.strip_prefix(name)?.parse::<u64>().ok())
            .unwrap()
    };
    let packets = counter("segs_out:") + counter("segs_in:");
    counter("bytes_sent:") + counter("bytes_received:") + PACKET_HEADER_BYTES * packets
}

/// Fills a namespace with objects. Half of them have Helm's label, as another tool's releases
/// would, and so pass through the agent's watches.
fn create_unrelated_objects(cluster: &Cluster) {
    cluster.create_namespace("unrelated");
    let create_all = |resource: &str| {
        let path = format!("/api/v1/namespaces/unrelated/{resource}");
        for number in 0..UNRELATED_OBJECTS {
            let manager = if number % 2 == 0 { "Helm" } else { "hand" };
            let object = json!({
                "metadata": {
                    "name": format!("object-{number}"),
                    "labels": {"app.kubernetes.io/managed-by": manager},
                },
                "data": {"key": "abcd".repeat(256)},
            });
            cluster.request("POST", &path, &object);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| create_all("configmaps"));
        scope.spawn(|| create_all("secrets"));
    });
}

//! Installs charts in turn with Helm on one control plane and with the agent on another, and prints
//! how many times as much Helm costs. `scripts/bench release` runs this.

mod common;
#[path = "../tests/e2e/support/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
mod support;

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use common::{CpuSeconds, anonymous_mebibytes, measure, median, status_mebibytes};
use serde_json::{Value, json};
use support::*;

const RUNS: usize = 3;
const SMALL_RELEASES: usize = 100;
const SMALL_CHART: &str = "examples/charts/hello";
/// This many Helm processes install the small releases at once.
const PARALLEL_HELMS: usize = 4;
const SAMPLING_INTERVAL: Duration = Duration::from_millis(10);

/// One run of both programs. The two costs are in the unit of their benchmark.
struct Comparison {
    towline_cost: f64,
    helm_cost: f64,
    memory: AgentMemory,
}

/// Peaks of resident memory, in MiB.
struct AgentMemory {
    alone: f64,
    /// The highest sample of the agent and its renderer processes together.
    with_renderers: f64,
}

/// What it took an agent to install one profile.
struct AgentCost {
    seconds_until_applied: f64,
    /// The processor time of the agent and its renderers, until everything was healthy.
    cpu_milliseconds: f64,
    memory: AgentMemory,
}

fn main() {
    // The agent's control plane starts now, so that no run pays for that.
    Cluster::first();
    run_and_print("installing kyverno", "ms of CPU", install_kyverno);
    run_and_print("100 small releases", "s", install_small_releases);
}

/// Prints the median costs and the highest memory of several runs.
fn run_and_print(subject: &str, unit: &str, compare: fn() -> Comparison) {
    let mut runs = Vec::new();
    for number in 1..=RUNS {
        let run = compare();
        eprintln!(
            "  run {number}: Helm {:.1} and towline {:.1} {unit}",
            run.helm_cost, run.towline_cost
        );
        runs.push(run);
    }

    let ours = median(runs.iter().map(|run| run.towline_cost));
    let helms = median(runs.iter().map(|run| run.helm_cost));
    let peaks = || runs.iter().map(|run| &run.memory);
    let alone = peaks().map(|peak| peak.alone).fold(0.0, f64::max);
    let together = peaks().map(|peak| peak.with_renderers).fold(0.0, f64::max);
    println!(
        "{subject}: Helm {helms:.1} and towline {ours:.1} {unit}, {:.1}x; \
         the agent's peak is {alone:.0} MiB, and {together:.0} MiB with its renderers",
        helms / ours
    );
}

/// Compares the processor time for one large chart.
fn install_kyverno() -> Comparison {
    const CLUSTER_ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let path = corpus_path("charts/kyverno-3.2.5.tgz");
    let cluster = Cluster::second();
    let namespace = unique_name("apps");
    let helm = measure(
        cluster
            .command("helm", &namespace)
            .args(["install", "--create-namespace", "kyverno"])
            .arg(&path),
    );
    eprintln!("  Helm's peak is {:.0} MiB", helm.peak_mebibytes);

    let uninstall = ["uninstall", "kyverno", "--no-hooks"];
    cluster.helm(&namespace, &uninstall).ok();
    clean_up(cluster, &namespace);
    // Kubernetes may write an aggregated role back as Helm deletes it.
    for role in cluster.names(CLUSTER_ROLES) {
        if role.starts_with("kyverno") {
            cluster.request("DELETE", &format!("{CLUSTER_ROLES}/{role}"), &Value::Null);
        }
    }

    let agent = install_with_agent(&fs::read(path).unwrap(), |site| {
        let entry = site.chart_entry("kyverno", "3.2.5", "kyverno", &json!({}));
        profile("bench", &[entry])
    });
    Comparison {
        towline_cost: agent.cpu_milliseconds,
        helm_cost: helm.cpu_milliseconds,
        memory: agent.memory,
    }
}

/// Compares the elapsed time for many small releases.
fn install_small_releases() -> Comparison {
    let cluster = Cluster::second();
    let namespace = unique_name("apps");
    cluster.create_namespace(&namespace);
    let names: Vec<_> = (0..SMALL_RELEASES)
        .map(|number| format!("small-{number}"))
        .collect();

    let install_with_helm = |names: &[String]| {
        for name in names {
            cluster
                .helm(&namespace, &["install", name, SMALL_CHART])
                .ok();
        }
    };
    let started = Instant::now();
    std::thread::scope(|scope| {
        for share in names.chunks(SMALL_RELEASES / PARALLEL_HELMS) {
            scope.spawn(|| install_with_helm(share));
        }
    });
    let helm_seconds = started.elapsed().as_secs_f64();
    clean_up(cluster, &namespace);

    let archive = towline_render::chart::pack_folder(SMALL_CHART.as_ref()).unwrap();
    let agent = install_with_agent(&archive, |site| {
        let entries: Vec<_> = names
            .iter()
            .map(|name| site.chart_entry("hello", "0.1.0", name, &json!({})))
            .collect();
        let mut profile = profile("bench", &entries);
        // With this, no release waits for the one before it.
        profile["spec"]["continueOnError"] = true.into();
        profile
    });
    Comparison {
        towline_cost: agent.seconds_until_applied,
        helm_cost: helm_seconds,
        memory: agent.memory,
    }
}

/// Starts a new hub and agent, installs the profile `bench`, and removes it again.
fn install_with_agent(archive: &[u8], make_profile: impl Fn(&Site) -> Value) -> AgentCost {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    hub.push(archive);
    let agent = site.start_agent(&hub.url());
    hub.wait("cluster/edge", "connected");
    let profile = make_profile(&site);
    let pid = agent.id();

    let started = Instant::now();
    let cpu_before = cpu_milliseconds(pid);
    let cost = std::thread::scope(|scope| {
        let (keep_sampling, stop) = mpsc::channel();
        let sampler = scope.spawn(move || sample_peak_memory(pid, &stop));
        hub.apply(&profile);
        hub.wait("profile/bench", "applied");
        let seconds_until_applied = started.elapsed().as_secs_f64();
        hub.wait("profile/bench", "healthy");
        drop(keep_sampling);
        AgentCost {
            seconds_until_applied,
            cpu_milliseconds: cpu_milliseconds(pid) - cpu_before,
            memory: AgentMemory {
                alone: status_mebibytes(pid, "VmHWM:"),
                with_renderers: sampler.join().unwrap(),
            },
        }
    });

    hub.run("delete profile bench --yes").ok();
    hub.wait("profile/bench", "deleted");
    clean_up(site.cluster, &site.namespace);
    cost
}

fn cpu_milliseconds(agent: u32) -> f64 {
    let seconds = CpuSeconds::of(agent);
    1e3 * (seconds.own + seconds.children)
}

/// Returns the highest memory of the agent with its renderers, until the sender of `stop` is gone.
fn sample_peak_memory(agent: u32, stop: &mpsc::Receiver<()>) -> f64 {
    let mut peak = 0.0;
    while stop.recv_timeout(SAMPLING_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        peak = f64::max(peak, mebibytes_with_renderers(agent));
    }
    peak
}

/// The renderers share the agent's binary, so only their anonymous memory is added.
fn mebibytes_with_renderers(agent: u32) -> f64 {
    let children: String = glob::glob(&format!("/proc/{agent}/task/*/children"))
        .unwrap()
        .flatten()
        .filter_map(|list| fs::read_to_string(list).ok())
        .collect();

    let mut mebibytes = status_mebibytes(agent, "VmRSS:");
    for child in children.split_whitespace() {
        // Until a child has started its own program, it shows its parent's memory.
        let command_line = fs::read_to_string(format!("/proc/{child}/cmdline"));
        if command_line.is_ok_and(|line| line.contains("render-for-agent")) {
            mebibytes += anonymous_mebibytes(child.parse().unwrap());
        }
    }
    mebibytes
}

/// Deletes all CRDs and the namespace, and waits for that, so that no run pays for the one before.
fn clean_up(cluster: &Cluster, namespace: &str) {
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let deployments = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
    for path in [crds, &deployments] {
        cluster.request("DELETE", path, &Value::Null);
        eventually(|| cluster.names(path), Vec::is_empty);
    }

    let path = format!("/api/v1/namespaces/{namespace}");
    cluster.request("DELETE", &path, &Value::Null);
    eventually(|| cluster.get(&path), Value::is_null);
}

//! Installs with the agent on one control plane and with Helm on its twin, in turn, and prints what Helm costs for each
//! unit of ours. `scripts/bench release` runs it.

mod common;
#[path = "../tests/e2e/support/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
mod support;

use std::fs;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use common::{measure, median, memory};
use serde_json::{Value, json};
use support::*;

const RUNS: usize = 3;
const RELEASES: usize = 100;
const HELM_LOOPS: usize = 4;
const SMALL_CHART: &str = "examples/charts/hello";

struct Round {
    ours: f64,
    helms: f64,
    /// The agent's own peak, and the highest that was seen of it and its renderers together.
    mebibytes: [f64; 2],
}

/// In milliseconds, with its children.
fn processor_time(agent: &Daemon) -> f64 {
    let text = fs::read_to_string(format!("/proc/{}/stat", agent.id())).unwrap();
    10.0 * text
        .split(' ')
        .skip(13)
        .take(4)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
}

/// The children share the agent's binary, so only their own memory is added.
fn with_children(agent: &Daemon) -> f64 {
    let lists = glob::glob(&format!("/proc/{}/task/*/children", agent.id()))
        .unwrap()
        .flatten();
    let children = lists
        .filter_map(|list| fs::read_to_string(list).ok())
        .collect::<String>();
    // Until it has started its own program, a child has its parent's memory.
    let has_started = |child: &&str| {
        fs::read_to_string(format!("/proc/{child}/cmdline"))
            .is_ok_and(|line| line.contains("render-for-agent"))
    };
    memory(&agent.id().to_string(), "VmRSS:")
        + children
            .split_whitespace()
            .filter(has_started)
            .map(|child| memory(child, "RssAnon:"))
            .sum::<f64>()
}

/// With a new hub and agent. Gives the seconds until all is applied, the agent's processor time until all is healthy,
/// and its memory.
fn by_towline(archive: &[u8], profile_for: impl Fn(&Site) -> Value) -> (f64, f64, [f64; 2]) {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    hub.push(archive);
    let agent = site.start(&hub.url());
    hub.wait("cluster/edge", "connected");
    let profile = profile_for(&site);
    let started = Instant::now();
    let used = processor_time(&agent);
    let figures = std::thread::scope(|scope| {
        let (sampling, stopped) = mpsc::channel::<()>();
        let agent = &agent;
        let sampler = scope.spawn(move || {
            let goes_on = || {
                stopped.recv_timeout(Duration::from_millis(10))
                    == Err(mpsc::RecvTimeoutError::Timeout)
            };
            std::iter::from_fn(|| goes_on().then(|| with_children(agent))).fold(0.0, f64::max)
        });
        hub.apply(&profile);
        hub.wait("profile/bench", "applied");
        let seconds = started.elapsed().as_secs_f64();
        hub.wait("profile/bench", "healthy");
        drop(sampling);
        (
            seconds,
            processor_time(agent) - used,
            [
                memory(&agent.id().to_string(), "VmHWM:"),
                sampler.join().unwrap(),
            ],
        )
    });
    hub.run("delete profile bench").ok();
    hub.wait("profile/bench", "deleted");
    clear(site.cluster, &site.namespace);
    figures
}

/// So that no run pays for the one before.
fn clear(cluster: &Cluster, namespace: &str) {
    for path in [
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions".to_owned(),
        format!("/apis/apps/v1/namespaces/{namespace}/deployments"),
    ] {
        cluster.request("DELETE", &path, &Value::Null);
        eventually(|| cluster.names(&path), Vec::is_empty);
    }
    cluster.request(
        "DELETE",
        &format!("/api/v1/namespaces/{namespace}"),
        &Value::Null,
    );
    eventually(
        || cluster.get(&format!("/api/v1/namespaces/{namespace}")),
        Value::is_null,
    );
}

fn kyverno() -> Round {
    let path = corpus("charts/kyverno-3.2.5.tgz");
    let twin = Cluster::second();
    let namespace = unique("apps");
    let helms = measure(
        twin.command("helm", &namespace)
            .args(["install", "--create-namespace", "kyverno"])
            .arg(&path),
    );
    eprintln!("  Helm's peak is {:.0} MiB", helms.mebibytes);
    twin.helm(&namespace, &["uninstall", "kyverno", "--no-hooks"])
        .ok();
    clear(twin, &namespace);
    // Kubernetes may write an aggregated role back as Helm deletes it.
    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    twin.names(roles)
        .iter()
        .filter(|name| name.starts_with("kyverno"))
        .for_each(|name| _ = twin.request("DELETE", &format!("{roles}/{name}"), &Value::Null));
    let (_, ours, mebibytes) = by_towline(&fs::read(path).unwrap(), |site| {
        profile(
            "bench",
            &[site.entry("kyverno", "3.2.5", "kyverno", &json!({}))],
        )
    });
    Round {
        ours,
        helms: helms.milliseconds,
        mebibytes,
    }
}

fn small_releases() -> Round {
    let twin = Cluster::second();
    let namespace = unique("apps");
    twin.request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": namespace}}),
    );
    let names = Vec::from_iter((0..RELEASES).map(|number| format!("small-{number}")));
    let install = |names: &[String]| {
        names
            .iter()
            .for_each(|name| _ = twin.helm(&namespace, &["install", name, SMALL_CHART]).ok())
    };
    let started = Instant::now();
    std::thread::scope(|scope| {
        names
            .chunks(RELEASES / HELM_LOOPS)
            .for_each(|names| _ = scope.spawn(|| install(names)))
    });
    let helms = started.elapsed().as_secs_f64();
    clear(twin, &namespace);
    let (ours, _, mebibytes) = by_towline(
        &towline_render::chart::pack(SMALL_CHART.as_ref()).unwrap(),
        |site| {
            let mut profile = profile(
                "bench",
                &Vec::from_iter(
                    names
                        .iter()
                        .map(|name| site.entry("hello", "0.1.0", name, &json!({}))),
                ),
            );
            profile["spec"]["continueOnError"] = true.into();
            profile
        },
    );
    Round {
        ours,
        helms,
        mebibytes,
    }
}

fn main() {
    Cluster::first();
    for (subject, unit, round) in [
        ("installing kyverno", "ms of CPU", kyverno as fn() -> Round),
        ("100 small releases", "s", small_releases),
    ] {
        let rounds: [Round; RUNS] = std::array::from_fn(|run| {
            let round = round();
            eprintln!(
                "  run {}: Helm {:.1} and towline {:.1} {unit}",
                run + 1,
                round.helms,
                round.ours
            );
            round
        });
        let [ours, helms] = [|round: &Round| round.ours, |round: &Round| round.helms]
            .map(|figure| median(rounds.each_ref().map(figure)));
        let [alone, together] = [0, 1].map(|at| {
            rounds
                .iter()
                .map(|round| round.mebibytes[at])
                .fold(0.0, f64::max)
        });
        println!(
            "{subject}: Helm {helms:.1} and towline {ours:.1} {unit}, {:.1}x; the agent's peak is {alone:.0} MiB, and {together:.0} MiB with its renderers",
            helms / ours
        );
    }
}

//! Running a hub over the years: many clusters, replicas, backups, lost data and a new CA.
//!
//! Most of these tests use simulated agents, since only the hub is under test. `storage` has the
//! helpers for tests that work on a hub's files and database, and every other file has tests.

mod authority;
mod backups;
mod confirmation;
mod failover;
mod files;
mod fixtures;
mod fleet;
mod floods;
mod large_applies;
mod planning;
mod pooling;
mod progress;
mod replicas;
mod silence;
mod storage;
mod tables;

use serde_json::{Value, json};

use crate::support::{Daemon, Hub, REPOSITORY, app_chart, labelled_cluster, profile_for_chart};

/// Starts a hub that has version 1.0.0 of the test chart.
fn hub_with_chart(flags: &[&str]) -> Hub {
    let hub = Hub::start(flags);
    hub.push(&app_chart("1.0.0"));
    hub
}

/// Returns the profile `web` for simulated agents, with this version of the test chart.
fn web_at_version(version: &str) -> Value {
    profile_for_chart("web", REPOSITORY, "app", version)
}

/// Returns the profile `web` for simulated agents. Each `round` gives it different values.
fn web_in_round(round: usize) -> Value {
    let mut profile = web_at_version("1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = format!("round: {round}").into();
    profile
}

/// Returns the profile `web` with a template that takes a good part of a second for each cluster.
fn slow_profile() -> Value {
    let mut profile = web_at_version("1.0.0");
    profile["spec"]["helmCharts"][0]["values"] =
        r#"a: {{ derivePassword 1 "long" "seed" "app" .ClusterName | quote }}"#.into();
    profile
}

/// Declares the clusters `shop-0`, `shop-1` and so on, with the label `env=fv` and no agents.
fn declare_shops(hub: &Hub, count: usize) {
    let shop = |number| labelled_cluster(&format!("shop-{number}"), &json!({"env": "fv"}));
    hub.apply(&(0..count).map(shop).collect());
}

/// Prepares a command that applies `manifest` from a file in the hub's data directory.
fn apply_command(hub: &Hub, manifest: &Value) -> std::process::Command {
    let file = hub.file("manifest.json");
    std::fs::write(&file, manifest.to_string()).unwrap();
    let mut command = hub.command("apply -f");
    command.arg(file);
    command
}

/// Starts to apply `manifest`, and does not wait for the command.
fn start_apply(hub: &Hub, manifest: &Value) -> Daemon {
    Daemon::start(&mut apply_command(hub, manifest))
}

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
mod pooling;
mod replicas;
mod silence;
mod storage;
mod tables;

use serde_json::Value;

use crate::support::{Hub, REPOSITORY, app_chart, profile_for_chart};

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

//! Running a hub: many clusters, replicas, backups, its CA, and what earlier versions stored.

mod authority;
mod backups;
mod confirmation;
mod files;
mod fixtures;
mod fleet;
mod replicas;
mod storage;
mod tables;

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use crate::support::*;

/// With the test chart.
fn hub(flags: &[&str]) -> Hub {
    let hub = Hub::start(flags);
    hub.push(&app("1.0.0"));
    hub
}

/// For agents that only say that they have installed it.
fn web(round: usize) -> Value {
    let mut profile = wanting("web", REPOSITORY, "app", "1.0.0");
    profile["spec"]["helmCharts"][0]["values"] = format!("round: {round}").into();
    profile
}

fn names(hub: &Hub, what: &str) -> Vec<String> {
    hub.items(what)
        .iter()
        .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn converge(hub: &Hub, profile: &Value) {
    hub.apply(profile);
    hub.wait("profile/web", "healthy");
}

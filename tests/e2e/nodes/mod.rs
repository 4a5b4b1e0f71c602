//! The container image and towline's own charts, with real pods on real kubelets.
//!
//! These tests need root, and `scripts/test-nodes` runs them. `rig` starts a cluster for each test,
//! so read it first. This file has the profiles that the tests share.

mod agent;
mod air_gap;
mod hub;
mod images;
mod rig;

use serde_json::{Value, json};

use crate::support::{REPOSITORY, profile};
use rig::TOWLINE_NAMESPACE;

/// The `--set` values that make either of towline's charts use the image that every node has.
const IMAGE_VALUES: &str = "image.registry=localhost,image.tag=v1";

/// Returns a profile with one release. Both are called `name`.
fn chart_profile(chart: &str, version: &str, name: &str, namespace: &str, values: &Value) -> Value {
    let entry = json!({
        "repositoryURL": REPOSITORY,
        "chartName": chart,
        "chartVersion": version,
        "releaseName": name,
        "releaseNamespace": namespace,
        "values": values.to_string(),
    });
    profile(name, &[entry])
}

/// Returns a profile for `tests/charts/busy`, which runs BusyBox in the namespace `apps`.
fn busy_profile(values: &Value) -> Value {
    chart_profile("busy", "1.0.0", "busy", "apps", values)
}

/// Returns a profile by which the agent upgrades its own release, within `timeout`.
fn agent_profile(values: &Value, timeout: &str) -> Value {
    let version = env!("CARGO_PKG_VERSION");
    let mut profile = chart_profile(
        "towline-agent",
        version,
        "towline",
        TOWLINE_NAMESPACE,
        values,
    );
    profile["spec"]["helmCharts"][0]["options"] = json!({"timeout": timeout});
    profile
}

//! The image, the charts and real pods on real nodes. `scripts/test-nodes` runs these.

mod agent;
mod air_gap;
mod hub;
mod rig;

use rig::{HOME, PLANE, on_nodes};
use serde_json::{Value, json};

use crate::support::*;

const IMAGE: &str = "image.registry=localhost,image.tag=v1";

fn release(chart: &str, version: &str, name: &str, namespace: &str, values: &Value) -> Value {
    let entry = json!({
        "repositoryURL": REPOSITORY, "chartName": chart, "chartVersion": version,
        "releaseName": name, "releaseNamespace": namespace, "values": values.to_string(),
    });
    profile(name, &[entry])
}

fn busy(values: &Value) -> Value {
    release("busy", "1.0.0", "busy", "apps", values)
}

fn agent_profile(values: &Value, timeout: &str) -> Value {
    let mut profile = release(
        "towline-agent",
        env!("CARGO_PKG_VERSION"),
        "towline",
        HOME,
        values,
    );
    profile["spec"]["helmCharts"][0]["options"] = json!({"timeout": timeout});
    profile
}

#[track_caller]
fn converge(hub: &Hub, profile: &Value) {
    hub.apply(profile);
    hub.wait(
        &format!("profile/{}", profile["metadata"]["name"].as_str().unwrap()),
        "healthy",
    );
}

#[track_caller]
fn await_message(hub: &Hub, release: &str, words: &[&str]) -> Value {
    hub.await_release(release, |status| {
        words
            .iter()
            .all(|word| status["message"].as_str().unwrap().contains(word))
    })
}

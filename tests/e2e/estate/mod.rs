//! Tests of what an organisation with an existing fleet needs from towline.
//!
//! The modules are independent of each other. They cover the approval of new sites, deploying from
//! Git, taking over releases from other tools, the guard on removals, who may get a Secret, and
//! reaching the hub through an ingress. This file holds the few helpers that they share.

mod approval;
mod git;
mod moving_in;
mod removals;
mod secrets;
mod web_sockets;

use serde_json::{Value, json};
use towline_link::trust::PrivateKey;

use crate::support::exists;
use crate::support::*;

/// A profile for the test chart, for tests with no real agent. Its release is `ns/<name>`.
fn app_profile(name: &str) -> Value {
    profile_for_chart(name, REPOSITORY, "app", "1.0.0")
}

/// A Cluster manifest. `metadata` holds its fields other than the name.
fn cluster_manifest(name: &str, mut metadata: Value) -> Value {
    metadata["name"] = name.into();
    json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": metadata})
}

/// Runs `towline apply` on the manifests. Unlike [`Hub::apply`], it takes flags and may fail.
fn try_apply(hub: &Hub, flags: &str, manifests: &Value) -> Outcome {
    hub.run_with_input(
        format!("apply -f - {flags}").trim(),
        manifests.to_string().as_bytes(),
    )
}

fn new_key() -> PrivateKey {
    PrivateKey::generate().unwrap()
}

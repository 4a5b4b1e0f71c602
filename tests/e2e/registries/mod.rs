//! Tests of registries and web servers that behave as others than Distribution do.
//!
//! The content is in a real Distribution registry. A [`Front`] before it adds one habit of ECR,
//! ACR, Nexus or the like, and passes everything else on.
//!
//! | Module | Subject |
//! | --- | --- |
//! | `logins` | Challenges, tokens and Docker configurations. |
//! | `charts` | Paging, rate limits, redirects, digests and indexes. |
//! | `images` | Pulls and pushes that break, and images that a registry has only in part. |
//! | `certificates` | Self-signed certificates that are given as the CA. |
//! | `files` | A `remoteURL` with a query, and JSON with surrogate pairs. |

mod certificates;
mod charts;
mod files;
mod images;
mod logins;

use std::net::SocketAddr;

use serde_json::{Value, json};
use towline_model::Digest;

use crate::support::*;

const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// Starts a hub with the offline cluster `edge`, so that profiles have releases to look at.
fn hub_with_one_cluster() -> Hub {
    let hub = Hub::start(&[]);
    hub.run("cluster create edge --offline --label env=fv").ok();
    hub
}

/// Starts a registry that has these versions of the chart `charts/app`.
fn registry_with_charts(versions: &[&str]) -> Registry {
    let registry = Registry::start_plain(unique_address());
    for version in versions {
        registry.push_chart(Some(&version.replace('+', "_")), "app", version);
    }
    registry
}

/// Returns a profile for the chart `charts/app` at a registry with no TLS.
fn oci_profile(name: &str, address: SocketAddr, version: &str) -> Value {
    let profile = profile_for_chart(name, &format!("oci://{address}/charts"), "app", version);
    with_access(profile, &json!({"plainHTTP": true}))
}

/// Adds these fields to the `registryCredentialsConfig` of the profile's chart.
fn with_access(mut profile: Value, access: &Value) -> Value {
    let entry = &mut profile["spec"]["helmCharts"][0];
    *entry = merged(entry, &json!({"registryCredentialsConfig": access}));
    profile
}

/// Waits for the first attempt at a release's chart, and checks that it got this version of `app`.
#[track_caller]
fn assert_fetched(hub: &Hub, release: &str, version: &str) {
    let found = eventually(
        || hub.get(&format!("release {release}")),
        |found| found["spec"]["digest"] != "" || found["status"]["state"] == "Failed",
    );
    let digest = Digest::of(&chart("app", version, &[])).to_string();
    assert_eq!(found["spec"]["digest"], digest, "{found:#}");
}

/// Checks that nothing which the hub logs or shows has this text.
#[track_caller]
fn assert_never_shown(hub: &Hub, text: &str) {
    assert_not_contains(hub.log(), text);
    for kind in ["events", "releases", "charts"] {
        assert_not_contains(hub.run(&format!("get {kind} -o json")).ok(), text);
    }
}

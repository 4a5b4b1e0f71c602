//! Images that travel from a registry through the hub to a site's store.
//!
//! The control planes have no containerd, so these tests pull from the mirrors themselves.
//! `nodes::images` does it with real nodes. Start with `link`, which shows the usual story.
//!
//! | Module | Subject |
//! | --- | --- |
//! | `link` | Installs, deltas, rollbacks and several nodes. |
//! | `pacing` | Rates, windows, and transfers that break. |
//! | `failures` | Images that are missing, forbidden, damaged or too large. |
//! | `hub_store` | Pins, pushes, buckets and collection. |
//! | `ships` | The same by bundle. |

mod failures;
mod hub_store;
mod link;
mod pacing;
mod ships;

use serde_json::{Value, json};

use crate::support::*;

/// The registry that profiles name. No such host can exist.
const SOURCE: &str = "source.invalid";
const PAYLOAD_BYTES: usize = 1_000_000;

const TEMPLATE: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}, note: "{{ .Values.note }}"}}
    spec:
      containers: [{name: app, image: {{ required "give an image" .Values.image }}}]
      {{- with .Values.helper }}
      initContainers: [{name: helper, image: {{ . }}}]
      {{- end }}
{{- with .Values.test }}
---
apiVersion: v1
kind: Pod
metadata: {name: test, annotations: {helm.sh/hook: test-success}}
spec: {containers: [{name: test, image: {{ . }}}]}
{{- end }}
"#;

/// A hub that may fetch `source.invalid/shop/`, the registry behind that name, and one site.
struct Shop {
    hub: Hub,
    site: Site,
    registry: Registry,
    /// It passes the hub's requests on to the registry, and counts them.
    front: Front,
    /// What every version of the image `till` has in its top layer.
    payload: Vec<u8>,
    base: PackedLayer,
}

impl Shop {
    fn start() -> Self {
        Self::start_with(Hub::start(&[]))
    }

    fn start_with(hub: Hub) -> Self {
        let site = Site::for_hub(&hub);
        hub.push(&chart(
            "till",
            "1.0.0",
            &[("templates/all.yaml", TEMPLATE.as_bytes())],
        ));
        let registry = Registry::start_plain(unique_address());
        let address = registry.address;
        let front = Front::start(move |call| call.forward(address));
        hub.apply(&registry_at(&format!("http://{}/shop/", front.address)));
        Self {
            hub,
            site,
            registry,
            front,
            payload: random_bytes(PAYLOAD_BYTES),
            base: PackedLayer::of(&random_bytes(PAYLOAD_BYTES / 10), "base"),
        }
    }

    /// Returns the top layer of the image whose pod would print `greeting`.
    fn layer(&self, greeting: &str) -> PackedLayer {
        PackedLayer::of(&self.payload, greeting)
    }

    /// Publishes `shop/till:TAG`, and returns the digest of its index.
    fn publish(&self, tag: &str, greeting: &str) -> String {
        let layers = [&self.base, &self.layer(greeting)];
        self.registry.push_packed("shop/till", tag, &layers)
    }

    /// Returns the profile `till`, whose release of that name runs `image`.
    fn profile(&self, image: &str) -> Value {
        self.named_profile("till", &json!({"image": image}))
    }

    fn named_profile(&self, name: &str, values: &Value) -> Value {
        profile(
            name,
            &[self.site.chart_entry("till", "1.0.0", name, values)],
        )
    }

    /// Starts an agent that has this store, and these further flags.
    fn start_agent(&self, hub_url: &str, mirror: &Mirror, flags: &[&str]) -> Daemon {
        Daemon::start(
            mirror
                .add_flags(&mut self.site.agent_command(hub_url))
                .args(flags),
        )
    }

    /// Returns the image of the Deployment `till`.
    fn running_image(&self) -> Value {
        let deployment = self.site.get("deployments/till");
        deployment["spec"]["template"]["spec"]["containers"][0]["image"].clone()
    }

    /// Returns how often the hub has downloaded a layer.
    fn fetches_of(&self, layer: &PackedLayer) -> usize {
        self.front.calls("GET", &layer.digest().to_string()).len()
    }
}

/// Returns the full name of a version of `till`. `version` is a tag, or a tag and a digest.
fn till(version: &str) -> String {
    format!("{SOURCE}/shop/till:{version}")
}

/// Returns the Registry `ours`, by which the hub fetches `source.invalid/shop/` from `mirror`.
fn registry_at(mirror: &str) -> Value {
    let spec = json!({"prefix": format!("{SOURCE}/shop/"), "mirror": mirror});
    towline_manifest("Registry", "ours", &spec)
}

/// Waits until the mirror serves `image` with this greeting.
#[track_caller]
fn await_served(mirror: &Mirror, image: &str, greeting: &str) {
    eventually_eq(|| mirror.pull(image), Some(greeting.to_owned()));
}

//! Two nodes that can reach no registry, and get their images from the agent's store: over the
//! link, or from bundles. The source registry listens on the loopback of another network namespace.

use std::fs;

use serde_json::{Value, json};
use towline_model::Digest;

use super::rig::{NodeCluster, TOWLINE_NAMESPACE, on_nodes};
use super::{IMAGE_VALUES, chart_profile};
use crate::support::*;

const PAYLOAD_BYTES: usize = 4_000_000;

/// `tagged` and `pinned` run on node 1. The ConfigMap is what an operator would read its image from.
const TEMPLATE: &str = r#"
{{- range $name, $image := pick .Values "tagged" "pinned" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  selector: {matchLabels: {app: {{ $name }}}}
  strategy: {type: Recreate}
  template:
    metadata: {labels: {app: {{ $name }}}}
    spec:
      nodeName: node1
      terminationGracePeriodSeconds: 0
      containers: [{name: app, image: {{ $image }}, command: [sh, -c, "cat /greeting; echo; exec sleep 86400"]}]
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: operator}
data: {workerImage: {{ .Values.worker }}}
"#;

/// A hub that may fetch `source.invalid/shop/`, and the registry behind that name.
struct Supply<'a> {
    nodes: &'a NodeCluster,
    hub: Hub,
    source: Registry,
    busybox: PackedLayer,
    payload: Vec<u8>,
}

impl<'a> Supply<'a> {
    fn start(nodes: &'a NodeCluster, hub: Hub) -> Self {
        let source = Registry::start_plain(unique_address());
        hub.push(&chart(
            "shop",
            "1.0.0",
            &[("templates/all.yaml", TEMPLATE.as_bytes())],
        ));
        let busybox = untar(&nodes.folder.join("base.tar")).remove("layer.tar");
        let supply = Self {
            nodes,
            hub,
            source,
            busybox: PackedLayer::of_tar(busybox.unwrap()),
            payload: random_bytes(PAYLOAD_BYTES),
        };
        supply.hub.apply(&supply.registry());
        supply
    }

    fn registry(&self) -> Value {
        let mirror = format!("http://{}", self.source.address);
        let spec = json!({"prefix": "source.invalid", "mirror": mirror});
        towline_manifest("Registry", "ours", &spec)
    }

    /// Publishes three images, each of which prints its name and `version`, and assigns them. It
    /// returns their full names. Two of the names are as long, so their layers get the same delta.
    fn release(&self, version: &str) -> Value {
        let mut images = json!({});
        for name in ["tagged", "pinned", "worker"] {
            let top = PackedLayer::of(&self.payload, &format!("{name} {version}"));
            let repository = format!("shop/{name}");
            let digest = self
                .source
                .push_packed(&repository, version, &[&self.busybox, &top]);
            images[name] = match name {
                "pinned" => format!("source.invalid/{repository}@{digest}"),
                _ => format!("source.invalid/{repository}:{version}"),
            }
            .into();
        }
        self.hub
            .apply(&chart_profile("shop", "1.0.0", "shop", "apps", &images));
        images
    }

    /// Runs a `towline` command that must succeed, on either side.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        run(self.hub.command(line).current_dir(&self.nodes.folder), b"").ok()
    }

    #[track_caller]
    fn await_log(&self, workload: &str, text: &str) {
        let log = || {
            self.nodes
                .try_kubectl("apps", &format!("logs {workload}"))
                .stdout
        };
        eventually_contains(log, text);
    }

    /// Asserts that version 2 runs, came only as deltas, and was on its node before its pods were.
    fn assert_upgraded_by_delta(&self) {
        self.await_log("deployment/tagged", "tagged 2");
        self.await_log("deployment/pinned", "pinned 2");
        let store = self
            .nodes
            .folder
            .join("node2/upper/var/lib/towline/images/sha256");
        let top = PackedLayer::of(&self.payload, "pinned 2");
        assert!(store.join(Digest::of(&top.tar).hex()).exists());
        assert!(!store.join(top.digest().hex()).exists());

        let events = self.nodes.kubectl("apps", "get events");
        assert_eq!(
            events.matches("already present on machine").count(),
            2,
            "{events}"
        );
    }

    /// Starts a pod of each image on node 2, which has run none of them. One is an operator's.
    fn assert_other_node_starts_pods(&self, images: &Value) {
        let configured = "get configmap operator -o jsonpath={.data.workerImage}";
        assert_eq!(self.nodes.kubectl("apps", configured), images["worker"]);
        for name in ["pinned", "tagged", "worker"] {
            let container =
                json!({"name": "app", "image": images[name], "command": ["cat", "/greeting"]});
            let pod = json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": name, "namespace": "apps"},
                "spec": {"nodeName": "node2", "restartPolicy": "Never", "containers": [container]},
            });
            self.nodes.apply(&pod.to_string());
            self.await_log(name, &format!("{name} 2"));
        }
        assert_not_contains(self.nodes.kubectl("apps", "get events"), "ErrImagePull");
    }

    fn assert_site_can_roll_back(&self) {
        self.run("site rollback shop");
        self.await_log("deployment/pinned", "pinned 1");
    }
}

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn two_nodes_get_their_images_over_the_link_and_go_on_without_it() {
    on_nodes(2, &[], |nodes| {
        let mut supply = Supply::start(nodes, nodes.start_hub(&[]));
        let token = supply.hub.create_token("--label env=fv");
        let values = format!(
            "hub.url={},token={token},clusterName=edge",
            supply.hub.url()
        );
        nodes.helm(&format!(
            "install towline agent-chart --create-namespace --wait \
             --set {IMAGE_VALUES},{values},images.enabled=true,images.keepFreePercent=0"
        ));
        let images = supply.release("1");
        supply.hub.wait("profile/shop", "healthy");
        supply.await_log("deployment/pinned", "pinned 1");

        // An image that no Registry offers and no node can pull stops no pod.
        supply.run("delete registry ours");
        let uncovered = merged(&images, &json!({"tagged": "source.invalid/shop/tagged:3"}));
        supply
            .hub
            .apply(&chart_profile("shop", "1.0.0", "shop", "apps", &uncovered));
        supply
            .hub
            .await_failure("shop", "and the node cannot pull it itself");
        supply.await_log("deployment/tagged", "tagged 1");
        supply.hub.apply(&json!([
            supply.registry(),
            chart_profile("shop", "1.0.0", "shop", "apps", &images)
        ]));
        supply.hub.await_state("shop", "Applied");

        let bytes_before = supply.hub.metric("image_bytes_sent_total");
        let images = supply.release("2");
        supply.hub.wait("profile/shop", "healthy");
        let bytes = supply.hub.metric("image_bytes_sent_total") - bytes_before;
        assert!(bytes < PAYLOAD_BYTES as u64 / 20, "{bytes}");
        supply.assert_upgraded_by_delta();

        // A new agent shares each node's folder and ports with the one that it replaces.
        nodes.helm("upgrade towline agent-chart --reuse-values --set image.tag=v2 --wait");
        nodes.await_agent_pods(&["v2", "v2"]);
        let pods = || nodes.kubectl(TOWLINE_NAMESPACE, "get pods --no-headers");
        eventually_eq(|| pods().lines().count(), 2);
        let logs = || {
            nodes.kubectl(
                TOWLINE_NAMESPACE,
                "logs -l app.kubernetes.io/name --tail=-1",
            )
        };
        eventually_eq(|| logs().matches("serving images").count(), 2);

        supply.hub.kill();
        supply.assert_other_node_starts_pods(&images);
        supply.assert_site_can_roll_back();
    });
}

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn two_nodes_get_their_images_from_bundles() {
    on_nodes(2, &[], |nodes| {
        let supply = Supply::start(nodes, Hub::start(&[]));
        supply.run("cluster create edge --offline --label env=fv");
        fs::write(nodes.folder.join("key"), supply.run("bundle key")).unwrap();
        let agent_image = std::env::var("TOWLINE_IMAGE").unwrap();
        supply
            .source
            .push_archive(agent_image.as_ref(), "towline", "v1", "");

        // The nodes have the agent's image. The first import installs it, and then fills its store.
        supply.release("1");
        supply.run(&format!(
            "bundle create -l env=fv -o out --platform linux/amd64 --agent-chart {} \
             --agent-image localhost/towline:v1 --image-mirror localhost={}",
            std::path::absolute("agent-chart").unwrap().display(),
            supply.source.address
        ));
        supply.run(
            "bundle import out/edge.tar --key key --install-agent --wait --timeout 150s \
             --set images.enabled=true,images.keepFreePercent=0",
        );
        supply.await_log("deployment/pinned", "pinned 1");
        supply.run("bundle receipt -o receipt");
        supply.run("bundle acknowledge receipt");

        let images = supply.release("2");
        supply.run("bundle create -l env=fv -o out");
        let bytes = nodes.folder.join("out/edge.tar").metadata().unwrap().len();
        assert!(bytes < PAYLOAD_BYTES as u64 / 20, "{bytes}");
        supply.run("bundle import out/edge.tar --wait --timeout 150s");
        supply.assert_upgraded_by_delta();
        supply.assert_other_node_starts_pods(&images);
        supply.assert_site_can_roll_back();
    });
}

//! A node that gets everything from bundles. It can reach neither the hub nor the source registry,
//! because those listen on the loopback of another network namespace.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::rig::{CONTROL_PLANE_IP, NodeCluster, TOWLINE_NAMESPACE, image_of, on_nodes};
use super::{busy_profile, chart_profile};
use crate::support::*;

/// Both sides of the air gap. Commands run in the cluster's folder, so bundles and receipts need no
/// carrying.
struct AirGap<'a> {
    nodes: &'a NodeCluster,
    hub: Hub,
    /// The registry that profiles know as `source.invalid`.
    source: Registry,
    /// The docker-archive of the image under test.
    towline_image: PathBuf,
}

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn an_offline_node_runs_its_agent_and_a_workload_from_bundles_alone() {
    on_nodes(1, &[], |nodes| {
        let gap = AirGap {
            nodes,
            hub: Hub::start(&[]),
            source: Registry::start_plain(unique_address()),
            towline_image: std::env::var("TOWLINE_IMAGE").unwrap().into(),
        };
        the_first_bundle_installs_the_agent_from_an_image_archive(&gap);
        let _mirror = start_site_registry(nodes);
        a_later_bundle_goes_through_the_sites_registry_and_can_be_rolled_back(&gap);
        a_bundle_upgrades_the_agent(&gap);
    });
}

impl AirGap<'_> {
    /// Runs a `towline` command that must succeed, on either side.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        run(self.hub.command(line).current_dir(&self.nodes.folder), b"").ok()
    }

    /// Publishes a BusyBox image whose pod prints `greeting`, and makes the profile use it. The
    /// Deployment names the image by digest, and the hook names it by tag.
    fn release_workload(&self, tag: &str, greeting: &str) {
        let base = self.nodes.folder.join("base.tar");
        let digest = self
            .source
            .push_archive(&base, "shop/busybox", tag, greeting);
        self.hub.apply(&busy_profile(&json!({
            "image": format!("source.invalid/shop/busybox:{tag}@{digest}"),
            "hookImage": format!("source.invalid/shop/busybox:{tag}"),
            "greeting": "`cat /greeting`",
        })));
    }

    /// Publishes towline's image under `tag`. A different `marker` gives it a different digest.
    fn publish_towline_image(&self, tag: &str, marker: &str) {
        let image = &self.towline_image;
        self.source.push_archive(image, "towline", tag, marker);
    }

    fn create_bundle_line(&self) -> String {
        let mirror = format!("source.invalid={}", self.source.address);
        format!("bundle create --cluster edge -o bundle --images --image-mirror {mirror}")
    }

    fn deliver_bundle_through_site_registry(&self) {
        self.run(&self.create_bundle_line());
        let registry = site_registry_url();
        self.run(&format!(
            "bundle import bundle --registry {registry} --wait --timeout 150s"
        ));
    }

    fn return_receipt(&self) {
        self.run("bundle receipt -o receipt");
        self.run("bundle acknowledge receipt");
    }
}

fn site_registry_url() -> String {
    format!("http://{CONTROL_PLANE_IP}:5000")
}

/// Starts a registry that the node can reach, and makes containerd use it for `source.invalid`.
fn start_site_registry(nodes: &NodeCluster) -> Registry {
    let registry = Registry::start_plain(format!("{CONTROL_PLANE_IP}:5000").parse().unwrap());
    let url = site_registry_url();
    let hosts =
        format!("server = \"{url}\"\n[host.\"{url}\"]\ncapabilities = [\"pull\", \"resolve\"]\n");
    let folder = nodes.folder.join("certs.d/source.invalid");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("hosts.toml"), hosts).unwrap();
    registry
}

fn the_first_bundle_installs_the_agent_from_an_image_archive(gap: &AirGap) {
    let nodes = gap.nodes;
    let version = env!("CARGO_PKG_VERSION");
    gap.publish_towline_image(version, "");
    let busy_chart = towline_render::chart::pack_folder("tests/charts/busy".as_ref()).unwrap();
    gap.hub.push(&busy_chart);
    gap.release_workload("1", "carried");

    // The bundle has the workload, and also the agent's chart and image.
    gap.run("cluster create edge --offline --label env=fv");
    fs::write(nodes.folder.join("key"), gap.run("bundle key")).unwrap();
    let agent_chart = std::path::absolute("agent-chart").unwrap();
    gap.run(&format!(
        "{} --agent-chart {} --agent-image source.invalid/towline:{version}",
        gap.create_bundle_line(),
        agent_chart.display()
    ));

    // The images go straight into the node, and a second import installs the agent.
    gap.run("bundle import bundle --key key --images-only --image-archive images.tar");
    nodes.import_images(&nodes.folder.join("images.tar"));
    gap.run("bundle import bundle --key key --install-agent --wait --timeout 150s");
    let log = nodes.kubectl("apps", "logs deployment/busy");
    assert_contains(log, "carried from");

    gap.return_receipt();
    assert_contains(gap.hub.await_state("busy", "Applied"), "said Healthy");
}

fn a_later_bundle_goes_through_the_sites_registry_and_can_be_rolled_back(gap: &AirGap) {
    let workload_log = || gap.nodes.try_kubectl("apps", "logs deployment/busy").stdout;
    gap.release_workload("2", "mirrored");
    gap.deliver_bundle_through_site_registry();
    eventually_contains(workload_log, "mirrored from");

    gap.run("site rollback busy");
    eventually_contains(workload_log, "carried from");
}

/// A newer chart brings its own image, and the agent keeps the key and the name that it was
/// installed with.
fn a_bundle_upgrades_the_agent(gap: &AirGap) {
    let folder = &gap.nodes.folder;
    let hub = &gap.hub;
    gap.publish_towline_image("9.0.0", "newer");
    let mut package = Command::new("helm");
    package
        .args(["package", "agent-chart"])
        .args(["--version=9.0.0", "--app-version=9.0.0"])
        .arg("--destination")
        .arg(folder);
    run(&mut package, b"").ok();
    hub.push(&fs::read(folder.join("towline-agent-9.0.0.tgz")).unwrap());
    let values = json!({"image": {"registry": "source.invalid"}});
    let profile = chart_profile(
        "towline-agent",
        "9.0.0",
        "towline",
        TOWLINE_NAMESPACE,
        &values,
    );
    hub.apply(&profile);

    gap.deliver_bundle_through_site_registry();
    let images: Vec<_> = gap.nodes.agent_pods().iter().map(image_of).collect();
    assert_eq!(images, ["source.invalid/towline:9.0.0"]);

    // The new agent's receipt shows that the site's earlier rollback still holds.
    gap.return_receipt();
    assert_contains(hub.await_state("towline", "Applied"), "said Healthy");
    assert_contains(
        hub.await_state("busy", "Blocked"),
        "rolled back at the site",
    );
}

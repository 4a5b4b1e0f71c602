//! `hub-chart` on a real node, beside an agent that has no cluster-wide rights.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::rig::{NodeCluster, TOWLINE_NAMESPACE, on_nodes};
use super::{IMAGE_VALUES, agent_profile, busy_profile};
use crate::support::*;

const NODE_PORT: u16 = 30_443;
/// The address of the hub's NodePort on the first node.
const HUB_ADDRESS: &str = "10.99.0.11:30443";

/// An admin outside the cluster, whose config comes from the hub's pod.
struct Admin {
    config: PathBuf,
}

impl Admin {
    fn from_hub_pod(nodes: &NodeCluster) -> Self {
        let line = "exec deployment/hub -- towline hub admin-config";
        let config = nodes.folder.join("admin.yaml");
        fs::write(&config, nodes.kubectl(TOWLINE_NAMESPACE, line)).unwrap();
        Self { config }
    }

    fn run(&self, line: &str) -> Outcome {
        self.run_with_input(line, "")
    }

    fn run_with_input(&self, line: &str, input: &str) -> Outcome {
        let mut command = towline(line.split(' '));
        command.env("TOWLINE_CONFIG", &self.config);
        run(&mut command, input.as_bytes())
    }

    /// The apply is repeated, since the NodePort may not lead to a new pod at once.
    fn apply_until_healthy(&self, profile: &Value) {
        eventually_succeeds(|| self.run_with_input("apply -f -", &profile.to_string()));
        let name = name_of(profile);
        self.run(&format!("wait profile/{name} --for=healthy --timeout=150s"))
            .ok();
    }
}

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn the_hub_chart_keeps_its_data_across_a_reinstall_and_runs_the_bridge() {
    on_nodes(1, &[], |nodes| {
        let kubectl = |line: &str| nodes.kubectl(TOWLINE_NAMESPACE, line);
        create_volume(nodes);
        install_hub(nodes);
        let admin = Admin::from_hub_pod(nodes);
        let token = eventually_succeeds(|| admin.run("token create --label env=fv"));
        for chart in ["agent-chart", "tests/charts/busy"] {
            let push = format!("chart push {chart} --repository {REPOSITORY}");
            admin.run(&push).ok();
        }

        // The agent reads its token from an existing Secret, and may work only in `apps`.
        kubectl("create namespace apps");
        let token = token.trim();
        kubectl(&format!(
            "create secret generic join --from-literal=token={token}"
        ));
        nodes.helm(&format!(
            "install towline agent-chart --set {IMAGE_VALUES},hub.url={HUB_ADDRESS},\
             clusterName=edge,existingSecret=join,rbac.namespaces={{apps}}"
        ));
        admin.apply_until_healthy(&busy_profile(&json!({})));

        // The hub is uninstalled. The test waits for its objects to go, since a new install would
        // adopt those that are still being deleted, and share the volume with the old pod.
        nodes.helm("uninstall hub");
        eventually(
            || kubectl("get deployments,services,serviceaccounts,pods -o name"),
            |names| !names.contains("/hub"),
        );

        // The new install knows the same admin, agent, charts and releases.
        install_hub(nodes);
        admin.apply_until_healthy(&agent_profile(&json!({"image": {"tag": "v2"}}), "2m"));
        nodes.await_agent_pods(&["v2"]);
        let releases = kubectl("exec deployment/hub -- towline get releases busy");
        assert_contains(releases, "Healthy");

        the_bridge_works_with_only_the_rights_from_the_chart(nodes, &admin);
    });
}

/// Creates a PersistentVolume for the hub's claim, since the cluster has no provisioner.
fn create_volume(nodes: &NodeCluster) {
    let folder = nodes.folder.join("volume");
    fs::create_dir(&folder).unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    let volume = json!({
        "metadata": {"name": "hub"},
        "spec": {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": folder},
        },
    });
    nodes
        .cluster
        .request("POST", "/api/v1/persistentvolumes", &volume);
}

fn install_hub(nodes: &NodeCluster) {
    nodes.helm(&format!(
        "install hub hub-chart --create-namespace --set {IMAGE_VALUES},\
         service.type=NodePort,service.nodePort={NODE_PORT},advertise={{{HUB_ADDRESS}}}"
    ));
    // Helm 4's `--wait` races with the objects that it watches, so the test does its own waiting.
    nodes.kubectl(
        TOWLINE_NAMESPACE,
        "wait deployment/hub --for=jsonpath={.status.readyReplicas}=1 --timeout=150s",
    );
}

fn the_bridge_works_with_only_the_rights_from_the_chart(nodes: &NodeCluster, admin: &Admin) {
    // The bridge needs its CRDs, Cluster API's kinds, and an operator config in a Secret.
    let cluster = nodes.cluster;
    nodes.apply(&admin.run("bridge --print-crds").ok());
    cluster.create_crd("cluster.x-k8s.io/v1beta2", "Cluster");
    cluster.create_crd("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet");
    let config = admin.run("operator create bridge --role operator").ok();
    let create_secret = format!(
        "create secret generic hub-bridge -n {TOWLINE_NAMESPACE} --from-file=config.yaml=/dev/stdin"
    );
    cluster.kubectl(&create_secret, config).ok();
    nodes.helm(&format!(
        "upgrade hub hub-chart --reuse-values --set=bridge.enabled=true,bridge.hubUrl={HUB_ADDRESS}"
    ));

    // It writes a profile's status, and makes a ClusterResourceSet for a new cluster.
    let new_cluster = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Cluster",
        "metadata": {"name": "new", "labels": {"towline.dev/agent": "install"}},
    });
    nodes.apply(&new_cluster.to_string());
    nodes.apply(&busy_profile(&json!({})).to_string());
    nodes.kubectl(
        TOWLINE_NAMESPACE,
        "wait clusterprofiles --all --for=condition=Ready --timeout=150s",
    );
    eventually_contains(
        || nodes.kubectl("default", "get clusterresourcesets -o name"),
        "new-towline-agent",
    );
}

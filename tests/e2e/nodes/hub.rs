//! hub-chart, with an agent beside it that has no cluster-wide rights.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn the_hub_keeps_its_fleet_on_a_volume() {
    on_nodes(1, &[], |nodes| {
        let cluster = nodes.cluster;
        let volume = nodes.folder.join("volume");
        std::fs::create_dir(&volume).unwrap();
        std::fs::set_permissions(&volume, PermissionsExt::from_mode(0o777)).unwrap();
        let spec = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": volume}});
        cluster.request(
            "POST",
            "/api/v1/persistentvolumes",
            &json!({"metadata": {"name": "hub"}, "spec": spec}),
        );
        let values = format!(
            "{IMAGE},service.type=NodePort,service.nodePort=30443,advertise={{10.99.0.11:30443}}"
        );
        // Helm 4's `--wait` races with the objects that it watches, so the test does its own waiting.
        let install = || {
            cluster
                .helm(
                    HOME,
                    &[
                        "install",
                        "hub",
                        "hub-chart",
                        "--create-namespace",
                        "--set",
                        &values,
                    ],
                )
                .ok();
            nodes.kubectl(
                HOME,
                "wait deployment/hub --for=jsonpath={.status.readyReplicas}=1 --timeout=150s",
            );
        };
        install();
        let config = nodes.folder.join("admin.yaml");
        std::fs::write(
            &config,
            nodes.kubectl(HOME, "exec deployment/hub -- towline hub admin-config"),
        )
        .unwrap();
        let operate = |line: &str, input: &Value| {
            run(
                towline(line.split(' ')).env("TOWLINE_CONFIG", &config),
                input.to_string().as_bytes(),
            )
        };
        let converge = |profile: &Value| {
            eventually(
                || operate("apply -f -", profile),
                |outcome| outcome.code == Some(0),
            );
            let name = profile["metadata"]["name"].as_str().unwrap();
            operate(
                &format!("wait profile/{name} --for=healthy --timeout=150s"),
                &Value::Null,
            )
            .ok();
        };
        let token = eventually(
            || operate("token create --label env=fv", &Value::Null),
            |outcome| outcome.code == Some(0),
        )
        .stdout;
        for chart in ["agent-chart", "tests/charts/busy"] {
            operate(
                &format!("chart push {chart} --repository {REPOSITORY}"),
                &Value::Null,
            )
            .ok();
        }

        nodes.kubectl(HOME, "create namespace apps");
        nodes.kubectl(
            HOME,
            &format!(
                "create secret generic join --from-literal=token={}",
                token.trim()
            ),
        );
        let values = format!(
            "{IMAGE},hub.url=10.99.0.11:30443,clusterName=edge,existingSecret=join,rbac.namespaces={{apps}}"
        );
        cluster
            .helm(
                HOME,
                &["install", "towline", "agent-chart", "--set", &values],
            )
            .ok();
        converge(&busy(&json!({})));

        cluster.helm(HOME, &["uninstall", "hub"]).ok();
        // A new install would adopt objects that are still being deleted, and share the volume with the old pod.
        eventually(
            || {
                nodes.kubectl(
                    HOME,
                    "get deployments,services,serviceaccounts,pods -o name",
                )
            },
            |names| !names.contains("/hub"),
        );
        install();
        converge(&agent_profile(&json!({"image": {"tag": "v2"}}), "2m"));
        nodes.await_agents(&["v2"]);
        assert_contains(
            nodes.kubectl(HOME, "exec deployment/hub -- towline get releases busy"),
            "Healthy",
        );

        // The bridge, with only the rights that the chart gives it.
        nodes.apply(&operate("bridge --print-crds", &Value::Null).ok());
        cluster.define("cluster.x-k8s.io/v1beta2", "Cluster");
        cluster.define("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet");
        let login = operate("operator create bridge --role operator", &Value::Null).ok();
        cluster
            .kubectl(
                &format!(
                    "create secret generic hub-bridge -n {HOME} --from-file=config.yaml=/dev/stdin"
                ),
                login,
            )
            .ok();
        let values = "--set=bridge.enabled=true,bridge.hubUrl=10.99.0.11:30443";
        cluster
            .helm(
                HOME,
                &["upgrade", "hub", "hub-chart", "--reuse-values", values],
            )
            .ok();
        let metadata = json!({"name": "new", "labels": {"towline.dev/agent": "install"}});
        nodes.apply(
            &json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata}).to_string(),
        );
        nodes.apply(&busy(&json!({})).to_string());
        nodes.kubectl(
            HOME,
            "wait clusterprofiles --all --for=condition=Ready --timeout=150s",
        );
        eventually(
            || nodes.kubectl("default", "get clusterresourcesets -o name"),
            |names| names.contains("new-towline-agent"),
        );
    });
}

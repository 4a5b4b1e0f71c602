//! Labels that follow from what a cluster runs.

use super::*;

#[test]
fn a_classifier_labels_a_cluster_for_as_long_as_it_matches() {
    let (mut hub, site, agent) = fleet();
    let classifier = |name: &str, selector: Value, aggregate: &str| {
        let selector = with(
            &json!({"group": "", "version": "v1", "kind": "ConfigMap", "namespace": site.namespace}),
            &selector,
        );
        let constraint =
            json!({"resourceSelectors": [selector], "aggregatedClassification": aggregate});
        let versions = json!([{"version": "1.25.0", "comparison": "GreaterThan"}]);
        let spec = json!({"classifierLabels": [{"key": name, "value": "yes"}], "deployedResourceConstraint": constraint, "kubernetesVersionConstraints": versions});
        json!({"apiVersion": "lib.projectsveltos.io/v1beta1", "kind": "Classifier", "metadata": {"name": name}, "spec": spec})
    };
    let marked =
        json!({"evaluateCEL": [{"name": "marked", "rule": "resource.data.value == 'marked'"}]});
    ["a", "b"]
        .iter()
        .for_each(|name| create(&site, "configmaps", &config_map(&site, name, "marked")));
    hub.apply(&json!([
        classifier("one", with(&marked, &json!({"name": "a"})), ""),
        classifier("two", marked, "function evaluate() return {matching = #resources == 2} end"),
        classifier("bad", json!({"evaluate": "function evaluate() error('oops') end"}), ""),
        web(&site, &json!({}), &json!({"clusterSelector": {"matchLabels": {"env": "fv", "sveltos-agent": "present", "one": "yes", "two": "yes"}}})),
    ]));
    hub.wait("profile/web", "healthy");
    let cluster = hub.get("cluster edge");
    assert_eq!(
        cluster["metadata"]["labels"]["projectsveltos.io/k8s-version"],
        cluster["status"]["kubernetesVersion"]
    );
    assert_contains(&cluster["status"]["warnings"], "oops");
    hub.run("label cluster edge one-")
        .fails(1, "follows from what the cluster runs");

    agent.stop();
    hub.restart();
    let _agent = site.start(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(hub.count_events("Uninstalled"), 0);
    site.cluster
        .request("DELETE", &site.path("configmaps/b"), &Value::Null);
    eventually(|| hub.items("releases"), Vec::is_empty);
    assert_contains(
        hub.run("describe cluster edge").ok(),
        "its selector needs two=yes, and the cluster has no label two",
    );
    assert_eq!(hub.get("classifier one")["status"]["matched"], 1);
}

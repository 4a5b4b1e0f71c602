//! Tests of Classifiers, which label a cluster according to what it runs.

use super::*;

/// A Classifier that sets the label `<name>=yes`. It looks at the ConfigMaps in the site's
/// namespace that match `selector_fields`. `aggregate` is a Lua script that gets them all, or is
/// empty.
fn classifier(site: &Site, name: &str, selector_fields: Value, aggregate: &str) -> Value {
    let config_maps = json!({
        "group": "",
        "version": "v1",
        "kind": "ConfigMap",
        "namespace": site.namespace,
    });
    json!({
        "apiVersion": "lib.projectsveltos.io/v1beta1",
        "kind": "Classifier",
        "metadata": {"name": name},
        "spec": {
            "classifierLabels": [{"key": name, "value": "yes"}],
            "deployedResourceConstraint": {
                "resourceSelectors": [merged(&config_maps, &selector_fields)],
                "aggregatedClassification": aggregate,
            },
            "kubernetesVersionConstraints": [{"version": "1.25.0", "comparison": "GreaterThan"}],
        },
    })
}

#[test]
fn a_classifier_labels_a_cluster_for_as_long_as_it_matches() {
    let (mut hub, site, agent) = start_hub_and_agent();
    for name in ["a", "b"] {
        create(&site, "configmaps", &config_map(&site, name, "marked"));
    }

    // The Classifier `one` needs the ConfigMap `a`, and `two` needs both. `bad` has an error.
    let is_marked = json!([{"name": "marked", "rule": "resource.data.value == 'marked'"}]);
    let exactly_two = "function evaluate() return {matching = #resources == 2} end";
    let faulty = "function evaluate() error('oops') end";
    let one = classifier(
        &site,
        "one",
        json!({"evaluateCEL": is_marked, "name": "a"}),
        "",
    );
    let two = classifier(&site, "two", json!({"evaluateCEL": is_marked}), exactly_two);
    let bad = classifier(&site, "bad", json!({"evaluate": faulty}), "");

    // A profile selects on both labels, and on one that every cluster with an agent has.
    let labels = json!({"env": "fv", "sveltos-agent": "present", "one": "yes", "two": "yes"});
    let web = with_spec(
        web_profile(&site),
        json!({"clusterSelector": {"matchLabels": labels}}),
    );
    hub.apply(&json!([one, two, bad, web]));
    hub.wait("profile/web", "healthy");

    // The cluster also has its version as a label, and a warning about the faulty script.
    let cluster = hub.get("cluster edge");
    assert_eq!(
        cluster["metadata"]["labels"]["projectsveltos.io/k8s-version"],
        cluster["status"]["kubernetesVersion"]
    );
    assert_contains(&cluster["status"]["warnings"], "oops");

    // An operator cannot remove a Classifier's label.
    hub.run("label cluster edge one-")
        .fails(1, "follows from what the cluster runs");

    // The labels survive a restart of both sides, so nothing is uninstalled.
    agent.stop();
    hub.restart();
    let _agent = site.start_agent(&hub.url());
    hub.wait("profile/web", "healthy");
    assert_eq!(hub.count_events("Uninstalled"), 0);

    // Without the ConfigMap `b`, the cluster loses the label `two` and so the release.
    site.cluster
        .request("DELETE", &site.path("configmaps/b"), &Value::Null);
    eventually(|| hub.items("releases"), Vec::is_empty);
    assert_contains(
        hub.run("describe cluster edge").ok(),
        "its selector needs two=yes, and the cluster has no label two",
    );
    assert_eq!(hub.get("classifier one")["status"]["matched"], 1);
}

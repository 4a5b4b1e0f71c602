//! The labels that Classifiers derive, and the Secrets that such labels can give away.

use serde_json::json;
use towline_model::{Classifier, ClusterFacts, Labels};

use super::fixtures::{manifest, profile, selector, with_spec};
use crate::{derived_labels, secret_exposures};

#[test]
fn classifiers_go_by_the_version_without_its_suffix() {
    let classifier = |name: &str, comparison: &str| -> Classifier {
        let spec = json!({
            "classifierLabels": [{"key": "age", "value": name}],
            "kubernetesVersionConstraints": [{"version": "1.32.0", "comparison": comparison}],
        });
        manifest(name, &spec)
    };
    let classifiers = [
        classifier("new", "GreaterThanOrEqualTo"),
        classifier("old", "LessThan"),
    ];

    for (case, version, expected_values) in [
        ("k3s", "v1.32.4+k3s1", "new v1.32.4 present"),
        ("EKS", "v1.31.9-eks-1", "old v1.31.9 present"),
        ("not reported yet", "", "present"),
    ] {
        let facts = ClusterFacts {
            kubernetes_version: version.to_owned(),
            ..ClusterFacts::default()
        };
        let labels = derived_labels(&classifiers, &facts, &Labels::new());
        let values: Vec<String> = labels.into_values().collect();
        assert_eq!(values.join(" "), expected_values, "{case}");
    }
}

#[test]
fn a_renamed_classifier_keeps_its_label_until_the_site_answers() {
    let nodes = json!({"group": "", "version": "v1", "kind": "Node"});
    let spec = json!({
        "classifierLabels": [{"key": "gpu", "value": "yes"}],
        "deployedResourceConstraint": {"resourceSelectors": [nodes]},
    });
    let classifiers: [Classifier; 1] = [manifest("new", &spec)];

    for (case, had_label, answer, has_label) in [
        ("kept while unanswered", true, None, true),
        ("not gained while unanswered", false, None, false),
        ("lost on a no", true, Some(false), false),
        ("gained on a yes", false, Some(true), true),
    ] {
        let mut labels_before = Labels::new();
        if had_label {
            labels_before.insert("gpu".to_owned(), "yes".to_owned());
        }
        let mut facts = ClusterFacts::default();
        if let Some(answer) = answer {
            facts.matches.insert("new".to_owned(), answer);
        }

        let labels = derived_labels(&classifiers, &facts, &labels_before);
        assert_eq!(labels.contains_key("gpu"), has_label, "{case}");
    }
}

#[test]
fn derived_labels_that_decide_who_gets_a_secret_are_found() {
    let spec = json!({"classifierLabels": [{"key": "gpu", "value": "yes"}]});
    let classifiers: [Classifier; 1] = [manifest("gpu", &spec)];
    let not_in_lab = json!([{"key": "env", "operator": "NotIn", "values": ["lab"]}]);

    for (case, cluster_selector, (kind, name), expected_label) in [
        (
            "a Classifier's label selects",
            selector("gpu", "yes"),
            ("Secret", "login"),
            Some("gpu"),
        ),
        (
            "a default label selects",
            selector("sveltos-agent", "present"),
            ("Secret", "login"),
            Some("sveltos-agent"),
        ),
        (
            "an operator's label need only be absent",
            json!({"matchLabels": {"gpu": "yes"}, "matchExpressions": not_in_lab}),
            ("Secret", "login"),
            Some("gpu"),
        ),
        (
            "an operator's label is needed too",
            json!({"matchLabels": {"gpu": "yes", "env": "fv"}}),
            ("Secret", "login"),
            None,
        ),
        (
            "there is no Secret",
            selector("gpu", "yes"),
            ("ConfigMap", "login"),
            None,
        ),
        (
            "the name reads the label as a field",
            selector("env", "fv"),
            ("Secret", "{{ .Cluster.metadata.labels.gpu }}"),
            Some("gpu"),
        ),
        (
            "the name reads the label by index",
            selector("env", "fv"),
            ("Secret", "{{ index .Cluster.metadata.labels `gpu` }}"),
            Some("gpu"),
        ),
        (
            "the name reads a label with a longer key",
            selector("env", "fv"),
            ("Secret", "{{ .Cluster.metadata.labels.gpus }}"),
            None,
        ),
    ] {
        let spec = json!({
            "clusterSelector": cluster_selector,
            "policyRefs": [{"kind": kind, "name": name}],
        });
        let found = secret_exposures(&[&with_spec(profile("p", &[]), &spec)], &classifiers);
        let label = found.first().and_then(|exposure| exposure.labels.first());
        assert_eq!(label.map(String::as_str), expected_label, "{case}");
    }
}

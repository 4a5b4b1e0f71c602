//! A ClusterProfile, down to its list of charts.

use std::collections::BTreeMap;

use super::fields::{Field, Fields};
use super::{SERVER_METADATA, chart};
use crate::model::{
    HelmChart, Invalid, Labels, MAX_RELEASES_PER_CLUSTER, Profile, ProfileSpec, Requirement, Selector, check_label_key,
    check_label_value,
};

/// kubectl's copy of the whole object, values included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Kubernetes' own limit.
const MAX_METADATA_BYTES: usize = 256 << 10;

pub fn decode(document: &mut Fields) -> Option<Profile> {
    let spec = document.require("spec").and_then(|field| spec(&field));
    let field = document.require("metadata")?;
    let mut metadata = field.map()?;
    let name = metadata.require("name").and_then(|field| field.parse());
    let labels = metadata.take("labels").map(|field| labels(&field)).unwrap_or_default();
    let mut annotations =
        metadata.take("annotations").map(|field| field.string_map(check_annotation)).unwrap_or_default();
    annotations.remove(LAST_APPLIED);
    // The kind is cluster-scoped, and an API server drops a namespace from such objects too.
    metadata.ignore(&["namespace"]);
    metadata.ignore(SERVER_METADATA);
    metadata.finish();
    if labels.iter().chain(&annotations).map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_METADATA_BYTES
    {
        return field.refuse(format!("labels and annotations are over the limit of {} KiB", MAX_METADATA_BYTES >> 10));
    }
    Some(Profile { name: name?, labels, annotations, spec: spec? })
}

fn labels(field: &Field) -> Labels {
    field.string_map(|key, value| check_label_key(key).and(check_label_value(value)))
}

fn check_annotation(key: &str, _value: &str) -> Result<(), Invalid> {
    if key.starts_with("towline.dev/") || key == "profile.projectsveltos.io/paused" {
        return Err(Invalid("this annotation is not supported yet; remove it".to_owned()));
    }
    check_label_key(&key.to_lowercase())
}

fn spec(field: &Field) -> Option<ProfileSpec> {
    let mut fields = field.map()?;
    let spec = ProfileSpec {
        cluster_selector: fields.nested("clusterSelector", selector).unwrap_or_default(),
        continue_on_conflict: fields.flag("continueOnConflict"),
        continue_on_error: fields.flag("continueOnError"),
        // A bare `helmCharts:` is what a file that was cut short looks like, and it would uninstall everything.
        helm_charts: fields.take_even_null("helmCharts").map(|field| charts(&field)).unwrap_or_default(),
    };
    fields.only_default("syncMode", "Continuous");
    fields.only_default("tier", "100");
    fields.only_default("stopMatchingBehavior", "WithdrawPolicies");
    fields.unsupported(&[
        "clusterRefs",
        "setRefs",
        "maxUpdate",
        "dependsOn",
        "reloader",
        "maxConsecutiveFailures",
        "policyRefs",
        "kustomizationRefs",
        "templateResourceRefs",
        "validateHealths",
        "preDeployChecks",
        "preDeleteChecks",
        "postDeleteChecks",
        "patches",
        "patchesFrom",
        "driftExclusions",
        "extraLabels",
        "extraAnnotations",
    ]);
    fields.finish();
    if spec.cluster_selector.is_empty() {
        field.warn("clusterSelector is empty, so this profile selects no cluster");
    }
    if spec.helm_charts.is_empty() {
        field.warn("there are no helmCharts, so this profile installs nothing");
    }
    Some(spec)
}

fn selector(fields: &mut Fields) -> Option<Selector> {
    Some(Selector {
        match_labels: fields.take("matchLabels").map(|field| labels(&field)).unwrap_or_default(),
        match_expressions: fields
            .take("matchExpressions")
            .iter()
            .flat_map(Field::list)
            .filter_map(|field| requirement(&field))
            .collect(),
    })
}

fn requirement(field: &Field) -> Option<Requirement> {
    let mut fields = field.map()?;
    let key = fields.require("key").and_then(|field| field.parse());
    let operator = fields.require("operator").and_then(|field| field.parse());
    let values: Option<_> = fields.take("values").iter().flat_map(Field::list).map(|field| field.parse()).collect();
    fields.finish();
    field.check(Requirement::new(key?, operator?, values?))
}

fn charts(field: &Field) -> Vec<HelmChart> {
    let items = field.list();
    if items.len() > MAX_RELEASES_PER_CLUSTER {
        return field
            .refuse(format!("there are more charts than the limit of {MAX_RELEASES_PER_CLUSTER}"))
            .unwrap_or_default();
    }
    let mut places = BTreeMap::new();
    let decode = |item: &Field| {
        let chart = chart::decode(item)?;
        match places.insert(chart.key(), item.place()) {
            Some(place) => item.refuse(format!("the release {} is also listed at {place}", chart.key())),
            None => Some(chart),
        }
    };
    items.iter().filter_map(decode).collect()
}

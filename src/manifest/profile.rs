//! A ClusterProfile, down to its list of charts.

use std::collections::BTreeMap;

use super::chart;
use super::fields::{Field, Fields};
use super::metadata::{self, Metadata, labels};
use crate::model::{HelmChart, MAX_RELEASES_PER_CLUSTER, Profile, ProfileSpec, Requirement, Selector};

pub fn decode(document: &mut Fields) -> Option<Profile> {
    let spec = document.require("spec").and_then(|field| spec(&field));
    let Metadata { id: name, labels, annotations } = metadata::decode(document, |fields| {
        // The kind is cluster-scoped, and an API server drops a namespace from such objects too.
        fields.ignore(&["namespace"]);
        fields.require("name")?.parse()
    })?;
    Some(Profile { name, labels, annotations, spec: spec? })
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

//! A ClusterProfile or a Profile, down to its lists.

use std::collections::{BTreeMap, BTreeSet};

use super::fields::{Field, Fields};
use super::metadata::{self, Metadata, labels};
use super::{chart, checks, references};
use crate::{
    ChartEntry, DEFAULT_TIER, DELETE_DATA, DriftExclusion, Feature, IMAGES,
    MAX_RELEASES_PER_CLUSTER, Profile, ProfileName, ProfileSpec, RECREATE, Requirement, Selector,
    Sensitive, StopMatching, SyncMode, TAKE_OVER, check_label_key,
};

/// Of one profile. Each of its releases carries them all.
const MAX_EXCLUSION_BYTES: usize = 8 << 10;

pub fn name(fields: &mut Fields, is_namespaced: bool) -> Option<ProfileName> {
    let namespace = if is_namespaced {
        Some(metadata::namespace(fields)?)
    } else {
        None
    };
    let name = metadata::plain_name::<ProfileName>(fields)?.within(namespace.as_ref());
    name.as_str()
        .parse()
        .map_or_else(|error| fields.refuse(error), Some)
}

pub fn decode(document: &mut Fields, is_namespaced: bool) -> Option<Profile> {
    let spec = document
        .require("spec")
        .and_then(|field| field.decode(spec));
    let Metadata {
        id: name,
        labels,
        annotations,
    } = metadata::decode(
        document,
        |fields| name(fields, is_namespaced),
        &[DELETE_DATA, RECREATE, TAKE_OVER, IMAGES],
    )?;
    Some(Profile {
        name,
        labels,
        annotations,
        spec: spec?,
    })
}

fn spec(fields: &mut Fields) -> Option<ProfileSpec> {
    let modes = [
        SyncMode::Continuous,
        SyncMode::ContinuousWithDriftDetection,
        SyncMode::OneTime,
        SyncMode::DryRun,
    ];
    let endings = [StopMatching::WithdrawPolicies, StopMatching::LeavePolicies];
    let prerequisite = |field: Field| {
        if field.text()?.contains('/') {
            field.refuse("a name cannot hold a slash")
        } else {
            field.parse()
        }
    };
    let spec = ProfileSpec {
        cluster_selector: fields
            .nested("clusterSelector", selector)
            .unwrap_or_default(),
        cluster_refs: fields.each("clusterRefs", references::cluster),
        depends_on: fields
            .take("dependsOn")
            .iter()
            .flat_map(Field::list)
            .filter_map(prerequisite)
            .collect(),
        tier: fields
            .take("tier")
            .and_then(|field| field.count(1))
            .filter(|tier| *tier != DEFAULT_TIER),
        max_update: fields.take("maxUpdate").and_then(|field| field.parse()),
        stop_matching_behavior: fields
            .take("stopMatchingBehavior")
            .and_then(|field| field.variant(&endings))
            .unwrap_or_default(),
        continue_on_conflict: fields.flag("continueOnConflict"),
        continue_on_error: fields.flag("continueOnError"),
        max_consecutive_failures: fields
            .take("maxConsecutiveFailures")
            .and_then(|field| field.count(0))
            .unwrap_or_default(),
        sync_mode: fields
            .take("syncMode")
            .and_then(|field| field.variant(&modes))
            .unwrap_or_default(),
        drift_exclusions: fields
            .take("driftExclusions")
            .and_then(|field| exclusions(&field))
            .unwrap_or_default(),
        // A bare `helmCharts:` is what a file that was cut short looks like, and it would uninstall everything.
        helm_charts: fields
            .take_even_null("helmCharts")
            .map(|field| charts(&field))
            .unwrap_or_default(),
        policy_refs: fields.each("policyRefs", references::policy),
        template_resource_refs: fields.each("templateResourceRefs", references::template_resource),
        patches: Sensitive::new(fields.each("patches", references::patch)),
        patches_from: fields.each("patchesFrom", references::patch_source),
        extra_labels: fields
            .take("extraLabels")
            .map(|field| labels(&field))
            .unwrap_or_default(),
        extra_annotations: fields
            .take("extraAnnotations")
            .map(|field| field.string_map(|key, _| check_label_key(&key.to_lowercase())))
            .unwrap_or_default(),
        pre_deploy_checks: fields.each("preDeployChecks", checks::health_check),
        validate_healths: fields.each("validateHealths", checks::health_check),
        pre_delete_checks: fields.each("preDeleteChecks", checks::health_check),
        post_delete_checks: fields.each("postDeleteChecks", checks::health_check),
    };
    fields.unsupported("setRefs", "choose the clusters with clusterRefs or a label");
    fields.unsupported(
        "reloader",
        "put a checksum of the configuration in the pods' annotations",
    );
    fields.unsupported(
        "kustomizationRefs",
        "put what `kustomize build` prints in a ConfigMap, and name that in policyRefs",
    );
    review(fields, &spec);
    Some(spec)
}

fn review(fields: &Fields, spec: &ProfileSpec) {
    if spec.cluster_selector.is_empty() && spec.cluster_refs.is_empty() {
        fields.warn("clusterSelector is empty, so this profile selects no cluster");
    }
    if spec.helm_charts.is_empty() && spec.policy_refs.is_empty() && spec.depends_on.is_empty() {
        fields.warn("there are no helmCharts or policyRefs, so this profile installs nothing");
    }
    for check in [
        &spec.pre_deploy_checks,
        &spec.validate_healths,
        &spec.pre_delete_checks,
        &spec.post_delete_checks,
    ]
    .into_iter()
    .flatten()
    {
        if if check.feature == Feature::Helm {
            spec.helm_charts.is_empty()
        } else {
            spec.policy_refs.is_empty()
        } {
            fields.warn(format!(
                "the check {} never runs, since the profile has nothing for its featureID",
                check.name
            ));
        }
    }
    let mut identifiers = BTreeSet::new();
    if let Some(twin) = spec
        .template_resource_refs
        .iter()
        .find(|one| !identifiers.insert(&one.identifier))
    {
        fields.refuse::<()>(format!(
            "two templateResourceRefs have the identifier {}",
            twin.identifier
        ));
    }
}

pub fn selector(fields: &mut Fields) -> Option<Selector> {
    Some(Selector {
        match_labels: fields
            .take("matchLabels")
            .map(|field| labels(&field))
            .unwrap_or_default(),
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
    let values: Option<_> = fields
        .take("values")
        .iter()
        .flat_map(Field::list)
        .map(|field| field.parse())
        .collect();
    fields.finish();
    field.check(Requirement::new(key?, operator?, values?))
}

fn exclusions(field: &Field) -> Option<Vec<DriftExclusion>> {
    let pointer = |field: &Field| {
        let path = Some(field.text()?).filter(|path| path.starts_with('/') && path.len() > 1);
        path.map(str::to_owned)
            .or_else(|| field.refuse("expected a JSON pointer, such as /spec/replicas"))
    };
    let exclusion = |field: &Field| {
        let mut fields = field.map()?;
        let paths = fields
            .require("paths")
            .iter()
            .flat_map(Field::list)
            .filter_map(|field| pointer(&field))
            .collect();
        let target = fields
            .nested("target", references::filter)
            .unwrap_or_default();
        fields.finish();
        Some(DriftExclusion { paths, target })
    };
    if field.size() > MAX_EXCLUSION_BYTES {
        return field.refuse(format!(
            "they are larger than the limit of {} KiB",
            MAX_EXCLUSION_BYTES >> 10
        ));
    }
    Some(field.list().iter().filter_map(exclusion).collect())
}

fn charts(field: &Field) -> Vec<ChartEntry> {
    let items = field.list();
    if items.len() > MAX_RELEASES_PER_CLUSTER {
        return field
            .refuse(format!(
                "there are more charts than the limit of {MAX_RELEASES_PER_CLUSTER}"
            ))
            .unwrap_or_default();
    }
    let mut places = BTreeMap::new();
    let decode = |item: &Field| {
        let entry = chart::entry(item)?;
        match entry
            .plain()
            .and_then(|chart| Some((chart.key(), places.insert(chart.key(), item.place())?)))
        {
            Some((key, place)) => {
                item.refuse(format!("the release {key} is also listed at {place}"))
            }
            None => Some(entry),
        }
    };
    items.iter().filter_map(decode).collect()
}

//! Decodes a ClusterProfile or a Profile.
//!
//! This file reads the top of `spec`. The entries of its lists are decoded in `helm_chart`,
//! `references` and `patches`.

mod chart_options;
mod helm_chart;
mod patches;
mod references;
mod values_warnings;

use std::collections::BTreeSet;

pub use helm_chart::{MAX_VALUES_BYTES, decode_chart, decode_repository_access};
pub use patches::decode_patch;

use super::{metadata, object_query, script, selector};
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::{
    CONTENT_ANNOTATIONS, DEFAULT_TIER, HealthCheck, Profile, ProfileFeature, ProfileName,
    ProfileSpec, Sensitive, StopMatchingBehavior, SyncMode,
};

const SYNC_MODES: [SyncMode; 4] = [
    SyncMode::Continuous,
    SyncMode::ContinuousWithDriftDetection,
    SyncMode::OneTime,
    SyncMode::DryRun,
];
const STOP_MATCHING_BEHAVIORS: [StopMatchingBehavior; 2] = [
    StopMatchingBehavior::WithdrawPolicies,
    StopMatchingBehavior::LeavePolicies,
];

/// Tells a ClusterProfile from a Profile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProfileScope {
    Cluster,
    Namespaced,
}

/// Decodes the top-level fields of a profile.
pub fn decode(document: &mut Mapping, scope: ProfileScope) -> Option<Profile> {
    let spec = document.required("spec", |field| field.decode_mapping(decode_spec));
    let metadata = metadata::decode(
        document,
        |metadata| read_name(metadata, scope),
        &CONTENT_ANNOTATIONS,
    )?;
    Some(Profile {
        name: metadata.id,
        labels: metadata.labels,
        annotations: metadata.annotations,
        spec: spec?,
    })
}

/// Reads a profile's full name from its `metadata`.
pub fn read_name(metadata: &mut Mapping, scope: ProfileScope) -> Option<ProfileName> {
    let namespace = match scope {
        ProfileScope::Namespaced => Some(metadata::read_namespace(metadata)?),
        ProfileScope::Cluster => None,
    };
    let name: ProfileName = metadata::read_name(metadata)?;
    let full_name = name.in_namespace(namespace.as_ref());
    // The namespace may have made the name too long, so it is validated again.
    metadata.ok_or_refuse(full_name.as_str().parse())
}

fn decode_spec(fields: &mut Mapping) -> Option<ProfileSpec> {
    let spec = ProfileSpec {
        cluster_selector: fields
            .nested("clusterSelector", selector::decode)
            .unwrap_or_default(),
        cluster_refs: fields.list_of("clusterRefs", references::decode_cluster_ref),
        depends_on: fields
            .items("dependsOn")
            .iter()
            .filter_map(metadata::read_unqualified_name)
            .collect(),
        // Writing the default out must give the same profile as leaving it out.
        tier: fields
            .optional("tier", |field| field.integer(1))
            .filter(|tier| *tier != DEFAULT_TIER),
        max_update: fields.optional("maxUpdate", Field::parse),
        stop_matching_behavior: fields.or_default("stopMatchingBehavior", |field| {
            field.variant(&STOP_MATCHING_BEHAVIORS)
        }),
        continue_on_conflict: fields.flag("continueOnConflict"),
        continue_on_error: fields.flag("continueOnError"),
        max_consecutive_failures: fields
            .or_default("maxConsecutiveFailures", |field| field.integer(0)),
        sync_mode: fields.or_default("syncMode", |field| field.variant(&SYNC_MODES)),
        drift_exclusions: fields.or_default("driftExclusions", patches::read_drift_exclusions),
        // A bare `helmCharts:` is refused as not being a list. It is what a file that was cut short
        // looks like, and it would uninstall everything.
        helm_charts: fields
            .take_even_null("helmCharts")
            .map(|list| helm_chart::read_entries(&list))
            .unwrap_or_default(),
        policy_refs: fields.list_of("policyRefs", references::decode_policy_ref),
        template_resource_refs: fields.list_of(
            "templateResourceRefs",
            references::decode_template_resource_ref,
        ),
        patches: Sensitive::new(fields.list_of("patches", decode_patch)),
        patches_from: fields.list_of("patchesFrom", references::decode_hub_reference),
        extra_labels: fields.or_default("extraLabels", metadata::read_labels),
        extra_annotations: fields.or_default("extraAnnotations", |field| {
            Some(field.string_map(|key, _| metadata::check_annotation_key(key)))
        }),
        pre_deploy_checks: fields.list_of("preDeployChecks", decode_check),
        validate_healths: fields.list_of("validateHealths", decode_check),
        pre_delete_checks: fields.list_of("preDeleteChecks", decode_check),
        post_delete_checks: fields.list_of("postDeleteChecks", decode_check),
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

    warn_of_parts_without_effect(fields, &spec);
    refuse_repeated_identifier(fields, &spec);
    Some(spec)
}

fn decode_check(fields: &mut Mapping) -> Option<HealthCheck> {
    fields.unsupported(
        "jobCheck",
        "make the Job a hook of the chart, or a test with options.runTests",
    );
    for name in ["metricSource", "metricQueries"] {
        fields.unsupported(name, "query the metrics in a hook of the chart");
    }

    let name = fields.required("name", Field::parse);
    let feature = fields.required("featureID", |field| {
        field.variant(&[ProfileFeature::Helm, ProfileFeature::Resources])
    });
    let script = fields.or_default("script", script::read_sveltos_lua);
    let query = object_query::decode(fields);
    Some(HealthCheck {
        name: name?,
        feature: feature?,
        script,
        query: query?,
    })
}

fn warn_of_parts_without_effect(fields: &Mapping, spec: &ProfileSpec) {
    if spec.cluster_selector.is_empty() && spec.cluster_refs.is_empty() {
        fields.warn("clusterSelector is empty, so this profile selects no cluster");
    }
    if spec.helm_charts.is_empty() && spec.policy_refs.is_empty() && spec.depends_on.is_empty() {
        fields.warn("there are no helmCharts or policyRefs, so this profile installs nothing");
    }

    let check_lists = [
        &spec.pre_deploy_checks,
        &spec.validate_healths,
        &spec.pre_delete_checks,
        &spec.post_delete_checks,
    ];
    for check in check_lists.into_iter().flatten() {
        let is_feature_unused = match check.feature {
            ProfileFeature::Helm => spec.helm_charts.is_empty(),
            ProfileFeature::Resources => spec.policy_refs.is_empty(),
        };
        if is_feature_unused {
            fields.warn(format!(
                "the check {} never runs, since the profile has nothing for its featureID",
                check.name
            ));
        }
    }
}

fn refuse_repeated_identifier(fields: &Mapping, spec: &ProfileSpec) {
    let mut seen = BTreeSet::new();
    for reference in &spec.template_resource_refs {
        let identifier = &reference.identifier;
        if !seen.insert(identifier) {
            fields.report(format!(
                "two templateResourceRefs have the identifier {identifier}"
            ));
            return;
        }
    }
}

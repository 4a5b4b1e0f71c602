//! Decodes a Rollout.

use std::collections::BTreeSet;

use super::{metadata, selector};
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::{Approval, OnFailure, Rollout, RolloutSpec, RolloutStage, RuleName};

/// Decodes the top-level fields of a Rollout.
pub fn decode(document: &mut Mapping) -> Option<Rollout> {
    let spec = document.required("spec", |field| field.decode_mapping(decode_spec));
    let metadata = metadata::decode(document, metadata::read_name, &[])?;
    Some(Rollout {
        name: metadata.id,
        labels: metadata.labels,
        annotations: metadata.annotations,
        spec: spec?,
    })
}

fn decode_spec(fields: &mut Mapping) -> Option<RolloutSpec> {
    let profile = fields.take("profile");
    let profile_selector = fields.take("profileSelector");
    let has_exactly_one_target = profile.is_some() != profile_selector.is_some();

    let spec = RolloutSpec {
        profile: profile.and_then(|field| field.parse()),
        profile_selector: profile_selector.and_then(|field| field.decode_mapping(selector::decode)),
        stages: fields.list_of("stages", decode_stage),
        max_failures: fields.optional("maxFailures", Field::parse),
        on_failure: fields.or_default("onFailure", |field| {
            field.variant(&[OnFailure::Pause, OnFailure::Rollback])
        }),
    };

    if !has_exactly_one_target {
        return fields.refuse("give either `profile` or `profileSelector`");
    }
    check_stages(fields, &spec.stages)?;
    Some(spec)
}

/// Checks the stages against each other. Mistakes are recorded about `spec` as a whole.
fn check_stages(spec: &Mapping, stages: &[RolloutStage]) -> Option<()> {
    let Some((_last, earlier_stages)) = stages.split_last() else {
        return spec.refuse("it needs at least one of `stages`");
    };

    let mut names = BTreeSet::new();
    for stage in stages {
        if !names.insert(&stage.name) {
            return spec.refuse(format!("two stages are called {}", stage.name));
        }
    }

    let catch_all = earlier_stages
        .iter()
        .rfind(|stage| stage.cluster_selector.is_empty());
    if let Some(stage) = catch_all {
        spec.warn(format!(
            "the stage {} selects every cluster, which leaves none for those after it",
            stage.name
        ));
    }
    Some(())
}

fn decode_stage(fields: &mut Mapping) -> Option<RolloutStage> {
    Some(RolloutStage {
        cluster_selector: fields
            .nested("clusterSelector", selector::decode)
            .unwrap_or_default(),
        soak: fields.optional("soak", |field| field.duration(0)),
        timeout: fields.optional("timeout", |field| field.duration(1)),
        offline_timeout: fields.optional("offlineTimeout", |field| field.duration(1)),
        max_update: fields.optional("maxUpdate", Field::parse),
        approval: fields.or_default("approval", |field| {
            field.variant(&[Approval::Automatic, Approval::Manual])
        }),
        name: fields.required("name", Field::validated_text::<RuleName>)?,
    })
}

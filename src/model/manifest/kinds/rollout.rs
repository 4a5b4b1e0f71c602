//! A Rollout.

use std::collections::BTreeSet;

use super::fields::Fields;
use super::metadata::{self, Metadata};
use super::profile::selector;
use crate::{Approval, OnFailure, Rollout, RolloutSpec, RuleName, Stage};

pub fn decode(document: &mut Fields) -> Option<Rollout> {
    let spec = document
        .require("spec")
        .and_then(|field| field.decode(spec));
    let Metadata {
        id: name,
        labels,
        annotations,
    } = metadata::decode(document, metadata::plain_name, &[])?;
    Some(Rollout {
        name,
        labels,
        annotations,
        spec: spec?,
    })
}

fn spec(fields: &mut Fields) -> Option<RolloutSpec> {
    let profile = fields.take("profile");
    let profile_selector = fields.take("profileSelector");
    let spec = RolloutSpec {
        profile: profile.as_ref().and_then(|field| field.parse()),
        profile_selector: profile_selector
            .as_ref()
            .and_then(|field| field.decode(selector)),
        stages: fields.each("stages", stage),
        max_failures: fields.take("maxFailures").and_then(|field| field.parse()),
        on_failure: fields
            .take("onFailure")
            .and_then(|field| field.variant(&[OnFailure::Pause, OnFailure::Rollback]))
            .unwrap_or_default(),
    };
    let mut names = BTreeSet::new();
    match spec.stages.iter().find(|stage| !names.insert(&stage.name)) {
        _ if profile.is_some() == profile_selector.is_some() => {
            fields.refuse("give either `profile` or `profileSelector`")
        }
        Some(stage) => fields.refuse(format!("two stages are called {}", stage.name)),
        None if spec.stages.is_empty() => fields.refuse("it needs at least one of `stages`"),
        None => {
            if let Some(stage) = spec
                .stages
                .iter()
                .rev()
                .skip(1)
                .find(|stage| stage.cluster_selector.is_empty())
            {
                fields.warn(format!(
                    "the stage {} selects every cluster, which leaves none for those after it",
                    stage.name
                ));
            }
            Some(spec)
        }
    }
}

fn stage(fields: &mut Fields) -> Option<Stage> {
    Some(Stage {
        cluster_selector: fields
            .nested("clusterSelector", selector)
            .unwrap_or_default(),
        soak: fields.take("soak").and_then(|field| field.duration(0)),
        timeout: fields.take("timeout").and_then(|field| field.duration(1)),
        max_update: fields.take("maxUpdate").and_then(|field| field.parse()),
        approval: fields
            .take("approval")
            .and_then(|field| field.variant(&[Approval::Automatic, Approval::Manual]))
            .unwrap_or_default(),
        name: fields.require("name")?.name_of::<RuleName>()?,
    })
}

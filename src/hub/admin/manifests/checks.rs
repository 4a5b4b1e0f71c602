//! Finds what is wrong with applied objects only together with those that the hub has already.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::manifest::{self, ManifestObject, Manifests};
use towline_model::text::{list_at_most, one_line};
use towline_model::{
    Classifier, Document, DocumentId, HealthRule, MAX_CLASSIFIERS, MAX_RULES_BYTES, Rollout,
};
use towline_plan::{ProfileState, SecretExposure};

use super::decode::MAX_WARNINGS;
use crate::error::{ManifestError, Result};
use crate::reconciler::inputs;
use crate::store::Tx;

const MAX_LABELS_IN_WARNING: usize = 5;
const MAX_SECRET_NAME_BYTES: usize = 200;

/// Checks all objects in `tx`, in which `applied` has just been saved. It adds to `warnings`.
pub async fn check_stored_objects(
    tx: &mut Tx,
    applied: &Manifests,
    warnings: &mut Vec<String>,
) -> Result<()> {
    check_health_rules(&tx.objects().await?)?;
    check_rollouts(&tx.objects().await?)?;
    let classifiers = tx.objects::<Classifier>().await?;
    if classifiers.len() > MAX_CLASSIFIERS {
        return Err(ManifestError::TooManyClassifiers.into());
    }

    let states = inputs::profile_states(tx).await?;
    check_profiles(tx, &states, applied, warnings).await?;

    let profiles: Vec<_> = states.iter().map(|state| &state.profile).collect();
    let mut exposures = towline_plan::secret_exposures(&profiles, &classifiers);
    exposures.retain(|exposure| {
        applied
            .objects
            .iter()
            .any(|object| is_involved(object, exposure))
    });
    warnings.extend(exposures.iter().take(MAX_WARNINGS).map(exposure_warning));
    Ok(())
}

/// Refuses two rules for one kind, and rules that together are too large for an assignment.
fn check_health_rules(rules: &[HealthRule]) -> Result<(), ManifestError> {
    let mut names_by_kind = BTreeMap::new();
    let mut total_bytes = 0;
    for HealthRule { rule, .. } in rules {
        total_bytes += rule.name.as_str().len()
            + rule.group.len()
            + rule.kind.len()
            + rule.script.text().len();
        if let Some(first) = names_by_kind.insert((&rule.group, &rule.kind), &rule.name) {
            return Err(ManifestError::DuplicateHealthRules {
                first: first.to_string(),
                second: rule.name.to_string(),
            });
        }
    }
    if total_bytes > MAX_RULES_BYTES {
        return Err(ManifestError::HealthRulesTooLarge);
    }
    Ok(())
}

/// Refuses two Rollouts that name the same profile.
fn check_rollouts(rollouts: &[Rollout]) -> Result<(), ManifestError> {
    let mut names_by_profile = BTreeMap::new();
    for rollout in rollouts {
        if let Some(profile) = &rollout.spec.profile
            && let Some(first) = names_by_profile.insert(profile, &rollout.name)
        {
            return Err(ManifestError::DuplicateRollouts {
                first: first.to_string(),
                second: rollout.name.to_string(),
                profile: profile.to_string(),
            });
        }
    }
    Ok(())
}

/// Refuses a cycle of dependencies, and content that would bring back a revision that was undone.
async fn check_profiles(
    tx: &mut Tx,
    states: &[ProfileState],
    applied: &Manifests,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let applied_documents: BTreeSet<_> = applied.objects.iter().filter_map(document_id).collect();
    let mut prerequisites = BTreeMap::new();
    for ProfileState { profile, .. } in states {
        prerequisites.insert(profile.name.clone(), profile.prerequisites().collect());
    }

    for state in states {
        let name = &state.profile.name;
        if let Some(cycle) = manifest::dependency_cycle(&prerequisites, name) {
            let refusal = ManifestError::DependencyCycle {
                profile: name.clone(),
                cycle: cycle.to_string(),
            };
            return Err(refusal.into());
        }

        let content = inputs::current_content(tx, state).await?;
        if let Some(id) = state.revived_undone_input(&content) {
            warnings.push(format!(
                "profile/{name} now gets the {id} as it was in the revision that was undone"
            ));
        }
        if let Some(revision) = state.repeated_undone_revision(&content, &applied_documents) {
            let profile = name.clone();
            return Err(ManifestError::RepeatsUndoneRevision { profile, revision }.into());
        }
    }
    Ok(())
}

/// Returns the id under which profiles read the object, if they can read it.
fn document_id(object: &ManifestObject) -> Option<DocumentId> {
    match object {
        ManifestObject::Document(document) => Some(document.id.clone()),
        ManifestObject::Secret(secret) => Some(Document::from(secret).id),
        _ => None,
    }
}

/// Returns whether the object has a part in the exposure. An `apply` warns only of such exposures.
fn is_involved(object: &ManifestObject, exposure: &SecretExposure) -> bool {
    match object {
        ManifestObject::Profile(profile) => {
            profile.name == exposure.profile || profile.name == exposure.holder
        }
        ManifestObject::Classifier(classifier) => {
            let mut labels = classifier.spec.classifier_labels.iter();
            labels.any(|label| exposure.labels.contains(&label.key))
        }
        _ => false,
    }
}

/// Warns that a site could get a Secret just by what it reports of itself.
fn exposure_warning(exposure: &SecretExposure) -> String {
    let SecretExposure {
        profile, holder, ..
    } = exposure;
    let labels = list_at_most(exposure.labels.iter(), MAX_LABELS_IN_WARNING);
    let secret = one_line(&exposure.secret, MAX_SECRET_NAME_BYTES);

    let (effect, remedy) = if exposure.is_by_name {
        (
            format!("decide which Secret {secret} stands for"),
            "name it by a label that an operator gives",
        )
    } else {
        let owner = if holder == profile {
            String::new()
        } else {
            format!(" of its prerequisite {holder}")
        };
        (
            format!("alone decide who gets the Secret {secret}{owner}"),
            "also select by a label that an operator gives",
        )
    };
    format!(
        "profile/{profile}: Classifier labels ({labels}) {effect}, and those follow what a site \
         says of itself; {remedy}"
    )
}

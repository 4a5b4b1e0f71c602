//! Finds what is wrong with applied objects only together with those that the hub has already.
//!
//! What was stored before has passed these checks, so each runs only if the `apply` can upset it.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::text::{list_at_most, one_line};
use towline_model::{
    Classifier, DocumentId, HealthRule, MAX_CLASSIFIERS, MAX_RULES_BYTES, ObjectId, Profile,
    ProfileName, Rollout, Window, manifest,
};
use towline_plan::SecretExposure;

use super::decode::MAX_WARNINGS;
use super::idle_rules::{rollout_warning, window_warning};
use super::prepare::ObjectsByKind;
use crate::error::{ManifestError, Result};
use crate::reconciler::{Change, Fleet};
use crate::store::Tx;

const MAX_LABELS_IN_WARNING: usize = 5;
const MAX_SECRET_NAME_BYTES: usize = 200;

type ProfilesByName<'a> = BTreeMap<&'a ProfileName, &'a Profile>;

/// What an `apply` has saved and pruned.
pub struct Applied<'a> {
    pub objects: &'a ObjectsByKind<'a>,
    /// The ids under which profiles read the objects.
    pub document_ids: &'a BTreeSet<DocumentId>,
    pub pruned: &'a [ObjectId],
}

/// Checks the objects in `tx`, in which `applied` has just been carried out. `before` is the fleet
/// from before that, and the `skipped` profiles are still as that has them. It adds to `warnings`.
pub async fn check_stored_objects(
    tx: &mut Tx,
    before: &Fleet,
    applied: &Applied<'_>,
    skipped: &BTreeSet<ObjectId>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let objects = applied.objects;
    if !objects.health_rules.is_empty() {
        check_health_rules(&tx.objects().await?)?;
    }
    if !objects.rollouts.is_empty() {
        check_rollouts(&tx.objects().await?)?;
    }

    let profiles = profiles_after(before, applied, skipped);
    if !objects.profiles.is_empty() {
        check_dependencies(&profiles)?;
    }

    if objects.profiles.is_empty() && objects.classifiers.is_empty() {
        return Ok(());
    }
    let classifiers = tx.objects::<Classifier>().await?;
    if classifiers.len() > MAX_CLASSIFIERS {
        return Err(ManifestError::TooManyClassifiers.into());
    }
    let profiles: Vec<_> = profiles.into_values().collect();
    let mut exposures = towline_plan::secret_exposures(&profiles, &classifiers);
    exposures.retain(|exposure| is_involved(objects, exposure));
    warnings.extend(exposures.iter().take(MAX_WARNINGS).map(exposure_warning));
    Ok(())
}

/// Warns of the applied Rollouts, and of the `changed_windows`, that govern nothing.
pub fn idle_rule_warnings(
    change: &Change,
    before: &Fleet,
    applied: &Applied<'_>,
    changed_windows: &[&Window],
) -> Vec<String> {
    let rollouts = &applied.objects.rollouts;
    if rollouts.is_empty() && changed_windows.is_empty() {
        return Vec::new();
    }
    let profiles = profiles_after(before, applied, &BTreeSet::new());
    let profiles: Vec<_> = profiles.into_values().collect();

    let mut warnings = Vec::new();
    for rollout in rollouts {
        warnings.extend(rollout_warning(rollout, &profiles));
    }
    for window in changed_windows {
        warnings.extend(window_warning(window, &profiles, &change.tx, change.now()));
    }
    warnings.truncate(MAX_WARNINGS);
    warnings
}

/// Returns the profiles that the hub has after the `apply`.
fn profiles_after<'a>(
    before: &'a Fleet,
    applied: &Applied<'a>,
    skipped: &BTreeSet<ObjectId>,
) -> ProfilesByName<'a> {
    let stored = before.profile_states().map(|state| &state.profile);
    let mut profiles = ProfilesByName::new();
    let saved = applied.objects.profiles.iter().copied();
    let saved = saved.filter(|profile| !skipped.contains(&ObjectId::Profile(profile.name.clone())));
    for profile in stored.chain(saved) {
        profiles.insert(&profile.name, profile);
    }
    for id in applied.pruned {
        if let ObjectId::Profile(name) = id {
            profiles.remove(name);
        }
    }
    profiles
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

/// Refuses a cycle of dependencies.
fn check_dependencies(profiles: &ProfilesByName) -> Result<(), ManifestError> {
    let mut prerequisites = BTreeMap::new();
    for profile in profiles.values() {
        prerequisites.insert(profile.name.clone(), profile.prerequisites().collect());
    }
    for name in prerequisites.keys() {
        if let Some(cycle) = manifest::dependency_cycle(&prerequisites, name) {
            let profile = name.clone();
            return Err(ManifestError::DependencyCycle { profile, cycle });
        }
    }
    Ok(())
}

/// Returns whether the objects have a part in the exposure. An `apply` warns of no other.
fn is_involved(objects: &ObjectsByKind, exposure: &SecretExposure) -> bool {
    let mut profile_names = objects.profiles.iter().map(|profile| &profile.name);
    let mut labels = objects
        .classifiers
        .iter()
        .flat_map(|classifier| &classifier.spec.classifier_labels);
    profile_names.any(|name| *name == exposure.profile || *name == exposure.holder)
        || labels.any(|label| exposure.labels.contains(&label.key))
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

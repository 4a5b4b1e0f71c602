//! Puts the objects of an `apply` or a `diff` into a change.

use towline_link::wire::v1::AppliedObject;
use towline_model::manifest::ManifestObject;
use towline_model::text::list_at_most;
use towline_model::{ClusterManifest, ObjectId};

use super::objects::{self, ApplyOutcome};
use super::prepare::{ObjectsByKind, PreparedManifests};
use super::{checks, registries, undone, windows};
use crate::error::Result;
use crate::reconciler::Change;
use crate::store::{self, Difference, Tx};

const MAX_NAMES_IN_WARNING: usize = 10;

/// What became of one object.
pub struct SavedObject {
    pub id: ObjectId,
    pub outcome: ApplyOutcome,
}

impl SavedObject {
    /// Converts it for the protocol.
    pub fn to_message(&self) -> AppliedObject {
        AppliedObject {
            object: self.id.to_string(),
            outcome: self.outcome.as_str().to_owned(),
        }
    }

    /// Returns the subject of the object's entry in the audit log, or `None` if it is unchanged.
    pub fn audit_subject(&self) -> Option<String> {
        let is_changed = !matches!(
            self.outcome,
            ApplyOutcome::Unchanged | ApplyOutcome::Skipped
        );
        is_changed.then(|| format!("{} {}", self.id, self.outcome.as_str()))
    }
}

/// Saves the objects that differ, prunes what their set no longer has, and checks the result. It
/// adds to `warnings`, and leaves replanning to the caller.
pub async fn save_manifests(
    change: &mut Change,
    manifests: &PreparedManifests,
    warnings: &mut Vec<String>,
) -> Result<Vec<SavedObject>> {
    // Before the first write, this nearly always comes from the reconciler's cache.
    let fleet_before = manifests.reconciler.fleet(&mut change.tx).await?;
    let objects = ObjectsByKind::of(manifests);
    if let Some(warning) = name_approval_warning(&change.tx, &objects.clusters) {
        warnings.push(warning);
    }

    let mut saved = save_objects(change, manifests, &objects).await?;
    for profile in &objects.profiles {
        change.retry_stopped_templates(&profile.name);
    }
    let pruned = match &manifests.set_update {
        Some(update) => update.carry_out(change, warnings).await?,
        None => Vec::new(),
    };

    let applied = checks::Applied {
        objects: &objects,
        document_ids: &manifests.document_ids,
        pruned: &pruned,
    };
    let skipped =
        undone::leave_out_undone_revisions(change, &fleet_before, &applied, saved.len(), warnings)
            .await?;
    let mut changed_windows = Vec::new();
    for (object, saved) in manifests.objects.iter().zip(&mut saved) {
        if skipped.contains(&saved.id) {
            saved.outcome = ApplyOutcome::Skipped;
        }
        if let ManifestObject::Window(window) = object
            && saved.outcome != ApplyOutcome::Unchanged
        {
            changed_windows.push(window);
        }
    }
    windows::check_windows(change, manifests, &changed_windows).await?;
    registries::check_registries(&mut change.tx, &objects.registries, warnings).await?;
    checks::check_stored_objects(&mut change.tx, &fleet_before, &applied, &skipped, warnings)
        .await?;
    let idle_rules = checks::idle_rule_warnings(change, &fleet_before, &applied, &changed_windows);
    warnings.extend(idle_rules);

    saved.extend(pruned.into_iter().map(|id| SavedObject {
        id,
        outcome: ApplyOutcome::Pruned,
    }));
    Ok(saved)
}

/// Saves one kind after another, and returns the outcomes in the order of the manifests.
async fn save_objects(
    change: &mut Change,
    manifests: &PreparedManifests,
    objects: &ObjectsByKind<'_>,
) -> store::Result<Vec<SavedObject>> {
    let now = change.now();
    let tx = &mut change.tx;
    let compared = &manifests.comparisons;
    let mut profiles = tx.save_profiles(&objects.profiles, now).await?.into_iter();
    let mut secrets = tx
        .save_compared_objects(&objects.secrets, &compared.secrets)
        .await?
        .into_iter();
    let mut health_rules = tx
        .save_compared_objects(&objects.health_rules, &compared.health_rules)
        .await?
        .into_iter();
    let mut documents = tx
        .save_compared_objects(&objects.documents, &compared.documents)
        .await?
        .into_iter();
    let mut classifiers = tx
        .save_compared_objects(&objects.classifiers, &compared.classifiers)
        .await?
        .into_iter();
    let mut rollouts = tx
        .save_compared_objects(&objects.rollouts, &compared.rollouts)
        .await?
        .into_iter();
    let mut windows = tx
        .save_compared_objects(&objects.windows, &compared.windows)
        .await?
        .into_iter();
    let mut registries = tx
        .save_compared_objects(&objects.registries, &compared.registries)
        .await?
        .into_iter();

    let mut saved = Vec::with_capacity(manifests.objects.len());
    for object in &manifests.objects {
        let difference = match object {
            ManifestObject::Profile(_) => profiles.next(),
            ManifestObject::Secret(_) => secrets.next(),
            ManifestObject::HealthRule(_) => health_rules.next(),
            ManifestObject::Document(_) => documents.next(),
            ManifestObject::Classifier(_) => classifiers.next(),
            ManifestObject::Rollout(_) => rollouts.next(),
            ManifestObject::Window(_) => windows.next(),
            ManifestObject::Registry(_) => registries.next(),
            ManifestObject::Cluster(manifest) => documents
                .next()
                .map(|of_document| objects::declare_cluster(tx, manifest, of_document, now)),
        };
        saved.push(SavedObject {
            id: object.id(),
            // Each list has a difference for every object of its kind.
            outcome: difference.unwrap_or(Difference::Changed).into(),
        });
        tokio::task::coop::consume_budget().await;
    }
    Ok(saved)
}

/// Warns if Cluster manifests have names that sites chose themselves, since they approve those.
fn name_approval_warning(tx: &Tx, clusters: &[&ClusterManifest]) -> Option<String> {
    let mut approved = Vec::new();
    for entry in clusters {
        if let Some(row) = tx.row(&entry.name)
            && row.cluster.attributes.is_name_unapproved
        {
            approved.push(&entry.name);
        }
    }
    if approved.is_empty() {
        return None;
    }
    let names = list_at_most(approved.iter(), MAX_NAMES_IN_WARNING);
    Some(format!(
        "this approves names that sites chose themselves, which can now select Secrets: {names}"
    ))
}

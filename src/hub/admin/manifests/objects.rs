//! Stores and deletes single objects, whatever their kind.

use towline_model::manifest::ManifestObject;
use towline_model::{
    Classifier, ClusterManifest, ClusterName, Document, DocumentId, HealthRule, Labels, Namespace,
    ObjectId, RevisionHistory, Rollout, Secret,
};

use crate::enrolment::applicants;
use crate::reconciler::Change;
use crate::store::{self, Cluster, StoredObject, Tx};

/// What an `apply` did to one object, in kubectl's words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ApplyOutcome {
    Created,
    Configured,
    Unchanged,
    Pruned,
}

impl ApplyOutcome {
    fn of<T: PartialEq>(old: Option<&T>, new: &T) -> Self {
        match old {
            None => Self::Created,
            Some(old) if old == new => Self::Unchanged,
            Some(_) => Self::Configured,
        }
    }

    /// Returns the word for the response and the audit log.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Configured => "configured",
            Self::Unchanged => "unchanged",
            Self::Pruned => "pruned",
        }
    }
}

/// Creates the object, or replaces the one with its name.
pub async fn save(change: &mut Change, object: &ManifestObject) -> store::Result<ApplyOutcome> {
    let now = change.now();
    let tx = &mut change.tx;
    match object {
        ManifestObject::Profile(profile) => {
            let old = tx.profile(&profile.name).await?;
            tx.save_profile(profile, now).await?;
            Ok(ApplyOutcome::of(old.as_ref(), profile))
        }
        ManifestObject::Secret(secret) => put_if_changed(tx, secret).await,
        ManifestObject::HealthRule(rule) => put_if_changed(tx, rule).await,
        ManifestObject::Document(document) => put_if_changed(tx, document).await,
        ManifestObject::Classifier(classifier) => put_if_changed(tx, classifier).await,
        ManifestObject::Rollout(rollout) => put_if_changed(tx, rollout).await,
        ManifestObject::Cluster(manifest) => save_cluster_manifest(tx, manifest, now).await,
    }
}

async fn put_if_changed<T: StoredObject + PartialEq>(
    tx: &mut Tx,
    object: &T,
) -> store::Result<ApplyOutcome> {
    let old = tx.object(&object.id()).await?;
    let outcome = ApplyOutcome::of(old.as_ref(), object);
    if outcome != ApplyOutcome::Unchanged {
        tx.save_object(object).await?;
    }
    Ok(outcome)
}

async fn save_cluster_manifest(
    tx: &mut Tx,
    manifest: &ClusterManifest,
    now: i64,
) -> store::Result<ApplyOutcome> {
    let old = tx.cluster(manifest.name.as_str());
    let mut cluster = match &old {
        Some(old) => old.clone(),
        None => Cluster::new(manifest.name.clone(), Labels::new(), now),
    };
    declare(&mut cluster, manifest);
    tx.save_cluster(cluster.clone());
    let document_outcome = put_if_changed(tx, &manifest.document).await?;

    let Some(old) = old else {
        return Ok(ApplyOutcome::Created);
    };
    // Which labels count as declared is left out of this, so that applying what `get` printed for a
    // cluster is not reported as a change of its labels.
    let is_unchanged = old.labels == cluster.labels
        && old.attributes.namespace == cluster.attributes.namespace
        && document_outcome == ApplyOutcome::Unchanged;
    Ok(if is_unchanged {
        ApplyOutcome::Unchanged
    } else {
        ApplyOutcome::Configured
    })
}

/// Gives a cluster the labels and namespace of its manifest. As with `kubectl apply`, a label that
/// the last manifest had and this one lacks goes, and a label that was set in another way stays.
fn declare(cluster: &mut Cluster, manifest: &ClusterManifest) {
    // A manifest that `get` printed has the derived labels too. They are left out, because as the
    // cluster's own labels they would override whatever the hub derives later.
    let mut declared = manifest.labels.clone();
    declared.retain(|key, value| {
        cluster.labels.contains_key(key)
            || cluster.attributes.derived_labels.get(key) != Some(value)
    });

    let attributes = &mut cluster.attributes;
    cluster
        .labels
        .retain(|key, _| !attributes.declared_label_keys.contains(key));
    attributes.declared_label_keys = declared.keys().cloned().collect();
    attributes.namespace = manifest.namespace.clone();
    attributes.is_declared = true;
    attributes.is_name_unapproved = false;
    cluster.labels.extend(declared);
}

/// Takes back what the cluster's manifest gave it, and leaves the cluster enrolled.
pub async fn remove_cluster_manifest(tx: &mut Tx, mut cluster: Cluster) -> store::Result<()> {
    let name = cluster.name.clone();
    let declared = std::mem::take(&mut cluster.attributes.declared_label_keys);
    cluster.labels.retain(|key, _| !declared.contains(key));
    cluster.attributes.is_declared = false;
    cluster.attributes.namespace = Namespace::default();
    tx.save_cluster(cluster);
    remove_cluster_document(tx, &name).await
}

async fn remove_cluster_document(tx: &mut Tx, name: &ClusterName) -> store::Result<()> {
    let id = DocumentId::of_cluster(name).to_string();
    tx.delete_object::<Document>(&id).await?;
    Ok(())
}

/// Deletes an object, and returns whether it existed.
pub async fn delete(change: &mut Change, id: &ObjectId) -> store::Result<bool> {
    match id {
        ObjectId::Profile(name) => {
            // What was withheld of the profile goes too, if the guard lets this change through.
            change.reopen_withheld_removals_of(name.clone());
            change
                .tx
                .delete_object::<RevisionHistory>(name.as_str())
                .await?;
            change.tx.delete_profile(name).await
        }
        ObjectId::Secret(id) => change.tx.delete_object::<Secret>(&id.to_string()).await,
        ObjectId::Rule(name) => change.tx.delete_object::<HealthRule>(name.as_str()).await,
        ObjectId::Document(id) => change.tx.delete_object::<Document>(&id.to_string()).await,
        ObjectId::Classifier(name) => change.tx.delete_object::<Classifier>(name.as_str()).await,
        ObjectId::Rollout(name) => change.tx.delete_object::<Rollout>(name.as_str()).await,
        ObjectId::Cluster(name) => {
            let had_applicants = reject_applicants(change, name).await?;
            let had_cluster = delete_cluster(change, name).await?;
            Ok(had_cluster || had_applicants)
        }
    }
}

/// Rejects the sites that wait for this name, and returns whether there were any.
async fn reject_applicants(change: &mut Change, name: &ClusterName) -> store::Result<bool> {
    let mut waiting = change.tx.applicants().await?;
    waiting.retain(|applicant| applicant.name == *name);
    for applicant in &waiting {
        applicants::reject(change, applicant).await?;
    }
    Ok(!waiting.is_empty())
}

/// Deletes a cluster and revokes its key, and returns whether it existed. Sites that wait for its
/// name go on waiting.
pub async fn delete_cluster(change: &mut Change, name: &ClusterName) -> store::Result<bool> {
    let Some(cluster) = change.tx.cluster(name.as_str()) else {
        return Ok(false);
    };
    if let Some(key) = cluster.key {
        change.tx.revoke_key(key).await?;
    }
    change.tx.delete_cluster(name).await?;
    remove_cluster_document(&mut change.tx, name).await?;

    let message = "its agent is revoked, and its releases are left running";
    change.note(name.as_str(), "Deleted", message);
    Ok(true)
}

//! Gives clusters what their manifests say, and deletes objects of any kind.

use std::collections::BTreeSet;

use towline_model::{
    Classifier, ClusterManifest, ClusterName, Document, DocumentId, HealthRule, Labels, Namespace,
    ObjectId, Registry, RevisionHistory, Rollout, Secret, Window,
};

use crate::enrolment::applicants;
use crate::reconciler::Change;
use crate::store::{self, Cluster, Difference, StoredObject, Tx};

/// What an `apply` did to one object, in kubectl's words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ApplyOutcome {
    Created,
    Configured,
    Unchanged,
    Pruned,
    /// It is a profile that would bring back a revision that was undone.
    Skipped,
}

impl From<Difference> for ApplyOutcome {
    fn from(difference: Difference) -> Self {
        match difference {
            Difference::New => Self::Created,
            Difference::Changed => Self::Configured,
            Difference::Same => Self::Unchanged,
        }
    }
}

impl ApplyOutcome {
    /// Returns the word for the response and the audit log.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Configured => "configured",
            Self::Unchanged => "unchanged",
            Self::Pruned => "pruned",
            Self::Skipped => "skipped",
        }
    }
}

/// Creates or updates a cluster's record from its manifest, whose document has been saved. Returns
/// how the two together differed from what was stored.
pub fn declare_cluster(
    tx: &mut Tx,
    manifest: &ClusterManifest,
    of_document: Difference,
    now: i64,
) -> Difference {
    let Some(row) = tx.row(&manifest.name) else {
        let mut cluster = Cluster::new(manifest.name.clone(), Labels::new(), now);
        declare(&mut cluster, manifest);
        tx.save_cluster(cluster);
        return Difference::New;
    };

    let old = &row.cluster;
    let mut is_same = of_document == Difference::Same;
    if !is_declared_by(old, manifest) {
        let mut cluster = Cluster::clone(old);
        declare(&mut cluster, manifest);
        // Which labels count as declared is left out of this, so that applying what `get` printed
        // for a cluster is not reported as a change of its labels.
        is_same &= old.labels == cluster.labels
            && old.attributes.namespace == cluster.attributes.namespace;
        tx.save_cluster(cluster);
    }
    if is_same {
        Difference::Same
    } else {
        Difference::Changed
    }
}

/// Returns whether the cluster has just what this manifest gives it. That is so for nearly all the
/// clusters of a folder that is applied again, and spares copying their records.
fn is_declared_by(cluster: &Cluster, manifest: &ClusterManifest) -> bool {
    let attributes = &cluster.attributes;
    attributes.is_declared
        && !attributes.is_name_unapproved
        && attributes.namespace == manifest.namespace
        && attributes.is_declared_offline == manifest.is_offline
        && attributes.time_zone == manifest.time_zone
        && manifest.labels.keys().eq(&attributes.declared_label_keys)
        && manifest
            .labels
            .iter()
            .all(|(key, value)| cluster.labels.get(key) == Some(value))
}

/// Gives a cluster what its manifest says. As with `kubectl apply`, a label that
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
    attributes.time_zone = manifest.time_zone.clone();
    cluster.labels.extend(declared);
    declare_offline(cluster, manifest.is_offline);
}

/// Follows a change of the manifest's `offline`. A site with a link is not offline, whatever that says.
fn declare_offline(cluster: &mut Cluster, is_offline: bool) {
    if cluster.attributes.is_declared_offline != is_offline {
        cluster.attributes.is_declared_offline = is_offline;
        let has_sent_receipt = cluster.offline && cluster.receipt.is_some();
        cluster.offline = (is_offline || has_sent_receipt) && cluster.link.is_none();
    }
}

/// Takes back what these clusters' manifests gave them, and leaves them enrolled.
pub async fn remove_cluster_manifests(tx: &mut Tx, names: &[ClusterName]) -> store::Result<()> {
    for name in names {
        if let Some(mut cluster) = tx.cluster(name.as_str()) {
            let declared = std::mem::take(&mut cluster.attributes.declared_label_keys);
            cluster.labels.retain(|key, _| !declared.contains(key));
            cluster.attributes.is_declared = false;
            cluster.attributes.is_declared_offline = false;
            cluster.attributes.time_zone.clear();
            cluster.attributes.namespace = Namespace::default();
            tx.save_cluster(cluster);
        }
    }
    remove_cluster_documents(tx, names).await
}

async fn remove_cluster_documents(tx: &mut Tx, names: &[ClusterName]) -> store::Result<()> {
    let ids: Vec<_> = names
        .iter()
        .map(|name| DocumentId::of_cluster(name).to_string())
        .collect();
    tx.delete_objects::<Document>(&ids).await?;
    Ok(())
}

/// The objects of one kind that are to be deleted from the table `objects`.
#[derive(Default)]
struct Deletions<'a> {
    ids: Vec<&'a ObjectId>,
    stored_ids: Vec<String>,
}

impl<'a> Deletions<'a> {
    fn add(&mut self, id: &'a ObjectId, stored_id: &impl ToString) {
        self.ids.push(id);
        self.stored_ids.push(stored_id.to_string());
    }

    /// Deletes the objects, and returns those that existed.
    async fn carry_out<T: StoredObject>(self, tx: &mut Tx) -> store::Result<Vec<ObjectId>> {
        let deleted = tx.delete_objects::<T>(&self.stored_ids).await?;
        let pairs = self.ids.into_iter().zip(&self.stored_ids);
        let existing = pairs.filter(|(_, stored_id)| deleted.contains(*stored_id));
        Ok(existing.map(|(id, _)| id.clone()).collect())
    }
}

/// Deletes objects, and returns those that existed.
pub async fn delete(
    change: &mut Change,
    ids: &BTreeSet<ObjectId>,
) -> store::Result<BTreeSet<ObjectId>> {
    let mut deleted = BTreeSet::new();
    let mut histories = Deletions::default();
    let mut secrets = Deletions::default();
    let mut health_rules = Deletions::default();
    let mut documents = Deletions::default();
    let mut classifiers = Deletions::default();
    let mut rollouts = Deletions::default();
    let mut windows = Deletions::default();
    let mut registries = Deletions::default();
    let mut clusters = Vec::new();
    for id in ids {
        match id {
            ObjectId::Profile(name) => {
                // What was withheld of the profile goes too, if the guard lets this change through.
                change.reopen_withheld_removals_of(name.clone());
                histories.add(id, name);
                if change.tx.delete_profile(name).await? {
                    deleted.insert(id.clone());
                }
            }
            ObjectId::Secret(reference) => secrets.add(id, reference),
            ObjectId::Rule(name) => health_rules.add(id, name),
            ObjectId::Document(document) => documents.add(id, document),
            ObjectId::Classifier(name) => classifiers.add(id, name),
            ObjectId::Rollout(name) => rollouts.add(id, name),
            ObjectId::Window(name) => windows.add(id, name),
            ObjectId::Registry(name) => registries.add(id, name),
            ObjectId::Cluster(name) => clusters.push(name.clone()),
        }
    }

    let tx = &mut change.tx;
    histories.carry_out::<RevisionHistory>(tx).await?;
    deleted.extend(secrets.carry_out::<Secret>(tx).await?);
    deleted.extend(health_rules.carry_out::<HealthRule>(tx).await?);
    deleted.extend(documents.carry_out::<Document>(tx).await?);
    deleted.extend(classifiers.carry_out::<Classifier>(tx).await?);
    deleted.extend(rollouts.carry_out::<Rollout>(tx).await?);
    deleted.extend(windows.carry_out::<Window>(tx).await?);
    deleted.extend(registries.carry_out::<Registry>(tx).await?);

    let mut deleted_names = reject_applicants(change, &clusters).await?;
    deleted_names.extend(delete_clusters(change, clusters).await?);
    deleted.extend(deleted_names.into_iter().map(ObjectId::Cluster));
    Ok(deleted)
}

/// Rejects the sites that wait for any of the sorted `names`, and returns the name of each.
async fn reject_applicants(
    change: &mut Change,
    names: &[ClusterName],
) -> store::Result<Vec<ClusterName>> {
    let mut rejected = Vec::new();
    if names.is_empty() {
        return Ok(rejected);
    }
    for applicant in change.tx.applicants().await? {
        if names.binary_search(&applicant.name).is_ok() {
            applicants::reject(change, &applicant).await?;
            rejected.push(applicant.name);
        }
    }
    Ok(rejected)
}

/// Deletes clusters and revokes their keys, and returns those that existed. Sites that wait for
/// their names go on waiting.
pub async fn delete_clusters(
    change: &mut Change,
    names: Vec<ClusterName>,
) -> store::Result<Vec<ClusterName>> {
    let mut existing = Vec::new();
    let mut keys = BTreeSet::new();
    for name in names {
        let Some(row) = change.tx.row(&name) else {
            continue;
        };
        if let Some(key) = row.cluster.key {
            keys.insert(key);
        }
        let message = "its agent is revoked, and its releases are left running";
        change.note(name.as_str(), "Deleted", message);
        existing.push(name);
    }

    change.tx.revoke_keys(keys).await?;
    change.tx.delete_clusters(&existing).await?;
    remove_cluster_documents(&mut change.tx, &existing).await?;
    Ok(existing)
}

//! Does all the work of an `apply` or a `diff` that needs no write lock, once for each request.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use towline_link::wire::v1::SetChoice;
use towline_model::manifest::{ManifestObject, Manifests};
use towline_model::{
    Classifier, ClusterManifest, Document, DocumentId, HealthRule, Profile, Registry, Rollout,
    Secret, Window,
};

use super::sets::SetUpdate;
use crate::error::Result;
use crate::hub::Hub;
use crate::reconciler::Reconciler;
use crate::store::ObjectComparison;

/// A request's manifests, compared with what the hub had at one moment. They can be saved in any
/// number of later transactions, whatever has been written in between.
pub struct PreparedManifests {
    manifests: Manifests,
    pub(super) comparisons: Comparisons,
    /// What happens to the set, if the request names one.
    pub(super) set_update: Option<SetUpdate>,
    /// The ids under which profiles read the Secrets and the other documents.
    pub(super) document_ids: BTreeSet<DocumentId>,
    pub(super) reconciler: Arc<Reconciler>,
}

/// A comparison for each list of [`ObjectsByKind`] that goes into the table `objects`.
pub(super) struct Comparisons {
    pub secrets: ObjectComparison,
    pub health_rules: ObjectComparison,
    pub documents: ObjectComparison,
    pub classifiers: ObjectComparison,
    pub rollouts: ObjectComparison,
    pub windows: ObjectComparison,
    pub registries: ObjectComparison,
}

impl Deref for PreparedManifests {
    type Target = Manifests;

    fn deref(&self) -> &Manifests {
        &self.manifests
    }
}

impl PreparedManifests {
    /// Compares the manifests with the stored objects, in a transaction that holds up no writer.
    pub(super) async fn new(
        hub: &Hub,
        manifests: Manifests,
        set: Option<&SetChoice>,
    ) -> Result<Self> {
        let objects = ObjectsByKind::of(&manifests);
        let mut tx = hub.store.read().await?;
        let comparisons = Comparisons {
            secrets: tx.compare_objects(&objects.secrets).await?,
            health_rules: tx.compare_objects(&objects.health_rules).await?,
            documents: tx.compare_objects(&objects.documents).await?,
            classifiers: tx.compare_objects(&objects.classifiers).await?,
            rollouts: tx.compare_objects(&objects.rollouts).await?,
            windows: tx.compare_objects(&objects.windows).await?,
            registries: tx.compare_objects(&objects.registries).await?,
        };
        let set_update = match set {
            Some(choice) => {
                let applied = manifests.objects.iter().map(ManifestObject::id).collect();
                Some(SetUpdate::prepare(&mut tx, choice.clone(), applied).await?)
            }
            None => None,
        };
        // The checks need the profiles. Reading them now leaves them in the reconciler's cache.
        hub.reconciler.fleet(&mut tx).await?;
        drop(tx);

        Ok(Self {
            document_ids: manifests.objects.iter().filter_map(document_id).collect(),
            manifests,
            comparisons,
            set_update,
            reconciler: hub.reconciler.clone(),
        })
    }
}

/// Returns the id under which profiles read the object, if they can read it.
fn document_id(object: &ManifestObject) -> Option<DocumentId> {
    match object {
        ManifestObject::Document(document) => Some(document.id.clone()),
        ManifestObject::Secret(Secret { id, .. }) => {
            let namespace = id.namespace.as_str();
            Some(DocumentId::new("", "Secret", namespace, id.name.as_str()))
        }
        _ => None,
    }
}

/// The objects of a request, with each kind in the order in which it was written.
#[derive(Default)]
pub(super) struct ObjectsByKind<'a> {
    pub profiles: Vec<&'a Profile>,
    pub clusters: Vec<&'a ClusterManifest>,
    pub secrets: Vec<&'a Secret>,
    pub health_rules: Vec<&'a HealthRule>,
    /// These include the document of each Cluster manifest.
    pub documents: Vec<&'a Document>,
    pub classifiers: Vec<&'a Classifier>,
    pub rollouts: Vec<&'a Rollout>,
    pub windows: Vec<&'a Window>,
    pub registries: Vec<&'a Registry>,
}

impl<'a> ObjectsByKind<'a> {
    pub fn of(manifests: &'a Manifests) -> Self {
        let mut objects = Self::default();
        for object in &manifests.objects {
            match object {
                ManifestObject::Profile(profile) => objects.profiles.push(profile),
                ManifestObject::Secret(secret) => objects.secrets.push(secret),
                ManifestObject::HealthRule(rule) => objects.health_rules.push(rule),
                ManifestObject::Document(document) => objects.documents.push(document),
                ManifestObject::Classifier(classifier) => objects.classifiers.push(classifier),
                ManifestObject::Rollout(rollout) => objects.rollouts.push(rollout),
                ManifestObject::Window(window) => objects.windows.push(window),
                ManifestObject::Registry(registry) => objects.registries.push(registry),
                ManifestObject::Cluster(cluster) => {
                    objects.clusters.push(cluster);
                    objects.documents.push(&cluster.document);
                }
            }
        }
        objects
    }
}

//! Finds the finalizers that keep a deleted object from going, and removes those that an operator
//! has named. A Namespace and a CRD are also held by the finalizers of the objects in them.
//!
//! All of this uses the agent's own rights. The order comes from the hub's operator, and a tenant's
//! rights end with its namespace.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use towline_model::health::Condition;
use towline_model::{Remedy, is_removable_finalizer};

use super::delete::Deleter;
use crate::release::error::{Error, Result};
use crate::release::json;
use crate::release::kubernetes::metadata::{is_being_deleted, resource_version};
use crate::release::kubernetes::{ApiTarget, LiveObject, ObjectRef, call_api};

/// The objects in a Namespace or of a CRD are deleted one after another, so one look is not enough.
const REMOVAL_INTERVAL: Duration = Duration::from_secs(2);
/// The conditions in which Kubernetes says why a Namespace does not go.
const NAMESPACE_CONDITIONS: [&str; 3] = [
    "NamespaceFinalizersRemaining",
    "NamespaceDeletionDiscoveryFailure",
    "NamespaceDeletionContentFailure",
];

impl Deleter<'_> {
    /// Keeps removing the finalizers that the remedy names from what holds up `target`. It returns
    /// only with an error.
    pub(super) async fn keep_removing_finalizers(&self, target: &ApiTarget) -> Error {
        if self.remedy.remove_finalizers.is_empty() {
            return std::future::pending().await;
        }
        loop {
            if let Err(error) = Box::pin(self.remove_finalizers(target)).await {
                return error;
            }
            tokio::time::sleep(REMOVAL_INTERVAL).await;
        }
    }

    /// Adds to the `error` of an object that does not go the remedy that would let it go, if any.
    pub(super) async fn suggest_removing_finalizers(
        &self,
        target: &ApiTarget,
        error: Error,
    ) -> Error {
        let mut remedy = Remedy::default();
        for held in self.find_held_objects(target).await.unwrap_or_default() {
            let removable = finalizers_of(&held.json).filter(|name| is_removable_finalizer(name));
            remedy
                .remove_finalizers
                .extend(removable.map(str::to_owned));
        }
        if remedy.is_empty() {
            return error;
        }
        error.with_remedy(remedy)
    }

    /// If `error` is due to a namespace that is being deleted, says what holds that up, and removes
    /// the finalizers that the remedy names. The namespace is made anew once it has gone.
    pub async fn handle_terminating_namespace(&self, mut error: Error) -> Error {
        let Some(name) = error.terminating_namespace() else {
            return error;
        };
        let target = ApiTarget::object::<Namespace>(None, name);
        let Ok(Some(namespace)) = self.cluster.agent_api.get(&target).await else {
            return error;
        };
        if let Err(error) = self.remove_finalizers(&target).await {
            return error;
        }
        for type_ in NAMESPACE_CONDITIONS {
            if let Some(condition) = Condition::find_true(&namespace, type_) {
                error.cause = format!("{}; {}", error.cause, condition.explanation());
            }
        }
        self.suggest_removing_finalizers(&target, error).await
    }

    async fn remove_finalizers(&self, target: &ApiTarget) -> Result<()> {
        for held in self.find_held_objects(target).await? {
            let (removed, kept): (Vec<_>, Vec<_>) = finalizers_of(&held.json)
                .partition(|name| self.remedy.remove_finalizers.contains(*name));
            if removed.is_empty() {
                continue;
            }
            let metadata =
                json!({"finalizers": kept, "resourceVersion": resource_version(&held.json)});
            let api = self.cluster.agent_api;
            match api.merge_metadata_as_towline(&held.target, metadata).await {
                Ok(()) => {
                    let names = removed.join(" and ");
                    let message = format!("removed the finalizer {names} from {}", held.target);
                    self.reporter.event("FinalizerRemoved", &message);
                }
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns the object and whatever is in it, as far as they are deleted and still there.
    async fn find_held_objects(&self, target: &ApiTarget) -> Result<Vec<LiveObject>> {
        let api = self.cluster.agent_api;
        let Some(json) = api.get(target).await?.filter(is_being_deleted) else {
            return Ok(Vec::new());
        };
        let target = target.clone();
        let container = LiveObject { target, json };
        let collections = if container.is_built_in("Namespace") {
            self.remaining_kinds(&container).await?
        } else if container.is_built_in("CustomResourceDefinition") {
            Vec::from_iter(self.defined_kind(&container.json).await?)
        } else {
            Vec::new()
        };

        let mut held = vec![container];
        for collection in collections {
            let listed = api.list_metadata(&collection).await?;
            for json in listed.into_iter().filter(is_being_deleted) {
                let target = collection.item(&json);
                held.push(LiveObject { target, json });
            }
        }
        Ok(held)
    }

    /// Returns the collections in which a terminating Namespace still has objects.
    async fn remaining_kinds(&self, namespace: &LiveObject) -> Result<Vec<ApiTarget>> {
        let condition = Condition::find_true(&namespace.json, "NamespaceContentRemaining");
        let message = condition.map(|found| found.explanation());
        let action = || "cannot list the cluster's APIs".to_owned();
        let client = &self.cluster.agent_api.client;
        let groups = call_api(action, client.list_api_groups()).await?.groups;

        let mut collections = Vec::new();
        for (plural, group) in remaining_resources(&message.unwrap_or_default()) {
            let api_versions: Vec<_> = match groups.iter().find(|served| served.name == group) {
                Some(served) => served
                    .versions
                    .iter()
                    .map(|it| &*it.group_version)
                    .collect(),
                None => vec!["v1"],
            };
            for api_version in api_versions {
                let since = self.cluster.discovery_since;
                let resources = self.cluster.discovery.resources(api_version, since).await?;
                if let Some(resource) = resources.iter().find(|resource| resource.name == plural) {
                    let kind = kind_reference(api_version, &resource.kind, &namespace.target.name);
                    collections.extend(self.cluster.resolve(&kind).await?);
                    break;
                }
            }
        }
        Ok(collections)
    }

    /// Returns the collection of a CRD's objects in all namespaces.
    async fn defined_kind(&self, crd: &Value) -> Result<Option<ApiTarget>> {
        let spec = &crd["spec"];
        let mut versions = json::items(&spec["versions"]).iter();
        let Some(version) = versions.find(|version| version["served"] == true) else {
            return Ok(None);
        };
        let group = json::text(&spec["group"]);
        let api_version = format!("{group}/{}", json::text(&version["name"]));
        let kind = kind_reference(&api_version, json::text(&spec["names"]["kind"]), "");
        let collection = self.cluster.resolve(&kind).await?;
        Ok(collection.map(|collection| ApiTarget {
            namespace: None,
            ..collection
        }))
    }
}

/// Returns the entries of `metadata.finalizers`.
pub fn finalizers_of(live: &Value) -> impl Iterator<Item = &str> {
    let finalizers = json::items(&live["metadata"]["finalizers"]);
    finalizers.iter().filter_map(Value::as_str)
}

fn kind_reference(api_version: &str, kind: &str, namespace: &str) -> ObjectRef {
    ObjectRef {
        api_version: api_version.to_owned(),
        kind: kind.to_owned(),
        namespace: namespace.to_owned(),
        name: String::new(),
    }
}

/// Reads the plurals and groups in a message such as `Some resources are remaining: pods. has 1
/// resource instances, widgets.example.com has 2 resource instances`.
fn remaining_resources(message: &str) -> Vec<(&str, &str)> {
    message
        .split(", ")
        .filter_map(|part| {
            let (start, _) = part.split_once(" has ")?;
            start.rsplit(' ').next()?.split_once('.')
        })
        .collect()
}

//! Finds where the API server serves a kind.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use tokio::sync::Mutex;

use super::api::call;
use super::{ApiServer, ObjectRef, Result, Target, optional};

/// What the API server serves, remembered for one operation.
pub(super) struct Discovery {
    client: Client,
    served: Mutex<HashMap<String, Vec<APIResource>>>,
}

impl Discovery {
    pub fn new(api: &ApiServer) -> Self {
        Self { client: api.client.clone(), served: Mutex::default() }
    }

    /// `None` if the kind is not served in that version. A miss always asks again.
    pub async fn find(&self, object: &ObjectRef) -> Result<Option<Target>> {
        let (api_version, mut served) = (&object.api_version, self.served.lock().await);
        if let Some(target) = served.get(api_version).and_then(|resources| target_in(resources, object)) {
            return Ok(Some(target));
        }
        let action = || format!("cannot discover {api_version}");
        let list = match object.group() {
            "" => call(action, self.client.list_core_api_resources(api_version)).await,
            _ => call(action, self.client.list_api_group_resources(api_version)).await,
        };
        let resources = optional(list)?.map(|list| list.resources).unwrap_or_default();
        let target = target_in(&resources, object);
        served.insert(api_version.clone(), resources);
        Ok(target)
    }

    /// As the last [`Discovery::find`] in that version saw it.
    pub async fn serves(&self, api_version: &str) -> bool {
        self.served.lock().await.get(api_version).is_some_and(|resources| !resources.is_empty())
    }

    /// For an object that was made earlier, and whose version may have been retired since. `None` if it cannot exist.
    pub async fn find_in_any_version(&self, object: &ObjectRef) -> Result<Option<Target>> {
        if let Some(target) = self.find(object).await? {
            return Ok(Some(target));
        }
        let groups = call(|| "cannot list the cluster's APIs".to_owned(), self.client.list_api_groups()).await?.groups;
        for version in groups.into_iter().filter(|group| group.name == object.group()).flat_map(|group| group.versions)
        {
            if let Some(target) = self.find(&ObjectRef { api_version: version.group_version, ..object.clone() }).await?
            {
                return Ok(Some(target));
            }
        }
        Ok(None)
    }
}

fn target_in(resources: &[APIResource], object: &ObjectRef) -> Option<Target> {
    let served = resources.iter().find(|resource| resource.kind == object.kind && !resource.name.contains('/'))?;
    let kind = GroupVersionKind::gvk(object.group(), object.api_version.rsplit('/').next()?, &object.kind);
    Some(Target {
        resource: ApiResource::from_gvk_with_plural(&kind, &served.name),
        namespace: served.namespaced.then(|| object.namespace.clone()),
        name: object.name.clone(),
        watchable: served.verbs.iter().any(|verb| verb == "watch"),
    })
}

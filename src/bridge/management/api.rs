//! Calls to the management cluster, and a copy of the objects that the bridge follows there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::TryStreamExt;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::discovery::Scope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::sync::watch;
use towline_agent::release::{self, call};

use super::kinds::Kind;

pub const FIELD_MANAGER: &str = "towline-bridge";
/// Between looks for a CRD that is not there, and after a watch has failed.
pub const RETRY: Duration = Duration::from_secs(3);

/// A kind, as the cluster serves it.
#[derive(Clone)]
pub struct Served {
    client: Client,
    pub resource: ApiResource,
    is_namespaced: bool,
}

impl Served {
    /// `api_version` may end after its slash, for the version that the cluster prefers.
    pub async fn find(
        client: &Client,
        api_version: &str,
        kind: &str,
    ) -> release::Result<Option<Self>> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let discovering = async {
            match kube::discovery::group(client, group).await {
                Err(kube::Error::Discovery(_)) => Ok(None),
                found => found.map(Some),
            }
        };
        let Some(group) = call(|| format!("cannot discover {kind}"), discovering).await? else {
            return Ok(None);
        };
        let all = if version.is_empty() {
            group.resources_by_stability()
        } else {
            group.versioned_resources(version)
        };
        let found = group
            .recommended_kind(kind)
            .filter(|_| version.is_empty())
            .or(all.into_iter().find(|(one, _)| one.kind == kind));
        Ok(found.map(|(resource, rights)| Self {
            client: client.clone(),
            resource,
            is_namespaced: rights.scope == Scope::Namespaced,
        }))
    }

    pub fn built_in<K: kube::Resource<DynamicType = ()>>(client: &Client) -> Self {
        Self {
            client: client.clone(),
            resource: ApiResource::erase::<K>(&()),
            is_namespaced: true,
        }
    }

    fn api(&self, namespace: &str) -> Api<DynamicObject> {
        match self.is_namespaced && !namespace.is_empty() {
            true => Api::namespaced_with(self.client.clone(), namespace, &self.resource),
            false => Api::all_with(self.client.clone(), &self.resource),
        }
    }

    fn action(&self, verb: &str, namespace: &str, name: &str) -> impl Fn() -> String + use<> {
        let action = format!(
            "cannot {verb} the {} {}",
            self.resource.kind,
            format!("{namespace}/{name}").trim_start_matches('/')
        );
        move || action.clone()
    }

    /// The items of a list may lack their kind.
    fn json(&self, object: DynamicObject) -> Value {
        let mut json = serde_json::to_value(object).unwrap_or_default();
        json["apiVersion"] = self.resource.api_version.as_str().into();
        json["kind"] = self.resource.kind.as_str().into();
        json
    }

    pub async fn get(&self, namespace: &str, name: &str) -> release::Result<Option<Value>> {
        Ok(call(
            self.action("read", namespace, name),
            self.api(namespace).get_opt(name),
        )
        .await?
        .map(|object| self.json(object)))
    }

    pub async fn create(&self, mut object: Value) -> anyhow::Result<()> {
        object["apiVersion"] = self.resource.api_version.as_str().into();
        object["kind"] = self.resource.kind.as_str().into();
        let [namespace, name] = place(&object);
        let params = PostParams {
            field_manager: Some(FIELD_MANAGER.to_owned()),
            dry_run: false,
        };
        let api = self.api(namespace);
        let action = self.action("create", namespace, name);
        Ok(call(
            action,
            api.create(&params, &serde_json::from_value(object.clone())?),
        )
        .await
        .map(drop)?)
    }

    /// Fails with a conflict if `object` has changed since it was read. Gives it as it is now.
    pub async fn patch(&self, object: &Value, mut patch: Value) -> release::Result<Value> {
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        let [namespace, name] = place(object);
        let params = PatchParams {
            field_manager: Some(FIELD_MANAGER.to_owned()),
            ..Default::default()
        };
        let api = self.api(namespace);
        let action = self.action("update", namespace, name);
        let is_status = patch.get("status").is_some();
        let patched = match is_status {
            true => {
                call(
                    action,
                    api.patch_status(name, &params, &Patch::Merge(patch)),
                )
                .await?
            }
            false => call(action, api.patch(name, &params, &Patch::Merge(patch))).await?,
        };
        Ok(self.json(patched))
    }
}

/// Its namespace, which may be empty, and its name.
pub fn place(object: &Value) -> [&str; 2] {
    ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or_default())
}

#[derive(Clone)]
pub struct Listed {
    pub served: Served,
    /// By namespace and name.
    pub objects: BTreeMap<(String, String), Arc<Value>>,
}

/// A kind that is not here is not known at present. `None` is a kind that the cluster does not have.
pub type Lists = BTreeMap<Kind, Option<Listed>>;

async fn watch_once(
    client: &Client,
    kind: Kind,
    lists: &watch::Sender<Lists>,
) -> anyhow::Result<()> {
    let Some(served) = Served::find(client, kind.api_version(), &kind.name()).await? else {
        lists.send_if_modified(|lists| !matches!(lists.insert(kind, None), Some(None)));
        return Ok(());
    };
    let mut events = std::pin::pin!(watcher::watcher(served.api(""), watcher::Config::default()));
    let mut listing = BTreeMap::new();
    let key = |object: &DynamicObject| (object.namespace().unwrap_or_default(), object.name_any());
    let edit = |key, object: Option<DynamicObject>| {
        lists.send_modify(|lists| match (lists.get_mut(&kind), object) {
            (Some(Some(listed)), Some(object)) => {
                _ = listed.objects.insert(key, served.json(object).into())
            }
            (Some(Some(listed)), None) => _ = listed.objects.remove(&key),
            _ => {}
        });
    };
    while let Some(event) = events
        .try_next()
        .await
        .with_context(|| format!("cannot watch {}", served.resource.plural))?
    {
        match event {
            Event::Init => listing.clear(),
            Event::InitApply(object) => {
                _ = listing.insert(key(&object), Arc::new(served.json(object)))
            }
            Event::InitDone => {
                tracing::info!(
                    "following {}.{}",
                    served.resource.plural,
                    served.resource.api_version
                );
                let listed = Listed {
                    served: served.clone(),
                    objects: std::mem::take(&mut listing),
                };
                lists.send_modify(|lists| _ = lists.insert(kind, Some(listed)));
            }
            Event::Apply(object) => edit(key(&object), Some(object)),
            Event::Delete(object) => edit(key(&object), None),
        }
    }
    Ok(())
}

/// Never returns.
pub async fn follow(client: &Client, kind: Kind, lists: &watch::Sender<Lists>) {
    let mut last = String::new();
    loop {
        if let Err(error) = watch_once(client, kind, lists).await {
            lists.send_modify(|lists| _ = lists.remove(&kind));
            let trouble = format!("{error}: {}", error.root_cause());
            if std::mem::replace(&mut last, trouble) != last {
                tracing::warn!("{last}");
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

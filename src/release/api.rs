//! Calls to the API server for objects of any kind. Each has a deadline.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GetParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{PartialObjectMeta, Request};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde_json::Value;

use super::{Error, Result, optional};
use crate::{chart, health};

/// Helm's, so that the Helm CLI and towline can take turns.
const FIELD_MANAGER: &str = "helm";
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn call<T>(action: impl Fn() -> String, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(result) => result.map_err(|error| Error::kube(action(), &error)),
        Err(_) => {
            Err(Error::new(action(), format!("the API server did not answer within {} s", CALL_TIMEOUT.as_secs())))
        }
    }
}

/// An object whose kind the API server is known to serve.
#[derive(Debug, Clone)]
pub struct Target {
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub name: String,
    pub watchable: bool,
}

impl Target {
    pub(super) fn request(&self) -> Request {
        Request::new(DynamicObject::url_path(&self.resource, self.namespace.as_deref()))
    }

    pub fn needs_status(&self) -> bool {
        health::needs_status(&self.resource.group, &self.resource.kind)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.resource.kind, self.name),
            None => write!(f, "{} {}", self.resource.kind, self.name),
        }
    }
}

#[derive(Clone)]
pub struct ApiServer {
    pub client: Client,
}

impl ApiServer {
    pub async fn version(&self) -> Result<String> {
        Ok(self.version_info().await?.git_version)
    }

    async fn version_info(&self) -> Result<Info> {
        call(|| "cannot read the Kubernetes version".to_owned(), self.client.apiserver_version()).await
    }

    pub(super) async fn capabilities(&self) -> Result<chart::Cluster> {
        let action = || "cannot list the cluster's APIs".to_owned();
        let (core, groups, version) = tokio::try_join!(
            call(action, self.client.list_core_api_versions_aggregated()),
            call(action, self.client.list_api_groups_aggregated()),
            self.version_info()
        )?;
        let mut api_versions = Vec::new();
        for group in core.items.into_iter().chain(groups.items) {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for served in group.versions {
                let api_version =
                    format!("{name}/{}", served.version.unwrap_or_default()).trim_start_matches('/').to_owned();
                let kinds = served.resources.into_iter().flat_map(|resource| {
                    resource
                        .subresources
                        .into_iter()
                        .map(|subresource| subresource.response_kind)
                        .chain([resource.response_kind])
                });
                let kinds: BTreeSet<_> = kinds.filter_map(|kind| kind?.kind).collect();
                api_versions.extend(kinds.iter().map(|kind| format!("{api_version}/{kind}")));
                api_versions.push(api_version);
            }
        }
        let Info { git_version: version, major, minor, .. } = version;
        Ok(chart::Cluster { version, major, minor, plain_version: String::new(), api_versions })
    }

    pub async fn ensure_namespace(&self, name: &str) -> Result<()> {
        use k8s_openapi::api::core::v1::Namespace;
        let (api, action) =
            (Api::<Namespace>::all(self.client.clone()), || format!("cannot create the namespace {name}"));
        if call(action, api.get_metadata_opt(name)).await?.is_some() {
            return Ok(());
        }
        let mut namespace = Namespace::default();
        namespace.metadata.name = Some(name.to_owned());
        namespace.metadata.labels = Some([("name".to_owned(), name.to_owned())].into());
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
        match call(action, api.create(&params, &namespace)).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn send(
        &self,
        verb: &str,
        target: &Target,
        request: std::result::Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Value> {
        let action = || format!("cannot {verb} {target}");
        call(action, self.client.request(request.map_err(|error| Error::new(action(), error))?)).await
    }

    pub(super) async fn get(&self, target: &Target) -> Result<Option<Value>> {
        optional(self.send("read", target, target.request().get(&target.name, &GetParams::default())).await)
    }

    /// Only `metadata` is filled in.
    pub(super) async fn get_metadata(&self, target: &Target) -> Result<Option<Value>> {
        optional(self.send("read", target, target.request().get_metadata(&target.name, &GetParams::default())).await)
    }

    /// Server-side apply. It returns as much of the object as judging its health needs.
    pub(super) async fn apply(&self, target: &Target, object: &Value) -> Result<Value> {
        let (params, patch) = (PatchParams::apply(FIELD_MANAGER).force().validation_strict(), Patch::Apply(object));
        let request = match target.needs_status() {
            true => target.request().patch(&target.name, &params, &patch),
            false => target.request().patch_metadata(&target.name, &params, &patch),
        };
        self.send("apply", target, request).await
    }

    /// For an object with `generateName`, which cannot be applied.
    pub(super) async fn create(&self, target: &Target, object: &Value) -> Result<Value> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
        self.send("create", target, target.request().create(&params, object.to_string().into_bytes())).await
    }

    /// Deletes `live`, and never a later object of the same name.
    pub(super) async fn delete(&self, target: &Target, live: &Value) -> Result<()> {
        let preconditions =
            Preconditions { uid: live["metadata"]["uid"].as_str().map(str::to_owned), resource_version: None };
        let params = DeleteParams::background().preconditions(preconditions);
        optional(self.send("delete", target, target.request().delete(&target.name, &params)).await).map(drop)
    }

    /// Watches one object until `decide` gives an answer. It sees `None` while the object does not exist.
    pub(super) async fn wait<T>(
        &self,
        target: &Target,
        limit: Duration,
        mut decide: impl FnMut(Option<&Value>) -> Option<T>,
    ) -> Option<T> {
        let api: Api<DynamicObject> = match &target.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &target.resource),
            None => Api::all_with(self.client.clone(), &target.resource),
        };
        let mut states = std::pin::pin!(watcher::watch_object(api, &target.name).default_backoff());
        let waiting = async {
            loop {
                let Ok(state) = states.next().await? else { continue };
                if let Some(answer) = decide(state.and_then(|object| serde_json::to_value(object).ok()).as_ref()) {
                    return Some(answer);
                }
            }
        };
        tokio::time::timeout(limit, waiting).await.ok().flatten()
    }

    pub(super) async fn wait_until_gone(&self, target: &Target, deleted: &Value, limit: Duration) -> Result<()> {
        let is_gone =
            |live: Option<&Value>| live.is_none_or(|live| live["metadata"]["uid"] != deleted["metadata"]["uid"]);
        // Most objects go at once, and a read is cheaper than a watch.
        let live = self.get_metadata(target).await?;
        if is_gone(live.as_ref()) || self.wait(target, limit, |live| is_gone(live).then_some(())).await.is_some() {
            return Ok(());
        }
        let finalizers = live.map(|live| live["metadata"]["finalizers"].to_string()).unwrap_or_default();
        Err(Error::new(
            format!("{target} is still there {} s after it was deleted", limit.as_secs()),
            format!("its finalizers are {finalizers}"),
        ))
    }

    /// Every object of one kind that carries Helm's label, as JSON: in full, or only its metadata.
    pub fn watch_managed(
        &self,
        resource: &ApiResource,
    ) -> futures::stream::BoxStream<'static, Result<watcher::Event<Value>>> {
        fn events<K>(api: Api<K>) -> futures::stream::BoxStream<'static, Result<watcher::Event<Value>>>
        where
            K: Resource + Clone + fmt::Debug + Send + serde::Serialize + serde::de::DeserializeOwned + 'static,
        {
            let json = |object: K| serde_json::to_value(object).unwrap_or_default();
            let config = watcher::Config::default().labels("app.kubernetes.io/managed-by=Helm").page_size(50);
            let convert = move |event| match event {
                Ok(watcher::Event::Init) => Ok(watcher::Event::Init),
                Ok(watcher::Event::InitApply(object)) => Ok(watcher::Event::InitApply(json(object))),
                Ok(watcher::Event::InitDone) => Ok(watcher::Event::InitDone),
                Ok(watcher::Event::Apply(object)) => Ok(watcher::Event::Apply(json(object))),
                Ok(watcher::Event::Delete(object)) => Ok(watcher::Event::Delete(json(object))),
                Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) => {
                    Err(Error::kube("cannot watch it", &error))
                }
                Err(other) => Err(Error::new("cannot watch it", crate::model::text::root_cause(&other))),
            };
            watcher(api, config).map(convert).boxed()
        }
        match health::needs_status(&resource.group, &resource.kind) {
            true => events(Api::<DynamicObject>::all_with(self.client.clone(), resource)),
            false => events(Api::<PartialObjectMeta<DynamicObject>>::all_with(self.client.clone(), resource)),
        }
    }
}

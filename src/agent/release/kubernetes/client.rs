//! Calls to the API server for objects of any kind. Each has a deadline.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, Patch, PatchParams,
    PostParams, Preconditions,
};
use kube::core::{Request, request};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use towline_model::Propagation;

use super::{Error, Result, optional};

/// Helm's, so that the Helm CLI and towline can take turns.
pub(super) const FIELD_MANAGER: &str = "helm";
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Each call in flight is a connection, and a thousand releases may start at once.
static SLOTS: Semaphore = Semaphore::const_new(16);
/// A call that hangs on a webhook gives up its slot after this, so that it delays no other release.
const SLOT_TIME: Duration = Duration::from_secs(1);

pub async fn call<T>(
    action: impl Fn() -> String,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    let slot = SLOTS.acquire().await;
    // On the heap, or every caller's future would grow by its size.
    let mut request = Box::pin(request);
    let mut answer = timeout(SLOT_TIME, &mut request).await;
    drop(slot);
    if answer.is_err() {
        answer = timeout(CALL_TIMEOUT - SLOT_TIME, request).await;
    }
    let late = |_| {
        Error::new(
            action(),
            format!(
                "the API server did not answer within {} s",
                CALL_TIMEOUT.as_secs()
            ),
        )
    };
    answer
        .map_err(late)?
        .map_err(|error| Error::kube(action(), &error))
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
    /// Of a kind that every cluster serves. With no name, it stands for all in the namespace.
    pub(super) fn of<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> Self {
        Self {
            resource: ApiResource::erase::<K>(&()),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
            watchable: true,
        }
    }

    pub(super) fn request(&self) -> Request {
        Request::new(DynamicObject::url_path(
            &self.resource,
            self.namespace.as_deref(),
        ))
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Write {
    /// Server-side. The answer is the object's metadata.
    Apply,
    /// Nothing changes, and the answer is the whole object as an apply would leave it.
    DryRun,
    /// The object must hold the version that it replaces.
    Replace,
}

#[derive(Clone)]
pub struct ApiServer {
    pub client: Client,
}

type Built = std::result::Result<http::Request<Vec<u8>>, request::Error>;

impl ApiServer {
    /// The same server and connections, with the rights of `user` alone.
    pub(super) fn impersonating(&self, user: &str) -> Self {
        let client = self.client.clone();
        let user = user.to_owned();
        let service = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
            let client = client.clone();
            let header = http::HeaderValue::from_str(&user);
            async move {
                request.headers_mut().insert("impersonate-user", header?);
                Ok::<_, tower::BoxError>(client.send(request).await?)
            }
        });
        Self {
            client: Client::new(service, self.client.default_namespace()),
        }
    }

    pub async fn version(&self) -> Result<String> {
        Ok(call(
            || "cannot read the Kubernetes version".to_owned(),
            self.client.apiserver_version(),
        )
        .await?
        .git_version)
    }

    pub async fn ensure_namespace(&self, name: &str) -> Result<()> {
        self.ensure_namespace_through(self, name).await
    }

    /// Looks with these rights and creates with those of `creator`, who may not be allowed to see namespaces.
    pub(super) async fn ensure_namespace_through(&self, creator: &Self, name: &str) -> Result<()> {
        let target = Target::of::<Namespace>(None, name);
        if self.get_metadata(&target).await?.is_some() {
            return Ok(());
        }
        let namespace = serde_json::json!({"metadata": {"name": name, "labels": {"name": name}}});
        match creator.create(&target, &namespace).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn send(&self, verb: &str, target: &Target, request: Built) -> Result<Value> {
        let action = || format!("cannot {verb} {target}");
        call(
            action,
            self.client
                .request(request.map_err(|error| Error::new(action(), error))?),
        )
        .await
    }

    pub(super) async fn get(&self, target: &Target) -> Result<Option<Value>> {
        optional(
            self.send(
                "read",
                target,
                target.request().get(&target.name, &GetParams::default()),
            )
            .await,
        )
    }

    /// Only `metadata` is filled in.
    pub(super) async fn get_metadata(&self, target: &Target) -> Result<Option<Value>> {
        optional(
            self.send(
                "read",
                target,
                target
                    .request()
                    .get_metadata(&target.name, &GetParams::default()),
            )
            .await,
        )
    }

    pub(super) async fn list(&self, target: &Target, params: &ListParams) -> Result<Value> {
        self.send("list", target, target.request().list(params))
            .await
    }

    /// Only the `metadata` of each item is filled in.
    pub(super) async fn list_metadata(&self, target: &Target) -> Result<Value> {
        self.send(
            "list",
            target,
            target.request().list_metadata(&ListParams::default()),
        )
        .await
    }

    /// Takes the object, so that its tree is freed before the wait for the answer.
    pub(super) async fn write(&self, target: &Target, object: Value, how: Write) -> Result<Value> {
        let request = target.request();
        let name = &target.name;
        let params = PatchParams::apply(FIELD_MANAGER)
            .force()
            .validation_strict();
        let request = match (how, object) {
            (Write::Apply, object) => request.patch_metadata(name, &params, &Patch::Apply(object)),
            (Write::DryRun, object) => {
                request.patch(name, &params.dry_run(), &Patch::Apply(object))
            }
            (Write::Replace, object) => {
                request.replace(name, &as_helm(), object.to_string().into_bytes())
            }
        };
        self.send(
            if how == Write::DryRun {
                "compare"
            } else {
                "apply"
            },
            target,
            request,
        )
        .await
    }

    pub(super) async fn create(&self, target: &Target, object: &Value) -> Result<Value> {
        self.send(
            "create",
            target,
            target
                .request()
                .create(&as_helm(), object.to_string().into_bytes()),
        )
        .await
    }

    pub(super) async fn merge(&self, target: &Target, patch: &Value) -> Result<Value> {
        self.merge_as(FIELD_MANAGER, target, patch).await
    }

    /// Changes metadata under towline's own name, so that no later apply of the chart takes the change back.
    pub(super) async fn mark(&self, target: &Target, metadata: Value) -> Result<()> {
        self.merge_as(
            "towline",
            target,
            &serde_json::json!({"metadata": metadata}),
        )
        .await
        .map(drop)
    }

    async fn merge_as(&self, manager: &str, target: &Target, patch: &Value) -> Result<Value> {
        let params = PatchParams {
            field_manager: Some(manager.to_owned()),
            ..PatchParams::default()
        };
        self.send(
            "update",
            target,
            target
                .request()
                .patch_metadata(&target.name, &params, &Patch::Merge(patch)),
        )
        .await
    }

    /// Deletes `live`, and never a later object of the same name.
    pub(super) async fn delete(
        &self,
        target: &Target,
        live: &Value,
        propagation: Propagation,
    ) -> Result<()> {
        let params = match propagation {
            Propagation::Background => DeleteParams::background(),
            Propagation::Foreground => DeleteParams::foreground(),
            Propagation::Orphan => DeleteParams::orphan(),
        };
        let uid = live["metadata"]["uid"].as_str().map(str::to_owned);
        let params = params.preconditions(Preconditions {
            uid,
            resource_version: None,
        });
        optional(
            self.send(
                "delete",
                target,
                target.request().delete(&target.name, &params),
            )
            .await,
        )
        .map(drop)
    }

    /// Watches one object until `decide` gives an answer. It sees `None` while the object does not exist.
    pub(super) async fn wait<T>(
        &self,
        target: &Target,
        deadline: Instant,
        mut decide: impl FnMut(Option<&Value>) -> Option<T>,
    ) -> Option<T> {
        let api: Api<DynamicObject> = match &target.namespace {
            Some(namespace) => {
                Api::namespaced_with(self.client.clone(), namespace, &target.resource)
            }
            None => Api::all_with(self.client.clone(), &target.resource),
        };
        let waiting = Box::pin(async {
            let mut states = pin!(watcher::watch_object(api, &target.name).default_backoff());
            loop {
                let Ok(state) = states.next().await? else {
                    continue;
                };
                if let Some(answer) = decide(
                    state
                        .and_then(|object| serde_json::to_value(object).ok())
                        .as_ref(),
                ) {
                    return Some(answer);
                }
            }
        });
        tokio::time::timeout_at(deadline, waiting)
            .await
            .ok()
            .flatten()
    }
}

fn as_helm() -> PostParams {
    PostParams {
        field_manager: Some(FIELD_MANAGER.to_owned()),
        ..PostParams::default()
    }
}

//! Calls to the API server for objects of any kind. Every call has a deadline.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{
    DeleteParams, DynamicObject, GetParams, ListParams, Patch, PatchParams, PostParams,
    Preconditions, ValidationDirective,
};
use kube::core::request;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};
use towline_model::{DeletionPropagation, LabelSelector};

use super::managed_fields::{HELM_MANAGER, TOWLINE_MANAGER};
use super::target::ApiTarget;
use crate::release::error::{Error, Result, none_if_not_found};
use crate::release::json;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Bounds how many calls start at once. Each call in flight is a connection, and a thousand
/// releases may start together.
static CALL_SLOTS: Semaphore = Semaphore::const_new(16);
/// A call that hangs on a webhook gives up its slot after this, so that it delays no other release.
const MAX_TIME_IN_SLOT: Duration = Duration::from_secs(1);

/// Makes one request, within the limits on concurrency and time that all calls share.
///
/// `action` gives the first half of the error's text, such as "cannot read Pod shop/till".
pub async fn call_api<T>(
    action: impl Fn() -> String,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    let slot = CALL_SLOTS.acquire().await;
    // The request goes on the heap, or every caller's future would grow by its size.
    let mut request = Box::pin(request);
    let mut answer = timeout(MAX_TIME_IN_SLOT, &mut request).await;
    drop(slot);
    if answer.is_err() {
        answer = timeout(CALL_TIMEOUT - MAX_TIME_IN_SLOT, request).await;
    }

    match answer {
        Ok(answer) => answer.map_err(|error| Error::kube(action(), &error)),
        Err(_) => {
            let seconds = CALL_TIMEOUT.as_secs();
            let cause = format!("the API server did not answer within {seconds} s");
            Err(Error::new(action(), cause))
        }
    }
}

/// How an object is sent to the API server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// A forced server-side apply. The answer is the object's metadata.
    Apply,
    /// Nothing changes, and the answer is the whole object as an apply would leave it.
    DryRun,
    /// The object is replaced whole. It must hold the `resourceVersion` that it replaces.
    Replace,
}

/// How a merge patch of a chart's object is sent.
#[derive(Clone, Copy)]
pub struct PatchMode {
    /// Whether nothing changes.
    pub is_dry_run: bool,
    /// Whether unknown fields are refused, and not dropped.
    pub is_strict: bool,
}

/// A connection to the API server, with the rights of one user.
#[derive(Clone)]
pub struct ApiServer {
    pub client: Client,
}

/// What `kube`'s request builders return.
type BuiltRequest = std::result::Result<http::Request<Vec<u8>>, request::Error>;

impl ApiServer {
    /// Returns a client that shares these connections, and has the rights of `user` alone.
    pub(crate) fn impersonating(&self, user: &str) -> Self {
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

    /// Returns the version of Kubernetes, such as `v1.33.1+k3s1`.
    pub async fn version(&self) -> Result<String> {
        let action = || "cannot read the Kubernetes version".to_owned();
        let info = call_api(action, self.client.apiserver_version()).await?;
        Ok(info.git_version)
    }

    /// Creates the namespace, unless it exists.
    pub async fn ensure_namespace(&self, name: &str) -> Result<()> {
        self.ensure_namespace_as(self, name).await
    }

    /// Looks for the namespace with this client's rights, and creates it with those of `creator`,
    /// who may not be allowed to see namespaces.
    pub(crate) async fn ensure_namespace_as(&self, creator: &Self, name: &str) -> Result<()> {
        let target = ApiTarget::object::<Namespace>(None, name);
        if self.get_metadata(&target).await?.is_some() {
            return Ok(());
        }
        let namespace = json!({"metadata": {"name": name, "labels": {"name": name}}});
        match creator.create(&target, &namespace).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// Reads a whole object. Returns `None` if it does not exist.
    pub(crate) async fn get(&self, target: &ApiTarget) -> Result<Option<Value>> {
        let request = target.request().get(&target.name, &GetParams::default());
        none_if_not_found(self.send("read", target, request).await)
    }

    /// Like [`Self::get`], but only the object's `metadata` is filled in.
    pub(crate) async fn get_metadata(&self, target: &ApiTarget) -> Result<Option<Value>> {
        let request = target
            .request()
            .get_metadata(&target.name, &GetParams::default());
        none_if_not_found(self.send("read", target, request).await)
    }

    /// Lists a collection, and returns the list object as the API server sent it.
    pub(crate) async fn list(&self, collection: &ApiTarget, params: &ListParams) -> Result<Value> {
        let request = collection.request().list(params);
        self.send("list", collection, request).await
    }

    /// Returns every object of a collection.
    pub(crate) async fn list_all(&self, collection: &ApiTarget) -> Result<Vec<Value>> {
        let list = self.list(collection, &ListParams::default()).await?;
        Ok(json::into_list_items(list))
    }

    /// Returns the objects of a collection whose labels match `selector`.
    pub(crate) async fn list_selected(
        &self,
        collection: &ApiTarget,
        selector: &LabelSelector,
    ) -> Result<Vec<Value>> {
        let params = ListParams::default().labels(&selector.to_string());
        let list = self.list(collection, &params).await?;
        Ok(json::into_list_items(list))
    }

    /// Like [`Self::list_all`], but only each object's `metadata` is filled in.
    pub(crate) async fn list_metadata(&self, collection: &ApiTarget) -> Result<Vec<Value>> {
        let request = collection.request().list_metadata(&ListParams::default());
        let list = self.send("list", collection, request).await?;
        Ok(json::into_list_items(list))
    }

    /// Writes an object as Helm's field manager.
    ///
    /// It takes the object by value, so that its tree is freed before the wait for the answer.
    pub(crate) async fn write(
        &self,
        target: &ApiTarget,
        object: Value,
        mode: WriteMode,
    ) -> Result<Value> {
        let verb = match mode {
            WriteMode::Apply | WriteMode::Replace => "apply",
            WriteMode::DryRun => "compare",
        };
        let request = write_request(target, object, mode);
        self.send(verb, target, request).await
    }

    /// Creates an object. Fails with a conflict if it exists.
    pub(crate) async fn create(&self, target: &ApiTarget, object: &Value) -> Result<Value> {
        let body = object.to_string().into_bytes();
        let request = target.request().create(&post_as_helm(), body);
        self.send("create", target, request).await
    }

    /// Sends a JSON merge patch in place of an apply, and returns the whole object.
    pub(crate) async fn patch(
        &self,
        target: &ApiTarget,
        patch: &Value,
        mode: PatchMode,
    ) -> Result<Value> {
        let params = PatchParams {
            dry_run: mode.is_dry_run,
            field_manager: Some(HELM_MANAGER.to_owned()),
            field_validation: mode.is_strict.then_some(ValidationDirective::Strict),
            ..PatchParams::default()
        };
        let verb = if mode.is_dry_run { "compare" } else { "apply" };
        let request = target
            .request()
            .patch(&target.name, &params, &Patch::Merge(patch));
        self.send(verb, target, request).await
    }

    /// Sends a JSON merge patch as Helm's field manager, and returns the object's metadata.
    pub(crate) async fn merge(&self, target: &ApiTarget, patch: &Value) -> Result<Value> {
        self.merge_as(HELM_MANAGER, target, patch).await
    }

    /// Merges `metadata` into an object's own as towline's field manager, so that no later apply of
    /// the chart takes the change back.
    pub(crate) async fn merge_metadata_as_towline(
        &self,
        target: &ApiTarget,
        metadata: Value,
    ) -> Result<()> {
        self.merge_as(TOWLINE_MANAGER, target, &json!({"metadata": metadata}))
            .await?;
        Ok(())
    }

    async fn merge_as(&self, manager: &str, target: &ApiTarget, patch: &Value) -> Result<Value> {
        let params = PatchParams {
            field_manager: Some(manager.to_owned()),
            ..PatchParams::default()
        };
        let request = target
            .request()
            .patch_metadata(&target.name, &params, &Patch::Merge(patch));
        self.send("update", target, request).await
    }

    /// Deletes `live`, and never a later object of the same name. It may be gone already.
    pub(crate) async fn delete(
        &self,
        target: &ApiTarget,
        live: &Value,
        propagation: DeletionPropagation,
    ) -> Result<()> {
        let params = match propagation {
            DeletionPropagation::Background => DeleteParams::background(),
            DeletionPropagation::Foreground => DeleteParams::foreground(),
            DeletionPropagation::Orphan => DeleteParams::orphan(),
        };
        let params = params.preconditions(Preconditions {
            uid: live["metadata"]["uid"].as_str().map(str::to_owned),
            resource_version: None,
        });
        let request = target.request().delete(&target.name, &params);
        none_if_not_found(self.send("delete", target, request).await)?;
        Ok(())
    }

    /// Watches one object until `decide` gives an answer. Returns `None` at the deadline.
    ///
    /// `decide` sees each state of the object, which is `None` while it does not exist.
    pub(crate) async fn watch_until<T>(
        &self,
        target: &ApiTarget,
        deadline: Instant,
        mut decide: impl FnMut(Option<&Value>) -> Option<T>,
    ) -> Option<T> {
        let client = self.client.clone();
        let api: Api<DynamicObject> = match &target.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &target.resource),
            None => Api::all_with(client, &target.resource),
        };
        let watching = Box::pin(async {
            let mut states = pin!(watcher::watch_object(api, &target.name).default_backoff());
            loop {
                // The watcher retries by itself after an error.
                let Ok(state) = states.next().await? else {
                    continue;
                };
                let live = state.and_then(|object| serde_json::to_value(object).ok());
                if let Some(answer) = decide(live.as_ref()) {
                    return Some(answer);
                }
            }
        });
        timeout_at(deadline, watching).await.ok().flatten()
    }

    async fn send(&self, verb: &str, target: &ApiTarget, request: BuiltRequest) -> Result<Value> {
        let action = || format!("cannot {verb} {target}");
        let request = request.map_err(|error| Error::new(action(), error))?;
        call_api(action, self.client.request(request)).await
    }
}

fn write_request(target: &ApiTarget, object: Value, mode: WriteMode) -> BuiltRequest {
    let builder = target.request();
    let name = &target.name;
    let apply = PatchParams::apply(HELM_MANAGER).force().validation_strict();
    match mode {
        WriteMode::Apply => builder
            .patch_metadata(name, &apply, &Patch::Apply(object))
            .map(escape_for_yaml),
        WriteMode::DryRun => builder
            .patch(name, &apply.dry_run(), &Patch::Apply(object))
            .map(escape_for_yaml),
        WriteMode::Replace => {
            builder.replace(name, &post_as_helm(), object.to_string().into_bytes())
        }
    }
}

/// Escapes the characters that JSON allows in a string, and that YAML refuses or takes for line
/// breaks. The API server reads the body of an apply as YAML.
fn escape_for_yaml(request: http::Request<Vec<u8>>) -> http::Request<Vec<u8>> {
    let needs_escape = |character| matches!(character, '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{2029}' | '\u{feff}' | '\u{fffe}'..='\u{ffff}');
    request.map(|body| {
        let text = String::from_utf8_lossy(&body);
        if !text.contains(needs_escape) {
            return body;
        }
        let mut escaped = String::new();
        for character in text.chars() {
            if needs_escape(character) {
                escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
            } else {
                escaped.push(character);
            }
        }
        escaped.into_bytes()
    })
}

fn post_as_helm() -> PostParams {
    PostParams {
        field_manager: Some(HELM_MANAGER.to_owned()),
        ..PostParams::default()
    }
}

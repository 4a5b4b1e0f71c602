//! Secrets as storage, for Helm's records and for towline's own state. Every write is a compare-and-swap.

use std::collections::BTreeMap;

use futures::stream::{BoxStream, StreamExt};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{
    DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_model::Namespace;

use super::api::call;
use super::{ApiServer, Error, Result, optional};

/// A Secret's identity and labels. One without a version has not been created yet.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub(super) created: Option<jiff::Timestamp>,
    pub(super) uid: Option<String>,
    version: Option<String>,
}

impl Stored {
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub fn exists(&self) -> bool {
        self.version.is_some()
    }

    /// Whether a Secret of towline's own state still has the labels by which lists and watches find it.
    pub fn is_labelled(&self) -> bool {
        self.label(FORMAT_LABEL) == FORMAT.to_string() && !self.label(KIND_LABEL).is_empty()
    }

    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    pub fn created(&self) -> Option<jiff::Timestamp> {
        self.created
    }

    pub fn set_label(&mut self, key: &str, value: impl ToString) {
        self.labels.insert(key.to_owned(), value.to_string());
    }
}

impl From<ObjectMeta> for Stored {
    fn from(metadata: ObjectMeta) -> Self {
        Self {
            name: metadata.name.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0),
            uid: metadata.uid,
            version: metadata.resource_version,
        }
    }
}

/// The Secrets of one type in one namespace, each with one key.
#[derive(Clone)]
pub(super) struct Secrets {
    api: Api<Secret>,
    namespace: Namespace,
    type_: &'static str,
    key: &'static str,
}

impl Secrets {
    pub fn new(
        server: &ApiServer,
        namespace: &Namespace,
        type_: &'static str,
        key: &'static str,
    ) -> Self {
        Self {
            api: Api::namespaced(server.client.clone(), namespace.as_str()),
            namespace: namespace.clone(),
            type_,
            key,
        }
    }

    pub fn action(&self, verb: &str, name: &str) -> String {
        format!("cannot {verb} the Secret {}/{name}", self.namespace)
    }

    pub async fn list(&self, selector: &str) -> Result<Vec<Stored>> {
        let params = ListParams::default().labels(selector);
        let list = call(
            || format!("cannot list Secrets in {}", self.namespace),
            self.api.list_metadata(&params),
        )
        .await?;
        Ok(list
            .items
            .into_iter()
            .map(|item| item.metadata.into())
            .collect())
    }

    pub async fn read(&self, name: &str) -> Result<Option<(Stored, Vec<u8>)>> {
        let secret = call(|| self.action("read", name), self.api.get_opt(name)).await?;
        Ok(secret.map(|secret| {
            (
                secret.metadata.into(),
                secret
                    .data
                    .and_then(|mut data| data.remove(self.key))
                    .unwrap_or_default()
                    .0,
            )
        }))
    }

    /// Fails with a conflict if the Secret is not as `stored` last saw it.
    pub async fn write(&self, stored: &mut Stored, data: Vec<u8>) -> Result<()> {
        let metadata = ObjectMeta {
            name: Some(stored.name.clone()),
            labels: Some(stored.labels.clone()),
            resource_version: stored.version.clone(),
            ..ObjectMeta::default()
        };
        let data = Some([(self.key.to_owned(), ByteString(data))].into());
        let secret = Secret {
            metadata,
            type_: Some(self.type_.to_owned()),
            data,
            ..Secret::default()
        };
        let params = PostParams::default();
        let action = || self.action("write", &stored.name);
        let written = match stored.version {
            Some(_) => call(action, self.api.replace(&stored.name, &params, &secret)).await?,
            None => call(action, self.api.create(&params, &secret)).await?,
        };
        *stored = written.metadata.into();
        Ok(())
    }

    /// Leaves its data and its other labels as they are.
    pub async fn add_label(&self, name: &str, key: &str, value: &str) -> Result<()> {
        let patch = Patch::Merge(serde_json::json!({"metadata": {"labels": {key: value}}}));
        call(
            || self.action("label", name),
            self.api
                .patch_metadata(name, &PatchParams::default(), &patch),
        )
        .await
        .map(drop)
    }

    pub async fn delete(&self, stored: &Stored) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: stored.uid.clone(),
            resource_version: None,
        });
        optional(
            call(
                || self.action("delete", &stored.name),
                self.api.delete(&stored.name, &params),
            )
            .await,
        )
        .map(drop)
    }
}

const FORMAT: u64 = 1;
const FORMAT_LABEL: &str = "towline.dev/format";
pub(super) const KIND_LABEL: &str = "towline.dev/state";

#[derive(Debug, Clone, Copy)]
pub enum StateKind {
    Identity,
    Assignment,
    Chunk,
    Ledger,
    Record,
    SiteValues,
    Status,
    Request,
}

impl StateKind {
    fn label(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Assignment => "assignment",
            Self::Chunk => "chunk",
            Self::Ledger => "ledger",
            Self::Record => "record",
            Self::SiteValues => "site-values",
            Self::Status => "status",
            Self::Request => "request",
        }
    }
}

/// towline's own state, in the agent's namespace. Each Secret is labelled with the version of its format.
#[derive(Clone)]
pub struct StateStore(Secrets);

impl StateStore {
    pub fn new(server: &ApiServer, namespace: &Namespace) -> Self {
        Self(Secrets::new(
            server,
            namespace,
            "towline.dev/state",
            "state",
        ))
    }

    pub async fn list(&self, kind: StateKind) -> Result<Vec<Stored>> {
        self.0.list(&format!("{KIND_LABEL}={}", kind.label())).await
    }

    /// Gives something at first, and whenever one of that kind may have changed.
    pub fn changes(&self, kind: StateKind) -> BoxStream<'static, ()> {
        let api = Api::<PartialObjectMeta<Secret>>::namespaced(
            self.0.api.clone().into_client(),
            self.0.namespace.as_str(),
        );
        let events = watcher(
            api,
            watcher::Config::default().labels(&format!("{KIND_LABEL}={}", kind.label())),
        );
        events
            .default_backoff()
            .filter_map(|event| std::future::ready(event.ok().map(drop)))
            .boxed()
    }

    /// The namespaces that hold state of that kind.
    pub async fn homes(server: &ApiServer, kind: StateKind) -> Result<Vec<Namespace>> {
        let api = Api::<Secret>::all(server.client.clone());
        let params = ListParams::default().labels(&format!("{KIND_LABEL}={}", kind.label()));
        let list = call(
            || "cannot look for the agent".to_owned(),
            api.list_metadata(&params),
        )
        .await?;
        Ok(list
            .items
            .into_iter()
            .filter_map(|item| item.metadata.namespace?.parse().ok())
            .collect())
    }

    pub async fn read_bytes(&self, name: &str) -> Result<Option<(Stored, Vec<u8>)>> {
        match self.0.read(name).await? {
            Some((stored, _))
                if stored
                    .label(FORMAT_LABEL)
                    .parse()
                    .is_ok_and(|format: u64| format > FORMAT) =>
            {
                let cause = format!(
                    "it has format {:?}, and this agent reads format {FORMAT}; run the newer agent that wrote it",
                    stored.label(FORMAT_LABEL)
                );
                Err(Error::unusable(self.0.action("use", name), cause))
            }
            found => Ok(found),
        }
    }

    /// What a write needs in order to replace it, whatever it holds.
    pub async fn locate(&self, name: &str) -> Result<Stored> {
        Ok(self
            .read_bytes(name)
            .await?
            .map_or_else(|| Stored::named(name), |(stored, _)| stored))
    }

    /// If there is no such Secret, the `Stored` is ready to create it.
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<(Stored, Option<T>)> {
        let Some((stored, bytes)) = self.read_bytes(name).await? else {
            return Ok((Stored::named(name), None));
        };
        // The parser's message could quote a key.
        let value = serde_json::from_slice(&bytes).map_err(|_| {
            Error::unusable(
                self.0.action("use", name),
                "its content is damaged; restore it from a backup, or delete it",
            )
        })?;
        Ok((stored, Some(value)))
    }

    /// Like `read`, for state that can be rebuilt. Damaged content counts as none, and the next write replaces it.
    pub async fn read_undamaged<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<(Stored, Option<T>)> {
        let Some((stored, bytes)) = self.read_bytes(name).await? else {
            return Ok((Stored::named(name), None));
        };
        Ok((stored, serde_json::from_slice(&bytes).ok()))
    }

    pub async fn write_bytes(
        &self,
        kind: StateKind,
        stored: &mut Stored,
        bytes: Vec<u8>,
    ) -> Result<()> {
        stored.set_label("app.kubernetes.io/managed-by", "towline");
        stored.set_label(KIND_LABEL, kind.label());
        stored.set_label(FORMAT_LABEL, FORMAT);
        self.0.write(stored, bytes).await
    }

    pub async fn write(
        &self,
        kind: StateKind,
        stored: &mut Stored,
        value: &impl Serialize,
    ) -> Result<()> {
        let bytes = serde_json::to_vec(value)
            .map_err(|error| Error::new(self.0.action("write", &stored.name), error))?;
        self.write_bytes(kind, stored, bytes).await
    }

    pub async fn delete(&self, stored: &Stored) -> Result<()> {
        self.0.delete(stored).await
    }

    pub async fn delete_named(&self, name: &str) -> Result<()> {
        match self.read_bytes(name).await? {
            Some((stored, _)) => self.delete(&stored).await,
            None => Ok(()),
        }
    }
}

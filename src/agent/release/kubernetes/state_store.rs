//! towline's own state at a site, which is kept in Secrets in the agent's namespace.

use futures::stream::{BoxStream, StreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_model::Namespace;

use super::client::{ApiServer, call_api};
use super::secrets::{SecretMetadata, SecretStorage};
use crate::release::error::{Error, Result};

/// The version of the format that this agent writes. It refuses state with a higher one.
const FORMAT: u64 = 1;
const FORMAT_LABEL: &str = "towline.dev/format";
/// The label that holds a Secret's [`StateKind`].
pub const STATE_KIND_LABEL: &str = "towline.dev/state";

/// What one of the agent's Secrets holds.
#[derive(Debug, Clone, Copy)]
pub enum StateKind {
    /// The site's keys and certificate.
    Identity,
    /// The stamp and digest of the stored assignment.
    Assignment,
    /// A part of an assignment or a chart.
    Chunk,
    /// One release's ledger.
    Ledger,
    /// The copy of one release's deployed Helm record.
    RecordCopy,
    /// The values that the site gave the agent's own release.
    SiteValues,
    /// What `towline status` shows.
    Status,
    /// A request from someone at the site.
    Request,
    /// The list of the images in the site's store.
    ImageCatalog,
    /// What one node says about its copy of that store.
    ImageNode,
}

impl StateKind {
    fn label_value(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Assignment => "assignment",
            Self::Chunk => "chunk",
            Self::Ledger => "ledger",
            Self::RecordCopy => "record",
            Self::SiteValues => "site-values",
            Self::Status => "status",
            Self::Request => "request",
            Self::ImageCatalog => "images",
            Self::ImageNode => "image-node",
        }
    }

    fn selector(self) -> String {
        format!("{STATE_KIND_LABEL}={}", self.label_value())
    }
}

impl SecretMetadata {
    /// Whether one of the agent's Secrets still has the labels by which lists and watches find it.
    pub fn has_state_labels(&self) -> bool {
        self.label(FORMAT_LABEL) == FORMAT.to_string() && !self.label(STATE_KIND_LABEL).is_empty()
    }
}

/// Reads and writes the agent's own Secrets. Each is labelled with its kind and its format.
#[derive(Clone)]
pub struct StateStore {
    secrets: SecretStorage,
}

impl StateStore {
    /// Makes the store of the agent in `namespace`. It makes no call.
    pub fn new(server: &ApiServer, namespace: &Namespace) -> Self {
        Self {
            secrets: SecretStorage::new(server, namespace, "towline.dev/state", "state"),
        }
    }

    /// Searches the whole cluster for the namespaces that hold state of that kind.
    pub async fn namespaces_with(server: &ApiServer, kind: StateKind) -> Result<Vec<Namespace>> {
        let api = Api::<Secret>::all(server.client.clone());
        let params = ListParams::default().labels(&kind.selector());
        let action = || "cannot look for the agent".to_owned();
        let list = call_api(action, api.list_metadata(&params)).await?;
        Ok(list
            .into_iter()
            .filter_map(|item| item.metadata.namespace?.parse().ok())
            .collect())
    }

    /// Returns the metadata of all Secrets of that kind.
    pub async fn list(&self, kind: StateKind) -> Result<Vec<SecretMetadata>> {
        self.secrets.list(&kind.selector()).await
    }

    /// Returns a stream that yields at first, and whenever a Secret of that kind may have changed.
    pub fn changes(&self, kind: StateKind) -> BoxStream<'static, ()> {
        let config = watcher::Config::default().labels(&kind.selector());
        watcher(self.secrets.metadata_api(), config)
            .default_backoff()
            .filter_map(|event| std::future::ready(event.ok().map(drop)))
            .boxed()
    }

    /// Returns a Secret's metadata and content, or `None` if it does not exist.
    ///
    /// Fails as unusable if a newer agent wrote it in a newer format.
    pub async fn read_bytes(&self, name: &str) -> Result<Option<(SecretMetadata, Vec<u8>)>> {
        let Some((stored, bytes)) = self.secrets.read(name).await? else {
            return Ok(None);
        };
        let format = stored.label(FORMAT_LABEL);
        if format.parse().is_ok_and(|format: u64| format > FORMAT) {
            let cause = format!(
                "it has format {format:?}, and this agent reads format {FORMAT}; \
                 run the newer agent that wrote it"
            );
            return Err(Error::unusable_state(
                self.secrets.cannot("use", name),
                cause,
            ));
        }
        Ok(Some((stored, bytes)))
    }

    /// Returns the metadata with which a write creates or replaces the Secret, whatever it holds.
    pub async fn metadata_for_write(&self, name: &str) -> Result<SecretMetadata> {
        match self.read_bytes(name).await? {
            Some((stored, _)) => Ok(stored),
            None => Ok(SecretMetadata::named(name)),
        }
    }

    /// Reads a Secret as JSON. If it does not exist, the metadata is ready to create it.
    ///
    /// Fails as unusable if its content is damaged.
    pub async fn read<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<(SecretMetadata, Option<T>)> {
        let Some((stored, bytes)) = self.read_bytes(name).await? else {
            return Ok((SecretMetadata::named(name), None));
        };
        // The parser's message is left out, since it could quote a key.
        let value = serde_json::from_slice(&bytes).map_err(|_| {
            Error::unusable_state(
                self.secrets.cannot("use", name),
                "its content is damaged; restore it from a backup, or delete it",
            )
        })?;
        Ok((stored, Some(value)))
    }

    /// Like [`Self::read`], for state that can be rebuilt. Damaged content counts as none, and the
    /// next write replaces it.
    pub async fn read_unless_damaged<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<(SecretMetadata, Option<T>)> {
        let Some((stored, bytes)) = self.read_bytes(name).await? else {
            return Ok((SecretMetadata::named(name), None));
        };
        Ok((stored, serde_json::from_slice(&bytes).ok()))
    }

    /// Creates or replaces a Secret, and brings `stored` up to date.
    ///
    /// Fails with a conflict if the Secret has changed since `stored` was taken.
    pub async fn write_bytes(
        &self,
        kind: StateKind,
        stored: &mut SecretMetadata,
        bytes: Vec<u8>,
    ) -> Result<()> {
        stored.set_label("app.kubernetes.io/managed-by", "towline");
        stored.set_label(STATE_KIND_LABEL, kind.label_value());
        stored.set_label(FORMAT_LABEL, FORMAT);
        self.secrets.write(stored, bytes).await
    }

    /// Like [`Self::write_bytes`], with `value` as JSON.
    pub async fn write(
        &self,
        kind: StateKind,
        stored: &mut SecretMetadata,
        value: &impl Serialize,
    ) -> Result<()> {
        let bytes = serde_json::to_vec(value)
            .map_err(|error| Error::new(self.secrets.cannot("write", &stored.name), error))?;
        self.write_bytes(kind, stored, bytes).await
    }

    /// Deletes that Secret, and never a later one of the same name. It may be gone already.
    pub async fn delete(&self, stored: &SecretMetadata) -> Result<()> {
        self.secrets.delete(stored).await
    }

    /// Deletes whichever Secret has that name now, unless its format is too new.
    pub async fn delete_named(&self, name: &str) -> Result<()> {
        match self.read_bytes(name).await? {
            Some((stored, _)) => self.delete(&stored).await,
            None => Ok(()),
        }
    }
}

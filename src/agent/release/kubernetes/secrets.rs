//! Secrets as storage, for Helm's records and for towline's own state, and the encoding of a
//! Secret's data. Every write is a compare-and-swap.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{
    DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::PartialObjectMeta;
use serde_json::{Value, json};
use towline_model::Namespace;

use super::client::{ApiServer, call_api};
use crate::release::error::{Result, none_if_not_found};
use crate::release::json;

/// A Secret's metadata as it was last read or written, which a later write is conditional on.
#[derive(Debug, Clone, Default)]
pub struct SecretMetadata {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub(crate) uid: Option<String>,
    created_at: Option<jiff::Timestamp>,
    /// This is `None` if the Secret has not been created yet.
    resource_version: Option<String>,
}

impl SecretMetadata {
    /// Whether both were taken of the same content of one Secret.
    pub fn has_same_version(&self, other: &Self) -> bool {
        self.resource_version == other.resource_version
    }

    /// Describes a Secret that does not exist yet, so that a write creates it.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Whether the Secret existed when this metadata was taken.
    pub fn exists(&self) -> bool {
        self.resource_version.is_some()
    }

    /// Returns when the Secret was created, if it exists.
    pub fn created(&self) -> Option<jiff::Timestamp> {
        self.created_at
    }

    /// Returns the value of a label, or `""` if the Secret lacks it.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    /// Sets a label for the next write.
    pub fn set_label(&mut self, key: &str, value: impl ToString) {
        self.labels.insert(key.to_owned(), value.to_string());
    }
}

impl From<ObjectMeta> for SecretMetadata {
    fn from(metadata: ObjectMeta) -> Self {
        Self {
            name: metadata.name.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            uid: metadata.uid,
            created_at: metadata.creation_timestamp.map(|time| time.0),
            resource_version: metadata.resource_version,
        }
    }
}

/// The Secrets of one type in one namespace. Each holds its content under one key.
#[derive(Clone)]
pub struct SecretStorage {
    api: Api<Secret>,
    namespace: Namespace,
    secret_type: &'static str,
    data_key: &'static str,
}

impl SecretStorage {
    /// Makes the storage. It makes no call.
    pub fn new(
        server: &ApiServer,
        namespace: &Namespace,
        secret_type: &'static str,
        data_key: &'static str,
    ) -> Self {
        Self {
            api: Api::namespaced(server.client.clone(), namespace.as_str()),
            namespace: namespace.clone(),
            secret_type,
            data_key,
        }
    }

    /// Returns the first half of an error's text, such as "cannot read the Secret shop/a".
    pub fn cannot(&self, verb: &str, name: &str) -> String {
        format!("cannot {verb} the Secret {}/{name}", self.namespace)
    }

    /// Returns a client that sees only the metadata of the namespace's Secrets.
    pub fn metadata_api(&self) -> Api<PartialObjectMeta<Secret>> {
        Api::namespaced(self.api.clone().into_client(), self.namespace.as_str())
    }

    /// Returns the metadata of the Secrets that match a label selector.
    pub async fn list(&self, selector: &str) -> Result<Vec<SecretMetadata>> {
        let params = ListParams::default().labels(selector);
        let action = || format!("cannot list Secrets in {}", self.namespace);
        let list = call_api(action, self.api.list_metadata(&params)).await?;
        Ok(list.into_iter().map(|item| item.metadata.into()).collect())
    }

    /// Returns a Secret's metadata and content, or `None` if it does not exist.
    pub async fn read(&self, name: &str) -> Result<Option<(SecretMetadata, Vec<u8>)>> {
        let Some(secret) = call_api(|| self.cannot("read", name), self.api.get_opt(name)).await?
        else {
            return Ok(None);
        };
        let content = secret.data.and_then(|mut data| data.remove(self.data_key));
        let ByteString(content) = content.unwrap_or_default();
        Ok(Some((secret.metadata.into(), content)))
    }

    /// Creates or replaces a Secret, and brings `stored` up to date.
    ///
    /// Fails with a conflict if the Secret has changed since `stored` was taken.
    pub async fn write(&self, stored: &mut SecretMetadata, content: Vec<u8>) -> Result<()> {
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(stored.name.clone()),
                labels: Some(stored.labels.clone()),
                resource_version: stored.resource_version.clone(),
                ..ObjectMeta::default()
            },
            type_: Some(self.secret_type.to_owned()),
            data: Some([(self.data_key.to_owned(), ByteString(content))].into()),
            ..Secret::default()
        };
        let params = PostParams::default();
        let action = || self.cannot("write", &stored.name);
        let written = if stored.exists() {
            call_api(action, self.api.replace(&stored.name, &params, &secret)).await?
        } else {
            call_api(action, self.api.create(&params, &secret)).await?
        };
        *stored = written.metadata.into();
        Ok(())
    }

    /// Adds one label, and leaves the Secret's content and its other labels as they are.
    pub async fn add_label(&self, name: &str, key: &str, value: &str) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"labels": {key: value}}}));
        let params = PatchParams::default();
        let action = || self.cannot("label", name);
        call_api(action, self.api.patch_metadata(name, &params, &patch)).await?;
        Ok(())
    }

    /// Deletes that Secret, and never a later one of the same name. It may be gone already.
    pub async fn delete(&self, stored: &SecretMetadata) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: stored.uid.clone(),
            resource_version: None,
        });
        let action = || self.cannot("delete", &stored.name);
        none_if_not_found(call_api(action, self.api.delete(&stored.name, &params)).await)?;
        Ok(())
    }
}

/// Decodes one value of a Secret's `data`. Anything but valid base64 counts as empty.
pub fn decode_secret_value(encoded: &Value) -> Vec<u8> {
    BASE64_STANDARD
        .decode(json::text(encoded))
        .unwrap_or_default()
}

/// Moves a Secret's `stringData` into its `data`.
///
/// The API server does not store `stringData`, so it could neither prune a key that came that way
/// nor show an edit to it. A malformed Secret is left as it is, for the API server to refuse.
pub fn fold_string_data(secret: &mut Value) {
    let Some(string_data) = secret["stringData"].as_object() else {
        return;
    };
    if !matches!(secret["data"], Value::Null | Value::Object(_)) {
        return;
    }
    let mut encoded = Vec::new();
    for (key, value) in string_data {
        if !matches!(value, Value::Null | Value::String(_)) {
            return;
        }
        encoded.push((key.clone(), BASE64_STANDARD.encode(json::text(value))));
    }

    for (key, value) in encoded {
        secret["data"][key] = value.into();
    }
    json::remove_at(secret, "/stringData");
}

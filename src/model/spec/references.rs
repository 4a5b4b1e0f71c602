//! How a profile names the objects that it draws on. Names and namespaces may be templates.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DocumentId, ObjectFilter};

pub fn is_template(text: &str) -> bool {
    text.contains("{{")
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    #[default]
    ConfigMap,
    Secret,
    /// A Secret in the cluster itself, which the hub never sees.
    SiteSecret,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reference {
    pub kind: SourceKind,
    pub name: String,
    /// Empty for the cluster's.
    #[serde(skip_serializing_if = "super::is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "super::is_default")]
    pub optional: bool,
}

impl Reference {
    /// As it is written.
    pub fn id(&self) -> DocumentId {
        DocumentId::new("", &format!("{:?}", self.kind), &self.namespace, &self.name)
    }
}

sparse! {
    pub struct PolicyRef {
        /// These two are empty with a `remote_url`.
        pub kind: Option<SourceKind>,
        pub name: String,
        pub namespace: String,
        #[serde(rename = "remoteURL")]
        pub remote_url: Option<RemoteUrl>,
        pub optional: bool,
        pub tier: Option<u32>,
        pub skip_namespace_creation: bool,
        pub force: bool,
    }
}

impl PolicyRef {
    pub fn reference(&self) -> Reference {
        let name = self.name.clone();
        let namespace = self.namespace.clone();
        Reference {
            kind: self.kind.unwrap_or_default(),
            name,
            namespace,
            optional: self.optional,
        }
    }
}

sparse! {
    pub struct RemoteUrl {
        pub url: String,
        pub interval: Option<String>,
        pub secret_ref: Option<super::SecretRef>,
        #[serde(rename = "insecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        pub template: bool,
    }
}

impl RemoteUrl {
    pub const KIND: &str = "RemoteURL";

    /// A Profile can use only the logins in its own `namespace`.
    pub fn confined_to(&self, namespace: Option<&super::Namespace>) -> Self {
        let confine = |secret: super::SecretRef| super::SecretRef {
            namespace: namespace.cloned().unwrap_or(secret.namespace),
            ..secret
        };
        Self {
            secret_ref: self.secret_ref.clone().map(confine),
            ..self.clone()
        }
    }

    /// What the hub keeps of a fetch: the text, or why there has never been one.
    pub fn document(&self, fetched: Result<String, String>) -> super::Document {
        let object = match fetched {
            Ok(text) => serde_json::json!({"data": {"text": text}}),
            Err(error) => serde_json::json!({"error": error}),
        };
        super::Document {
            id: self.id(),
            object: super::Sensitive::new(object),
        }
    }

    /// Under which the hub keeps what it has fetched.
    pub fn id(&self) -> DocumentId {
        let access = serde_json::json!([self.url, self.secret_ref, self.insecure_skip_tls_verify])
            .to_string();
        DocumentId::new(
            super::TOWLINE_GROUP,
            Self::KIND,
            "",
            &super::Digest::of(access.as_bytes()).short(),
        )
    }
}

sparse! {
    pub struct ResourceName {
        pub api_version: String,
        pub kind: String,
        pub namespace: String,
        pub name: String,
    }
}

sparse! {
    pub struct TemplateResourceRef {
        pub resource: ResourceName,
        pub identifier: String,
        pub optional: bool,
        pub ignore_status_changes: bool,
        pub watch_fields: Vec<String>,
    }
}

impl TemplateResourceRef {
    /// As it is written.
    pub fn id(&self) -> DocumentId {
        let ResourceName {
            api_version,
            kind,
            namespace,
            name,
        } = &self.resource;
        DocumentId::new(super::group_of(api_version), kind, namespace, name)
    }
}

sparse! {
    /// Kustomize's: a strategic merge, or a list of JSON 6902 operations.
    pub struct Patch {
        pub patch: String,
        /// Without one, a strategic merge names its own.
        pub target: Option<ObjectFilter>,
    }
}

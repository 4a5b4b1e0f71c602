//! How a profile names the objects that it reads, and its patches. The names and namespaces here
//! may be templates, so they are plain strings until they are rendered for a cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Digest, Document, DocumentId, Namespace, ObjectFilter, SecretRef, Sensitive, TOWLINE_GROUP,
    api_group_of, is_default,
};

/// Returns whether `text` has a Go template action in it.
pub fn is_template(text: &str) -> bool {
    text.contains("{{")
}

/// The kind of object that a [`DataReference`] names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReferenceKind {
    /// A ConfigMap at the hub.
    #[default]
    ConfigMap,
    /// A Secret at the hub.
    Secret,
    /// A Secret in the cluster itself, which the hub never sees.
    SiteSecret,
}

/// Names a ConfigMap or a Secret, as the entries of `valuesFrom` and `patchesFrom` do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DataReference {
    pub kind: ReferenceKind,
    pub name: String,
    /// If it is empty, the cluster's namespace is used.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Whether the release goes ahead when the object does not exist.
    #[serde(skip_serializing_if = "is_default")]
    pub optional: bool,
}

impl DataReference {
    /// Returns the id as it is written, with no template rendered and no namespace filled in.
    pub fn id(&self) -> DocumentId {
        let kind = match self.kind {
            ReferenceKind::ConfigMap => "ConfigMap",
            ReferenceKind::Secret => "Secret",
            ReferenceKind::SiteSecret => "SiteSecret",
        };
        DocumentId::new("", kind, &self.namespace, &self.name)
    }
}

sparse_struct! {
    /// One entry of `policyRefs`: a ConfigMap, a Secret or a URL that holds plain objects.
    pub struct PolicyRef {
        /// It is `None` if `remote_url` is given.
        pub kind: Option<ReferenceKind>,
        /// It is empty if `remote_url` is given.
        pub name: String,
        /// If it is empty, the cluster's namespace is used.
        pub namespace: String,
        /// The URL to fetch the objects from, in place of a ConfigMap or a Secret.
        #[serde(rename = "remoteURL")]
        pub remote_url: Option<RemoteUrl>,
        /// Whether the profile goes ahead when the source does not exist.
        pub optional: bool,
        /// Of two entries of one profile that hold the same object, the lower tier wins.
        pub tier: Option<u32>,
        /// Does not create the namespaces that the objects are in.
        pub skip_namespace_creation: bool,
        /// Recreates an object if an immutable field changes.
        pub force: bool,
    }
}

impl PolicyRef {
    /// Returns the ConfigMap or Secret that the entry names. The result means nothing for an entry
    /// with a `remote_url`.
    pub fn reference(&self) -> DataReference {
        DataReference {
            kind: self.kind.unwrap_or_default(),
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            optional: self.optional,
        }
    }
}

sparse_struct! {
    /// An HTTP URL from which the hub fetches plain objects.
    pub struct RemoteUrl {
        /// Its query may be a credential, so messages use [`RemoteUrl::redacted_url`].
        pub url: Sensitive<String>,
        /// How often the hub fetches the URL again, as a Go duration.
        pub interval: Option<String>,
        /// The Secret with the login or the CA certificate for the server.
        pub secret_ref: Option<SecretRef>,
        /// Accepts any certificate from the server.
        #[serde(rename = "insecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        /// Whether the fetched text is a template.
        pub template: bool,
    }
}

impl RemoteUrl {
    /// The kind of the documents in which the hub keeps what it has fetched.
    pub const DOCUMENT_KIND: &str = "RemoteURL";

    /// Returns the URL for messages. A short digest takes the place of its query, so that two
    /// sources which differ only there still have different names.
    pub fn redacted_url(&self) -> String {
        const SHOWN_DIGITS: usize = 6;

        let url = self.url.expose();
        let Some((before_query, query)) = url.split_once('?') else {
            return url.clone();
        };
        let digest = Digest::of(query.as_bytes()).hex();
        format!("{before_query}?[query {}]", &digest[..SHOWN_DIGITS])
    }

    /// Returns a copy whose Secret is in `namespace`, because a Profile may use only the Secrets in
    /// its own namespace. With `None`, for a ClusterProfile, the copy is unchanged.
    pub fn confined_to(&self, namespace: Option<&Namespace>) -> Self {
        let mut confined = self.clone();
        if let Some(namespace) = namespace
            && let Some(secret) = &mut confined.secret_ref
        {
            secret.namespace = namespace.clone();
        }
        confined
    }

    /// Makes the document that the hub keeps for this URL. `fetched` is the text, or the message
    /// that says why no fetch has ever succeeded.
    pub fn document(&self, fetched: Result<String, String>) -> Document {
        let object = match fetched {
            Ok(text) => json!({"data": {"text": text}}),
            Err(error) => json!({"error": error}),
        };
        Document {
            id: self.id(),
            object: Sensitive::new(object),
        }
    }

    /// Returns the id of that document. Entries share it only if they fetch the same URL in the
    /// same way.
    pub fn id(&self) -> DocumentId {
        let access = json!([self.url, self.secret_ref, self.insecure_skip_tls_verify]);
        let name = Digest::of(access.to_string().as_bytes()).short_hex();
        DocumentId::new(TOWLINE_GROUP, Self::DOCUMENT_KIND, "", &name)
    }
}

sparse_struct! {
    /// Names an object of any kind at the hub.
    pub struct ResourceName {
        /// Only the group in it matters.
        pub api_version: String,
        pub kind: String,
        /// If it is empty, the cluster's namespace is used.
        pub namespace: String,
        pub name: String,
    }
}

sparse_struct! {
    /// One entry of `templateResourceRefs`: an object that the profile's templates may read.
    pub struct TemplateResourceRef {
        pub resource: ResourceName,
        /// The name by which templates ask for the object.
        pub identifier: String,
        /// Whether the profile goes ahead when the object does not exist.
        pub optional: bool,
        /// Hides the object's `status` from templates, so that a change to it has no effect.
        pub ignore_status_changes: bool,
        /// Dotted paths to the only fields that templates see. If it is empty, they see all fields.
        pub watch_fields: Vec<String>,
    }
}

impl TemplateResourceRef {
    /// Returns the id as it is written, with no template rendered and no namespace filled in.
    pub fn id(&self) -> DocumentId {
        let resource = &self.resource;
        DocumentId::new(
            api_group_of(&resource.api_version),
            &resource.kind,
            &resource.namespace,
            &resource.name,
        )
    }
}

sparse_struct! {
    /// A Kustomize patch. [`crate::patch`] applies it.
    pub struct Patch {
        /// The YAML of a strategic merge patch, or of a list of JSON 6902 operations.
        pub patch: String,
        /// The objects to patch. With `None`, a strategic merge patches the object that it names.
        pub target: Option<ObjectFilter>,
    }
}

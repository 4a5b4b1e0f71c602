//! The name of an object as a manifest gives it, and the checks that make it safe in a URL.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_model::text::one_line;
use towline_model::{DocumentId, Namespace, health};

use super::api_services::api_service_name;
use super::metadata;
use crate::release::error::{Error, Result};
use crate::release::json;

/// How much of a malformed kind or name an error quotes.
const MAX_QUOTED_KIND_BYTES: usize = 80;
const MAX_QUOTED_NAME_BYTES: usize = 300;

/// The kinds of Kubernetes' own that charts make and that have no namespace.
const CLUSTER_SCOPED_KINDS: [&str; 18] = [
    "APIService",
    "CSIDriver",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "DeviceClass",
    "FlowSchema",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

/// Names an object, whether or not the cluster serves its kind. Ledgers store these.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    /// This is filled in even for a cluster-scoped object, since only the API server knows whether
    /// the kind has namespaces.
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    /// Reads the name of `object`. Fails if a part is missing, or could not be part of a URL.
    pub fn of(object: &Value, default_namespace: &Namespace) -> Result<Self> {
        let namespace = json::non_empty_text(&object["metadata"]["namespace"]);
        let reference = Self {
            api_version: json::text(&object["apiVersion"]).to_owned(),
            kind: json::text(&object["kind"]).to_owned(),
            namespace: namespace.unwrap_or(default_namespace.as_str()).to_owned(),
            name: metadata::name(object).to_owned(),
        };
        if reference.is_safe_in_url() {
            return Ok(reference);
        }
        Err(Error::new(
            format!(
                "cannot use {} {:?}",
                one_line(&reference.kind, MAX_QUOTED_KIND_BYTES),
                one_line(&reference.name, MAX_QUOTED_NAME_BYTES)
            ),
            "its apiVersion, kind, namespace and name must be text, and a name cannot hold / or %",
        ))
    }

    fn is_safe_in_url(&self) -> bool {
        let is_valid = |part: &str| {
            !part.is_empty() && is_one_segment(part) && !part.contains(char::is_control)
        };
        self.api_version
            .splitn(2, '/')
            .all(|part| is_valid(part) && has_only_dns_characters(part))
            && is_valid(&self.kind)
            && is_valid(&self.namespace)
            && is_valid(&self.name)
    }

    /// Returns the id by which an assignment and a diff know the object. It leaves out the version.
    pub(crate) fn id(&self) -> String {
        DocumentId::new(self.group(), &self.kind, &self.namespace, &self.name).to_string()
    }

    /// Returns what is equal for two names of one object. They may differ in their version, and in
    /// a namespace that a cluster-scoped kind ignores.
    pub(crate) fn identity(&self) -> DocumentId {
        let is_cluster_scoped = health::is_built_in_group(self.group())
            && CLUSTER_SCOPED_KINDS.contains(&self.kind.as_str());
        let namespace = if is_cluster_scoped {
            ""
        } else {
            &self.namespace
        };
        DocumentId::new(self.group(), &self.kind, namespace, &self.name)
    }

    /// Returns the API group, which is `""` for the core group.
    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// Whether both name one object, perhaps in different versions of its API.
    pub fn is_same_object(&self, other: &Self) -> bool {
        self.name == other.name
            && self.namespace == other.namespace
            && self.has_kind(other.group(), &other.kind)
    }

    fn has_kind(&self, group: &str, kind: &str) -> bool {
        self.group() == group && self.kind == kind
    }

    /// Whether it is a CustomResourceDefinition.
    pub fn is_crd(&self) -> bool {
        self.has_kind("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Whether it is a Job.
    pub fn is_job(&self) -> bool {
        self.has_kind("batch", "Job")
    }

    /// Whether it is a Pod.
    pub fn is_pod(&self) -> bool {
        self.has_kind("", "Pod")
    }

    /// Whether it is a Secret.
    pub fn is_secret(&self) -> bool {
        self.has_kind("", "Secret")
    }

    /// Whether it is a DaemonSet.
    pub fn is_daemon_set(&self) -> bool {
        self.has_kind("apps", "DaemonSet")
    }

    /// Whether it is a PersistentVolumeClaim.
    pub fn is_claim(&self) -> bool {
        self.has_kind("", "PersistentVolumeClaim")
    }

    /// Whether it is a PersistentVolume.
    pub fn is_volume(&self) -> bool {
        self.has_kind("", "PersistentVolume")
    }

    /// Whether it is a Namespace.
    pub fn is_namespace(&self) -> bool {
        self.has_kind("", "Namespace")
    }

    /// Whether it is the APIService that serves the API version of `other`.
    pub fn is_api_service_of(&self, other: &Self) -> bool {
        self.has_kind("apiregistration.k8s.io", "APIService")
            && self.name == api_service_name(&other.api_version)
    }

    /// Whether it configures mutating or validating admission webhooks.
    pub fn is_webhook_configuration(&self) -> bool {
        self.group() == "admissionregistration.k8s.io"
            && self.kind.ends_with("WebhookConfiguration")
    }

    /// Whether deleting it would delete data that no chart can bring back.
    pub fn holds_data(&self) -> bool {
        self.is_crd() || self.is_namespace() || self.is_claim() || self.is_volume()
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Whether a template's `lookup` or a profile's check can reach only objects and lists of them.
///
/// The parts go into a URL, where a name such as `pod/proxy` would reach into a workload. The
/// namespace and the name may be empty.
pub fn is_safe_query(query: &ObjectRef) -> bool {
    let is_dns_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric()) && has_only_dns_characters(part)
    };
    query.api_version.splitn(2, '/').all(is_dns_name)
        && is_one_segment(&query.namespace)
        && is_one_segment(&query.name)
}

/// Whether `text` stays within one segment of a URL's path.
fn is_one_segment(text: &str) -> bool {
    !matches!(text, "." | "..") && !text.contains(['/', '%'])
}

fn has_only_dns_characters(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

//! Lists the objects that a profile or a Registry refers to, as it writes them.

use std::collections::BTreeSet;

use towline_model::{ChartEntry, PolicyRef, Profile, ReferenceKind, Registry};

/// Names an object in the management cluster.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectReference {
    /// It may end after its slash, for the version that the cluster prefers.
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl ObjectReference {
    /// An empty `api_version` stands for `v1`.
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let api_version = match api_version {
            "" => "v1",
            given => given,
        };
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Names an object of the core API, such as a Secret or a ConfigMap.
    pub fn core(kind: &str, namespace: &str, name: &str) -> Self {
        Self::new("v1", kind, namespace, name)
    }
}

/// Returns all that `profile` refers to in the management cluster. Names and namespaces may be
/// templates, and an empty namespace stands for that of each cluster.
pub fn references_of(profile: &Profile) -> BTreeSet<ObjectReference> {
    let mut references = content_references(profile);
    for reference in &profile.spec.template_resource_refs {
        let resource = &reference.resource;
        references.push(ObjectReference::new(
            &resource.api_version,
            &resource.kind,
            &resource.namespace,
            &resource.name,
        ));
    }
    references.extend(login_references(profile));

    // A namespaced Profile can refer only to objects in its own namespace.
    if let Some(namespace) = profile.name.namespace() {
        for reference in &mut references {
            reference.namespace = namespace.to_string();
        }
    }
    references.into_iter().collect()
}

/// Returns the Secrets with the login and the CA of `registry`.
pub fn references_of_registry(registry: &Registry) -> BTreeSet<ObjectReference> {
    let mut references = BTreeSet::new();
    for secret in registry.spec.secrets() {
        let namespace = secret.namespace.as_str();
        let name = secret.name.as_str();
        references.insert(ObjectReference::core("Secret", namespace, name));
    }
    references
}

/// Returns the ConfigMaps and Secrets that hold values, plain manifests and patches.
fn content_references(profile: &Profile) -> Vec<ObjectReference> {
    let spec = &profile.spec;
    let values = spec.helm_charts.iter().flat_map(ChartEntry::references);
    let policies = spec
        .policy_refs
        .iter()
        .filter(|policy| policy.remote_url.is_none())
        .map(PolicyRef::reference);
    values
        .chain(policies)
        .chain(spec.patches_from.clone())
        .filter(|reference| reference.kind != ReferenceKind::SiteSecret)
        .map(|reference| reference.id())
        .map(|id| ObjectReference::core(&id.kind, &id.namespace, &id.name))
        .collect()
}

/// Returns the Secrets with the logins and CAs for remote URLs and for registries.
fn login_references(profile: &Profile) -> Vec<ObjectReference> {
    let mut secrets = Vec::new();
    for secret in profile.remote_urls().filter_map(|url| url.secret_ref) {
        let namespace = secret.namespace.as_str();
        let name = secret.name.as_str();
        secrets.push(ObjectReference::core("Secret", namespace, name));
    }

    for chart in &profile.spec.helm_charts {
        let chart = serde_json::to_value(chart).unwrap_or_default();
        for field in ["credentials", "ca"] {
            let secret = &chart["registryCredentialsConfig"][field];
            if let Some(name) = secret["name"].as_str() {
                let namespace = secret["namespace"].as_str().unwrap_or_default();
                secrets.push(ObjectReference::core("Secret", namespace, name));
            }
        }
    }
    secrets
}

//! One entry of a profile's `helmCharts`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    ChartOptions, ChartRequest, DataReference, Namespace, ReferenceKind, ReleaseKey, ReleaseName,
    Repository, RepositoryAccess, SecretRef, Sensitive, Values, is_default, is_template,
};

/// An entry of `helmCharts` as the hub stores it, before any template in it is rendered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Value")]
pub enum ChartEntry {
    /// An entry that has templates at most in its `values` and `valuesFrom`.
    Plain(Box<HelmChart>),
    /// An entry with a template in another field, such as `releaseName`. It is kept as JSON, and
    /// becomes a [`HelmChart`] when it is rendered for a cluster.
    Templated(Sensitive<Value>),
}

impl ChartEntry {
    /// The fields that are rendered apart from the rest of the entry, and only once.
    pub const VALUES_FIELDS: [&str; 2] = ["values", "valuesFrom"];

    /// Returns the chart, or `None` if the entry has to be rendered for a cluster first.
    pub fn as_plain(&self) -> Option<&HelmChart> {
        match self {
            Self::Plain(chart) => Some(chart),
            Self::Templated(_) => None,
        }
    }

    /// Returns the entry's `valuesFrom`, whose names and namespaces may be templates.
    pub fn values_from(&self) -> Vec<DataReference> {
        match self {
            Self::Plain(chart) => chart.values_from.clone(),
            Self::Templated(entry) => {
                Vec::deserialize(&entry.expose()["valuesFrom"]).unwrap_or_default()
            }
        }
    }

    /// Returns the ConfigMaps and Secrets that the entry names for its values and its signature
    /// key. The Secrets for logging in to a repository are not included.
    pub fn references(&self) -> Vec<DataReference> {
        let mut references = self.values_from();

        // Going through JSON serves both variants.
        let entry = serde_json::to_value(self).unwrap_or_default();
        if let Ok(key) = DataReference::deserialize(&entry["signatureVerification"]["secretRef"]) {
            references.push(DataReference {
                kind: ReferenceKind::Secret,
                ..key
            });
        }
        references
    }
}

impl TryFrom<Value> for ChartEntry {
    type Error = serde_json::Error;

    fn try_from(entry: Value) -> Result<Self, Self::Error> {
        let fields = entry.as_object().into_iter().flatten();
        let is_templated = fields
            .filter(|(name, _)| !Self::VALUES_FIELDS.contains(&name.as_str()))
            .any(|(_, value)| contains_template(value));
        if is_templated {
            Ok(Self::Templated(Sensitive::new(entry)))
        } else {
            serde_json::from_value(entry).map(Self::Plain)
        }
    }
}

fn contains_template(value: &Value) -> bool {
    match value {
        Value::String(text) => is_template(text),
        Value::Object(fields) => fields.values().any(contains_template),
        _ => false,
    }
}

/// An entry's `helmChartAction`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ChartAction {
    /// Installs the release, and keeps it up to date.
    #[default]
    Install,
    /// Removes the release, if towline manages it or has left it running.
    Uninstall,
}

/// An entry's `signatureVerification`, which says how the hub checks the chart's cosign signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "provider", rename_all_fields = "camelCase")]
pub enum SignatureVerification {
    /// The chart must be signed by the key under `cosign.pub` in this Secret.
    PublicKey { secret_ref: SecretRef },
}

/// A chart to install as one release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HelmChart {
    #[serde(rename = "repositoryURL")]
    pub repository_url: Repository,
    /// An alias for the repository, as in `helm repo add`. It may be empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repository_name: String,
    /// The chart's name, which may start with `repository_name` and a slash.
    pub chart_name: String,
    /// An exact version, or a range.
    pub chart_version: String,
    pub release_name: ReleaseName,
    pub release_namespace: Namespace,
    #[serde(default, skip_serializing_if = "is_default")]
    pub helm_chart_action: ChartAction,
    /// The values, or a template for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Values,
    /// ConfigMaps and Secrets with more values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values_from: Vec<DataReference>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: ChartOptions,
    /// How the hub logs in to the repository. It applies to HTTP repositories too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registry_credentials_config: RepositoryAccess,
    /// With `None`, the chart need not be signed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signature_verification: Option<SignatureVerification>,
}

impl HelmChart {
    /// Returns the key of the release that this entry is for.
    pub fn release_key(&self) -> ReleaseKey {
        ReleaseKey {
            namespace: self.release_namespace.clone(),
            name: self.release_name.clone(),
        }
    }

    /// Returns what the hub has to fetch for this entry. The request has no signer, because the
    /// caller has to read that key from a Secret.
    ///
    /// `namespace` is that of a Profile, which may use only the Secrets in its own namespace. It is
    /// `None` for a ClusterProfile.
    pub fn request(&self, namespace: Option<&Namespace>) -> ChartRequest {
        let (repository, name) = self.repository_and_name();

        let mut access = self.registry_credentials_config.clone();
        access.sends_credentials_to_any_host = self.options.pass_credentials_all;
        if let Some(namespace) = namespace {
            for secret in access.credentials.iter_mut().chain(&mut access.ca) {
                secret.namespace = namespace.clone();
            }
        }

        ChartRequest {
            repository,
            name: name.to_owned(),
            version: self.chart_version.clone(),
            fetches_dependencies: self.options.dependency_update,
            access,
            signer: None,
        }
    }

    /// Drops the repository's alias from the chart's name. In a registry, any folders in the name
    /// move to the repository, so that `chart push --repository` has one spelling for each chart.
    fn repository_and_name(&self) -> (Repository, &str) {
        let alias = format!("{}/", self.repository_name);
        let path = self
            .chart_name
            .strip_prefix(&alias)
            .unwrap_or(&self.chart_name);
        match path.rsplit_once('/') {
            Some((folders, name)) if self.repository_url.is_oci() => {
                (self.repository_url.join(folders), name)
            }
            _ => (self.repository_url.clone(), path),
        }
    }
}

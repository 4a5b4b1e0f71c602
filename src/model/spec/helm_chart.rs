//! One entry of a profile's `helmCharts`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ChartOptions, ChartRequest, Namespace, Reference, ReleaseKey, ReleaseName, Repository,
    RepositoryAccess, SecretRef, Sensitive, Values, is_default, is_template,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Value")]
pub enum ChartEntry {
    /// Its `values` and `valuesFrom` may still hold templates.
    Plain(Box<HelmChart>),
    /// It becomes a [`HelmChart`] for each cluster.
    Templated(Sensitive<Value>),
}

impl ChartEntry {
    /// They are rendered apart from the rest, and only once.
    pub const VALUES_FIELDS: [&str; 2] = ["values", "valuesFrom"];

    pub fn plain(&self) -> Option<&HelmChart> {
        if let Self::Plain(chart) = self {
            Some(chart)
        } else {
            None
        }
    }

    pub fn values_from(&self) -> Vec<Reference> {
        match self {
            Self::Plain(chart) => chart.values_from.clone(),
            Self::Templated(entry) => {
                Vec::deserialize(&entry.expose()["valuesFrom"]).unwrap_or_default()
            }
        }
    }

    /// The ConfigMaps and Secrets at the hub that it names, other than a repository's login.
    pub fn references(&self) -> Vec<Reference> {
        let entry = serde_json::to_value(self).unwrap_or_default();
        let key = Reference::deserialize(&entry["signatureVerification"]["secretRef"]).ok();
        let mut all = self.values_from();
        all.extend(key.map(|key| Reference {
            kind: super::SourceKind::Secret,
            ..key
        }));
        all
    }
}

fn has_template(value: &Value) -> bool {
    match value {
        Value::String(text) => is_template(text),
        Value::Object(fields) => fields.values().any(has_template),
        _ => false,
    }
}

impl TryFrom<Value> for ChartEntry {
    type Error = serde_json::Error;

    fn try_from(entry: Value) -> Result<Self, Self::Error> {
        let mut fields = entry.as_object().into_iter().flatten();
        if fields.any(|(name, field)| {
            !Self::VALUES_FIELDS.contains(&name.as_str()) && has_template(field)
        }) {
            return Ok(Self::Templated(Sensitive::new(entry)));
        }
        serde_json::from_value(entry).map(Self::Plain)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ChartAction {
    #[default]
    Install,
    Uninstall,
}

/// By cosign, with the key under `cosign.pub` in a Secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "provider", rename_all_fields = "camelCase")]
pub enum Verification {
    PublicKey { secret_ref: SecretRef },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HelmChart {
    #[serde(rename = "repositoryURL")]
    pub repository_url: Repository,
    #[serde(default, skip_serializing_if = "is_default")]
    pub repository_name: String,
    pub chart_name: String,
    pub chart_version: String,
    pub release_name: ReleaseName,
    pub release_namespace: Namespace,
    #[serde(default, skip_serializing_if = "is_default")]
    pub helm_chart_action: ChartAction,
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Values,
    #[serde(default, skip_serializing_if = "is_default")]
    pub values_from: Vec<Reference>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: ChartOptions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub registry_credentials_config: RepositoryAccess,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signature_verification: Option<Verification>,
}

impl HelmChart {
    pub fn key(&self) -> ReleaseKey {
        ReleaseKey {
            namespace: self.release_namespace.clone(),
            name: self.release_name.clone(),
        }
    }

    /// Without its signer, whose key is in a Secret. A Profile can use only the logins in its own `namespace`.
    pub fn request(&self, namespace: Option<&Namespace>) -> ChartRequest {
        let alias = format!("{}/", self.repository_name);
        let path = self
            .chart_name
            .strip_prefix(&alias)
            .unwrap_or(&self.chart_name);
        // In a registry the folders of a chart's name belong to the repository, so that
        // `chart push --repository` has one spelling for each chart.
        let (repository, name) = match path.rsplit_once('/') {
            Some((folders, name)) if self.repository_url.is_oci() => {
                (self.repository_url.join(folders), name)
            }
            _ => (self.repository_url.clone(), path),
        };
        let mut access = RepositoryAccess {
            to_any_host: self.options.pass_credentials_all,
            ..self.registry_credentials_config.clone()
        };
        for secret in [&mut access.credentials, &mut access.ca]
            .into_iter()
            .flatten()
        {
            secret.namespace = namespace.unwrap_or(&secret.namespace).clone();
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
}

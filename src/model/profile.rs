//! The part of a ClusterProfile that towline carries out. It serialises under Sveltos's field names,
//! which is both what the hub stores and what `get -o json` prints.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::text::{one_line, parse_duration};
use super::{
    Invalid, Labels, Namespace, ProfileName, ReleaseKey, ReleaseName, ReleaseOptions, SecretRef, Selector, Values,
};

pub const PROFILE_API_VERSION: &str = "config.projectsveltos.io/v1beta1";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: ProfileName,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub spec: ProfileSpec,
}

impl Profile {
    /// As in Sveltos, an empty selector selects nothing.
    pub fn selects(&self, labels: &Labels) -> bool {
        !self.spec.cluster_selector.is_empty() && self.spec.cluster_selector.matches(labels)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProfileSpec {
    pub cluster_selector: Selector,
    #[serde(skip_serializing_if = "is_default")]
    pub continue_on_conflict: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub continue_on_error: bool,
    pub helm_charts: Vec<HelmChart>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
    pub values: Values,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: ChartOptions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub registry_credentials_config: RepositoryAccess,
}

impl HelmChart {
    pub fn key(&self) -> ReleaseKey {
        ReleaseKey { namespace: self.release_namespace.clone(), name: self.release_name.clone() }
    }

    pub fn request(&self) -> ChartRequest {
        let alias = format!("{}/", self.repository_name);
        let path = self.chart_name.strip_prefix(&alias).unwrap_or(&self.chart_name);
        // In a registry the folders of a chart's name belong to the repository, so that
        // `chart push --repository` has one spelling for each chart.
        let (repository, name) = match path.rsplit_once('/') {
            Some((folders, name)) if self.repository_url.is_oci() => {
                (Repository(format!("{}/{folders}", self.repository_url)), name)
            }
            _ => (self.repository_url.clone(), path),
        };
        ChartRequest {
            repository,
            name: name.to_owned(),
            version: self.chart_version.clone(),
            access: self.registry_credentials_config.clone(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChartOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    #[serde(rename = "skipCRDs", skip_serializing_if = "is_default")]
    pub skip_crds: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_schema_validation: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub disable_hooks: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub install_options: InstallOptions,
    #[serde(skip_serializing_if = "is_default")]
    pub upgrade_options: UpgradeOptions,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InstallOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub create_namespace: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UpgradeOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub max_history: Option<u32>,
}

impl ChartOptions {
    pub fn with_defaults(&self) -> ReleaseOptions {
        let defaults = ReleaseOptions::default();
        let timeout = self.timeout.as_deref().and_then(|text| parse_duration(text).ok());
        ReleaseOptions {
            timeout_seconds: timeout.map_or(defaults.timeout_seconds, |timeout| timeout.as_secs()),
            skip_crds: self.skip_crds,
            skip_schema_validation: self.skip_schema_validation,
            disable_hooks: self.disable_hooks,
            create_namespace: self.install_options.create_namespace.unwrap_or(defaults.create_namespace),
            max_history: self.upgrade_options.max_history.unwrap_or(defaults.max_history),
        }
    }
}

/// How the hub authenticates to a repository, and how it trusts it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct RepositoryAccess {
    #[serde(skip_serializing_if = "is_default")]
    pub credentials: Option<SecretRef>,
    /// Which key of the credentials Secret holds the Docker configuration.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub ca: Option<SecretRef>,
    #[serde(rename = "insecureSkipTLSVerify", skip_serializing_if = "is_default")]
    pub insecure_skip_tls_verify: bool,
    #[serde(rename = "plainHTTP", skip_serializing_if = "is_default")]
    pub plain_http: bool,
}

/// A chart as a profile asks for it, before its version is resolved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChartRequest {
    pub repository: Repository,
    pub name: String,
    pub version: String,
    pub access: RepositoryAccess,
}

/// The URL of a chart repository or registry, in one spelling. It holds no credentials, so it can be shown.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Repository(String);

impl Repository {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_oci(&self) -> bool {
        self.0.starts_with("oci://")
    }
}

impl FromStr for Repository {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The text is never echoed: a URL that fails here may well hold a password.
        let refuse = |why: &str| Err(Invalid(why.to_owned()));
        let Ok(url) = url::Url::parse(text.trim()) else {
            return refuse("not a URL such as https://charts.example.com or oci://registry.example.com/charts");
        };
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return refuse(
                "a repository URL cannot hold credentials, a query or a fragment; \
                 put credentials in a Secret and name it in registryCredentialsConfig",
            );
        }
        match url.scheme() {
            "http" | "https" | "oci" if url.has_host() && text.len() <= 2048 => {
                Ok(Self(url.as_str().trim_end_matches('/').to_owned()))
            }
            "http" | "https" | "oci" => refuse("a repository URL needs a host, and at most 2048 bytes"),
            "gitrepository" | "ocirepository" | "bucket" => {
                refuse("Flux sources are not supported yet; use an http, https or oci URL, or `towline chart push`")
            }
            other => refuse(&format!("the scheme {:?} is not supported; use http, https or oci", one_line(other, 32))),
        }
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

//! The built-in object `.Capabilities`, which is what a chart may know of the cluster and of Helm.

use serde::{Deserialize, Serialize};

use crate::chart::error::{Error, RenderError};
use crate::template::{
    CollectionType, ElementType, Field, Function, List, Object, PlainStruct, Text, Value, function,
};
use crate::version::{self, VersionRange};

/// The version of Kubernetes that Helm 4.2.0 assumes without a cluster. It is that of its client.
const OFFLINE_VERSION: &str = "v1.36.0";
/// The API groups that this client knows, each with its versions, in the order that Helm has them.
const OFFLINE_GROUPS: [(&str, &str); 23] = [
    ("", "v1"),
    ("admissionregistration.k8s.io", "v1 v1alpha1 v1beta1"),
    ("internal.apiserver.k8s.io", "v1alpha1"),
    ("apps", "v1 v1beta1 v1beta2"),
    ("authentication.k8s.io", "v1 v1alpha1 v1beta1"),
    ("authorization.k8s.io", "v1 v1beta1"),
    ("autoscaling", "v1 v2"),
    ("batch", "v1 v1beta1"),
    ("certificates.k8s.io", "v1 v1beta1 v1alpha1"),
    ("coordination.k8s.io", "v1alpha2 v1beta1 v1"),
    ("discovery.k8s.io", "v1 v1beta1"),
    ("events.k8s.io", "v1 v1beta1"),
    ("extensions", "v1beta1"),
    ("flowcontrol.apiserver.k8s.io", "v1 v1beta1 v1beta2 v1beta3"),
    ("networking.k8s.io", "v1 v1beta1"),
    ("node.k8s.io", "v1 v1alpha1 v1beta1"),
    ("policy", "v1 v1beta1"),
    ("rbac.authorization.k8s.io", "v1 v1beta1 v1alpha1"),
    ("resource.k8s.io", "v1 v1beta2 v1beta1 v1alpha3"),
    ("scheduling.k8s.io", "v1alpha2 v1beta1 v1"),
    ("storage.k8s.io", "v1beta1 v1 v1alpha1"),
    ("storagemigration.k8s.io", "v1beta1"),
    ("apiextensions.k8s.io", "v1beta1 v1"),
];

/// The Go type of `.Capabilities.APIVersions`.
static VERSION_SET_TYPE: CollectionType = CollectionType {
    name: "common.VersionSet",
    element: ElementType::Text,
    methods: &[function!("Has", |set: &List, name: &Text| {
        set.iter().any(|member| member.as_text() == Some(name))
    })],
};

/// The facts about a cluster from which `.Capabilities` is built.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClusterCapabilities {
    /// The API server's full version, such as `v1.34.3+k3s1`.
    pub version: String,
    /// The major version, such as `1`.
    pub major: String,
    /// The minor version as the API server reports it, such as `34`.
    pub minor: String,
    /// The version without a vendor's suffix. Helm knows this only from `--kube-version`, so for a
    /// real cluster it is empty.
    pub plain_version: String,
    /// What the cluster serves, each both as `group/version` and as `group/version/Kind`.
    pub api_versions: Vec<String>,
}

impl ClusterCapabilities {
    /// Returns the cluster that `helm template` assumes. The arguments are those of its flags
    /// `--kube-version` and `--api-versions`.
    pub fn offline(version: Option<&str>, more_api_versions: Vec<String>) -> Result<Self, Error> {
        let version = version.unwrap_or(OFFLINE_VERSION);
        let unprefixed = version.strip_prefix('v').unwrap_or(version);
        let numbers = leading_numbers(unprefixed);
        let [major, minor, ..] = &numbers[..] else {
            return Err(RenderError::InvalidKubeVersion(version.to_owned()).into());
        };

        let mut api_versions = offline_api_versions();
        api_versions.extend(more_api_versions);
        Ok(Self {
            version: format!("v{unprefixed}"),
            major: major.clone(),
            minor: minor.clone(),
            plain_version: format!("v{}", numbers.join(".")),
            api_versions,
        })
    }

    /// Checks the cluster against `range`, the `kubeVersion` of `Chart.yaml`, which may be empty.
    pub(super) fn check_version(&self, range: &str) -> Result<(), RenderError> {
        if range.is_empty() {
            return Ok(());
        }

        let compared = if self.plain_version.is_empty() {
            &self.version
        } else {
            &self.plain_version
        };
        if let Ok(constraint) = range.parse::<VersionRange>()
            && let Ok(version) = version::parse(compared)
            && constraint.allows(&version)
        {
            return Ok(());
        }
        Err(RenderError::IncompatibleKubeVersion {
            range: range.to_owned(),
            actual: self.version.clone(),
        })
    }

    /// Returns `.Capabilities`.
    pub(super) fn capabilities(&self) -> Value {
        let kube_version = KubeVersion([
            Field::new("Version", self.version.as_str()),
            Field::new("normalizedVersion", self.plain_version.as_str()),
            Field::new("Major", self.major.as_str()),
            Field::new("Minor", self.minor.as_str()),
        ]);
        let api_versions = self.api_versions.iter().map(|name| name.as_str().into());
        Value::object(Capabilities([
            Field::new("KubeVersion", Value::object(kube_version)),
            Field::new(
                "APIVersions",
                List::new(&VERSION_SET_TYPE, api_versions.collect()),
            ),
            Field::new("HelmVersion", helm_version()),
        ]))
    }
}

/// Returns the dotted numbers at the start of a version, without their leading zeros.
fn leading_numbers(version: &str) -> Vec<String> {
    let end = version
        .find(|character: char| !character.is_ascii_digit() && character != '.')
        .unwrap_or(version.len());
    version[..end]
        .split('.')
        .map_while(|number| number.parse::<u64>().ok())
        .map(|number| number.to_string())
        .collect()
}

fn offline_api_versions() -> Vec<String> {
    let mut api_versions = Vec::new();
    for (group, versions) in OFFLINE_GROUPS {
        for version in versions.split(' ') {
            api_versions.push(match group {
                "" => version.to_owned(),
                _ => format!("{group}/{version}"),
            });
        }
    }
    api_versions
}

/// Returns `.Capabilities.HelmVersion`, which describes the Helm whose output towline reproduces.
fn helm_version() -> Value {
    let fields = [
        Field::with_omitempty("Version", "version", "v4.2.0"),
        Field::with_omitempty("GitCommit", "git_commit", ""),
        Field::with_omitempty("GitTreeState", "git_tree_state", "clean"),
        Field::with_omitempty("GoVersion", "go_version", "go1.26"),
        Field::with_omitempty("KubeClientVersion", "kube_client_version", "v1.36"),
    ];
    Value::object(PlainStruct {
        type_name: "version.BuildInfo",
        fields: fields.into(),
    })
}

/// Helm's `Capabilities` struct, with its fields in Go's order.
struct Capabilities([Field; 3]);

impl Object for Capabilities {
    fn type_name(&self) -> &'static str {
        "*common.Capabilities"
    }

    fn fields(&self) -> &[Field] {
        &self.0
    }

    fn deep_copy_result(&self) -> Option<Value> {
        let mut fields = self.0.clone();
        let [kube_version, ..] = &mut fields;
        kube_version.value = kube_version.value.deep_copy().ok()?;
        Some(Value::object(Self(fields)))
    }
}

/// Helm's `KubeVersion` struct, with its fields in Go's order.
struct KubeVersion([Field; 4]);

impl KubeVersion {
    /// The method `GitVersion`, which returns the full version.
    fn git_version(receiver: &Value) -> Value {
        match receiver.as_object::<Self>() {
            Some(Self([version, ..])) => version.value.clone(),
            None => Value::default(),
        }
    }

    /// The method `String`.
    fn string(receiver: &Value) -> Text {
        receiver
            .as_object::<Self>()
            .and_then(Self::action_text)
            .unwrap_or_default()
    }
}

impl Object for KubeVersion {
    fn type_name(&self) -> &'static str {
        "common.KubeVersion"
    }

    fn fields(&self) -> &[Field] {
        &self.0
    }

    fn methods(&self) -> &'static [Function] {
        const {
            &[
                function!("GitVersion", |version: &Value| Self::git_version(version)),
                function!("String", |version: &Value| Self::string(version)),
            ]
        }
    }

    /// It prints as the normalised version if it has one, and otherwise as the full version.
    fn action_text(&self) -> Option<Text> {
        let [version, normalised, ..] = &self.0;
        match normalised.value.as_text() {
            Some(text) if !text.is_empty() => Some(text.clone()),
            _ => version.value.as_text().cloned(),
        }
    }

    /// A copy in Go loses the normalised version, because that field is not exported.
    fn deep_copy_result(&self) -> Option<Value> {
        let mut fields = self.0.clone();
        let [_, normalised, ..] = &mut fields;
        normalised.value = "".into();
        Some(Value::object(Self(fields)))
    }
}

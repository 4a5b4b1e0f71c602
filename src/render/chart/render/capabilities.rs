//! `.Capabilities`: what a chart may know of the cluster, and of Helm.

use serde::{Deserialize, Serialize};

use crate::chart::Error;
use crate::template::{
    Element, Field, Function, List, Object, Struct, Text, Type, Value, function,
};
use crate::version::{self, Constraint};

/// What Helm 4.2.0 assumes without a cluster: its client's version, and the groups that its client knows.
const OFFLINE_VERSION: &str = "v1.36.0";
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

static VERSION_SET: Type = Type {
    name: "common.VersionSet",
    element: Element::Text,
    methods: &[function!("Has", |set: &List, name: &Text| set
        .iter()
        .any(|member| member.as_text() == Some(name)))],
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub version: String,
    pub major: String,
    pub minor: String,
    /// Without a vendor's suffix. Helm knows it only from `--kube-version`, so for a real cluster it is empty.
    pub plain_version: String,
    /// `group/version` and `group/version/Kind`.
    pub api_versions: Vec<String>,
}

impl Cluster {
    /// As `helm template` imagines one.
    pub fn offline(version: Option<&str>, more_api_versions: Vec<String>) -> Result<Self, Error> {
        let version = version.unwrap_or(OFFLINE_VERSION);
        let unprefixed = version.strip_prefix('v').unwrap_or(version);
        let digits = unprefixed
            .split(|rune: char| !rune.is_ascii_digit() && rune != '.')
            .next()
            .unwrap_or_default();
        let numbers: Vec<_> = digits
            .split('.')
            .map_while(|number| number.parse::<u64>().ok())
            .map(|number| number.to_string())
            .collect();
        let [major, minor, ..] = &numbers[..] else {
            return Err(Error(format!(
                "{version:?} is not a Kubernetes version such as 1.34.3"
            )));
        };
        let known = OFFLINE_GROUPS.iter().flat_map(|(group, versions)| {
            versions.split(' ').map(move |version| {
                format!("{group}/{version}")
                    .trim_start_matches('/')
                    .to_owned()
            })
        });
        Ok(Self {
            version: format!("v{unprefixed}"),
            major: major.clone(),
            minor: minor.clone(),
            plain_version: format!("v{}", numbers.join(".")),
            api_versions: known.chain(more_api_versions).collect(),
        })
    }

    fn shown_version(&self) -> &str {
        if self.plain_version.is_empty() {
            &self.version
        } else {
            &self.plain_version
        }
    }

    /// Against `kubeVersion` in `Chart.yaml`.
    pub(super) fn check_version(&self, range: &str) -> Result<(), Error> {
        let allows = |range: Constraint| {
            version::parse(self.shown_version()).is_ok_and(|version| range.allows(&version))
        };
        if range.is_empty() || range.parse().is_ok_and(allows) {
            return Ok(());
        }
        Err(Error(format!(
            "chart requires kubeVersion: {range} which is incompatible with Kubernetes {}",
            self.version
        )))
    }

    pub(super) fn capabilities(&self) -> Value {
        let helm = [
            ("Version", "version", "v4.2.0"),
            ("GitCommit", "git_commit", ""),
            ("GitTreeState", "git_tree_state", "clean"),
            ("GoVersion", "go_version", "go1.26"),
            ("KubeClientVersion", "kube_client_version", "v1.36"),
        ];
        let helm = helm.map(|(name, json_name, text)| Field::optional(name, json_name, text));
        let served = self.api_versions.iter().map(|name| name.as_str().into());
        let version = [
            ("Version", &self.version),
            ("normalizedVersion", &self.plain_version),
            ("Major", &self.major),
            ("Minor", &self.minor),
        ];
        Value::object(Capabilities([
            Field::new(
                "KubeVersion",
                Value::object(KubeVersion(
                    version.map(|(name, text)| Field::new(name, text.as_str())),
                )),
            ),
            Field::new("APIVersions", List::new(&VERSION_SET, served.collect())),
            Field::new(
                "HelmVersion",
                Value::object(Struct {
                    type_name: "version.BuildInfo",
                    fields: helm.into(),
                }),
            ),
        ]))
    }
}

struct Capabilities([Field; 3]);

impl Object for Capabilities {
    fn type_name(&self) -> &'static str {
        "*common.Capabilities"
    }

    fn fields(&self) -> &[Field] {
        &self.0
    }

    fn copied(&self) -> Option<Value> {
        let mut fields = self.0.clone();
        fields[0].value = fields[0].value.deep_copy().ok()?;
        Some(Value::object(Self(fields)))
    }
}

struct KubeVersion([Field; 4]);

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
                function!("GitVersion", |version: &Value| version
                    .as_object::<Self>()
                    .map(|version| version.0[0].value.clone())
                    .unwrap_or_default()),
                function!("String", |version: &Value| version
                    .as_object::<Self>()
                    .and_then(Self::printed)
                    .unwrap_or_default()),
            ]
        }
    }

    fn printed(&self) -> Option<Text> {
        self.0[1]
            .value
            .as_text()
            .filter(|plain| !plain.is_empty())
            .or(self.0[0].value.as_text())
            .cloned()
    }

    fn copied(&self) -> Option<Value> {
        let mut fields = self.0.clone();
        fields[1].value = "".into();
        Some(Value::object(Self(fields)))
    }
}

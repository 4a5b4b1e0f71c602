//! The objects of a chart, and their names.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_model::text::one_line;
use towline_model::{DocumentId, Namespace, ReleaseKey};
use towline_render::chart;

use super::ledger::Entry;
use super::{Error, Result};

pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
pub const KEPT_WITH_DATA: &str = "towline.dev/kept-with-data";

/// One object as the chart has it. It is kept as text, which is a small part of the size of its tree.
#[derive(Clone)]
pub struct Object {
    pub entry: Entry,
    /// It gets the release's marks, which hooks and the files of `crds/` do not.
    pub is_owned: bool,
    /// It was accepted once, perhaps by Helm 3, which drops unknown fields.
    pub is_lenient: bool,
    /// What a CRD adds to `.Capabilities.APIVersions`, as `group/version/Kind`.
    pub defines: Vec<String>,
    pub(super) json: Arc<str>,
}

impl Object {
    pub fn new(value: &Value, default_namespace: &Namespace) -> Result<Self> {
        let object = ObjectRef::of(value, default_namespace)?;
        let number = |key| annotation(value, key)?.trim().parse().ok();
        Ok(Self {
            is_owned: true,
            is_lenient: false,
            defines: if object.is_crd() {
                apis_defined(value)
            } else {
                Vec::new()
            },
            entry: Entry {
                keep: is_marked_keep(value),
                expires: object.is_job() && !value["spec"]["ttlSecondsAfterFinished"].is_null(),
                last_verdict: None,
                aggregates: object.kind == "ClusterRole" && !value["aggregationRule"].is_null(),
                wave: number("argocd.argoproj.io/sync-wave")
                    .or_else(|| number("helm.sh/hook-weight"))
                    .unwrap_or(0),
                object,
            },
            json: value.to_string().into(),
        })
    }

    /// Those in the documents of a manifest whose text is `wanted`. Of two with one name, the last.
    pub fn all(
        manifest: &str,
        namespace: &Namespace,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Self>> {
        let mut objects = Vec::new();
        let visit = |value| Self::new(&value, namespace).map(|object| objects.push(object));
        super::record::compute(manifest.len(), || {
            chart::each_object(manifest, wanted, visit)
        })?;
        let mut seen = BTreeSet::new();
        objects.reverse();
        objects.retain(|object| seen.insert(object.name().clone()));
        objects.reverse();
        Ok(objects)
    }

    pub fn unowned(self) -> Self {
        Self {
            is_owned: false,
            ..self
        }
    }

    pub fn name(&self) -> &ObjectRef {
        &self.entry.object
    }

    pub fn value(&self) -> Value {
        // What was read from YAML is within the depth that this reads.
        let mut reader = serde_json::Deserializer::from_str(&self.json);
        reader.disable_recursion_limit();
        Value::deserialize(&mut reader).unwrap_or_default()
    }
}

pub fn apis_defined(crd: &Value) -> Vec<String> {
    let spec = &crd["spec"];
    let served = spec["versions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|version| version["served"] == true);
    let api = |version: &Value| {
        Some(
            [
                spec["group"].as_str()?,
                version["name"].as_str()?,
                spec["names"]["kind"].as_str()?,
            ]
            .join("/"),
        )
    };
    served.filter_map(api).collect()
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    /// Always filled in, since only the API server knows whether the kind has namespaces.
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    /// The name by which an assignment knows an object of plain manifests.
    pub(super) fn id(&self) -> String {
        DocumentId::new(self.group(), &self.kind, &self.namespace, &self.name).to_string()
    }

    pub fn of(object: &Value, default_namespace: &Namespace) -> Result<Self> {
        let text = |value: &Value| {
            value
                .as_str()
                .filter(|text| !text.is_empty())
                .map(str::to_owned)
        };
        let metadata = &object["metadata"];
        let found = Self {
            api_version: text(&object["apiVersion"]).unwrap_or_default(),
            kind: text(&object["kind"]).unwrap_or_default(),
            namespace: text(&metadata["namespace"])
                .unwrap_or_else(|| default_namespace.to_string()),
            name: text(&metadata["name"]).unwrap_or_default(),
        };
        // These become parts of a URL.
        let is_segment = |text: &str| {
            !matches!(text, "" | "." | "..")
                && !text.contains(['/', '%'])
                && !text.contains(char::is_control)
        };
        let is_word = |text: &str| {
            text.bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-./".contains(&b))
        };
        let parts = found.api_version.splitn(2, '/').chain([
            found.kind.as_str(),
            &found.namespace,
            &found.name,
        ]);
        if !parts.into_iter().all(is_segment) || !is_word(&found.api_version) {
            let action = format!(
                "cannot use {} {:?}",
                one_line(&found.kind, 80),
                one_line(&found.name, 300)
            );
            return Err(Error::new(
                action,
                "its apiVersion, kind, namespace and name must be text, and a name cannot hold / or %",
            ));
        }
        Ok(found)
    }

    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group() == group && self.kind == kind
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_job(&self) -> bool {
        self.is("batch", "Job")
    }

    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    pub fn is_daemon_set(&self) -> bool {
        self.is("apps", "DaemonSet")
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_webhook(&self) -> bool {
        self.group() == "admissionregistration.k8s.io"
            && self.kind.ends_with("WebhookConfiguration")
    }

    /// Deleting one of these deletes data that no chart can bring back.
    pub fn holds_data(&self) -> bool {
        self.is_crd()
            || self.is_namespace()
            || self.is("", "PersistentVolumeClaim")
            || self.is("", "PersistentVolume")
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Whether a document of a manifest may be a Secret. It spares parsing the others, which can be large.
pub fn is_secret_document(text: &str) -> bool {
    let mut values = text
        .split("kind")
        .skip(1)
        .map(|rest| rest.trim_start_matches(['"', '\'', ':', ' ']));
    values.any(|value| {
        value
            .strip_prefix("Secret")
            .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    })
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn is_marked_keep(object: &Value) -> bool {
    annotation(object, "helm.sh/resource-policy")
        .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

/// Whether it is a Secret that was left in place together with the claims that it may open.
pub fn is_kept_with_data(live: &Value) -> bool {
    !live["metadata"]["labels"][KEPT_WITH_DATA].is_null()
}

pub fn is_hook(object: &Value) -> bool {
    annotation(object, "helm.sh/hook").is_some()
}

pub fn is_being_deleted(live: &Value) -> bool {
    !live["metadata"]["deletionTimestamp"].is_null()
}

/// The release that an object's annotations name.
pub fn owner(live: &Value) -> Option<ReleaseKey> {
    ReleaseKey::parse(
        annotation(live, RELEASE_NAMESPACE)?,
        annotation(live, RELEASE_NAME)?,
    )
    .ok()
}

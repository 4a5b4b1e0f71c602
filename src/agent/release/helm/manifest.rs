//! The objects of a rendered manifest, and what is remembered about each once it is applied.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_model::Namespace;
use towline_model::health::HealthVerdict;
use towline_render::chart;

use super::marks::has_keep_policy;
use crate::release::concurrency::run_blocking;
use crate::release::error::Result;
use crate::release::json;
use crate::release::kubernetes::ObjectRef;
use crate::release::kubernetes::metadata::annotation;

/// What a ledger stores about one object: enough to watch it and to delete it without its manifest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InventoryEntry {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Whether the chart annotates it with `helm.sh/resource-policy: keep`.
    #[serde(rename = "keep", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_keep_policy: bool,
    /// Whether it is a Job with a TTL, which the cluster deletes by itself once it has ended.
    #[serde(
        rename = "expires",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_expiring_job: bool,
    /// How an expiring Job has ended, or `Progressing` until its end is seen. This is `None` if the
    /// agent did not start the Job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_verdict: Option<HealthVerdict>,
    /// Whether it is a ClusterRole whose rules a controller gathers from other roles.
    #[serde(
        rename = "aggregates",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_aggregated_role: bool,
    /// Its Argo CD sync wave. Lower waves are applied first.
    #[serde(default)]
    pub wave: i64,
}

impl InventoryEntry {
    fn new(object: ObjectRef, json: &Value) -> Self {
        // Argo CD falls back to `helm.sh/hook-weight`, which Helm ignores on what is no hook.
        let wave = annotation(json, "argocd.argoproj.io/sync-wave")
            .and_then(|wave| wave.trim().parse().ok());
        Self {
            has_keep_policy: has_keep_policy(json),
            is_expiring_job: object.is_job() && !json["spec"]["ttlSecondsAfterFinished"].is_null(),
            last_verdict: None,
            is_aggregated_role: object.kind == "ClusterRole" && !json["aggregationRule"].is_null(),
            wave: wave.unwrap_or(0),
            object,
        }
    }
}

/// One object as a chart has rendered it.
#[derive(Clone)]
pub struct ChartObject {
    pub entry: InventoryEntry,
    /// Whether it gets the release's label and annotations. Hooks and the files of `crds/` do not.
    pub is_owned: bool,
    /// What a CRD adds to `.Capabilities.APIVersions`, each as `group/version/Kind`.
    pub defined_apis: Vec<String>,
    /// The object is kept as text, which takes a small part of the memory that its tree would.
    json_text: Arc<str>,
}

impl ChartObject {
    /// Reads one object. Fails if its name is incomplete or malformed.
    pub fn new(json: &Value, default_namespace: &Namespace) -> Result<Self> {
        let reference = ObjectRef::of(json, default_namespace)?;
        let defined_apis = if reference.is_crd() {
            apis_defined_by(json)
        } else {
            Vec::new()
        };
        Ok(Self {
            entry: InventoryEntry::new(reference, json),
            is_owned: true,
            defined_apis,
            json_text: json.to_string().into(),
        })
    }

    /// Reads all objects of a manifest. Of two with the same name, only the last counts.
    pub fn parse_all(manifest: &str, default_namespace: &Namespace) -> Result<Vec<Self>> {
        Self::parse_matching(manifest, default_namespace, |_| true)
    }

    /// Like [`Self::parse_all`], but skips the documents whose text `is_wanted` refuses.
    pub fn parse_matching(
        manifest: &str,
        default_namespace: &Namespace,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Self>> {
        let mut objects = Self::parse_with_repeats(manifest, default_namespace, is_wanted)?;
        objects.reverse();
        remove_repeats(&mut objects);
        objects.reverse();
        Ok(objects)
    }

    /// Reads the files of `crds/`. Of two objects with the same name, Helm installs the first.
    pub fn parse_crds_folder(text: &str, default_namespace: &Namespace) -> Result<Vec<Self>> {
        let mut objects = Self::parse_with_repeats(text, default_namespace, |_| true)?;
        remove_repeats(&mut objects);
        Ok(objects)
    }

    fn parse_with_repeats(
        manifest: &str,
        default_namespace: &Namespace,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Self>> {
        let mut objects = Vec::new();
        let add = |json| -> Result<()> {
            objects.push(Self::new(&json, default_namespace)?);
            Ok(())
        };
        run_blocking(manifest.len(), || {
            chart::for_each_object(manifest, is_wanted, add)
        })?;
        Ok(objects)
    }

    /// Returns the same object, to be applied without the release's label and annotations.
    pub fn unowned(self) -> Self {
        Self {
            is_owned: false,
            ..self
        }
    }

    /// Returns its API version, kind, namespace and name.
    pub fn reference(&self) -> &ObjectRef {
        &self.entry.object
    }

    /// Whether both are rendered exactly alike.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.json_text == other.json_text
    }

    /// Whether any of its fields may be null. This spares parsing it.
    pub fn may_have_nulls(&self) -> bool {
        self.json_text.contains("\":null")
    }

    /// Parses the object anew at each call.
    pub fn to_json(&self) -> Value {
        let mut deserializer = serde_json::Deserializer::from_str(&self.json_text);
        // The YAML reader has bounded the depth already, and it allows more than `serde_json` does.
        deserializer.disable_recursion_limit();
        Value::deserialize(&mut deserializer).unwrap_or_default()
    }
}

/// Keeps only the first of those that stand for one object in the cluster.
fn remove_repeats(objects: &mut Vec<ChartObject>) {
    let mut seen = BTreeSet::new();
    objects.retain(|object| seen.insert(object.reference().identity()));
}

/// Returns `group/version/Kind` for each version that a CRD serves.
pub fn apis_defined_by(crd: &Value) -> Vec<String> {
    let spec = &crd["spec"];
    let (Some(group), Some(kind)) = (spec["group"].as_str(), spec["names"]["kind"].as_str()) else {
        return Vec::new();
    };
    json::items(&spec["versions"])
        .iter()
        .filter(|version| version["served"] == true)
        .filter_map(|version| version["name"].as_str())
        .map(|version| format!("{group}/{version}/{kind}"))
        .collect()
}

/// Whether a YAML document may be a Secret. This spares parsing the others, which can be large.
pub fn may_be_secret_document(document: &str) -> bool {
    document.split("kind").skip(1).any(|after_key| {
        after_key
            .trim_start_matches(['"', '\'', ':', ' '])
            .strip_prefix("Secret")
            .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_versions_of_one_object_a_manifest_keeps_the_last_and_crds_the_first() {
        let text = "{apiVersion: a.example/v1, kind: A, metadata: {name: a}}\n---\n\
                    {apiVersion: a.example/v2, kind: A, metadata: {name: a}}\n";
        let namespace = "shop".parse().unwrap();
        let versions = |objects: Result<Vec<ChartObject>>| -> Vec<String> {
            let objects = objects.unwrap().into_iter();
            objects
                .map(|object| object.entry.object.api_version)
                .collect()
        };
        assert_eq!(
            versions(ChartObject::parse_all(text, &namespace)),
            ["a.example/v2"]
        );
        assert_eq!(
            versions(ChartObject::parse_crds_folder(text, &namespace)),
            ["a.example/v1"]
        );
    }
}

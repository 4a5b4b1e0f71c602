//! The kinds that the bridge follows, and the CRDs of those that are its own to define.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use towline_model::{
    CLASSIFIER_API_VERSION, ClassifierSpec, PROFILE_API_VERSION, ProfileSpec, RolloutSpec,
    TOWLINE_API_VERSION, group_of,
};

/// In the order in which they are copied: what governs a profile comes before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    HealthRule,
    Rollout,
    Classifier,
    Cluster,
    CapiCluster,
    ClusterProfile,
    Profile,
}

/// Its manifest has no type of its own in `model`.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its shape is used")]
struct HealthRuleSpec {
    group: String,
    kind: String,
    lua: String,
    cel: String,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its shape is used")]
struct ClusterSpec {
    variables: Map<String, Value>,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::HealthRule,
        Self::Rollout,
        Self::Classifier,
        Self::Cluster,
        Self::CapiCluster,
        Self::ClusterProfile,
        Self::Profile,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").replace("Capi", "")
    }

    /// Without a version, whichever the cluster prefers.
    pub fn api_version(self) -> &'static str {
        match self {
            Self::HealthRule | Self::Rollout | Self::Cluster => TOWLINE_API_VERSION,
            Self::Classifier => CLASSIFIER_API_VERSION,
            Self::CapiCluster => "cluster.x-k8s.io/",
            Self::ClusterProfile | Self::Profile => PROFILE_API_VERSION,
        }
    }

    pub fn is_profile(self) -> bool {
        matches!(self, Self::ClusterProfile | Self::Profile)
    }

    pub fn is_cluster(self) -> bool {
        matches!(self, Self::Cluster | Self::CapiCluster)
    }

    fn crd(self) -> Option<Value> {
        let (spec, columns): (_, &[_]) = match self {
            Self::HealthRule => (
                schema::<HealthRuleSpec>(),
                &[("Kind", "string", ".spec.kind")],
            ),
            Self::Rollout => (
                schema::<RolloutSpec>(),
                &[("Profile", "string", ".spec.profile")],
            ),
            Self::Classifier => (schema::<ClassifierSpec>(), &[]),
            Self::Cluster => (
                schema::<ClusterSpec>(),
                &[
                    ("Connected", "boolean", ".status.connected"),
                    ("Health", "string", ".status.health"),
                ],
            ),
            Self::CapiCluster => return None,
            Self::ClusterProfile | Self::Profile => (
                schema::<ProfileSpec>(),
                &[
                    ("Matched", "integer", ".status.matched"),
                    ("Healthy", "integer", ".status.healthy"),
                    ("Failed", "integer", ".status.failed"),
                    ("Unreachable", "integer", ".status.unreachable"),
                ],
            ),
        };
        let ready = |name: &str| json!({"name": name, "type": "string", "jsonPath": format!(".status.conditions[?(@.type==\"Ready\")].{}", name.to_lowercase().replace("ready", "status"))});
        let mut printed = vec![ready("Ready"), ready("Reason")];
        printed.extend(
            columns
                .iter()
                .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path})),
        );
        printed.push(
            json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
        );
        printed.push_mut(ready("Message"))["priority"] = 1.into();
        let group = group_of(self.api_version());
        let singular = self.name().to_lowercase();
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        Some(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{singular}s.{group}")},
            "spec": {
                "group": group,
                "names": {"kind": self.name(), "singular": singular, "plural": format!("{singular}s"), "categories": ["towline"]},
                "scope": if matches!(self, Self::Cluster | Self::Profile) { "Namespaced" } else { "Cluster" },
                "versions": [{
                    "name": self.api_version().rsplit('/').next(),
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": printed,
                    "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
                }],
            },
        }))
    }
}

pub fn crds() -> Vec<Value> {
    Kind::ALL.into_iter().filter_map(Kind::crd).collect()
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    structural(
        settings
            .into_generator()
            .into_root_schema_for::<T>()
            .as_value(),
    )
}

/// As much of a schema as Kubernetes takes. Unknown fields are kept, so that the hub can refuse them by name, and any
/// text passes, since it may be a template.
fn structural(schema: &Value) -> Value {
    let mut choices = ["anyOf", "oneOf", "allOf"]
        .iter()
        .flat_map(|key| schema[key].as_array())
        .flatten();
    if let Some(first) = choices.find(|choice| choice["type"] != "null") {
        return structural(first);
    }
    let types = schema["type"]
        .as_array()
        .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    match types
        .iter()
        .filter_map(Value::as_str)
        .find(|name| *name != "null")
    {
        Some("array") => json!({"type": "array", "items": structural(&schema["items"])}),
        Some("object") if schema["additionalProperties"].is_object() => {
            json!({"type": "object", "additionalProperties": structural(&schema["additionalProperties"])})
        }
        Some("object") => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            let fields =
                Map::from_iter(fields.map(|(name, field)| (name.clone(), structural(field))));
            json!({"type": "object", "properties": fields, "x-kubernetes-preserve-unknown-fields": true})
        }
        Some(plain) => json!({"type": plain}),
        None => json!({"x-kubernetes-preserve-unknown-fields": true}),
    }
}

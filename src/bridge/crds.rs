//! Generates the CustomResourceDefinitions for `towline bridge --print-crds`, from the types of the
//! manifests.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use towline_model::{
    ClassifierSpec, ProfileSpec, RegistrySpec, RolloutSpec, WindowSpec, api_group_of,
};

use super::kinds::WatchedKind;
use super::object::elements;

/// Gives the schema of a HealthRule's `spec`, which has no type of its own in the model.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its shape is used")]
struct HealthRuleSpec {
    group: String,
    kind: String,
    lua: String,
    cel: String,
}

/// Gives the schema of a Cluster's `spec`.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its shape is used")]
#[schemars(rename_all = "camelCase")]
struct ClusterSpec {
    variables: Map<String, Value>,
    offline: bool,
    time_zone: String,
}

/// Returns the CRD of every kind that the bridge follows, except for Cluster API's.
pub fn crds() -> Vec<Value> {
    WatchedKind::ALL.into_iter().filter_map(crd).collect()
}

fn crd(kind: WatchedKind) -> Option<Value> {
    let schema = json!({
        "type": "object",
        "properties": {
            "spec": spec_schema(kind)?,
            "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        },
    });
    let group = api_group_of(kind.api_version());
    let singular = kind.name().to_lowercase();
    let plural = match kind {
        WatchedKind::Registry => "registries".to_owned(),
        _ => format!("{singular}s"),
    };
    let scope = match kind {
        WatchedKind::Cluster | WatchedKind::Profile => "Namespaced",
        _ => "Cluster",
    };
    Some(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "names": {
                "kind": kind.name(),
                "singular": singular,
                "plural": plural,
                "categories": ["towline"],
            },
            "scope": scope,
            "versions": [{
                "name": kind.api_version().rsplit('/').next(),
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": printer_columns(kind),
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    }))
}

/// Returns `None` for a kind that is not towline's to define.
fn spec_schema(kind: WatchedKind) -> Option<Value> {
    match kind {
        WatchedKind::HealthRule => Some(schema_of::<HealthRuleSpec>()),
        WatchedKind::Rollout => Some(schema_of::<RolloutSpec>()),
        WatchedKind::Window => Some(schema_of::<WindowSpec>()),
        WatchedKind::Registry => Some(schema_of::<RegistrySpec>()),
        WatchedKind::Classifier => Some(schema_of::<ClassifierSpec>()),
        WatchedKind::Cluster => Some(schema_of::<ClusterSpec>()),
        WatchedKind::ClusterProfile | WatchedKind::Profile => Some(schema_of::<ProfileSpec>()),
        WatchedKind::CapiCluster => None,
    }
}

/// Returns the columns that `kubectl get` shows.
fn printer_columns(kind: WatchedKind) -> Vec<Value> {
    let mut columns = vec![
        ready_condition_column("Ready", "status"),
        ready_condition_column("Reason", "reason"),
    ];
    match kind {
        WatchedKind::HealthRule => columns.push(column("Kind", "string", ".spec.kind")),
        WatchedKind::Rollout => columns.push(column("Profile", "string", ".spec.profile")),
        WatchedKind::Window => columns.extend([
            column("Action", "string", ".spec.action"),
            column("Schedule", "string", ".spec.schedule"),
        ]),
        WatchedKind::Registry => columns.extend([
            column("Prefix", "string", ".spec.prefix"),
            column("Mirror", "string", ".spec.mirror"),
        ]),
        WatchedKind::Cluster => columns.extend([
            column("Connected", "boolean", ".status.connected"),
            column("Health", "string", ".status.health"),
        ]),
        WatchedKind::ClusterProfile | WatchedKind::Profile => columns.extend([
            column("Matched", "integer", ".status.matched"),
            column("Healthy", "integer", ".status.healthy"),
            column("Failed", "integer", ".status.failed"),
            column("Unreachable", "integer", ".status.unreachable"),
        ]),
        WatchedKind::Classifier | WatchedKind::CapiCluster => {}
    }
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));

    // A column with a priority is shown only with `-o wide`.
    let mut message = ready_condition_column("Message", "message");
    message["priority"] = 1.into();
    columns.push(message);
    columns
}

fn column(name: &str, value_type: &str, json_path: &str) -> Value {
    json!({"name": name, "type": value_type, "jsonPath": json_path})
}

fn ready_condition_column(name: &str, field: &str) -> Value {
    let json_path = format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    column(name, "string", &json_path)
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<T>();
    to_structural(schema.as_value())
}

/// Reduces a JSON Schema to what Kubernetes accepts as a structural schema.
///
/// Unknown fields are kept, so that the hub can refuse them by name. Any string passes, since it
/// may be a template.
fn to_structural(schema: &Value) -> Value {
    if let Some(alternative) = first_alternative(schema) {
        return to_structural(alternative);
    }
    match type_name(schema) {
        Some("array") => json!({"type": "array", "items": to_structural(&schema["items"])}),
        Some("object") if schema["additionalProperties"].is_object() => json!({
            "type": "object",
            "additionalProperties": to_structural(&schema["additionalProperties"]),
        }),
        Some("object") => {
            let mut properties = Map::new();
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                properties.insert(name.clone(), to_structural(property));
            }
            json!({
                "type": "object",
                "properties": properties,
                "x-kubernetes-preserve-unknown-fields": true,
            })
        }
        Some(scalar) => json!({"type": scalar}),
        None => json!({"x-kubernetes-preserve-unknown-fields": true}),
    }
}

/// Returns the first schema other than `null` that `schema` is composed of, if it is composed.
fn first_alternative(schema: &Value) -> Option<&Value> {
    ["anyOf", "oneOf", "allOf"]
        .into_iter()
        .flat_map(|keyword| elements(&schema[keyword]))
        .find(|alternative| alternative["type"] != "null")
}

/// Returns the first type other than `null` that `schema` allows.
fn type_name(schema: &Value) -> Option<&str> {
    let types = match &schema["type"] {
        Value::Array(types) => types.as_slice(),
        single => std::slice::from_ref(single),
    };
    let mut names = types.iter().filter_map(Value::as_str);
    names.find(|name| *name != "null")
}

//! A profile's `driftExclusions`, and the objects that each is for.

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text::one_line;
use super::{Invalid, Selector, is_default};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DriftExclusion {
    /// JSON pointers.
    pub paths: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: ObjectFilter,
}

/// Kustomize's `target`: five regular expressions and two selectors, of which an empty one matches all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectFilter {
    #[serde(skip_serializing_if = "is_default")]
    pub group: String,
    #[serde(skip_serializing_if = "is_default")]
    pub version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub label_selector: String,
    #[serde(skip_serializing_if = "is_default")]
    pub annotation_selector: String,
}

impl ObjectFilter {
    pub fn pattern(text: &str) -> Result<Regex, Invalid> {
        Regex::new(&format!("^(?:{text})$")).map_err(|_| {
            Invalid(format!(
                "{:?} is not a regular expression",
                one_line(text, 80)
            ))
        })
    }

    /// `namespace` is where the object goes, which it need not say itself.
    pub fn matches(&self, object: &Value, namespace: &str) -> bool {
        let [api_version, kind, name] = [
            &object["apiVersion"],
            &object["kind"],
            &object["metadata"]["name"],
        ]
        .map(|text| text.as_str().unwrap_or_default());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let fits = |(pattern, text): (&String, &str)| {
            pattern.is_empty() || Self::pattern(pattern).is_ok_and(|pattern| pattern.is_match(text))
        };
        let selects = |selector: &str, map: &str| {
            let pairs = Deserialize::deserialize(&object["metadata"][map]).unwrap_or_default();
            selector
                .parse::<Selector>()
                .is_ok_and(|selector| selector.matches(&pairs))
        };
        [
            (&self.kind, kind),
            (&self.name, name),
            (&self.namespace, namespace),
            (&self.group, group),
            (&self.version, version),
        ]
        .into_iter()
        .all(fits)
            && selects(&self.label_selector, "labels")
            && selects(&self.annotation_selector, "annotations")
    }
}

#[test]
fn a_filter_matches_whole_words() {
    use serde_json::json;
    let object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web-1", "labels": {"tier": "a"}}});
    for (filter, expected) in [
        (json!({}), true),
        (
            json!({"group": "apps", "version": "v1", "kind": "Deployment|Job", "namespace": "shop"}),
            true,
        ),
        (json!({"name": "web"}), false),
        (
            json!({"name": "web-.*", "labelSelector": "tier in (a,b)"}),
            true,
        ),
        (json!({"annotationSelector": "tier"}), false),
    ] {
        assert_eq!(
            ObjectFilter::deserialize(&filter)
                .unwrap()
                .matches(&object, "shop"),
            expected,
            "{filter}"
        );
    }
}

//! Filters that choose some of a release's objects, for patches and for drift exclusions.

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::one_line;
use crate::{Invalid, LabelSelector, Labels, is_default};

/// One entry of a profile's `driftExclusions`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DriftExclusion {
    /// JSON pointers to the fields whose changes do not count as drift.
    pub paths: Vec<String>,
    /// The objects that the exclusion applies to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: ObjectFilter,
}

sparse_struct! {
    /// Kustomize's `target`. An object must match every field, and an empty field matches all.
    pub struct ObjectFilter {
        /// A regular expression for the whole API group.
        pub group: String,
        /// A regular expression for the whole API version, without the group.
        pub version: String,
        /// A regular expression for the whole kind.
        pub kind: String,
        /// A regular expression for the whole namespace.
        pub namespace: String,
        /// A regular expression for the whole name.
        pub name: String,
        /// A selector for the labels, in the syntax of `kubectl -l`.
        pub label_selector: String,
        /// A selector for the annotations, in the same syntax.
        pub annotation_selector: String,
    }
}

impl ObjectFilter {
    /// Compiles one of a filter's regular expressions, so that it matches only a whole text.
    pub fn compile_pattern(text: &str) -> Result<Regex, Invalid> {
        Regex::new(&format!("^(?:{text})$")).map_err(|_| {
            let text = one_line(text, 80);
            Invalid(format!("{text:?} is not a regular expression"))
        })
    }

    /// Returns whether the filter chooses `object`. `namespace` is where the object is deployed,
    /// which the object itself need not say.
    pub fn matches(&self, object: &Value, namespace: &str) -> bool {
        let metadata = &object["metadata"];
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = metadata["name"].as_str().unwrap_or_default();
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));

        pattern_matches(&self.kind, kind)
            && pattern_matches(&self.name, name)
            && pattern_matches(&self.namespace, namespace)
            && pattern_matches(&self.group, group)
            && pattern_matches(&self.version, version)
            && selector_matches(&self.label_selector, &metadata["labels"])
            && selector_matches(&self.annotation_selector, &metadata["annotations"])
    }
}

fn pattern_matches(pattern: &str, text: &str) -> bool {
    pattern.is_empty()
        || ObjectFilter::compile_pattern(pattern).is_ok_and(|regex| regex.is_match(text))
}

fn selector_matches(selector: &str, labels: &Value) -> bool {
    let labels = Labels::deserialize(labels).unwrap_or_default();
    selector
        .parse::<LabelSelector>()
        .is_ok_and(|selector| selector.matches(&labels))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_filter_matches_whole_texts_and_selectors() {
        let object = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web-1", "labels": {"tier": "a"}},
        });
        let by_type = json!({
            "group": "apps",
            "version": "v1",
            "kind": "Deployment|Job",
            "namespace": "shop",
        });
        for (case, filter, expected) in [
            ("empty filter", json!({}), true),
            ("type and namespace", by_type, true),
            ("prefix of the name", json!({"name": "web"}), false),
            (
                "name and labels",
                json!({"name": "web-.*", "labelSelector": "tier in (a,b)"}),
                true,
            ),
            (
                "a label is no annotation",
                json!({"annotationSelector": "tier"}),
                false,
            ),
        ] {
            let filter = ObjectFilter::deserialize(&filter).unwrap();
            assert_eq!(filter.matches(&object, "shop"), expected, "{case}");
        }
    }
}

//! A profile's checks, and a Classifier.

use towline_render::version;

use super::fields::{Field, Fields};
use super::metadata::{self, Metadata};
use super::{profile, rule};
use crate::{
    CelRule, Classifier, ClassifierLabel, ClassifierSpec, Comparison, Feature, HealthCheck,
    LabelFilter, LabelOperation, Namespace, ObjectQuery, ResourceConstraint, ResourceSelector,
    Script, VersionConstraint, check_label_key, check_label_value,
};

/// Every cluster is sent its scripts.
const MAX_CLASSIFIER_BYTES: usize = 64 << 10;

fn lua(fields: &mut Fields, name: &'static str) -> String {
    let Some(field) = fields.take(name) else {
        return String::new();
    };
    let text = rule::script(&field, Script::Lua)
        .map(|script| script.text().to_owned())
        .unwrap_or_default();
    for (line, rest) in (1..)
        .zip(text.lines())
        .filter_map(|(line, text)| Some((line, text.split_once("require")?.1)))
    {
        let module = rest
            .trim_start_matches([' ', '('])
            .split(['"', '\''])
            .nth(1)
            .unwrap_or_default();
        if ["strings", "runes", "sprig"].contains(&module) {
            field.refuse_within::<()>(
                line,
                format!("the module {module} is not supported; use Lua's own `string`"),
            );
        }
    }
    text
}

fn label_filter(fields: &mut Fields) -> Option<LabelFilter> {
    use LabelOperation::*;
    let key = fields.text("key");
    let value = fields.text("value");
    let filter = LabelFilter {
        key,
        value,
        operation: fields
            .require("operation")?
            .variant(&[Equal, Different, Has, DoesNotHave])?,
    };
    filter
        .requirement()
        .map_or_else(|error| fields.refuse(error), |_| Some(filter))
}

fn query(fields: &mut Fields) -> Option<ObjectQuery> {
    let cel = |fields: &mut Fields| {
        Some(CelRule {
            name: fields.text("name"),
            rule: rule::script(&fields.require("rule")?, Script::Cel)?
                .text()
                .to_owned(),
        })
    };
    // These become parts of a URL.
    let word = |field: Field| {
        let text = field.text()?;
        let is_plain = !text.starts_with('.')
            && text
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b));
        if is_plain {
            Some(text.to_owned())
        } else {
            field.refuse("expected one word, such as apps, v1 or Deployment")
        }
    };
    let group = fields.take("group").and_then(word).unwrap_or_default();
    let namespace = fields.name_of::<Namespace>("namespace");
    let label_filters = fields.each("labelFilters", label_filter);
    let evaluate_cel = fields.each("evaluateCEL", cel);
    let [version, kind] = ["version", "kind"].map(|name| fields.require(name).and_then(word));
    Some(ObjectQuery {
        group,
        version: version?,
        kind: kind?,
        namespace,
        label_filters,
        evaluate_cel,
    })
}

pub fn health_check(fields: &mut Fields) -> Option<HealthCheck> {
    fields.unsupported(
        "jobCheck",
        "make the Job a hook of the chart, or a test with options.runTests",
    );
    for name in ["metricSource", "metricQueries"] {
        fields.unsupported(name, "query the metrics in a hook of the chart");
    }
    let name = fields.require("name").and_then(|field| field.parse());
    let feature = fields
        .require("featureID")
        .and_then(|field| field.variant(&[Feature::Helm, Feature::Resources]));
    let script = lua(fields, "script");
    let query = query(fields);
    Some(HealthCheck {
        name: name?,
        feature: feature?,
        script,
        query: query?,
    })
}

pub fn classifier(document: &mut Fields) -> Option<Classifier> {
    let spec = document
        .require("spec")
        .and_then(|field| match field.size() {
            ..=MAX_CLASSIFIER_BYTES => field.decode(classifier_spec),
            _ => field.refuse(format!(
                "it is larger than the limit of {} KiB",
                MAX_CLASSIFIER_BYTES >> 10
            )),
        });
    let Metadata {
        id: name,
        labels,
        annotations,
    } = metadata::decode(document, metadata::plain_name, &[])?;
    Some(Classifier {
        name,
        labels,
        annotations,
        spec: spec?,
    })
}

fn classifier_spec(fields: &mut Fields) -> Option<ClassifierSpec> {
    let label = |fields: &mut Fields| {
        let key = fields.text("key");
        let value = fields.text("value");
        check_label_key(&key)
            .and(check_label_value(&value))
            .map_or_else(
                |error| fields.refuse(error),
                |()| Some(ClassifierLabel { key, value }),
            )
    };
    let spec = ClassifierSpec {
        classifier_labels: fields.each("classifierLabels", label),
        kubernetes_version_constraints: fields
            .each("kubernetesVersionConstraints", version_constraint),
        deployed_resource_constraint: fields
            .nested("deployedResourceConstraint", resource_constraint)
            .unwrap_or_default(),
    };
    if spec.classifier_labels.is_empty() {
        fields.refuse("it needs at least one of classifierLabels")
    } else {
        Some(spec)
    }
}

fn version_constraint(fields: &mut Fields) -> Option<VersionConstraint> {
    use Comparison::*;
    let all = [
        Equal,
        NotEqual,
        GreaterThan,
        GreaterThanOrEqualTo,
        LessThan,
        LessThanOrEqualTo,
    ];
    let comparison = fields
        .require("comparison")
        .and_then(|field| field.variant(&all));
    let field = fields.require("version")?;
    field.check(version::parse(field.text()?).map_err(|_| "expected a version, such as 1.32.0"))?;
    Some(VersionConstraint {
        version: field.parse()?,
        comparison: comparison?,
    })
}

fn resource_constraint(fields: &mut Fields) -> Option<ResourceConstraint> {
    let selector = |fields: &mut Fields| {
        let name = fields.text("name");
        let selector = fields
            .nested("selector", profile::selector)
            .unwrap_or_default();
        Some(ResourceSelector {
            name,
            selector,
            evaluate: lua(fields, "evaluate"),
            query: query(fields)?,
        })
    };
    let resource_selectors = fields.each("resourceSelectors", selector);
    let aggregated_classification = lua(fields, "aggregatedClassification");
    if resource_selectors.is_empty() && !aggregated_classification.is_empty() {
        return fields.refuse("aggregatedClassification needs resourceSelectors");
    }
    Some(ResourceConstraint {
        resource_selectors,
        aggregated_classification,
    })
}

//! Validates values against the `values.schema.json` of each chart. A schema may refer only to
//! itself and to the standard drafts, so that a chart cannot read files or reach the network.

use jsonschema::{PatternOptions, Retrieve, Uri, Validator};
use serde_json::Value as Json;

use super::instance::ChartInstance;
use crate::chart::error::RenderError;
use crate::template::{Map, Value, limits};

const SCHEMA_FILE: &str = "values.schema.json";
const MAX_VIOLATIONS_PER_CHART: usize = 20;

/// Validates `values` against the chart's schema, and each subchart's section against its own.
pub fn check_schemas(chart: &ChartInstance, values: &Map) -> Result<(), RenderError> {
    let mut report = Vec::new();
    report_violations(chart, &chart.name, values, &mut report)?;
    if report.is_empty() {
        Ok(())
    } else {
        Err(RenderError::SchemaViolations(report))
    }
}

/// Adds lines to `report` for the chart at `chart_path`, and for its subcharts.
fn report_violations(
    instance: &ChartInstance,
    chart_path: &str,
    values: &Map,
    report: &mut Vec<String>,
) -> Result<(), RenderError> {
    if let Some(schema) = instance.chart.file(SCHEMA_FILE)
        && !schema.is_empty()
    {
        let validator = compile_schema(schema, &format!("{chart_path}/{SCHEMA_FILE}"))?;
        let json = Value::from(values).to_json();
        if !validator.is_valid(&json) {
            report.push(format!("{}:", instance.name));
            for violation in validator.iter_errors(&json).take(MAX_VIOLATIONS_PER_CHART) {
                // The value is masked, because it may be a secret.
                report.push(format!(
                    "- at '{}': {}",
                    violation.instance_path(),
                    violation.masked()
                ));
            }
        }
    }

    for subchart in &instance.subcharts {
        if let Some(Value::Map(section)) = values.get(&subchart.name) {
            let subchart_path = format!("{chart_path}/charts/{}", subchart.name);
            report_violations(subchart, &subchart_path, &section, report)?;
        }
    }
    Ok(())
}

/// `file` is the schema's path, for messages.
fn compile_schema(schema: &[u8], file: &str) -> Result<Validator, RenderError> {
    limits::set_current_file(file);
    let unusable = |problem: String| RenderError::UnusableSchema {
        file: file.to_owned(),
        problem,
    };

    let schema: Json =
        serde_json::from_slice(schema).map_err(|error| unusable(error.to_string()))?;
    jsonschema::options()
        .with_retriever(RefuseExternalSchemas)
        // Like Go's, the patterns of the `regex` crate take linear time.
        .with_pattern_options(PatternOptions::regex())
        .with_base_uri(format!("file:///{SCHEMA_FILE}"))
        .build(&schema)
        .map_err(|error| unusable(error.to_string()))
}

/// Answers a `$ref` that leads outside the schema, without reading anything.
struct RefuseExternalSchemas;

impl Retrieve for RefuseExternalSchemas {
    fn retrieve(
        &self,
        uri: &Uri<String>,
    ) -> Result<Json, Box<dyn std::error::Error + Send + Sync>> {
        const REFUSAL: &str = "a chart may not read files or the network; \
            --skip-schema-validation, or options.skipSchemaValidation in a profile, renders \
            without the schema";

        // Helm too lets a URN stand for a schema that accepts anything.
        if uri.scheme().as_str() == "urn" {
            return Ok(Json::Bool(true));
        }
        Err(REFUSAL.into())
    }
}

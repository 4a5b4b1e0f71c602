//! Checks values against each chart's `values.schema.json`. A schema may refer only to itself and to the standard drafts.

use jsonschema::{PatternOptions, Retrieve, Uri};
use serde_json::Value as Json;

use super::Instance;
use crate::chart::Error;
use crate::template::{Map, Value, limits};
use crate::text::one_line;

const FILE: &str = "values.schema.json";
const MAX_PROBLEMS: usize = 20;

pub fn check_schemas(chart: &Instance, values: &Map) -> Result<(), Error> {
    let mut problems = Vec::new();
    collect_problems(chart, &chart.name, values, &mut problems)?;
    if problems.is_empty() {
        return Ok(());
    }
    Err(Error(format!(
        "values don't meet the specifications of the schema(s) in the following chart(s):\n{}",
        problems.join("\n")
    )))
}

fn collect_problems(
    chart: &Instance,
    path: &str,
    values: &Map,
    problems: &mut Vec<String>,
) -> Result<(), Error> {
    if let Some(schema) = chart.chart.file(FILE).filter(|schema| !schema.is_empty()) {
        let file = format!("{path}/{FILE}");
        limits::working_on(&file);
        let unusable = |problem: String| Error(format!("{file}: {}", one_line(&problem, 400)));
        let schema: Json =
            serde_json::from_slice(schema).map_err(|error| unusable(error.to_string()))?;
        // Like Go's, these patterns take linear time.
        let options = jsonschema::options()
            .with_retriever(Nowhere)
            .with_pattern_options(PatternOptions::regex());
        let validator = options
            .with_base_uri(format!("file:///{FILE}"))
            .build(&schema)
            .map_err(|error| unusable(error.to_string()))?;
        let instance = Value::from(values).to_json();
        if !validator.is_valid(&instance) {
            problems.push(format!("{}:", chart.name));
            // Masked, because a value may be a secret.
            let errors = validator.iter_errors(&instance).take(MAX_PROBLEMS);
            problems.extend(
                errors.map(|error| format!("- at '{}': {}", error.instance_path(), error.masked())),
            );
        }
    }
    for subchart in &chart.subcharts {
        if let Some(Value::Map(section)) = values.get(&subchart.name) {
            collect_problems(
                subchart,
                &format!("{path}/charts/{}", subchart.name),
                &section,
                problems,
            )?;
        }
    }
    Ok(())
}

struct Nowhere;

impl Retrieve for Nowhere {
    fn retrieve(
        &self,
        uri: &Uri<String>,
    ) -> Result<Json, Box<dyn std::error::Error + Send + Sync>> {
        // Helm too lets a URN stand for anything.
        if uri.scheme().as_str() == "urn" {
            return Ok(Json::Bool(true));
        }
        Err("a chart may not read files or the network; --skip-schema-validation, or options.skipSchemaValidation in \
             a profile, renders without the schema"
            .into())
    }
}

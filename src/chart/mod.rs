//! Loads a chart, renders it, and splits the result into objects. A chart is untrusted input.

mod archive;
mod directory;
mod helm;
mod order;
mod rendered;

use std::collections::BTreeMap;

pub use directory::pack;
pub use helm::{Cluster, Helm, RenderRequest};
pub use order::{is_custom_kind, uninstall_rank};
pub use rendered::{Document, Hook, Rendered, objects_in};
use serde_json::{Map, Value};

use crate::model::text::one_line;
use crate::{version, yaml};

/// Why a chart cannot be loaded or rendered. It may quote values, so redact it before showing it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

const MAX_SUBCHART_DEPTH: usize = 16;

/// A chart and all its subcharts share one.
#[derive(Default)]
struct Budget {
    archive: archive::Budget,
    yaml: yaml::Budget,
}

#[derive(Debug)]
pub struct Chart {
    pub name: String,
    pub version: String,
    /// `Chart.yaml`, typed as Helm's release record needs it.
    pub metadata: Map<String, Value>,
    pub values: Map<String, Value>,
    /// By path within the chart, without `charts/`.
    pub files: BTreeMap<String, Vec<u8>>,
    pub subcharts: Vec<Chart>,
}

impl Chart {
    /// Loads an archive, and checks what Helm would check before rendering it.
    pub fn load(archive: &[u8]) -> Result<Self, Error> {
        let mut budget = Budget::default();
        let chart = Self::from_files(archive::unpack(archive, &mut budget.archive)?, &mut budget, 0)?;
        if chart.metadata.get("type").is_some_and(|type_| type_ == "library") {
            return Err(Error("it is a library chart, which cannot be installed".to_owned()));
        }
        let dependencies = chart.metadata.get("dependencies").and_then(Value::as_array).into_iter().flatten();
        let mut names = dependencies.filter_map(|dependency| dependency["name"].as_str());
        if let Some(missing) = names.find(|name| !chart.subcharts.iter().any(|subchart| subchart.name == *name)) {
            let missing = one_line(missing, 80);
            return Err(Error(format!(
                "its dependency {missing} is not in charts/; run `helm dependency build` before packaging"
            )));
        }
        Ok(chart)
    }

    fn from_files(all: BTreeMap<String, Vec<u8>>, budget: &mut Budget, depth: usize) -> Result<Self, Error> {
        if depth > MAX_SUBCHART_DEPTH {
            return Err(Error(format!("subcharts nest deeper than the limit of {MAX_SUBCHART_DEPTH} levels")));
        }
        let (mut files, mut nested) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for (path, bytes) in all {
            match path.strip_prefix("charts/").map(|inner| (inner, inner.split_once('/'))) {
                None => _ = files.insert(path, bytes),
                Some((inner, _)) if inner.starts_with(['_', '.']) => {}
                Some((_, Some((folder, inner)))) => {
                    _ = nested.entry(folder.to_owned()).or_default().insert(inner.to_owned(), bytes)
                }
                Some((inner, None)) if inner.ends_with(".tgz") => {
                    _ = nested.insert(inner.to_owned(), archive::unpack(&bytes, &mut budget.archive)?)
                }
                Some(_) => {}
            }
        }
        let load = |(name, files): (String, _)| {
            Self::from_files(files, budget, depth + 1)
                .map_err(|error| Error(format!("charts/{}: {error}", one_line(&name, 80))))
        };
        let subcharts = nested.into_iter().map(load).collect::<Result<_, _>>()?;
        let metadata = metadata(&files, &mut budget.yaml)?;
        let text = |key: &str| metadata.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
        let (name, version) = (text("name"), text("version"));
        if name.is_empty()
            || name.len() > 250
            || name.contains(|c: char| c == '/' || c.is_control() || c.is_whitespace())
        {
            return Err(Error("Chart.yaml: `name` must be one word".to_owned()));
        }
        if version.len() > 250 || version::parse(&version).is_err() {
            return Err(Error(format!("Chart.yaml: {:?} is not a version such as 1.2.3", one_line(&version, 80))));
        }
        // Helm merges the documents of a values file. These values only fill the release record, so the top level will do.
        let mut values = Map::new();
        for document in documents(&files, "values.yaml", &mut budget.yaml)? {
            match document {
                Value::Object(entries) => values.extend(entries),
                _ => return Err(Error("values.yaml: expected `key: value` pairs".to_owned())),
            }
        }
        Ok(Self { name, version, metadata, values, files, subcharts })
    }

    /// This chart's files, and those of every chart within it.
    pub fn all_files(&self) -> Vec<(&str, &[u8])> {
        let own = self.files.iter().map(|(path, bytes)| (path.as_str(), bytes.as_slice()));
        own.chain(self.subcharts.iter().flat_map(Self::all_files)).collect()
    }
}

fn documents(files: &BTreeMap<String, Vec<u8>>, path: &str, budget: &mut yaml::Budget) -> Result<Vec<Value>, Error> {
    let Some(bytes) = files.get(path) else { return Ok(Vec::new()) };
    let nodes = yaml::decode(bytes).and_then(|text| yaml::parse(&text, budget));
    let values = nodes.and_then(|nodes| nodes.iter().filter(|node| !node.is_null()).map(yaml::Node::to_json).collect());
    values.map_err(|error| Error(format!("{path}: {error}")))
}

fn metadata(files: &BTreeMap<String, Vec<u8>>, budget: &mut yaml::Budget) -> Result<Map<String, Value>, Error> {
    let Some(Value::Object(mut metadata)) = documents(files, "Chart.yaml", budget)?.into_iter().next() else {
        return Err(Error("Chart.yaml is missing or empty".to_owned()));
    };
    if let Some(dependencies) =
        documents(files, "requirements.yaml", budget)?.first().and_then(|file| file.get("dependencies"))
    {
        metadata.insert("dependencies".to_owned(), dependencies.clone());
    }
    let api_version = metadata.entry("apiVersion").or_insert_with(|| "v1".into());
    if api_version != "v1" && api_version != "v2" {
        return Err(Error("Chart.yaml: `apiVersion` must be v1 or v2".to_owned()));
    }
    metadata.iter_mut().for_each(|(key, value)| coerce_to_text(key, value));
    Ok(metadata)
}

/// Helm reads `appVersion: 1.5` as text, and leaves a record that holds a number there out of its lists.
fn coerce_to_text(key: &str, value: &mut Value) {
    match value {
        Value::Bool(_) if matches!(key, "deprecated" | "enabled") => {}
        Value::Bool(_) | Value::Number(_) => *value = value.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(|item| coerce_to_text("", item)),
        Value::Object(entries) if key == "annotations" => {
            entries.values_mut().for_each(|value| coerce_to_text("", value))
        }
        Value::Object(entries) => entries.iter_mut().for_each(|(key, value)| coerce_to_text(key, value)),
        Value::Null | Value::String(_) => {}
    }
}

#[cfg(test)]
mod tests;

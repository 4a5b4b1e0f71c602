//! Renders a chart in this process.
//!
//! The templates are parsed and run in Helm's order. That order decides which of two `define`s with
//! the same name wins, and which templates see a change that another makes to `.Values`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::built_in_objects::{self, VALUES_TYPE};
use super::request::{LookupQuery, LookupResult, RenderInputs};
use crate::chart::contents::Chart;
use crate::chart::error::{Error, RenderError};
use crate::chart::output::{RenderOutput, RenderedDocument};
use crate::chart::values::{ChartInstance, check_schemas, coalesce, map_at};
use crate::template::{self, ExtraFunction, Map, Param, Templates, Text, Value, limits};
use crate::yaml;

/// What one `lookup` costs of the render's steps. The clock stands still during a lookup, so this
/// is what ends a loop of them.
const STEPS_PER_LOOKUP: usize = 10_000;
/// Copying this many bytes of a CRD file costs one step.
const CRD_BYTES_PER_STEP: usize = 8;

/// Renders `chart` with the user's values, `given`. Returns the documents, and the default values
/// of the chart and its subcharts, which go into the release record.
///
/// Call it inside [`limits::confine`], and only once in a process: to save time, it does not free
/// the parsed templates.
pub fn render(
    chart: &Chart,
    given: &Map,
    inputs: &RenderInputs,
    lookup: impl Fn(LookupQuery) -> LookupResult + 'static,
) -> Result<(RenderOutput, Map), Error> {
    limits::set_current_file("values.yaml");
    let root = ChartInstance::resolve(chart, given)?;
    let values = coalesce(&root, given)?;
    if inputs.checks_schema {
        check_schemas(&root, &values)?;
    }
    inputs.cluster.check_version(&chart.metadata.kube_version)?;

    let mut collector = FileCollector {
        shared_objects: built_in_objects::shared_objects(inputs),
        templates: BTreeMap::new(),
        crd_files: Vec::new(),
    };
    collector.add_chart(&root, &root.name, values)?;
    let files = in_helm_order(collector.templates);

    let mut templates = Templates::new(vec![lookup_function(lookup)]);
    for (path, file) in &files {
        templates
            .add(path, file.source.clone())
            .map_err(RenderError::TemplateSyntax)?;
    }

    let root_notes_path = format!("{}/templates/NOTES.txt", root.name);
    let mut output = RenderOutput {
        crd_files: collector.crd_files,
        ..RenderOutput::default()
    };
    let mut total_bytes = 0;
    let mut yaml_budget = yaml::Budget::default();
    let mut last_yaml_error = None;
    for (path, file) in files.iter().filter(|(path, _)| !is_partial(path)) {
        let printed = file.run(path, &templates)?;
        total_bytes += printed.len();
        limits::check_text_length(total_bytes).map_err(|error| error.in_file(path))?;

        if path.ends_with("NOTES.txt") {
            if inputs.sub_notes || *path == root_notes_path {
                append_notes(&mut output.notes, &printed);
            }
        } else if let Err(error) = output.add_file(path, &printed, &mut yaml_budget) {
            // As in Helm, a `fail` in any template is reported in preference to invalid YAML, so
            // the remaining templates still have to run.
            last_yaml_error = Some(error);
        }
    }

    let defaults = root.defaults.clone();
    std::mem::forget((templates, files, root));
    if let Some(error) = last_yaml_error {
        return Err(error.into());
    }
    output.sort();
    Ok((output, defaults))
}

/// Sorts the templates so that the deepest paths come first, and paths of equal depth are in
/// reverse alphabetical order. A parent's `define` is then parsed after a subchart's, and wins.
fn in_helm_order(templates: BTreeMap<String, TemplateFile<'_>>) -> Vec<(String, TemplateFile<'_>)> {
    let mut files: Vec<_> = templates.into_iter().rev().collect();
    files.sort_by_key(|(path, _)| Reverse(path.matches('/').count()));
    files
}

/// A partial, such as `_helpers.tpl`, is parsed for its `define`s and never run by itself.
fn is_partial(path: &str) -> bool {
    let file_name = path.rsplit('/').next().unwrap_or(path);
    file_name.starts_with('_')
}

fn append_notes(notes: &mut String, printed: &[u8]) {
    if !notes.is_empty() {
        notes.push('\n');
    }
    notes.push_str(&String::from_utf8_lossy(printed));
}

/// A file of `templates/`, with what it needs of its chart.
struct TemplateFile<'a> {
    source: &'a Text,
    /// The value of `.` at the top of the file. All the files of one chart share it.
    scope: Map,
    /// The chart's path, such as `web/charts/db`.
    chart_path: String,
}

impl TemplateFile<'_> {
    /// Sets `.Template` for this file, runs it, and returns what it printed.
    fn run(&self, path: &str, templates: &Templates) -> template::Result<Vec<u8>> {
        let template_object = Map::from_iter([
            ("Name", path.to_owned()),
            ("BasePath", format!("{}/templates", self.chart_path)),
        ]);
        self.scope
            .insert("Template", template_object.viewed_as(&VALUES_TYPE));
        templates.render(path, self.scope.viewed_as(&VALUES_TYPE).into())
    }
}

/// Gathers the templates and CRD files of a chart and all its subcharts.
struct FileCollector<'a> {
    /// The built-in objects that are the same for every chart.
    shared_objects: Map,
    /// The keys are full paths, such as `web/charts/db/templates/service.yaml`.
    templates: BTreeMap<String, TemplateFile<'a>>,
    crd_files: Vec<RenderedDocument>,
}

impl<'a> FileCollector<'a> {
    /// Adds the files of one chart and its subcharts. Returns the chart's scope, which its parent
    /// can read through `.Subcharts`.
    fn add_chart(
        &mut self,
        instance: &ChartInstance<'a>,
        chart_path: &str,
        values: Map,
    ) -> template::Result<Map> {
        let chart = instance.chart;
        let is_root = !chart_path.contains('/');
        let scope = built_in_objects::chart_scope(instance, is_root, &self.shared_objects, &values);

        for (name, content) in chart.readable_files().filter(|(name, _)| is_crd_file(name)) {
            limits::spend_steps(content.len() / CRD_BYTES_PER_STEP)
                .map_err(|error| error.in_file(name))?;
            self.crd_files.push(RenderedDocument {
                path: format!("{chart_path}/{name}"),
                text: content.to_str_lossy().into_owned(),
            });
        }

        let subchart_scopes = Map::default();
        for subchart in &instance.subcharts {
            let section = map_at(&values, &subchart.name).unwrap_or_default();
            let subchart_path = format!("{chart_path}/charts/{}", subchart.name);
            let subchart_scope = self.add_chart(subchart, &subchart_path, section)?;
            subchart_scopes.insert(subchart.name.as_str(), subchart_scope);
        }
        scope.insert("Subcharts", subchart_scopes);

        for (name, source) in chart.templates() {
            // A library chart contributes only its partials.
            if chart.metadata.is_library() && !is_partial(name) {
                continue;
            }
            let file = TemplateFile {
                source,
                scope: scope.clone(),
                chart_path: chart_path.to_owned(),
            };
            self.templates.insert(format!("{chart_path}/{name}"), file);
        }
        Ok(scope)
    }
}

fn is_crd_file(path: &str) -> bool {
    if !path.starts_with("crds/") {
        return false;
    }
    let path = path.to_ascii_lowercase();
    [".yaml", ".yml", ".json"]
        .iter()
        .any(|extension| path.ends_with(extension))
}

/// Makes the template function `lookup`, which gets its answers from the caller of [`render`].
fn lookup_function(lookup: impl Fn(LookupQuery) -> LookupResult + 'static) -> ExtraFunction {
    let call = move |arguments: &[Value]| {
        let argument = |index: usize| {
            let text = arguments.get(index).and_then(Value::as_text);
            text.map(ToString::to_string).unwrap_or_default()
        };
        let query = LookupQuery {
            api_version: argument(0),
            kind: argument(1),
            namespace: argument(2),
            name: argument(3),
        };

        limits::spend_steps(STEPS_PER_LOOKUP)?;
        let found = limits::with_clock_paused(|| lookup(query)).map_err(template::Error::new)?;
        // Kubernetes' client decodes whole numbers as integers, unlike the reader of values.
        let keeps_integers = true;
        Ok(Value::from_json(&found, keeps_integers))
    };
    ExtraFunction {
        name: "lookup",
        params: &[Param::Text; 4],
        call: Box::new(call),
    }
}

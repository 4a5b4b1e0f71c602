//! Runs a chart's templates in Helm's order, which decides whose `define` wins and who sees a change to `.Values`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::scope::{self, VALUES};
use super::{Answer, Inputs, Query};
use crate::chart::values::{Instance, check_schemas, coalesce};
use crate::chart::{Chart, Document, Error, Output};
use crate::template::{self, Extra, Map, Param, Templates, Text, Value, limits};
use crate::yaml;

/// A template's file, and the chart that it belongs to.
struct File<'a> {
    text: &'a Text,
    scope: Map,
    chart_path: String,
}

/// Also gives the defaults of the chart and its subcharts, for the release record.
///
/// Call it inside [`limits::confine`], and once in a process: to save time, it does not free the templates.
pub fn render(
    chart: &Chart,
    given: &Map,
    inputs: &Inputs,
    lookup: impl Fn(Query) -> Answer + 'static,
) -> Result<(Output, Map), Error> {
    limits::working_on("values.yaml");
    let top = Instance::resolve(chart, given)?;
    let values = coalesce(&top, given)?;
    if inputs.checks_schema {
        check_schemas(&top, &values)?;
    }
    inputs.cluster.check_version(&chart.metadata.kube_version)?;

    let mut gathered = Gathered {
        shared: scope::shared(inputs),
        files: BTreeMap::new(),
        output: Output::default(),
    };
    gathered.add(&top, top.name.clone(), values)?;
    let Gathered {
        files, mut output, ..
    } = gathered;
    let mut files = Vec::from_iter(files.into_iter().rev());
    files.sort_by_key(|(path, _)| Reverse(path.matches('/').count()));

    let mut templates = Templates::new(vec![lookup_function(lookup)]);
    for (path, file) in &files {
        templates
            .add(path, file.text.clone())
            .map_err(|error| Error(format!("parse error at {error}")))?;
    }
    let mut total = 0;
    let mut budget = yaml::Budget::default();
    let mut unsound = None;
    for (
        path,
        File {
            scope, chart_path, ..
        },
    ) in files.iter().filter(|(path, _)| !is_partial(path))
    {
        let place = Map::from_iter([
            ("Name", path.clone()),
            ("BasePath", format!("{chart_path}/templates")),
        ]);
        scope.insert("Template", place.viewed_as(&VALUES));
        let text = templates.render(path, scope.viewed_as(&VALUES).into())?;
        total += text.len();
        limits::check_text(total).map_err(|error| error.at(path))?;
        if *path == format!("{}/templates/NOTES.txt", top.name)
            || (inputs.sub_notes && path.ends_with("NOTES.txt"))
        {
            output.notes.extend([
                if output.notes.is_empty() { "" } else { "\n" },
                &String::from_utf8_lossy(&text),
            ]);
        } else if !path.ends_with("NOTES.txt") {
            // As in Helm, a chart's own `fail` is worth more than bad YAML, wherever each is.
            unsound = output.add_file(path, &text, &mut budget).err().or(unsound);
        }
    }
    let defaults = top.defaults.clone();
    std::mem::forget((templates, files, top));
    output.sort();
    unsound.map_or(Ok((output, defaults)), Err)
}

fn is_partial(path: &str) -> bool {
    path.rsplit('/')
        .next()
        .is_some_and(|name| name.starts_with('_'))
}

struct Gathered<'a> {
    /// What every chart's scope holds.
    shared: Map,
    files: BTreeMap<String, File<'a>>,
    output: Output,
}

impl<'a> Gathered<'a> {
    /// Gives the chart's scope, which is `.` at the top of its templates.
    fn add(&mut self, instance: &Instance<'a>, path: String, values: Map) -> template::Result<Map> {
        let chart = instance.chart;
        let subcharts = Map::default();
        let scope = scope::of(
            instance,
            !path.contains('/'),
            &self.shared,
            &values,
            &subcharts,
        );
        for (name, bytes) in chart.other_files().filter(|(name, _)| is_crd_file(name)) {
            limits::spend(bytes.len() / 8).map_err(|error| error.at(name))?;
            self.output.crd_files.push(Document {
                path: format!("{path}/{name}"),
                text: bytes.to_str_lossy().into_owned(),
            });
        }
        for subchart in &instance.subcharts {
            let section = crate::chart::values::table(&values, &subchart.name).unwrap_or_default();
            subcharts.insert(
                subchart.name.as_str(),
                self.add(
                    subchart,
                    format!("{path}/charts/{}", subchart.name),
                    section,
                )?,
            );
        }
        for (name, text) in chart
            .templates()
            .filter(|(name, _)| is_partial(name) || !chart.metadata.is_library())
        {
            self.files.insert(
                format!("{path}/{name}"),
                File {
                    text,
                    scope: scope.clone(),
                    chart_path: path.clone(),
                },
            );
        }
        Ok(scope)
    }
}

fn is_crd_file(path: &str) -> bool {
    path.starts_with("crds/")
        && [".yaml", ".yml", ".json"]
            .iter()
            .any(|ending| path.to_ascii_lowercase().ends_with(ending))
}

fn lookup_function(lookup: impl Fn(Query) -> Answer + 'static) -> Extra {
    let call = move |arguments: &[Value]| {
        let [api_version, kind, namespace, name] = std::array::from_fn(|index| {
            arguments
                .get(index)
                .and_then(Value::as_text)
                .map(ToString::to_string)
                .unwrap_or_default()
        });
        // A loop of lookups must end too, though the clock stands still for each.
        limits::spend(10_000)?;
        let found = limits::off_the_clock(|| {
            lookup(Query {
                api_version,
                kind,
                namespace,
                name,
            })
        });
        Ok(Value::from_json(
            &found.map_err(template::Error::new)?,
            true,
        ))
    };
    Extra {
        name: "lookup",
        params: &[Param::Text; 4],
        call: Box::new(call),
    }
}

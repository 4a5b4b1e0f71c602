//! Builds Helm's built-in objects, such as `.Release`, `.Chart` and `.Values`. Together they are a
//! chart's scope, which is the value of `.` at the top of each of its templates.

use super::files;
use super::request::RenderInputs;
use crate::chart::metadata::{Dependency, Import, Maintainer};
use crate::chart::values::{ChartInstance, leaf_at, map_at};
use crate::template::{
    ANY_MAP, CollectionType, ElementType, Error, Map, Result, TEXT_MAP, Text, Value, function,
    to_yaml,
};

/// The Go type that Helm gives to `.Values`, and to the scope itself.
pub static VALUES_TYPE: CollectionType = CollectionType {
    name: "common.Values",
    element: ElementType::Any,
    methods: &[
        function!("AsMap", |values: &Map| values.viewed_as(&ANY_MAP)),
        function!("YAML", |values: &Map| values_as_yaml(values)?),
        function!("Table", |values: &Map, path: &Text| table(values, path)?),
        function!("PathValue", |values: &Map, path: &Text| {
            path_value(values, path)?
        }),
    ],
};

/// Unlike `toYaml`, this method keeps the final line break.
fn values_as_yaml(values: &Map) -> Result<Vec<u8>> {
    let mut yaml = to_yaml(&values.into())?;
    yaml.push(b'\n');
    Ok(yaml)
}

fn table(values: &Map, path: &Text) -> Result<Map> {
    match map_at(values, &path.to_string()) {
        Some(map) => Ok(map.viewed_as(&VALUES_TYPE)),
        None => Err(Error::new(format!("{path:?} is not a table"))),
    }
}

fn path_value(values: &Map, path: &Text) -> Result<Value> {
    leaf_at(values, &path.to_string()).ok_or_else(|| Error::new(format!("{path:?} is not a value")))
}

/// Returns `.Release` and `.Capabilities`, which every chart of a render shares.
pub fn shared_objects(inputs: &RenderInputs) -> Map {
    let release = Map::from_iter([
        ("Name", Value::from(inputs.name.as_str())),
        ("Namespace", inputs.namespace.as_str().into()),
        ("Revision", Value::int(inputs.revision.into())),
        ("IsUpgrade", inputs.is_upgrade.into()),
        ("IsInstall", (!inputs.is_upgrade).into()),
        ("Service", "Helm".into()),
    ]);
    Map::from_iter([
        ("Release", release.into()),
        ("Capabilities", inputs.cluster.capabilities()),
    ])
}

/// Returns the scope of one chart. The caller adds `.Subcharts`, and `.Template` for each file.
pub fn chart_scope(
    instance: &ChartInstance,
    is_root: bool,
    shared_objects: &Map,
    values: &Map,
) -> Map {
    let scope: Map = shared_objects.snapshot().into_iter().collect();
    scope.insert("Chart", chart_object(instance, is_root));
    scope.insert("Files", files::files_object(instance.chart));
    scope.insert("Values", values.viewed_as(&VALUES_TYPE));
    scope
}

/// Returns `.Chart`, whose fields have their Go names.
fn chart_object(instance: &ChartInstance, is_root: bool) -> Map {
    let metadata = &instance.chart.metadata;
    let chart = string_map([
        ("Name", &instance.name),
        ("APIVersion", &metadata.api_version),
        ("Version", &metadata.version),
        ("AppVersion", &metadata.app_version),
        ("KubeVersion", &metadata.kube_version),
        ("Description", &metadata.description),
        ("Home", &metadata.home),
        ("Icon", &metadata.icon),
        ("Condition", &metadata.condition),
        ("Tags", &metadata.tags),
        ("Type", &metadata.type_),
    ]);

    let annotations = match &metadata.annotations {
        Some(annotations) => {
            let entries = annotations.iter().map(|(key, value)| (key.as_str(), value));
            string_map(entries).viewed_as(&TEXT_MAP)
        }
        None => Map::nil(&TEXT_MAP),
    };
    let dependencies = instance.dependencies.as_deref().unwrap_or_default();

    chart.insert("Annotations", annotations);
    chart.insert(
        "Maintainers",
        list_of(&metadata.maintainers, maintainer_object),
    );
    chart.insert("Dependencies", list_of(dependencies, dependency_object));
    chart.insert("Sources", string_list(&metadata.sources));
    chart.insert("Keywords", string_list(&metadata.keywords));
    chart.insert("Deprecated", metadata.deprecated);
    chart.insert("IsRoot", is_root);
    chart
}

fn maintainer_object(maintainer: &Maintainer) -> Map {
    string_map([
        ("Name", &maintainer.name),
        ("Email", &maintainer.email),
        ("URL", &maintainer.url),
    ])
}

fn dependency_object(dependency: &Dependency) -> Map {
    let object = string_map([
        ("Name", &dependency.name),
        ("Version", &dependency.version),
        ("Repository", &dependency.repository),
        ("Condition", &dependency.condition),
        ("Alias", &dependency.alias),
    ]);
    object.insert("Tags", string_list(&dependency.tags));
    object.insert("Enabled", dependency.enabled);
    object.insert(
        "ImportValues",
        list_of(&dependency.import_values, import_object),
    );
    object
}

fn import_object(import: &Import) -> Map {
    string_map([("child", &import.child), ("parent", &import.parent)]).viewed_as(&TEXT_MAP)
}

fn string_map<'a>(entries: impl IntoIterator<Item = (&'a str, &'a String)>) -> Map {
    entries
        .into_iter()
        .map(|(key, value)| (key, value.as_str()))
        .collect()
}

fn string_list(strings: &[String]) -> Vec<Value> {
    strings
        .iter()
        .map(|string| string.as_str().into())
        .collect()
}

fn list_of<T>(items: &[T], to_object: fn(&T) -> Map) -> Vec<Value> {
    items.iter().map(|item| to_object(item).into()).collect()
}

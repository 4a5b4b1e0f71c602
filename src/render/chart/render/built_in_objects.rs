//! The built-in objects: `.Release`, `.Chart`, `.Values` and the rest.

use super::{Inputs, files};
use crate::chart::metadata::{Dependency, Import, Maintainer};
use crate::chart::values::{Instance, leaf, table};
use crate::template::{Element, Error, Map, TEXT_MAP, Text, Type, Value, function, to_yaml};

/// Helm's type for `.Values` and for the scope itself.
pub static VALUES: Type = Type {
    name: "common.Values",
    element: Element::Any,
    methods: &[
        function!("AsMap", |values: &Map| values
            .viewed_as(&crate::template::ANY_MAP)),
        function!("YAML", |values: &Map| [
            to_yaml(&values.into())?,
            vec![b'\n']
        ]
        .concat()),
        function!("Table", |values: &Map, path: &Text| {
            table(values, &path.to_string())
                .ok_or_else(|| Error::new(format!("{path:?} is not a table")))?
                .viewed_as(&VALUES)
        }),
        function!("PathValue", |values: &Map, path: &Text| {
            leaf(values, &path.to_string())
                .ok_or_else(|| Error::new(format!("{path:?} is not a value")))?
        }),
    ],
};

pub fn shared(inputs: &Inputs) -> Map {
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

pub fn of(instance: &Instance, is_root: bool, shared: &Map, values: &Map, subcharts: &Map) -> Map {
    let scope = Map::from_iter(shared.snapshot());
    scope.insert("Chart", chart(instance, is_root));
    scope.insert("Files", files::of(instance.chart));
    scope.insert("Values", values.viewed_as(&VALUES));
    scope.insert("Subcharts", subcharts);
    scope
}

fn texts<'a>(entries: impl IntoIterator<Item = (&'a str, &'a String)>) -> Map {
    entries
        .into_iter()
        .map(|(key, text)| (key, text.as_str()))
        .collect()
}

fn list<T>(items: &[T], convert: impl Fn(&T) -> Value) -> Vec<Value> {
    items.iter().map(convert).collect()
}

fn chart(instance: &Instance, is_root: bool) -> Map {
    let metadata = &instance.chart.metadata;
    let chart = texts([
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
    let annotations = metadata
        .annotations
        .as_ref()
        .map(|all| texts(all.iter().map(|(key, text)| (key.as_str(), text))));
    let maintainer = |Maintainer { name, email, url }: &_| {
        texts([("Name", name), ("Email", email), ("URL", url)]).into()
    };
    chart.insert(
        "Annotations",
        annotations.map_or_else(|| Map::nil(&TEXT_MAP), |map| map.viewed_as(&TEXT_MAP)),
    );
    chart.insert("Maintainers", list(&metadata.maintainers, maintainer));
    chart.insert(
        "Dependencies",
        list(
            instance.dependencies.as_deref().unwrap_or_default(),
            dependency,
        ),
    );
    chart.insert(
        "Sources",
        list(&metadata.sources, |source| source.as_str().into()),
    );
    chart.insert(
        "Keywords",
        list(&metadata.keywords, |keyword| keyword.as_str().into()),
    );
    chart.insert("Deprecated", metadata.deprecated);
    chart.insert("IsRoot", is_root);
    chart
}

fn dependency(dependency: &Dependency) -> Value {
    let Dependency {
        name,
        version,
        repository,
        condition,
        alias,
        tags,
        enabled,
        import_values,
    } = dependency;
    let map = texts([
        ("Name", name),
        ("Version", version),
        ("Repository", repository),
        ("Condition", condition),
        ("Alias", alias),
    ]);
    let import = |Import { child, parent }: &_| {
        texts([("child", child), ("parent", parent)])
            .viewed_as(&TEXT_MAP)
            .into()
    };
    map.insert("Tags", list(tags, |tag| tag.as_str().into()));
    map.insert("Enabled", *enabled);
    map.insert("ImportValues", list(import_values, import));
    map.into()
}

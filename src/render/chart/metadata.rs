//! Reads and validates `Chart.yaml`. The types serialise as Helm's release record holds them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::error::{LoadError, MetadataError};
use super::files::{Files, find_file};
use crate::golang::letters::is_print;
use crate::version;
use crate::yaml::{self, Node};

/// The limit on a chart's name, and on its version.
const MAX_NAME_BYTES: usize = 250;

/// The content of `Chart.yaml`, field for field. A text field that is absent is empty.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartMetadata {
    /// The chart format, which is `v1` or `v2`.
    pub api_version: String,
    pub name: String,
    pub version: String,
    pub app_version: String,
    /// The range of Kubernetes versions that the chart supports.
    pub kube_version: String,
    pub description: String,
    pub home: String,
    pub icon: String,
    /// Templates can read this, but only the field of a [`Dependency`] has an effect.
    pub condition: String,
    /// Templates can read this, but only the field of a [`Dependency`] has an effect.
    pub tags: String,
    /// It is `application`, `library`, or empty for an application.
    #[serde(rename = "type")]
    pub type_: String,
    pub deprecated: bool,
    pub sources: Vec<String>,
    pub keywords: Vec<String>,
    pub maintainers: Vec<Maintainer>,
    /// It is `None` if the field is absent, which a template can tell from an empty map.
    pub annotations: Option<BTreeMap<String, String>>,
    /// It is `None` if the field is absent, which to Helm is not the same as an empty list.
    pub dependencies: Option<Vec<Dependency>>,
}

/// One entry of `maintainers`.
#[derive(Debug, Clone, Serialize)]
pub struct Maintainer {
    pub name: String,
    pub email: String,
    pub url: String,
}

/// One entry of `dependencies`, which declares a subchart.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Dependency {
    /// The name of the subchart.
    pub name: String,
    /// The range that the subchart's version must be in.
    pub version: String,
    /// The URL that the subchart is fetched from.
    pub repository: String,
    /// Dotted paths into the values, separated by commas. The first that holds a boolean enables or
    /// disables the subchart.
    pub condition: String,
    /// The name under which the subchart is used, if that is not its own.
    pub alias: String,
    /// Keys under `tags` in the values, which decide if no condition does.
    pub tags: Vec<String>,
    /// Whether the subchart takes part. This is computed from the values when a chart is rendered.
    pub enabled: bool,
    pub import_values: Vec<Import>,
}

/// One entry of `import-values`, which copies a map from a subchart's values to its parent's.
#[derive(Debug, Clone, Serialize)]
pub struct Import {
    /// The dotted path of the map in the subchart's values.
    pub child: String,
    /// The dotted path in the parent's values, where `.` is the top.
    pub parent: String,
}

impl ChartMetadata {
    /// Reads `Chart.yaml`, and the `requirements.yaml` of older charts, from a chart's own files.
    pub(super) fn read(files: &Files, budget: &mut yaml::Budget) -> Result<Self, LoadError> {
        let chart_yaml =
            parse_file(files, "Chart.yaml", budget)?.ok_or(LoadError::EmptyChartYaml)?;
        let mut metadata =
            decode_metadata(&chart_yaml).map_err(LoadError::in_file("Chart.yaml"))?;

        if let Some(requirements) = parse_file(files, "requirements.yaml", budget)? {
            let listed = list_field(&requirements, "dependencies", decode_dependency)
                .map_err(LoadError::in_file("requirements.yaml"))?;
            metadata.dependencies = listed.or(metadata.dependencies);
        }

        metadata.validate()?;
        Ok(metadata)
    }

    /// Returns whether this is a library chart, which only offers templates to other charts.
    pub fn is_library(&self) -> bool {
        self.type_ == "library"
    }

    fn validate(&self) -> Result<(), MetadataError> {
        if !matches!(self.api_version.as_str(), "v1" | "v2") {
            return Err(MetadataError::ApiVersion);
        }
        let name = self.name.as_str();
        if matches!(name, "" | "." | "..") || name.len() > MAX_NAME_BYTES || name.contains('/') {
            return Err(MetadataError::Name);
        }
        if self.version.len() > MAX_NAME_BYTES || version::parse(&self.version).is_err() {
            return Err(MetadataError::Version(self.version.clone()));
        }
        if !matches!(self.type_.as_str(), "" | "application" | "library") {
            return Err(MetadataError::Type);
        }
        validate_dependencies(self.dependencies.as_deref().unwrap_or_default())
    }
}

impl Dependency {
    /// Returns the name under which the subchart is used.
    pub fn alias_or_name(&self) -> &str {
        if self.alias.is_empty() {
            &self.name
        } else {
            &self.alias
        }
    }
}

fn validate_dependencies(dependencies: &[Dependency]) -> Result<(), MetadataError> {
    let is_allowed_in_alias = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    for dependency in dependencies {
        if !dependency.alias.bytes().all(is_allowed_in_alias) {
            return Err(MetadataError::Alias(dependency.alias.clone()));
        }
    }

    let mut seen = BTreeSet::new();
    for name in dependencies.iter().map(Dependency::alias_or_name) {
        if !seen.insert(name) {
            return Err(MetadataError::RepeatedDependency(name.to_owned()));
        }
    }
    Ok(())
}

/// Returns the first document of a file, or `None` if the file is absent or empty.
fn parse_file(
    files: &Files,
    path: &'static str,
    budget: &mut yaml::Budget,
) -> Result<Option<Node>, LoadError> {
    let content = find_file(files, path).unwrap_or_default();
    let text = yaml::decode(content).map_err(LoadError::in_file(path))?;
    let document = yaml::parse_first(text.as_bytes(), budget).map_err(LoadError::in_file(path))?;
    Ok(document.filter(|document| !document.is_null()))
}

fn decode_metadata(node: &Node) -> Result<ChartMetadata, yaml::Error> {
    Ok(ChartMetadata {
        api_version: text_field_or(node, "apiVersion", "v1")?,
        name: text_field(node, "name")?,
        version: text_field(node, "version")?,
        app_version: text_field(node, "appVersion")?,
        kube_version: text_field(node, "kubeVersion")?,
        description: text_field(node, "description")?,
        home: text_field(node, "home")?,
        icon: text_field(node, "icon")?,
        condition: text_field(node, "condition")?,
        tags: text_field(node, "tags")?,
        type_: text_field(node, "type")?,
        deprecated: boolean_field(node, "deprecated")?,
        sources: list_field(node, "sources", sanitised_text)?.unwrap_or_default(),
        keywords: list_field(node, "keywords", sanitised_text)?.unwrap_or_default(),
        maintainers: list_field(node, "maintainers", decode_maintainer)?.unwrap_or_default(),
        annotations: node
            .struct_field("annotations")?
            .map(Node::as_text_map)
            .transpose()?,
        dependencies: list_field(node, "dependencies", decode_dependency)?,
    })
}

fn decode_maintainer(node: &Node) -> Result<Maintainer, yaml::Error> {
    Ok(Maintainer {
        name: text_field(node, "name")?,
        email: text_field(node, "email")?,
        url: text_field(node, "url")?,
    })
}

fn decode_dependency(node: &Node) -> Result<Dependency, yaml::Error> {
    Ok(Dependency {
        name: text_field(node, "name")?,
        version: text_field(node, "version")?,
        repository: text_field(node, "repository")?,
        condition: text_field(node, "condition")?,
        alias: text_field(node, "alias")?,
        tags: list_field(node, "tags", sanitised_text)?.unwrap_or_default(),
        enabled: boolean_field(node, "enabled")?,
        import_values: list_field(node, "import-values", decode_import)?.unwrap_or_default(),
    })
}

/// An entry is a map with `child` and `parent`, or the name of one of the subchart's `exports`.
fn decode_import(node: &Node) -> Result<Import, yaml::Error> {
    // Helm formats an absent path with `%v`, and then uses that as a key.
    const ABSENT: &str = "<nil>";

    Ok(match node.text() {
        Some(export) => Import {
            child: format!("exports.{export}"),
            parent: ".".to_owned(),
        },
        None => Import {
            child: text_field_or(node, "child", ABSENT)?,
            parent: text_field_or(node, "parent", ABSENT)?,
        },
    })
}

/// Reads a scalar, and cleans it as Helm does: each white space character becomes a space, and what
/// cannot be printed is dropped.
fn sanitised_text(node: &Node) -> Result<String, yaml::Error> {
    let text = node.coerce_to_string()?.unwrap_or_default();
    Ok(text
        .chars()
        .map(|character| {
            if character.is_whitespace() {
                ' '
            } else {
                character
            }
        })
        .filter(|character| is_print(*character))
        .collect())
}

fn text_field(node: &Node, key: &str) -> Result<String, yaml::Error> {
    node.struct_field(key)?
        .map_or(Ok(String::new()), sanitised_text)
}

fn text_field_or(node: &Node, key: &str, if_empty: &str) -> Result<String, yaml::Error> {
    let text = text_field(node, key)?;
    Ok(if text.is_empty() {
        if_empty.to_owned()
    } else {
        text
    })
}

fn boolean_field(node: &Node, key: &str) -> Result<bool, yaml::Error> {
    let Some(value) = node.struct_field(key)? else {
        return Ok(false);
    };
    value
        .to_json()?
        .as_bool()
        .ok_or_else(|| value.type_error("true or false"))
}

/// Returns `None` if the field is absent.
fn list_field<T>(
    node: &Node,
    key: &str,
    decode_item: fn(&Node) -> Result<T, yaml::Error>,
) -> Result<Option<Vec<T>>, yaml::Error> {
    let Some(list) = node.struct_field(key)? else {
        return Ok(None);
    };
    let yaml::NodeContent::List(items) = &list.content else {
        return Err(list.type_error("a list"));
    };
    let decoded = items.iter().map(decode_item).collect::<Result<_, _>>()?;
    Ok(Some(decoded))
}

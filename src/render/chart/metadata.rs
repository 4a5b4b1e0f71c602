//! `Chart.yaml`. It serialises as Helm's release record holds it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Error, Files, file};
use crate::golang::letters::is_print;
use crate::text::one_line;
use crate::version;
use crate::yaml::{self, Node};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub api_version: String,
    pub name: String,
    pub version: String,
    pub app_version: String,
    pub kube_version: String,
    pub description: String,
    pub home: String,
    pub icon: String,
    pub condition: String,
    pub tags: String,
    #[serde(rename = "type")]
    pub type_: String,
    pub deprecated: bool,
    pub sources: Vec<String>,
    pub keywords: Vec<String>,
    pub maintainers: Vec<Maintainer>,
    pub annotations: Option<BTreeMap<String, String>>,
    /// To Helm, an empty list is not the same as none.
    pub dependencies: Option<Vec<Dependency>>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Maintainer {
    pub name: String,
    pub email: String,
    pub url: String,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Dependency {
    pub name: String,
    pub version: String,
    pub repository: String,
    pub condition: String,
    pub alias: String,
    pub tags: Vec<String>,
    pub enabled: bool,
    pub import_values: Vec<Import>,
}

/// From a dotted path in a subchart's values to one in its parent's, where `.` is the top.
#[derive(Debug, Clone, Serialize)]
pub struct Import {
    pub child: String,
    pub parent: String,
}

type Parsed<T> = Result<T, yaml::Error>;

impl Metadata {
    pub(super) fn read(files: &Files, budget: &mut yaml::Budget) -> Result<Self, Error> {
        let mut document = |path: &str| {
            let node = yaml::decode(file(files, path).unwrap_or_default())
                .and_then(|text| yaml::parse_first(text.as_bytes(), budget));
            node.map(|node| node.filter(|node| !node.is_null()))
                .map_err(|error| Error(format!("{path}: {error}")))
        };
        let chart = document("Chart.yaml")?
            .ok_or_else(|| Error("Chart.yaml is missing or empty".to_owned()))?;
        let mut metadata =
            Self::decode(&chart).map_err(|error| Error(format!("Chart.yaml: {error}")))?;
        if let Some(requirements) = document("requirements.yaml")? {
            let listed = dependencies(&requirements)
                .map_err(|error| Error(format!("requirements.yaml: {error}")))?;
            metadata.dependencies = listed.or(metadata.dependencies);
        }
        metadata.problem().map_or(Ok(metadata), |problem| {
            Err(Error(format!("Chart.yaml: {problem}")))
        })
    }

    pub fn is_library(&self) -> bool {
        self.type_ == "library"
    }

    fn decode(node: &Node) -> Parsed<Self> {
        let maintainer = |node: &Node| {
            Ok(Maintainer {
                name: text(node, "name")?,
                email: text(node, "email")?,
                url: text(node, "url")?,
            })
        };
        Ok(Self {
            api_version: Some(text(node, "apiVersion")?)
                .filter(|version| !version.is_empty())
                .unwrap_or_else(|| "v1".to_owned()),
            name: text(node, "name")?,
            version: text(node, "version")?,
            app_version: text(node, "appVersion")?,
            kube_version: text(node, "kubeVersion")?,
            description: text(node, "description")?,
            home: text(node, "home")?,
            icon: text(node, "icon")?,
            condition: text(node, "condition")?,
            tags: text(node, "tags")?,
            type_: text(node, "type")?,
            deprecated: flag(node, "deprecated")?,
            sources: list(node, "sources", printable)?.unwrap_or_default(),
            keywords: list(node, "keywords", printable)?.unwrap_or_default(),
            maintainers: list(node, "maintainers", maintainer)?.unwrap_or_default(),
            annotations: node
                .field("annotations")?
                .map(Node::as_text_map)
                .transpose()?,
            dependencies: dependencies(node)?,
        })
    }

    fn problem(&self) -> Option<String> {
        let Self { name, version, .. } = self;
        let mut seen = BTreeSet::new();
        let is_alias = |alias: &str| {
            alias
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        let dependencies = || self.dependencies.iter().flatten();
        Some(if !["v1", "v2"].contains(&self.api_version.as_str()) {
            "`apiVersion` must be v1 or v2".to_owned()
        } else if ["", ".", ".."].contains(&name.as_str()) || name.len() > 250 || name.contains('/')
        {
            "`name` must be given, and hold no path".to_owned()
        } else if version.len() > 250 || version::parse(version).is_err() {
            format!("{:?} is not a version such as 1.2.3", one_line(version, 80))
        } else if !["", "application", "library"].contains(&self.type_.as_str()) {
            "`type` must be application or library".to_owned()
        } else if let Some(dependency) =
            dependencies().find(|dependency| !is_alias(&dependency.alias))
        {
            format!(
                "the alias {:?} may hold only letters, digits, _ and -",
                one_line(&dependency.alias, 80)
            )
        } else {
            let repeated = dependencies()
                .map(Dependency::alias_or_name)
                .find(|name| !seen.insert(*name))?;
            format!(
                "more than one dependency has the name or alias {:?}",
                one_line(repeated, 80)
            )
        })
    }
}

impl Dependency {
    pub fn alias_or_name(&self) -> &str {
        if self.alias.is_empty() {
            &self.name
        } else {
            &self.alias
        }
    }
}

fn dependencies(node: &Node) -> Parsed<Option<Vec<Dependency>>> {
    let import = |node: &Node| match node.text() {
        Some(export) => Ok(Import {
            child: format!("exports.{export}"),
            parent: ".".to_owned(),
        }),
        None => {
            let path = |key| {
                text(node, key).map(|path| {
                    if path.is_empty() {
                        "<nil>".to_owned()
                    } else {
                        path
                    }
                })
            };
            Ok(Import {
                child: path("child")?,
                parent: path("parent")?,
            })
        }
    };
    list(node, "dependencies", |node| {
        Ok(Dependency {
            name: text(node, "name")?,
            version: text(node, "version")?,
            repository: text(node, "repository")?,
            condition: text(node, "condition")?,
            alias: text(node, "alias")?,
            tags: list(node, "tags", printable)?.unwrap_or_default(),
            enabled: flag(node, "enabled")?,
            import_values: list(node, "import-values", import)?.unwrap_or_default(),
        })
    })
}

/// As Helm cleans it: white space becomes a space, and what cannot be printed goes.
fn printable(node: &Node) -> Parsed<String> {
    let text = node.coerced()?.unwrap_or_default();
    Ok(text
        .chars()
        .map(|rune| if rune.is_whitespace() { ' ' } else { rune })
        .filter(|rune| is_print(*rune))
        .collect())
}

fn text(node: &Node, key: &str) -> Parsed<String> {
    node.field(key)?.map_or(Ok(String::new()), printable)
}

fn flag(node: &Node, key: &str) -> Parsed<bool> {
    node.field(key)?.map_or(Ok(false), |value| {
        value
            .to_json()?
            .as_bool()
            .ok_or_else(|| value.expected("true or false"))
    })
}

fn list<T>(node: &Node, key: &str, item: impl Fn(&Node) -> Parsed<T>) -> Parsed<Option<Vec<T>>> {
    let items = node.field(key)?.map(|list| match &list.content {
        yaml::Content::List(items) => items.iter().map(item).collect(),
        _ => Err(list.expected("a list")),
    });
    items.transpose()
}

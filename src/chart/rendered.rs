//! A rendered chart, sorted into its CRDs, its manifest and its hooks.

use serde_json::Value;

use super::{Chart, Error};
use crate::yaml;

const SOURCE: &str = "# Source: ";

#[derive(Debug, Default)]
pub struct Rendered {
    /// From `crds/` folders.
    pub crds: Vec<Value>,
    /// In the order of installation.
    pub objects: Vec<Value>,
    /// The text of `objects`, as Helm's release record holds it.
    pub manifest: String,
    pub hooks: Vec<Hook>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Document {
    /// The template that it came from.
    pub path: String,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hook {
    pub document: Document,
    pub kind: String,
    pub name: String,
    pub events: Vec<String>,
    pub weight: i64,
    pub delete_policies: Vec<String>,
}

impl Rendered {
    /// Reads what `helm template --include-crds` prints.
    pub fn parse(output: &str, chart: &Chart) -> Result<Self, Error> {
        let (mut rendered, mut budget) = (Self::default(), yaml::Budget::default());
        for document in split(output.trim_start(), chart)? {
            let objects = objects_within(&document.text, &mut budget)
                .map_err(|error| Error(format!("{}: {error}", document.path)))?;
            match objects.first() {
                _ if is_crd_file(&document.path) => rendered.crds.extend(objects),
                Some(object) if object["metadata"]["annotations"]["helm.sh/hook"].is_string() => {
                    rendered.hooks.push(Hook::new(object, document));
                }
                _ => {
                    rendered.manifest.extend(["---\n", SOURCE, &document.path, "\n", &document.text]);
                    rendered.objects.extend(objects);
                }
            }
        }
        Ok(rendered)
    }
}

impl Hook {
    fn new(object: &Value, document: Document) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let annotation = |key: &str| text(&object["metadata"]["annotations"][key]);
        let words = |key| -> Vec<_> {
            annotation(key).split(',').map(|word| word.trim().to_lowercase()).filter(|word| !word.is_empty()).collect()
        };
        Self {
            document,
            kind: text(&object["kind"]),
            name: text(&object["metadata"]["name"]),
            events: words("helm.sh/hook").iter().map(|event| event.replace("test-success", "test")).collect(),
            weight: annotation("helm.sh/hook-weight").parse().unwrap_or(0),
            delete_policies: words("helm.sh/hook-delete-policy"),
        }
    }
}

fn split<'a>(mut output: &'a str, chart: &Chart) -> Result<Vec<Document>, Error> {
    let files = chart.all_files();
    let frame = |text: &'a str| text.strip_prefix("---\n")?.strip_prefix(SOURCE)?.split_once('\n');
    let mut documents = Vec::new();
    while let Some((path, rest)) = frame(output) {
        // A file of `crds/` is printed whole, and one that `helm template` once made has source lines of its own.
        let is_printed = |(name, bytes): &&(&str, &[u8])| {
            is_crd_file(path) && path.ends_with(name) && rest.as_bytes().starts_with(bytes)
        };
        let whole =
            rest.floor_char_boundary(files.iter().filter(is_printed).map(|(_, bytes)| bytes.len()).max().unwrap_or(0));
        let end = rest[whole..].find(&format!("\n---\n{SOURCE}")).map_or(rest.len(), |offset| whole + offset + 1);
        documents.push(Document { path: path.to_owned(), text: rest[..end].to_owned() });
        output = &rest[end..];
    }
    // Taking this for a chart with no objects would prune them all.
    if !output.is_empty() {
        return Err(Error("Helm printed something other than a rendered chart".to_owned()));
    }
    Ok(documents)
}

fn is_crd_file(path: &str) -> bool {
    let parts: Vec<_> = path.split('/').skip(1).collect();
    parts.chunks(2).find(|pair| pair[0] != "charts").is_some_and(|pair| pair[0] == "crds")
}

/// The objects in a manifest, with lists flattened.
pub fn objects_in(manifest: &str) -> Result<Vec<Value>, Error> {
    objects_within(manifest, &mut yaml::Budget::default())
}

fn objects_within(manifest: &str, budget: &mut yaml::Budget) -> Result<Vec<Value>, Error> {
    let syntax = |error| Error(format!("the rendered text is not valid YAML: {error}"));
    let mut objects = Vec::new();
    for node in yaml::parse(manifest, budget).map_err(syntax)? {
        flatten(node.to_json().map_err(syntax)?, &mut objects)?;
    }
    Ok(objects)
}

fn flatten(mut value: Value, objects: &mut Vec<Value>) -> Result<(), Error> {
    let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value.get("items").is_some();
    match value {
        Value::Null => {}
        _ if is_list => {
            if let Value::Array(items) = value["items"].take() {
                items.into_iter().try_for_each(|item| flatten(item, objects))?;
            }
        }
        _ if value["apiVersion"].is_string() && value["kind"].is_string() && value["metadata"].is_object() => {
            objects.push(value)
        }
        _ => return Err(Error("a rendered object lacks apiVersion, kind or metadata".to_owned())),
    }
    Ok(())
}

//! Splits what a chart's templates print into documents, and sorts those into manifests and hooks,
//! as Helm does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::error::RenderError;
use super::order::install_rank;
use crate::yaml::{self, Node};

/// Helm writes this before each document of a manifest. The template's path follows it.
pub const SOURCE_HEADER: &str = "---\n# Source: ";

const HOOK_EVENTS: [&str; 9] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-rollback",
    "post-rollback",
    "pre-delete",
    "post-delete",
    "test",
];

/// The documents that a chart renders to.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RenderOutput {
    /// The files of the `crds/` folders. Each is whole, however many YAML documents it has.
    pub crd_files: Vec<RenderedDocument>,
    /// The documents that are not hooks, each with its kind, in the order of installation.
    pub manifests: Vec<(String, RenderedDocument)>,
    pub hooks: Vec<Hook>,
    /// The rendered `NOTES.txt`.
    pub notes: String,
}

/// One YAML document that a chart rendered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RenderedDocument {
    /// The template that it came from, such as `web/templates/service.yaml`.
    pub path: String,
    pub text: String,
}

/// A document with the annotation `helm.sh/hook`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    pub document: RenderedDocument,
    /// The object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// When the hook runs, such as `pre-install`.
    pub events: Vec<String>,
    /// The value of `helm.sh/hook-weight`. Hooks with a lower weight run first.
    pub weight: i64,
    /// The entries of `helm.sh/hook-delete-policy`, such as `hook-succeeded`.
    pub delete_policies: Vec<String>,
}

impl RenderedDocument {
    /// Returns the document as it stands in a manifest, under its `# Source:` header. It comes in
    /// parts, so that the caller can join or write them without a copy in between.
    pub fn manifest_parts(&self) -> [&str; 5] {
        [SOURCE_HEADER, &self.path, "\n", &self.text, "\n"]
    }
}

impl RenderOutput {
    /// Adds all the documents that the template at `path` printed.
    pub(super) fn add_file(
        &mut self,
        path: &str,
        printed: &[u8],
        budget: &mut yaml::Budget,
    ) -> Result<(), RenderError> {
        let text = str::from_utf8(printed).map_err(|_| RenderError::OutputNotUtf8 {
            path: path.to_owned(),
        })?;
        for document in Self::split_documents(text) {
            self.add_document(path, document, budget)?;
        }
        Ok(())
    }

    /// Adds one document, as a manifest or as a hook.
    pub(super) fn add_document(
        &mut self,
        path: &str,
        text: &str,
        budget: &mut yaml::Budget,
    ) -> Result<(), RenderError> {
        let head =
            DocumentHead::parse(text, budget).map_err(|source| RenderError::OutputNotYaml {
                path: path.to_owned(),
                source,
            })?;
        let document = RenderedDocument {
            path: path.to_owned(),
            text: text.to_owned(),
        };

        let Some(events) = head.hook_events() else {
            self.manifests.push((head.kind, document));
            return Ok(());
        };
        // Helm drops a hook that names an event which it does not know.
        if events
            .iter()
            .all(|event| HOOK_EVENTS.contains(&event.as_str()))
        {
            self.hooks.push(Hook {
                document,
                events,
                weight: head.hook_weight(),
                delete_policies: head
                    .annotation_list("helm.sh/hook-delete-policy")
                    .unwrap_or_default(),
                kind: head.kind,
                name: head.name,
            });
        }
        Ok(())
    }

    /// Sorts by kind and then by path. The documents of one kind in one file keep their order.
    pub(super) fn sort(&mut self) {
        let sort_key = |kind: &String, document: &RenderedDocument| {
            (install_rank(kind), kind.clone(), document.path.clone())
        };
        self.manifests
            .sort_by_cached_key(|(kind, document)| sort_key(kind, document));
        self.hooks
            .sort_by_cached_key(|hook| sort_key(&hook.kind, &hook.document));
    }

    /// Returns what `helm template` prints, in parts that the caller joins or writes.
    pub fn helm_template_parts(&self) -> Vec<&str> {
        let manifests = self.manifests.iter().map(|(_, document)| document);
        let mut parts: Vec<_> = self
            .crd_files
            .iter()
            .chain(manifests)
            .flat_map(RenderedDocument::manifest_parts)
            .collect();

        // Helm trims the white space from the end of the manifests, and adds one line break.
        while parts.last().is_some_and(|last| last.trim().is_empty()) {
            parts.pop();
        }
        if let Some(last) = parts.last_mut() {
            *last = last.trim_end();
        }
        parts.push("\n");

        parts.extend(
            self.hooks
                .iter()
                .flat_map(|hook| hook.document.manifest_parts()),
        );
        parts
    }

    /// Splits text into documents as Helm does: at every `---` that starts a line, whatever follows
    /// it, and without regard to YAML. Empty documents are dropped.
    pub fn split_documents(text: &str) -> impl Iterator<Item = &str> {
        // These are the characters of `\s` in Go's regular expressions.
        const SPACES: [char; 5] = [' ', '\t', '\n', '\x0C', '\r'];
        const SEPARATOR: &[u8] = b"\n---";

        let mut text = text.trim_start();
        if let Some(after_separator) = text.strip_prefix("---") {
            text = after_separator.trim_start_matches(SPACES);
        }

        let mut unsplit = Some(text);
        let documents = std::iter::from_fn(move || {
            let text = unsplit.take()?;
            let Some(end) = memchr::memmem::find(text.as_bytes(), SEPARATOR) else {
                return Some(text);
            };
            unsplit = Some(text[end + SEPARATOR.len()..].trim_start_matches(SPACES));
            Some(text[..end].trim_end_matches(SPACES))
        });
        documents
            .map(str::trim_start)
            .filter(|document| !document.is_empty())
    }
}

/// The only fields of a document that Helm reads when it renders.
#[derive(Default)]
struct DocumentHead {
    kind: String,
    name: String,
    annotations: BTreeMap<String, String>,
}

impl DocumentHead {
    /// Like Helm, this refuses a document that cannot become JSON, wherever in it the mistake is.
    fn parse(text: &str, budget: &mut yaml::Budget) -> Result<Self, yaml::Error> {
        let mut head = Self::default();
        let document = match yaml::parse_first(text.as_bytes(), budget)? {
            Some(document) if !document.is_null() => document,
            _ => return Ok(head),
        };
        document.check_json_compatible()?;

        // The API version is not used here, but Helm refuses one that is not a scalar.
        text_field(&document, "apiVersion")?;
        head.kind = text_field(&document, "kind")?;
        if let Some(metadata) = document.struct_field("metadata")? {
            head.name = text_field(metadata, "name")?;
            if let Some(annotations) = metadata.struct_field("annotations")? {
                head.annotations = annotations.as_text_map()?;
            }
        }
        Ok(head)
    }

    /// Returns the events of a hook, or `None` if the document is no hook.
    fn hook_events(&self) -> Option<Vec<String>> {
        let mut events = self.annotation_list("helm.sh/hook")?;
        for event in &mut events {
            // This is Helm 2's name for the event.
            if event == "test-success" {
                *event = "test".to_owned();
            }
        }
        Some(events)
    }

    /// A weight that is absent or not a number is 0.
    fn hook_weight(&self) -> i64 {
        let weight = self.annotations.get("helm.sh/hook-weight");
        weight.and_then(|weight| weight.parse().ok()).unwrap_or(0)
    }

    /// Reads an annotation as a list that is separated by commas, in lower case.
    fn annotation_list(&self, key: &str) -> Option<Vec<String>> {
        let entries = self.annotations.get(key)?.split(',');
        Some(entries.map(|entry| entry.trim().to_lowercase()).collect())
    }
}

fn text_field(node: &Node, key: &str) -> Result<String, yaml::Error> {
    match node.struct_field(key)? {
        Some(value) => Ok(value.coerce_to_string()?.unwrap_or_default().into_owned()),
        None => Ok(String::new()),
    }
}

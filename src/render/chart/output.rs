//! What a chart renders to: its documents, told apart and ordered as Helm does it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Error;
use super::order::install_rank;
use crate::yaml::{self, Node};

const EVENTS: [&str; 9] = [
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

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Output {
    /// The files of `crds/`, whole.
    pub crd_files: Vec<Document>,
    /// Each with its kind.
    pub manifests: Vec<(String, Document)>,
    pub hooks: Vec<Hook>,
    pub notes: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Document {
    /// The template that it came from.
    pub path: String,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    pub document: Document,
    pub kind: String,
    pub name: String,
    pub events: Vec<String>,
    pub weight: i64,
    pub delete_policies: Vec<String>,
}

impl Document {
    /// As it stands in a manifest.
    pub fn framed(&self) -> [&str; 5] {
        ["---\n# Source: ", &self.path, "\n", &self.text, "\n"]
    }
}

impl Output {
    /// Adds what one template printed.
    pub(super) fn add_file(
        &mut self,
        path: &str,
        text: &[u8],
        budget: &mut yaml::Budget,
    ) -> Result<(), Error> {
        let text = str::from_utf8(text)
            .map_err(|_| Error(format!("YAML parse error on {path}: it is not valid UTF-8")))?;
        split(text).try_for_each(|document| self.add_document(path, document, budget))
    }

    pub(super) fn add_document(
        &mut self,
        path: &str,
        text: &str,
        budget: &mut yaml::Budget,
    ) -> Result<(), Error> {
        let head = yaml::parse_first(text.as_bytes(), budget)
            .and_then(|node| node.as_ref().map_or(Ok(Head::default()), Head::of));
        let Head {
            kind,
            name,
            annotations,
        } = head.map_err(|error| Error(format!("YAML parse error on {path}: {error}")))?;
        let document = Document {
            path: path.to_owned(),
            text: text.to_owned(),
        };
        let words = |key: &str| {
            Some(
                annotations
                    .get(key)?
                    .split(',')
                    .map(|word| word.trim().to_lowercase())
                    .collect::<Vec<_>>(),
            )
        };
        let Some(events) = words("helm.sh/hook") else {
            self.manifests.push((kind, document));
            return Ok(());
        };
        let events: Vec<_> = events
            .into_iter()
            .map(|event| {
                if event == "test-success" {
                    "test".to_owned()
                } else {
                    event
                }
            })
            .collect();
        // Helm drops a hook that names an event it does not know.
        if events.iter().all(|event| EVENTS.contains(&event.as_str())) {
            let weight = annotations
                .get("helm.sh/hook-weight")
                .and_then(|weight| weight.parse().ok())
                .unwrap_or(0);
            let delete_policies = words("helm.sh/hook-delete-policy").unwrap_or_default();
            self.hooks.push(Hook {
                document,
                kind,
                name,
                events,
                weight,
                delete_policies,
            });
        }
        Ok(())
    }

    /// By kind, then by path, then as they stood in their file.
    pub(super) fn sort(&mut self) {
        let key = |kind: &String, document: &Document| {
            (install_rank(kind), kind.clone(), document.path.clone())
        };
        self.manifests
            .sort_by_cached_key(|(kind, document)| key(kind, document));
        self.hooks
            .sort_by_cached_key(|hook| key(&hook.kind, &hook.document));
    }

    /// What `helm template` prints, in parts.
    pub fn printed(&self) -> Vec<&str> {
        let documents = self
            .crd_files
            .iter()
            .chain(self.manifests.iter().map(|(_, document)| document));
        let mut parts = Vec::from_iter(documents.flat_map(Document::framed));
        while parts.pop_if(|last| last.trim().is_empty()).is_some() {}
        parts
            .iter_mut()
            .rev()
            .take(1)
            .for_each(|last| *last = last.trim_end());
        parts.push("\n");
        parts.extend(self.hooks.iter().flat_map(|hook| hook.document.framed()));
        parts
    }

    /// The documents of what was printed, for `--show-only`.
    pub fn pieces(text: &str) -> impl Iterator<Item = &str> {
        split(text)
    }
}

/// At every `---` that starts a line, whatever follows it, and without regard to YAML.
fn split(text: &str) -> impl Iterator<Item = &str> {
    const SPACES: [char; 5] = [' ', '\t', '\n', '\x0C', '\r'];
    let text = text.trim_start();
    let mut rest = Some(
        text.strip_prefix("---")
            .map_or(text, |rest| rest.trim_start_matches(SPACES)),
    );
    let documents = std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some(at) = memchr::memmem::find(text.as_bytes(), b"\n---") else {
            return Some(text);
        };
        rest = Some(text[at + 4..].trim_start_matches(SPACES));
        Some(text[..at].trim_end_matches(SPACES))
    });
    documents
        .map(str::trim_start)
        .filter(|document| !document.is_empty())
}

/// All that Helm reads of a document, though it refuses one that is unsound anywhere.
#[derive(Default)]
struct Head {
    kind: String,
    name: String,
    annotations: BTreeMap<String, String>,
}

impl Head {
    fn of(node: &Node) -> Result<Self, yaml::Error> {
        if node.is_null() {
            return Ok(Self::default());
        }
        node.check()?;
        let text = |node: &Node, key| {
            Ok(node
                .field(key)?
                .map(Node::coerced)
                .transpose()?
                .flatten()
                .unwrap_or_default()
                .into_owned())
        };
        text(node, "apiVersion")?;
        let mut head = Self {
            kind: text(node, "kind")?,
            ..Self::default()
        };
        if let Some(metadata) = node.field("metadata")? {
            head.name = text(metadata, "name")?;
            head.annotations = metadata
                .field("annotations")?
                .map(Node::as_text_map)
                .transpose()?
                .unwrap_or_default();
        }
        Ok(head)
    }
}

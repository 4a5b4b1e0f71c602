//! Documents as trees, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};
use std::io::BufRead;

use serde_json::Value;

use super::encoding::line_at_end;
use super::events::{Event, Events, check_depth};
use super::{Error, scalar::Scalar};

const MAX_NODES: usize = 2_000_000;
/// What anchors and aliases may copy.
const MAX_COPIED_NODES: usize = 500_000;
const MAX_COPIED_BYTES: usize = 16 << 20;

/// What one input has grown to so far. Texts that arrive together share one, so that many small bombs count as a large one.
#[derive(Default)]
pub struct Budget {
    nodes: usize,
    copied: Size,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub line: usize,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    Scalar(Scalar),
    List(Vec<Node>),
    /// In written order, repeated keys included. Keys are scalars.
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar(scalar) if scalar.is_null())
    }

    /// A scalar as it was written, whatever its type: `1.10` stays `1.10`.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(scalar) if !scalar.is_null() => Some(&scalar.text),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Content::Map(entries) = &self.content else { return None };
        entries.iter().rev().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    pub fn items(&self) -> &[Node] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub fn description(&self) -> &'static str {
        match &self.content {
            Content::Scalar(scalar) if scalar.is_null() => "nothing",
            Content::Scalar(_) => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        }
    }

    /// As `sigs.k8s.io/yaml` converts: keys become strings, and of two equal keys the last wins.
    pub fn to_json(&self) -> Result<Value, Error> {
        match &self.content {
            Content::Scalar(scalar) => scalar
                .to_json()
                .ok_or_else(|| Error::new(self.line, "JSON cannot hold infinity or NaN; quote the value")),
            Content::List(items) => items.iter().map(Node::to_json).collect(),
            Content::Map(entries) => entries
                .iter()
                .map(|(key, value)| match key.to_json()? {
                    Value::String(key) => Ok((key, value.to_json()?)),
                    other => Ok((other.to_string(), value.to_json()?)),
                })
                .collect(),
        }
    }

    fn size(&self) -> Size {
        let mut size = Size { nodes: 1, bytes: 0, depth: 0 };
        let mut add = |child: &Node| {
            let child = child.size();
            size = Size {
                nodes: size.nodes + child.nodes,
                bytes: size.bytes + child.bytes,
                depth: size.depth.max(child.depth + 1),
            };
        };
        match &self.content {
            Content::Scalar(scalar) => size.bytes = scalar.text.len(),
            Content::List(items) => items.iter().for_each(add),
            Content::Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).for_each(&mut add),
        }
        size
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

/// Parses every document of `text`. JSON is YAML too.
pub fn parse(text: &str, budget: &mut Budget) -> Result<Vec<Node>, Error> {
    if let Some(offset) =
        text.find(|c: char| (c.is_control() && !"\t\r\n\u{85}".contains(c)) || c == '\u{FFFE}' || c == '\u{FFFF}')
    {
        return Err(Error::new(line_at_end(&text.as_bytes()[..offset]), "control characters are not allowed"));
    }
    let rewritten = json_as_yaml(text);
    let text = rewritten.as_deref().unwrap_or(text);
    let mut events = Events::ending_with(text.as_bytes(), if text.ends_with('\n') { b"" } else { b"\n" });
    let mut builder = Builder::new(budget);
    let mut documents = Vec::new();
    while let Some(first) = events.read()? {
        documents.push(builder.build(&mut events, first)?);
    }
    Ok(documents)
}

/// Mends where YAML 1.1 is no superset of JSON: surrogate pairs, tabs around a value, and several
/// values in a row, as `jq` prints them. Lines keep their numbers. `None` if `text` is not JSON.
fn json_as_yaml(text: &str) -> Option<String> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let (mut yaml, mut start) = (String::with_capacity(text.len()), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        let mut rest = &text[start..values.byte_offset()];
        let (gap, value) = rest.split_at(rest.len() - rest.trim_start().len());
        yaml.extend(gap.matches('\n'));
        yaml.push_str(if yaml.is_empty() || yaml.ends_with('\n') { "--- " } else { "\n--- " });
        rest = value;
        while let Some((before, escape)) = rest.split_once('\\') {
            yaml.push_str(before);
            let pair = escape.get(..11).filter(|pair| pair.starts_with('u') && pair.get(5..7) == Some("\\u"));
            let decoded = pair.and_then(|pair| serde_json::from_str::<char>(&format!("\"\\{pair}\"")).ok());
            match decoded {
                Some(character) => yaml.push(character),
                None => yaml.extend(["\\", escape.get(..1)?]),
            }
            rest = &escape[if decoded.is_some() { 11 } else { 1 }..];
        }
        yaml.push_str(rest);
        start = values.byte_offset();
    }
    Some(yaml)
}

/// Builds nodes from events, counting them against the limits.
pub struct Builder<'a> {
    budget: &'a mut Budget,
    anchors: HashMap<String, (Node, Size)>,
}

impl<'a> Builder<'a> {
    pub fn new(budget: &'a mut Budget) -> Self {
        Self { budget, anchors: HashMap::new() }
    }

    /// Reads the rest of the value that `first` began.
    pub fn build<R: BufRead>(&mut self, events: &mut Events<R>, first: Event) -> Result<Node, Error> {
        self.node(events, first, 0)
    }

    fn node<R: BufRead>(&mut self, events: &mut Events<R>, first: Event, depth: usize) -> Result<Node, Error> {
        let line = events.line();
        self.budget.nodes += 1;
        if self.budget.nodes > MAX_NODES {
            return Err(Error::new(line, format!("there are more keys and values than the limit of {MAX_NODES}")));
        }
        let (content, anchor) = match first {
            Event::Scalar { scalar, anchor } => (Content::Scalar(scalar), anchor),
            Event::ListStart { anchor } => (Content::List(self.children(events, depth + 1)?), anchor),
            Event::MapStart { anchor } => (Content::Map(entries(self.children(events, depth + 1)?)?), anchor),
            Event::Alias(name) => {
                let unknown =
                    || Error::new(line, "this alias has no anchor before it; quote a value that starts with *");
                let size = self.anchors.get(&name).ok_or_else(unknown)?.1;
                check_depth(depth + size.depth, line)?;
                self.count_copy(size, line)?;
                return Ok(self.anchors[&name].0.clone());
            }
            Event::End => return Err(Error::new(line, "a value is missing")),
        };
        let node = Node { line, content };
        if let Some(anchor) = anchor {
            let size = node.size();
            self.count_copy(size, line)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok(node)
    }

    fn children<R: BufRead>(&mut self, events: &mut Events<R>, depth: usize) -> Result<Vec<Node>, Error> {
        let mut children = Vec::new();
        loop {
            match events.require()? {
                Event::End => return Ok(children),
                first => children.push(self.node(events, first, depth)?),
            }
        }
    }

    fn count_copy(&mut self, size: Size, line: usize) -> Result<(), Error> {
        let copied = &mut self.budget.copied;
        copied.nodes += size.nodes;
        copied.bytes += size.bytes;
        if copied.nodes > MAX_COPIED_NODES || copied.bytes > MAX_COPIED_BYTES {
            let limit = format!("{MAX_COPIED_NODES} values or {} MiB", MAX_COPIED_BYTES >> 20);
            return Err(Error::new(line, format!("anchors and aliases expand past the limit of {limit}")));
        }
        Ok(())
    }
}

/// Pairs up a map's children. `<<` adds the keys that the map lacks; of several sources the first wins.
fn entries(children: Vec<Node>) -> Result<Vec<(Node, Node)>, Error> {
    let (mut entries, mut merged) = (Vec::with_capacity(children.len() / 2), Vec::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        match &key.content {
            Content::Scalar(scalar) if scalar.is_merge_key() => match value.content {
                Content::List(sources) => merged.extend(sources),
                _ => merged.push(value),
            },
            Content::Scalar(_) => entries.push((key, value)),
            _ => return Err(Error::new(key.line, "a key must be a single value; quote text that starts with { or [")),
        }
    }
    if !merged.is_empty() {
        let name = |key: &Node| key.text().map(str::to_owned);
        let mut present: HashSet<_> = entries.iter().map(|(key, _)| name(key)).collect();
        for source in merged {
            let Content::Map(additions) = source.content else {
                return Err(Error::new(source.line, "`<<` takes a map or a list of maps"));
            };
            entries.extend(additions.into_iter().filter(|(key, _)| present.insert(name(key))));
        }
    }
    Ok(entries)
}

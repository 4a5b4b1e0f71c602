//! Builds trees from the parser's events, with aliases and merge keys (`<<`) resolved.

use std::collections::HashMap;
use std::io::BufRead;

use super::error::Error;
use super::events::{Event, Events};
use super::limits::{Budget, check_depth};
use super::node::{Node, NodeContent};

/// Builds nodes from events, and counts them against a budget.
pub struct TreeBuilder<'a> {
    budget: &'a mut Budget,
    anchors: HashMap<String, Anchored>,
}

/// A value that has an anchor, and that aliases can therefore copy.
struct Anchored {
    node: Node,
    size: TreeSize,
}

#[derive(Clone, Copy)]
struct TreeSize {
    nodes: usize,
    /// The length of all the scalars.
    bytes: usize,
    /// It is 0 for a scalar.
    depth: usize,
}

impl TreeSize {
    fn of(node: &Node) -> Self {
        let mut size = Self {
            nodes: 1,
            bytes: 0,
            depth: 0,
        };
        match &node.content {
            NodeContent::Scalar(scalar) => size.bytes = scalar.text.len(),
            NodeContent::List(items) => {
                for item in items {
                    size.add_child(item);
                }
            }
            NodeContent::Map(entries) => {
                for (key, value) in entries {
                    size.add_child(key);
                    size.add_child(value);
                }
            }
        }
        size
    }

    fn add_child(&mut self, child: &Node) {
        let child = Self::of(child);
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}

impl<'a> TreeBuilder<'a> {
    /// Makes a builder that knows no anchors yet.
    pub fn new(budget: &'a mut Budget) -> Self {
        Self {
            budget,
            anchors: HashMap::new(),
        }
    }

    /// Reads the rest of the value that the event `first` began.
    pub fn build<R: BufRead>(
        &mut self,
        events: &mut Events<R>,
        first: Event,
    ) -> Result<Node, Error> {
        self.build_node(events, first, 0)
    }

    fn build_node<R: BufRead>(
        &mut self,
        events: &mut Events<R>,
        first: Event,
        depth: usize,
    ) -> Result<Node, Error> {
        let line = events.line();
        self.budget.spend_node(line)?;

        let (content, anchor) = match first {
            Event::Scalar { scalar, anchor } => (NodeContent::Scalar(scalar), anchor),
            Event::ListStart { anchor } => {
                let items = self.build_children(events, depth + 1)?;
                (NodeContent::List(items), anchor)
            }
            Event::MapStart { anchor } => {
                let children = self.build_children(events, depth + 1)?;
                (NodeContent::Map(map_entries(children)?), anchor)
            }
            Event::Alias(name) => return self.copy_anchored(&name, depth, line),
            Event::End => return Err(Error::new(line, "a value is missing")),
        };

        let node = Node { line, content };
        if let Some(name) = anchor {
            let size = TreeSize::of(&node);
            self.budget.spend_copy(size.nodes, size.bytes, line)?;
            self.anchors.insert(
                name,
                Anchored {
                    node: node.clone(),
                    size,
                },
            );
        }
        Ok(node)
    }

    /// Reads values up to the end of the current list or map.
    fn build_children<R: BufRead>(
        &mut self,
        events: &mut Events<R>,
        depth: usize,
    ) -> Result<Vec<Node>, Error> {
        let mut children = Vec::new();
        loop {
            match events.require()? {
                Event::End => return Ok(children),
                first => children.push(self.build_node(events, first, depth)?),
            }
        }
    }

    /// Resolves an alias that stands at `depth`, on `line`.
    fn copy_anchored(&mut self, name: &str, depth: usize, line: usize) -> Result<Node, Error> {
        let Some(Anchored { node, size }) = self.anchors.get(name) else {
            let problem = "this alias has no anchor before it; quote a value that starts with *";
            return Err(Error::new(line, problem));
        };
        check_depth(depth + size.depth, line)?;
        self.budget.spend_copy(size.nodes, size.bytes, line)?;
        Ok(node.clone())
    }
}

/// Pairs up the keys and values of a map, and expands its merge keys.
///
/// In go-yaml, `<<` overrides the keys that stand before it. Of several maps that one `<<` lists,
/// the first wins. So the merged entries take the place of the `<<`, with the first map last.
fn map_entries(children: Vec<Node>) -> Result<Vec<(Node, Node)>, Error> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut merged_indices = Vec::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let NodeContent::Scalar(key_scalar) = &key.content else {
            let problem = "a key must be a single value; quote text that starts with { or [";
            return Err(Error::new(key.line, problem));
        };
        if key_scalar.is_merge_key() {
            let first_merged = entries.len();
            append_merged(&mut entries, value)?;
            merged_indices.extend(first_merged..entries.len());
        } else {
            entries.push((key, value));
        }
    }

    if merged_indices.is_empty() {
        Ok(entries)
    } else {
        Ok(without_overridden(entries, &merged_indices))
    }
}

/// Appends the entries of the map, or the list of maps, that is the `value` of a `<<`.
fn append_merged(entries: &mut Vec<(Node, Node)>, value: Node) -> Result<(), Error> {
    let maps = match value.content {
        NodeContent::List(maps) => maps,
        _ => vec![value],
    };
    for map in maps.into_iter().rev() {
        let NodeContent::Map(merged) = map.content else {
            return Err(Error::new(map.line, "`<<` takes a map or a list of maps"));
        };
        entries.extend(merged);
    }
    Ok(())
}

/// Drops each entry that a merge overrides, or that a merge brought and a later entry overrides.
/// Callers would otherwise take these for repeated keys. A key that really is written twice stays
/// twice. `merged_indices` must be sorted.
fn without_overridden(entries: Vec<(Node, Node)>, merged_indices: &[usize]) -> Vec<(Node, Node)> {
    let is_merged = |index: usize| merged_indices.binary_search(&index).is_ok();
    let owned_text = |key: &Node| key.text().map(str::to_owned);
    let last_index_by_key: HashMap<_, _> = entries
        .iter()
        .enumerate()
        .map(|(index, (key, _))| (owned_text(key), index))
        .collect();

    let mut kept = Vec::new();
    for (index, (key, value)) in entries.into_iter().enumerate() {
        let winner = last_index_by_key[&owned_text(&key)];
        let is_overridden = winner != index && (is_merged(index) || is_merged(winner));
        if !is_overridden {
            kept.push((key, value));
        }
    }
    kept
}

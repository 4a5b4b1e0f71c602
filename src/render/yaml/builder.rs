//! Builds trees from the parser's events, with aliases and merge keys resolved.

use std::collections::HashMap;
use std::io::BufRead;

use super::events::{Event, Events, check_depth};
use super::{Content, Error, Node};

const MAX_NODES: usize = 2_000_000;
/// What anchors and aliases may copy.
const MAX_COPIED_NODES: usize = 500_000;
const MAX_COPIED_BYTES: usize = 16 << 20;

/// What one input has grown to so far. Texts that arrive together share one, so that many small bombs count as a large one.
#[derive(Clone, Default)]
pub struct Budget {
    nodes: usize,
    copied: Size,
}

impl Budget {
    pub(super) fn nodes_left(&self) -> usize {
        MAX_NODES.saturating_sub(self.nodes)
    }

    pub(super) fn spend(&mut self, nodes: usize) {
        self.nodes += nodes;
    }
}

impl Node {
    fn size(&self) -> Size {
        let mut size = Size {
            nodes: 1,
            bytes: 0,
            depth: 0,
        };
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
            Content::Map(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .for_each(&mut add),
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

/// Builds nodes from events, counting them against the limits.
pub struct Builder<'a> {
    budget: &'a mut Budget,
    anchors: HashMap<String, (Node, Size)>,
}

impl<'a> Builder<'a> {
    pub fn new(budget: &'a mut Budget) -> Self {
        Self {
            budget,
            anchors: HashMap::new(),
        }
    }

    /// Reads the rest of the value that `first` began.
    pub fn build<R: BufRead>(
        &mut self,
        events: &mut Events<R>,
        first: Event,
    ) -> Result<Node, Error> {
        self.node(events, first, 0)
    }

    fn node<R: BufRead>(
        &mut self,
        events: &mut Events<R>,
        first: Event,
        depth: usize,
    ) -> Result<Node, Error> {
        let line = events.line();
        self.budget.nodes += 1;
        if self.budget.nodes > MAX_NODES {
            return Err(Error::limit(
                line,
                format!("there are more keys and values than the limit of {MAX_NODES}"),
            ));
        }
        let (content, anchor) = match first {
            Event::Scalar { scalar, anchor } => (Content::Scalar(scalar), anchor),
            Event::ListStart { anchor } => {
                (Content::List(self.children(events, depth + 1)?), anchor)
            }
            Event::MapStart { anchor } => (
                Content::Map(entries(self.children(events, depth + 1)?)?),
                anchor,
            ),
            Event::Alias(name) => {
                let unknown = || {
                    Error::new(
                        line,
                        "this alias has no anchor before it; quote a value that starts with *",
                    )
                };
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

    fn children<R: BufRead>(
        &mut self,
        events: &mut Events<R>,
        depth: usize,
    ) -> Result<Vec<Node>, Error> {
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
            let limit = format!(
                "{MAX_COPIED_NODES} values or {} MiB",
                MAX_COPIED_BYTES >> 20
            );
            return Err(Error::limit(
                line,
                format!("anchors and aliases expand past the limit of {limit}"),
            ));
        }
        Ok(())
    }
}

/// Pairs up a map's children. In go-yaml `<<` overrides the keys before it; of several sources the first wins.
fn entries(children: Vec<Node>) -> Result<Vec<(Node, Node)>, Error> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut merged = Vec::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        match &key.content {
            Content::Scalar(scalar) if scalar.is_merge_key() => {
                let sources = if let Content::List(sources) = value.content {
                    sources
                } else {
                    vec![value]
                };
                for source in sources.into_iter().rev() {
                    let Content::Map(additions) = source.content else {
                        return Err(Error::new(
                            source.line,
                            "`<<` takes a map or a list of maps",
                        ));
                    };
                    merged.extend(entries.len()..entries.len() + additions.len());
                    entries.extend(additions);
                }
            }
            Content::Scalar(_) => entries.push((key, value)),
            _ => {
                return Err(Error::new(
                    key.line,
                    "a key must be a single value; quote text that starts with { or [",
                ));
            }
        }
    }
    if merged.is_empty() {
        return Ok(entries);
    }
    // An override is not a repeated key, so only the winner stays.
    let last: HashMap<_, _> = entries
        .iter()
        .enumerate()
        .map(|(at, (key, _))| (key.text().map(str::to_owned), at))
        .collect();
    let stays = |at: usize, key: &Node| {
        let winner = last[&key.text().map(str::to_owned)];
        winner == at || merged.binary_search(&at).is_err() && merged.binary_search(&winner).is_err()
    };
    Ok(entries
        .into_iter()
        .enumerate()
        .filter(|(at, (key, _))| stays(*at, key))
        .map(|(_, entry)| entry)
        .collect())
}

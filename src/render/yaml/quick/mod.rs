//! A fast reader for the subset of YAML that nearly all charts use.
//!
//! It reports no errors. At anything outside its subset, such as an anchor, a tag, a tab between
//! tokens or any mistake, it gives up by returning `None`, and libyaml then reads the text from the
//! start. A property test holds the two readers to the same result. `docs/benchmarks.md` gives the
//! time that this reader saves.
//!
//! This file reads documents, lists and maps. `cursor` moves through the text, and `scalars` and
//! `block_scalars` read the values.

mod block_scalars;
mod cursor;
mod scalars;

use cursor::{Cursor, Indent, NO_INDENT};
use scalars::Context;

use super::limits::{Budget, MAX_DEPTH};
use super::node::{Node, NodeContent};
use super::scalar::{Scalar, ScalarStyle};

/// libyaml looks no further than 1024 characters for the colon of a key.
const MAX_KEY_BYTES: usize = 1000;

/// Returns the documents of `text`, or `None` if libyaml has to read it. `budget` is spent only on
/// success. The caller must have ruled out control characters, and line breaks other than `\n`.
pub fn parse(text: &str, budget: &mut Budget) -> Option<Vec<Node>> {
    let mut reader = QuickReader {
        cursor: Cursor::new(text),
        node_count: 0,
        max_nodes: budget.nodes_left(),
        depth: 0,
        open_entries: Vec::new(),
    };
    let documents = reader.read_documents()?;
    budget.add_nodes(reader.node_count);
    Some(documents)
}

/// What a value follows, which decides whether a block list or map may start on the same line.
#[derive(Clone, Copy, PartialEq)]
enum After {
    /// It may, as in `- - a` and `- key: a`.
    Dash,
    /// It may not, so `key: - a` and `--- key: a` are errors.
    KeyOrMarker,
}

/// Where a scalar began, which has to be known if it turns out to be a key.
#[derive(Clone, Copy)]
struct TokenStart {
    line: usize,
    offset: usize,
}

struct QuickReader<'a> {
    cursor: Cursor<'a>,
    node_count: usize,
    max_nodes: usize,
    /// The number of lists and maps that are open.
    depth: usize,
    /// The entries of all the open block maps, innermost last. They share one stack, so that each
    /// map is allocated only once, when its size is known.
    open_entries: Vec<(Node, Node)>,
}

impl QuickReader<'_> {
    fn read_documents(&mut self) -> Option<Vec<Node>> {
        let mut documents = Vec::new();
        self.cursor.skip_to_token()?;
        while !self.cursor.is_at_end() {
            let is_at_marker = self.cursor.is_at_document_marker();
            if is_at_marker && self.cursor.rest().starts_with(b"---") {
                self.cursor.offset += "---".len();
            } else if is_at_marker || !documents.is_empty() {
                // This is `...`, or text that is left over after a document's value.
                return None;
            }
            documents.push(self.read_document()?);
        }
        Some(documents)
    }

    fn read_document(&mut self) -> Option<Node> {
        self.cursor.skip_to_token()?;
        if self.cursor.indent() != NO_INDENT {
            return self.read_block_value(NO_INDENT, After::KeyOrMarker);
        }

        // libyaml places an empty document on the line where the next thing begins.
        let ends_mid_line = self.cursor.is_at_end() && self.cursor.column() > 0;
        self.null_node(self.cursor.line + usize::from(ends_mid_line))
    }

    /// Reads the value that starts here, and moves to the token after it. `parent` is the
    /// indentation of the list or map that holds the value.
    fn read_block_value(&mut self, parent: Indent, after: After) -> Option<Node> {
        let start = self.token_start();
        let indent = self.cursor.indent();
        let may_be_collection = after == After::Dash || self.cursor.is_first_on_line();

        let node = match self.cursor.peek() {
            b'-' if self.cursor.is_at_indicator(b'-') => {
                if !may_be_collection {
                    return None;
                }
                return self.nested(|reader| reader.read_block_list(indent));
            }
            b'|' | b'>' => {
                let text = self.cursor.read_block_scalar(parent)?;
                self.cursor.skip_to_token()?;
                return self.scalar_node(start.line, text, ScalarStyle::Block);
            }
            b'[' | b'{' => self.read_flow_value()?,
            _ => {
                let (mut text, style) = self.cursor.read_scalar(Context::Block)?;
                if self.cursor.is_at_indicator(b':') {
                    if !may_be_collection {
                        return None;
                    }
                    let first_key = self.finish_key(start, text, style)?;
                    return self.nested(|reader| reader.read_block_map(indent, first_key));
                }
                if style == ScalarStyle::Plain {
                    self.cursor.continue_plain_scalar(&mut text, parent)?;
                }
                self.scalar_node(start.line, text, style)?
            }
        };

        // Only a comment may follow the value on its line.
        self.cursor.skip_to_token()?;
        let is_line_finished = self.cursor.is_at_end() || self.cursor.is_first_on_line();
        is_line_finished.then_some(node)
    }

    /// Reads a list whose dashes are at the column `indent`.
    fn read_block_list(&mut self, indent: Indent) -> Option<Node> {
        let line = self.cursor.line;
        let mut items = Vec::new();
        while self.is_at_list_item(indent) {
            let dash_line = self.cursor.line;
            self.cursor.offset += 1;
            self.cursor.skip_to_token()?;
            let item = if self.cursor.indent() > indent {
                self.read_block_value(indent, After::Dash)?
            } else {
                self.null_node(dash_line)?
            };
            items.push(item);
        }

        if self.cursor.indent() > indent {
            return None;
        }
        self.node(line, NodeContent::List(items))
    }

    fn is_at_list_item(&self, indent: Indent) -> bool {
        self.cursor.indent() == indent && self.cursor.is_at_indicator(b'-')
    }

    /// Reads a map whose keys are at the column `indent`, from after the colon of its first key.
    fn read_block_map(&mut self, indent: Indent, first_key: Node) -> Option<Node> {
        let line = first_key.line;
        let first_entry = self.open_entries.len();
        let mut key = first_key;
        loop {
            self.cursor.skip_to_token()?;
            // A list may stand at the same column as its key.
            let has_value = self.cursor.indent() > indent || self.is_at_list_item(indent);
            let value = if has_value {
                self.read_block_value(indent, After::KeyOrMarker)?
            } else {
                self.null_node(key.line)?
            };
            self.open_entries.push((key, value));

            if self.cursor.indent() != indent {
                break;
            }
            key = self.read_key(Context::Block)?;
        }

        if self.cursor.indent() > indent {
            return None;
        }
        let entries = self.open_entries.split_off(first_entry);
        self.node(line, NodeContent::Map(entries))
    }

    /// Reads a key, and the colon after it.
    fn read_key(&mut self, context: Context) -> Option<Node> {
        let start = self.token_start();
        let (text, style) = self.cursor.read_scalar(context)?;
        let has_colon = match context {
            Context::Block => self.cursor.is_at_indicator(b':'),
            // JSON needs no space after the colon.
            Context::Flow => self.cursor.peek() == b':',
        };
        if !has_colon {
            return None;
        }
        self.finish_key(start, text, style)
    }

    /// Makes a key of a scalar that has just been read, and skips the colon after it.
    fn finish_key(&mut self, start: TokenStart, text: String, style: ScalarStyle) -> Option<Node> {
        let is_simple_key =
            self.cursor.line == start.line && self.cursor.offset - start.offset <= MAX_KEY_BYTES;
        if !is_simple_key || text == "<<" {
            return None;
        }
        self.cursor.offset += 1;
        self.scalar_node(start.line, text, style)
    }

    /// Reads a `[list]`, a `{map}`, or a scalar within one of them.
    fn read_flow_value(&mut self) -> Option<Node> {
        let line = self.cursor.line;
        match self.cursor.peek() {
            b'[' => {
                let items =
                    self.nested(|reader| reader.read_flow_items(b']', Self::read_flow_value))?;
                self.node(line, NodeContent::List(items))
            }
            b'{' => {
                let entries =
                    self.nested(|reader| reader.read_flow_items(b'}', Self::read_flow_entry))?;
                self.node(line, NodeContent::Map(entries))
            }
            _ => {
                let (text, style) = self.cursor.read_scalar(Context::Flow)?;
                self.scalar_node(line, text, style)
            }
        }
    }

    /// Reads items that are separated by commas, from the opening bracket through the closing one.
    fn read_flow_items<T>(
        &mut self,
        closing_bracket: u8,
        read_item: fn(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = Vec::new();
        self.cursor.offset += 1;
        while self.next_flow_token()? != closing_bracket {
            items.push(read_item(self)?);
            match self.next_flow_token()? {
                b',' => self.cursor.offset += 1,
                next if next == closing_bracket => {}
                _ => return None,
            }
        }
        self.cursor.offset += 1;
        Some(items)
    }

    fn read_flow_entry(&mut self) -> Option<(Node, Node)> {
        let key = self.read_key(Context::Flow)?;
        self.next_flow_token()?;
        let value = self.read_flow_value()?;
        Some((key, value))
    }

    /// Moves to the next token and returns its first byte. It gives up if the document ends first.
    fn next_flow_token(&mut self) -> Option<u8> {
        self.cursor.skip_to_token()?;
        if self.cursor.indent() == NO_INDENT {
            return None;
        }
        Some(self.cursor.peek())
    }

    /// Runs `read` one level deeper, within the limit on depth.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth >= MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn token_start(&self) -> TokenStart {
        TokenStart {
            line: self.cursor.line,
            offset: self.cursor.offset,
        }
    }

    /// Makes a node, within the limit on their number.
    fn node(&mut self, line: usize, content: NodeContent) -> Option<Node> {
        self.node_count += 1;
        if self.node_count > self.max_nodes {
            return None;
        }
        Some(Node { line, content })
    }

    fn scalar_node(&mut self, line: usize, text: String, style: ScalarStyle) -> Option<Node> {
        self.node(line, NodeContent::Scalar(Scalar::new(text, None, style)))
    }

    fn null_node(&mut self, line: usize) -> Option<Node> {
        self.scalar_node(line, String::new(), ScalarStyle::Plain)
    }
}

//! A fast reader for the YAML that nearly all charts hold. At anything else (anchors, tags, tabs between tokens, every
//! mistake) it gives up, and the full parser starts afresh. Tests hold the two to the same result.

mod scalars;

use super::events::MAX_DEPTH;
use super::scalar::Scalar;
use super::{Content, Node};

/// libyaml looks no further than 1024 characters for the colon of a key.
const MAX_KEY_BYTES: usize = 1000;

/// The documents of `text`, and how many nodes they hold. The caller has ruled out control characters and line breaks
/// other than `\n`.
pub fn parse(text: &str, max_nodes: usize) -> Option<(Vec<Node>, usize)> {
    let mut reader = Reader {
        text,
        at: 0,
        line: 1,
        line_start: 0,
        nodes: 0,
        max_nodes,
        depth: 0,
        pending: Vec::new(),
    };
    let mut documents = Vec::new();
    reader.skip_blank()?;
    while reader.at < text.len() {
        if text[reader.at..].starts_with("---") && reader.is_at_marker() {
            reader.at += 3;
        } else if !documents.is_empty() || reader.is_at_marker() {
            return None;
        }
        let may_nest = reader.is_first_on_line();
        reader.skip_blank()?;
        // libyaml places an empty document where the next thing begins.
        let empty_line = reader.line + usize::from(reader.at == text.len() && reader.column() > 0);
        documents.push(if reader.indent() < 0 {
            reader.null(empty_line)?
        } else {
            reader.block(-1, may_nest)?
        });
    }
    Some((documents, reader.nodes))
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    line: usize,
    line_start: usize,
    nodes: usize,
    max_nodes: usize,
    depth: usize,
    /// The entries of all unfinished maps, so that each finished one is allocated once, at its size.
    pending: Vec<(Node, Node)>,
}

impl Reader<'_> {
    /// Zero at the end, which the text cannot hold.
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    fn is_blank(&self, at: usize) -> bool {
        matches!(self.byte(at), b' ' | b'\t' | b'\n' | 0)
    }

    fn is_at(&self, indicator: u8) -> bool {
        self.byte(self.at) == indicator && self.is_blank(self.at + 1)
    }

    fn column(&self) -> usize {
        self.at - self.line_start
    }

    fn is_at_marker(&self) -> bool {
        self.at == self.line_start
            && matches!(
                self.text.as_bytes().get(self.at..self.at + 3),
                Some(b"---" | b"...")
            )
            && self.is_blank(self.at + 3)
    }

    /// The column, or -1 where the document ends.
    fn indent(&self) -> isize {
        if self.at == self.text.len() || self.is_at_marker() {
            -1
        } else {
            self.column() as isize
        }
    }

    fn is_first_on_line(&self) -> bool {
        count_spaces(&self.text.as_bytes()[self.line_start..]) == self.column()
    }

    fn skip_spaces(&mut self) {
        self.at += count_spaces(&self.text.as_bytes()[self.at..]);
    }

    fn line_end(&self) -> usize {
        memchr::memchr(b'\n', &self.text.as_bytes()[self.at..])
            .map_or(self.text.len(), |offset| self.at + offset)
    }

    fn take_line_break(&mut self) {
        self.at += 1;
        self.line += 1;
        self.line_start = self.at;
    }

    /// Moves to the next token.
    fn skip_blank(&mut self) -> Option<()> {
        loop {
            self.skip_spaces();
            match self.byte(self.at) {
                b'\n' => self.take_line_break(),
                b'#' => self.at = self.line_end(),
                b'\t' => return None,
                _ => return Some(()),
            }
        }
    }

    fn node(&mut self, line: usize, content: Content) -> Option<Node> {
        self.nodes += 1;
        (self.nodes <= self.max_nodes).then_some(Node { line, content })
    }

    fn scalar(&mut self, line: usize, text: String, plain: bool) -> Option<Node> {
        self.node(line, Content::Scalar(Scalar::new(text, None, plain, false)))
    }

    fn null(&mut self, line: usize) -> Option<Node> {
        self.scalar(line, String::new(), true)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let result = if self.depth > MAX_DEPTH {
            None
        } else {
            read(self)
        };
        self.depth -= 1;
        result
    }

    /// Reads the value that starts here, and moves to the token after it. Unless `may_nest`, or it starts a line, it
    /// cannot be a block list or map.
    fn block(&mut self, parent: isize, may_nest: bool) -> Option<Node> {
        let line = self.line;
        let indent = self.indent();
        let start = self.at;
        let may_nest = may_nest || self.is_first_on_line();
        let node = match self.byte(self.at) {
            b'-' if self.is_at(b'-') => {
                return may_nest.then(|| self.nested(|reader| reader.list(indent)))?;
            }
            b'|' | b'>' => {
                let text = self.block_text(parent)?;
                self.skip_blank()?;
                return self.node(line, Content::Scalar(Scalar::new(text, None, false, true)));
            }
            b'[' | b'{' => self.flow()?,
            _ => match self.word(false)? {
                (text, plain) if self.is_at(b':') => {
                    let key = self.key(line, start, text, plain).filter(|_| may_nest)?;
                    return self.nested(|reader| reader.map(indent, key));
                }
                (text, true) => {
                    let text = self.continue_plain(text, parent)?;
                    self.scalar(line, text, true)?
                }
                (text, false) => self.scalar(line, text, false)?,
            },
        };
        self.skip_blank()?;
        (self.at == self.text.len() || self.is_first_on_line()).then_some(node)
    }

    /// Takes the colon after a key that began at `start`.
    fn key(&mut self, line: usize, start: usize, text: String, plain: bool) -> Option<Node> {
        if self.line != line || self.at - start > MAX_KEY_BYTES || text == "<<" {
            return None;
        }
        self.at += 1;
        self.scalar(line, text, plain)
    }

    fn list(&mut self, indent: isize) -> Option<Node> {
        let line = self.line;
        let mut items = Vec::new();
        while self.indent() == indent && self.is_at(b'-') {
            let line = self.line;
            self.at += 1;
            self.skip_blank()?;
            items.push(if self.indent() > indent {
                self.block(indent, true)?
            } else {
                self.null(line)?
            });
        }
        (self.indent() <= indent).then(|| self.node(line, Content::List(items)))?
    }

    fn map(&mut self, indent: isize, mut key: Node) -> Option<Node> {
        let line = key.line;
        let first = self.pending.len();
        loop {
            self.skip_blank()?;
            // A list may stand at the column of its key.
            let is_present = self.indent() > indent || self.indent() == indent && self.is_at(b'-');
            let value = if is_present {
                self.block(indent, false)?
            } else {
                self.null(key.line)?
            };
            self.pending.push((key, value));
            if self.indent() != indent {
                let entries = self.pending.split_off(first);
                return (self.indent() < indent).then(|| self.node(line, Content::Map(entries)))?;
            }
            let line = self.line;
            let start = self.at;
            let (text, plain) = self.word(false).filter(|_| self.is_at(b':'))?;
            key = self.key(line, start, text, plain)?;
        }
    }

    fn skip_in_flow(&mut self) -> Option<u8> {
        self.skip_blank()?;
        (self.indent() >= 0).then(|| self.byte(self.at))
    }

    fn flow(&mut self) -> Option<Node> {
        let line = self.line;
        let content = match self.byte(self.at) {
            b'[' => Content::List(self.nested(|reader| reader.flow_items(b']', Self::flow))?),
            b'{' => Content::Map(self.nested(|reader| reader.flow_items(b'}', Self::flow_entry))?),
            _ => {
                return self
                    .word(true)
                    .and_then(|(text, plain)| self.scalar(line, text, plain));
            }
        };
        self.node(line, content)
    }

    fn flow_items<T>(&mut self, close: u8, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        self.at += 1;
        while self.skip_in_flow()? != close {
            items.push(item(self)?);
            match self.skip_in_flow()? {
                b',' => self.at += 1,
                next if next == close => {}
                _ => return None,
            }
        }
        self.at += 1;
        Some(items)
    }

    fn flow_entry(&mut self) -> Option<(Node, Node)> {
        let line = self.line;
        let start = self.at;
        let (text, plain) = self.word(true).filter(|_| self.byte(self.at) == b':')?;
        let key = self.key(line, start, text, plain)?;
        self.skip_in_flow()?;
        Some((key, self.flow()?))
    }
}

fn count_spaces(bytes: &[u8]) -> usize {
    // Eight at a time: a CRD is mostly indentation.
    let mut count = 0;
    for chunk in bytes.as_chunks::<8>().0 {
        let others = u64::from_le_bytes(*chunk) ^ u64::from_le_bytes([b' '; 8]);
        if others != 0 {
            return count + others.trailing_zeros() as usize / 8;
        }
        count += 8;
    }
    count
        + bytes[count..]
            .iter()
            .take_while(|byte| **byte == b' ')
            .count()
}

//! Reads literal (`|`) and folded (`>`) block scalars for the quick reader.

use std::iter::repeat_n;

use super::cursor::{Cursor, END, Indent, count_leading_spaces};
use super::scalars::push_folded_breaks;

/// What becomes of the line breaks at the end of a block.
#[derive(Clone, Copy, PartialEq)]
enum Chomping {
    /// With no indicator, one is kept.
    Clip,
    /// With `-`, none is kept.
    Strip,
    /// With `+`, all are kept.
    Keep,
}

/// The first line of a block scalar, such as `|2-`.
struct BlockHeader {
    is_folded: bool,
    chomping: Chomping,
    /// The column of the text, if the header states it. Otherwise the first line of text sets it.
    indent: Option<usize>,
}

/// The text of a block scalar, as it is put together line by line.
#[derive(Default)]
struct BlockText {
    text: String,
    /// The line breaks since the last line of text, which have not been added yet.
    pending_breaks: usize,
    /// Whether the last line of text may be folded into the next one.
    can_fold_last_line: bool,
}

impl BlockText {
    /// Adds a line of text, from which the block's indentation has been removed.
    fn push_line(&mut self, line: &str, header: &BlockHeader) {
        // Even in a folded block, a line that is indented further keeps the breaks around it.
        let can_fold = header.is_folded && !line.starts_with([' ', '\t']);
        if can_fold && self.can_fold_last_line {
            push_folded_breaks(&mut self.text, self.pending_breaks);
        } else {
            self.text.extend(repeat_n('\n', self.pending_breaks));
        }
        self.text.push_str(line);
        self.pending_breaks = 0;
        self.can_fold_last_line = can_fold;
    }

    fn finish(mut self, chomping: Chomping) -> String {
        let kept_breaks = match chomping {
            Chomping::Keep => self.pending_breaks,
            Chomping::Clip if !self.text.is_empty() => self.pending_breaks.min(1),
            Chomping::Clip | Chomping::Strip => 0,
        };
        self.text.extend(repeat_n('\n', kept_breaks));
        self.text
    }
}

impl Cursor<'_> {
    /// Reads from `|` or `>` to the start of the first line that is not part of the block. `parent`
    /// is the indentation of the list or map that holds the block.
    pub fn read_block_scalar(&mut self, parent: Indent) -> Option<String> {
        let header = self.read_block_header(parent)?;
        let mut indent = header.indent;
        // If the header states no indentation, it is at least this, and at least that of any blank
        // line before the text.
        let mut least_indent = (parent + 1).max(1) as usize;
        let mut block = BlockText::default();

        while !self.is_at_end() {
            let line = &self.text[self.offset..self.line_end()];
            let spaces = count_leading_spaces(line.as_bytes());
            let has_tab_in_indentation =
                line[spaces..].starts_with('\t') && indent.is_none_or(|indent| spaces < indent);
            if has_tab_in_indentation {
                return None;
            }
            least_indent = least_indent.max(spaces);

            // Spaces past the indentation are text too.
            let has_text = spaces < line.len() || indent.is_some_and(|indent| spaces > indent);
            if has_text {
                let indent = *indent.get_or_insert(least_indent);
                if spaces < indent {
                    break;
                }
                block.push_line(&line[indent..], &header);
            }

            self.offset += line.len();
            if !self.is_at_end() {
                self.skip_line_break();
                block.pending_breaks += 1;
            }
        }
        Some(block.finish(header.chomping))
    }

    /// Reads the header through its line break.
    fn read_block_header(&mut self, parent: Indent) -> Option<BlockHeader> {
        let mut header = BlockHeader {
            is_folded: self.peek() == b'>',
            chomping: Chomping::Clip,
            indent: None,
        };
        loop {
            self.offset += 1;
            match self.peek() {
                b'+' if header.chomping == Chomping::Clip => header.chomping = Chomping::Keep,
                b'-' if header.chomping == Chomping::Clip => header.chomping = Chomping::Strip,
                digit @ b'1'..=b'9' if header.indent.is_none() => {
                    header.indent = Some(parent.max(0) as usize + usize::from(digit - b'0'));
                }
                _ => break,
            }
        }

        self.skip_spaces();
        if self.peek() == b'#' {
            self.offset = self.line_end();
        }
        match self.peek() {
            b'\n' => self.skip_line_break(),
            END => {}
            _ => return None,
        }
        Some(header)
    }
}

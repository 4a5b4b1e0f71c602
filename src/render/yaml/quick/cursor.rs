//! The quick reader's position in the text, and the moves that skip white space and comments.

/// A column counted from 0, or [`NO_INDENT`].
pub type Indent = isize;

/// The indentation of what holds a document's top value, and of a document's end. It is less than
/// any column, so it closes every list and map.
pub const NO_INDENT: Indent = -1;

/// What [`Cursor::peek`] returns at the end. The text has no control characters, so it has no such
/// byte.
pub const END: u8 = 0;

/// A position in the text.
pub struct Cursor<'a> {
    pub text: &'a str,
    /// The position in bytes. Move it past a line break only with [`Cursor::skip_line_break`].
    pub offset: usize,
    /// The current line, counted from 1.
    pub line: usize,
    /// The offset at which the current line starts.
    line_start: usize,
}

impl<'a> Cursor<'a> {
    /// Starts at the beginning of `text`.
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            offset: 0,
            line: 1,
            line_start: 0,
        }
    }

    /// Returns the bytes that have not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.offset..]
    }

    /// Returns the next byte, or [`END`].
    pub fn peek(&self) -> u8 {
        self.peek_ahead(0)
    }

    /// Returns the byte that is `distance` after the next one, or [`END`].
    pub fn peek_ahead(&self, distance: usize) -> u8 {
        let byte = self.text.as_bytes().get(self.offset + distance);
        byte.copied().unwrap_or(END)
    }

    /// Returns whether all of the text has been read.
    pub fn is_at_end(&self) -> bool {
        self.offset == self.text.len()
    }

    /// Returns whether `indicator` comes next, and white space or the end after it.
    pub fn is_at_indicator(&self, indicator: u8) -> bool {
        self.peek() == indicator && is_blank(self.peek_ahead(1))
    }

    /// Returns whether the cursor is at a `---` or `...` that starts or ends a document.
    pub fn is_at_document_marker(&self) -> bool {
        self.offset == self.line_start
            && matches!(self.rest().get(..3), Some(b"---" | b"..."))
            && is_blank(self.peek_ahead(3))
    }

    /// Returns the position within the line, in bytes.
    pub fn column(&self) -> usize {
        self.offset - self.line_start
    }

    /// Returns the column, or [`NO_INDENT`] where the document ends.
    pub fn indent(&self) -> Indent {
        if self.is_at_end() || self.is_at_document_marker() {
            NO_INDENT
        } else {
            self.column() as Indent
        }
    }

    /// Returns whether the cursor is at the first byte of its line that is not a space.
    pub fn is_first_on_line(&self) -> bool {
        count_leading_spaces(&self.text.as_bytes()[self.line_start..]) == self.column()
    }

    /// Returns the offset of the next line break, or of the end of the text.
    pub fn line_end(&self) -> usize {
        match memchr::memchr(b'\n', self.rest()) {
            Some(distance) => self.offset + distance,
            None => self.text.len(),
        }
    }

    /// Skips spaces, but not tabs or line breaks.
    pub fn skip_spaces(&mut self) {
        self.offset += count_leading_spaces(self.rest());
    }

    /// Skips the line break that the cursor is at.
    pub fn skip_line_break(&mut self) {
        self.offset += 1;
        self.line += 1;
        self.line_start = self.offset;
    }

    /// Skips spaces, comments and line breaks. It gives up at a tab.
    pub fn skip_to_token(&mut self) -> Option<()> {
        loop {
            self.skip_spaces();
            match self.peek() {
                b'\n' => self.skip_line_break(),
                b'#' => self.offset = self.line_end(),
                b'\t' => return None,
                _ => return Some(()),
            }
        }
    }
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | END)
}

/// Counts the spaces at the start of `bytes`. It tests eight bytes at a time, because a large CRD
/// is mostly indentation.
pub fn count_leading_spaces(bytes: &[u8]) -> usize {
    const EIGHT_SPACES: u64 = u64::from_le_bytes([b' '; 8]);

    let (chunks, remainder) = bytes.as_chunks::<8>();
    let mut count = 0;
    for chunk in chunks {
        // Each space becomes a zero byte, so the lowest set bit is in the first byte that is none.
        let differences = u64::from_le_bytes(*chunk) ^ EIGHT_SPACES;
        if differences != 0 {
            return count + (differences.trailing_zeros() / u8::BITS) as usize;
        }
        count += chunk.len();
    }
    count + remainder.iter().take_while(|byte| **byte == b' ').count()
}

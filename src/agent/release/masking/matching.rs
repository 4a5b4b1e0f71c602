//! Finds secrets and words in a text, and replaces the parts that must be hidden.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// What stands in the place of hidden text.
pub const MASK: &str = "[redacted]";
/// A secret of this length is hidden wherever it occurs. Doing so for a shorter one would shred
/// every message.
pub const MIN_ANYWHERE_BYTES: usize = 8;
/// A secret of this length is hidden where it is a whole word. A shorter one is hidden only where
/// it stands in quotes.
pub const MIN_WHOLE_WORD_BYTES: usize = 4;

/// Returns the places where `secret` counts as occurring in `text`, by the rules for its length.
pub fn occurrences<'a>(text: &'a str, secret: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    text.match_indices(secret)
        .map(|(start, found)| start..start + found.len())
        .filter(|range| counts_as_occurrence(text, range))
}

fn counts_as_occurrence(text: &str, range: &Range<usize>) -> bool {
    let before = text[..range.start].chars().next_back();
    let after = text[range.end..].chars().next();
    let is_whole_word =
        !before.is_some_and(char::is_alphanumeric) && !after.is_some_and(char::is_alphanumeric);
    let is_quoted = matches!(before, Some('"' | '\'')) && matches!(after, Some('"' | '\''));
    range.len() >= MIN_ANYWHERE_BYTES
        || (is_whole_word && range.len() >= MIN_WHOLE_WORD_BYTES)
        || is_quoted
}

/// Calls `visit` with each run of letters and digits. Quoting and escaping change none of those.
pub fn for_each_word(text: &str, mut visit: impl FnMut(&str)) {
    for word in blank_out_escapes(text).split(|c: char| !c.is_alphanumeric()) {
        if !word.is_empty() {
            visit(word);
        }
    }
}

/// Overwrites escapes such as `\n` and `\u0026` with backslashes, since their letters would run
/// into the next word. Offsets stay as they are.
pub fn blank_out_escapes(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\\+(u[0-9a-fA-F]{4}|[nrt])").ok());
    match &*ESCAPE {
        Some(escape) => escape.replace_all(text, |found: &Captures| "\\".repeat(found[0].len())),
        None => text.into(),
    }
}

/// A text, with the bytes of it that are to be hidden.
///
/// All secrets are searched for in the original text before any is replaced, so that overlapping
/// secrets are all found.
pub struct Redaction<'a> {
    text: &'a str,
    is_hidden: Vec<bool>,
}

impl<'a> Redaction<'a> {
    /// Starts with nothing hidden.
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            is_hidden: vec![false; text.len()],
        }
    }

    /// Returns the original text.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// Whether any byte of `range` is still shown.
    pub fn shows_any(&self, range: Range<usize>) -> bool {
        self.is_hidden[range].contains(&false)
    }

    /// Hides the bytes of `range`.
    pub fn hide(&mut self, range: Range<usize>) {
        self.is_hidden[range].fill(true);
    }

    /// Hides every occurrence of each of `secrets`.
    pub fn hide_all<'s>(&mut self, secrets: impl IntoIterator<Item = &'s String>) {
        for secret in secrets {
            for range in occurrences(self.text, secret) {
                self.hide(range);
            }
        }
    }

    /// Returns the text with one [`MASK`] in the place of each run of hidden bytes.
    pub fn finish(self) -> String {
        let mut redacted = String::new();
        for (offset, character) in self.text.char_indices() {
            if !self.is_hidden[offset] {
                redacted.push(character);
            } else if offset == 0 || !self.is_hidden[offset - 1] {
                redacted.push_str(MASK);
            }
        }
        redacted
    }
}

//! The words in a release's objects that came from Secrets, in whatever form its chart put them.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::matching::{
    MIN_ANYWHERE_BYTES, MIN_WHOLE_WORD_BYTES, Redaction, blank_out_escapes, occurrences,
};

/// A match hides all the text up to the next space, so the start of a long word is enough.
const MAX_WORD_BYTES: usize = 40;
/// A ledger has room for this many words. It needs them only for what controllers later say about
/// the release's objects.
const MAX_STORED_WORDS: usize = 4_000;

/// The words to hide in any text about one release. Its ledger stores them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Masks {
    words: BTreeSet<String>,
    /// The words of earlier revisions, newest first. Their pods outlast an upgrade, and a rollback
    /// brings them back.
    earlier_words: Vec<String>,
    /// The words in the chart's own Secrets. No controller quotes these, so they are not stored.
    #[serde(skip)]
    words_of_secret_objects: BTreeSet<String>,
    /// Whether the release has values from a SiteSecret, which must not leave the site.
    pub has_site_data: bool,
}

/// Where a secret word was found, which decides whether the ledger stores it.
#[derive(Clone, Copy)]
pub enum WordOrigin {
    /// It is in an object of the kind Secret.
    SecretObject,
    /// It is in any other object, or in an error.
    Elsewhere,
}

impl Masks {
    /// Whether there is no word to hide.
    pub fn is_empty(&self) -> bool {
        self.all_words().next().is_none()
    }

    /// Returns `text` with the words hidden, along with all that is joined to them.
    pub fn apply(&self, text: &str) -> String {
        let mut redaction = Redaction::new(text);
        self.hide_in(&mut redaction);
        redaction.finish()
    }

    /// Adds a word that came from a secret.
    pub(crate) fn add_word(&mut self, word: &str, origin: WordOrigin) {
        let words = match origin {
            WordOrigin::SecretObject => &mut self.words_of_secret_objects,
            WordOrigin::Elsewhere => &mut self.words,
        };
        words.insert(word[..word.floor_char_boundary(MAX_WORD_BYTES)].to_owned());
    }

    /// Adds the words that a ledger has stored, as those of earlier revisions.
    pub(crate) fn add_stored(&mut self, stored: &Self) {
        self.earlier_words.extend(stored.all_words().cloned());
        self.has_site_data |= stored.has_site_data;
    }

    /// Returns as much as a ledger stores. If room is short, the oldest words are left out.
    pub(crate) fn for_storage(&self) -> Self {
        let words: BTreeSet<_> = self.words.iter().take(MAX_STORED_WORDS).cloned().collect();
        let earlier_words = self
            .earlier_words
            .iter()
            .filter(|word| !words.contains(*word))
            .take(MAX_STORED_WORDS - words.len())
            .cloned()
            .collect();
        Self {
            words,
            earlier_words,
            words_of_secret_objects: BTreeSet::new(),
            has_site_data: self.has_site_data,
        }
    }

    /// Hides the words in `redaction`.
    ///
    /// An encoding such as base64 has punctuation and short words in it too, so a word takes its
    /// neighbours with it. It does not if it is hidden already, as part of a secret whose ends are
    /// known.
    pub(super) fn hide_in(&self, redaction: &mut Redaction) {
        let text = redaction.text();
        let searched = blank_out_escapes(text);
        let mut matches = Vec::new();
        for word in self.all_words() {
            for range in occurrences(&searched, word) {
                if redaction.shows_any(range.clone()) || continues_in_view(redaction, &range) {
                    matches.push(range);
                }
            }
        }
        matches.extend(self.runs_of_short_words(&searched));

        for range in matches {
            redaction.hide(widen_to_boundaries(text, range));
        }
    }

    /// Finds words that are too short to hide by themselves, where several stand with no space
    /// between them. That is so in a password with much punctuation, and in percent-encoding.
    fn runs_of_short_words(&self, text: &str) -> Vec<Range<usize>> {
        let short_words: BTreeSet<_> = self
            .all_words()
            .map(String::as_str)
            .filter(|word| word.len() < MIN_WHOLE_WORD_BYTES)
            .collect();
        if short_words.is_empty() {
            return Vec::new();
        }

        let mut ranges = Vec::new();
        for run in text.split_whitespace() {
            let found: Vec<_> = run
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| short_words.contains(word))
                .collect();
            let total_bytes: usize = found.iter().map(|word| word.len()).sum();
            if total_bytes >= MIN_WHOLE_WORD_BYTES {
                ranges.extend(found.iter().map(|word| range_within(text, word)));
            }
        }
        ranges
    }

    fn all_words(&self) -> impl Iterator<Item = &String> {
        self.words
            .iter()
            .chain(&self.earlier_words)
            .chain(&self.words_of_secret_objects)
    }
}

/// Whether the match is only the start of a long word, whose rest is still shown.
fn continues_in_view(redaction: &Redaction, range: &Range<usize>) -> bool {
    range.len() >= MIN_ANYWHERE_BYTES
        && range.end < redaction.text().len()
        && redaction.shows_any(range.end..range.end + 1)
        && redaction.text()[range.end..].starts_with(char::is_alphanumeric)
}

/// Extends `range` to the nearest spaces, quotes or brackets. A colon at its end stays outside.
fn widen_to_boundaries(text: &str, range: Range<usize>) -> Range<usize> {
    let is_boundary = |c: char| c.is_whitespace() || "\"',;()[]{}".contains(c);
    let before = text[..range.start].trim_end_matches(|c| !is_boundary(c));
    let rest = text[range.end..]
        .split(is_boundary)
        .next()
        .unwrap_or_default();
    before.len()..range.end + rest.trim_end_matches(':').len()
}

/// Returns the position of `part`, which must be a slice of `text`.
fn range_within(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_hidden_with_all_that_is_joined_to_it() {
        let long_word = "QUJD".repeat(30);
        let mut masks = Masks::default();
        for word in [
            "Tr0ub4dor",
            "7731",
            &long_word,
            "Zq7",
            "k2P",
            "x9",
            "D0",
            "BF",
        ] {
            masks.add_word(word, WordOrigin::Elsewhere);
        }
        let cases = [
            (
                "joined by an escape",
                r#"got "Tr0ub4dor\u00263x" here"#,
                r#"got "[redacted]" here"#,
            ),
            (
                "short, so only as a whole word",
                r"line\n7731 and 177319",
                "[redacted] and 177319",
            ),
            (
                "longer than what is stored of it",
                &format!("label {long_word}+a/b=: too long"),
                "label [redacted]: too long",
            ),
            (
                "very short, so only in a run",
                r#"got "Zq7\u0026k2P\u003cx9" and %D0%BF, not x9 D0"#,
                r#"got "[redacted]" and [redacted], not x9 D0"#,
            ),
            ("no secret", "nothing é of it", "nothing é of it"),
        ];
        for (case, text, expected) in cases {
            assert_eq!(masks.apply(text), expected, "{case}");
        }
    }
}

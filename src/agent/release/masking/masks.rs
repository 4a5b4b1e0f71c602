//! The words of a release that came from Secrets, in whatever form its chart has put them. No I/O.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::redact::{self, MASKED_ANYWHERE, MASKED_AS_WORD};

/// A match hides all the text up to the next space, so the start of a long word is enough to find it.
const MAX_WORD_BYTES: usize = 40;
/// A ledger has room for this many. They are needed there only for what controllers later say about the objects.
const MAX_STORED_WORDS: usize = 4_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Masks {
    words: BTreeSet<String>,
    /// Those of earlier revisions, newest first. Their pods outlast an upgrade, and a rollback brings them back.
    earlier_words: Vec<String>,
    /// Those in the chart's own Secrets. No controller quotes these, so they are not stored.
    #[serde(skip)]
    words_of_secret_objects: BTreeSet<String>,
    /// Some of it is from a SiteSecret, and must not leave the site.
    pub has_site_data: bool,
}

/// Blanks out escapes such as `\n` and `\u0026`, which would otherwise run into the next word. Offsets stay as they are.
fn without_escapes(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\\+(u[0-9a-fA-F]{4}|[nrt])").ok());
    match &*ESCAPE {
        Some(escape) => escape.replace_all(text, |found: &Captures| "\\".repeat(found[0].len())),
        None => text.into(),
    }
}

/// Calls `visit` with each run of letters and digits. Quoting and escaping change none of those.
pub(super) fn each_word(text: &str, visit: impl FnMut(&str)) {
    without_escapes(text)
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .for_each(visit);
}

impl Masks {
    pub fn is_empty(&self) -> bool {
        self.all_words().next().is_none()
    }

    fn all_words(&self) -> impl Iterator<Item = &String> {
        self.words
            .iter()
            .chain(&self.earlier_words)
            .chain(&self.words_of_secret_objects)
    }

    pub(super) fn add_word(&mut self, word: &str, is_in_secret_object: bool) {
        let words = if is_in_secret_object {
            &mut self.words_of_secret_objects
        } else {
            &mut self.words
        };
        words.insert(word[..word.floor_char_boundary(MAX_WORD_BYTES)].to_owned());
    }

    /// Adds those that a ledger has kept.
    pub(super) fn recall(&mut self, stored: &Self) {
        self.earlier_words.extend(stored.all_words().cloned());
        self.has_site_data |= stored.has_site_data;
    }

    /// As much as a ledger keeps.
    pub(super) fn bounded(&self) -> Self {
        let words = BTreeSet::from_iter(self.words.iter().take(MAX_STORED_WORDS).cloned());
        let earlier_words = self
            .earlier_words
            .iter()
            .filter(|word| !words.contains(*word));
        Self {
            earlier_words: earlier_words
                .take(MAX_STORED_WORDS - words.len())
                .cloned()
                .collect(),
            words,
            words_of_secret_objects: BTreeSet::new(),
            has_site_data: self.has_site_data,
        }
    }

    pub fn apply(&self, text: &str) -> String {
        let mut hidden = vec![false; text.len()];
        self.hide(text, &mut hidden);
        redact::replace_hidden(text, &hidden)
    }

    /// Marks the bytes of `text` to hide. An encoding such as base64 has punctuation and short words in it too, so
    /// a word takes its neighbours with it, unless it was found as part of a secret whose ends are known.
    pub(super) fn hide(&self, text: &str, hidden: &mut [bool]) {
        let is_boundary = |c: char| c.is_whitespace() || "\"',;()[]{}".contains(c);
        let searched = without_escapes(text);
        let mut spans = Vec::new();
        for word in self.all_words() {
            for found in redact::occurrences(&searched, word) {
                let is_cut_short =
                    word.len() >= MASKED_ANYWHERE && hidden.get(found.end) == Some(&false);
                let runs_on = is_cut_short && text[found.end..].starts_with(char::is_alphanumeric);
                if hidden[found.clone()].contains(&false) || runs_on {
                    spans.push(found);
                }
            }
        }
        spans.extend(self.runs_of_short_words(&searched));
        for span in spans {
            let start = text[..span.start]
                .trim_end_matches(|c| !is_boundary(c))
                .len();
            let rest = text[span.end..]
                .split(is_boundary)
                .next()
                .unwrap_or_default();
            let end = span.end + rest.trim_end_matches(':').len();
            hidden[start..end].fill(true);
        }
    }

    /// A word that is too short to be masked by itself counts where several stand with no space between them, as in a
    /// password with much punctuation or in percent-encoding.
    fn runs_of_short_words(&self, text: &str) -> Vec<Range<usize>> {
        let is_short = |word: &&String| word.len() < MASKED_AS_WORD;
        let short_words =
            BTreeSet::from_iter(self.all_words().filter(is_short).map(String::as_str));
        if short_words.is_empty() {
            return Vec::new();
        }
        let mut spans = Vec::new();
        for run in text.split_whitespace() {
            let words = run.split(|c: char| !c.is_alphanumeric());
            let found = Vec::from_iter(words.filter(|word| short_words.contains(word)));
            if found.iter().map(|word| word.len()).sum::<usize>() >= MASKED_AS_WORD {
                let start = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
                spans.extend(
                    found
                        .into_iter()
                        .map(|word| start(word)..start(word) + word.len()),
                );
            }
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_hidden_with_all_that_is_joined_to_it() {
        let long = "QUJD".repeat(30);
        let mut masks = Masks::default();
        for word in ["Tr0ub4dor", "7731", &long, "Zq7", "k2P", "x9", "D0", "BF"] {
            masks.add_word(word, false);
        }
        for (text, masked) in [
            (
                r#"got "Tr0ub4dor\u00263x" here"#,
                r#"got "[redacted]" here"#,
            ),
            (r#"line\n7731 and 177319"#, "[redacted] and 177319"),
            (
                &format!("label {long}+a/b=: too long"),
                "label [redacted]: too long",
            ),
            (
                r#"got "Zq7\u0026k2P\u003cx9" and %D0%BF, not x9 D0"#,
                r#"got "[redacted]" and [redacted], not x9 D0"#,
            ),
            ("nothing é of it", "nothing é of it"),
        ] {
            assert_eq!(masks.apply(text), masked);
        }
    }
}

//! Reads a text of no known format, such as a script, a properties file, an INI file or XML. It
//! splits each line into words, and pairs a word with the one before it if that looks like its key.

use super::key::{KeyHint, KeyMeaning, PartKind};
use super::spelling::{is_word, is_word_character, without_ipv6_host};
use super::tree::Tree;

/// Returns a map of sections, each of which maps keys to single words. A section without a title,
/// and a word without a key, have the empty key.
pub fn parse(text: &str) -> Tree {
    // This joins continued lines, and undoes the escapes of JSON strings and properties files.
    let text = text
        .replace("\\\n", " ")
        .replace("\\n", "\n")
        .replace("\\/", "/")
        .replace("\\:", ":");

    let mut sections = SectionBuilder::default();
    for line in text.lines().map(str::trim) {
        if is_comment(line) {
            continue;
        }
        if let Some(title) = section_title(line) {
            sections.end_section();
            sections.title = title.to_owned();
        }
        for word in keyed_words(line) {
            sections.add(&word);
        }
    }
    sections.end_section();
    Tree::Map(sections.finished)
}

fn is_comment(line: &str) -> bool {
    line.starts_with(['#', ';']) || line.starts_with("//")
}

/// Returns the title of a line such as `[title]`.
fn section_title(line: &str) -> Option<&str> {
    let title = line.strip_prefix('[')?.strip_suffix(']')?;
    is_word(title).then_some(title)
}

/// Groups words into sections, so that the parts of one image's name end up in the same map.
#[derive(Default)]
struct SectionBuilder {
    finished: Vec<(String, Tree)>,
    /// The title of the current section.
    title: String,
    entries: Vec<(String, Tree)>,
    /// The kind and the stem of each part of a name that the current section has.
    parts: Vec<(PartKind, Vec<String>)>,
}

impl SectionBuilder {
    fn add(&mut self, word: &KeyedWord) {
        let key = word.key.unwrap_or_default();
        let meaning = KeyMeaning::of(key);
        if let Some(kind) = meaning.part {
            let part = (kind, meaning.stem);
            // A second `repository`, for example, begins the parts of another image.
            if self.parts.contains(&part) {
                self.end_section();
            }
            self.parts.push(part);
        }
        self.entries
            .push((key.to_owned(), Tree::Text(word.text.to_owned())));
    }

    /// Ends the current section, and begins another with the same title.
    fn end_section(&mut self) {
        let entries = std::mem::take(&mut self.entries);
        self.finished.push((self.title.clone(), Tree::Map(entries)));
        self.parts.clear();
    }
}

/// A word of a line, with the earlier word that is its key.
#[derive(Clone, Copy)]
struct KeyedWord<'a> {
    key: Option<&'a str>,
    text: &'a str,
}

/// Returns the words of a line that have a key, or that could be an image's name without one.
fn keyed_words(line: &str) -> Vec<KeyedWord<'_>> {
    let mut result = Vec::new();
    let mut previous: Option<KeyedWord> = None;
    let mut previous_end = 0;
    for (index, (start, text)) in words_with_offsets(line).enumerate() {
        let gap = &line[previous_end..start];
        let is_second_word = index == 1;
        let key = previous
            .and_then(|previous| key_of(text, gap, previous, is_second_word))
            // In `name:1=other:2`, the first name is a word of its own and not a key.
            .filter(|key| !key.contains(':'));

        let word = KeyedWord { key, text };
        if key.is_some() || could_be_name(text) {
            result.push(word);
        }
        previous = Some(word);
        previous_end = start + text.len();
    }
    result
}

fn could_be_name(word: &str) -> bool {
    word.contains([':', '/'])
}

/// Decides a word's key from the `gap` between the previous word and it.
fn key_of<'a>(
    word: &str,
    gap: &str,
    previous: KeyedWord<'a>,
    is_second_word: bool,
) -> Option<&'a str> {
    // In `image="" other`, the key's value is the empty string and not this word.
    if gap.contains("\"\"") || gap.contains("''") {
        return None;
    }

    let separator = gap.replace([' ', '\t', '"', '\'', '\\', '['], "");
    let is_previous_the_key = match separator.as_str() {
        // The last of these ends an XML tag.
        "=" | ":=" | "=>" | ">" => true,
        // Prose has colons too, but seldom after a line's first word or after a quotation mark.
        ":" => is_second_word || gap.starts_with(['"', '\\']) || could_be_name(word),
        // The items of a list share their key.
        "," if could_be_name(word) => return previous.key,
        "" => {
            let is_value_of_flag = previous.text.starts_with('-') && !word.starts_with('-');
            is_value_of_flag
                || (could_be_name(word)
                    && KeyMeaning::of(previous.text).hint == KeyHint::NamesImage)
        }
        _ => false,
    };
    is_previous_the_key.then_some(previous.text)
}

/// Returns each word of a line, without the punctuation around it, after its offset in the line.
fn words_with_offsets(line: &str) -> impl Iterator<Item = (usize, &str)> {
    split_into_words(line)
        .map(trim_punctuation)
        .filter(|word| is_word(word))
        .map(move |word| (word.as_ptr().addr() - line.as_ptr().addr(), word))
}

/// Cuts a line at each character that no word has, except for the brackets of an IPv6 host.
fn split_into_words(line: &str) -> impl Iterator<Item = &str> {
    let mut rest = line;
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let after_word = without_ipv6_host(rest).trim_start_matches(is_word_character);
        let word = &rest[..rest.len() - after_word.len()];
        rest = &after_word[after_word.ceil_char_boundary(1)..];
        Some(word)
    })
}

fn trim_punctuation(word: &str) -> &str {
    // Braces belong to the word only in a placeholder such as `${TAG}`.
    let word = if word.contains('$') {
        word
    } else {
        word.trim_matches(['{', '}'])
    };
    word.trim_end_matches([':', '.'])
}

//! Reads the documents that stand inside a text: JSON, YAML, TOML, templates of those, properties and scripts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use regex::{Captures, Regex};
use toml::de::{DeTable, DeValue};
use towline_render::yaml;

use super::key::{Hint, Key};
use super::tree::Tree;

const MAX_UNPACKED_BYTES: u64 = 16 << 20;
/// No name of an image is longer.
pub const MAX_WORD_BYTES: usize = 512;

static ACTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\{\{.*?\}\}").unwrap());
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"\$(?:\((?<call>\w+)\)|\{(?<braced>\w+)(?::?[-=](?<default>[^{}\n]*))?\}|(?<bare>\w+))",
    )
    .unwrap()
});
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)^\s*(?:export\s+)?(\w+)=["']?([^\s"']+)["']?;?\s*$"#).unwrap()
});

pub type Variables = BTreeMap<String, String>;

/// The marks of placeholders count too, so that half of `$REGISTRY/app:1` is not taken for a whole name.
fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || "._/:@+-$%*{}".contains(character)
}

pub fn is_word(text: &str) -> bool {
    !text.is_empty() && text.len() <= MAX_WORD_BYTES && text.chars().all(is_word_character)
}

/// Gives the text of a Secret's `data` or a ConfigMap's `binaryData`.
pub fn decode(encoded: &str) -> Option<String> {
    let bytes = BASE64_STANDARD
        .decode(encoded.replace(char::is_whitespace, ""))
        .ok()?;
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return String::from_utf8(bytes).ok();
    }
    let mut text = String::new();
    GzDecoder::new(&bytes[..])
        .take(MAX_UNPACKED_BYTES)
        .read_to_string(&mut text)
        .ok()?;
    Some(text)
}

/// Keeps a variable that could be part of a name.
pub fn define(variables: &mut Variables, name: &str, value: &str) {
    let value = substitute(value, variables).into_owned();
    if is_word(&value) {
        variables.insert(name.to_owned(), value);
    }
}

/// Fills in the variables that the kubelet or a shell would, also those that the text itself sets.
pub fn expand<'a>(text: &'a str, variables: &Variables) -> Cow<'a, str> {
    if !text.contains('$') {
        return text.into();
    }
    if !ASSIGNMENT.is_match(text) {
        return substitute(text, variables);
    }
    let mut variables = variables.clone();
    let mut expanded = String::new();
    for line in text.split_inclusive('\n') {
        expanded += &substitute(line, &variables);
        if let Some(assignment) = ASSIGNMENT.captures(line) {
            define(&mut variables, &assignment[1], &assignment[2]);
        }
    }
    expanded.into()
}

fn substitute<'a>(text: &'a str, variables: &Variables) -> Cow<'a, str> {
    VARIABLE.replace_all(text, |found: &Captures| {
        let name = ["call", "braced", "bare"]
            .iter()
            .find_map(|group| found.name(group));
        let value = name
            .and_then(|name| variables.get(name.as_str()))
            .map(String::as_str);
        let default = found.name("default").map(|default| default.as_str());
        value.or(default).unwrap_or(&found[0]).to_owned()
    })
}

/// Reads a text in the first format that fits it.
pub fn read(text: &str) -> Tree {
    if text.trim_start().starts_with(['{', '['])
        && let Ok(value) = serde_json::from_str(text)
    {
        return Tree::from_json(&value);
    }
    let text = without_actions(text);
    read_toml(&text)
        .or_else(|| read_yaml(&text))
        .unwrap_or_else(|| read_lines(&text))
}

/// Leaves `$` for each action of a Go template, and drops the lines that hold nothing else.
fn without_actions(text: &str) -> Cow<'_, str> {
    if !ACTION.is_match(text) {
        return text.into();
    }
    let marked = ACTION.replace_all(text, "$$");
    let has_content = |line: &&str| {
        line.contains(|character: char| character != '$' && !character.is_whitespace())
    };
    Vec::from_iter(marked.lines().filter(has_content))
        .join("\n")
        .into()
}

fn read_toml(text: &str) -> Option<Tree> {
    if !text.contains('=') {
        return None;
    }
    let table = DeTable::parse(text).ok()?;
    Some(Tree::from_toml(&DeValue::Table(table.into_inner())))
}

fn read_yaml(text: &str) -> Option<Tree> {
    let documents = yaml::parse(text, &mut yaml::Budget::default()).ok()?;
    let trees = Vec::from_iter(
        documents
            .iter()
            .filter(|document| !document.is_null())
            .map(Tree::from_yaml),
    );
    // Almost any text is a valid scalar.
    trees
        .iter()
        .all(|tree| tree.text().is_none())
        .then_some(Tree::List(trees))
}

/// Reads any text as words, each under the key that stands before it. Every text in the result is a single word.
pub fn read_lines(text: &str) -> Tree {
    let text = text
        .replace("\\\n", " ")
        .replace("\\n", "\n")
        .replace("\\/", "/")
        .replace("\\:", ":");
    let mut sections = Vec::new();
    let mut title = String::new();
    let mut entries = Vec::new();
    let mut roles = Vec::new();
    for line in text
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';']) && !line.starts_with("//"))
    {
        let heading = line
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .filter(|title| is_word(title));
        if let Some(heading) = heading {
            sections.push((
                std::mem::replace(&mut title, heading.to_owned()),
                Tree::Map(std::mem::take(&mut entries)),
            ));
            roles.clear();
        }
        for (key, word) in pairs(line) {
            let Key { role, stem, .. } = Key::of(key);
            if let Some(role) = role.map(|role| (role, stem)) {
                // A second `repository` starts the parts of another image.
                if roles.contains(&role) {
                    sections.push((title.clone(), Tree::Map(std::mem::take(&mut entries))));
                    roles.clear();
                }
                roles.push(role);
            }
            entries.push((key.to_owned(), Tree::Text(word.to_owned())));
        }
    }
    sections.push((title, Tree::Map(entries)));
    Tree::Map(sections)
}

/// Gives the words of a line that have a key or could be a name without one.
fn pairs(line: &str) -> Vec<(&str, &str)> {
    let mut pairs = Vec::new();
    let mut previous = "";
    let mut previous_key = "";
    let mut previous_end = 0;
    for (index, (start, word)) in words(line).enumerate() {
        let gap = &line[previous_end..start];
        let sign = gap.replace([' ', '\t', '"', '\'', '\\', '['], "");
        let could_be_name = word.contains([':', '/']);
        // Prose has colons too, but seldom after the first word of a line.
        let is_field = index == 1 || gap.starts_with(['"', '\\']) || could_be_name;
        let is_empty_value = gap.contains("\"\"") || gap.contains("''");
        let key = match sign.as_str() {
            _ if is_empty_value => "",
            "=" | ":=" | "=>" | ">" => previous,
            ":" if is_field => previous,
            "," if could_be_name => previous_key,
            "" if previous.starts_with('-') && !word.starts_with('-') => previous,
            "" if could_be_name && Key::of(previous).hint == Hint::Named => previous,
            _ => "",
        };
        // In `name:1=other:2`, the first name is a word of its own and no key.
        let key = if key.contains(':') { "" } else { key };
        if !key.is_empty() || could_be_name {
            pairs.push((key, word));
        }
        previous = word;
        previous_key = key;
        previous_end = start + word.len();
    }
    pairs
}

/// Gives each word with its offset, less the punctuation around it.
fn words(line: &str) -> impl Iterator<Item = (usize, &str)> {
    line.split(|character| !is_word_character(character))
        .filter_map(move |word| {
            let word = if word.contains('$') {
                word
            } else {
                word.trim_matches(['{', '}'])
            };
            let word = word.trim_end_matches([':', '.']);
            is_word(word).then(|| (word.as_ptr().addr() - line.as_ptr().addr(), word))
        })
}

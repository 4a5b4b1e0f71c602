//! Parses the documents that stand inside an object's texts, such as the files in a ConfigMap. They
//! can be JSON, YAML, TOML, or Go templates of those. Anything else is left to `plain_text`.

use std::borrow::Cow;
use std::io::Read;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use regex::{NoExpand, Regex};
use toml::de::{DeTable, DeValue};
use towline_render::yaml;

use super::plain_text;
use super::tree::Tree;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_UNPACKED_BYTES: u64 = 16 << 20;

static TEMPLATE_ACTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\{\{.*?\}\}").unwrap());

/// Decodes a value of a Secret's `data` or a ConfigMap's `binaryData`, which may also be gzipped.
/// Returns `None` if it is not text.
pub fn decode_base64_text(encoded: &str) -> Option<String> {
    let encoded = encoded.replace(char::is_whitespace, "");
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    if !bytes.starts_with(&GZIP_MAGIC) {
        return String::from_utf8(bytes).ok();
    }

    let mut text = String::new();
    GzDecoder::new(bytes.as_slice())
        .take(MAX_UNPACKED_BYTES)
        .read_to_string(&mut text)
        .ok()?;
    Some(text)
}

/// Parses a text in the first format that fits it.
pub fn parse(text: &str) -> Tree {
    if let Some(tree) = parse_json(text) {
        return tree;
    }
    let text = without_template_actions(text);
    parse_toml(&text)
        .or_else(|| parse_yaml(&text))
        .unwrap_or_else(|| plain_text::parse(&text))
}

/// Replaces each action of a Go template with `$`, which marks a placeholder, and drops the lines
/// that hold nothing else. What remains can often be parsed.
fn without_template_actions(text: &str) -> Cow<'_, str> {
    if !TEMPLATE_ACTION.is_match(text) {
        return Cow::Borrowed(text);
    }
    let replaced = TEMPLATE_ACTION.replace_all(text, NoExpand("$"));
    let lines_with_content: Vec<&str> = replaced
        .lines()
        .filter(|line| line.contains(|c: char| c != '$' && !c.is_whitespace()))
        .collect();
    Cow::Owned(lines_with_content.join("\n"))
}

fn parse_json(text: &str) -> Option<Tree> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    Some(Tree::from_json(&serde_json::from_str(text).ok()?))
}

fn parse_toml(text: &str) -> Option<Tree> {
    if !text.contains('=') {
        return None;
    }
    let table = DeTable::parse(text).ok()?.into_inner();
    Some(Tree::from_toml(&DeValue::Table(table)))
}

/// Returns a list of the text's documents.
fn parse_yaml(text: &str) -> Option<Tree> {
    let documents: Vec<Tree> = yaml::parse(text, &mut yaml::Budget::default())
        .ok()?
        .iter()
        .filter(|document| !document.is_null())
        .map(Tree::from_yaml)
        .collect();

    // Almost any text is a valid YAML scalar, so a scalar does not show that this is YAML.
    if documents.iter().any(|document| document.text().is_some()) {
        return None;
    }
    Some(Tree::List(documents))
}

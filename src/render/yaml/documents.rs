//! Text to documents: by the quick reader where it can, and by libyaml where it cannot.

use std::borrow::Cow;
use std::io::BufRead;

use super::encoding::line_at_end;
use super::events::{COLON_STAND_IN, Events};
use super::{Budget, Builder, Content, Error, ErrorKind, Node, quick};

/// Each mend makes libyaml start again. This bounds what it reads in all.
const MAX_REREAD_BYTES: usize = 32 << 20;

/// Parses every document of `text`. JSON is YAML too.
pub fn parse(text: &str, budget: &mut Budget) -> Result<Vec<Node>, Error> {
    let rewritten = json_as_yaml(text);
    let text = rewritten.as_deref().unwrap_or(text);
    parse_quickly(text, budget)?.map_or_else(|| parse_fully(text, budget, usize::MAX), Ok)
}

/// Parses as `sigs.k8s.io/yaml` does: up to the end of the first document, whatever follows.
pub fn parse_first(text: &[u8], budget: &mut Budget) -> Result<Option<Node>, Error> {
    let text = str::from_utf8(text)
        .map_err(|error| refuse(text, error.valid_up_to(), "invalid leading UTF-8 octet"))?;
    let text = text.strip_prefix('\u{FEFF}').unwrap_or(text);
    let documents =
        parse_quickly(text, budget)?.map_or_else(|| parse_fully(text, budget, 1), Ok)?;
    Ok(documents.into_iter().next())
}

fn refuse(text: &[u8], offset: usize, problem: &str) -> Error {
    Error {
        kind: ErrorKind::Syntax(problem.to_owned()),
        ..Error::new(line_at_end(&text[..offset]), problem)
    }
}

pub(super) fn parse_quickly(text: &str, budget: &mut Budget) -> Result<Option<Vec<Node>>, Error> {
    let is_usual = |byte: &u8| matches!(byte, b' '..=b'~' | b'\n' | b'\t');
    let mut is_simple = true;
    // In chunks and without an early exit, so that the test runs on many bytes at once.
    for (chunk, start) in text.as_bytes().chunks(64).zip((0..).step_by(64)) {
        if chunk.iter().fold(true, |all, byte| all & is_usual(byte)) {
            continue;
        }
        let (start, end) = (
            text.floor_char_boundary(start),
            text.floor_char_boundary(start + chunk.len()),
        );
        for (offset, rune) in text[start..end].char_indices() {
            match rune {
                '\r' | '\u{85}' | '\u{2028}' | '\u{2029}' | '\u{FEFF}' => is_simple = false,
                '\n' | '\t' | ' '..='~' | '\u{A0}'..='\u{FFFD}' | '\u{10000}'.. => {}
                _ => {
                    return Err(refuse(
                        text.as_bytes(),
                        start + offset,
                        "control characters are not allowed",
                    ));
                }
            }
        }
    }
    let parsed = is_simple
        .then(|| quick::parse(text, budget.nodes_left()))
        .flatten();
    Ok(parsed.map(|(documents, nodes)| {
        budget.spend(nodes);
        documents
    }))
}

pub(super) fn parse_fully(
    text: &str,
    budget: &mut Budget,
    wanted: usize,
) -> Result<Vec<Node>, Error> {
    let original = text;
    let mut text = Cow::from(text);
    let before = budget.clone();
    let mut reread = 0;
    loop {
        let unended_line =
            Some(text.rsplit('\n').next().unwrap_or_default()).filter(|line| !line.is_empty());
        let mut events = Events::ending_with(
            text.as_bytes(),
            if unended_line.is_some() { b"\n" } else { b"" },
        );
        events.has_stand_ins = reread > 0 && !original.contains(COLON_STAND_IN);
        let documents = read_documents(&text, unended_line, &mut events, budget, wanted);
        let mend = |at| {
            unescape_apostrophes(&text, at)
                .or_else(|| hide_colon(&text, at).filter(|_| !original.contains(COLON_STAND_IN)))
        };
        let Some(mended) = events.quarrel().and_then(mend) else {
            return documents;
        };
        reread += text.len();
        if reread > MAX_REREAD_BYTES {
            let advice = "too many strings hold \\', or end in : before a comma or bracket; drop the backslash, or quote the word";
            return Err(Error::limit(events.line(), advice.into()));
        }
        text = mended.into();
        *budget = before.clone();
    }
}

fn hide_colon(text: &str, at: usize) -> Option<String> {
    let (before, rest) = text.split_at_checked(at)?;
    let after = rest
        .strip_prefix(':')
        .filter(|after| after.starts_with([',', ']', '}']))?;
    Some([before, COLON_STAND_IN, after].concat())
}

/// go-yaml reads `\'` between double quotes, and libyaml does not. Mends one string, from the first of them, at `at`.
fn unescape_apostrophes(text: &str, at: usize) -> Option<String> {
    let (before, rest) = text
        .split_at_checked(at)
        .filter(|(_, rest)| rest.starts_with("\\'"))?;
    let mut mended = before.to_owned();
    let mut runes = rest.chars();
    while let Some(rune) = runes.next() {
        match rune {
            '\\' => match runes.next() {
                Some('\'') => mended.push('\''),
                escaped => mended.extend([rune].into_iter().chain(escaped)),
            },
            _ => mended.push(rune),
        }
        if rune == '"' {
            break;
        }
    }
    Some(mended + runes.as_str())
}

fn read_documents(
    text: &str,
    unended_line: Option<&str>,
    events: &mut Events<impl BufRead>,
    budget: &mut Budget,
    wanted: usize,
) -> Result<Vec<Node>, Error> {
    let mut builder = Builder::new(budget);
    let mut documents = Vec::new();
    while documents.len() < wanted
        && let Some(first) = events.read()?
    {
        let mut document = builder.build(events, first)?;
        events.end_document()?;
        if let Some(line) = unended_line
            && events.last_block_end() > line_at_end(text.as_bytes())
        {
            take_back_line_break(&mut document, text, line)?;
        }
        documents.push(document);
    }
    Ok(documents)
}

/// The parser needs a final line break, which is no part of a block that ends the text.
fn take_back_line_break(document: &mut Node, text: &str, last_line: &str) -> Result<(), Error> {
    let Some(block) = last_block(document).filter(|block| block.ends_with('\n')) else {
        return Ok(());
    };
    // Spaces belong to the block only where they pass its indentation, which the parser does not tell.
    if last_line.bytes().all(|byte| byte == b' ') {
        let mut shorter = parse_fully(
            &text[..text.len() - last_line.len()],
            &mut Budget::default(),
            usize::MAX,
        )?;
        if let Some(without) = shorter.last_mut().and_then(last_block)
            && without.trim_end_matches('\n') == block.trim_end_matches('\n')
        {
            std::mem::swap(block, without);
            return Ok(());
        }
    }
    block.pop();
    Ok(())
}

fn last_block(node: &mut Node) -> Option<&mut String> {
    match &mut node.content {
        Content::List(items) => last_block(items.last_mut()?),
        Content::Map(entries) => last_block(&mut entries.last_mut()?.1),
        Content::Scalar(scalar) => scalar.block.then_some(&mut scalar.text),
    }
}

/// Mends where YAML 1.1 is no superset of JSON: surrogate pairs, tabs around a value, and several
/// values in a row, as `jq` prints them. Lines keep their numbers. `None` if `text` is not JSON.
fn json_as_yaml(text: &str) -> Option<String> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let mut yaml = String::with_capacity(text.len());
    let mut start = 0;
    while let Some(value) = values.next() {
        value.ok()?;
        let mut rest = &text[start..values.byte_offset()];
        let (gap, value) = rest.split_at(rest.len() - rest.trim_start().len());
        yaml.extend(gap.matches('\n'));
        yaml.push_str(if yaml.is_empty() || yaml.ends_with('\n') {
            "--- "
        } else {
            "\n--- "
        });
        rest = value;
        while let Some((before, escape)) = rest.split_once('\\') {
            yaml.push_str(before);
            let pair = escape
                .get(..11)
                .filter(|pair| pair.starts_with('u') && pair.get(5..7) == Some("\\u"));
            let decoded =
                pair.and_then(|pair| serde_json::from_str::<char>(&format!("\"\\{pair}\"")).ok());
            match decoded {
                Some(character) => yaml.push(character),
                None => yaml.extend(["\\", escape.get(..1)?]),
            }
            rest = &escape[if decoded.is_some() { 11 } else { 1 }..];
        }
        yaml.push_str(rest);
        start = values.byte_offset();
    }
    Some(yaml)
}

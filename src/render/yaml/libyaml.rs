//! Parses any YAML with libyaml, and works around the places where libyaml differs from go-yaml.
//!
//! go-yaml accepts two things that libyaml refuses: `\'` between double quotes, and a colon at the
//! end of a word within `[]` or `{}`. When libyaml stops at one of these, the text is rewritten at
//! that place and parsed again.

use std::borrow::Cow;
use std::io::BufRead;

use super::builder::TreeBuilder;
use super::error::{Error, line_at_end};
use super::events::{COLON_PLACEHOLDER, Events};
use super::limits::Budget;
use super::node::{Node, NodeContent};

/// Each rewrite makes libyaml start again. This bounds how much it reads again in all.
const MAX_REREAD_BYTES: usize = 32 << 20;
/// This is how libyaml refuses an escape such as `\ud83d`.
const INVALID_CODE_POINT: &str = "found invalid Unicode character escape code";

/// Parses the documents of `text`, and stops after `max_documents` of them.
pub fn parse(text: &str, budget: &mut Budget, max_documents: usize) -> Result<Vec<Node>, Error> {
    // If the text has the placeholder already, it could not be told from a hidden colon.
    let can_hide_colons = || !text.contains(COLON_PLACEHOLDER);
    let budget_at_start = budget.clone();
    let mut current = Cow::from(text);
    let mut reread_bytes = 0;
    loop {
        let mut events = Events::with_ending(current.as_bytes(), missing_ending(&current));
        events.restores_colons = reread_bytes > 0 && can_hide_colons();
        let result = read_documents(&current, &mut events, budget, max_documents);

        let Some(offset) = events.incompatibility_offset() else {
            return result;
        };
        let mut rewritten = unescape_apostrophes(&current, offset);
        if rewritten.is_none() && can_hide_colons() {
            rewritten = hide_colon(&current, offset);
        }
        let Some(rewritten) = rewritten else {
            return result;
        };

        reread_bytes += current.len();
        if reread_bytes > MAX_REREAD_BYTES {
            return Err(Error::limit(
                events.line(),
                "too many strings hold \\', or end in : before a comma or bracket; \
                 drop the backslash, or quote the word",
            ));
        }
        current = rewritten.into();
        *budget = budget_at_start.clone();
    }
}

/// Parses every document, and also reads JSON's surrogate pairs, which go-yaml refuses.
pub fn parse_with_surrogate_pairs(text: &str, budget: &mut Budget) -> Result<Vec<Node>, Error> {
    let budget_at_start = budget.clone();
    match parse(text, budget, usize::MAX) {
        Err(error) if error.problem.starts_with(INVALID_CODE_POINT) => {
            *budget = budget_at_start;
            let mut events = Events::masked_with_ending(text.as_bytes(), missing_ending(text));
            read_documents(text, &mut events, budget, usize::MAX)
        }
        result => result,
    }
}

/// Returns what must follow `text`, because the parser needs its input to end in a line break.
fn missing_ending(text: &str) -> &'static [u8] {
    if unterminated_line(text).is_empty() {
        b""
    } else {
        b"\n"
    }
}

fn read_documents(
    text: &str,
    events: &mut Events<impl BufRead>,
    budget: &mut Budget,
    max_documents: usize,
) -> Result<Vec<Node>, Error> {
    let was_line_break_added = !unterminated_line(text).is_empty();
    let mut builder = TreeBuilder::new(budget);
    let mut documents = Vec::new();
    while documents.len() < max_documents
        && let Some(first) = events.read()?
    {
        let mut document = builder.build(events, first)?;
        events.end_document()?;
        if was_line_break_added && events.last_block_end_line() > line_at_end(text.as_bytes()) {
            remove_added_line_break(&mut document, text)?;
        }
        documents.push(document);
    }
    Ok(documents)
}

/// Returns what follows the last line break of `text`.
fn unterminated_line(text: &str) -> &str {
    text.rsplit('\n').next().unwrap_or_default()
}

/// If a colon at `offset` ends a word within `[]` or `{}`, returns the text with a placeholder for
/// that colon.
fn hide_colon(text: &str, offset: usize) -> Option<String> {
    let (before, rest) = text.split_at_checked(offset)?;
    let after = rest.strip_prefix(':')?;
    if !after.starts_with([',', ']', '}']) {
        return None;
    }
    Some([before, COLON_PLACEHOLDER, after].concat())
}

/// If there is a `\'` at `offset`, returns the text with `'` for each `\'` from there to the end of
/// that double-quoted string.
fn unescape_apostrophes(text: &str, offset: usize) -> Option<String> {
    let (before, rest) = text.split_at_checked(offset)?;
    if !rest.starts_with("\\'") {
        return None;
    }

    let mut rewritten = before.to_owned();
    let mut characters = rest.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            rewritten.push(character);
            if character == '"' {
                break;
            }
            continue;
        }
        match characters.next() {
            Some('\'') => rewritten.push('\''),
            Some(escaped) => rewritten.extend(['\\', escaped]),
            None => rewritten.push('\\'),
        }
    }
    Some(rewritten + characters.as_str())
}

/// Takes the line break that was added for the parser out of a `|` or `>` block that ends `text`.
fn remove_added_line_break(document: &mut Node, text: &str) -> Result<(), Error> {
    let Some(block) = final_block_text(document).filter(|block| block.ends_with('\n')) else {
        return Ok(());
    };

    // A last line of only spaces belongs to the block only if they go past its indentation, which
    // the parser does not reveal. Parsing the text without that line shows whether it added
    // content.
    let last_line = unterminated_line(text);
    if last_line.bytes().all(|byte| byte == b' ') {
        let shorter_text = &text[..text.len() - last_line.len()];
        let mut documents = parse_with_surrogate_pairs(shorter_text, &mut Budget::default())?;
        if let Some(shorter_block) = documents.last_mut().and_then(final_block_text)
            && shorter_block.trim_end_matches('\n') == block.trim_end_matches('\n')
        {
            *block = std::mem::take(shorter_block);
            return Ok(());
        }
    }
    block.pop();
    Ok(())
}

/// Returns the text of the last scalar in `node`, if that is a `|` or `>` block.
fn final_block_text(node: &mut Node) -> Option<&mut String> {
    match &mut node.content {
        NodeContent::List(items) => final_block_text(items.last_mut()?),
        NodeContent::Map(entries) => {
            let (_, value) = entries.last_mut()?;
            final_block_text(value)
        }
        NodeContent::Scalar(scalar) if scalar.is_block => Some(&mut scalar.text),
        NodeContent::Scalar(_) => None,
    }
}

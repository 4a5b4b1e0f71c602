//! Compiles Go patterns. It caches the results, because charts use a few patterns many times.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

use foldhash::HashMap;
use regex::bytes::Regex;

use super::translate::translate;
use crate::template::limits::{self, LimitExceeded};
use crate::template::{Error, Result, Text};

/// The cache is emptied when it holds this many patterns.
const MAX_CACHED_PATTERNS: usize = 256;
/// Compiling a pattern counts as this many steps, and [`STEPS_PER_BYTE`] more for each byte.
const STEPS_PER_PATTERN: usize = 1000;
const STEPS_PER_BYTE: usize = 16;

thread_local! {
    static CACHE: RefCell<HashMap<Text, Rc<Regex>>> = RefCell::default();
}

/// Compiles a pattern in Go's syntax, or finds it in the cache.
pub fn compile(pattern: &Text) -> Result<Rc<Regex>> {
    if let Some(regex) = CACHE.with_borrow(|cache| cache.get(pattern).cloned()) {
        return Ok(regex);
    }
    let regex = Rc::new(compile_uncached(pattern)?);
    CACHE.with_borrow_mut(|cache| {
        if cache.len() == MAX_CACHED_PATTERNS {
            cache.clear();
        }
        cache.insert(pattern.clone(), regex.clone());
    });
    Ok(regex)
}

fn compile_uncached(pattern: &Text) -> Result<Regex> {
    limits::spend_steps(STEPS_PER_PATTERN + STEPS_PER_BYTE * pattern.len())?;
    let source = str::from_utf8(pattern).map_err(|_| invalid_pattern(pattern, "invalid UTF-8"))?;
    let translated = translate(source).map_err(|error| invalid_pattern(pattern, error))?;

    Regex::new(&translated).map_err(|error| match error {
        regex::Error::CompiledTooBig(limit_bytes) => {
            LimitExceeded::RegexSize { limit_bytes }.into()
        }
        _ => {
            // The crate's message starts by quoting the translated pattern, which the chart's
            // author never wrote. Only its last line says what is wrong.
            let message = error.to_string();
            invalid_pattern(
                pattern,
                message.rsplit("error: ").next().unwrap_or_default(),
            )
        }
    })
}

fn invalid_pattern(pattern: &Text, problem: impl Display) -> Error {
    Error::new(format!("error parsing regexp: {problem}: {pattern:?}"))
}

//! The parser's events, one at a time, so that a large document can be read in little memory.

use std::cell::Cell;
use std::io::{BufRead, Chain, Read};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use libyaml_safer::{Encoding, ErrorKind, EventData, Parser, ScalarStyle};

use super::Error;
use super::scalar::Scalar;

pub(super) const MAX_DEPTH: usize = 128;
/// For a colon that ends a word in `[]` or `{}`, which go-yaml reads and libyaml refuses. Unicode will never assign it.
pub(super) const COLON_STAND_IN: &str = "\u{10FFFF}";

#[derive(Debug)]
pub enum Event {
    Scalar {
        scalar: Scalar,
        anchor: Option<String>,
    },
    Alias(String),
    ListStart {
        anchor: Option<String>,
    },
    MapStart {
        anchor: Option<String>,
    },
    /// Ends the innermost list or map.
    End,
}

pub struct Events<R> {
    parser: Parser<Chain<R, &'static [u8]>>,
    depth: usize,
    line: usize,
    last_block_end: usize,
    quarrel: Option<usize>,
    pub(super) has_stand_ins: bool,
}

impl<R: BufRead> Events<R> {
    /// For input whose last byte is not known: the parser needs it to end in a line break.
    pub fn new(input: R) -> Self {
        Self::ending_with(input, b"\n")
    }

    pub(super) fn ending_with(input: R, ending: &'static [u8]) -> Self {
        let mut parser = Parser::new();
        parser.set_input(Read::chain(input, ending));
        parser.set_encoding(Encoding::Utf8);
        Self {
            parser,
            depth: 0,
            line: 1,
            last_block_end: 0,
            quarrel: None,
            has_stand_ins: false,
        }
    }

    /// The line of the event last returned.
    pub fn line(&self) -> usize {
        self.line
    }

    /// The next event, or `None` at the end of the input. Documents simply follow one another.
    pub fn read(&mut self) -> Result<Option<Event>, Error> {
        loop {
            let event = self.parse()?;
            self.line = event.start_mark.line as usize + 1;
            let event = match event.data {
                EventData::StreamEnd => return Ok(None),
                EventData::StreamStart { .. }
                | EventData::DocumentStart { .. }
                | EventData::DocumentEnd { .. } => {
                    continue;
                }
                EventData::Alias { anchor } => Event::Alias(anchor),
                EventData::Scalar {
                    anchor,
                    tag,
                    mut value,
                    style,
                    ..
                } => {
                    if self.has_stand_ins && style == ScalarStyle::Plain {
                        value = value.replace(COLON_STAND_IN, ":");
                    }
                    let block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
                    if block {
                        self.last_block_end = event.end_mark.line as usize + 1;
                    }
                    Event::Scalar {
                        scalar: Scalar::new(
                            value,
                            tag.as_deref(),
                            style == ScalarStyle::Plain,
                            block,
                        ),
                        anchor,
                    }
                }
                EventData::SequenceStart { anchor, .. } => Event::ListStart { anchor },
                EventData::MappingStart { anchor, .. } => Event::MapStart { anchor },
                EventData::SequenceEnd | EventData::MappingEnd => Event::End,
            };
            match event {
                Event::ListStart { .. } | Event::MapStart { .. } => self.depth += 1,
                Event::End => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            check_depth(self.depth, self.line)?;
            return Ok(Some(event));
        }
    }

    fn parse(&mut self) -> Result<libyaml_safer::Event, Error> {
        let parsed = without_panics(|| self.parser.parse())
            .ok_or_else(|| Error::new(self.line, "malformed YAML on or after this line"))?;
        parsed.map_err(|error| {
            let may_differ = matches!(
                error.problem(),
                "found unknown escape character" | "found unexpected ':'"
            );
            self.quarrel = error
                .problem_mark()
                .filter(|_| may_differ)
                .map(|mark| mark.index as usize);
            self.explain(&error)
        })
    }

    /// After a document's value. To find the end, the parser reads one token further.
    pub(super) fn end_document(&mut self) -> Result<(), Error> {
        self.parse().map(drop)
    }

    /// The line on which the last `|` or `>` block ended.
    pub(super) fn last_block_end(&self) -> usize {
        self.last_block_end
    }

    /// The offset of the backslash or colon, if the parser stopped at one that go-yaml may read.
    pub(super) fn quarrel(&self) -> Option<usize> {
        self.quarrel
    }

    /// The next event of a value that has begun.
    pub fn require(&mut self) -> Result<Event, Error> {
        self.read()?
            .ok_or_else(|| Error::new(self.line, "the input ends in the middle of a value"))
    }

    /// Passes over the rest of the value that `first` began.
    pub fn skip(&mut self, first: &Event) -> Result<(), Error> {
        if matches!(first, Event::ListStart { .. } | Event::MapStart { .. }) {
            let depth = self.depth;
            while self.depth >= depth {
                self.require()?;
            }
        }
        Ok(())
    }

    fn explain(&self, error: &libyaml_safer::Error) -> Error {
        let line = error
            .problem_mark()
            .map_or(self.line, |mark| mark.line as usize + 1);
        let problem = match (error.kind(), error.context(), error.context_mark()) {
            (ErrorKind::Io, ..) => error.to_string(),
            (_, Some("while scanning for the next token"), _) => {
                format!(
                    "{}; indent with spaces, not tabs, and quote a value that starts with @, ` or %",
                    error.problem()
                )
            }
            (_, Some(context), Some(start)) if !context.is_empty() => {
                format!(
                    "{} ({context} that starts on line {})",
                    error.problem(),
                    start.line + 1
                )
            }
            _ => error.problem().to_owned(),
        };
        // go-yaml counts from 0, except in its scanner, and names no line for the first.
        let mark = [error.problem_mark(), error.context_mark()]
            .into_iter()
            .flatten()
            .find(|mark| mark.line > 0);
        let place = mark.map(|mark| {
            format!(
                "line {}: ",
                mark.line + u64::from(error.kind() == ErrorKind::Scanner)
            )
        });
        let kind =
            super::ErrorKind::Syntax(format!("{}{}", place.unwrap_or_default(), error.problem()));
        Error {
            line,
            problem,
            kind,
        }
    }
}

pub(super) fn check_depth(depth: usize, line: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(Error::limit(
            line,
            format!("nesting is deeper than the limit of {MAX_DEPTH} levels"),
        ));
    }
    Ok(())
}

/// libyaml-safer 0.3 panics on some malformed input, such as `[!a, b]`. That is a syntax error like any other.
fn without_panics<T>(parse: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static PARSING: Cell<bool> = const { Cell::new(false) });
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !PARSING.get() {
                report(panic);
            }
        }));
    });
    PARSING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(parse));
    PARSING.set(false);
    result.ok()
}

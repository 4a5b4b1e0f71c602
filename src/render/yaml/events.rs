//! Gives libyaml's events one at a time, so that a large document, such as a repository's index,
//! can be read in little memory.

use std::cell::Cell;
use std::io::{BufRead, Chain, Read};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use libyaml_safer::{Encoding, EventData, Mark, Parser};

use super::error::{Error, ErrorKind};
use super::limits::check_depth;
use super::masking::{Masked, unmask};
use super::scalar::{Scalar, ScalarStyle};

/// Takes the place of a colon that go-yaml reads as part of a word, and that libyaml refuses.
/// Unicode will never assign this character.
pub(super) const COLON_PLACEHOLDER: &str = "\u{10FFFF}";

/// One step through a document. An `anchor` is the name after `&`, if the value has one.
#[derive(Debug)]
pub enum Event {
    Scalar {
        scalar: Scalar,
        anchor: Option<String>,
    },
    /// A `*name`, which repeats the value that has this anchor.
    Alias(String),
    /// The items follow, and then an `End`.
    ListStart { anchor: Option<String> },
    /// Keys and values follow in turn, and then an `End`.
    MapStart { anchor: Option<String> },
    /// Ends the innermost list or map.
    End,
}

/// A streaming YAML parser, which enforces the limit on depth.
pub struct Events<R> {
    parser: Parser<Chain<R, &'static [u8]>>,
    /// The number of lists and maps that are open.
    depth: usize,
    line: usize,
    last_block_end_line: usize,
    incompatibility_offset: Option<usize>,
    /// Whether each [`COLON_PLACEHOLDER`] in a plain scalar is turned back into a colon.
    pub(super) restores_colons: bool,
    /// Whether the input is [`Masked`].
    is_masked: bool,
}

impl<R: BufRead> Events<Masked<R>> {
    /// Starts to parse UTF-8 from `input`, which may be YAML or JSON. A line break is added to its
    /// end, because the parser needs one there.
    pub fn new(input: R) -> Self {
        Self::masked_with_ending(input, b"\n")
    }

    /// Like [`Events::with_ending`], but also reads what `masking` hides from libyaml.
    pub(super) fn masked_with_ending(input: R, ending: &'static [u8]) -> Self {
        let mut events = Self::with_ending(Masked::new(input), ending);
        events.is_masked = true;
        events
    }
}

impl<R: BufRead> Events<R> {
    /// Starts to parse `input` and then `ending`, which together must end in a line break.
    pub(super) fn with_ending(input: R, ending: &'static [u8]) -> Self {
        let mut parser = Parser::new();
        parser.set_input(Read::chain(input, ending));
        parser.set_encoding(Encoding::Utf8);
        Self {
            parser,
            depth: 0,
            line: 1,
            last_block_end_line: 0,
            incompatibility_offset: None,
            restores_colons: false,
            is_masked: false,
        }
    }

    /// Returns the line of the last event, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// Returns the line on which the last `|` or `>` block ended.
    pub(super) fn last_block_end_line(&self) -> usize {
        self.last_block_end_line
    }

    /// If the parser has failed at a backslash or a colon that go-yaml might accept, returns its
    /// offset in bytes.
    pub(super) fn incompatibility_offset(&self) -> Option<usize> {
        self.incompatibility_offset
    }

    /// Returns the next event, or `None` at the end of the input. No event marks where one document
    /// ends and the next begins.
    pub fn read(&mut self) -> Result<Option<Event>, Error> {
        loop {
            let parsed = self.next_parser_event()?;
            self.line = line_of(parsed.start_mark);
            let event = match parsed.data {
                EventData::StreamEnd => return Ok(None),
                EventData::StreamStart { .. }
                | EventData::DocumentStart { .. }
                | EventData::DocumentEnd { .. } => continue,
                EventData::Alias { anchor } => Event::Alias(anchor),
                EventData::Scalar {
                    anchor,
                    tag,
                    value,
                    style,
                    ..
                } => {
                    let scalar = self.make_scalar(value, tag.as_deref(), style);
                    if scalar.is_block {
                        self.last_block_end_line = line_of(parsed.end_mark);
                    }
                    Event::Scalar { scalar, anchor }
                }
                EventData::SequenceStart { anchor, .. } => {
                    self.depth += 1;
                    Event::ListStart { anchor }
                }
                EventData::MappingStart { anchor, .. } => {
                    self.depth += 1;
                    Event::MapStart { anchor }
                }
                EventData::SequenceEnd | EventData::MappingEnd => {
                    self.depth = self.depth.saturating_sub(1);
                    Event::End
                }
            };
            check_depth(self.depth, self.line)?;
            return Ok(Some(event));
        }
    }

    /// Returns the next event of a value that has begun, so that the end of the input is an error.
    pub fn require(&mut self) -> Result<Event, Error> {
        self.read()?
            .ok_or_else(|| Error::new(self.line, "the input ends in the middle of a value"))
    }

    /// Skips the rest of the value that `first` began.
    pub fn skip(&mut self, first: &Event) -> Result<(), Error> {
        if matches!(first, Event::ListStart { .. } | Event::MapStart { .. }) {
            let depth_inside = self.depth;
            while self.depth >= depth_inside {
                self.require()?;
            }
        }
        Ok(())
    }

    /// Reads the end of a document whose value is complete. To find the end, the parser reads one
    /// token further, which can fail.
    pub(super) fn end_document(&mut self) -> Result<(), Error> {
        self.next_parser_event().map(drop)
    }

    fn make_scalar(
        &self,
        mut text: String,
        tag: Option<&str>,
        style: libyaml_safer::ScalarStyle,
    ) -> Scalar {
        use libyaml_safer::ScalarStyle::{DoubleQuoted, Folded, Literal, Plain};
        if self.is_masked {
            text = unmask(text, style == DoubleQuoted);
        }
        let style = match style {
            Plain => ScalarStyle::Plain,
            Literal | Folded => ScalarStyle::Block,
            _ => ScalarStyle::Quoted,
        };
        if self.restores_colons && style == ScalarStyle::Plain {
            text = text.replace(COLON_PLACEHOLDER, ":");
        }
        Scalar::new(text, tag, style)
    }

    fn next_parser_event(&mut self) -> Result<libyaml_safer::Event, Error> {
        let error = match catch_parser_panic(|| self.parser.parse()) {
            Some(Ok(event)) => return Ok(event),
            Some(Err(error)) => error,
            None => {
                return Err(Error::new(
                    self.line,
                    "malformed YAML on or after this line",
                ));
            }
        };

        self.incompatibility_offset = match error.problem() {
            "found unknown escape character" | "found unexpected ':'" => {
                error.problem_mark().map(|mark| mark.index as usize)
            }
            _ => None,
        };
        Err(Error {
            line: error.problem_mark().map_or(self.line, line_of),
            problem: message_for_people(&error),
            kind: ErrorKind::Syntax(message_of_go_yaml(&error)),
        })
    }
}

/// libyaml counts lines from 0.
fn line_of(mark: Mark) -> usize {
    mark.line as usize + 1
}

/// Adds advice or context to libyaml's description of an error.
fn message_for_people(error: &libyaml_safer::Error) -> String {
    if error.kind() == libyaml_safer::ErrorKind::Io {
        return error.to_string();
    }
    let problem = error.problem();
    match (error.context(), error.context_mark()) {
        (Some("while scanning for the next token"), _) => format!(
            "{problem}; indent with spaces, not tabs, and quote a value that starts with @, ` or %"
        ),
        (Some(context), Some(start)) if !context.is_empty() => {
            format!(
                "{problem} ({context} that starts on line {})",
                line_of(start)
            )
        }
        _ => problem.to_owned(),
    }
}

/// Words an error as go-yaml does. That counts lines from 0, except in its scanner, and names no
/// line for an error on the first.
fn message_of_go_yaml(error: &libyaml_safer::Error) -> String {
    let problem = error.problem();
    let marks = [error.problem_mark(), error.context_mark()];
    let Some(mark) = marks.into_iter().flatten().find(|mark| mark.line > 0) else {
        return problem.to_owned();
    };
    let is_from_scanner = error.kind() == libyaml_safer::ErrorKind::Scanner;
    let line = if is_from_scanner {
        mark.line + 1
    } else {
        mark.line
    };
    format!("line {line}: {problem}")
}

/// Runs `parse`, and returns `None` if it panics. libyaml-safer 0.3 panics on some malformed input,
/// such as `[!a, b]`, which is a syntax error like any other and must print no panic message.
fn catch_parser_panic<T>(parse: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_PARSING: Cell<bool> = const { Cell::new(false) });
    static INSTALL_QUIET_HOOK: Once = Once::new();

    INSTALL_QUIET_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_PARSING.get() {
                previous_hook(panic);
            }
        }));
    });

    IS_PARSING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(parse));
    IS_PARSING.set(false);
    result.ok()
}

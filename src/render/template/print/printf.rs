//! Reads a `printf` pattern. A mistake in it is no error: Go prints `%!d(MISSING)` and the like in its place.

use std::io::Write;

use super::{Flags, Printer};
use crate::golang::letters::runes;
use crate::template::{Result, Value, limits};

/// Go takes a larger width or precision for a mistake.
const MAX_NUMBER: usize = 1_000_000;

pub fn printf(pattern: &[u8], values: &[Value]) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(pattern.len() + 32);
    let mut reader = Reader {
        rest: pattern,
        values,
        next: 0,
        is_reordered: false,
        is_misindexed: false,
    };
    while let Some(at) = memchr::memchr(b'%', reader.rest) {
        out.extend_from_slice(&reader.rest[..at]);
        reader.rest = &reader.rest[at + 1..];
        reader.directive(&mut out)?;
    }
    out.extend_from_slice(reader.rest);
    if !reader.is_reordered && reader.next < values.len() {
        let mut printer = Printer {
            out: &mut out,
            flags: Flags::default(),
        };
        for (index, value) in values[reader.next..].iter().enumerate() {
            printer.put(if index == 0 { "%!(EXTRA " } else { ", " });
            if !value.is_nil() {
                _ = write!(printer.out, "{}=", value.type_name());
            }
            printer.value(value, 'v', 0)?;
        }
        printer.put(")");
    }
    limits::check_text(out.len()).map(|()| out)
}

struct Reader<'a> {
    rest: &'a [u8],
    values: &'a [Value],
    next: usize,
    is_reordered: bool,
    is_misindexed: bool,
}

impl Reader<'_> {
    fn take(&mut self, byte: u8) -> bool {
        self.rest
            .strip_prefix(&[byte])
            .map(|rest| self.rest = rest)
            .is_some()
    }

    /// One that is too long takes the rest of the pattern with it.
    fn number(&mut self) -> Option<usize> {
        let mut number = None;
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            if number > Some(MAX_NUMBER) {
                self.rest = &[];
                return None;
            }
            number = Some(number.unwrap_or(0) * 10 + usize::from(digit - b'0'));
            self.rest = rest;
        }
        number
    }

    /// Reads `[2]`, and says whether it did.
    fn index(&mut self) -> bool {
        if !self.take(b'[') {
            return false;
        }
        self.is_reordered = true;
        let mut index = None;
        if let Some(end) = self
            .rest
            .iter()
            .position(|byte| *byte == b']')
            .filter(|_| self.rest.len() > 1)
        {
            let mut inner = Reader {
                rest: &self.rest[..end],
                ..*self
            };
            index = inner.number().filter(|_| inner.rest.is_empty());
            self.rest = &self.rest[end + 1..];
        }
        match index {
            Some(index @ 1..) if index <= self.values.len() => self.next = index - 1,
            _ => self.is_misindexed = true,
        }
        index.is_some()
    }

    /// The value of a `*`.
    fn starred(&mut self) -> Option<i128> {
        let value = self.values.get(self.next)?;
        self.next += 1;
        value
            .integer()
            .filter(|number| number.unsigned_abs() <= MAX_NUMBER as u128)
    }

    fn flags(&mut self, out: &mut Vec<u8>) -> Flags {
        let mut flags = Flags::default();
        while let [flag @ (b'#' | b'0' | b'+' | b'-' | b' '), rest @ ..] = self.rest {
            *match flag {
                b'#' => &mut flags.sharp,
                b'0' => &mut flags.zero,
                b'+' => &mut flags.plus,
                b'-' => &mut flags.minus,
                _ => &mut flags.space,
            } = true;
            self.rest = rest;
        }
        // An index stands before a `*` or the verb, and nowhere else.
        let mut is_indexed = self.index();
        if self.take(b'*') {
            let width = self.starred();
            out.extend_from_slice(if width.is_none() {
                b"%!(BADWIDTH)"
            } else {
                b""
            });
            flags.minus |= width.is_some_and(|width| width < 0);
            flags.width = width.map(|width| width.unsigned_abs() as usize);
            is_indexed = false;
        } else {
            flags.width = self.number();
            self.is_misindexed |= is_indexed && flags.width.is_some();
        }
        if self.rest.len() > 1 && self.take(b'.') {
            self.is_misindexed |= is_indexed;
            is_indexed = self.index();
            if self.take(b'*') {
                (flags.precision, is_indexed) = (
                    self.starred().and_then(|places| places.try_into().ok()),
                    false,
                );
                out.extend_from_slice(if flags.precision.is_none() {
                    b"%!(BADPREC)"
                } else {
                    b""
                });
            } else {
                flags.precision = Some(self.number().unwrap_or(0));
            }
        }
        if !is_indexed {
            self.index();
        }
        flags.zero &= !flags.minus;
        flags
    }

    fn directive(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.is_misindexed = false;
        let mut flags = self.flags(out);
        let Some((verb, source)) = runes(self.rest).next() else {
            out.extend_from_slice(b"%!(NOVERB)");
            return Ok(());
        };
        self.rest = &self.rest[source.len()..];
        _ = match self.values.get(self.next) {
            _ if verb == '%' => write!(out, "%"),
            _ if self.is_misindexed => write!(out, "%!{verb}(BADINDEX)"),
            None => write!(out, "%!{verb}(MISSING)"),
            Some(value) => {
                if verb == 'v' || verb == 'w' {
                    flags.go_syntax = std::mem::take(&mut flags.sharp);
                    flags.names_fields = std::mem::take(&mut flags.plus);
                }
                self.next += 1;
                return Printer { out, flags }.value(value, verb, 0);
            }
        };
        Ok(())
    }
}

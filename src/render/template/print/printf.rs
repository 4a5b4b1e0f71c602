//! Reads the format string of `printf`.
//!
//! A directive has the form `%[flags][width][.precision]verb`. The width and the precision may be
//! `*`, which takes them from an argument. An index such as `[2]`, before a `*` or the verb,
//! chooses that argument. A mistake is no error: Go prints a note such as `%!d(MISSING)` instead.

use std::io::Write;

use super::printer::{Flags, Printer};
use crate::golang::letters::runes;
use crate::template::{Result, Value, limits};

/// Go takes a larger width or precision for a mistake.
const MAX_WIDTH: usize = 1_000_000;
/// The room that the output starts with for its arguments, beyond the length of the format.
const SPARE_OUTPUT_BYTES: usize = 32;

/// Implements `fmt.Sprintf`.
pub fn sprintf(format: &[u8], arguments: &[Value]) -> Result<Vec<u8>> {
    let mut formatter = Formatter {
        out: Vec::with_capacity(format.len() + SPARE_OUTPUT_BYTES),
        rest: format,
        arguments,
        next_argument: 0,
        uses_indexes: false,
        has_bad_index: false,
    };
    formatter.run()?;
    limits::check_text_length(formatter.out.len())?;
    Ok(formatter.out)
}

struct Formatter<'a> {
    out: Vec<u8>,
    /// The part of the format that has not been read yet.
    rest: &'a [u8],
    arguments: &'a [Value],
    /// The position of the argument that the next verb or `*` takes.
    next_argument: usize,
    /// Whether any directive so far had an index. Go then does not mind unused arguments.
    uses_indexes: bool,
    /// Whether the current directive has an index that is out of range or out of place.
    has_bad_index: bool,
}

impl Formatter<'_> {
    fn run(&mut self) -> Result<()> {
        while let Some(percent) = memchr::memchr(b'%', self.rest) {
            self.out.extend_from_slice(&self.rest[..percent]);
            self.rest = &self.rest[percent + 1..];
            self.run_directive()?;
        }
        self.out.extend_from_slice(self.rest);

        if !self.uses_indexes && self.next_argument < self.arguments.len() {
            self.print_unused_arguments()?;
        }
        Ok(())
    }

    /// Reads what follows a `%`, and prints the argument that it refers to.
    fn run_directive(&mut self) -> Result<()> {
        self.has_bad_index = false;
        let mut flags = self.read_flags();
        self.read_width_and_precision(&mut flags);
        if flags.minus {
            flags.zero = false;
        }

        let Some((verb, verb_bytes)) = runes(self.rest).next() else {
            self.out.extend_from_slice(b"%!(NOVERB)");
            return Ok(());
        };
        self.rest = &self.rest[verb_bytes.len()..];

        if verb == '%' {
            self.out.push(b'%');
        } else if self.has_bad_index {
            _ = write!(self.out, "%!{verb}(BADINDEX)");
        } else if let Some(argument) = self.arguments.get(self.next_argument) {
            self.next_argument += 1;
            if verb == 'v' || verb == 'w' {
                flags.go_syntax = std::mem::take(&mut flags.sharp);
                flags.field_names = std::mem::take(&mut flags.plus);
            }
            let out = &mut self.out;
            Printer { out, flags }.print_value(argument, verb, 0)?;
        } else {
            _ = write!(self.out, "%!{verb}(MISSING)");
        }
        Ok(())
    }

    /// Prints Go's note about arguments that no verb took, such as `%!(EXTRA int=1, string=a)`.
    fn print_unused_arguments(&mut self) -> Result<()> {
        let mut printer = Printer::new(&mut self.out);
        printer.write("%!(EXTRA ");
        for (index, argument) in self.arguments[self.next_argument..].iter().enumerate() {
            if index > 0 {
                printer.write(", ");
            }
            if !argument.is_nil() {
                printer.write(argument.type_name());
                printer.write("=");
            }
            printer.print_value(argument, 'v', 0)?;
        }
        printer.write(")");
        Ok(())
    }

    /// Reads `byte` if it comes next, and returns whether it did.
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.rest.first() == Some(&byte);
        if is_next {
            self.rest = &self.rest[1..];
        }
        is_next
    }

    fn read_flags(&mut self) -> Flags {
        let mut flags = Flags::default();
        loop {
            match self.rest.first() {
                Some(b'#') => flags.sharp = true,
                Some(b'0') => flags.zero = true,
                Some(b'+') => flags.plus = true,
                Some(b'-') => flags.minus = true,
                Some(b' ') => flags.space = true,
                _ => return flags,
            }
            self.rest = &self.rest[1..];
        }
    }

    /// Reads all that stands between the flags and the verb.
    fn read_width_and_precision(&mut self, flags: &mut Flags) {
        // This is true while an index waits for the `*` or the verb that it belongs to.
        let mut has_pending_index = self.read_index();

        if self.take(b'*') {
            has_pending_index = false;
            self.take_width_from_argument(flags);
        } else {
            flags.width = read_number(&mut self.rest);
            if has_pending_index && flags.width.is_some() {
                self.has_bad_index = true;
            }
        }

        // A `.` at the very end of the format is a verb.
        if self.rest.len() > 1 && self.take(b'.') {
            if has_pending_index {
                self.has_bad_index = true;
            }
            has_pending_index = self.read_index();
            if self.take(b'*') {
                has_pending_index = false;
                self.take_precision_from_argument(flags);
            } else {
                flags.precision = Some(read_number(&mut self.rest).unwrap_or(0));
            }
        }

        if !has_pending_index {
            self.read_index();
        }
    }

    /// Reads an index such as `[2]`, and makes that argument the next. It returns whether there was
    /// a well-formed index, even one that is out of range.
    fn read_index(&mut self) -> bool {
        if !self.take(b'[') {
            return false;
        }
        self.uses_indexes = true;

        let mut index = None;
        if self.rest.len() > 1
            && let Some(close) = memchr::memchr(b']', self.rest)
        {
            let mut digits = &self.rest[..close];
            index = read_number(&mut digits).filter(|_| digits.is_empty());
            self.rest = &self.rest[close + 1..];
        }
        match index {
            Some(index @ 1..) if index <= self.arguments.len() => self.next_argument = index - 1,
            _ => self.has_bad_index = true,
        }
        index.is_some()
    }

    /// A negative width means the same as the `-` flag.
    fn take_width_from_argument(&mut self, flags: &mut Flags) {
        let Some(width) = self.take_integer_argument() else {
            self.out.extend_from_slice(b"%!(BADWIDTH)");
            return;
        };
        if width < 0 {
            flags.minus = true;
        }
        flags.width = Some(width.unsigned_abs() as usize);
    }

    fn take_precision_from_argument(&mut self, flags: &mut Flags) {
        let precision = self.take_integer_argument();
        flags.precision = precision.and_then(|precision| usize::try_from(precision).ok());
        if flags.precision.is_none() {
            self.out.extend_from_slice(b"%!(BADPREC)");
        }
    }

    /// Takes the argument of a `*`. It gives `None` if that is missing, too large or no integer.
    fn take_integer_argument(&mut self) -> Option<i128> {
        let argument = self.arguments.get(self.next_argument)?;
        self.next_argument += 1;
        let number = argument.integer()?;
        (number.unsigned_abs() <= MAX_WIDTH as u128).then_some(number)
    }
}

/// Reads the decimal number at the start of `text`, if there is one. As in Go, a number that is too
/// large gives `None` and consumes the whole of `text`.
fn read_number(text: &mut &[u8]) -> Option<usize> {
    let mut number = None;
    while let [digit @ b'0'..=b'9', rest @ ..] = *text {
        let so_far = number.unwrap_or(0);
        if so_far > MAX_WIDTH {
            *text = &[];
            return None;
        }
        number = Some(so_far * 10 + usize::from(digit - b'0'));
        *text = rest;
    }
    number
}

//! Translates a pattern from Go's syntax to that of the `regex` crate.
//!
//! The two are close, but in Go `\d`, `\s`, `\w` and `\b` know only ASCII, a `{` that starts no
//! count is a literal, and brackets do not nest. This file also refuses some patterns that only the
//! crate would accept. Mistakes that both refuse, such as an unclosed group, are left to the crate.

use std::fmt::Write;

/// The largest count that Go allows in `{n,m}`.
const MAX_REPEAT_COUNT: u32 = 1000;

/// The names that may stand in `[[:name:]]`.
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

/// A mistake in a pattern. The messages are Go's.
#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("invalid nested repetition operator")]
    NestedRepetition,
    #[error("invalid repeat count")]
    InvalidRepeatCount,
    #[error("invalid or unsupported Perl syntax")]
    UnsupportedGroup,
    #[error("invalid character class range")]
    InvalidClass,
    #[error("missing closing ]")]
    UnclosedBracket,
    #[error("invalid escape sequence")]
    InvalidEscape,
}

type Result<T> = std::result::Result<T, PatternError>;

/// Returns a pattern for the `regex` crate that matches what `pattern` matches in Go.
pub fn translate(pattern: &str) -> Result<String> {
    let mut translator = Translator {
        rest: pattern,
        out: String::new(),
    };
    let mut follows_repetition = false;
    while !translator.rest.is_empty() {
        match repetition_length(translator.rest)? {
            Some(_) if follows_repetition => return Err(PatternError::NestedRepetition),
            Some(length) => {
                translator.copy(length);
                follows_repetition = true;
            }
            None => {
                translator.translate_element()?;
                follows_repetition = false;
            }
        }
    }
    Ok(translator.out)
}

/// Measures the repetition operator at the start of `text`, with the `?` that makes it lazy. It
/// gives `None` if no operator starts there.
fn repetition_length(text: &str) -> Result<Option<usize>> {
    let length = if text.starts_with(['*', '+', '?']) {
        Some(1)
    } else {
        counted_repetition_length(text)?
    };
    Ok(length.map(|length| length + usize::from(text[length..].starts_with('?'))))
}

/// Measures the `{n}`, `{n,}` or `{n,m}` at the start of `text`, if there is one.
fn counted_repetition_length(text: &str) -> Result<Option<usize>> {
    let Some((counts, _)) = text.strip_prefix('{').and_then(|rest| rest.split_once('}')) else {
        return Ok(None);
    };
    let (min, max) = counts.split_once(',').unwrap_or((counts, ""));
    if !is_count(min) || !(max.is_empty() || is_count(max)) {
        return Ok(None);
    }

    let is_allowed = |count: &str| {
        count
            .parse()
            .is_ok_and(|count: u32| count <= MAX_REPEAT_COUNT)
    };
    if !is_allowed(min) || !(max.is_empty() || is_allowed(max)) {
        return Err(PatternError::InvalidRepeatCount);
    }
    Ok(Some(counts.len() + "{}".len()))
}

/// Returns whether `text` is a decimal number without leading zeros.
fn is_count(text: &str) -> bool {
    match text.as_bytes() {
        [] | [b'0', _, ..] => false,
        digits => digits.iter().all(u8::is_ascii_digit),
    }
}

struct Translator<'a> {
    /// The part of the Go pattern that has not been read yet.
    rest: &'a str,
    out: String,
}

impl<'a> Translator<'a> {
    /// Reads `prefix` if it comes next, and returns whether it did.
    fn take(&mut self, prefix: &str) -> bool {
        let is_next = self.rest.starts_with(prefix);
        if is_next {
            self.read_bytes(prefix.len());
        }
        is_next
    }

    fn read_bytes(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn read_char(&mut self) -> Option<char> {
        let rune = self.rest.chars().next()?;
        self.read_bytes(rune.len_utf8());
        Some(rune)
    }

    /// Copies `length` bytes that mean the same in both syntaxes.
    fn copy(&mut self, length: usize) {
        let taken = self.read_bytes(length);
        self.out.push_str(taken);
    }

    /// Writes a rune that matches itself. A hexadecimal escape is safe both inside and outside
    /// brackets, whatever special meaning the crate gives the rune.
    fn write_literal(&mut self, rune: char) {
        if rune.is_alphanumeric() {
            self.out.push(rune);
        } else {
            _ = write!(self.out, "\\x{{{:x}}}", rune as u32);
        }
    }

    /// Translates the next element, which is not a repetition operator.
    fn translate_element(&mut self) -> Result<()> {
        if self.take(r"\Q") {
            self.translate_quoted_text();
        } else if self.take(r"\b") {
            self.out.push_str(r"(?-u:\b)");
        } else if self.take(r"\B") {
            self.out.push_str(r"(?-u:\B)");
        } else if self.rest.starts_with(r"\A") || self.rest.starts_with(r"\z") {
            self.copy(2);
        } else if self.rest.starts_with("(?") {
            self.copy(group_header_length(self.rest).ok_or(PatternError::UnsupportedGroup)?);
        } else if self.rest.starts_with(['(', ')', '|', '.', '^', '$']) {
            self.copy(1);
        } else if self.take("[") {
            self.translate_brackets()?;
        } else if !self.translate_class_escape()? {
            self.translate_literal()?;
        }
        Ok(())
    }

    /// Translates the text after a `\Q`, which is literal up to a `\E` or the pattern's end.
    fn translate_quoted_text(&mut self) {
        let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
        for rune in quoted.chars() {
            self.write_literal(rune);
        }
        self.rest = rest;
    }

    /// Translates a class such as `\d` or `\p{Greek}` and returns true, if one comes next.
    fn translate_class_escape(&mut self) -> Result<bool> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else {
            return Ok(false);
        };
        let is_negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            b'd' => "0-9",
            b's' => r"\t\n\f\r ",
            b'w' => "0-9A-Za-z_",
            b'p' => {
                self.read_bytes(2);
                self.translate_unicode_class(is_negated)?;
                return Ok(true);
            }
            _ => return Ok(false),
        };
        self.read_bytes(2);
        let negation = if is_negated { "^" } else { "" };
        _ = write!(self.out, "[{negation}{members}]");
        Ok(true)
    }

    /// Translates the name after a `\p` or `\P`: one capital, `{Name}`, or `{^Name}` to negate it.
    fn translate_unicode_class(&mut self, is_negated: bool) -> Result<()> {
        let length = match self.rest.chars().next() {
            Some('{') => self.rest.find('}').ok_or(PatternError::InvalidClass)? + 1,
            Some(letter) if letter.is_uppercase() => letter.len_utf8(),
            _ => return Err(PatternError::InvalidClass),
        };
        let name = self.read_bytes(length).trim_matches(['{', '}']);

        // Two negations cancel each other.
        let is_negated = is_negated != name.starts_with('^');
        let letter = if is_negated { 'P' } else { 'p' };
        _ = write!(self.out, "\\{letter}{{{}}}", name.trim_start_matches('^'));
        Ok(())
    }

    /// Translates from just after a `[` through its `]`. A `]` that comes first is a member.
    fn translate_brackets(&mut self) -> Result<()> {
        self.out.push('[');
        if self.take("^") {
            self.out.push('^');
        }
        loop {
            self.translate_bracket_member()?;
            if self.take("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    /// Translates one class, one range or one rune inside brackets.
    fn translate_bracket_member(&mut self) -> Result<()> {
        if let Some(after_open) = self.rest.strip_prefix("[:")
            && let Some((name, _)) = after_open.split_once(":]")
        {
            if !POSIX_CLASSES.contains(&name.trim_start_matches('^')) {
                return Err(PatternError::InvalidClass);
            }
            self.copy(name.len() + "[::]".len());
            return Ok(());
        }
        if self.translate_class_escape()? {
            return Ok(());
        }

        self.translate_literal()?;
        // A `-` just before the closing bracket is a member, and not part of a range.
        if !self.rest.starts_with("-]") && self.take("-") {
            self.out.push('-');
            self.translate_literal()?;
        }
        Ok(())
    }

    /// Translates a rune that stands for itself, or an escape for one.
    fn translate_literal(&mut self) -> Result<()> {
        let rune = match self.read_char() {
            Some('\\') => self.read_escape().ok_or(PatternError::InvalidEscape)?,
            Some(rune) => rune,
            // Only inside brackets is a literal expected at the end of the pattern.
            None => return Err(PatternError::UnclosedBracket),
        };
        self.write_literal(rune);
        Ok(())
    }

    /// Reads what follows a backslash, and returns the rune that it stands for.
    fn read_escape(&mut self) -> Option<char> {
        // A single digit other than 0 would be a back reference, which Go does not support.
        let first_three = self.rest.bytes().take(3);
        let octal_digits = first_three
            .take_while(|digit| matches!(digit, b'0'..=b'7'))
            .count();
        if octal_digits > 1 || self.rest.starts_with('0') {
            return parse_code_point(self.read_bytes(octal_digits), 8);
        }

        match self.read_char()? {
            'x' => self.read_hexadecimal_escape(),
            'a' => Some('\x07'),
            'f' => Some('\x0C'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'v' => Some('\x0B'),
            symbol if symbol.is_ascii() && !symbol.is_ascii_alphanumeric() => Some(symbol),
            _ => None,
        }
    }

    /// Reads what follows a `\x`: two digits, or any number of them in braces.
    fn read_hexadecimal_escape(&mut self) -> Option<char> {
        let (digits, rest) = match self.rest.strip_prefix('{') {
            Some(after_brace) => after_brace.split_once('}')?,
            None => self.rest.split_at_checked(2)?,
        };
        self.rest = rest;
        parse_code_point(digits, 16)
    }
}

/// Measures the `(?P<name>`, `(?<name>`, `(?flags:` or `(?flags)` at the start of `text`.
fn group_header_length(text: &str) -> Option<usize> {
    if text.starts_with("(?P<") || text.starts_with("(?<") {
        return Some(text.find('>')? + 1);
    }
    let end = text.find([':', ')'])?;
    let flags = &text["(?".len()..end];
    let are_go_flags = flags.chars().all(|flag| "imsU-".contains(flag));
    are_go_flags.then_some(end + 1)
}

fn parse_code_point(digits: &str, radix: u32) -> Option<char> {
    // Rust would accept a sign.
    if digits.starts_with('+') {
        return None;
    }
    char::from_u32(u32::from_str_radix(digits, radix).ok()?)
}

//! Go's pattern syntax in the `regex` crate's. In Go `\d`, `\s`, `\w` and `\b` are ASCII, a `{` that counts nothing is
//! a literal, and brackets do not nest.

use std::fmt::Write;

const MAX_REPEAT: u32 = 1000;

type Result<T> = std::result::Result<T, &'static str>;

pub fn translate(pattern: &str) -> Result<String> {
    let mut translator = Translator {
        rest: pattern,
        out: String::new(),
    };
    let mut follows_repeat = false;
    while !translator.rest.is_empty() {
        let is_repeat = translator.repeat()?;
        if is_repeat && follows_repeat {
            return Err("invalid nested repetition operator");
        }
        if !is_repeat {
            translator.atom()?;
        }
        follows_repeat = is_repeat;
    }
    Ok(translator.out)
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let mut runes = self.rest.chars();
        runes.next().inspect(|_| self.rest = runes.as_str())
    }

    fn take(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn split_off(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn copy(&mut self, length: usize) {
        let taken = self.split_off(length);
        self.out.push_str(taken);
    }

    fn literal(&mut self, rune: char) {
        _ = if rune.is_alphanumeric() {
            write!(self.out, "{rune}")
        } else {
            write!(self.out, "\\x{{{:x}}}", rune as u32)
        };
    }

    fn repeat(&mut self) -> Result<bool> {
        let is_count = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_digit())
                && (text.len() < 2 || !text.starts_with('0'))
        };
        let counts = self
            .rest
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'))
            .map(|(inner, _)| inner);
        let length =
            match counts.map(|inner| (inner.len(), inner.split_once(',').unwrap_or((inner, "")))) {
                _ if self.rest.starts_with(['*', '+', '?']) => 1,
                Some((length, (least, most)))
                    if !least.is_empty() && is_count(least) && is_count(most) =>
                {
                    if [least, most].iter().any(|count| {
                        count.len() > 4 || count.parse().is_ok_and(|count: u32| count > MAX_REPEAT)
                    }) {
                        return Err("invalid repeat count");
                    }
                    length + 2
                }
                _ => return Ok(false),
            };
        self.copy(length + usize::from(self.rest[length..].starts_with('?')));
        Ok(true)
    }

    fn atom(&mut self) -> Result<()> {
        if self.take(r"\Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            quoted.chars().for_each(|rune| self.literal(rune));
            self.rest = rest;
        } else if let Some(edge) = [r"\b", r"\B"].into_iter().find(|edge| self.take(edge)) {
            _ = write!(self.out, "(?-u:{edge})");
        } else if self.rest.starts_with(r"\A") || self.rest.starts_with(r"\z") {
            self.copy(2);
        } else if self.rest.starts_with("(?") {
            let is_named = self.rest.starts_with("(?P<") || self.rest.starts_with("(?<");
            let end = self.rest.find(|rune| {
                if is_named {
                    rune == '>'
                } else {
                    rune == ':' || rune == ')'
                }
            });
            let end = end.filter(|end| {
                is_named
                    || self.rest[2..*end]
                        .chars()
                        .all(|flag| "imsU-".contains(flag))
            });
            self.copy(end.ok_or("invalid or unsupported Perl syntax")? + 1);
        } else if self.rest.starts_with(['(', ')', '|', '.', '^', '$']) {
            self.copy(1);
        } else if self.take("[") {
            self.brackets()?;
        } else if !self.class()? {
            let rune = self.rune()?;
            self.literal(rune);
        }
        Ok(())
    }

    /// Such as `\d` or `\p{Greek}`. Says whether there was one.
    fn class(&mut self) -> Result<bool> {
        let members = match self
            .rest
            .strip_prefix('\\')
            .and_then(|rest| rest.chars().next())
            .map(|name| name.to_ascii_lowercase())
        {
            Some('d') => "0-9",
            Some('s') => r"\t\n\f\r ",
            Some('w') => "0-9A-Za-z_",
            Some('p') => {
                let is_negated = self.split_off(2) == r"\P";
                let length = if self.rest.starts_with('{') {
                    self.rest.find('}')
                } else {
                    self.rest.starts_with(char::is_uppercase).then_some(0)
                };
                let name = self
                    .split_off(
                        self.rest
                            .ceil_char_boundary(length.ok_or("invalid character class range")? + 1),
                    )
                    .trim_matches(['{', '}']);
                let letter = if is_negated == name.starts_with('^') {
                    'p'
                } else {
                    'P'
                };
                _ = write!(self.out, "\\{letter}{{{}}}", name.trim_start_matches('^'));
                return Ok(true);
            }
            _ => return Ok(false),
        };
        let negation = if self.split_off(2).ends_with(char::is_uppercase) {
            "^"
        } else {
            ""
        };
        _ = write!(self.out, "[{negation}{members}]");
        Ok(true)
    }

    fn brackets(&mut self) -> Result<()> {
        let open = if self.take("^") { "[^" } else { "[" };
        self.out.push_str(open);
        loop {
            if let Some(end) = self
                .rest
                .strip_prefix("[:")
                .and_then(|rest| rest.find(":]"))
            {
                let names = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
                names
                    .split(' ')
                    .find(|name| *name == self.rest[2..end + 2].trim_start_matches('^'))
                    .ok_or("invalid character class range")?;
                self.copy(end + 4);
            } else if !self.class()? {
                let first = self.rune()?;
                self.literal(first);
                if !self.rest.starts_with("-]") && self.take("-") {
                    self.out.push('-');
                    let last = self.rune()?;
                    self.literal(last);
                }
            }
            if self.take("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    /// One that stands for itself, or an escape for one.
    fn rune(&mut self) -> Result<char> {
        if !self.take("\\") {
            return self.next().ok_or("missing closing ]");
        }
        let octal = self
            .rest
            .bytes()
            .take(3)
            .take_while(|digit| matches!(digit, b'0'..=b'7'))
            .count();
        let number = |digits: &str, radix| {
            u32::from_str_radix(digits, radix)
                .ok()
                .filter(|_| !digits.starts_with('+'))
                .and_then(char::from_u32)
        };
        let rune = if octal > 1 || self.rest.starts_with('0') {
            number(self.split_off(octal), 8)
        } else if self.take("x{") {
            self.rest
                .find('}')
                .and_then(|end| number(&self.split_off(end + 1)[..end], 16))
        } else if self.take("x") {
            self.rest
                .get(..2)
                .and_then(|_| number(self.split_off(2), 16))
        } else {
            self.next().and_then(|name| match "afnrtv".find(name) {
                Some(at) => Some(b"\x07\x0C\n\r\t\x0B"[at].into()),
                None => (name.is_ascii() && !name.is_ascii_alphanumeric()).then_some(name),
            })
        };
        rune.ok_or("invalid escape sequence")
    }
}

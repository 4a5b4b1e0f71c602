//! Prints numbers and strings. Each method prints nothing, and says so, if the verb is not one of its type's.

use super::{Flags, Printer};
use crate::golang::letters::{is_print, runes};
use crate::golang::numbers::format_float;
use crate::golang::quoting::quote;

impl Printer<'_> {
    fn sign(&self, is_negative: bool) -> &'static str {
        match self.flags {
            _ if is_negative => "-",
            Flags { plus: true, .. } => "+",
            Flags { space: true, .. } => " ",
            _ => "",
        }
    }

    pub(super) fn integer(&mut self, number: i128, is_signed: bool, verb: char) -> bool {
        let Flags {
            sharp,
            go_syntax,
            zero,
            width,
            precision,
            ..
        } = self.flags;
        let magnitude = number.unsigned_abs();
        let sign = self.sign(number < 0);
        let rune = u32::try_from(number).ok().and_then(char::from_u32);
        let (prefix, digits) = match verb {
            'v' if go_syntax && !is_signed => ("0x", format!("{magnitude:x}")),
            'v' | 'd' => ("", magnitude.to_string()),
            'b' => (if sharp { "0b" } else { "" }, format!("{magnitude:b}")),
            'o' => ("", format!("{magnitude:o}")),
            'O' => ("0o", format!("{magnitude:o}")),
            'x' => (if sharp { "0x" } else { "" }, format!("{magnitude:x}")),
            'X' => (if sharp { "0X" } else { "" }, format!("{magnitude:X}")),
            'c' => return self.word(&rune.unwrap_or(char::REPLACEMENT_CHARACTER).to_string()),
            'q' => {
                return self.quoted(
                    rune.unwrap_or(char::REPLACEMENT_CHARACTER)
                        .to_string()
                        .as_bytes(),
                    b'\'',
                );
            }
            'U' => {
                let digits = with_zeros(
                    format!("{:X}", number as u64),
                    precision.unwrap_or(0).max(4),
                );
                let shown = rune
                    .filter(|rune| sharp && is_print(*rune))
                    .map(|rune| format!(" '{rune}'"));
                self.pad_with(b' ', format!("U+{digits}{}", shown.unwrap_or_default()));
                return true;
            }
            _ => return false,
        };
        if precision == Some(0) && number == 0 {
            self.pad_with(b' ', "");
            return true;
        }
        let fewest = precision.or(width
            .filter(|_| zero)
            .map(|width| width.saturating_sub(sign.len())));
        let digits = with_zeros(digits, fewest.unwrap_or(0));
        let octal = if sharp && matches!(verb, 'o' | 'O') && !digits.starts_with('0') {
            "0"
        } else {
            ""
        };
        self.pad_with(b' ', [sign, prefix, octal, &digits].concat());
        true
    }

    pub(super) fn float(&mut self, number: f64, verb: char) -> bool {
        let Flags {
            sharp,
            zero,
            width,
            precision,
            ..
        } = self.flags;
        let (verb, precision) = match verb {
            'v' => ('g', precision),
            'b' | 'g' | 'G' | 'x' | 'X' => (verb, precision),
            'e' | 'E' | 'f' | 'F' => (verb, precision.or(Some(6))),
            _ => return false,
        };
        let text = format_float(number.abs(), verb, precision);
        let sign = self.sign(number.is_sign_negative() && !number.is_nan());
        if !number.is_finite() {
            let sign = if sign.is_empty() && !number.is_nan() {
                "+"
            } else {
                sign
            };
            self.pad_with(b' ', [sign, text.trim_start_matches('+')].concat());
            return true;
        }
        let text = if sharp && verb != 'b' {
            with_point(&text, verb, precision)
        } else {
            text
        };
        let fewest = width
            .filter(|_| zero)
            .map_or(0, |width| width.saturating_sub(sign.len()));
        self.word(&[sign, &with_zeros(text, fewest)].concat())
    }

    pub(super) fn complex(&mut self, real: f64, imaginary: f64, verb: char) -> bool {
        if !"vbgGxXfFeE".contains(verb) {
            return false;
        }
        self.put("(");
        self.float(real, verb);
        Printer {
            out: self.out,
            flags: Flags {
                plus: true,
                ..self.flags
            },
        }
        .float(imaginary, verb);
        self.put("i)");
        true
    }

    pub(super) fn text(&mut self, text: &[u8], verb: char) -> bool {
        let Flags {
            sharp,
            go_syntax,
            precision,
            ..
        } = self.flags;
        let shortened = precision.map_or(text, |most| {
            &text[..runes(text).take(most).map(|(_, bytes)| bytes.len()).sum()]
        });
        let is_awkward =
            |rune: char| rune.is_ascii_control() && rune != '\t' || "`\u{FEFF}".contains(rune);
        match verb {
            'v' if go_syntax => return self.quoted(shortened, b'"'),
            'v' | 's' => self.pad(shortened),
            'q' if sharp
                && str::from_utf8(shortened).is_ok_and(|text| !text.contains(is_awkward)) =>
            {
                self.pad([b"`", shortened, b"`"].concat())
            }
            'q' => return self.quoted(shortened, b'"'),
            'x' | 'X' => self.hexadecimal(
                &text[..precision.unwrap_or(usize::MAX).min(text.len())],
                verb,
            ),
            _ => return false,
        }
        true
    }

    fn quoted(&mut self, text: &[u8], mark: u8) -> bool {
        let mut quoted = Vec::with_capacity(text.len() + 2);
        quote(&mut quoted, text, mark, self.flags.plus);
        self.pad(quoted);
        true
    }

    fn hexadecimal(&mut self, bytes: &[u8], verb: char) {
        let Flags { sharp, space, .. } = self.flags;
        let mut text = String::with_capacity(2 * bytes.len());
        for group in bytes.chunks(if space { 1 } else { usize::MAX }) {
            text.extend([
                if text.is_empty() { "" } else { " " },
                if sharp { "0x" } else { "" },
                &hex::encode(group),
            ]);
        }
        self.pad(if verb == 'X' {
            text.to_ascii_uppercase()
        } else {
            text
        });
    }
}

fn with_zeros(digits: String, fewest: usize) -> String {
    if digits.len() >= fewest {
        digits
    } else {
        "0".repeat(fewest - digits.len()) + &digits
    }
}

/// For `#`: there is always a point, and `%g` keeps its trailing zeros.
fn with_point(text: &str, verb: char, precision: Option<usize>) -> String {
    let marks = if matches!(verb, 'x' | 'X') {
        ['p', 'P']
    } else {
        ['e', 'E']
    };
    let (mantissa, exponent) = text.split_at(text.find(marks).unwrap_or(text.len()));
    let wanted = if matches!(verb, 'g' | 'G' | 'x') {
        precision.unwrap_or(6)
    } else {
        0
    };
    let significant = mantissa
        .replace('.', "")
        .trim_start_matches('0')
        .len()
        .max(usize::from(mantissa == "0"));
    let point = if mantissa.contains('.') { "" } else { "." };
    [
        mantissa,
        point,
        &"0".repeat(wanted.saturating_sub(significant)),
        exponent,
    ]
    .concat()
}

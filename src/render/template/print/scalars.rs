//! Prints booleans, numbers and strings. Each `print_` method gives [`WrongVerb`], and prints
//! nothing, if the verb does not apply to its type.

use super::printer::{Flags, Printer, WrongVerb};
use crate::golang::letters::{is_print, runes};
use crate::golang::numbers::format_float;
use crate::golang::quoting::{NonAscii, quote};
use crate::template::{Complex, IntType};

/// The precision of `%e`, `%f` and `%#g`, if the format gives none.
const DEFAULT_PRECISION: usize = 6;
/// `%U` prints at least this many digits, as in `U+0041`.
const MIN_CODE_POINT_DIGITS: usize = 4;

type Printed = Result<(), WrongVerb>;

impl Printer<'_> {
    /// Prints `true` or `false`.
    pub fn print_bool(&mut self, boolean: bool, verb: char) -> Printed {
        if !matches!(verb, 't' | 'v') {
            return Err(WrongVerb);
        }
        self.write_padded(if boolean { "true" } else { "false" });
        Ok(())
    }

    /// Prints an integer in some base, or as the rune that has this code point.
    pub fn print_integer(&mut self, number: i128, int_type: IntType, verb: char) -> Printed {
        match verb {
            'c' => self.write_padded(rune_or_replacement(number)),
            'q' => self.write_quoted(rune_or_replacement(number).as_bytes(), b'\''),
            'U' => self.write_code_point(number),
            _ => return self.print_digits(number, int_type, verb),
        }
        Ok(())
    }

    fn print_digits(&mut self, number: i128, int_type: IntType, verb: char) -> Printed {
        let flags = self.flags;
        let magnitude = number.unsigned_abs();
        let is_go_unsigned = verb == 'v' && flags.go_syntax && !int_type.is_signed();
        let digits = match verb {
            'v' if is_go_unsigned => format!("{magnitude:x}"),
            'v' | 'd' => magnitude.to_string(),
            'b' => format!("{magnitude:b}"),
            'o' | 'O' => format!("{magnitude:o}"),
            'x' => format!("{magnitude:x}"),
            'X' => format!("{magnitude:X}"),
            _ => return Err(WrongVerb),
        };
        if flags.precision == Some(0) && number == 0 {
            self.write_space_padded("");
            return Ok(());
        }

        let sign = self.sign(number < 0);
        let min_digits = flags.precision.unwrap_or(self.zero_padded_width(sign));
        let digits = with_leading_zeros(digits, min_digits);

        let base_prefix = match verb {
            'v' if is_go_unsigned => "0x",
            'b' if flags.sharp => "0b",
            'O' => "0o",
            'x' if flags.sharp => "0x",
            'X' if flags.sharp => "0X",
            _ => "",
        };
        let needs_octal_zero = flags.sharp && matches!(verb, 'o' | 'O') && !digits.starts_with('0');
        let octal_zero = if needs_octal_zero { "0" } else { "" };
        self.write_space_padded([sign, base_prefix, octal_zero, &digits].concat());
        Ok(())
    }

    /// Writes `U+0041`, or `U+0041 'A'` with the `#` flag.
    fn write_code_point(&mut self, number: i128) {
        let min_digits = self.flags.precision.unwrap_or(0).max(MIN_CODE_POINT_DIGITS);
        let digits = with_leading_zeros(format!("{:X}", number as u64), min_digits);
        let text = match to_rune(number) {
            Some(rune) if self.flags.sharp && is_print(rune) => format!("U+{digits} '{rune}'"),
            _ => format!("U+{digits}"),
        };
        self.write_space_padded(text);
    }

    /// Returns what stands before a number's digits.
    fn sign(&self, is_negative: bool) -> &'static str {
        if is_negative {
            "-"
        } else if self.flags.plus {
            "+"
        } else if self.flags.space {
            " "
        } else {
            ""
        }
    }

    /// Returns the width to which the `0` flag fills a number after its sign, or 0 without it.
    fn zero_padded_width(&self, sign: &str) -> usize {
        match self.flags.width {
            Some(width) if self.flags.zero => width.saturating_sub(sign.len()),
            _ => 0,
        }
    }

    /// Prints a float. `%v` means `%g`.
    pub fn print_float(&mut self, number: f64, verb: char) -> Printed {
        let verb = if verb == 'v' { 'g' } else { verb };
        let precision = match verb {
            'b' | 'g' | 'G' | 'x' | 'X' => self.flags.precision,
            'e' | 'E' | 'f' | 'F' => self.flags.precision.or(Some(DEFAULT_PRECISION)),
            _ => return Err(WrongVerb),
        };
        if !number.is_finite() {
            self.write_infinity_or_nan(number);
            return Ok(());
        }

        let mut digits = format_float(number.abs(), verb, precision);
        if self.flags.sharp && verb != 'b' {
            digits = alternative_float_form(&digits, verb, precision);
        }
        let sign = self.sign(number.is_sign_negative());
        let digits = with_leading_zeros(digits, self.zero_padded_width(sign));
        self.write_padded([sign, &digits].concat());
        Ok(())
    }

    /// Infinity always has a sign, and NaN has one only if a flag asks for it. Neither is padded
    /// with zeros.
    fn write_infinity_or_nan(&mut self, number: f64) {
        let text = match self.sign(number < 0.0) {
            sign if number.is_nan() => format!("{sign}NaN"),
            "" => "+Inf".to_owned(),
            sign => format!("{sign}Inf"),
        };
        self.write_space_padded(text);
    }

    /// Prints a complex number as `(1+2i)`. The flags apply to each of its parts.
    pub fn print_complex(&mut self, number: Complex, verb: char) -> Printed {
        if !"vbgGxXfFeE".contains(verb) {
            return Err(WrongVerb);
        }
        self.write("(");
        self.print_float(number.real, verb)?;

        let mut with_sign = Printer {
            out: self.out,
            flags: Flags {
                plus: true,
                ..self.flags
            },
        };
        with_sign.print_float(number.imaginary, verb)?;
        self.write("i)");
        Ok(())
    }

    /// Prints a string as it is, in quotes, or in hexadecimal.
    pub fn print_text(&mut self, text: &[u8], verb: char) -> Printed {
        let shortened = match self.flags.precision {
            Some(count) => first_runes(text, count),
            None => text,
        };
        match verb {
            'v' if self.flags.go_syntax => self.write_quoted(shortened, b'"'),
            'v' | 's' => self.write_padded(shortened),
            'q' if self.flags.sharp && can_backquote(shortened) => {
                self.write_padded([b"`", shortened, b"`"].concat());
            }
            'q' => self.write_quoted(shortened, b'"'),
            'x' | 'X' => self.write_hexadecimal(text, verb),
            _ => return Err(WrongVerb),
        }
        Ok(())
    }

    fn write_quoted(&mut self, text: &[u8], quote_mark: u8) {
        let non_ascii = if self.flags.plus {
            NonAscii::Escape
        } else {
            NonAscii::Keep
        };
        let mut quoted = Vec::with_capacity(text.len() + 2);
        quote(&mut quoted, text, quote_mark, non_ascii);
        self.write_padded(quoted);
    }

    /// Writes two digits for each byte. Here the precision counts bytes, and not runes.
    fn write_hexadecimal(&mut self, bytes: &[u8], verb: char) {
        let length = self.flags.precision.unwrap_or(usize::MAX).min(bytes.len());
        let bytes_per_group = if self.flags.space { 1 } else { usize::MAX };

        let mut text = String::with_capacity(2 * length);
        for group in bytes[..length].chunks(bytes_per_group) {
            if !text.is_empty() {
                text.push(' ');
            }
            if self.flags.sharp {
                text.push_str("0x");
            }
            text.push_str(&hex::encode(group));
        }
        if verb == 'X' {
            text.make_ascii_uppercase();
        }
        self.write_padded(text);
    }
}

fn to_rune(code_point: i128) -> Option<char> {
    char::from_u32(code_point.try_into().ok()?)
}

fn rune_or_replacement(code_point: i128) -> String {
    let rune = to_rune(code_point).unwrap_or(char::REPLACEMENT_CHARACTER);
    rune.to_string()
}

fn first_runes(text: &[u8], count: usize) -> &[u8] {
    let length = runes(text).take(count).map(|(_, bytes)| bytes.len()).sum();
    &text[..length]
}

/// Implements `strconv.CanBackquote`.
fn can_backquote(text: &[u8]) -> bool {
    let needs_escape = |rune: char| match rune {
        '\t' => false,
        '`' | '\u{FEFF}' => true,
        _ => rune.is_ascii_control(),
    };
    str::from_utf8(text).is_ok_and(|text| !text.contains(needs_escape))
}

fn with_leading_zeros(digits: String, min_length: usize) -> String {
    if digits.len() >= min_length {
        return digits;
    }
    "0".repeat(min_length - digits.len()) + &digits
}

/// Applies the `#` flag to a formatted float. The result always has a decimal point, and `%g` and
/// `%x` keep their trailing zeros.
fn alternative_float_form(text: &str, verb: char, precision: Option<usize>) -> String {
    let exponent_letters = match verb {
        'x' | 'X' => ['p', 'P'],
        _ => ['e', 'E'],
    };
    let (mantissa, exponent) = text.split_at(text.find(exponent_letters).unwrap_or(text.len()));

    let wanted_digits = match verb {
        'g' | 'G' | 'x' => precision.unwrap_or(DEFAULT_PRECISION),
        _ => 0,
    };
    let significant_digits = match mantissa {
        "0" => 1,
        _ => mantissa.replace('.', "").trim_start_matches('0').len(),
    };
    let point = if mantissa.contains('.') { "" } else { "." };
    let zeros = "0".repeat(wanted_digits.saturating_sub(significant_digits));
    [mantissa, point, &zeros, exponent].concat()
}

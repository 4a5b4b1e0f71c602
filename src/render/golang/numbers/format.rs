//! Writes floats as `strconv.FormatFloat` does. Rust finds the digits, and this file lays them out.

use std::fmt::LowerExp;
use std::str::FromStr;

/// No `f64` has more digits than this after the point. Any further digits are zeros, which are
/// added by hand because Rust refuses a very large precision.
const MAX_EXACT_DIGITS: usize = 1100;

/// `%g` uses an exponent if that would be below this.
const MIN_POSITIONAL_EXPONENT: i32 = -4;
/// `%g` without a precision uses an exponent if that would be this or more.
const DEFAULT_EXPONENT_THRESHOLD: usize = 6;

/// The number of bits that an `f64` stores for its fraction.
const FRACTION_BITS: u32 = 52;
const FRACTION_MASK: u64 = (1 << FRACTION_BITS) - 1;
/// The number of hexadecimal digits in those bits.
const FRACTION_HEX_DIGITS: usize = 13;

/// Writes a float as `%v` does, with the fewest digits that read back: `999999`, but `1e+06`.
pub fn shortest(number: f64) -> String {
    format_float(number, 'g', None)
}

/// Rounds `number` to a `float32`, and writes that as [`shortest`] does.
pub fn shortest_float32(number: f64) -> String {
    let single = number as f32;
    if !single.is_finite() {
        return shortest(single.into());
    }
    let sign = if single.is_sign_negative() { "-" } else { "" };
    let digits = DecimalDigits::from_scientific(&shortest_scientific(single.abs(), f32::DIGITS));
    format!("{sign}{}", digits.general(DEFAULT_EXPONENT_THRESHOLD))
}

/// Writes a finite float as `encoding/json` does.
pub fn json_float(number: f64) -> String {
    if number == 0.0 || (1e-6..1e21).contains(&number.abs()) {
        return format_float(number, 'f', None);
    }
    // JSON has `1e-7` where `strconv` has `1e-07`.
    format_float(number, 'e', None).replace("e-0", "e-")
}

/// Implements `strconv.FormatFloat`. `verb` is one of `b e E f F g G x X`. A `precision` of `None`
/// asks for the fewest digits that read back as the same number.
pub fn format_float(number: f64, verb: char, precision: Option<usize>) -> String {
    if number.is_nan() {
        return "NaN".to_owned();
    }
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned();
    }

    let magnitude = number.abs();
    let mut text = match verb.to_ascii_lowercase() {
        'b' => format_binary(magnitude),
        'x' => format_hexadecimal(magnitude, precision),
        'e' => format_scientific(magnitude, precision),
        'f' => format_positional(magnitude, precision),
        _ => format_general(magnitude, precision),
    };
    if verb.is_ascii_uppercase() {
        text.make_ascii_uppercase();
    }
    if number.is_sign_negative() {
        text.insert(0, '-');
    }
    text
}

/// Implements `%e`, whose precision is the number of digits after the point.
fn format_scientific(magnitude: f64, precision: Option<usize>) -> String {
    let Some(places) = precision else {
        return DecimalDigits::shortest(magnitude).scientific();
    };
    let count = places + 1;
    let mut decimal = DecimalDigits::rounded(magnitude, count);
    decimal.digits += &zeros(count.saturating_sub(decimal.digits.len()));
    decimal.scientific()
}

/// Implements `%f`, whose precision is the number of digits after the point.
fn format_positional(magnitude: f64, precision: Option<usize>) -> String {
    let Some(places) = precision else {
        return DecimalDigits::shortest(magnitude).positional();
    };
    let exact_places = places.min(MAX_EXACT_DIGITS);
    format!("{magnitude:.exact_places$}{}", zeros(places - exact_places))
}

/// Implements `%g`, whose precision is the number of significant digits.
fn format_general(magnitude: f64, precision: Option<usize>) -> String {
    match precision {
        Some(count) => DecimalDigits::rounded(magnitude, count).general(count.max(1)),
        None => DecimalDigits::shortest(magnitude).general(DEFAULT_EXPONENT_THRESHOLD),
    }
}

fn zeros(count: usize) -> String {
    "0".repeat(count)
}

/// The magnitude of a finite number in base ten: 12.5 has the digits `125` and the exponent 1.
pub struct DecimalDigits {
    /// The significant digits. There is always at least one.
    pub digits: String,
    /// The power of ten of the first digit.
    pub exponent: i32,
}

impl DecimalDigits {
    /// Finds the fewest digits that read back as the magnitude of `number`.
    pub fn shortest(number: f64) -> Self {
        Self::from_scientific(&shortest_scientific(number.abs(), f64::DIGITS))
    }

    /// Rounds `magnitude` to `count` digits, but to at least 1 and at most [`MAX_EXACT_DIGITS`].
    fn rounded(magnitude: f64, count: usize) -> Self {
        let places = count.clamp(1, MAX_EXACT_DIGITS) - 1;
        Self::from_scientific(&format!("{magnitude:.places$e}"))
    }

    /// Reads the output of Rust's `{:e}`.
    fn from_scientific(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        Self {
            digits: mantissa.replace('.', ""),
            exponent: exponent.parse().unwrap_or(0),
        }
    }

    /// Lays the number out as `1.25e+01`.
    fn scientific(&self) -> String {
        let (first, rest) = self.digits.split_at(1);
        let point = if rest.is_empty() { "" } else { "." };
        format!("{first}{point}{rest}e{:+03}", self.exponent)
    }

    /// Lays the number out as `12.5`.
    fn positional(&self) -> String {
        let digits = &self.digits;
        if self.exponent < 0 {
            let leading_zeros = zeros(self.exponent.unsigned_abs() as usize - 1);
            return format!("0.{leading_zeros}{digits}");
        }
        let whole_digits = self.exponent as usize + 1;
        if digits.len() <= whole_digits {
            return format!("{digits:0<whole_digits$}");
        }
        let (whole, fraction) = digits.split_at(whole_digits);
        format!("{whole}.{fraction}")
    }

    /// Drops trailing zeros, and chooses between the two layouts by the exponent.
    fn general(mut self, exponent_threshold: usize) -> String {
        let significant = self.digits.trim_end_matches('0').len();
        self.digits.truncate(significant.max(1));

        let is_large = i64::from(self.exponent) >= exponent_threshold as i64;
        if is_large || self.exponent < MIN_POSITIONAL_EXPONENT {
            self.scientific()
        } else {
            self.positional()
        }
    }
}

/// Writes the fewest digits that read back as `number`, in the form of Rust's `{:e}`.
///
/// If two such texts are equally near to the number, Rust takes the greater and Go the even one.
/// That can happen only with more than the `reliable_digits` that the type always keeps.
fn shortest_scientific<F>(number: F, reliable_digits: u32) -> String
where
    F: LowerExp + FromStr + PartialEq,
{
    let shortest = format!("{number:e}");
    let mantissa = shortest.bytes().take_while(|byte| *byte != b'e');
    let digit_count = mantissa.filter(u8::is_ascii_digit).count();
    if digit_count <= reliable_digits as usize {
        return shortest;
    }

    // Given a precision, Rust rounds a tie to the even digit too.
    let rounded = format!("{number:.*e}", digit_count - 1);
    if rounded.parse::<F>().is_ok_and(|parsed| parsed == number) {
        rounded
    } else {
        shortest
    }
}

/// The magnitude of a finite number as `mantissa × 2^exponent`.
struct BinaryParts {
    mantissa: u64,
    exponent: i32,
}

impl BinaryParts {
    fn of(magnitude: f64) -> Self {
        /// The exponent of the subnormal numbers, and of the smallest normal ones.
        const MIN_EXPONENT: i32 = -1074;
        let fraction = magnitude.to_bits() & FRACTION_MASK;
        match (magnitude.to_bits() >> FRACTION_BITS) as i32 {
            0 => Self {
                mantissa: fraction,
                exponent: MIN_EXPONENT,
            },
            stored_exponent => Self {
                mantissa: fraction | (1 << FRACTION_BITS),
                exponent: MIN_EXPONENT + stored_exponent - 1,
            },
        }
    }
}

/// Implements `%b`, which writes 1 as `4503599627370496p-52`.
fn format_binary(magnitude: f64) -> String {
    let BinaryParts { mantissa, exponent } = BinaryParts::of(magnitude);
    format!("{mantissa}p{exponent:+}")
}

/// Implements `%x`, which writes 12 as `0x1.8p+03`.
fn format_hexadecimal(magnitude: f64, precision: Option<usize>) -> String {
    // The mantissa becomes a fixed-point number with a 1 before the point, unless it is zero.
    let parts = BinaryParts::of(magnitude);
    let mut mantissa = parts.mantissa;
    let mut exponent = 0;
    if mantissa != 0 {
        let shift = FRACTION_BITS - mantissa.ilog2();
        mantissa <<= shift;
        exponent = parts.exponent + (FRACTION_BITS - shift) as i32;
    }

    if let Some(places @ ..FRACTION_HEX_DIGITS) = precision {
        let last_place = 16u64.pow((FRACTION_HEX_DIGITS - places) as u32);
        mantissa = round_half_to_even(mantissa, last_place);
        let has_rounded_up_to_two = mantissa >> FRACTION_BITS == 2;
        if has_rounded_up_to_two {
            mantissa >>= 1;
            exponent += 1;
        }
    }

    let whole = mantissa >> FRACTION_BITS;
    let all_digits = format!("{:0FRACTION_HEX_DIGITS$x}", mantissa & FRACTION_MASK);
    let mut fraction = all_digits.trim_end_matches('0').to_owned();
    fraction += &zeros(precision.unwrap_or(0).saturating_sub(fraction.len()));
    let point = if fraction.is_empty() { "" } else { "." };
    format!("0x{whole}{point}{fraction}p{exponent:+03}")
}

/// Rounds to the nearest multiple of `unit`, which must be even. A tie goes to the even multiple.
fn round_half_to_even(number: u64, unit: u64) -> u64 {
    let tie_breaker = (number / unit) % 2;
    (number + unit / 2 - 1 + tie_breaker) / unit * unit
}

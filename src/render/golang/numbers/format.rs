//! Numbers to and from text, as in `strconv`.

/// No `f64` has more digits than this after the point, and Rust refuses a very large precision.
const EXACT_DIGITS: usize = 1100;

fn split_sign(text: &str) -> (bool, &str) {
    (
        text.starts_with('-'),
        text.strip_prefix(['-', '+']).unwrap_or(text),
    )
}

/// `None` if an underscore is anywhere but between digits, or after a base's prefix.
fn without_underscores(text: &str, radix: u32) -> Option<String> {
    let is_digit = |rune: Option<char>| rune.is_some_and(|rune| rune.is_digit(radix));
    let placed = |(at, _): (usize, &str)| {
        let after_prefix =
            at == 2 && text.starts_with('0') && text.as_bytes()[1].is_ascii_alphabetic();
        (after_prefix || is_digit(text[..at].chars().next_back()))
            && is_digit(text[at + 1..].chars().next())
    };
    text.match_indices('_')
        .all(placed)
        .then(|| text.replace('_', ""))
}

/// An integer in Go's syntax, where `0755` is octal. It fits an `int64` or a `uint64`.
pub fn parse_int(text: &str) -> Option<i128> {
    let (negative, unsigned) = split_sign(text);
    let (radix, prefix) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, 2),
        [b'0', b'o' | b'O', ..] => (8, 2),
        [b'0', b'b' | b'B', ..] => (2, 2),
        [b'0', ..] => (8, 0),
        [b'1'..=b'9', ..] => (10, 0),
        _ => return None,
    };
    let plain = without_underscores(unsigned, radix)?;
    let digits = plain
        .get(prefix..)
        .filter(|digits| !digits.starts_with('+'))?;
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let number = if negative { -magnitude } else { magnitude };
    (i64::try_from(number).is_ok() || unsigned == text).then_some(number)
}

/// `None` for a number that is too large, too.
pub fn parse_float(text: &str) -> Option<f64> {
    let (negative, unsigned) = split_sign(text);
    let magnitude = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => hexadecimal_float(&without_underscores(unsigned, 16)?[2..])?,
        [b'0'..=b'9' | b'.', ..] => without_underscores(unsigned, 10)?.parse().ok()?,
        [b'i' | b'I', ..] => return text.parse().ok(),
        _ => return text.eq_ignore_ascii_case("nan").then_some(f64::NAN),
    };
    magnitude
        .is_finite()
        .then_some(if negative { -magnitude } else { magnitude })
}

fn hexadecimal_float(text: &str) -> Option<f64> {
    let (mantissa, exponent) = text.split_once(['p', 'P'])?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u128::from_str_radix(&format!("{whole}{fraction}"), 16)
        .ok()
        .filter(|_| !mantissa.contains('+'))?;
    let exponent = exponent
        .parse::<i32>()
        .ok()?
        .saturating_sub(4 * fraction.len().min(9999) as i32)
        .clamp(-2000, 2000);
    Some(digits as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2))
}

/// A float as an integer. One that does not fit gives what Go gives on amd64.
pub fn truncate(number: f64) -> i64 {
    if number.abs() < 2f64.powi(63) {
        number as i64
    } else {
        i64::MIN
    }
}

/// The significant digits of a finite number and the power of ten of the first. `None` asks for the fewest that read back.
pub fn decimal_digits(number: f64, count: Option<usize>) -> (String, i32) {
    let number = number.abs();
    split_scientific(&match count {
        Some(count) => format!("{number:.*e}", count.clamp(1, EXACT_DIGITS) - 1),
        None => fewest_digits(number, 15),
    })
}

/// Of two that are equally near, Rust takes the greater and Go the even one. Only more than `sure` digits can tie.
fn fewest_digits<F: std::fmt::LowerExp + std::str::FromStr + PartialEq>(
    number: F,
    sure: usize,
) -> String {
    let text = format!("{number:e}");
    let digits = text
        .bytes()
        .take_while(|byte| *byte != b'e')
        .filter(u8::is_ascii_digit)
        .count();
    let even = (digits > sure).then(|| format!("{number:.*e}", digits - 1));
    even.filter(|even| even.parse::<F>().is_ok_and(|read| read == number))
        .unwrap_or(text)
}

fn split_scientific(text: &str) -> (String, i32) {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    (mantissa.replace('.', ""), exponent.parse().unwrap_or(0))
}

fn scientific(digits: &str, exponent: i32) -> String {
    let (first, rest) = digits.split_at(1);
    format!(
        "{first}{}{rest}e{exponent:+03}",
        if rest.is_empty() { "" } else { "." }
    )
}

fn general((digits, exponent): (String, i32), limit: usize) -> String {
    let digits = &digits[..digits.trim_end_matches('0').len().max(1)];
    if exponent < -4 || i64::from(exponent) >= limit as i64 {
        scientific(digits, exponent)
    } else {
        positional(digits, exponent)
    }
}

fn positional(digits: &str, exponent: i32) -> String {
    let whole = exponent.saturating_add(1).unsigned_abs() as usize;
    match exponent {
        ..0 => format!("0.{}{digits}", "0".repeat(whole)),
        _ if digits.len() <= whole => format!("{digits:0<whole$}"),
        _ => format!("{}.{}", &digits[..whole], &digits[whole..]),
    }
}

/// As `%v` prints it: `999999`, but `1e+06`.
pub fn shortest(number: f64) -> String {
    format_float(number, 'g', None)
}

/// The same, with only the digits that a `float32` needs.
pub fn shortest_single(number: f64) -> String {
    let single = number as f32;
    if !single.is_finite() {
        return shortest(single.into());
    }
    let sign = if single.is_sign_negative() { "-" } else { "" };
    format!(
        "{sign}{}",
        general(split_scientific(&fewest_digits(single.abs(), 6)), 6)
    )
}

/// `verb` is one of `b e E f F g G x X`.
pub fn format_float(number: f64, verb: char, precision: Option<usize>) -> String {
    if !number.is_finite() {
        return if number.is_nan() {
            "NaN"
        } else if number > 0.0 {
            "+Inf"
        } else {
            "-Inf"
        }
        .to_owned();
    }
    let magnitude = number.abs();
    let zeros = |wanted: usize, written: usize| "0".repeat(wanted.saturating_sub(written));
    let text = match (verb.to_ascii_lowercase(), precision) {
        ('b', _) => {
            let (mantissa, exponent) = binary_parts(magnitude);
            format!("{mantissa}p{exponent:+}")
        }
        ('x', _) => hexadecimal(magnitude, precision),
        ('e', _) => {
            let (digits, exponent) = decimal_digits(number, precision.map(|places| places + 1));
            let padding = zeros(precision.map_or(0, |places| places + 1), digits.len());
            scientific(&(digits + &padding), exponent)
        }
        ('f', None) => {
            let (digits, exponent) = decimal_digits(number, None);
            positional(&digits, exponent)
        }
        ('f', Some(places)) => format!(
            "{magnitude:.*}{}",
            places.min(EXACT_DIGITS),
            zeros(places, EXACT_DIGITS)
        ),
        _ => general(
            decimal_digits(number, precision),
            precision.map_or(6, |digits| digits.max(1)),
        ),
    };
    let text = if verb.is_ascii_uppercase() {
        text.to_ascii_uppercase()
    } else {
        text
    };
    if number.is_sign_negative() {
        format!("-{text}")
    } else {
        text
    }
}

fn binary_parts(magnitude: f64) -> (u64, i32) {
    let fraction = magnitude.to_bits() & ((1 << 52) - 1);
    let biased = (magnitude.to_bits() >> 52) as i32;
    if biased == 0 {
        (fraction, -1074)
    } else {
        (fraction | 1 << 52, biased - 1075)
    }
}

fn hexadecimal(magnitude: f64, precision: Option<usize>) -> String {
    let (mut mantissa, mut exponent) = match binary_parts(magnitude) {
        (0, _) => (0, 0),
        (mantissa, exponent) => {
            let shift = mantissa.leading_zeros() - 11;
            (mantissa << shift, exponent + 52 - shift as i32)
        }
    };
    if let Some(places @ ..13) = precision {
        let unit = 1u64 << (52 - 4 * places);
        // Halves go to the even digit.
        mantissa = (mantissa + unit / 2 - 1 + ((mantissa / unit) & 1)) / unit * unit;
        if mantissa >> 53 == 1 {
            mantissa >>= 1;
            exponent += 1;
        }
    }
    let fraction = format!("{:013x}", mantissa & ((1 << 52) - 1));
    let fraction = fraction.trim_end_matches('0');
    let fraction = format!(
        "{fraction}{}",
        "0".repeat(precision.unwrap_or(0).saturating_sub(fraction.len()))
    );
    format!(
        "0x{}{}{fraction}p{exponent:+03}",
        mantissa >> 52,
        if fraction.is_empty() { "" } else { "." }
    )
}

/// As `encoding/json` writes a finite number.
pub fn json_float(number: f64) -> String {
    if number == 0.0 || (1e-6..1e21).contains(&number.abs()) {
        return format_float(number, 'f', None);
    }
    format_float(number, 'e', None).replace("e-0", "e-")
}

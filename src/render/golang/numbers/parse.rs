//! Reads numbers in Go's syntax, with its base prefixes, underscores and hexadecimal floats.

/// The length of `0x`, `0o` and `0b`.
const BASE_PREFIX_LENGTH: usize = 2;
/// Beyond this power of two, every hexadecimal float is zero or infinite.
const MAX_BINARY_EXPONENT: i32 = 2000;

/// Reads an integer in any of Go's bases, where `0755` is octal. It gives `None` unless the number
/// fits an `int64`, or has no sign and fits a `uint64`.
pub fn parse_int(text: &str) -> Option<i128> {
    let unsigned = without_sign(text);
    let (radix, prefix_length) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, BASE_PREFIX_LENGTH),
        [b'0', b'o' | b'O', ..] => (8, BASE_PREFIX_LENGTH),
        [b'0', b'b' | b'B', ..] => (2, BASE_PREFIX_LENGTH),
        [b'0', ..] => (8, 0),
        [b'1'..=b'9', ..] => (10, 0),
        _ => return None,
    };
    let plain = without_underscores(unsigned, radix)?;
    let digits = plain.get(prefix_length..)?;
    // Rust would accept a sign here, after the prefix.
    if digits.starts_with('+') {
        return None;
    }

    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let number = if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    };
    let has_sign = unsigned.len() < text.len();
    if has_sign && i64::try_from(number).is_err() {
        return None;
    }
    Some(number)
}

/// Implements `strconv.ParseFloat`. It reads `Inf` and `NaN`, but a number that overflows to
/// infinity gives `None`.
pub fn parse_float(text: &str) -> Option<f64> {
    let unsigned = without_sign(text);
    let magnitude = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => {
            parse_hexadecimal_float(&without_underscores(unsigned, 16)?[BASE_PREFIX_LENGTH..])?
        }
        [b'0'..=b'9' | b'.', ..] => without_underscores(unsigned, 10)?.parse().ok()?,
        // Rust spells infinity in the same ways as Go.
        [b'i' | b'I', ..] => return text.parse().ok(),
        _ if text.eq_ignore_ascii_case("nan") => return Some(f64::NAN),
        _ => return None,
    };
    if !magnitude.is_finite() {
        return None;
    }
    Some(if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    })
}

/// Reads what follows the `0x` of a float such as `0x1.8p3`.
fn parse_hexadecimal_float(text: &str) -> Option<f64> {
    const BITS_PER_DIGIT: i32 = 4;
    let (mantissa, exponent) = text.split_once(['p', 'P'])?;
    // Rust would accept a sign here, after the prefix.
    if mantissa.contains('+') {
        return None;
    }
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok()?;

    // The cap on the length only keeps the product from overflowing.
    let fraction_bits = BITS_PER_DIGIT * fraction.len().min(9999) as i32;
    let exponent = exponent
        .parse::<i32>()
        .ok()?
        .saturating_sub(fraction_bits)
        .clamp(-MAX_BINARY_EXPONENT, MAX_BINARY_EXPONENT);

    // The power is applied in two halves, since it may be out of range although the result is not.
    let half = exponent / 2;
    Some(digits as f64 * 2f64.powi(half) * 2f64.powi(exponent - half))
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

/// Removes the underscores. It gives `None` unless each stands before a digit, and after a digit or
/// a base prefix.
fn without_underscores(text: &str, radix: u32) -> Option<String> {
    let is_digit = |rune: char| rune.is_digit(radix);
    for (offset, _) in text.match_indices('_') {
        let before = &text[..offset];
        let after = &text[offset + 1..];
        let follows_prefix =
            matches!(before.as_bytes(), [b'0', letter] if letter.is_ascii_alphabetic());
        let is_well_placed =
            (follows_prefix || before.ends_with(is_digit)) && after.starts_with(is_digit);
        if !is_well_placed {
            return None;
        }
    }
    Some(text.replace('_', ""))
}

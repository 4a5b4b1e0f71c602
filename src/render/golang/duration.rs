//! Converts durations to and from Go's notation, such as `1h30m`. As in Go, a duration is an `i64`
//! that counts nanoseconds.

/// A microsecond, in nanoseconds.
pub const MICROSECOND: i64 = 1000;
/// A millisecond, in nanoseconds.
pub const MILLISECOND: i64 = 1000 * MICROSECOND;
/// A second, in nanoseconds.
pub const SECOND: i64 = 1000 * MILLISECOND;
/// A minute, in nanoseconds.
pub const MINUTE: i64 = 60 * SECOND;
/// An hour, in nanoseconds.
pub const HOUR: i64 = 60 * MINUTE;

/// Further digits of a fraction are ignored. They could overflow, and are far below a nanosecond.
const MAX_FRACTION_DIGITS: usize = 18;

/// Implements `time.ParseDuration`. It gives `None` for bad syntax and for overflow.
pub fn parse(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }

    let is_numeric = |rune: char| rune == '.' || rune.is_ascii_digit();
    let mut total = 0i128;
    loop {
        let (amount, after_amount) = rest.split_at(rest.find(|rune| !is_numeric(rune))?);
        let unit_length = after_amount.find(is_numeric).unwrap_or(after_amount.len());
        let (unit, after_unit) = after_amount.split_at(unit_length);

        total = total.checked_add(parse_amount(amount, parse_unit(unit)?)?)?;
        rest = after_unit;
        if rest.is_empty() {
            break;
        }
    }
    i64::try_from(if text.starts_with('-') { -total } else { total }).ok()
}

fn parse_unit(name: &str) -> Option<i64> {
    match name {
        "ns" => Some(1),
        // Go accepts both the micro sign and the Greek letter mu.
        "us" | "\u{B5}s" | "\u{3BC}s" => Some(MICROSECOND),
        "ms" => Some(MILLISECOND),
        "s" => Some(SECOND),
        "m" => Some(MINUTE),
        "h" => Some(HOUR),
        _ => None,
    }
}

/// Reads a number of `unit`s, such as `1.5`, `1.` or `.5`, and returns it in nanoseconds.
fn parse_amount(text: &str, unit: i64) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(MAX_FRACTION_DIGITS)];

    // Go computes the fraction in floating point, in this order.
    let last_digit_nanoseconds = unit as f64 / 10f64.powi(fraction.len() as i32);
    let fraction_nanoseconds = parse_digits(fraction)? as f64 * last_digit_nanoseconds;
    Some(i128::from(parse_digits(whole)?) * i128::from(unit) + fraction_nanoseconds as i128)
}

fn parse_digits(digits: &str) -> Option<u64> {
    if digits.is_empty() {
        return Some(0);
    }
    digits.parse().ok()
}

/// Implements `Duration.String`.
pub fn format(nanoseconds: i64) -> String {
    let sign = if nanoseconds < 0 { "-" } else { "" };
    let length = nanoseconds.unsigned_abs();
    // The length of `i64::MIN` does not fit an `i64`, but it is more than an hour in any case.
    match nanoseconds.saturating_abs() {
        0 => "0s".to_owned(),
        ..MICROSECOND => format!("{sign}{length}ns"),
        MICROSECOND..MILLISECOND => format!("{sign}{}µs", in_unit(length, MICROSECOND)),
        MILLISECOND..SECOND => format!("{sign}{}ms", in_unit(length, MILLISECOND)),
        SECOND.. => {
            let hours = length / HOUR as u64;
            let minutes = length % HOUR as u64 / MINUTE as u64;
            let seconds = in_unit(length % MINUTE as u64, SECOND);
            match (hours, minutes) {
                (0, 0) => format!("{sign}{seconds}s"),
                (0, _) => format!("{sign}{minutes}m{seconds}s"),
                _ => format!("{sign}{hours}h{minutes}m{seconds}s"),
            }
        }
    }
}

/// Writes `nanoseconds / unit` exactly, without trailing zeros. The unit must be a power of ten.
fn in_unit(nanoseconds: u64, unit: i64) -> String {
    let places = unit.ilog10() as usize;
    let whole = nanoseconds / unit as u64;
    let fraction = nanoseconds % unit as u64;
    let text = format!("{whole}.{fraction:0places$}");
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

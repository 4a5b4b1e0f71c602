//! Helpers for the wording of messages, and the parser for durations.

use std::error::Error;
use std::time::Duration;

pub use towline_render::text::one_line;

use crate::Invalid;

/// Returns the message of the innermost cause, which is the one that says what happened, such as
/// "connection refused".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let mut cause = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}

/// Returns a message that says that there is no `kind` called `name`. It suggests the nearest of
/// the `known` names, if `name` looks like a misspelling of that.
pub fn not_found_message<'a>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    let name = one_line(name, 320);
    let lower_case = name.to_lowercase();
    let nearest = known
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&lower_case, candidate), candidate))
        .min();
    match nearest {
        Some((distance, candidate)) if is_likely_typo(distance, candidate) => {
            format!("{kind} {name:?} not found; did you mean {candidate:?}?")
        }
        _ => format!("{kind} {name:?} not found; `towline get {kind}s` lists them"),
    }
}

/// Returns whether a word that is `edit_distance` away from `intended` is probably a misspelling
/// of it. One edit is allowed, and one more for every six bytes.
pub(crate) fn is_likely_typo(edit_distance: usize, intended: &str) -> bool {
    edit_distance <= 1 + intended.len() / 6
}

/// Returns the count with its noun, as in "1 cluster" and "2 clusters".
pub fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// Lists at most `limit` of `names`, and says how many are left out, as in "a, b and 7 more".
pub fn list_at_most(names: impl ExactSizeIterator<Item: ToString>, limit: usize) -> String {
    let left_out = names.len().saturating_sub(limit);
    let shown: Vec<_> = names.take(limit).map(|name| name.to_string()).collect();
    let list = shown.join(", ");
    if left_out == 0 {
        list
    } else {
        format!("{list} and {left_out} more")
    }
}

/// Formats a size in decimal units, with one digit after the point: "512 B", "41.3 MB".
pub fn format_bytes(bytes: u64) -> String {
    for (unit, name) in [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")] {
        if bytes as f64 >= unit {
            return format!("{:.1} {name}", bytes as f64 / unit);
        }
    }
    format!("{bytes} B")
}

/// Formats a length of time in one unit, as kubectl shows ages: "45s", "12m", "3d". A unit is used
/// once there are two of it.
pub fn format_age(seconds: u64) -> String {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;

    if seconds < 2 * MINUTE {
        format!("{seconds}s")
    } else if seconds < 2 * HOUR {
        format!("{}m", (seconds + MINUTE / 2) / MINUTE)
    } else if seconds < 2 * DAY {
        format!("{}h", (seconds + HOUR / 2) / HOUR)
    } else {
        format!("{}d", seconds / DAY)
    }
}

/// Parses a Go duration such as `1h30m`, of at most ten years. It also accepts `d` for 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    const TEN_YEARS_IN_SECONDS: f64 = 10.0 * 366.0 * 86_400.0;

    // Go lets zero, and only zero, go without a unit.
    let mut rest = if text == "0" { "0s" } else { text };
    let mut total_seconds = 0.0;
    loop {
        let Some(seconds) = take_duration_part(&mut rest) else {
            let text = one_line(text, 64);
            return Err(Invalid(format!(
                "{text:?} is not a duration such as 90s, 5m or 1h30m"
            )));
        };
        total_seconds += seconds;
        if total_seconds > TEN_YEARS_IN_SECONDS {
            let text = one_line(text, 64);
            return Err(Invalid(format!("{text:?} is over the limit of ten years")));
        }
        if rest.is_empty() {
            return Ok(Duration::from_secs_f64(total_seconds));
        }
    }
}

/// Removes one number and its unit from the start of `rest`, and returns them in seconds.
fn take_duration_part(rest: &mut &str) -> Option<f64> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let (number, tail) = rest.split_at(rest.find(|character| !is_numeric(character))?);
    let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
    *rest = tail;

    let unit_seconds = match unit {
        "ns" => 1e-9,
        "us" | "µs" => 1e-6,
        "ms" => 1e-3,
        "s" => 1.0,
        "m" => 60.0,
        "h" => 3_600.0,
        "d" => 86_400.0,
        "w" => 7.0 * 86_400.0,
        _ => return None,
    };
    Some(number.parse::<f64>().ok()? * unit_seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_parsed_as_in_go() {
        for (text, millis) in [
            ("0", 0),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1.5s", 1_500),
            ("2d", 172_800_000),
        ] {
            assert_eq!(parse_duration(text).unwrap().as_millis(), millis, "{text}");
        }
    }

    #[test]
    fn malformed_durations_are_refused() {
        for (case, text) in [
            ("empty", ""),
            ("no unit", "5"),
            ("no number", "m"),
            ("negative", "-1s"),
            ("space between parts", "1h 30m"),
            ("two decimal points", "1..2s"),
            ("unknown unit", "5 minutes"),
            ("too long", "99999999999999999999h"),
        ] {
            assert!(parse_duration(text).is_err(), "{case}");
        }
    }
}

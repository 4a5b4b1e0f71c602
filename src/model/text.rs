//! Text from charts, clusters and repositories, made safe to store and to print.

use std::error::Error;

pub use towline_render::text::one_line;

/// The innermost cause, which is the one that says what happened ("connection refused").
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let mut cause = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}

/// Says that `name` is not among `known`, and what may have been meant.
pub fn not_found<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let (name, typed) = (one_line(name, 320), one_line(name, 320).to_lowercase());
    let distances = known
        .into_iter()
        .map(|other| (strsim::osa_distance(&typed, other), other));
    match distances
        .min()
        .filter(|(distance, other)| *distance <= 1 + other.len() / 6)
    {
        Some((_, other)) => format!("{kind} {name:?} not found; did you mean {other:?}?"),
        None => format!("{kind} {name:?} not found; `towline get {kind}s` lists them"),
    }
}

/// "1 cluster", "2 clusters".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// At most `limit` of `names`, and how many are left out: "a, b and 7 more".
pub fn some_of(names: impl ExactSizeIterator<Item: ToString>, limit: usize) -> String {
    let left_out = names.len().saturating_sub(limit);
    let named = Vec::from_iter(names.take(limit).map(|name| name.to_string())).join(", ");
    if left_out == 0 {
        named
    } else {
        format!("{named} and {left_out} more")
    }
}

/// A length of time in its largest fitting unit, as kubectl shows ages: "45s", "12m", "3d".
pub fn age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7_200 => format!("{}m", (seconds + 30) / 60),
        7_200..172_800 => format!("{}h", (seconds + 1_800) / 3_600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// Parses a Go duration such as `1h30m`; `d` stands for 24 hours.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, super::Invalid> {
    const TEN_YEARS: f64 = 10.0 * 366.0 * 86_400.0;
    let invalid = || {
        super::Invalid(format!(
            "{:?} is not a duration such as 90s, 5m or 1h30m",
            one_line(text, 64)
        ))
    };
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = if text == "0" { "0s" } else { text };
    let mut seconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(invalid)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3_600.0,
            "d" => 86_400.0,
            _ => return Err(invalid()),
        };
        seconds += number.parse::<f64>().map_err(|_| invalid())? * scale;
        if seconds > TEN_YEARS {
            return Err(super::Invalid(format!(
                "{:?} is over the limit of ten years",
                one_line(text, 64)
            )));
        }
        if tail.is_empty() {
            return Ok(std::time::Duration::from_secs_f64(seconds));
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        for (text, millis) in [
            ("0", 0),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1.5s", 1_500),
            ("2d", 172_800_000),
        ] {
            assert_eq!(parse_duration(text).unwrap().as_millis(), millis, "{text}");
        }
        for text in [
            "",
            "5",
            "m",
            "-1s",
            "1h 30m",
            "1..2s",
            "5 minutes",
            "99999999999999999999h",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}

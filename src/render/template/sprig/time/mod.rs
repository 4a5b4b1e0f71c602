//! The functions on dates and durations.
//!
//! This file has Sprig's functions. The Go types that they return, whose methods a template can
//! call too, are in `instant` (`time.Time`), `duration` (`time.Duration`) and `calendar`
//! (`time.Month` and `time.Weekday`).

mod calendar;
mod duration;
mod instant;
mod zone;

use duration::Duration;
pub use instant::Time;
use zone::Zone;

use super::convert::parse_decimal_saturating;
use crate::golang::duration::{HOUR, MINUTE, SECOND};
use crate::template::{Error, Function, IntType, Result, Text, Value, functions};

/// The layout of a date in an HTML form.
const HTML_LAYOUT: &[u8] = b"2006-01-02";

const DAY: i64 = 24 * HOUR;

/// The units of `durationRound` with their nanoseconds, from the largest to the smallest.
const ROUNDING_UNITS: [(&str, i64); 6] = [
    ("y", 365 * DAY),
    ("mo", 30 * DAY),
    ("d", DAY),
    ("h", HOUR),
    ("m", MINUTE),
    ("s", SECOND),
];

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "now"() => Time::now(),
    "unixEpoch"(time: &Time) => time.since_unix_epoch(SECOND).to_string(),

    "date"(layout: &Text, date: &Value) => format_date(layout, date, Zone::local()),
    "dateInZone"(layout: &Text, date: &Value, zone: &Text) => {
        format_date(layout, date, Zone::named(zone))
    },
    "htmlDate"(date: &Value) => format_date(HTML_LAYOUT, date, Zone::local()),
    "htmlDateInZone"(date: &Value, zone: &Text) => {
        format_date(HTML_LAYOUT, date, Zone::named(zone))
    },

    "toDate"(layout: &Text, text: &Text) => Time::parse(layout, text).unwrap_or_else(Time::zero),
    "mustToDate"(layout: &Text, text: &Text) => must_parse_date(layout, text)?,
    "dateModify"(change: &Text, time: &Time) => {
        time.add(Duration::parse(change).unwrap_or_default())
    },
    "mustDateModify"(change: &Text, time: &Time) => time.add(must_parse_duration(change)?),

    "ago"(date: &Value) => Time::now().since(&to_time(date)).round(Duration(SECOND)).to_string(),
    "duration"(seconds: &Value) => seconds_to_duration(seconds).to_string(),
    "durationRound"(length: &Value) => in_largest_unit(to_duration(length)),
};

/// Converts a time, or an integer that counts Unix seconds. Sprig takes anything else, even a
/// number from a values file, for the present.
fn to_time(date: &Value) -> Time {
    match date {
        Value::Int(seconds, IntType::Int | IntType::Int64) => Time::from_unix_seconds(*seconds),
        _ => date.as_object().cloned().unwrap_or_else(Time::now),
    }
}

fn format_date(layout: &[u8], date: &Value, zone: Zone) -> Vec<u8> {
    to_time(date).in_zone(zone).format(layout)
}

fn must_parse_date(layout: &Text, text: &Text) -> Result<Time> {
    Time::parse(layout, text)
        .ok_or_else(|| Error::new(format!("cannot parse {text:?} as {layout:?}")))
}

fn must_parse_duration(text: &Text) -> Result<Duration> {
    Duration::parse(text).ok_or_else(|| Error::new(format!("invalid duration {text:?}")))
}

/// Converts a string or an `int64`. Sprig takes anything else, even an `int`, for zero.
fn seconds_to_duration(seconds: &Value) -> Duration {
    let seconds = match seconds {
        Value::Text(text) => parse_decimal_saturating(text),
        Value::Int(seconds, IntType::Int64) => *seconds,
        _ => 0,
    };
    Duration(seconds.wrapping_mul(SECOND))
}

/// Converts a text such as `2h10m`, an `int64` that counts nanoseconds, or a time, which stands for
/// how long ago it was. Sprig takes anything else for zero.
fn to_duration(length: &Value) -> Duration {
    match length {
        Value::Text(text) => Duration::parse(text).unwrap_or_default(),
        Value::Int(nanoseconds, IntType::Int64) => Duration(*nanoseconds),
        _ => match length.as_object::<Time>() {
            Some(time) => Time::now().since(time),
            None => Duration(0),
        },
    }
}

/// Rounds down to the largest unit that the length exceeds, and drops the sign. Exactly one hour
/// therefore gives `60m`.
fn in_largest_unit(Duration(nanoseconds): Duration) -> String {
    for (suffix, unit) in ROUNDING_UNITS {
        if nanoseconds.unsigned_abs() > unit.unsigned_abs() {
            return format!("{}{suffix}", (nanoseconds / unit).abs());
        }
    }
    "0s".to_owned()
}

//! Dates and durations. Where a date is neither a time nor an integer, Sprig takes the present.

use super::arithmetic::saturating_decimal;
use super::time::{Time, Zone};
use crate::golang::duration::{self, HOUR, MINUTE, SECOND};
use crate::template::{Error, Function, IntType, Text, Value, function};

const HTML_LAYOUT: &[u8] = b"2006-01-02";

pub static FUNCTIONS: &[Function] = &[
    function!("now", || Time::now()),
    function!("date", |layout: &Text, date: &Value| instant(date)
        .in_zone(Zone::local())
        .format(layout)),
    function!("dateInZone", |layout: &Text, date: &Value, zone: &Text| {
        instant(date).in_zone(Zone::named(zone)).format(layout)
    }),
    function!("htmlDate", |date: &Value| instant(date)
        .in_zone(Zone::local())
        .format(HTML_LAYOUT)),
    function!("htmlDateInZone", |date: &Value, zone: &Text| instant(date)
        .in_zone(Zone::named(zone))
        .format(HTML_LAYOUT)),
    function!("unixEpoch", |time: &Time| time.unix(SECOND).to_string()),
    function!("toDate", |layout: &Text, text: &Text| Time::parse(
        layout, text
    )
    .unwrap_or_else(Time::zero)),
    function!("mustToDate", |layout: &Text, text: &Text| {
        Time::parse(layout, text)
            .ok_or_else(|| Error::new(format!("cannot parse {text:?} as {layout:?}")))?
    }),
    function!("dateModify", |change: &Text, time: &Time| time
        .add(duration::parse(&change.to_string()).unwrap_or(0))),
    function!("mustDateModify", |change: &Text, time: &Time| {
        time.add(
            duration::parse(&change.to_string())
                .ok_or_else(|| Error::new(format!("invalid duration {change:?}")))?,
        )
    }),
    function!("ago", |date: &Value| duration::format(super::time::round(
        Time::now().since(&instant(date)),
        SECOND
    ))),
    function!("duration", |seconds: &Value| {
        duration::format(SECOND.wrapping_mul(match seconds {
            Value::Text(text) => saturating_decimal(text),
            Value::Int(seconds, IntType::Int64) => *seconds,
            _ => 0,
        }))
    }),
    function!("durationRound", |length: &Value| largest_unit(length)),
];

fn instant(date: &Value) -> Time {
    match date {
        Value::Int(seconds, IntType::Int | IntType::Int64) => Time::from_unix(*seconds),
        _ => date.as_object().cloned().unwrap_or_else(Time::now),
    }
}

fn largest_unit(length: &Value) -> String {
    let nanoseconds = match length {
        Value::Text(text) => duration::parse(&text.to_string()).unwrap_or(0),
        Value::Int(nanoseconds, IntType::Int64) => *nanoseconds,
        _ => length.as_object().map_or(0, |time| Time::now().since(time)),
    };
    let units = [
        ("y", 365 * 24 * HOUR),
        ("mo", 30 * 24 * HOUR),
        ("d", 24 * HOUR),
        ("h", HOUR),
        ("m", MINUTE),
        ("s", SECOND),
    ];
    let fitting = units
        .into_iter()
        .find(|(_, unit)| nanoseconds.unsigned_abs() > unit.unsigned_abs());
    fitting.map_or_else(
        || "0s".to_owned(),
        |(name, unit)| format!("{}{name}", (nanoseconds / unit).abs()),
    )
}

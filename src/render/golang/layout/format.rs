//! Writes a time by a layout.

use std::io::Write;

use jiff::civil::DateTime;

use super::elements::{
    Element, Elements, MONTHS, NANOSECOND_DIGITS, OffsetStyle, Padding, WEEKDAYS,
};

/// What the clock and the calendar show in some zone at some instant.
pub struct WallClock {
    /// The true year. The year in `civil` cannot pass 9999, so it may differ from this by a
    /// multiple of 400 years, after which the calendar repeats itself.
    pub year: i64,
    pub civil: DateTime,
    /// How far the zone is ahead of UTC.
    pub offset_seconds: i32,
    /// The zone's abbreviation. It is empty for a zone that is only an offset.
    pub zone_name: String,
}

/// Implements `Time.Format`.
pub fn format(layout: &[u8], time: &WallClock) -> Vec<u8> {
    let mut out = Vec::new();
    for element in Elements::new(layout) {
        write_element(&mut out, element, time);
    }
    out
}

fn write_element(out: &mut Vec<u8>, element: Element, time: &WallClock) {
    let civil = time.civil;
    match element {
        Element::Literal(byte) => out.push(byte),
        Element::Year => {
            if time.year < 0 {
                out.push(b'-');
            }
            write_number(out, time.year.abs(), 4, Padding::Zeros);
        }
        Element::TwoDigitYear => write_number(out, time.year.abs() % 100, 2, Padding::Zeros),
        Element::MonthName(length) => {
            let name = MONTHS[civil.month() as usize - 1];
            out.extend(length.apply(name).bytes());
        }
        Element::Month(padding) => write_number(out, civil.month(), 2, padding),
        Element::WeekdayName(length) => {
            let name = WEEKDAYS[civil.weekday().to_sunday_zero_offset() as usize];
            out.extend(length.apply(name).bytes());
        }
        Element::Day(padding) => write_number(out, civil.day(), 2, padding),
        Element::DayOfYear(padding) => write_number(out, civil.day_of_year(), 3, padding),
        Element::Hour24 => write_number(out, civil.hour(), 2, Padding::Zeros),
        Element::Hour12(padding) => {
            let hour = match civil.hour() % 12 {
                0 => 12,
                hour => hour,
            };
            write_number(out, hour, 2, padding);
        }
        Element::Minute(padding) => write_number(out, civil.minute(), 2, padding),
        Element::Second(padding) => write_number(out, civil.second(), 2, padding),
        Element::Fraction {
            separator,
            places,
            drops_zeros,
        } => {
            let all_digits = format!("{:0NANOSECOND_DIGITS$}", civil.subsec_nanosecond());
            let mut digits = &all_digits[..places.min(NANOSECOND_DIGITS)];
            if drops_zeros {
                digits = digits.trim_end_matches('0');
            }
            if !digits.is_empty() {
                out.push(separator);
                out.extend(digits.bytes());
            }
        }
        Element::Meridiem { am, pm } => out.extend(if civil.hour() < 12 { am } else { pm }.bytes()),
        // A zone that has no name is written as `-0700` would write it.
        Element::ZoneName if time.zone_name.is_empty() => {
            write_offset(out, time.offset_seconds, OffsetStyle::numeric(2, ""));
        }
        Element::ZoneName => out.extend(time.zone_name.bytes()),
        Element::ZoneOffset(style) => write_offset(out, time.offset_seconds, style),
    }
}

fn write_number(out: &mut Vec<u8>, number: impl Into<i64>, width: usize, padding: Padding) {
    let number = number.into();
    _ = match padding {
        Padding::None => write!(out, "{number}"),
        Padding::Zeros => write!(out, "{number:0width$}"),
        Padding::Spaces => write!(out, "{number:width$}"),
    };
}

fn write_offset(out: &mut Vec<u8>, offset_seconds: i32, style: OffsetStyle) {
    if offset_seconds == 0 && style.has_z {
        out.push(b'Z');
        return;
    }
    out.push(if offset_seconds < 0 { b'-' } else { b'+' });

    let total = offset_seconds.abs();
    let hours_minutes_seconds = [total / 3600, total / 60 % 60, total % 60];
    for (index, part) in hours_minutes_seconds[..style.parts].iter().enumerate() {
        if index > 0 {
            out.extend(style.separator.bytes());
        }
        write_number(out, *part, 2, Padding::Zeros);
    }
}

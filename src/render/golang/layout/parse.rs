//! Reads a time by a layout.

use jiff::civil::{Date, DateTime, Time};

use super::elements::{
    Element, Elements, MONTHS, NANOSECOND_DIGITS, NameLength, OffsetStyle, Padding, WEEKDAYS,
};

/// A two-digit year from this one on is in the 1900s, and an earlier one is in the 2000s.
const FIRST_YEAR_OF_1900S: i32 = 69;

/// What a text says about a time. If it gives neither an offset nor a zone, the caller chooses one.
pub struct ParsedTime {
    pub civil: DateTime,
    /// How far the time is ahead of UTC, if the text gives that as a number.
    pub offset_seconds: Option<i32>,
    /// The zone's abbreviation, or an empty string if the text has none. A `Z` gives `UTC`.
    pub zone_name: String,
}

/// Implements the reading part of `time.Parse`. It gives `None` if `text` does not match `layout`,
/// or names a date or time that does not exist.
pub fn parse(layout: &[u8], text: &[u8]) -> Option<ParsedTime> {
    let mut elements = Elements::new(layout);
    let mut input = Input { rest: text };
    let mut fields = TimeFields::default();
    while let Some(element) = elements.next() {
        fields.read(element, &mut elements, &mut input)?;
    }
    if !input.rest.is_empty() {
        return None;
    }
    Some(ParsedTime {
        civil: fields.date()?.to_datetime(fields.time()?),
        offset_seconds: fields.offset_seconds,
        zone_name: fields.zone_name,
    })
}

/// What has been read so far. The ranges of most fields are not checked until the end.
#[derive(Default)]
struct TimeFields {
    year: i32,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    hour: i32,
    minute: i32,
    second: i32,
    nanosecond: i32,
    /// This is `None` if the layout has no `PM`.
    is_pm: Option<bool>,
    offset_seconds: Option<i32>,
    zone_name: String,
}

impl TimeFields {
    /// Reads one element from `input`. `following` is the rest of the layout.
    fn read(
        &mut self,
        element: Element,
        following: &mut Elements,
        input: &mut Input,
    ) -> Option<()> {
        match element {
            // Any number of spaces in the layout match any number in the text, or the text's end.
            Element::Literal(b' ') if input.rest.is_empty() || input.take(b" ") => {
                following.skip_spaces();
                while input.take(b" ") {}
            }
            Element::Literal(byte) => input.expect(&[byte])?,
            Element::Year => self.year = input.read_number(4, 4)?,
            Element::TwoDigitYear => {
                self.year = match input.read_number(2, 2)? {
                    year @ FIRST_YEAR_OF_1900S.. => 1900 + year,
                    year => 2000 + year,
                };
            }
            Element::MonthName(length) => self.month = Some(input.read_name(&MONTHS, length)? + 1),
            Element::Month(padding) => self.month = Some(input.read_padded(2, padding)?),
            // As in Go, the weekday need not agree with the date.
            Element::WeekdayName(length) => _ = input.read_name(&WEEKDAYS, length)?,
            Element::Day(padding) => self.day = Some(input.read_padded(2, padding)?),
            Element::DayOfYear(padding) => self.day_of_year = Some(input.read_padded(3, padding)?),
            Element::Hour24 => self.hour = input.read_number(1, 2)?,
            Element::Hour12(padding) => {
                self.hour = input.read_padded(2, padding).filter(|hour| *hour <= 12)?;
            }
            Element::Minute(padding) => self.minute = input.read_padded(2, padding)?,
            Element::Second(padding) => {
                self.second = input.read_padded(2, padding)?;
                // The seconds may have a fraction that the layout does not mention.
                if !matches!(following.clone().next(), Some(Element::Fraction { .. })) {
                    self.nanosecond = input.read_fraction(None).unwrap_or(0);
                }
            }
            Element::Fraction {
                drops_zeros: true, ..
            } => self.nanosecond = input.read_fraction(None).unwrap_or(0),
            Element::Fraction { places, .. } => {
                self.nanosecond = input.read_fraction(Some(places))?;
            }
            Element::Meridiem { am, pm } => {
                let is_pm = input.take(pm.as_bytes());
                if !is_pm {
                    input.expect(am.as_bytes())?;
                }
                self.is_pm = Some(is_pm);
            }
            Element::ZoneName => self.zone_name = input.read_zone_name()?,
            Element::ZoneOffset(style) if style.has_z && input.take(b"Z") => {
                self.zone_name = "UTC".to_owned();
            }
            Element::ZoneOffset(style) => self.offset_seconds = Some(input.read_offset(style)?),
        }
        Some(())
    }

    fn date(&self) -> Option<Date> {
        let month = self.month.unwrap_or(1);
        let day = self.day.unwrap_or(1);
        let date = Date::new(self.year as i16, month as i8, day as i8).ok()?;
        let Some(day_of_year) = self.day_of_year else {
            return Some(date);
        };

        // If the text also gives a month or a day, they must agree with the day of the year.
        let date = date.with().day_of_year(day_of_year as i16).build().ok()?;
        let month_agrees = self.month.is_none() || month == i32::from(date.month());
        let day_agrees = self.day.is_none() || day == i32::from(date.day());
        (month_agrees && day_agrees).then_some(date)
    }

    fn time(&self) -> Option<Time> {
        let hour = match self.is_pm {
            Some(true) if self.hour < 12 => self.hour + 12,
            Some(false) if self.hour == 12 => 0,
            _ => self.hour,
        };
        Time::new(
            hour as i8,
            self.minute as i8,
            self.second as i8,
            self.nanosecond,
        )
        .ok()
    }
}

/// The text that has not been read yet. A method that gives `None` may still have consumed some.
struct Input<'a> {
    rest: &'a [u8],
}

impl Input<'_> {
    /// Reads `prefix`, or gives `None` if it does not come next.
    fn expect(&mut self, prefix: &[u8]) -> Option<()> {
        self.rest = self.rest.strip_prefix(prefix)?;
        Some(())
    }

    /// Reads `prefix` if it comes next, and returns whether it did.
    fn take(&mut self, prefix: &[u8]) -> bool {
        self.expect(prefix).is_some()
    }

    fn read_number(&mut self, min_digits: usize, max_digits: usize) -> Option<i32> {
        let mut number = 0;
        let mut count = 0;
        while count < max_digits
            && let [digit @ b'0'..=b'9', rest @ ..] = self.rest
        {
            number = number * 10 + i32::from(digit - b'0');
            count += 1;
            self.rest = rest;
        }
        (count >= min_digits).then_some(number)
    }

    /// Reads a number of at most `width` digits. Zeros must fill the width, but spaces need not.
    fn read_padded(&mut self, width: usize, padding: Padding) -> Option<i32> {
        match padding {
            Padding::None => self.read_number(1, width),
            Padding::Zeros => self.read_number(width, width),
            Padding::Spaces => {
                for _ in 1..width {
                    self.take(b" ");
                }
                self.read_number(1, width)
            }
        }
    }

    /// Reads one of `names` in any case, and returns its index.
    fn read_name(&mut self, names: &[&str], length: NameLength) -> Option<i32> {
        for (index, name) in names.iter().enumerate() {
            let name = length.apply(name).as_bytes();
            if let Some((text, rest)) = self.rest.split_at_checked(name.len())
                && text.eq_ignore_ascii_case(name)
            {
                self.rest = rest;
                return Some(index as i32);
            }
        }
        None
    }

    /// Reads a separator and `places` digits, or all the digits for `None`, and returns them as
    /// nanoseconds. It consumes nothing if it fails.
    fn read_fraction(&mut self, places: Option<usize>) -> Option<i32> {
        let [b'.' | b',', digits @ ..] = self.rest else {
            return None;
        };
        let available = digits
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let count = places.unwrap_or(available);
        if count == 0 || count > available {
            return None;
        }
        self.rest = &digits[count..];

        let significant = count.min(NANOSECOND_DIGITS);
        let number = Input { rest: digits }.read_number(1, significant)?;
        Some(number * 10i32.pow((NANOSECOND_DIGITS - significant) as u32))
    }

    /// Reads `+` as 1 and `-` as -1.
    fn read_sign(&mut self) -> Option<i32> {
        match self.rest.split_off_first()? {
            b'+' => Some(1),
            b'-' => Some(-1),
            _ => None,
        }
    }

    /// Reads an offset from UTC, and returns it in seconds.
    fn read_offset(&mut self, style: OffsetStyle) -> Option<i32> {
        /// The seconds in an hour, a minute and a second, each with the most that Go accepts.
        const UNITS: [(i32, i32); 3] = [(3600, 24), (60, 60), (1, 60)];
        let sign = self.read_sign()?;
        let mut seconds = 0;
        for (index, (unit_seconds, max)) in UNITS[..style.parts].iter().enumerate() {
            if index > 0 {
                self.expect(style.separator.as_bytes())?;
            }
            let amount = self.read_number(2, 2).filter(|amount| amount <= max)?;
            seconds += amount * unit_seconds;
        }
        Some(sign * seconds)
    }

    fn read_zone_name(&mut self) -> Option<String> {
        let name = self.rest.split_off(..zone_name_length(self.rest)?)?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}

/// Measures the zone abbreviation at the start of `text`. Go has no list of them, and goes by their
/// look: three capitals, four or five that end in `T`, a few special names, or a signed hour.
fn zone_name_length(text: &[u8]) -> Option<usize> {
    const IRREGULAR_NAMES: [&[u8]; 3] = [b"ChST", b"MeST", b"WITA"];
    if text.starts_with(b"UTC") {
        return Some("UTC".len());
    }
    if let Some(rest) = text.strip_prefix(b"GMT") {
        return Some("GMT".len() + signed_hour_length(rest).unwrap_or(0));
    }
    if let [b'+' | b'-', _, _, ..] = text {
        return signed_hour_length(text);
    }
    if let Some(name) = IRREGULAR_NAMES.iter().find(|name| text.starts_with(name)) {
        return Some(name.len());
    }
    match text
        .iter()
        .take_while(|byte| byte.is_ascii_uppercase())
        .count()
    {
        3 => Some(3),
        capitals @ (4 | 5) if text[capitals - 1] == b'T' => Some(capitals),
        _ => None,
    }
}

/// Measures a signed hour, such as `+3` or `-03`, at the start of `text`.
fn signed_hour_length(text: &[u8]) -> Option<usize> {
    /// More digits could overflow.
    const MAX_DIGITS: usize = 9;
    let mut input = Input { rest: text };
    input.read_sign()?;
    let hours = input.read_number(1, MAX_DIGITS)?;
    (hours <= 23).then_some(text.len() - input.rest.len())
}

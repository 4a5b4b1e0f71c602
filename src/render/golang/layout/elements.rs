//! Splits a time layout into its elements.

/// The names of the months, with January at index 0.
pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// The names of the days of the week, with Sunday at index 0.
pub const WEEKDAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

/// The number of digits that a fraction of a second can have.
pub const NANOSECOND_DIGITS: usize = 9;

/// One element of a layout.
#[derive(Clone, Copy)]
pub enum Element {
    /// A byte that stands for itself.
    Literal(u8),
    Year,
    TwoDigitYear,
    MonthName(NameLength),
    Month(Padding),
    WeekdayName(NameLength),
    Day(Padding),
    DayOfYear(Padding),
    Hour24,
    Hour12(Padding),
    Minute(Padding),
    Second(Padding),
    /// The fraction of a second, such as `.000` or `,999`.
    Fraction {
        /// A full stop or a comma.
        separator: u8,
        places: usize,
        /// This is true for nines, which drop trailing zeros, and false for zeros, which keep them.
        drops_zeros: bool,
    },
    /// The half of the day, with the two ways to write it.
    Meridiem {
        am: &'static str,
        pm: &'static str,
    },
    /// A zone's abbreviation, such as `CET`.
    ZoneName,
    ZoneOffset(OffsetStyle),
}

/// How much of the name of a month or a weekday is written.
#[derive(Clone, Copy)]
pub enum NameLength {
    Full,
    ThreeLetters,
}

impl NameLength {
    /// Shortens `name`, if this length asks for that.
    pub fn apply(self, name: &str) -> &str {
        match self {
            Self::Full => name,
            Self::ThreeLetters => &name[..3],
        }
    }
}

/// What fills a number to the full width of its field.
#[derive(Clone, Copy)]
pub enum Padding {
    None,
    Zeros,
    Spaces,
}

/// How a zone's offset from UTC is written.
#[derive(Clone, Copy)]
pub struct OffsetStyle {
    /// How many of hours, minutes and seconds are written.
    pub parts: usize,
    /// What stands between those parts.
    pub separator: &'static str,
    /// Whether UTC is written as `Z`.
    pub has_z: bool,
}

impl OffsetStyle {
    /// Makes the style that `-0700` and its like stand for.
    pub const fn numeric(parts: usize, separator: &'static str) -> Self {
        Self {
            parts,
            separator,
            has_z: false,
        }
    }

    /// Makes the style that `Z0700` and its like stand for.
    const fn with_z(parts: usize, separator: &'static str) -> Self {
        Self {
            parts,
            separator,
            has_z: true,
        }
    }
}

/// How a layout spells each element. A spelling comes before any other that is a prefix of it.
const SPELLINGS: &[(&str, Element)] = &[
    ("January", Element::MonthName(NameLength::Full)),
    ("Jan", Element::MonthName(NameLength::ThreeLetters)),
    ("Monday", Element::WeekdayName(NameLength::Full)),
    ("Mon", Element::WeekdayName(NameLength::ThreeLetters)),
    ("MST", Element::ZoneName),
    ("01", Element::Month(Padding::Zeros)),
    ("02", Element::Day(Padding::Zeros)),
    ("03", Element::Hour12(Padding::Zeros)),
    ("04", Element::Minute(Padding::Zeros)),
    ("05", Element::Second(Padding::Zeros)),
    ("06", Element::TwoDigitYear),
    ("002", Element::DayOfYear(Padding::Zeros)),
    ("15", Element::Hour24),
    ("1", Element::Month(Padding::None)),
    ("2006", Element::Year),
    ("2", Element::Day(Padding::None)),
    ("_2", Element::Day(Padding::Spaces)),
    ("__2", Element::DayOfYear(Padding::Spaces)),
    ("3", Element::Hour12(Padding::None)),
    ("4", Element::Minute(Padding::None)),
    ("5", Element::Second(Padding::None)),
    ("PM", Element::Meridiem { am: "AM", pm: "PM" }),
    ("pm", Element::Meridiem { am: "am", pm: "pm" }),
    ("-070000", Element::ZoneOffset(OffsetStyle::numeric(3, ""))),
    (
        "-07:00:00",
        Element::ZoneOffset(OffsetStyle::numeric(3, ":")),
    ),
    ("-0700", Element::ZoneOffset(OffsetStyle::numeric(2, ""))),
    ("-07:00", Element::ZoneOffset(OffsetStyle::numeric(2, ":"))),
    ("-07", Element::ZoneOffset(OffsetStyle::numeric(1, ""))),
    ("Z070000", Element::ZoneOffset(OffsetStyle::with_z(3, ""))),
    (
        "Z07:00:00",
        Element::ZoneOffset(OffsetStyle::with_z(3, ":")),
    ),
    ("Z0700", Element::ZoneOffset(OffsetStyle::with_z(2, ""))),
    ("Z07:00", Element::ZoneOffset(OffsetStyle::with_z(2, ":"))),
    ("Z07", Element::ZoneOffset(OffsetStyle::with_z(1, ""))),
];

/// An iterator over the elements of a layout.
#[derive(Clone)]
pub struct Elements<'a> {
    rest: &'a [u8],
}

impl<'a> Elements<'a> {
    /// Starts at the beginning of `layout`.
    pub fn new(layout: &'a [u8]) -> Self {
        Self { rest: layout }
    }

    /// Skips the spaces that come next in the layout.
    pub fn skip_spaces(&mut self) {
        while let Some(rest) = self.rest.strip_prefix(b" ") {
            self.rest = rest;
        }
    }

    fn take_spelled_element(&mut self) -> Option<Element> {
        for &(spelling, element) in SPELLINGS {
            let Some(rest) = self.rest.strip_prefix(spelling.as_bytes()) else {
                continue;
            };
            let is_something_else = match spelling {
                // A word such as `Month` is plain text.
                "Jan" | "Mon" => rest.first().is_some_and(u8::is_ascii_lowercase),
                // `_2006` is an underscore and the year.
                "_2" => rest.starts_with(b"006"),
                _ => false,
            };
            if !is_something_else {
                self.rest = rest;
                return Some(element);
            }
        }
        None
    }

    /// Reads a separator and a run of zeros or of nines, unless another digit follows the run.
    fn take_fraction(&mut self) -> Option<Element> {
        let [separator @ (b'.' | b','), digit @ (b'0' | b'9'), ..] = *self.rest else {
            return None;
        };
        let places = self.rest[1..]
            .iter()
            .take_while(|byte| **byte == digit)
            .count();
        let rest = &self.rest[1 + places..];
        if rest.first().is_some_and(u8::is_ascii_digit) {
            return None;
        }
        self.rest = rest;
        Some(Element::Fraction {
            separator,
            places,
            drops_zeros: digit == b'9',
        })
    }
}

impl Iterator for Elements<'_> {
    type Item = Element;

    fn next(&mut self) -> Option<Element> {
        self.take_spelled_element()
            .or_else(|| self.take_fraction())
            .or_else(|| self.rest.split_off_first().copied().map(Element::Literal))
    }
}

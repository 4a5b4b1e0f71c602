//! Times to and from text, by a layout that spells out `Mon Jan 2 15:04:05 MST 2006`.

use std::io::Write;

use jiff::civil::{Date, DateTime};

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
pub const WEEKDAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

/// Longer words stand before their prefixes.
const WORDS: [&str; 33] = [
    "January",
    "Jan",
    "Monday",
    "Mon",
    "MST",
    "01",
    "02",
    "03",
    "04",
    "05",
    "06",
    "002",
    "15",
    "1",
    "2006",
    "2",
    "_2",
    "__2",
    "3",
    "4",
    "5",
    "PM",
    "pm",
    "-070000",
    "-07:00:00",
    "-0700",
    "-07:00",
    "-07",
    "Z070000",
    "Z07:00:00",
    "Z0700",
    "Z07:00",
    "Z07",
];

enum Piece {
    Literal(u8),
    Word(&'static str),
    Fraction {
        mark: u8,
        places: usize,
        trimmed: bool,
    },
}

fn next_piece(layout: &mut &[u8]) -> Option<Piece> {
    let first = *layout.first()?;
    let is_word = |word: &&str| match layout.strip_prefix(word.as_bytes()) {
        Some(rest) if matches!(*word, "Jan" | "Mon") => {
            !rest.first().is_some_and(u8::is_ascii_lowercase)
        }
        Some(rest) => *word != "_2" || !rest.starts_with(b"006"),
        None => false,
    };
    let (piece, length) = match (WORDS.into_iter().find(is_word), *layout) {
        (Some(word), _) => (Piece::Word(word), word.len()),
        (_, [b'.' | b',', digit @ (b'0' | b'9'), ..]) => {
            let places = layout[1..].iter().take_while(|byte| *byte == digit).count();
            match layout.get(1 + places) {
                Some(b'0'..=b'9') => (Piece::Literal(first), 1),
                _ => (
                    Piece::Fraction {
                        mark: first,
                        places,
                        trimmed: *digit == b'9',
                    },
                    1 + places,
                ),
            }
        }
        _ => (Piece::Literal(first), 1),
    };
    *layout = &layout[length..];
    Some(piece)
}

/// What a clock and a calendar show somewhere.
pub struct Reading {
    /// Apart, because `civil` ends at 9999. The two differ by a multiple of 400 years.
    pub year: i64,
    pub civil: DateTime,
    pub offset_seconds: i32,
    pub zone: String,
}

pub fn format(mut layout: &[u8], reading: &Reading) -> Vec<u8> {
    let Reading {
        year,
        civil,
        offset_seconds,
        zone,
    } = reading;
    let month = MONTHS[civil.month() as usize - 1];
    let hour = civil.hour();
    let weekday = WEEKDAYS[civil.weekday().to_sunday_zero_offset() as usize];
    let mut out = Vec::new();
    while let Some(piece) = next_piece(&mut layout) {
        let word = match piece {
            Piece::Word(word) => word,
            Piece::Literal(byte) => {
                out.push(byte);
                continue;
            }
            Piece::Fraction {
                mark,
                places,
                trimmed,
            } => {
                let digits = format!("{:09}", civil.subsec_nanosecond());
                let digits = &digits[..places.min(9)];
                let digits = if trimmed {
                    digits.trim_end_matches('0')
                } else {
                    digits
                };
                out.extend(
                    (!digits.is_empty())
                        .then_some(mark)
                        .into_iter()
                        .chain(digits.bytes()),
                );
                continue;
            }
        };
        let width = word.len();
        _ = match word {
            "January" => write!(out, "{month}"),
            "Jan" => write!(out, "{month:.3}"),
            "Monday" => write!(out, "{weekday}"),
            "Mon" => write!(out, "{weekday:.3}"),
            "2006" => write!(out, "{}{:04}", if *year < 0 { "-" } else { "" }, year.abs()),
            "06" => write!(out, "{:02}", year.abs() % 100),
            "1" | "01" => write!(out, "{:0width$}", civil.month()),
            "2" | "02" => write!(out, "{:0width$}", civil.day()),
            "_2" => write!(out, "{:2}", civil.day()),
            "002" => write!(out, "{:03}", civil.day_of_year()),
            "__2" => write!(out, "{:3}", civil.day_of_year()),
            "15" => write!(out, "{hour:02}"),
            "3" | "03" => write!(out, "{:0width$}", (hour + 11) % 12 + 1),
            "4" | "04" => write!(out, "{:0width$}", civil.minute()),
            "5" | "05" => write!(out, "{:0width$}", civil.second()),
            "PM" => write!(out, "{}", if hour < 12 { "AM" } else { "PM" }),
            "pm" => write!(out, "{}", if hour < 12 { "am" } else { "pm" }),
            "MST" if !zone.is_empty() => write!(out, "{zone}"),
            "MST" => write!(out, "{}", offset("-0700", *offset_seconds)),
            _ => write!(out, "{}", offset(word, *offset_seconds)),
        };
    }
    out
}

/// How many of hours, minutes and seconds a word such as `-07:00` has, and what stands between them.
fn offset_shape(word: &str) -> (usize, &'static str) {
    (
        word.matches(|rune: char| rune.is_ascii_digit()).count() / 2,
        if word.contains(':') { ":" } else { "" },
    )
}

fn offset(word: &str, seconds: i32) -> String {
    if seconds == 0 && word.starts_with('Z') {
        return "Z".to_owned();
    }
    let (count, separator) = offset_shape(word);
    let amount = seconds.abs();
    let parts = [amount / 3600, amount / 60 % 60, amount % 60].map(|part| format!("{part:02}"));
    format!(
        "{}{}",
        if seconds < 0 { '-' } else { '+' },
        parts[..count].join(separator)
    )
}

/// What a text says. If it names no zone and no offset, the caller chooses one.
pub struct Parsed {
    pub civil: DateTime,
    pub offset_seconds: Option<i32>,
    pub zone: String,
}

#[derive(Default)]
struct Fields {
    year: i32,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    clock: [i32; 4],
    afternoon: Option<bool>,
    offset_seconds: Option<i32>,
    zone: String,
}

pub fn parse(mut layout: &[u8], text: &[u8]) -> Option<Parsed> {
    let mut input = Input(text);
    let mut fields = Fields::default();
    while let Some(piece) = next_piece(&mut layout) {
        match piece {
            Piece::Literal(b' ') if input.0.first().is_none_or(|byte| *byte == b' ') => {
                while layout.starts_with(b" ") {
                    layout = &layout[1..];
                }
                while input.take(" ").is_some() {}
            }
            Piece::Literal(byte) => input.0 = input.0.strip_prefix(&[byte])?,
            Piece::Fraction { trimmed: true, .. } => {
                fields.clock[3] = input.fraction(None).unwrap_or(0)
            }
            Piece::Fraction { places, .. } => fields.clock[3] = input.fraction(Some(places))?,
            Piece::Word(word) => {
                fields.read(word, &mut input)?;
                // Seconds may have a fraction that the layout does not mention.
                if matches!(word, "5" | "05")
                    && !matches!(next_piece(&mut { layout }), Some(Piece::Fraction { .. }))
                {
                    fields.clock[3] = input.fraction(None).unwrap_or(0);
                }
            }
        }
    }
    input.0.is_empty().then(|| fields.finish())?
}

impl Fields {
    fn read(&mut self, word: &str, input: &mut Input) -> Option<()> {
        let width = word.len();
        match word {
            "January" | "Jan" => self.month = Some(input.name(&MONTHS, width == 3)? + 1),
            "Monday" | "Mon" => _ = input.name(&WEEKDAYS, width == 3)?,
            "2006" => self.year = input.number(4, 4)?,
            "06" => {
                self.year = input
                    .number(2, 2)
                    .map(|year| year + if year < 69 { 2000 } else { 1900 })?
            }
            "1" | "01" => self.month = Some(input.number(width, 2)?),
            "2" | "02" => self.day = Some(input.number(width, 2)?),
            "_2" => self.day = Some(input.padded(2)?),
            "002" => self.day_of_year = Some(input.number(3, 3)?),
            "__2" => self.day_of_year = Some(input.padded(3)?),
            "15" => self.clock[0] = input.number(1, 2)?,
            "3" | "03" => self.clock[0] = input.number(width, 2).filter(|hour| *hour <= 12)?,
            "4" | "04" => self.clock[1] = input.number(width, 2)?,
            "5" | "05" => self.clock[2] = input.number(width, 2)?,
            "PM" | "pm" if input.take(word).is_some() => self.afternoon = Some(true),
            "PM" | "pm" => {
                self.afternoon = input
                    .take(if word == "PM" { "AM" } else { "am" })
                    .map(|()| Some(false))?
            }
            "MST" => self.zone = input.zone()?,
            _ if word.starts_with('Z') && input.take("Z").is_some() => self.zone = "UTC".to_owned(),
            _ => self.offset_seconds = Some(input.offset(word)?),
        }
        Some(())
    }

    fn finish(self) -> Option<Parsed> {
        let Self {
            year,
            month,
            day,
            day_of_year,
            clock: [hour, minute, second, nanosecond],
            ..
        } = self;
        let mut date = Date::new(
            year as i16,
            month.unwrap_or(1) as i8,
            day.unwrap_or(1) as i8,
        )
        .ok()?;
        if let Some(day_of_year) = day_of_year {
            date = date.with().day_of_year(day_of_year as i16).build().ok()?;
            if month.is_some_and(|month| month != i32::from(date.month()))
                || day.is_some_and(|day| day != i32::from(date.day()))
            {
                return None;
            }
        }
        let hour = match self.afternoon {
            Some(true) if hour < 12 => hour + 12,
            Some(false) if hour == 12 => 0,
            _ => hour,
        };
        let time =
            jiff::civil::Time::new(hour as i8, minute as i8, second as i8, nanosecond).ok()?;
        Some(Parsed {
            civil: date.to_datetime(time),
            offset_seconds: self.offset_seconds,
            zone: self.zone,
        })
    }
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn take(&mut self, word: &str) -> Option<()> {
        self.0
            .strip_prefix(word.as_bytes())
            .map(|rest| self.0 = rest)
    }

    fn number(&mut self, fewest: usize, most: usize) -> Option<i32> {
        let count = self
            .0
            .iter()
            .take(most)
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let digits = self.0.split_off(..count).filter(|_| count >= fewest)?;
        Some(
            digits
                .iter()
                .fold(0, |number, digit| number * 10 + i32::from(digit - b'0')),
        )
    }

    fn padded(&mut self, width: usize) -> Option<i32> {
        (1..width).for_each(|_| _ = self.take(" "));
        self.number(1, width)
    }

    fn name(&mut self, names: &[&str], short: bool) -> Option<i32> {
        let names = names
            .iter()
            .map(|name| if short { &name[..3] } else { name }.as_bytes());
        let (name, index) = names.zip(0..).find(|(name, _)| {
            self.0
                .get(..name.len())
                .is_some_and(|text| text.eq_ignore_ascii_case(name))
        })?;
        self.0 = &self.0[name.len()..];
        Some(index)
    }

    fn fraction(&mut self, places: Option<usize>) -> Option<i32> {
        let [b'.' | b',', rest @ ..] = self.0 else {
            return None;
        };
        let present = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let count =
            Some(places.unwrap_or(present)).filter(|count| (1..=present).contains(count))?;
        self.0 = &rest[count..];
        Some(Input(rest).number(1, count.min(9))? * 10i32.pow(9 - count.min(9) as u32))
    }

    fn sign(&mut self) -> Option<i32> {
        self.take("+")
            .map(|()| 1)
            .or_else(|| self.take("-").map(|()| -1))
    }

    fn offset(&mut self, word: &str) -> Option<i32> {
        let (count, separator) = offset_shape(word);
        let sign = self.sign()?;
        let mut seconds = 0;
        for (index, (unit, most)) in [(3600, 24), (60, 60), (1, 60)]
            .into_iter()
            .take(count)
            .enumerate()
        {
            self.take(if index == 0 { "" } else { separator })?;
            seconds += unit * self.number(2, 2).filter(|amount| *amount <= most)?;
        }
        Some(sign * seconds)
    }

    /// An abbreviation, known only by its look.
    fn zone(&mut self) -> Option<String> {
        let signed_hours = |text: &[u8]| {
            let mut input = Input(text);
            input
                .sign()
                .and_then(|_| input.number(1, 9))
                .filter(|hours| *hours <= 23)
                .map(|_| text.len() - input.0.len())
        };
        let capitals = self
            .0
            .iter()
            .take(6)
            .take_while(|byte| byte.is_ascii_uppercase())
            .count();
        let length = match self.0 {
            [b'U', b'T', b'C', ..] => 3,
            [b'G', b'M', b'T', rest @ ..] => 3 + signed_hours(rest).unwrap_or(0),
            [b'+' | b'-', _, _, ..] => signed_hours(self.0)?,
            text if ["ChST", "MeST", "WITA"]
                .iter()
                .any(|name| text.starts_with(name.as_bytes())) =>
            {
                4
            }
            text if capitals == 3 || matches!(capitals, 4 | 5) && text[capitals - 1] == b'T' => {
                capitals
            }
            _ => return None,
        };
        self.0
            .split_off(..length)
            .map(|name| String::from_utf8_lossy(name).into_owned())
    }
}

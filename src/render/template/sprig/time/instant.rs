//! Go's `time.Time` and the types that its methods return. Named zones come from the database built into the binary.

use jiff::civil::{self, DateTime};
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use crate::golang::duration::{self, HOUR, MINUTE, SECOND};
use crate::golang::layout::{self, MONTHS, Reading, WEEKDAYS};
use crate::template::{Arg, Error, Function, Object, Param, Result, Text, Value, function};

const NANOSECONDS: i128 = SECOND as i128;
/// The calendar repeats itself after 400 years.
const CYCLE_SECONDS: i128 = 146_097 * 86_400;
const YEAR_ONE: i128 = -62_135_596_800 * NANOSECONDS;

#[derive(Clone)]
pub enum Zone {
    Rules(TimeZone),
    Fixed { name: String, offset_seconds: i32 },
}

impl Zone {
    pub fn local() -> Self {
        Self::Rules(TimeZone::system())
    }

    /// An unknown name means UTC.
    pub fn named(name: &Text) -> Self {
        let name = name.to_string();
        let known = TimeZoneDatabase::bundled()
            .get(&name)
            .ok()
            .filter(|zone| zone.iana_name() == Some(&name));
        if name == "Local" {
            Self::local()
        } else {
            Self::Rules(known.unwrap_or(TimeZone::UTC))
        }
    }
}

#[derive(Clone)]
pub struct Time {
    unix_nanoseconds: i128,
    zone: Zone,
}

impl Time {
    pub fn now() -> Self {
        Self {
            unix_nanoseconds: Timestamp::now().as_nanosecond(),
            zone: Zone::local(),
        }
    }

    pub fn zero() -> Self {
        Self {
            unix_nanoseconds: YEAR_ONE,
            zone: Zone::Rules(TimeZone::UTC),
        }
    }

    pub fn from_unix(seconds: i64) -> Self {
        Self {
            unix_nanoseconds: i128::from(seconds) * NANOSECONDS,
            ..Self::zero()
        }
    }

    fn from_civil(civil: DateTime, zone: Zone) -> Self {
        let offset_seconds = match &zone {
            Zone::Fixed { offset_seconds, .. } => *offset_seconds,
            Zone::Rules(rules) => rules
                .to_timestamp(civil)
                .map_or(0, |instant| rules.to_offset(instant).seconds()),
        };
        let since_epoch = civil
            .duration_since(civil::date(1970, 1, 1).at(0, 0, 0, 0))
            .as_nanos();
        Self {
            unix_nanoseconds: since_epoch - i128::from(offset_seconds) * NANOSECONDS,
            zone,
        }
    }

    /// A time in the local zone, unless the text says otherwise.
    pub fn parse(pattern: &[u8], text: &[u8]) -> Option<Self> {
        let layout::Parsed {
            civil,
            offset_seconds,
            zone: name,
        } = layout::parse(pattern, text)?;
        let local = Self::from_civil(civil, Zone::local());
        let here = local.reading();
        let is_local = offset_seconds.is_none_or(|offset| offset == here.offset_seconds)
            && (name.is_empty() || name == here.zone);
        let offset_seconds = offset_seconds.filter(|_| name != "UTC").unwrap_or(0);
        Some(if is_local {
            local
        } else {
            Self::from_civil(
                civil,
                Zone::Fixed {
                    name,
                    offset_seconds,
                },
            )
        })
    }

    pub fn from_toml(text: &str) -> Option<Self> {
        let layouts = [
            "2006-01-02T15:04:05Z07:00",
            "2006-01-02T15:04:05",
            "2006-01-02",
            "15:04:05",
        ];
        layouts
            .iter()
            .find_map(|pattern| Self::parse(pattern.as_bytes(), text.as_bytes()))
    }

    pub fn in_zone(&self, zone: Zone) -> Self {
        Self { zone, ..*self }
    }

    pub fn unix(&self, unit: i64) -> i64 {
        self.unix_nanoseconds.div_euclid(unit.into()) as i64
    }

    pub fn add(&self, nanoseconds: i64) -> Self {
        Self {
            unix_nanoseconds: self.unix_nanoseconds + i128::from(nanoseconds),
            zone: self.zone.clone(),
        }
    }

    pub fn since(&self, earlier: &Self) -> i64 {
        (self.unix_nanoseconds - earlier.unix_nanoseconds).clamp(i64::MIN.into(), i64::MAX.into())
            as i64
    }

    pub fn format(&self, pattern: &[u8]) -> Vec<u8> {
        layout::format(pattern, &self.reading())
    }

    fn reading(&self) -> Reading {
        let cycles = self.unix_nanoseconds / (CYCLE_SECONDS * NANOSECONDS);
        let cycles = cycles - cycles.clamp(-10, 10);
        let instant = Timestamp::from_nanosecond(
            self.unix_nanoseconds - cycles * CYCLE_SECONDS * NANOSECONDS,
        )
        .unwrap_or_default();
        let (zone, offset_seconds) = match &self.zone {
            Zone::Fixed {
                name,
                offset_seconds,
            } => (name.clone(), *offset_seconds),
            Zone::Rules(rules) => {
                let info = rules.to_offset_info(instant);
                (info.abbreviation().to_owned(), info.offset().seconds())
            }
        };
        let civil = Offset::UTC
            .to_datetime(instant)
            .saturating_add(SignedDuration::from_secs(offset_seconds.into()));
        Reading {
            year: i64::from(civil.year()) + 400 * cycles as i64,
            civil,
            offset_seconds,
            zone,
        }
    }

    /// A day that the month lacks runs on into the next.
    fn add_date(&self, years: i64, months: i64, days: i64) -> Result<Self> {
        let Reading { year, civil, .. } = self.reading();
        let moved = || {
            let month = year
                .checked_add(years)?
                .checked_mul(12)?
                .checked_add(months)?
                .checked_add(i64::from(civil.month()) - 1)?;
            let first = civil::Date::new(
                month.div_euclid(12).try_into().ok()?,
                month.rem_euclid(12) as i8 + 1,
                1,
            )
            .ok()?;
            first
                .checked_add(
                    jiff::Span::new()
                        .try_days(days.checked_add(i64::from(civil.day()) - 1)?)
                        .ok()?,
                )
                .ok()
        };
        let date = moved().ok_or_else(|| Error::new("the date is past the year 9999"))?;
        Ok(Self::from_civil(
            date.to_datetime(civil.time()),
            self.zone.clone(),
        ))
    }

    /// Back to a multiple of `unit` since the year 1, or to the nearest one.
    fn aligned(&self, unit: i64, rounds: bool) -> Self {
        let past = (self.unix_nanoseconds - YEAR_ONE).rem_euclid(unit.max(1).into()) as i64;
        self.add(if rounds && past > 0 && past >= unit - past {
            unit - past
        } else {
            -past
        })
    }
}

static TIME_METHODS: &[Function] = &[
    function!("Format", |time: &Time, pattern: &Text| time.format(pattern)),
    function!("String", |time: &Time| time.string().unwrap_or_default()),
    function!("Unix", |time: &Time| Value::int64(time.unix(SECOND))),
    function!("UnixMilli", |time: &Time| Value::int64(
        time.unix(1_000_000)
    )),
    function!("UnixMicro", |time: &Time| Value::int64(time.unix(1000))),
    function!("UnixNano", |time: &Time| Value::int64(time.unix(1))),
    function!("Year", |time: &Time| Value::int(time.reading().year)),
    function!("Month", |time: &Time| Value::object(Counted::Month(
        time.reading().civil.month()
    ))),
    function!("Weekday", |time: &Time| Value::object(Counted::Weekday(
        time.reading().civil.weekday().to_sunday_zero_offset()
    ))),
    function!("YearDay", |time: &Time| Value::int(
        time.reading().civil.day_of_year().into()
    )),
    function!("Day", |time: &Time| Value::int(
        time.reading().civil.day().into()
    )),
    function!("Hour", |time: &Time| Value::int(
        time.reading().civil.hour().into()
    )),
    function!("Minute", |time: &Time| Value::int(
        time.reading().civil.minute().into()
    )),
    function!("Second", |time: &Time| Value::int(
        time.reading().civil.second().into()
    )),
    function!("Nanosecond", |time: &Time| Value::int(
        time.reading().civil.subsec_nanosecond().into()
    )),
    function!("UTC", |time: &Time| time
        .in_zone(Zone::Rules(TimeZone::UTC))),
    function!("Local", |time: &Time| time.in_zone(Zone::local())),
    function!("IsZero", |time: &Time| time.unix_nanoseconds == YEAR_ONE),
    function!("Before", |time: &Time, other: &Time| time.since(other) < 0),
    function!("After", |time: &Time, other: &Time| time.since(other) > 0),
    function!("Equal", |time: &Time, other: &Time| time.since(other) == 0),
    function!("Compare", |time: &Time, other: &Time| Value::int(
        time.since(other).signum()
    )),
    function!("Sub", |time: &Time, other: &Time| Duration(
        time.since(other)
    )),
    function!("Add", |time: &Time, length: Duration| time.add(length.0)),
    function!("AddDate", |time: &Time,
                          years: i64,
                          months: i64,
                          days: i64| time
        .add_date(years, months, days)?),
    function!("Truncate", |time: &Time, unit: Duration| time
        .aligned(unit.0, false)),
    function!("Round", |time: &Time, unit: Duration| time
        .aligned(unit.0, true)),
];

impl Object for Time {
    fn type_name(&self) -> &'static str {
        <&Self>::PARAM.type_name()
    }

    fn methods(&self) -> &'static [Function] {
        TIME_METHODS
    }

    fn string(&self) -> Option<Text> {
        Some(
            self.format(b"2006-01-02 15:04:05.999999999 -0700 MST")
                .into(),
        )
    }

    fn marshalled(&self) -> Option<Value> {
        Some(self.format(b"2006-01-02T15:04:05.999999999Z07:00").into())
    }
}

impl<'a> Arg<'a> for &'a Time {
    const PARAM: Param = Param::Named("time.Time");

    fn from_value(value: &'a Value) -> Option<Self> {
        value.as_object()
    }
}

impl From<Time> for Value {
    fn from(time: Time) -> Self {
        Self::object(time)
    }
}

struct Duration(i64);

/// Halves go away from zero.
pub fn round(nanoseconds: i64, unit: i64) -> i64 {
    let amount = i128::from(nanoseconds);
    let unit = i128::from(unit.max(1));
    ((2 * amount + amount.signum() * unit) / (2 * unit) * unit)
        .clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

impl Duration {
    fn counted_in(&self, unit: i64) -> f64 {
        (self.0 / unit) as f64 + (self.0 % unit) as f64 / unit as f64
    }
}

static DURATION_METHODS: &[Function] = &[
    function!("String", |length: Duration| duration::format(length.0)),
    function!("Hours", |length: Duration| length.counted_in(HOUR)),
    function!("Minutes", |length: Duration| length.counted_in(MINUTE)),
    function!("Seconds", |length: Duration| length.counted_in(SECOND)),
    function!("Milliseconds", |length: Duration| Value::int64(
        length.0 / 1_000_000
    )),
    function!("Microseconds", |length: Duration| Value::int64(
        length.0 / 1000
    )),
    function!("Nanoseconds", |length: Duration| Value::int64(length.0)),
    function!("Abs", |length: Duration| Duration(
        length.0.saturating_abs()
    )),
    function!("Round", |length: Duration, unit: Duration| Duration(round(
        length.0, unit.0
    ))),
    function!("Truncate", |length: Duration, unit: Duration| Duration(
        length.0 - length.0 % unit.0.max(1)
    )),
];

impl Object for Duration {
    fn type_name(&self) -> &'static str {
        Self::PARAM.type_name()
    }

    fn methods(&self) -> &'static [Function] {
        DURATION_METHODS
    }

    fn string(&self) -> Option<Text> {
        Some(duration::format(self.0).into())
    }

    fn underlying(&self) -> Option<Value> {
        Some(Value::int64(self.0))
    }
}

impl Arg<'_> for Duration {
    const PARAM: Param = Param::NamedInt("time.Duration");

    fn from_value(value: &Value) -> Option<Self> {
        value.integer().map(|nanoseconds| Self(nanoseconds as i64))
    }
}

impl From<Duration> for Value {
    fn from(length: Duration) -> Self {
        Self::object(length)
    }
}

/// A number that prints as its name.
enum Counted {
    Month(i8),
    Weekday(i8),
}

impl Object for Counted {
    fn type_name(&self) -> &'static str {
        if matches!(self, Self::Month(_)) {
            "time.Month"
        } else {
            "time.Weekday"
        }
    }

    fn methods(&self) -> &'static [Function] {
        const {
            &[function!("String", |counted: &Value| super::to_string(
                counted
            )?)]
        }
    }

    fn string(&self) -> Option<Text> {
        Some(match *self {
            Self::Month(month) => MONTHS[month as usize - 1].into(),
            Self::Weekday(day) => WEEKDAYS[day as usize].into(),
        })
    }

    fn underlying(&self) -> Option<Value> {
        let (Self::Month(number) | Self::Weekday(number)) = *self;
        Some(Value::int(number.into()))
    }
}

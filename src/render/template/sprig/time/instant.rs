//! Go's `time.Time`, and the methods that a template can call on it.

use jiff::civil::{self, Date, DateTime};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::calendar::CalendarName;
use super::duration::Duration;
use super::zone::Zone;
use crate::golang::duration::{MICROSECOND, MILLISECOND, SECOND};
use crate::golang::layout::{self, WallClock};
use crate::template::{Arg, Error, Function, Object, Param, Result, Text, Value, functions};

/// The layout of `Time.String`.
const STRING_LAYOUT: &[u8] = b"2006-01-02 15:04:05.999999999 -0700 MST";
/// The layout that Go calls `RFC3339Nano`.
const RFC3339_LAYOUT: &[u8] = b"2006-01-02T15:04:05.999999999Z07:00";

const NANOSECONDS_PER_SECOND: i128 = SECOND as i128;
/// Go's zero time, which is the start of the year 1 in UTC.
const ZERO_TIME_UNIX_NANOSECONDS: i128 = -62_135_596_800 * NANOSECONDS_PER_SECOND;

/// The Gregorian calendar repeats itself after this many years, weekdays included.
const CYCLE_YEARS: i64 = 400;
const CYCLE_DAYS: i128 = 146_097;
const CYCLE_NANOSECONDS: i128 = CYCLE_DAYS * 86_400 * NANOSECONDS_PER_SECOND;
/// A time within about this many cycles of 1970 is safely inside jiff's range of years.
const CYCLES_IN_RANGE: i128 = 10;

static METHODS: &[Function] = functions! {
    "Format"(this: &Time, layout: &Text) => this.format(layout),
    "String"(this: &Time) => this.format(STRING_LAYOUT),

    "Unix"(this: &Time) => Value::int64(this.since_unix_epoch(SECOND)),
    "UnixMilli"(this: &Time) => Value::int64(this.since_unix_epoch(MILLISECOND)),
    "UnixMicro"(this: &Time) => Value::int64(this.since_unix_epoch(MICROSECOND)),
    "UnixNano"(this: &Time) => Value::int64(this.since_unix_epoch(1)),

    "Year"(this: &Time) => Value::int(this.wall_clock().year),
    "Month"(this: &Time) => Value::object(CalendarName::Month(this.civil().month())),
    "Weekday"(this: &Time) => {
        Value::object(CalendarName::Weekday(this.civil().weekday().to_sunday_zero_offset()))
    },
    "YearDay"(this: &Time) => Value::int(this.civil().day_of_year().into()),
    "Day"(this: &Time) => Value::int(this.civil().day().into()),
    "Hour"(this: &Time) => Value::int(this.civil().hour().into()),
    "Minute"(this: &Time) => Value::int(this.civil().minute().into()),
    "Second"(this: &Time) => Value::int(this.civil().second().into()),
    "Nanosecond"(this: &Time) => Value::int(this.civil().subsec_nanosecond().into()),

    "UTC"(this: &Time) => this.in_zone(Zone::utc()),
    "Local"(this: &Time) => this.in_zone(Zone::local()),

    "IsZero"(this: &Time) => this.unix_nanoseconds == ZERO_TIME_UNIX_NANOSECONDS,
    "Before"(this: &Time, other: &Time) => this.unix_nanoseconds < other.unix_nanoseconds,
    "After"(this: &Time, other: &Time) => this.unix_nanoseconds > other.unix_nanoseconds,
    "Equal"(this: &Time, other: &Time) => this.unix_nanoseconds == other.unix_nanoseconds,
    "Compare"(this: &Time, other: &Time) => {
        Value::int(this.unix_nanoseconds.cmp(&other.unix_nanoseconds) as i64)
    },

    "Sub"(this: &Time, other: &Time) => this.since(other),
    "Add"(this: &Time, duration: Duration) => this.add(duration),
    "AddDate"(this: &Time, years: i64, months: i64, days: i64) => {
        this.add_date(years, months, days)?
    },
    "Truncate"(this: &Time, unit: Duration) => this.truncate(unit),
    "Round"(this: &Time, unit: Duration) => this.round(unit),
};

/// An instant, with the zone in which it is shown.
#[derive(Clone)]
pub struct Time {
    /// This is no [`Timestamp`], because Go's times go far beyond jiff's last year, 9999.
    unix_nanoseconds: i128,
    zone: Zone,
}

impl Time {
    /// Returns the present, in the local zone.
    pub(super) fn now() -> Self {
        Self {
            unix_nanoseconds: Timestamp::now().as_nanosecond(),
            zone: Zone::local(),
        }
    }

    /// Returns Go's zero time.
    pub(super) fn zero() -> Self {
        Self {
            unix_nanoseconds: ZERO_TIME_UNIX_NANOSECONDS,
            zone: Zone::utc(),
        }
    }

    /// Makes a time in UTC.
    pub(super) fn from_unix_seconds(seconds: i64) -> Self {
        Self {
            unix_nanoseconds: i128::from(seconds) * NANOSECONDS_PER_SECOND,
            zone: Zone::utc(),
        }
    }

    /// Returns the instant at which the clocks of `zone` show `civil`.
    fn from_civil(civil: DateTime, zone: Zone) -> Self {
        let offset_seconds = match &zone {
            Zone::Fixed { offset_seconds, .. } => *offset_seconds,
            Zone::Rules(rules) => rules
                .to_timestamp(civil)
                .map_or(0, |instant| rules.to_offset(instant).seconds()),
        };
        let unix_epoch = civil::date(1970, 1, 1).at(0, 0, 0, 0);
        let nanoseconds_if_utc = civil.duration_since(unix_epoch).as_nanos();
        let offset_nanoseconds = i128::from(offset_seconds) * NANOSECONDS_PER_SECOND;
        Self {
            unix_nanoseconds: nanoseconds_if_utc - offset_nanoseconds,
            zone,
        }
    }

    /// Reads `text` by a Go layout. The time is in the local zone, unless the text gives an offset
    /// or a name that the local zone does not have at that time.
    pub fn parse(layout: &[u8], text: &[u8]) -> Option<Self> {
        let parsed = layout::parse(layout, text)?;

        let local = Self::from_civil(parsed.civil, Zone::local());
        let local_clock = local.wall_clock();
        let offset_is_local = parsed
            .offset_seconds
            .is_none_or(|offset| offset == local_clock.offset_seconds);
        let name_is_local =
            parsed.zone_name.is_empty() || parsed.zone_name == local_clock.zone_name;
        if offset_is_local && name_is_local {
            return Some(local);
        }

        // As in Go, a name without an offset counts as UTC, and the name `UTC` overrides an offset.
        let offset_seconds = match parsed.offset_seconds {
            Some(offset) if parsed.zone_name != "UTC" => offset,
            _ => 0,
        };
        let zone = Zone::Fixed {
            name: parsed.zone_name,
            offset_seconds,
        };
        Some(Self::from_civil(parsed.civil, zone))
    }

    /// Writes the time by a Go layout.
    pub(super) fn format(&self, layout: &[u8]) -> Vec<u8> {
        layout::format(layout, &self.wall_clock())
    }

    /// Writes the time as JSON, YAML and TOML have it.
    pub fn to_rfc3339(&self) -> Vec<u8> {
        self.format(RFC3339_LAYOUT)
    }

    /// Returns the same instant, shown in another zone.
    pub(super) fn in_zone(&self, zone: Zone) -> Self {
        Self {
            unix_nanoseconds: self.unix_nanoseconds,
            zone,
        }
    }

    /// Counts the units of `unit_nanoseconds` since the start of 1970, and rounds down.
    pub(super) fn since_unix_epoch(&self, unit_nanoseconds: i64) -> i64 {
        self.unix_nanoseconds.div_euclid(unit_nanoseconds.into()) as i64
    }

    /// Returns the time that is `duration` later, in the same zone.
    pub(super) fn add(&self, duration: Duration) -> Self {
        Self {
            unix_nanoseconds: self.unix_nanoseconds + i128::from(duration.0),
            zone: self.zone.clone(),
        }
    }

    /// Returns how much later this time is than `earlier`.
    pub(super) fn since(&self, earlier: &Self) -> Duration {
        Duration::saturating_from(self.unix_nanoseconds - earlier.unix_nanoseconds)
    }

    fn wall_clock(&self) -> WallClock {
        // A time beyond jiff's range is moved into it by whole cycles, which changes only the year.
        let cycles = self.unix_nanoseconds / CYCLE_NANOSECONDS;
        let excess_cycles = cycles - cycles.clamp(-CYCLES_IN_RANGE, CYCLES_IN_RANGE);
        let nanoseconds_in_range = self.unix_nanoseconds - excess_cycles * CYCLE_NANOSECONDS;
        let instant = Timestamp::from_nanosecond(nanoseconds_in_range).unwrap_or_default();

        let (zone_name, offset_seconds) = match &self.zone {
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
        WallClock {
            year: i64::from(civil.year()) + CYCLE_YEARS * excess_cycles as i64,
            civil,
            offset_seconds,
            zone_name,
        }
    }

    /// Returns the date and time of day in the time's zone. Its year may be wrong by whole cycles.
    fn civil(&self) -> DateTime {
        self.wall_clock().civil
    }

    /// Implements `Time.AddDate`, which keeps the time of day.
    fn add_date(&self, years: i64, months: i64, days: i64) -> Result<Self> {
        let clock = self.wall_clock();
        let date = shift_date(&clock, years, months, days)
            .ok_or_else(|| Error::new("the date is past the year 9999"))?;
        let civil = date.to_datetime(clock.civil.time());
        Ok(Self::from_civil(civil, self.zone.clone()))
    }

    /// Returns the nanoseconds since the last multiple of `unit`, counted from the zero time. It
    /// gives 0 for a unit that is not positive.
    fn remainder(&self, unit: Duration) -> i64 {
        let since_zero_time = self.unix_nanoseconds - ZERO_TIME_UNIX_NANOSECONDS;
        since_zero_time.rem_euclid(unit.0.max(1).into()) as i64
    }

    /// Rounds down to a multiple of `unit`.
    fn truncate(&self, unit: Duration) -> Self {
        self.add(Duration(-self.remainder(unit)))
    }

    /// Rounds to the nearest multiple of `unit`, and a half upwards.
    fn round(&self, unit: Duration) -> Self {
        let since_previous = self.remainder(unit);
        let until_next = unit.0 - since_previous;
        if since_previous > 0 && until_next <= since_previous {
            self.add(Duration(until_next))
        } else {
            self.truncate(unit)
        }
    }
}

/// Adds to a date as Go does: a day that the new month lacks runs on into the next month. It gives
/// `None` if the result is beyond jiff's range.
fn shift_date(clock: &WallClock, years: i64, months: i64, days: i64) -> Option<Date> {
    let months_since_year_zero = clock
        .year
        .checked_add(years)?
        .checked_mul(12)?
        .checked_add(months)?
        .checked_add(i64::from(clock.civil.month()) - 1)?;
    let year = months_since_year_zero.div_euclid(12).try_into().ok()?;
    let month = months_since_year_zero.rem_euclid(12) as i8 + 1;
    let first_of_month = Date::new(year, month, 1).ok()?;

    let days_after_first = days.checked_add(i64::from(clock.civil.day()) - 1)?;
    let span = jiff::Span::new().try_days(days_after_first).ok()?;
    first_of_month.checked_add(span).ok()
}

impl Object for Time {
    fn type_name(&self) -> &'static str {
        <&Self>::PARAM.type_name()
    }

    fn methods(&self) -> &'static [Function] {
        METHODS
    }

    fn string_method(&self) -> Option<Text> {
        Some(self.format(STRING_LAYOUT).into())
    }

    fn marshal_json(&self) -> Option<Value> {
        Some(self.to_rfc3339().into())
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

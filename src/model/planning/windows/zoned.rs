//! Lets croner search over jiff's times. Its own adapter is for a later jiff than kube's.

use std::cmp::Ordering;

use croner::{CivilDate, CivilTime};
use croner::{CivilDateTime, CronDateTime, CronError, Resolution, Weekday};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset};
use jiff::{SignedDuration, Zoned};

#[derive(Clone)]
pub struct ZonedTime(pub Zoned);

impl ZonedTime {
    /// Returns the moment in this zone at which a clock with `offset` shows `wall_time`.
    fn at(&self, wall_time: DateTime, offset: Offset) -> Result<Self, CronError> {
        let instant = offset
            .to_timestamp(wall_time)
            .map_err(|_| CronError::InvalidTime)?;
        Ok(Self(instant.to_zoned(self.0.time_zone().clone())))
    }
}

impl CronDateTime for ZonedTime {
    fn to_civil(&self) -> CivilDateTime {
        let time = &self.0;
        let [month, day, hour, minute, second] = [
            time.month(),
            time.day(),
            time.hour(),
            time.minute(),
            time.second(),
        ]
        .map(|part| u32::from(part.unsigned_abs()));
        CivilDateTime::new(
            CivilDate::from_parts_unchecked(time.year().into(), month, day),
            CivilTime::from_parts_unchecked(hour, minute, second),
        )
    }

    fn civil_weekday(&self) -> Weekday {
        let days = self.0.weekday().to_sunday_zero_offset();
        Weekday::from_days_from_sunday(days.unsigned_abs().into())
    }

    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        // croner stays within the years 1 to 5000, and the other parts are below 60.
        let year = civil.year() as i16;
        let [month, day, hour, minute, second] = [
            civil.month(),
            civil.day(),
            civil.hour(),
            civil.minute(),
            civil.second(),
        ]
        .map(|part| part as i8);
        let wall_time = DateTime::new(year, month, day, hour, minute, second, 0)
            .map_err(|_| CronError::InvalidDate)?;

        let candidates = self.0.time_zone().to_ambiguous_timestamp(wall_time);
        Ok(match candidates.offset() {
            AmbiguousOffset::Gap { .. } => Resolution::Gap,
            AmbiguousOffset::Unambiguous { offset } => {
                Resolution::Single(self.at(wall_time, offset)?)
            }
            AmbiguousOffset::Fold { before, after } => {
                Resolution::Ambiguous(self.at(wall_time, before)?, self.at(wall_time, after)?)
            }
        })
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        let later = self.0.checked_add(SignedDuration::from_secs(seconds));
        later.ok().map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

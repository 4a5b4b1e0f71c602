//! Says when one window is open.
//!
//! A window opens by the wall clock of its zone, and its duration is elapsed time. If the clocks
//! skip its hour, it opens when they have been put forward. If they repeat it, it opens once.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::civil::{Date, DateTime};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use super::zoned::ZonedTime;
use super::{AssignedWindow, WindowTimes};
use crate::Invalid;
use crate::text::one_line;

/// How much of a faulty text a message quotes.
const MAX_QUOTED_BYTES: usize = 100;

/// A window whose texts have been parsed.
pub struct Calendar<'a> {
    pub(super) window: &'a AssignedWindow,
    zone: TimeZone,
    openings: Openings,
}

enum Openings {
    Recurring {
        schedule: Box<Cron>,
        duration: SignedDuration,
    },
    Once {
        start: Timestamp,
        end: Timestamp,
    },
}

/// Looks a zone up in the database that is built into the binary, so that every site and the hub
/// agree, whatever files their hosts have.
pub fn find_time_zone(name: &str) -> Result<TimeZone, Invalid> {
    let zone = TimeZoneDatabase::bundled().get(name).ok();
    zone.filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let name = one_line(name, MAX_QUOTED_BYTES);
        Invalid(format!(
            "{name:?} is not a time zone such as Europe/Berlin or UTC"
        ))
    })
}

/// Parses a cron expression of five fields, and refuses one that names no time.
pub fn parse_schedule(text: &str) -> Result<Cron, Invalid> {
    let quoted = one_line(text, MAX_QUOTED_BYTES);
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let schedule = parser.parse(text).map_err(|error| {
        let cause = one_line(&error.to_string(), MAX_QUOTED_BYTES);
        Invalid(format!(
            "{quoted:?} is not a cron schedule of five fields, such as \"0 2 * * *\": {cause}"
        ))
    })?;
    let start = ZonedTime(Timestamp::UNIX_EPOCH.to_zoned(TimeZone::UTC));
    match schedule.find_next_occurrence(&start, true) {
        Ok(_) => Ok(schedule),
        Err(_) => Err(Invalid(format!(
            "{quoted:?} never opens, since no year has such a day"
        ))),
    }
}

/// Returns the first and the last moment that `text` can mean in `zone`. For a date those are its
/// midnights, and for a time they are the same.
pub fn parse_date_or_time(text: &str, zone: &TimeZone) -> Result<[Timestamp; 2], Invalid> {
    if let Ok(instant) = text.parse() {
        return Ok([instant; 2]);
    }
    let in_zone = |time: DateTime| zone.to_timestamp(time);
    let bounds = if text.contains(['T', 't', ' ']) {
        text.parse().and_then(in_zone).map(|instant| [instant; 2])
    } else {
        text.parse()
            .and_then(|day: Date| Ok([in_zone(day.into())?, in_zone(day.tomorrow()?.into())?]))
    };
    bounds.map_err(|_| {
        let text = one_line(text, MAX_QUOTED_BYTES);
        Invalid(format!(
            "{text:?} is not a date such as 2027-12-20, or a time such as 2027-12-20T18:00"
        ))
    })
}

impl<'a> Calendar<'a> {
    pub fn of(window: &'a AssignedWindow) -> Result<Self, Invalid> {
        let zone = find_time_zone(&window.time_zone)?;
        let openings = match &window.times {
            WindowTimes::Recurring { schedule, seconds } => Openings::Recurring {
                schedule: Box::new(parse_schedule(schedule)?),
                duration: SignedDuration::from_secs(i64::try_from(*seconds).unwrap_or(i64::MAX)),
            },
            WindowTimes::Once { from, to } => {
                let [start, _] = parse_date_or_time(from, &zone)?;
                let [_, end] = parse_date_or_time(to, &zone)?;
                Openings::Once { start, end }
            }
        };
        Ok(Self {
            window,
            zone,
            openings,
        })
    }

    /// Whether the window is closed at `now`, in Unix seconds, and will never open again.
    pub fn is_over(&self, now: i64) -> bool {
        matches!(self.openings, Openings::Once { end, .. } if end.as_second() <= now)
    }

    /// Says whether the window is open at `now`, in Unix seconds, and when that next changes.
    pub fn describe_state(&self, now: i64) -> String {
        let now = Timestamp::from_second(now).unwrap_or_default();
        match (self.open_until(now), self.next_opening(now)) {
            (Some(end), _) => format!("open until {}", self.describe(end)),
            (None, Some(start)) => format!("opens at {}", self.describe(start)),
            (None, None) => "ended".to_owned(),
        }
    }

    /// Returns when the opening that covers `time` ends, or `None` if the window is closed then.
    pub(super) fn open_until(&self, time: Timestamp) -> Option<Timestamp> {
        let end = match &self.openings {
            Openings::Recurring { schedule, duration } => {
                let start = schedule.find_previous_occurrence(&self.zoned(time), true);
                start.ok()?.0.timestamp().saturating_add(*duration).ok()?
            }
            Openings::Once { start, .. } if time < *start => return None,
            Openings::Once { end, .. } => *end,
        };
        (time < end).then_some(end)
    }

    /// Returns the first opening after `time`.
    pub(super) fn next_opening(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.openings {
            Openings::Recurring { schedule, .. } => {
                let start = schedule.find_next_occurrence(&self.zoned(time), false);
                Some(start.ok()?.0.timestamp())
            }
            Openings::Once { start, .. } => (time < *start).then_some(*start),
        }
    }

    /// Writes `time` by the wall clock of the window's zone, with that zone's offset and name.
    pub(super) fn describe(&self, time: Timestamp) -> String {
        let local = self.zoned(time).0;
        let text = local.strftime("%Y-%m-%dT%H:%M:%S%:z");
        format!("{text} ({})", self.window.time_zone)
    }

    fn zoned(&self, time: Timestamp) -> ZonedTime {
        ZonedTime(time.to_zoned(self.zone.clone()))
    }
}

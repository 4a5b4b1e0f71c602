//! Tables for when a change may go ahead. All times are in UTC.

use super::ChangeKind::{FirstInstall, UpgradeOrRemoval};
use super::*;

const HOUR: u64 = 3_600;

fn recurring(schedule: &str, seconds: u64, zone: &str) -> AssignedWindow {
    AssignedWindow {
        name: "night".to_owned(),
        is_freeze: false,
        times: WindowTimes::Recurring {
            schedule: schedule.to_owned(),
            seconds,
        },
        time_zone: zone.to_owned(),
        profiles: None,
    }
}

fn freeze(from: &str, to: &str, zone: &str) -> AssignedWindow {
    AssignedWindow {
        name: "holiday".to_owned(),
        is_freeze: true,
        times: WindowTimes::Once {
            from: from.to_owned(),
            to: to.to_owned(),
        },
        ..recurring("", 0, zone)
    }
}

fn seconds(time: &str) -> i64 {
    let time: Timestamp = format!("{time}Z").parse().unwrap();
    time.as_second()
}

/// Returns `open`, `never`, or the time at which a change may go ahead.
fn outlook(windows: &[&AssignedWindow], now: &str) -> String {
    let Some(wait) = wait_among(windows, seconds(now)) else {
        return "open".to_owned();
    };
    match wait.window.opens {
        Some(time) => Timestamp::from_second(time).unwrap().to_string()[..16].to_owned(),
        None => "never".to_owned(),
    }
}

#[test]
fn a_window_is_open_from_its_start_until_just_before_its_end() {
    let window = recurring("0 2 * * *", 3 * HOUR, "Asia/Kolkata");
    for (now, expected) in [
        ("2027-01-04T20:29:59", "2027-01-04T20:30"),
        ("2027-01-04T20:30:00", "open"),
        ("2027-01-04T23:29:59", "open"),
        ("2027-01-04T23:30:00", "2027-01-05T20:30"),
    ] {
        assert_eq!(outlook(&[&window], now), expected, "{now}");
    }
}

/// Berlin's clocks skip 02:00 to 03:00 on 28 March 2027, and repeat that hour on 31 October. Both
/// changes are at 01:00 UTC.
#[test]
fn a_window_opens_once_on_each_night_on_which_the_clocks_change() {
    for (schedule, now, expected) in [
        ("30 2 * * *", "2027-03-26T12:00", "2027-03-27T01:30"),
        ("30 2 * * *", "2027-03-27T12:00", "2027-03-28T01:00"),
        ("30 2 * * *", "2027-03-28T01:00", "open"),
        ("30 2 * * *", "2027-03-28T01:59", "open"),
        ("30 2 * * *", "2027-03-28T02:00", "2027-03-29T00:30"),
        ("30 2 * * *", "2027-10-30T12:00", "2027-10-31T00:30"),
        ("30 2 * * *", "2027-10-31T01:15", "open"),
        ("30 2 * * *", "2027-10-31T01:30", "2027-11-01T01:30"),
        ("30 2 * * *", "2027-10-31T02:15", "2027-11-01T01:30"),
        ("0 2,14 * * *", "2027-03-28T00:00", "2027-03-28T01:00"),
        ("0 * * * *", "2027-10-31T01:30", "open"),
    ] {
        let window = recurring(schedule, HOUR, "Europe/Berlin");
        assert_eq!(outlook(&[&window], now), expected, "{schedule} at {now}");
    }
}

/// The search backwards, for the opening that covers a time, must find what the search forwards has
/// announced.
#[test]
fn a_window_is_open_at_every_time_that_it_announces() {
    let zones = [
        "Europe/Berlin",
        "America/Santiago",
        "America/Nuuk",
        "Australia/Lord_Howe",
    ];
    for zone in zones {
        for schedule in ["0 0 * * *", "15 2 * * SUN", "30 23 * * *", "*/30 2 * * *"] {
            let window = recurring(schedule, 60, zone);
            let calendar = Calendar::of(&window).unwrap();
            let mut time = Timestamp::from_second(seconds("2027-01-01T00:00")).unwrap();
            while time.as_second() < seconds("2028-01-01T00:00") {
                time = calendar.next_opening(time).unwrap();
                let end = calendar.open_until(time).map(|end| end.as_second());
                let expected = time.as_second() + 60;
                assert_eq!(end, Some(expected), "{schedule} in {zone} at {time}");
            }
        }
    }
}

#[test]
fn a_freeze_wins_and_covers_its_last_day() {
    let night = recurring("0 2 * * *", 3 * HOUR, "America/New_York");
    let holiday = freeze("2027-12-18", "2027-12-26", "America/New_York");
    let until_three = freeze("2027-12-18", "2027-12-19T03:00", "America/New_York");
    for (windows, now, expected) in [
        (vec![&holiday], "2027-12-18T04:59", "open"),
        (vec![&holiday], "2027-12-18T05:00", "2027-12-27T05:00"),
        (
            vec![&night, &holiday],
            "2027-12-17T12:00",
            "2027-12-27T07:00",
        ),
        (
            vec![&night, &holiday],
            "2027-12-20T08:00",
            "2027-12-27T07:00",
        ),
        (
            vec![&night, &until_three],
            "2027-12-19T07:00",
            "2027-12-19T08:00",
        ),
    ] {
        assert_eq!(outlook(&windows, now), expected, "{now}");
    }
}

#[test]
fn the_soonest_of_several_windows_counts_and_an_unreadable_one_is_closed() {
    let sundays = recurring("0 0 * * 0", HOUR, "UTC");
    let tuesdays = recurring("0 0 * * 2", HOUR, "UTC");
    let unreadable = recurring("* * * * *", HOUR, "Mars/Olympus");
    let always_frozen = AssignedWindow {
        is_freeze: true,
        ..recurring("* * * * *", HOUR, "UTC")
    };
    let monday = "2027-01-04T12:00";
    assert_eq!(outlook(&[&sundays, &tuesdays], monday), "2027-01-05T00:00");
    assert_eq!(outlook(&[&unreadable], monday), "never");
    assert_eq!(outlook(&[&always_frozen], monday), "never");
    assert_eq!(outlook(&[], monday), "open");
}

#[test]
fn only_a_freeze_holds_back_a_first_install() {
    let profile: ProfileName = "web".parse().unwrap();
    let rules = WindowRules {
        windows: vec![
            freeze("2027-12-18", "2027-12-26", "UTC"),
            recurring("0 2 * * *", HOUR, "UTC"),
        ],
        ..WindowRules::default()
    };
    for (kind, now, expected) in [
        (FirstInstall, "2027-12-17T12:00", None),
        (UpgradeOrRemoval, "2027-12-17T12:00", Some("night")),
        (FirstInstall, "2027-12-18T12:00", Some("holiday")),
    ] {
        let wait = rules.wait(&profile, kind, seconds(now));
        let name = wait.map(|wait| wait.window.name);
        assert_eq!(name.as_deref(), expected, "{kind:?} at {now}");
    }
}

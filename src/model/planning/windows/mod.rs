//! The windows in an assignment, and the rule for when a change may go ahead.
//!
//! The agent enforces the rule. The hub uses it too, to choose which sites a rollout starts first,
//! and to hold changes back from an agent that is too old. `calendar` says when one window is open.

mod calendar;
mod zoned;

use std::collections::{BTreeMap, BTreeSet};

pub use calendar::{Calendar, find_time_zone, parse_date_or_time, parse_schedule};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Invalid, ProfileName, is_default};

/// How many openings and closings the search for the next allowed time looks at.
const MAX_SEARCH_STEPS: usize = 1_000;

/// All that decides when a cluster's releases may change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowRules {
    /// The windows for changes that select the cluster, in the order of their names. After them
    /// come those that have gone, but stay for a `stopped` profile.
    pub windows: Vec<AssignedWindow>,
    /// How often an operator has overridden the windows for each profile. See
    /// [`ChangeTiming::overrides`].
    #[serde(skip_serializing_if = "is_default")]
    pub overrides: BTreeMap<ProfileName, u32>,
    /// The profiles whose changes a pin, a pause or a failed rollout has stopped. What waited for a
    /// window at that time must not go ahead when the window opens.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped: BTreeSet<ProfileName>,
}

/// A Window as one cluster gets it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedWindow {
    pub name: String,
    /// Whether changes are forbidden while it is open, instead of allowed.
    pub is_freeze: bool,
    pub times: WindowTimes,
    /// The IANA name of the zone in which `times` are meant.
    pub time_zone: String,
    /// The profiles that it governs. `None` means all of them.
    pub profiles: Option<BTreeSet<ProfileName>>,
}

/// When a window is open, as its manifest says it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum WindowTimes {
    /// It opens by a cron expression, and closes when this much time has passed.
    Recurring {
        schedule: String,
        seconds: u64,
    },
    Once {
        from: String,
        to: String,
    },
}

sparse_struct! {
    /// What the windows need to know of the change that gave an entry its generation.
    pub struct ChangeTiming {
        /// The revision of the profile that the entry is from. It is 0 if no window governed it,
        /// unless it is a rollback.
        pub revision: u64,
        /// Whether that revision came back because a later one was undone or has failed.
        pub is_rollback: bool,
        /// The profile's count of overrides before this change. Once the count in
        /// [`WindowRules::overrides`] is higher, the change waits for no window.
        pub overrides: u32,
    }
}

/// What a change would do to a release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeKind {
    /// Nothing runs that it could disturb, so only a freeze holds it back.
    FirstInstall,
    UpgradeOrRemoval,
}

/// The window that a change waits for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwaitedWindow {
    pub name: String,
    /// When the change may go ahead, in Unix seconds. `None` if no such time is in sight.
    pub opens: Option<i64>,
}

/// Why a change may not go ahead yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WindowWait {
    pub window: AwaitedWindow,
    /// Says the same to an operator.
    pub message: String,
}

impl AssignedWindow {
    /// Whether the window is for this profile.
    pub fn governs(&self, profile: &ProfileName) -> bool {
        let profiles = self.profiles.as_ref();
        profiles.is_none_or(|profiles| profiles.contains(profile))
    }
}

impl WindowRules {
    /// Whether any window governs the profile.
    pub fn govern(&self, profile: &ProfileName) -> bool {
        self.windows.iter().any(|window| window.governs(profile))
    }

    /// Whether an operator has overridden the windows since the change was made.
    pub fn are_overridden(&self, profile: &ProfileName, timing: &ChangeTiming) -> bool {
        let count = self.overrides.get(profile);
        count.is_some_and(|count| *count > timing.overrides) && !self.stopped.contains(profile)
    }

    /// Returns why a change to the profile must wait at `now`, or `None` if it may go ahead.
    pub fn wait(&self, profile: &ProfileName, kind: ChangeKind, now: i64) -> Option<WindowWait> {
        let mut windows: Vec<_> = self.windows.iter().collect();
        windows.retain(|window| {
            window.governs(profile) && (window.is_freeze || kind == ChangeKind::UpgradeOrRemoval)
        });
        if self.stopped.contains(profile) {
            let name = &windows.first()?.name;
            let message = format!(
                "this change waited for the window {name}, and a pin, a pause or a failed rollout \
                 has stopped it since"
            );
            return Some(endless_wait(name, message));
        }
        wait_among(&windows, now)
    }
}

/// Returns why a change must wait at `now` under all of `windows`, or `None` if it need not.
pub fn wait_among(windows: &[&AssignedWindow], now: i64) -> Option<WindowWait> {
    let mut calendars = Vec::new();
    for window in windows {
        match Calendar::of(window) {
            Ok(calendar) => calendars.push(calendar),
            // A later hub may know a zone that this version does not.
            Err(Invalid(cause)) => {
                let name = &window.name;
                let message =
                    format!("the window {name} cannot be read: {cause}; upgrade the agent");
                return Some(endless_wait(name, message));
            }
        }
    }

    let now = Timestamp::from_second(now).unwrap_or_default();
    let (obstacle, _) = first_obstacle(&calendars, now)?;
    let opens = next_allowed_time(&calendars, now);
    let name = &obstacle.window.name;
    let subject = if obstacle.window.is_freeze {
        format!("the window {name} denies changes now")
    } else if obstacle.is_over(now.as_second()) {
        format!("the window {name} has ended, and blocks changes until it is deleted")
    } else {
        format!("waiting for the window {name}")
    };
    let outlook = match opens {
        Some(time) => format!("the site opens for changes at {}", obstacle.describe(time)),
        None => "no time at which the site opens for changes is in sight".to_owned(),
    };
    Some(WindowWait {
        window: AwaitedWindow {
            name: name.clone(),
            opens: opens.map(|time| time.as_second()),
        },
        message: format!("{subject}; {outlook}"),
    })
}

fn endless_wait(name: &str, message: String) -> WindowWait {
    let window = AwaitedWindow {
        name: name.to_owned(),
        opens: None,
    };
    WindowWait { window, message }
}

/// Returns the window that forbids a change at `time`, and the first time at which it may no longer
/// do so. That is `None` if it always will.
fn first_obstacle<'c, 'w>(
    calendars: &'c [Calendar<'w>],
    time: Timestamp,
) -> Option<(&'c Calendar<'w>, Option<Timestamp>)> {
    let (freezes, allowing): (Vec<_>, Vec<_>) = calendars
        .iter()
        .partition(|calendar| calendar.window.is_freeze);
    for freeze in freezes {
        if let Some(end) = freeze.open_until(time) {
            return Some((freeze, Some(end)));
        }
    }
    if allowing.iter().any(|one| one.open_until(time).is_some()) {
        return None;
    }
    let openings = allowing
        .into_iter()
        .map(|one| (one, one.next_opening(time)));
    openings.min_by_key(|(_, opening)| opening.unwrap_or(Timestamp::MAX))
}

fn next_allowed_time(calendars: &[Calendar], mut time: Timestamp) -> Option<Timestamp> {
    for _ in 0..MAX_SEARCH_STEPS {
        match first_obstacle(calendars, time) {
            Some((_, next_chance)) => time = next_chance?,
            None => return Some(time),
        }
    }
    None
}

#[cfg(test)]
mod tests;

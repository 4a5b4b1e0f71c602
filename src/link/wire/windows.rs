//! Converts the windows of an assignment, and the window that a status waits for.

use std::collections::BTreeSet;

use towline_model::text::one_line;
use towline_model::{
    AssignedWindow, AwaitedWindow, ChangeTiming, Invalid, ProfileName, WindowRules, WindowTimes,
};

use super::convert::copy_fields;
use super::v1;

/// Kubernetes' limit on the name of an object.
const MAX_NAME_BYTES: usize = 253;

copy_fields!(
    ChangeTiming,
    v1::ChangeTiming,
    [revision, is_rollback, overrides]
);

impl From<&WindowRules> for v1::WindowRules {
    fn from(rules: &WindowRules) -> Self {
        let overrides = rules.overrides.iter();
        Self {
            windows: rules.windows.iter().map(encode_window).collect(),
            overrides: overrides
                .map(|(profile, count)| (profile.to_string(), *count))
                .collect(),
            stopped: rules.stopped.iter().map(ToString::to_string).collect(),
        }
    }
}

impl TryFrom<v1::WindowRules> for WindowRules {
    type Error = Invalid;

    fn try_from(message: v1::WindowRules) -> Result<Self, Invalid> {
        let mut rules = Self {
            stopped: decode_profiles(message.stopped)?,
            ..Self::default()
        };
        for window in message.windows {
            rules.windows.push(decode_window(window)?);
        }
        for (profile, count) in message.overrides {
            rules.overrides.insert(profile.try_into()?, count);
        }
        Ok(rules)
    }
}

fn encode_window(window: &AssignedWindow) -> v1::Window {
    let profiles = window.profiles.iter().flatten();
    let timeless = v1::Window {
        name: window.name.clone(),
        freeze: window.is_freeze,
        time_zone: window.time_zone.clone(),
        profiles: profiles.map(ToString::to_string).collect(),
        ..v1::Window::default()
    };
    match window.times.clone() {
        WindowTimes::Recurring { schedule, seconds } => v1::Window {
            schedule,
            seconds,
            ..timeless
        },
        WindowTimes::Once { from, to } => v1::Window {
            from,
            to,
            ..timeless
        },
    }
}

fn decode_window(window: v1::Window) -> Result<AssignedWindow, Invalid> {
    let times = if window.schedule.is_empty() {
        WindowTimes::Once {
            from: window.from,
            to: window.to,
        }
    } else {
        WindowTimes::Recurring {
            schedule: window.schedule,
            seconds: window.seconds,
        }
    };
    let profiles = decode_profiles(window.profiles)?;
    Ok(AssignedWindow {
        name: window.name,
        is_freeze: window.freeze,
        times,
        time_zone: window.time_zone,
        profiles: (!profiles.is_empty()).then_some(profiles),
    })
}

fn decode_profiles(names: Vec<String>) -> Result<BTreeSet<ProfileName>, Invalid> {
    names.into_iter().map(ProfileName::try_from).collect()
}

impl From<&AwaitedWindow> for v1::AwaitedWindow {
    fn from(window: &AwaitedWindow) -> Self {
        Self {
            name: window.name.clone(),
            opens: window.opens.unwrap_or(0),
        }
    }
}

impl From<&v1::AwaitedWindow> for AwaitedWindow {
    fn from(window: &v1::AwaitedWindow) -> Self {
        Self {
            name: one_line(&window.name, MAX_NAME_BYTES),
            opens: (window.opens != 0).then_some(window.opens),
        }
    }
}

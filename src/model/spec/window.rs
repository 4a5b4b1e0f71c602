//! The Window manifest, which says at what times a site may change.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::parse_duration;
use crate::{AssignedWindow, LabelSelector, Labels, RuleName, WindowTimes};

/// The most Windows that a hub stores.
pub const MAX_WINDOWS: usize = 1_000;

/// A Window manifest. What an agent gets of it is an [`AssignedWindow`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub name: RuleName,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub spec: WindowSpec,
}

sparse_struct! {
    /// A Window's `spec`. It has either `schedule` and `duration`, or `from` and `to`.
    pub struct WindowSpec {
        /// An empty selector selects every cluster.
        pub cluster_selector: LabelSelector,
        /// An empty selector selects every profile.
        pub profile_selector: LabelSelector,
        /// When the window opens, as a cron expression of five fields.
        pub schedule: String,
        /// How long it stays open each time, as a Go duration.
        pub duration: String,
        /// The date or time at which the window opens.
        pub from: String,
        /// The last date on which it is open, or the time at which it closes.
        pub to: String,
        /// The zone for the clusters that name none. If it is empty too, the zone is UTC.
        pub time_zone: String,
        pub action: WindowAction,
        #[serde(rename = "for")]
        pub subject: WindowSubject,
    }
}

/// What a window means while it is open.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WindowAction {
    /// Changes happen only while this window, or another that allows them, is open.
    #[default]
    Allow,
    /// No change happens, whatever other windows allow.
    Deny,
}

/// What a window governs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WindowSubject {
    /// Upgrades and removals.
    #[default]
    Changes,
    /// The transfer of images.
    Downloads,
}

impl WindowSpec {
    /// Returns the times at which the window is open, in no particular zone.
    pub fn times(&self) -> WindowTimes {
        if self.schedule.is_empty() {
            return WindowTimes::Once {
                from: self.from.clone(),
                to: self.to.clone(),
            };
        }
        WindowTimes::Recurring {
            schedule: self.schedule.clone(),
            seconds: parse_duration(&self.duration).unwrap_or_default().as_secs(),
        }
    }
}

impl Window {
    /// Returns the window as it holds for all profiles of a cluster. `cluster_zone` is empty if the
    /// cluster names none.
    pub fn in_zone(&self, cluster_zone: &str) -> AssignedWindow {
        let mut zones = [cluster_zone, &self.spec.time_zone].into_iter();
        AssignedWindow {
            name: self.name.to_string(),
            is_freeze: self.spec.action == WindowAction::Deny,
            times: self.spec.times(),
            time_zone: zones.find(|zone| !zone.is_empty()).unwrap_or("UTC").into(),
            profiles: None,
        }
    }
}

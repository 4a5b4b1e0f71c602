//! A Rollout: how the changes to a profile spread.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text::one_line;
use super::{Invalid, Labels, ProfileName, RuleName, Selector};

/// A number of clusters, or a percentage of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "Value")]
pub enum Share {
    Count(u32),
    Percent(u32),
}

impl Share {
    /// As a batch size: rounded up, and `None` for no limit.
    pub fn limit(self, total: usize) -> Option<usize> {
        match self {
            Self::Count(0) | Self::Percent(0) => None,
            Self::Count(count) => Some(count as usize),
            Self::Percent(percent) => Some((total * percent as usize).div_ceil(100)),
        }
    }

    /// As a budget: rounded down.
    pub fn allowance(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total * percent as usize / 100,
        }
    }
}

impl FromStr for Share {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let share = match text.strip_suffix('%') {
            Some(number) => number
                .parse()
                .ok()
                .filter(|percent| *percent <= 100)
                .map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        share.ok_or_else(|| {
            Invalid(format!(
                "{:?} is neither a whole number nor a percentage such as 10%",
                one_line(text, 40)
            ))
        })
    }
}

impl TryFrom<Value> for Share {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        value
            .as_str()
            .map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl From<Share> for Value {
    fn from(share: Share) -> Self {
        match share {
            Share::Count(count) => count.into(),
            Share::Percent(percent) => format!("{percent}%").into(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    pub name: RuleName,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub spec: RolloutSpec,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Pause,
    Rollback,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    #[default]
    Automatic,
    Manual,
}

sparse! {
    pub struct RolloutSpec {
        /// One of these two is set. An empty selector selects every profile.
        pub profile: Option<ProfileName>,
        pub profile_selector: Option<Selector>,
        pub stages: Vec<Stage>,
        pub max_failures: Option<Share>,
        pub on_failure: OnFailure,
    }
}

sparse! {
    pub struct Stage {
        pub name: String,
        /// An empty one selects every cluster that is left.
        pub cluster_selector: Selector,
        pub soak: Option<String>,
        pub timeout: Option<String>,
        pub max_update: Option<Share>,
        pub approval: Approval,
    }
}

//! A number of clusters or a percentage of them, as `maxUpdate` and `maxFailures` take.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Invalid;
use crate::text::one_line;

/// A part of a group of clusters. It serialises like Kubernetes' `IntOrString`, as `3` or `"10%"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "Value")]
pub enum CountOrPercent {
    /// This many clusters.
    Count(u32),
    /// This percentage of the clusters, from 0 to 100.
    Percent(u32),
}

impl CountOrPercent {
    /// Returns how many of `total` clusters may update at once. A percentage is rounded up, so that
    /// there is always progress. Zero means that there is no limit, and gives `None`.
    pub fn batch_size(self, total: usize) -> Option<usize> {
        match self {
            Self::Count(0) | Self::Percent(0) => None,
            Self::Count(count) => Some(count as usize),
            Self::Percent(percent) => Some((total * percent as usize).div_ceil(100)),
        }
    }

    /// Returns how many of `total` clusters may fail. A percentage is rounded down.
    pub fn failure_budget(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total * percent as usize / 100,
        }
    }
}

impl FromStr for CountOrPercent {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Ok(count) = text.parse() {
            return Ok(Self::Count(count));
        }
        if let Some(number) = text.strip_suffix('%')
            && let Ok(percent @ 0..=100) = number.parse()
        {
            return Ok(Self::Percent(percent));
        }
        Err(Invalid(format!(
            "{:?} is neither a whole number nor a percentage such as 10%",
            one_line(text, 40)
        )))
    }
}

impl TryFrom<Value> for CountOrPercent {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        match value {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }
}

impl From<CountOrPercent> for Value {
    fn from(share: CountOrPercent) -> Self {
        match share {
            CountOrPercent::Count(count) => count.into(),
            CountOrPercent::Percent(percent) => format!("{percent}%").into(),
        }
    }
}

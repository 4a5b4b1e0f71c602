//! The result of judging one object.

use serde::{Deserialize, Serialize};

use crate::Health;

/// The health of one object, and what explains it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthVerdict {
    pub health: Health,
    /// Explains the health to an operator. It may be empty.
    pub message: String,
    /// Kubernetes' one word for the failure, such as `ImagePullBackOff`, if it has given one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl HealthVerdict {
    /// The verdict for an object that needs no comment.
    pub const HEALTHY: Self = Self {
        health: Health::Healthy,
        message: String::new(),
        reason: None,
    };

    /// Makes a verdict with any health.
    pub fn new(health: Health, message: impl Into<String>) -> Self {
        Self {
            health,
            message: message.into(),
            reason: None,
        }
    }

    /// Returns the same verdict with this reason.
    pub fn with_reason(mut self, reason: Option<&str>) -> Self {
        self.reason = reason.map(str::to_owned);
        self
    }

    pub(super) fn progressing(message: impl Into<String>) -> Self {
        Self::new(Health::Progressing, message)
    }

    pub(super) fn degraded(message: impl Into<String>) -> Self {
        Self::new(Health::Degraded, message)
    }

    /// Returns the verdict for an object whose status describes an earlier spec than it has.
    pub(super) fn not_yet_observed() -> Self {
        Self::progressing("its controller has not seen the latest change yet")
    }
}

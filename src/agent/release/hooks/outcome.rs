//! Reads from a hook's Job or Pod how it ended.

use serde_json::Value;
use towline_model::health::Condition;

use crate::release::kubernetes::ObjectRef;

/// How a hook's Job or Pod ended.
pub enum HookOutcome {
    Succeeded,
    Failed {
        cause: String,
        /// Kubernetes' one word for it, such as `BackoffLimitExceeded`.
        reason: Option<String>,
    },
}

impl HookOutcome {
    pub fn failed(cause: &str) -> Self {
        Self::Failed {
            cause: cause.to_owned(),
            reason: None,
        }
    }

    /// Reads the status of a Job or a Pod. Returns `None` while it runs, and for any other kind.
    pub fn of(object: &ObjectRef, live: &Value) -> Option<Self> {
        if !runs_to_completion(object) {
            return None;
        }
        if object.is_job() {
            if let Some(condition) = Condition::find_true(live, "Failed") {
                return Some(Self::Failed {
                    cause: condition.explanation(),
                    reason: condition.failure_reason().map(str::to_owned),
                });
            }
            return Condition::find_true(live, "Complete").map(|_| Self::Succeeded);
        }
        match live["status"]["phase"].as_str() {
            Some("Succeeded") => Some(Self::Succeeded),
            Some("Failed") => Some(Self::failed("its phase is Failed")),
            _ => None,
        }
    }
}

/// Whether a hook has to wait for this object to end. Any other kind is done once it exists.
pub fn runs_to_completion(object: &ObjectRef) -> bool {
    object.is_job() || object.is_pod()
}

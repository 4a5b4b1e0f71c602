//! What the child process is asked to run, and how a script's result becomes a verdict.

use serde::{Deserialize, Serialize};

use super::error::ScriptError;
use crate::health::reason::failure_reason_in;
use crate::health::verdict::HealthVerdict;
use crate::text::one_line;
use crate::{Health, HealthScript};

/// A script, and the convention by which it is called.
#[derive(Serialize, Deserialize)]
pub enum ScriptProgram {
    /// The script of a HealthRule, which may give any health.
    Rule(HealthScript),
    /// A Lua script in Sveltos's style, which answers yes or no. Yes is reported as `Healthy`, and
    /// no as `Progressing`.
    Evaluate {
        /// The source, which must define a function `evaluate` that returns a table.
        lua: String,
        /// The key of the boolean in that table that decides, such as `healthy`.
        answer: String,
    },
    /// CEL expressions. The verdict is `Healthy` if one of them is true, and `Progressing` if not.
    AnyOf(Vec<String>),
}

/// Makes a verdict of the status, such as `Degraded`, and the message that a script returned.
pub fn verdict_from_status(status: &str, message: String) -> Result<HealthVerdict, ScriptError> {
    let health: Health = serde_json::from_value(status.into())
        .map_err(|_| ScriptError::UnknownStatus(one_line(status, 40)))?;
    Ok(HealthVerdict::new(health, &message).with_reason(failure_reason_in(&message)))
}

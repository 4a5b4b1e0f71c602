//! Reads the entries of an object's `status.conditions`.

use serde_json::Value;

use super::reason::failure_reason_in;
use super::verdict::HealthVerdict;
use crate::Health;

/// One entry of `status.conditions`.
#[derive(Clone, Copy)]
pub struct Condition<'a>(&'a Value);

impl<'a> Condition<'a> {
    /// Finds the object's condition of this type, whatever its status.
    pub fn find(object: &'a Value, type_: &str) -> Option<Self> {
        let conditions = object["status"]["conditions"].as_array()?;
        conditions
            .iter()
            .find(|condition| condition["type"] == type_)
            .map(Self)
    }

    /// Finds the object's condition of this type, but only if its status is `True`.
    pub fn find_true(object: &'a Value, type_: &str) -> Option<Self> {
        Self::find(object, type_).filter(Self::is_true)
    }

    /// Returns one of the condition's fields, or an empty string if it is absent.
    fn field(&self, name: &str) -> &str {
        self.0[name].as_str().unwrap_or_default()
    }

    pub(super) fn is_true(&self) -> bool {
        self.field("status") == "True"
    }

    pub(super) fn reason(&self) -> &str {
        self.field("reason")
    }

    /// Returns whether the condition says that it is about an earlier generation of `object`.
    pub(super) fn is_stale(&self, object: &Value) -> bool {
        let observed = self.0["observedGeneration"].as_i64().unwrap_or(0);
        let current = object["metadata"]["generation"].as_i64().unwrap_or(0);
        observed > 0 && observed < current
    }

    /// Returns the reason and the message. If both are empty, it returns the type and the status.
    pub fn explanation(&self) -> String {
        match (self.reason(), self.field("message")) {
            ("", "") => format!("{} is {}", self.field("type"), self.field("status")),
            (text, "") | ("", text) => text.to_owned(),
            (reason, message) => format!("{reason}: {message}"),
        }
    }

    /// Makes a verdict that this condition explains.
    pub(super) fn verdict(&self, health: Health) -> HealthVerdict {
        HealthVerdict::new(health, self.explanation()).with_reason(self.failure_reason())
    }

    /// Returns the word by which the controller names a failure, if it uses one.
    pub fn failure_reason(&self) -> Option<&str> {
        failure_reason_in(self.reason()).or_else(|| failure_reason_in(self.field("message")))
    }

    /// Returns the type, the reason and the message, leaving out any that is empty.
    pub(super) fn explanation_with_type(&self) -> String {
        let mut parts = vec![self.field("type"), self.reason(), self.field("message")];
        parts.retain(|part| !part.is_empty());
        parts.join(": ")
    }
}

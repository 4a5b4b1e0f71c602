//! An entry of `status.conditions`.

use serde_json::Value;

pub struct Condition<'a>(&'a Value);

impl<'a> Condition<'a> {
    pub fn of(object: &'a Value, type_: &str) -> Option<Self> {
        object["status"]["conditions"]
            .as_array()?
            .iter()
            .find(|condition| condition["type"] == type_)
            .map(Self)
    }

    pub fn holding(object: &'a Value, type_: &str) -> Option<Self> {
        Self::of(object, type_).filter(Self::is_true)
    }

    fn text(&self, key: &str) -> &str {
        self.0[key].as_str().unwrap_or_default()
    }

    pub(super) fn is_true(&self) -> bool {
        self.text("status") == "True"
    }

    pub(super) fn reason(&self) -> &str {
        self.text("reason")
    }

    /// Whether it speaks of an earlier spec than the object has.
    pub(super) fn is_stale(&self, object: &Value) -> bool {
        let observed = self.0["observedGeneration"]
            .as_i64()
            .filter(|generation| *generation > 0);
        observed.is_some() && observed < object["metadata"]["generation"].as_i64()
    }

    pub fn explanation(&self) -> String {
        match (self.reason(), self.text("message")) {
            ("", "") => format!("{} is {}", self.text("type"), self.text("status")),
            (text, "") | ("", text) => text.to_owned(),
            (reason, message) => format!("{reason}: {message}"),
        }
    }

    pub(super) fn named_explanation(&self) -> String {
        let parts = [self.text("type"), self.reason(), self.text("message")];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(": ")
    }
}

//! Fills in variables as the kubelet or a shell would, so that `$(REGISTRY)/app:1` becomes a name.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::spelling::is_word;

/// Matches a reference to a variable.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let kubernetes = r"\((?<kubernetes>\w+)\)";
    let braced_with_optional_default = r"\{(?<braced>\w+)(?::?[-=](?<default>[^{}\n]*))?\}";
    let bare = r"(?<bare>\w+)";
    Regex::new(&format!(
        r"\$(?:{kubernetes}|{braced_with_optional_default}|{bare})"
    ))
    .unwrap()
});

/// Matches a line of a script that only sets a variable, such as `export TAG="1.2"`.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)^\s*(?:export\s+)?(?<name>\w+)=["']?(?<value>[^\s"']+)["']?;?\s*$"#).unwrap()
});

/// The variables whose values are known at some point in an object.
#[derive(Clone, Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Sets a variable, if its value could be part of an image's name. The value may refer to
    /// variables that were defined before.
    pub fn define(&mut self, name: &str, value: &str) {
        let value = self.substitute(value).into_owned();
        if is_word(&value) {
            self.0.insert(name.to_owned(), value);
        }
    }

    /// Fills in these variables, and also those that earlier lines of the text itself set.
    pub fn expand<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !text.contains('$') {
            return Cow::Borrowed(text);
        }
        if !ASSIGNMENT.is_match(text) {
            return self.substitute(text);
        }

        let mut variables = self.clone();
        let mut expanded = String::new();
        for line in text.split_inclusive('\n') {
            expanded.push_str(&variables.substitute(line));
            if let Some(assignment) = ASSIGNMENT.captures(line) {
                variables.define(&assignment["name"], &assignment["value"]);
            }
        }
        Cow::Owned(expanded)
    }

    /// Replaces each reference with its value, or else its default. One that has neither stays.
    fn substitute<'a>(&self, text: &'a str) -> Cow<'a, str> {
        REFERENCE.replace_all(text, |reference: &Captures| {
            let name = ["kubernetes", "braced", "bare"]
                .iter()
                .find_map(|group| reference.name(group));
            if let Some(value) = name.and_then(|name| self.0.get(name.as_str())) {
                value.clone()
            } else if let Some(default) = reference.name("default") {
                default.as_str().to_owned()
            } else {
                reference[0].to_owned()
            }
        })
    }
}

//! The lines of keys and values that are known not to have come from a Secret.

use std::collections::HashSet;

use serde_json::Value;
use towline_model::Release;

use crate::release::helm::ChartObject;
use crate::release::masking::{MASK, PublicWords, Redactor, for_each_word};

/// What a diff may show.
#[derive(Default)]
pub struct PublicLines {
    /// Each line is trimmed.
    lines: HashSet<String>,
    /// A line that has no other words than these is public too. They are for a chart that could not
    /// be rendered with decoys.
    pub words: PublicWords,
}

impl PublicLines {
    /// Adds the names of the release, its chart and its plain manifests, which the hub shows
    /// anyway.
    pub fn add_names(&mut self, release: &Release) {
        let key = release.key.to_string();
        self.words.add(&key);
        self.words.add_chart_name(release);
        for id in release.content.object_ids().chain([&key]) {
            self.lines.extend(id.split([' ', '/']).map(str::to_owned));
        }
    }

    /// Adds every key and value of `objects`, which were rendered with decoys that `redactor`
    /// knows.
    ///
    /// A line with a decoy is also added with a mask in its place. So a line that holds a secret as
    /// it was given can be shown around that mask.
    pub fn add_objects(&mut self, objects: &[ChartObject], mut redactor: Redactor) {
        let objects: Vec<_> = objects.iter().map(ChartObject::to_json).collect();
        for object in &objects {
            redactor.add_secret_object(object);
        }
        let mut pending: Vec<_> = objects.iter().collect();
        while let Some(value) = pending.pop() {
            match value {
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => {
                    for (key, field) in fields {
                        self.add_text(key, &redactor);
                        pending.push(field);
                    }
                }
                scalar => self.add_text(&unquoted(scalar), &redactor),
            }
        }
    }

    fn add_text(&mut self, text: &str, redactor: &Redactor) {
        for line in text.split('\n').map(str::trim) {
            let is_new = self.lines.insert(line.to_owned());
            if is_new {
                self.lines.insert(redactor.hide_secrets(line));
            }
        }
    }

    /// Whether exactly this line is known to be public.
    pub fn contains(&self, line: &str) -> bool {
        self.lines.contains(line)
    }

    /// Whether a line may be shown, in which the known secrets are masked already.
    pub fn allows_masked(&self, line: &str) -> bool {
        if line.is_empty() || self.contains(line) {
            return true;
        }
        // A line of nothing but punctuation could be a whole password.
        let mut has_words = false;
        for_each_word(line, |_| has_words = true);
        has_words && self.words.covers(&line.replace(MASK, " "))
    }
}

/// Returns a string as it is, and any other value as JSON.
pub fn unquoted(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

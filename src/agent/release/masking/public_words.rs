//! The words that are known not to have come from a Secret.

use std::collections::HashSet;

use towline_model::Release;
use towline_render::chart::Chart;

use super::matching::for_each_word;

/// A set of words that may be shown.
#[derive(Default)]
pub struct PublicWords(HashSet<String>);

impl PublicWords {
    /// Adds every word of `text`.
    pub fn add(&mut self, text: &str) {
        for_each_word(text, |word| {
            // Most words repeat, and this spares allocating them again.
            if !self.contains(word) {
                self.0.insert(word.to_owned());
            }
        });
    }

    /// Adds the name and version of the release's chart, which the hub shows anyway.
    pub fn add_chart_name(&mut self, release: &Release) {
        self.add(&release.content.encoded_chart().name);
        self.add(&release.content.encoded_chart().version);
    }

    /// Adds the names and contents of all files in a chart.
    pub fn add_chart_files(&mut self, chart: &Chart) {
        for (path, bytes) in chart.all_files() {
            self.add(path);
            self.add(&String::from_utf8_lossy(bytes));
        }
    }

    /// Whether this one word is public.
    pub fn contains(&self, word: &str) -> bool {
        self.0.contains(word)
    }

    /// Whether every word of `text` is public.
    pub fn covers(&self, text: &str) -> bool {
        let mut is_covered = true;
        for_each_word(text, |word| is_covered &= self.contains(word));
        is_covered
    }
}

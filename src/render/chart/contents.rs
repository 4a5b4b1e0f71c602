//! A chart that has been loaded into memory.

use super::files::{Files, find_file};
use super::metadata::ChartMetadata;
use crate::template::{Map, Text};

/// A chart with its subcharts. It shares its files and values with its templates through reference
/// counts, and so cannot leave the thread that loaded it.
pub struct Chart {
    /// The content of `Chart.yaml`.
    pub metadata: ChartMetadata,
    /// The content of `values.yaml`. A `Map` is shared and mutable, so copy it before a change.
    pub(super) defaults: Map,
    /// The chart's own files, without those of its subcharts.
    pub(super) files: Files,
    /// The charts in `charts/`, whether or not they are enabled.
    pub(super) subcharts: Vec<Chart>,
}

impl Chart {
    /// Returns the content of one of the chart's own files.
    pub fn file(&self, path: &str) -> Option<&[u8]> {
        find_file(&self.files, path)
    }

    /// Returns the path and content of each file in `templates/`.
    pub fn templates(&self) -> impl Iterator<Item = &(String, Text)> {
        self.files
            .iter()
            .filter(|(path, _)| path.starts_with("templates/"))
    }

    /// Returns the path and content of each file that templates can read through `.Files`.
    pub fn readable_files(&self) -> impl Iterator<Item = &(String, Text)> {
        self.files.iter().filter(|(path, _)| match path.as_str() {
            "Chart.yaml" | "Chart.lock" | "values.yaml" | "values.schema.json" => false,
            "requirements.yaml" | "requirements.lock" => self.metadata.api_version == "v1",
            _ => !path.starts_with("templates/"),
        })
    }

    /// Returns the path and content of the files of this chart, and of every chart within it. Each
    /// path is relative to the chart that the file belongs to.
    pub fn all_files(&self) -> Vec<(&str, &[u8])> {
        let own = self
            .files
            .iter()
            .map(|(path, content)| (path.as_str(), &**content));
        let nested = self.subcharts.iter().flat_map(Self::all_files);
        own.chain(nested).collect()
    }
}

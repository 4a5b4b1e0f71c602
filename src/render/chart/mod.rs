//! Loads a chart, renders it, and splits the result into objects. A chart is untrusted input.

mod archive;
mod directory;
mod load;
mod metadata;
mod order;
mod output;
mod render;
mod rendered;
pub mod values;

pub use directory::{pack, pack_files};
pub use load::{missing_dependencies, with_subcharts};
pub use metadata::{Dependency, Metadata};
pub use order::uninstall_rank;
pub use output::{Document, Hook, Output};
pub use render::{Cluster, Inputs, Query, RenderRequest, Renderer, render, serve_parent};
pub use rendered::{Rendered, each_object, objects_in};

use crate::template::{self, Map, Text};

/// The largest chart archive that towline accepts.
pub const MAX_CHART_BYTES: usize = 64 << 20;

/// Why a chart cannot be loaded or rendered. It may quote values, so redact it before showing it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl From<template::Error> for Error {
    fn from(error: template::Error) -> Self {
        Self(error.to_string())
    }
}

/// A path within a chart, and the content. Order counts, because CRDs are installed in it.
type Files = Vec<(String, Text)>;

/// It shares its files and values with its templates, and so stays on one thread.
pub struct Chart {
    pub metadata: Metadata,
    /// From `values.yaml`. Never changed.
    defaults: Map,
    /// Without the subcharts.
    files: Files,
    subcharts: Vec<Chart>,
}

impl Chart {
    pub fn file(&self, path: &str) -> Option<&[u8]> {
        file(&self.files, path)
    }

    pub fn templates(&self) -> impl Iterator<Item = &(String, Text)> {
        self.files
            .iter()
            .filter(|(path, _)| path.starts_with("templates/"))
    }

    /// What `.Files` holds.
    pub fn other_files(&self) -> impl Iterator<Item = &(String, Text)> {
        self.files.iter().filter(|(path, _)| match path.as_str() {
            "Chart.yaml" | "Chart.lock" | "values.yaml" | "values.schema.json" => false,
            "requirements.yaml" | "requirements.lock" => self.metadata.api_version == "v1",
            _ => !path.starts_with("templates/"),
        })
    }

    /// This chart's files, and those of every chart within it.
    pub fn all_files(&self) -> Vec<(&str, &[u8])> {
        let own = self
            .files
            .iter()
            .map(|(path, bytes)| (path.as_str(), &**bytes));
        own.chain(self.subcharts.iter().flat_map(Self::all_files))
            .collect()
    }
}

/// Of two with the same path, the last.
fn file<'a>(files: &'a Files, path: &str) -> Option<&'a [u8]> {
    files
        .iter()
        .rfind(|(name, _)| name == path)
        .map(|(_, bytes)| &**bytes)
}

#[cfg(test)]
mod tests;

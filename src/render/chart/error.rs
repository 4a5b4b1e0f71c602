//! The errors of loading and rendering a chart.
//!
//! Each step has an enum of its own. All of them turn into [`Error`] where they leave this module.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use super::files::{MAX_CHART_BYTES, MAX_EXPANDED_BYTES, MAX_FILE_BYTES};
use crate::text::one_line;
use crate::{template, yaml};

/// Why a chart cannot be loaded or rendered. It is only a message, because it often comes from a
/// child process or from Helm. It may quote values, so redact it before showing it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl From<template::Error> for Error {
    fn from(error: template::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        Self(error.to_string())
    }
}

impl From<RenderError> for Error {
    fn from(error: RenderError) -> Self {
        Self(error.to_string())
    }
}

/// Why an archive or a folder is not a chart that can be installed.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the archive is larger than the limit of {} MiB", MAX_CHART_BYTES >> 20)]
    ArchiveTooLarge,
    #[error("it is not a gzip archive")]
    NotGzip,
    #[error("the archive is damaged: {}", one_line(&.0.to_string(), 200))]
    DamagedArchive(io::Error),
    #[error("{} is not a plain file inside the chart's folder", one_line(.0, 200))]
    UnsafeArchiveEntry(String),
    #[error(
        "{} is larger than the limit of {} MiB for one file of a chart",
        one_line(.0, 200),
        MAX_FILE_BYTES >> 20
    )]
    FileTooLarge(String),
    #[error("it expands past the limit of {} MiB", MAX_EXPANDED_BYTES >> 20)]
    ExpandsTooLarge,
    #[error(transparent)]
    Pack(io::Error),

    #[error("it has no Chart.yaml")]
    FolderWithoutChartYaml,
    #[error("cannot read {}: {source}", .path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{folder} is deeper than the limit of {limit} folders")]
    FolderTooDeep { folder: String, limit: usize },
    #[error("{0} is not a plain file")]
    NotPlainFile(String),
    #[error(".helmignore: line {line} is not a pattern that Helm supports")]
    InvalidIgnorePattern { line: usize },

    #[error("Chart.yaml is missing or empty")]
    EmptyChartYaml,
    #[error("{file}: {source}")]
    Yaml {
        file: &'static str,
        source: yaml::Error,
    },
    #[error("Chart.yaml: {0}")]
    Metadata(#[from] MetadataError),
    #[error("it is a library chart, which cannot be installed")]
    LibraryChart,
    #[error(
        "its dependency {} is not in charts/; run `helm dependency build` first, or for a chart \
         in a repository set options.dependencyUpdate",
        one_line(.0, 80)
    )]
    MissingDependency(String),

    #[error("subcharts nest deeper than the limit of {limit} levels")]
    SubchartsTooDeep { limit: usize },
    #[error("it is neither a folder nor a .tgz archive")]
    NotSubchart,
    #[error("charts/{}: {source}", one_line(.name, 80))]
    InSubchart {
        name: String,
        source: Box<LoadError>,
    },
}

impl LoadError {
    /// Returns a function for `map_err` that says in which file a YAML error is.
    pub fn in_file(file: &'static str) -> impl Fn(yaml::Error) -> Self {
        move |source| Self::Yaml { file, source }
    }

    /// Says that this error is about the entry `name` of `charts/`.
    pub fn in_subchart(self, name: &str) -> Self {
        Self::InSubchart {
            name: name.to_owned(),
            source: Box::new(self),
        }
    }
}

/// Why Helm would refuse a `Chart.yaml` whose fields all have the right types.
#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error("`apiVersion` must be v1 or v2")]
    ApiVersion,
    #[error("`name` must be given, and hold no path")]
    Name,
    #[error("{:?} is not a version such as 1.2.3", one_line(.0, 80))]
    Version(String),
    #[error("`type` must be application or library")]
    Type,
    #[error("the alias {:?} may hold only letters, digits, _ and -", one_line(.0, 80))]
    Alias(String),
    #[error("more than one dependency has the name or alias {:?}", one_line(.0, 80))]
    RepeatedDependency(String),
}

/// Why a chart that has been loaded cannot be rendered, other than that a template fails.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error("the values: {0}")]
    InvalidValues(yaml::Error),
    #[error("{file}: {}", one_line(.problem, 400))]
    UnusableSchema { file: String, problem: String },
    /// It holds the lines of the report.
    #[error(
        "values don't meet the specifications of the schema(s) in the following chart(s):\n{}",
        .0.join("\n")
    )]
    SchemaViolations(Vec<String>),
    #[error("{0:?} is not a Kubernetes version such as 1.34.3")]
    InvalidKubeVersion(String),
    #[error("chart requires kubeVersion: {range} which is incompatible with Kubernetes {actual}")]
    IncompatibleKubeVersion { range: String, actual: String },
    #[error("parse error at {0}")]
    TemplateSyntax(template::Error),
    #[error("YAML parse error on {path}: it is not valid UTF-8")]
    OutputNotUtf8 { path: String },
    #[error("YAML parse error on {path}: {source}")]
    OutputNotYaml { path: String, source: yaml::Error },

    #[error("rendering took longer than the limit of {limit_seconds} s")]
    TimedOut { limit_seconds: u64 },
    #[error(
        "the renderer ended early, with {0}; if it was killed, the machine may be short of memory"
    )]
    ChildEnded(ExitStatus),
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
}

impl RenderError {
    /// Returns a function for `map_err` that says which `action`, such as "start the renderer", an
    /// I/O error prevented.
    pub fn cannot(action: &str) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io {
            action: action.to_owned(),
            source,
        }
    }
}

//! Builds a chart and its subcharts from files, with the checks that Helm makes before it renders.

use std::collections::BTreeMap;
use std::path::Path;

use super::archive::{self, ExpansionBudget};
use super::contents::Chart;
use super::error::{Error, LoadError};
use super::files::{Files, find_file};
use super::metadata::{ChartMetadata, Dependency};
use super::{directory, values};
use crate::yaml;

const MAX_SUBCHART_DEPTH: usize = 16;

/// The limits that a chart shares with all its subcharts.
#[derive(Default)]
struct LoadBudget {
    expansion: ExpansionBudget,
    yaml: yaml::Budget,
}

/// Returns the dependencies that the chart in `archive` declares, and that its `charts/` lacks.
pub fn missing_dependencies(archive: &[u8]) -> Result<Vec<Dependency>, Error> {
    let chart = Chart::from_archive(archive)?;
    Ok(chart.missing_dependencies().cloned().collect())
}

/// Returns a copy of `archive` with more archives in its `charts/`. The keys of `subcharts` are
/// their file names.
pub fn with_subcharts(
    archive: &[u8],
    subcharts: BTreeMap<String, Vec<u8>>,
) -> Result<Vec<u8>, Error> {
    let mut files = archive::unpack(archive, &mut ExpansionBudget::default())?;
    for (name, subchart) in subcharts {
        files.push((format!("charts/{name}"), subchart.into()));
    }
    Ok(archive::pack(&files).map_err(LoadError::Pack)?)
}

impl Chart {
    /// Loads a chart from a `.tgz` archive. It must be installable: it is no library chart, and all
    /// its dependencies are in `charts/`.
    pub fn load(archive: &[u8]) -> Result<Self, Error> {
        let chart = Self::from_archive(archive)?;
        chart.check_installable()?;
        Ok(chart)
    }

    /// Loads a chart from a folder, with the same checks as [`Chart::load`].
    pub fn load_folder(folder: &Path) -> Result<Self, Error> {
        let chart = Self::from_files(directory::read(folder)?, &mut LoadBudget::default(), 0)?;
        chart.check_installable()?;
        Ok(chart)
    }

    fn from_archive(archive: &[u8]) -> Result<Self, LoadError> {
        let mut budget = LoadBudget::default();
        let files = archive::unpack(archive, &mut budget.expansion)?;
        Self::from_files(files, &mut budget, 0)
    }

    /// `depth` is 0 for the top chart, 1 for its subcharts, and so on.
    fn from_files(
        all_files: Files,
        budget: &mut LoadBudget,
        depth: usize,
    ) -> Result<Self, LoadError> {
        if depth > MAX_SUBCHART_DEPTH {
            return Err(LoadError::SubchartsTooDeep {
                limit: MAX_SUBCHART_DEPTH,
            });
        }
        let grouped = GroupedFiles::new(all_files, &mut budget.expansion)?;

        let metadata = ChartMetadata::read(&grouped.own, &mut budget.yaml)?;
        let values_yaml = find_file(&grouped.own, "values.yaml").unwrap_or_default();
        let defaults = values::parse(values_yaml, &mut budget.yaml)
            .map_err(LoadError::in_file("values.yaml"))?;

        let mut subcharts = Vec::new();
        for (name, files) in grouped.by_subchart {
            let subchart = Self::from_files(files, budget, depth + 1)
                .map_err(|error| error.in_subchart(&name))?;
            subcharts.push(subchart);
        }
        Ok(Self {
            metadata,
            defaults,
            files: grouped.own,
            subcharts,
        })
    }

    fn check_installable(&self) -> Result<(), LoadError> {
        if self.metadata.is_library() {
            return Err(LoadError::LibraryChart);
        }
        match self.missing_dependencies().next() {
            Some(missing) => Err(LoadError::MissingDependency(missing.name.clone())),
            None => Ok(()),
        }
    }

    fn missing_dependencies(&self) -> impl Iterator<Item = &Dependency> {
        let declared = self.metadata.dependencies.iter().flatten();
        declared.filter(|dependency| !self.has_subchart(&dependency.name))
    }

    fn has_subchart(&self, name: &str) -> bool {
        self.subcharts
            .iter()
            .any(|subchart| subchart.metadata.name == name)
    }
}

/// A chart's files, sorted into its own and those of each subchart.
#[derive(Default)]
struct GroupedFiles {
    own: Files,
    /// The keys are the names of the folders and archives in `charts/`.
    by_subchart: BTreeMap<String, Files>,
}

impl GroupedFiles {
    /// Sorts the files, and unpacks the archives in `charts/`.
    fn new(all_files: Files, budget: &mut ExpansionBudget) -> Result<Self, LoadError> {
        let mut grouped = Self::default();
        for (path, content) in all_files {
            // Helm leaves a subchart's provenance file among the parent's own files.
            let entry = match path.strip_prefix("charts/") {
                Some(entry) if !entry.ends_with(".prov") => entry,
                _ => {
                    grouped.own.push((path, content));
                    continue;
                }
            };

            if entry.starts_with(['_', '.']) {
                continue;
            }
            if let Some((folder, inner_path)) = entry.split_once('/') {
                let files = grouped.by_subchart.entry(folder.to_owned()).or_default();
                files.push((inner_path.to_owned(), content));
            } else if entry.ends_with(".tgz") {
                let files =
                    archive::unpack(&content, budget).map_err(|error| error.in_subchart(entry))?;
                grouped.by_subchart.insert(entry.to_owned(), files);
            } else {
                return Err(LoadError::NotSubchart.in_subchart(entry));
            }
        }
        Ok(grouped)
    }
}

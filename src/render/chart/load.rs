//! Files to a chart and its subcharts, with the checks that Helm makes before it renders.

use std::collections::BTreeMap;
use std::path::Path;

use super::metadata::Dependency;
use super::{Chart, Error, Files, Metadata, archive, directory, file, values};
use crate::text::one_line;
use crate::yaml;

const MAX_SUBCHART_DEPTH: usize = 16;

/// A chart and all its subcharts share one.
#[derive(Default)]
struct Budget {
    archive: archive::Budget,
    yaml: yaml::Budget,
}

/// Those that its `charts/` lacks.
pub fn missing_dependencies(archive: &[u8]) -> Result<Vec<Dependency>, Error> {
    Ok(Chart::from_archive(archive)?.missing())
}

/// The same chart with these archives in its `charts/`, each under the name of its file.
pub fn with_subcharts(
    archive: &[u8],
    subcharts: BTreeMap<String, Vec<u8>>,
) -> Result<Vec<u8>, Error> {
    let mut files = archive::unpack(archive, &mut archive::Budget::default())?;
    files.extend(
        subcharts
            .into_iter()
            .map(|(name, bytes)| (format!("charts/{name}"), bytes.into())),
    );
    directory::archive(&files).map_err(|error| Error(error.to_string()))
}

impl Chart {
    pub fn load(archive: &[u8]) -> Result<Self, Error> {
        Self::from_archive(archive)?.installable()
    }

    fn from_archive(archive: &[u8]) -> Result<Self, Error> {
        let mut budget = Budget::default();
        Self::from_files(
            archive::unpack(archive, &mut budget.archive)?,
            &mut budget,
            0,
        )
    }

    fn missing(&self) -> Vec<Dependency> {
        let is_missing = |wanted: &&Dependency| {
            !self
                .subcharts
                .iter()
                .any(|subchart| subchart.metadata.name == wanted.name)
        };
        self.metadata
            .dependencies
            .iter()
            .flatten()
            .filter(is_missing)
            .cloned()
            .collect()
    }

    pub fn load_folder(folder: &Path) -> Result<Self, Error> {
        Self::from_files(directory::read(folder)?, &mut Budget::default(), 0)?.installable()
    }

    fn installable(self) -> Result<Self, Error> {
        if self.metadata.is_library() {
            return Err(Error(
                "it is a library chart, which cannot be installed".to_owned(),
            ));
        }
        match self.missing().first() {
            Some(missing) => Err(Error(format!(
                "its dependency {} is not in charts/; run `helm dependency build` first, or for a chart in a repository \
                 set options.dependencyUpdate",
                one_line(&missing.name, 80)
            ))),
            None => Ok(self),
        }
    }

    fn from_files(all: Files, budget: &mut Budget, depth: usize) -> Result<Self, Error> {
        if depth > MAX_SUBCHART_DEPTH {
            return Err(Error(format!(
                "subcharts nest deeper than the limit of {MAX_SUBCHART_DEPTH} levels"
            )));
        }
        let within = |name: &str| {
            let name = one_line(name, 80);
            move |error: Error| Error(format!("charts/{name}: {error}"))
        };
        let mut files = Files::new();
        let mut nested = BTreeMap::<String, Files>::new();
        for (path, bytes) in all {
            match path
                .strip_prefix("charts/")
                .filter(|inner| !inner.ends_with(".prov"))
                .map(|inner| (inner, inner.split_once('/')))
            {
                None => files.push((path, bytes)),
                Some((inner, _)) if inner.starts_with(['_', '.']) => {}
                Some((_, Some((folder, inner)))) => nested
                    .entry(folder.to_owned())
                    .or_default()
                    .push((inner.to_owned(), bytes)),
                Some((inner, None)) if inner.ends_with(".tgz") => {
                    nested.insert(
                        inner.to_owned(),
                        archive::unpack(&bytes, &mut budget.archive).map_err(within(inner))?,
                    );
                }
                Some((inner, None)) => {
                    return Err(within(inner)(Error(
                        "it is neither a folder nor a .tgz archive".to_owned(),
                    )));
                }
            }
        }
        let metadata = Metadata::read(&files, &mut budget.yaml)?;
        let defaults = values::parse(
            file(&files, "values.yaml").unwrap_or_default(),
            &mut budget.yaml,
        );
        let defaults = defaults.map_err(|error| Error(format!("values.yaml: {error}")))?;
        let load = |(name, files): (String, _)| {
            Self::from_files(files, budget, depth + 1).map_err(within(&name))
        };
        Ok(Self {
            metadata,
            defaults,
            files,
            subcharts: nested.into_iter().map(load).collect::<Result<_, _>>()?,
        })
    }
}

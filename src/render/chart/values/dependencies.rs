//! Which subcharts take part and under what names, and what they export to their parents.

use super::coalesce::{Nulls, coalesce, copy, fill, underlay};
use super::{leaf, table};
use crate::chart::metadata::Dependency;
use crate::chart::{Chart, Error};
use crate::template::{self, Map, Value, limits};
use crate::version::{self, Constraint};

/// One use of a chart. Through aliases there can be several.
#[derive(Clone)]
pub struct Instance<'a> {
    pub chart: &'a Chart,
    pub name: String,
    pub defaults: Map,
    /// Once resolved: the enabled ones, each named by its alias.
    pub dependencies: Option<Vec<Dependency>>,
    pub subcharts: Vec<Instance<'a>>,
}

impl<'a> Instance<'a> {
    pub fn resolve(chart: &'a Chart, given: &Map) -> Result<Self, Error> {
        let mut instance = Self::new(chart);
        instance
            .enable(given, "")
            .and_then(|()| instance.import())
            .map_err(|error| error.at("Chart.yaml"))?;
        Ok(instance)
    }

    fn new(chart: &'a Chart) -> Self {
        Self {
            chart,
            name: chart.metadata.name.clone(),
            defaults: chart.defaults.clone(),
            dependencies: chart.metadata.dependencies.clone(),
            subcharts: chart.subcharts.iter().map(Self::new).collect(),
        }
    }

    fn satisfies(&self, dependency: &Dependency) -> bool {
        let fits = |range: Constraint| {
            version::parse(&self.chart.metadata.version).is_ok_and(|version| range.allows(&version))
        };
        self.name == dependency.name && dependency.version.parse().is_ok_and(fits)
    }

    /// `prefix` is the path of this chart's section in `values`, which are those of the top chart.
    fn enable(&mut self, values: &Map, prefix: &str) -> template::Result<()> {
        let Some(mut dependencies) = self.dependencies.take() else {
            return Ok(());
        };
        let available = std::mem::take(&mut self.subcharts);
        // One that no dependency asks for, by name and version, takes part under its own name.
        let unclaimed = available.iter().filter(|subchart| {
            !dependencies
                .iter()
                .any(|dependency| subchart.satisfies(dependency))
        });
        self.subcharts.extend(unclaimed.cloned());
        for dependency in &mut dependencies {
            limits::spend(available.len())?;
            let name = dependency.alias_or_name().to_owned();
            let found = available
                .iter()
                .find(|subchart| subchart.satisfies(dependency));
            self.subcharts.extend(found.map(|subchart| Self {
                name: name.clone(),
                ..subchart.clone()
            }));
            dependency.name = name;
        }
        let values = coalesce(self, values)?;
        dependencies
            .iter_mut()
            .for_each(|dependency| dependency.enabled = is_enabled(dependency, &values, prefix));
        self.subcharts.retain(|subchart| {
            dependencies
                .iter()
                .all(|dependency| dependency.enabled || dependency.name != subchart.name)
        });
        dependencies.retain(|dependency| dependency.enabled);
        self.dependencies = Some(dependencies).filter(|enabled| !enabled.is_empty());
        self.subcharts.iter_mut().try_for_each(|subchart| {
            subchart.enable(&values, &format!("{prefix}{}.", subchart.name))
        })
    }

    /// From the leaves up, and among defaults only. The parent's own values win, and then the earlier import.
    fn import(&mut self) -> template::Result<()> {
        self.subcharts.iter_mut().try_for_each(Self::import)?;
        let Some(dependencies) = &self.dependencies else {
            return Ok(());
        };
        let values = Map::default();
        let imported = Map::default();
        fill(self, &values, Nulls::Keep)?;
        for dependency in dependencies {
            for import in &dependency.import_values {
                let Some(exported) =
                    table(&values, &format!("{}.{}", dependency.name, import.child))
                else {
                    continue;
                };
                // Imports share what they take, so a later one can add to the subchart's values; but not an empty map.
                let exported = if exported.is_empty() {
                    Map::default()
                } else {
                    exported
                };
                let parents = import.parent.rsplit('.').filter(|_| import.parent != ".");
                underlay(
                    &imported,
                    &parents.fold(exported, |inner, key| Map::from_iter([(key, inner)])),
                    Nulls::Keep,
                    0,
                )?;
            }
        }
        // An import may have made two parts of the values one.
        self.defaults = if imported.is_empty() {
            values
        } else {
            copy(&values)?
        };
        underlay(&self.defaults, &imported, Nulls::Keep, 0)
    }
}

/// The first condition that holds a boolean decides. Failing that, the tags disable it if they are all false.
fn is_enabled(dependency: &Dependency, values: &Map, prefix: &str) -> bool {
    let boolean = |value: Option<Value>| {
        if let Some(Value::Bool(truth)) = value {
            Some(truth)
        } else {
            None
        }
    };
    let mut conditions = dependency
        .condition
        .trim()
        .split(',')
        .filter(|path| !path.is_empty());
    let by_tags = || {
        dependency
            .tags
            .iter()
            .filter_map(|tag| boolean(table(values, "tags")?.get(tag)))
            .max()
    };
    conditions
        .find_map(|path| boolean(leaf(values, &format!("{prefix}{path}"))))
        .or_else(by_tags)
        .unwrap_or(true)
}

//! Resolves a chart's dependencies: which subcharts take part, under which names, and which of
//! their values their parents import.

use super::coalesce::{Nulls, coalesce, fill_defaults, merge_under};
use super::instance::ChartInstance;
use super::maps::{deep_copy, leaf_at, map_at};
use crate::chart::contents::Chart;
use crate::chart::metadata::Dependency;
use crate::template::{self, Map, Value, limits};
use crate::version::{self, VersionRange};

impl<'a> ChartInstance<'a> {
    /// Applies the aliases, conditions, tags and imports of `chart` and its subcharts. `given` has
    /// the user's values, which the conditions and tags read.
    pub fn resolve(chart: &'a Chart, given: &Map) -> template::Result<Self> {
        let in_chart_yaml = |error: template::Error| error.in_file("Chart.yaml");
        let mut instance = Self::unresolved(chart);
        instance
            .keep_enabled_subcharts(given, "")
            .map_err(in_chart_yaml)?;
        instance.import_values().map_err(in_chart_yaml)?;
        Ok(instance)
    }

    /// Drops the subcharts that are disabled, at every level. `values` are those of the top chart,
    /// and `prefix` is the dotted path of this chart's section in them, such as `db.`.
    fn keep_enabled_subcharts(&mut self, values: &Map, prefix: &str) -> template::Result<()> {
        let Some(mut dependencies) = self.dependencies.take() else {
            return Ok(());
        };
        self.apply_aliases(&mut dependencies)?;

        let values = coalesce(self, values)?;
        for dependency in &mut dependencies {
            dependency.enabled = is_enabled(dependency, &values, prefix);
            if !dependency.enabled {
                self.subcharts
                    .retain(|subchart| subchart.name != dependency.name);
            }
        }
        dependencies.retain(|dependency| dependency.enabled);
        if !dependencies.is_empty() {
            self.dependencies = Some(dependencies);
        }

        for subchart in &mut self.subcharts {
            subchart.keep_enabled_subcharts(&values, &format!("{prefix}{}.", subchart.name))?;
        }
        Ok(())
    }

    /// Makes an instance of a subchart for each dependency, and names both by the alias.
    fn apply_aliases(&mut self, dependencies: &mut [Dependency]) -> template::Result<()> {
        let available = std::mem::take(&mut self.subcharts);

        // A subchart that no dependency asks for, by name and version, keeps its own name.
        for subchart in &available {
            if !dependencies
                .iter()
                .any(|dependency| subchart.satisfies(dependency))
            {
                self.subcharts.push(subchart.clone());
            }
        }

        for dependency in dependencies {
            limits::spend_steps(available.len())?;
            let name = dependency.alias_or_name().to_owned();
            if let Some(subchart) = available
                .iter()
                .find(|subchart| subchart.satisfies(dependency))
            {
                self.subcharts.push(Self {
                    name: name.clone(),
                    ..subchart.clone()
                });
            }
            dependency.name = name;
        }
        Ok(())
    }

    /// Returns whether this chart has the name, and a version, that `dependency` asks for.
    fn satisfies(&self, dependency: &Dependency) -> bool {
        if self.name != dependency.name {
            return false;
        }
        let Ok(range) = dependency.version.parse::<VersionRange>() else {
            return false;
        };
        version::parse(&self.chart.metadata.version).is_ok_and(|version| range.allows(&version))
    }

    /// Applies `import-values`, from the innermost subcharts up. It works on defaults only, and not
    /// on the user's values. The parent's own defaults win, and then the earlier import.
    fn import_values(&mut self) -> template::Result<()> {
        for subchart in &mut self.subcharts {
            subchart.import_values()?;
        }
        let Some(dependencies) = &self.dependencies else {
            return Ok(());
        };

        let defaults = Map::default();
        fill_defaults(self, &defaults, Nulls::Keep)?;
        let imported = collect_imports(dependencies, &defaults)?;

        // An import may have made two parts of the defaults share a map, which a copy undoes.
        self.defaults = if imported.is_empty() {
            defaults
        } else {
            deep_copy(&defaults)?
        };
        merge_under(&self.defaults, &imported, Nulls::Keep)
    }
}

/// Returns everything that `dependencies` import from `defaults`, each part at its path in the
/// parent's values.
fn collect_imports(dependencies: &[Dependency], defaults: &Map) -> template::Result<Map> {
    let imported = Map::default();
    for dependency in dependencies {
        for import in &dependency.import_values {
            let child_path = format!("{}.{}", dependency.name, import.child);
            // An import shares the map that it takes, so a later import can add to the subchart's
            // values. Only an empty map is not shared.
            let exported = match map_at(defaults, &child_path) {
                None => continue,
                Some(map) if map.is_empty() => Map::default(),
                Some(map) => map,
            };
            merge_under(
                &imported,
                &nest_under(&import.parent, exported),
                Nulls::Keep,
            )?;
        }
    }
    Ok(imported)
}

/// Wraps `map` in a map for each key of a dotted path. The path `.` adds none.
fn nest_under(path: &str, map: Map) -> Map {
    if path == "." {
        return map;
    }
    path.rsplit('.')
        .fold(map, |inner, key| Map::from_iter([(key, inner)]))
}

/// The first condition that holds a boolean decides. Failing that, the dependency is disabled only
/// if some of its tags are set, and all of those are false.
fn is_enabled(dependency: &Dependency, values: &Map, prefix: &str) -> bool {
    let condition_paths = dependency.condition.trim().split(',');
    for path in condition_paths.filter(|path| !path.is_empty()) {
        if let Some(Value::Bool(enabled)) = leaf_at(values, &format!("{prefix}{path}")) {
            return enabled;
        }
    }

    let Some(tags) = map_at(values, "tags") else {
        return true;
    };
    let has_tag_set_to = |wanted: bool| {
        dependency
            .tags
            .iter()
            .any(|tag| matches!(tags.get(tag), Some(Value::Bool(set)) if set == wanted))
    };
    has_tag_set_to(true) || !has_tag_set_to(false)
}

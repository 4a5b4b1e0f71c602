//! A chart as it takes part in one render.

use crate::chart::contents::Chart;
use crate::chart::metadata::Dependency;
use crate::template::Map;

/// One use of a chart in a render. Through aliases, one subchart can have several instances.
#[derive(Clone)]
pub struct ChartInstance<'a> {
    pub chart: &'a Chart,
    /// The alias, or else the chart's own name. It is the key of its section in the parent's
    /// values.
    pub name: String,
    /// The chart's default values. Once resolved, they include what is imported from subcharts.
    pub defaults: Map,
    /// The declared dependencies. Once resolved, only the enabled ones are left, each named by its
    /// alias.
    pub dependencies: Option<Vec<Dependency>>,
    /// Once resolved, these are only the subcharts that take part.
    pub subcharts: Vec<ChartInstance<'a>>,
}

impl<'a> ChartInstance<'a> {
    /// Mirrors `chart` and all its subcharts, with no alias, condition or import applied.
    pub(super) fn unresolved(chart: &'a Chart) -> Self {
        Self {
            chart,
            name: chart.metadata.name.clone(),
            defaults: chart.defaults.clone(),
            dependencies: chart.metadata.dependencies.clone(),
            subcharts: chart.subcharts.iter().map(Self::unresolved).collect(),
        }
    }

    /// Returns whether `key`, in this chart's values, is the section of a subchart.
    pub(super) fn is_subchart_key(&self, key: &[u8]) -> bool {
        self.subcharts
            .iter()
            .any(|subchart| subchart.name.as_bytes() == key)
    }
}

//! Which of the hub's charts answers a profile's request.
//!
//! The catalog only grows, so a repository that fails or loses a version never moves a range backwards.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{CatalogEntry, ChartLookup, ChartRef, ChartRequest, Repository};
use towline_render::version;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ChartResolution {
    Ready(ChartRef),
    Fetching,
    Failed(String),
}

#[derive(Default)]
pub struct Catalog {
    charts: BTreeMap<(Repository, String), Vec<ChartRef>>,
    lookups: BTreeMap<ChartRequest, Option<String>>,
}

/// Whether a later publication could change the answer. In a registry even `1.2` is a literal tag.
fn is_range(request: &ChartRequest) -> bool {
    let exact = if request.repository.is_oci() {
        version::parse(&request.version).is_ok()
    } else {
        version::same(&request.version, &request.version)
    };
    !exact
}

impl Catalog {
    pub fn new(entries: Vec<CatalogEntry>, lookups: Vec<ChartLookup>) -> Self {
        let mut charts = BTreeMap::<_, Vec<_>>::new();
        for entry in entries.into_iter().filter(CatalogEntry::has_known_audience) {
            charts
                .entry((entry.repository, entry.chart.name.clone()))
                .or_default()
                .push(entry.chart);
        }
        Self {
            charts,
            lookups: lookups
                .into_iter()
                .map(|lookup| (lookup.request, lookup.error))
                .collect(),
        }
    }

    /// The charts that may answer `request`: those that were pushed, then those that a login of its namespace fetched,
    /// then those that needed no login. Of two with one version, the first counts.
    pub fn versions(&self, request: &ChartRequest) -> Vec<&ChartRef> {
        let mut seen = BTreeSet::new();
        let mut versions = Vec::new();
        for shelf in [request.source(), request.shelf(), request.public_shelf()] {
            let charts = self
                .charts
                .get(&(shelf, request.name.clone()))
                .into_iter()
                .flatten();
            versions.extend(charts.filter(|chart| seen.insert(&chart.version)));
        }
        versions
    }

    /// The chart that `request` names outright, for which its repository need not be asked.
    pub fn pinned(&self, request: &ChartRequest) -> Option<&ChartRef> {
        self.best(request).filter(|chart| {
            chart.version == request.version || version::same(&chart.version, &request.version)
        })
    }

    fn best(&self, request: &ChartRequest) -> Option<&ChartRef> {
        version::choose(&request.version, &self.versions(request), |chart| {
            &chart.version
        })
        .copied()
    }

    pub fn resolve(&self, request: &ChartRequest) -> ChartResolution {
        if let Some(chart) = self.pinned(request) {
            return ChartResolution::Ready(chart.clone());
        }
        // Answering a range before its repository was asked would install one version and then another.
        let Some(error) = self.lookups.get(request) else {
            return ChartResolution::Fetching;
        };
        match (self.best(request), error) {
            (Some(chart), None) => ChartResolution::Ready(chart.clone()),
            (Some(chart), Some(_)) if is_range(request) => ChartResolution::Ready(chart.clone()),
            (_, Some(error)) => ChartResolution::Failed(error.clone()),
            (None, None) => ChartResolution::Fetching,
        }
    }
}

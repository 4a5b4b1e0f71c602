//! Decides which of the hub's charts answers a profile's request.
//!
//! The catalog only grows, so a repository that fails or loses a version never moves a range
//! backwards.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{CatalogEntry, ChartLookup, ChartRef, ChartRequest, Repository};
use towline_render::version;

/// The catalog's answer to a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ChartResolution {
    /// The hub holds this chart, and can assign it.
    Ready(ChartRef),
    /// The hub has yet to ask the repository, or to store what it found.
    Fetching,
    /// The hub's last lookup failed with this message, and it holds no chart that would do.
    Failed(String),
}

/// The charts that the hub holds, and how its last lookup for each request ended.
#[derive(Default, PartialEq, Eq)]
pub struct Catalog {
    /// The versions of each chart, by repository and chart name.
    charts: BTreeMap<(Repository, String), Vec<ChartRef>>,
    /// The error of each request's last lookup, or `None` if that succeeded. A request that was
    /// never looked up has no entry.
    lookup_errors: BTreeMap<ChartRequest, Option<String>>,
}

impl Catalog {
    /// Indexes what the hub has stored.
    pub fn new(entries: Vec<CatalogEntry>, lookups: Vec<ChartLookup>) -> Self {
        let mut charts = BTreeMap::<_, Vec<_>>::new();
        for entry in entries.into_iter().filter(CatalogEntry::has_known_audience) {
            let key = (entry.repository, entry.chart.name.clone());
            charts.entry(key).or_default().push(entry.chart);
        }
        let lookup_errors = lookups
            .into_iter()
            .map(|lookup| (lookup.request, lookup.error))
            .collect();
        Self {
            charts,
            lookup_errors,
        }
    }

    /// Finds the chart for `request`.
    pub fn resolve(&self, request: &ChartRequest) -> ChartResolution {
        let best = self.best_match(request);
        if let Some(chart) = best
            && is_named_exactly(chart, request)
        {
            return ChartResolution::Ready(chart.clone());
        }

        // To answer a range before its repository was asked would install one version, and then at
        // once another.
        let Some(lookup_error) = self.lookup_errors.get(request) else {
            return ChartResolution::Fetching;
        };
        match (best, lookup_error) {
            (Some(chart), None) => ChartResolution::Ready(chart.clone()),
            (Some(chart), Some(_)) if is_range(request) => ChartResolution::Ready(chart.clone()),
            (_, Some(error)) => ChartResolution::Failed(error.clone()),
            (None, None) => ChartResolution::Fetching,
        }
    }

    /// The chart that `request` names by its exact version, if the hub holds it. The repository
    /// then need not be asked.
    pub fn exact_match(&self, request: &ChartRequest) -> Option<&ChartRef> {
        self.best_match(request)
            .filter(|chart| is_named_exactly(chart, request))
    }

    /// Every version of the chart that `request` may be given. Pushed charts come first, then those
    /// that a login of the request's namespace fetched, then those that needed no login. Of two
    /// charts with one version, only the first is listed.
    pub fn versions(&self, request: &ChartRequest) -> Vec<&ChartRef> {
        let mut seen_versions = BTreeSet::new();
        let mut versions = Vec::new();
        for repository in [
            request.base_catalog_key(),
            request.catalog_key(),
            request.public_catalog_key(),
        ] {
            let Some(charts) = self.charts.get(&(repository, request.name.clone())) else {
                continue;
            };
            for chart in charts {
                if seen_versions.insert(&chart.version) {
                    versions.push(chart);
                }
            }
        }
        versions
    }

    /// The version that Helm would choose among those that the hub holds.
    fn best_match(&self, request: &ChartRequest) -> Option<&ChartRef> {
        let versions = self.versions(request);
        version::choose(&request.version, &versions, |chart| &chart.version).copied()
    }
}

fn is_named_exactly(chart: &ChartRef, request: &ChartRequest) -> bool {
    chart.version == request.version || version::is_same(&chart.version, &request.version)
}

/// Whether a later publication could change the answer to `request`.
fn is_range(request: &ChartRequest) -> bool {
    let is_exact = if request.repository.is_oci() {
        // In a registry, even `1.2` is a literal tag.
        version::parse(&request.version).is_ok()
    } else {
        // Only a full version, with all three numbers, is the same as itself.
        version::is_same(&request.version, &request.version)
    };
    !is_exact
}

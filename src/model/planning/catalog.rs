//! The hub's catalog of the charts that it has fetched, or that operators have pushed to it.

use serde::{Deserialize, Serialize};

use crate::{ChartRequest, Digest, Repository};

/// Identifies one exact chart archive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChartRef {
    pub name: String,
    /// An exact version, never a range.
    pub version: String,
    /// The digest of the archive, under which the hub and the agents store it.
    pub digest: Digest,
    /// The size of the archive in bytes.
    pub size: u64,
}

/// A chart that the hub holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CatalogEntry {
    /// The repository's URL for a pushed chart. For a fetched chart it is the catalog key of the
    /// [`ChartRequest`], which also says who may use the chart.
    pub repository: Repository,
    pub chart: ChartRef,
    /// Whether the chart came from `towline chart push`, rather than from its repository.
    pub pushed: bool,
}

impl CatalogEntry {
    /// Returns whether it is known which profiles may use this chart. The database of an earlier
    /// hub does not say which login fetched a chart, and such an entry answers no request.
    pub fn has_known_audience(&self) -> bool {
        self.pushed || self.repository.without_fetcher().is_some()
    }
}

/// The result of the hub's last attempt to find a chart in its repository.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChartLookup {
    pub request: ChartRequest,
    /// Why the attempt failed, or `None` if it succeeded.
    pub error: Option<String>,
}

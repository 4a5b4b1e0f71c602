//! What a page is made from, and why making one can fail.

use towline_link::client::{ClientError, FleetCache, HubClient};
use towline_link::wire::v1;

use super::filter::Filter;

/// The path of the overview, relative to the root.
pub const OVERVIEW_PATH: &str = "";
/// The path of the list of clusters, relative to the root.
pub const CLUSTER_LIST_PATH: &str = "clusters";
/// The path of the list of events, relative to the root.
pub const EVENTS_PATH: &str = "events";

/// Why a page cannot be shown. The message is shown in its place.
#[derive(Debug, thiserror::Error)]
pub enum PageError {
    #[error("The hub has nothing of this name.")]
    NotFound,
    #[error("This needs the hub.")]
    HubDisconnected,
    #[error("The hub does not answer.")]
    HubTimedOut,
    #[error(transparent)]
    HubCallFailed(#[from] ClientError),
}

/// Everything that the answer to one request is made from.
pub struct PageContext {
    /// The path that every link starts with, which is `/SECRET/`.
    pub root: String,
    /// The latest copy of the hub's clusters and profiles. It stays while the hub is unreachable.
    pub fleet: FleetCache,
    /// What the request's query asks for.
    pub filter: Filter,
}

impl PageContext {
    /// Returns a client for asking the hub what `fleet` does not hold.
    pub fn client(&self) -> Result<HubClient, PageError> {
        self.fleet.client.clone().ok_or(PageError::HubDisconnected)
    }

    /// Returns the clusters that the request's filter selects, sorted by name.
    pub fn selected_clusters(&self) -> Vec<&v1::Cluster> {
        let clusters = self.fleet.clusters.values().map(|cluster| &**cluster);
        self.filter.select(clusters)
    }

    /// Returns the URL of the page at `path`, with `filter` as its query.
    pub fn url(&self, path: &str, filter: &Filter) -> String {
        let query = filter.to_query();
        if query.is_empty() {
            format!("{}{path}", self.root)
        } else {
            format!("{}{path}?{query}", self.root)
        }
    }

    /// Returns the URL of one cluster's page.
    pub fn cluster_url(&self, name: &str) -> String {
        format!("{}clusters/{name}", self.root)
    }

    /// Returns the URL of one profile's page.
    pub fn profile_url(&self, name: &str) -> String {
        format!("{}profiles/{name}", self.root)
    }
}

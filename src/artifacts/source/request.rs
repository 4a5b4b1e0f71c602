//! What a caller supplies to fetch one chart.

use std::collections::BTreeSet;
use std::time::Instant;

use towline_model::ChartRequest;

use super::credentials::{Login, RepositorySecrets, host_of};
use super::error::Error;

/// A request for one chart, with what the hub knows that bears on it.
pub struct ChartFetch<'a> {
    pub request: &'a ChartRequest,
    /// The Secrets that the request names.
    pub secrets: RepositorySecrets,
    /// The versions of this chart that the caller has, and that need no download.
    pub stored_versions: BTreeSet<String>,
    /// The names of all charts that are wanted from this repository, so that one download of its
    /// index serves them all.
    pub wanted_from_repository: BTreeSet<String>,
    /// When the chart was asked for. An index that was downloaded after this counts as fresh.
    pub requested_at: Instant,
}

impl ChartFetch<'_> {
    /// Returns the login to use at `location`, which is the request's repository or its mirror.
    pub(super) fn login_for(&self, location: &str) -> Result<Option<Login>, Error> {
        let original_host = host_of(self.request.repository.as_str());
        self.secrets
            .login(&self.request.access, host_of(location), original_host)
    }
}

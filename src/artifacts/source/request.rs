//! What a caller supplies to fetch one chart.

use std::collections::BTreeSet;
use std::time::Instant;

use towline_model::ChartRequest;

use super::credentials::RepositorySecrets;
use super::error::Error;
use crate::http::{HttpClient, Trust};
use crate::registry::Credentials;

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
    /// Returns the credentials to use at `location`, which is in the request's repository or in its
    /// mirror.
    pub(super) fn credentials_for(&self, location: &str) -> Result<Option<Credentials>, Error> {
        let request = self.request;
        let original = format!("{}/{}", request.repository, request.name);
        self.secrets
            .credentials_for(&request.access, location, &original)
    }

    /// Makes a client that trusts what the request says.
    pub(super) fn http_client(&self) -> Result<HttpClient, Error> {
        let access = &self.request.access;
        let trust = Trust {
            certificates: self.secrets.ca_certificates(access)?,
            accepts_any_certificate: access.insecure_skip_tls_verify,
        };
        Ok(HttpClient::new(trust)?)
    }
}

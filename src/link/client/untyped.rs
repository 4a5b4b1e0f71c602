//! The calls of this module with `anyhow` errors, as the web page and the bridge take them.
//!
//! [`Unreachable`](super::Unreachable) and [`Unconfirmed`](super::Unconfirmed) can be found in
//! these errors with `downcast_ref`. Other code uses the typed calls, and matches on the
//! [`ClientError`].

use tonic::{Response, Status, Streaming};

use super::calls::{HubClient, call, collect};
use super::error::ClientError;
use super::lists::{ClusterCensus, ClusterWithApplicants};
use crate::wire::v1;

/// Does what [`call`] does.
pub async fn answer<T>(
    request: impl Future<Output = Result<Response<T>, Status>>,
) -> anyhow::Result<T> {
    call(request).await.map_err(into_anyhow)
}

/// Does what [`collect`] does.
pub async fn items<M, T>(
    request: impl Future<Output = Result<Response<Streaming<M>>, Status>>,
    item_of: fn(M) -> Option<T>,
) -> anyhow::Result<Vec<T>> {
    collect(request, item_of).await.map_err(into_anyhow)
}

impl HubClient {
    /// Does what [`Self::list_clusters`] does.
    pub async fn clusters(
        &mut self,
        name: &str,
        selector: &str,
    ) -> anyhow::Result<Vec<v1::Cluster>> {
        let clusters = self.list_clusters(name, selector).await;
        clusters.map_err(into_anyhow)
    }

    /// Does what [`Self::list_profiles`] does.
    pub async fn profiles(
        &mut self,
        name: &str,
        selector: &str,
    ) -> anyhow::Result<Vec<v1::Profile>> {
        let profiles = self.list_profiles(name, selector).await;
        profiles.map_err(into_anyhow)
    }

    /// Does what [`Self::list_sites`] does.
    pub async fn sites(
        &mut self,
        name: &str,
        selector: &str,
    ) -> anyhow::Result<Vec<ClusterWithApplicants>> {
        self.list_sites(name, selector).await.map_err(into_anyhow)
    }

    /// Does what [`Self::list_releases`] does.
    pub async fn releases(
        &mut self,
        request: v1::ListReleasesRequest,
    ) -> anyhow::Result<Vec<v1::Release>> {
        self.list_releases(request).await.map_err(into_anyhow)
    }

    /// Does what [`Self::list_events`] does.
    pub async fn events(
        &mut self,
        cluster: &str,
        after: i64,
        limit: u32,
    ) -> anyhow::Result<Vec<v1::Event>> {
        let events = self.list_events(cluster, after, limit).await;
        events.map_err(into_anyhow)
    }

    /// Does what [`Self::list_censuses`] does.
    pub async fn censuses(
        &mut self,
        cluster: &str,
        selector: &str,
    ) -> anyhow::Result<Vec<ClusterCensus>> {
        let censuses = self.list_censuses(cluster, selector).await;
        censuses.map_err(into_anyhow)
    }
}

fn into_anyhow(error: ClientError) -> anyhow::Error {
    match error {
        ClientError::Unreachable(error) => error.into(),
        ClientError::Unconfirmed(error) => error.into(),
        other => other.into(),
    }
}

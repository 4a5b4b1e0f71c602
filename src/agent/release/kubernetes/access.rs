//! The clients and the discovery cache with which the steps on one release reach the cluster.

use tokio::time::Instant;

use super::client::ApiServer;
use super::discovery::Discovery;
use super::object_ref::ObjectRef;
use super::target::{ApiTarget, LiveObject};
use crate::release::error::Result;

/// One release's way to the API server.
#[derive(Clone, Copy)]
pub struct ClusterAccess<'a> {
    /// The client for all that the profile asks to read or write. It has the rights of the
    /// profile's service account, if the profile names one.
    pub profile_api: &'a ApiServer,
    /// The client with the agent's own rights, for what a tenant need not be allowed to see.
    pub agent_api: &'a ApiServer,
    pub discovery: &'a Discovery,
    /// What is known of the cluster's APIs must be no older than this.
    pub discovery_since: Instant,
}

impl ClusterAccess<'_> {
    /// Finds where `object` is served. Returns `None` if its kind is not served in its version.
    pub async fn resolve(&self, object: &ObjectRef) -> Result<Option<ApiTarget>> {
        self.discovery.resolve(object, self.discovery_since).await
    }

    /// Like [`Self::resolve`], but also returns `None` while the kind's APIService is down. This
    /// is for a caller that tries again later, and never for one that asks if the object exists.
    pub async fn resolve_if_available(&self, object: &ObjectRef) -> Result<Option<ApiTarget>> {
        match self.resolve(object).await {
            Err(error) if error.is_api_service_down() => Ok(None),
            outcome => outcome,
        }
    }

    /// Like [`Self::resolve`], for an existing object whose version may have been retired.
    pub async fn resolve_in_any_version(&self, object: &ObjectRef) -> Result<Option<ApiTarget>> {
        self.discovery
            .resolve_in_any_version(object, self.discovery_since)
            .await
    }

    /// Reads the object's metadata with the profile's rights. Returns `None` if it does not exist.
    pub async fn find_live(&self, object: &ObjectRef) -> Result<Option<LiveObject>> {
        let Some(target) = self.resolve_in_any_version(object).await? else {
            return Ok(None);
        };
        let metadata = self.profile_api.get_metadata(&target).await?;
        Ok(metadata.map(|json| LiveObject { target, json }))
    }
}

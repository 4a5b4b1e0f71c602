//! The status that the leader leaves in a Secret for commands at the site and for the next leader,
//! and how they read it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use towline_link::trust::{BundleKey, Fingerprint};
use towline_model::{ClusterName, JournalEntry, Namespace, ReleaseKey, ReleaseStatus, Stamp};

pub use super::conditions::LinkState;
use crate::lease;
use crate::release::{ApiServer, Result, StateStore, call_api};

pub(crate) const STATUS_SECRET: &str = "towline.status";

const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The longest that a reader waits for a sign of life from the holder of the Lease.
const MAX_LEADER_WAIT: Duration = Duration::from_secs(30);

/// The content of the status Secret. It is what `towline status` shows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SiteStatus {
    pub cluster: ClusterName,
    /// The version of the agent that wrote this.
    pub version: String,
    /// That agent's name in the election.
    pub instance: String,
    /// When that agent took the Lease.
    #[serde(rename = "term")]
    pub term_start: Option<Timestamp>,
    pub link: LinkState,
    /// The fingerprint of the key that the site has, or is trying to enrol.
    #[serde(rename = "key")]
    pub key_fingerprint: Option<Fingerprint>,
    /// The key whose bundles the site accepts.
    pub bundle_key: Option<BundleKey>,
    /// The public key for which the site's bundles are encrypted.
    pub recipient: String,
    /// Why the newest assignment cannot be stored. It is empty if it can.
    #[serde(rename = "backlog")]
    pub storage_problem: String,
    /// Whether that agent has an image store.
    #[serde(
        default,
        rename = "imageStore",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub has_image_store: bool,
    /// The stamp of the assignment that the workers follow.
    pub assignment: Stamp,
    /// The statuses, with shortened messages and without findings.
    pub releases: Vec<(ReleaseKey, ReleaseStatus)>,
    /// The events that the hub has not heard of. It is empty while the link is up.
    pub(crate) journal: Vec<JournalEntry>,
    /// The journal's sequence number from which the next leader counts on.
    pub(crate) sequence: u64,
}

/// Reads the stored status, whichever agent wrote it and however long ago.
pub async fn read_last(store: &StateStore) -> Result<Option<SiteStatus>> {
    let (_, status) = store.read(STATUS_SECRET).await?;
    Ok(status)
}

/// Reads the stored status, and returns it with whether the agent that wrote it still leads.
///
/// This machine's clock may be wrong, so a Lease that looks old gets time to be renewed.
pub async fn read(api: &ApiServer, home: &Namespace) -> Result<Option<(SiteStatus, bool)>> {
    let store = StateStore::new(api, home);
    let first_lease = read_lease(api, home).await?;
    let max_wait = lease::duration(&first_lease).min(MAX_LEADER_WAIT);
    let started = Instant::now();

    let mut lease = first_lease.clone();
    loop {
        let is_held = lease::holder(&lease).is_some();
        let is_alive = lease.spec != first_lease.spec || looks_fresh(&lease, Timestamp::now());
        let status = read_last(&store).await?;
        let is_from_this_term = status
            .as_ref()
            .is_some_and(|status| status.term_start == lease::acquired_at(&lease));

        let is_current = is_held && is_alive && is_from_this_term;
        if is_current || !is_held || started.elapsed() > max_wait {
            return Ok(status.map(|status| (status, is_current)));
        }
        tokio::time::sleep(LEASE_POLL_INTERVAL).await;
        lease = read_lease(api, home).await?;
    }
}

/// Reads the Lease. A missing one is returned as vacant.
async fn read_lease(api: &ApiServer, home: &Namespace) -> Result<Lease> {
    let leases = Api::<Lease>::namespaced(api.client.clone(), home.as_str());
    let action = || format!("cannot read the Lease {home}/{}", lease::NAME);
    let lease = call_api(action, leases.get_opt(lease::NAME)).await?;
    Ok(lease.unwrap_or_default())
}

/// Returns whether the last renewal is within the Lease's duration of `now`, on either side.
fn looks_fresh(lease: &Lease, now: Timestamp) -> bool {
    lease::renewed_at(lease)
        .is_some_and(|renewed| renewed.duration_until(now).unsigned_abs() < lease::duration(lease))
}

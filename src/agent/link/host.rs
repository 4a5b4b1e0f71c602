//! The interface between the link and whatever it works for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, stream};
use tokio::sync::{Mutex, mpsc, watch};
use tonic::transport::Channel;
use towline_link::net::HubUrl;
use towline_link::trust::{JoinToken, PrivateKey};
use towline_link::wire::AssignmentUpdate;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::sync_request::Message as Outbound;
use towline_link::wire::v1::{Hello, SyncRequest, TunnelCall, Welcome};
use towline_model::{Assignment, ClusterName, Digest, Invalid, Report, Stamp};

use super::error::{ConnectionEnd, LinkError};
use crate::state::SiteIdentity;

/// What the link works for: the agent, or a simulated site in a test or a benchmark. The methods
/// with defaults are those that a simulated site does not need.
pub trait LinkHost: Sync {
    /// Returns the name that the site goes by.
    fn cluster(&self) -> &ClusterName;

    /// Returns the join token to enrol with, if one was given.
    fn token(&self) -> Option<&JoinToken>;

    /// Returns the stored identity, or `None` if the site has not enrolled.
    fn identity(&self) -> Option<SiteIdentity>;

    /// Returns the key to enrol with. It must be the same at each try with one token.
    fn enrolment_key(
        &self,
        token: &JoinToken,
    ) -> impl Future<Output = Result<PrivateKey, LinkError>> + Send;

    /// Stores a new or renewed identity. The link uses it only once this has succeeded.
    fn save_identity(
        &self,
        identity: &SiteIdentity,
    ) -> impl Future<Output = Result<(), LinkError>> + Send;

    /// Returns the site's part of the first message. The link adds the protocol's own fields, and
    /// the report.
    fn hello(&self) -> impl Future<Output = Hello> + Send;

    /// Returns a complete report. The link sends only what has changed since the last one.
    fn report(&self) -> Report;

    /// Returns a stream that yields whenever the report may have changed.
    fn report_changes(&self) -> impl Stream<Item = ()> + Send;

    /// Takes a whole assignment, as the hub encoded it. It must not block.
    fn receive_assignment(&self, assignment: Bytes);

    /// Takes an assignment that comes as an update. It must not block. If it fails, the link asks
    /// the hub for a whole update.
    fn receive_update(&self, update: &AssignmentUpdate) -> Result<(), Invalid>;

    /// Returns the digest of the scripts of the assignment that the report is about.
    fn scripts_digest(&self) -> Digest;

    /// Returns the assignment with this stamp, if the site has it. Without it, the hub sends large
    /// payloads that have changed in full.
    fn assignment(&self, stamp: &Stamp) -> Option<Arc<Assignment>>;

    /// Does all else that needs the link. The future is dropped when the connection ends, and ends
    /// the connection if it returns.
    fn while_connected(
        &self,
        link: OpenConnection<'_>,
    ) -> impl Future<Output = ConnectionEnd> + Send;

    /// Records why there is no link.
    fn note_link_problem(&self, problem: String);

    /// Returns whether the site has a reason to keep running even if it cannot enrol.
    fn can_work_without_hub(&self) -> bool {
        false
    }

    /// Returns whether this agent is still sure to lead. One that is not lets the hub replace its
    /// connection with another agent's.
    fn is_sure_to_lead(&self) -> bool {
        true
    }

    /// Returns a stream of why the site cannot use its cluster, now and at each change. `None`
    /// means that it can.
    fn outages(&self) -> impl Stream<Item = Option<String>> + Send {
        stream::pending()
    }

    /// Forgets the journal's entries up to `sequence`, and returns the journal's newest sequence
    /// number.
    fn trim_journal(&self, _sequence: u64) -> u64 {
        0
    }
}

/// A connection on which the hub has sent its welcome.
pub struct OpenConnection<'a> {
    /// The address that was dialled.
    pub url: &'a HubUrl,
    /// A client for further calls on the same connection.
    pub client: AgentServiceClient<Channel>,
    pub welcome: Welcome,
    pub heartbeat_interval: Duration,
    pub outbox: &'a Outbox,
    /// The id of the newest preview that the hub has asked for, or `None` before the first.
    pub preview_ids: watch::Receiver<Option<String>>,
    /// The tunnels that the hub has asked for.
    pub tunnel_calls: Mutex<mpsc::Receiver<TunnelCall>>,
}

/// The sending half of the stream to the hub.
pub struct Outbox(pub(super) mpsc::Sender<SyncRequest>);

impl Outbox {
    /// Queues a message, and waits while the queue is full.
    ///
    /// If the stream has ended this never returns, since the receiving half is about to end the
    /// connection with the reason.
    pub async fn send(&self, message: Outbound) {
        let request = SyncRequest {
            message: Some(message),
        };
        if self.0.send(request).await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

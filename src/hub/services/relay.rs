//! `RelayService`, through which another replica hands over the agent's end of a tunnel.
//!
//! The caller has no certificate. The random id of the tunnel's ticket is its proof.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Streaming};
use towline_link::wire::v1::relay_service_server::RelayService;
use towline_link::wire::v1::{RelayRequest, RelayResponse};

use super::authentication::connection_of;
use super::status::{Reply, ReplyStream};
use super::tunnels::{Tunnels, first_message};

/// The hub's implementation of `RelayService`.
pub struct RelayApi {
    tunnels: Arc<Tunnels>,
}

impl RelayApi {
    pub fn new(tunnels: Arc<Tunnels>) -> Self {
        Self { tunnels }
    }
}

#[tonic::async_trait]
impl RelayService for RelayApi {
    type RelayStream = ReplyStream<RelayResponse>;

    async fn relay(&self, request: Request<Streaming<RelayRequest>>) -> Reply<Self::RelayStream> {
        let slot = connection_of(request.extensions())?.slot.clone();
        let mut messages = request.into_inner();
        let RelayRequest { id, cluster, .. } = first_message(&mut messages).await?;

        let from_agent = messages.map_ok(|message| message.data).boxed();
        let from_operator = self.tunnels.join_here(&id, &cluster, from_agent)?;
        slot.trust();
        let responses = from_operator.map_ok(|data| RelayResponse { data });
        Ok(Response::new(responses.boxed()))
    }
}

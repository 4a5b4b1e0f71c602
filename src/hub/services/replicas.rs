//! `ReplicaService`, through which another replica hands over a share of its planning.
//!
//! The caller's certificate has been checked already.

use std::sync::Arc;

use tonic::{Request, Response, Streaming};
use towline_link::wire::v1::replica_service_server::ReplicaService;
use towline_link::wire::v1::{ExpandRequest, ExpandResponse};

use super::status::{Reply, ReplyStream};
use crate::peers::Peers;

/// The hub's implementation of `ReplicaService`.
pub struct ReplicaApi {
    peers: Arc<Peers>,
}

impl ReplicaApi {
    pub fn new(peers: Arc<Peers>) -> Self {
        Self { peers }
    }
}

#[tonic::async_trait]
impl ReplicaService for ReplicaApi {
    type ExpandStream = ReplyStream<ExpandResponse>;

    async fn expand(
        &self,
        request: Request<Streaming<ExpandRequest>>,
    ) -> Reply<Self::ExpandStream> {
        let responses = self.peers.answer(request.into_inner()).await?;
        Ok(Response::new(responses))
    }
}

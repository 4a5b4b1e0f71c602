//! `AgentService`, which enrolled agents call. Its callers have been authenticated already.
//! `Sync` never arrives here, since `link` serves it.

use std::sync::Arc;

use futures::stream::{self, StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};
use towline_link::trust::PeerRole;
use towline_link::wire::PART_BYTES;
use towline_link::wire::v1::agent_service_server::AgentService;
use towline_link::wire::v1::{
    AnswerPreviewRequest, AnswerPreviewResponse, CarryTunnelRequest, CarryTunnelResponse,
    FetchChartRequest, FetchChartResponse, FetchPreviewRequest, FetchPreviewResponse, SyncRequest,
    SyncResponse, TransferImagesRequest, TransferImagesResponse, WatchImageRulesRequest,
    WatchImageRulesResponse,
};
use towline_model::{ClusterName, Digest};

use super::authentication::client_certificate;
use super::status::{Reply, ReplyStream, reply_stream};
use super::tunnels::{Tunnels, first_message};
use crate::error::{LinkError, Result};
use crate::hub::Hub;
use crate::images::TransferCaller;

/// The hub's implementation of `AgentService`.
pub struct AgentApi {
    hub: Arc<Hub>,
    tunnels: Arc<Tunnels>,
}

impl AgentApi {
    pub fn new(hub: Arc<Hub>, tunnels: Arc<Tunnels>) -> Self {
        Self { hub, tunnels }
    }

    /// Returns the digest of the requested chart, if this agent may have it. A clone gets no
    /// charts, and no cluster gets one that is not assigned to it.
    fn permitted_chart(&self, cluster: ClusterName, request: &FetchChartRequest) -> Result<Digest> {
        let digest: Digest = request.digest.parse()?;
        if !self.hub.links.has_session(&cluster, &request.session) {
            return Err(LinkError::NotLinkHolder.into());
        }

        let is_assigned = self.hub.store.cache.row(&cluster).is_some_and(|row| {
            let mut releases = row.plan.shared.outline.assignment.releases.iter();
            releases.any(|release| release.content.encoded_chart().digest == digest)
        });
        if !is_assigned {
            return Err(LinkError::ChartNotAssigned { digest, cluster }.into());
        }
        Ok(digest)
    }
}

fn calling_cluster<T>(request: &Request<T>) -> Result<ClusterName> {
    let peer = client_certificate(request.extensions(), PeerRole::Agent)?;
    Ok(peer.name.parse()?)
}

#[tonic::async_trait]
impl AgentService for AgentApi {
    type SyncStream = ReplyStream<SyncResponse>;
    type FetchChartStream = ReplyStream<FetchChartResponse>;
    type FetchPreviewStream = ReplyStream<FetchPreviewResponse>;
    type TransferImagesStream = ReplyStream<TransferImagesResponse>;
    type WatchImageRulesStream = ReplyStream<WatchImageRulesResponse>;
    type CarryTunnelStream = ReplyStream<CarryTunnelResponse>;

    async fn sync(&self, _: Request<Streaming<SyncRequest>>) -> Reply<Self::SyncStream> {
        Err(Status::internal("this call belongs to `link::WithLinks`"))
    }

    async fn fetch_chart(
        &self,
        request: Request<FetchChartRequest>,
    ) -> Reply<Self::FetchChartStream> {
        let cluster = calling_cluster(&request)?;
        let digest = self.permitted_chart(cluster, request.get_ref())?;
        let parts = self.hub.archives.read(digest, request.get_ref().offset);
        reply_stream(parts.map_ok(|data| FetchChartResponse { data }))
    }

    async fn transfer_images(
        &self,
        request: Request<Streaming<TransferImagesRequest>>,
    ) -> Reply<Self::TransferImagesStream> {
        let cluster = calling_cluster(&request)?;
        let mut messages = request.into_inner();
        let first = first_message(&mut messages).await?;
        let caller = TransferCaller {
            cluster,
            link: Some((self.hub.links.clone(), first.session.clone())),
        };
        let messages = stream::iter([Ok(first)]).chain(messages);
        let steps = messages.map(|message| message.ok()?.request?.step);
        let replies = self.hub.images.clone().transfer(caller, steps.boxed());
        reply_stream(replies.map_ok(|reply| TransferImagesResponse { reply: Some(reply) }))
    }

    async fn watch_image_rules(
        &self,
        request: Request<WatchImageRulesRequest>,
    ) -> Reply<Self::WatchImageRulesStream> {
        let cluster = calling_cluster(&request)?;
        let changes = self.hub.images.clone().watch_rules(cluster);
        let changes = changes.take_until(self.hub.shutdown.clone().cancelled_owned());
        reply_stream(changes.map_ok(|rules| WatchImageRulesResponse { rules: Some(rules) }))
    }

    async fn fetch_preview(
        &self,
        request: Request<FetchPreviewRequest>,
    ) -> Reply<Self::FetchPreviewStream> {
        let cluster = calling_cluster(&request)?;
        let request = request.into_inner();
        let fetching = self
            .hub
            .previews
            .fetch(&cluster, &request.id, request.part());
        let preview = fetching.await?;
        let parts: Vec<_> = preview
            .chunks(PART_BYTES)
            .map(|part| preview.slice_ref(part))
            .collect();
        reply_stream(stream::iter(parts).map(|data| Ok(FetchPreviewResponse { data })))
    }

    async fn answer_preview(
        &self,
        request: Request<AnswerPreviewRequest>,
    ) -> Reply<AnswerPreviewResponse> {
        let cluster = calling_cluster(&request)?;
        self.hub.previews.answer(&cluster, request.into_inner())?;
        Ok(Response::new(AnswerPreviewResponse {}))
    }

    async fn carry_tunnel(
        &self,
        request: Request<Streaming<CarryTunnelRequest>>,
    ) -> Reply<Self::CarryTunnelStream> {
        let cluster = client_certificate(request.extensions(), PeerRole::Agent)?.name;
        let mut messages = request.into_inner();
        let first = first_message(&mut messages).await?;
        let ticket = first.ticket.unwrap_or_default();

        let from_agent = messages.map_ok(|message| message.data).boxed();
        let from_operator = self.tunnels.join(ticket, cluster, from_agent).await?;
        let responses = from_operator.map_ok(|data| CarryTunnelResponse { data });
        Ok(Response::new(responses.boxed()))
    }
}

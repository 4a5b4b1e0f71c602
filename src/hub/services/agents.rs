//! The agents' service.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};
use towline_link::trust::PeerRole;
use towline_link::wire::PART_BYTES;
use towline_link::wire::v1::agent_service_server::AgentService;
use towline_link::wire::v1::{
    AnswerPreviewRequest, AnswerPreviewResponse, CarryTunnelRequest, CarryTunnelResponse,
    FetchChartRequest, FetchChartResponse, FetchPreviewRequest, FetchPreviewResponse, SyncRequest,
    SyncResponse,
};
use towline_model::{ClusterName, Digest};

use super::{Hub, guard, session, tunnels};

pub struct Service(pub Arc<Hub>);

#[tonic::async_trait]
impl AgentService for Service {
    type SyncStream = BoxStream<'static, Result<SyncResponse, Status>>;
    type FetchChartStream = BoxStream<'static, Result<FetchChartResponse, Status>>;

    type FetchPreviewStream = BoxStream<'static, Result<FetchPreviewResponse, Status>>;

    async fn fetch_preview(
        &self,
        request: Request<FetchPreviewRequest>,
    ) -> Result<Response<Self::FetchPreviewStream>, Status> {
        let cluster = guard::presented(request.extensions(), PeerRole::Agent)?
            .name
            .parse()
            .map_err(crate::invalid)?;
        let whole = self.0.previews.fetch(&cluster, &request.get_ref().id)?;
        let parts = Vec::from_iter(whole.chunks(PART_BYTES).map(|part| {
            Ok(FetchPreviewResponse {
                data: whole.slice_ref(part),
            })
        }));
        Ok(Response::new(stream::iter(parts).boxed()))
    }

    async fn answer_preview(
        &self,
        request: Request<AnswerPreviewRequest>,
    ) -> Result<Response<AnswerPreviewResponse>, Status> {
        let cluster = guard::presented(request.extensions(), PeerRole::Agent)?
            .name
            .parse()
            .map_err(crate::invalid)?;
        self.0
            .previews
            .answer(&cluster, request.into_inner())
            .map(|()| Response::new(AnswerPreviewResponse {}))
    }

    type CarryTunnelStream = BoxStream<'static, Result<CarryTunnelResponse, Status>>;

    async fn carry_tunnel(
        &self,
        request: Request<Streaming<CarryTunnelRequest>>,
    ) -> Result<Response<Self::CarryTunnelStream>, Status> {
        let cluster = guard::presented(request.extensions(), PeerRole::Agent)?.name;
        let mut parts = request.into_inner();
        let ticket = tunnels::first(&mut parts).await?.ticket.unwrap_or_default();
        let from_operator = tunnels::carry(
            &self.0,
            cluster,
            ticket,
            parts.map_ok(|part| part.data).boxed(),
        )
        .await?;
        Ok(Response::new(
            from_operator
                .map_ok(|data| CarryTunnelResponse { data })
                .boxed(),
        ))
    }

    async fn sync(
        &self,
        request: Request<Streaming<SyncRequest>>,
    ) -> Result<Response<Self::SyncStream>, Status> {
        let peer = guard::presented(request.extensions(), PeerRole::Agent)?;
        Ok(Response::new(session::start(
            self.0.clone(),
            peer,
            request.into_inner(),
        )))
    }

    async fn fetch_chart(
        &self,
        request: Request<FetchChartRequest>,
    ) -> Result<Response<Self::FetchChartStream>, Status> {
        let cluster: ClusterName = guard::presented(request.extensions(), PeerRole::Agent)?
            .name
            .parse()
            .map_err(crate::invalid)?;
        let request = request.into_inner();
        let digest: Digest = request.digest.parse().map_err(crate::invalid)?;
        if self
            .0
            .links
            .get(&cluster)
            .is_none_or(|link| link.session != request.session)
        {
            return Err(Status::permission_denied(
                "charts go only to the agent that holds the cluster's link",
            ));
        }
        let row = self.0.store.mirror.row(&cluster);
        if row
            .iter()
            .flat_map(|row| &row.placement.shape.outline.assignment.releases)
            .all(|release| release.chart.digest != digest)
        {
            return Err(Status::permission_denied(format!(
                "the chart {digest} is not assigned to {cluster}"
            )));
        }
        Ok(Response::new(
            self.0
                .clone()
                .chart_parts(digest, request.offset)
                .map_ok(|data| FetchChartResponse { data })
                .boxed(),
        ))
    }
}

impl Hub {
    /// An archive from `offset` on. The receiver checks its size and digest.
    pub(super) fn chart_parts(
        self: Arc<Self>,
        digest: Digest,
        offset: u64,
    ) -> impl Stream<Item = Result<Bytes, Status>> {
        let first_offset = offset;
        let blocks = stream::try_unfold((self, offset), move |(hub, offset)| async move {
            if offset == first_offset {
                hub.require_sound_archive(digest).await?;
            }
            let block = Bytes::from(hub.store.chart_bytes(digest, offset).await?);
            hub.metrics.chart_bytes.inc_by(block.len() as u64);
            let parts = Vec::from_iter(
                block
                    .chunks(PART_BYTES)
                    .map(|part| Ok(block.slice_ref(part))),
            );
            Ok::<_, Status>(
                (!block.is_empty())
                    .then(|| (stream::iter(parts), (hub, offset + block.len() as u64))),
            )
        });
        blocks.try_flatten()
    }
}

//! `AdminService`, which operators call. Each method only hands its request to `crate::admin`.
//!
//! The caller's certificate and role have been checked already. A new method is for admins alone
//! until `access::role_needed_for` names it.

use std::sync::Arc;

use futures::stream::{self, StreamExt, TryStreamExt};
use tonic::{Request, Response, Streaming};
use towline_link::trust::{Peer, PeerRole};
use towline_link::wire::v1::admin_service_server::AdminService;
use towline_link::wire::v1::*;

use super::authentication::{calling_operator, client_certificate};
use super::calls::OpenCalls;
use super::status::{Reply, ReplyStream, reply, reply_stream};
use super::tunnels::{Tunnels, first_message};
use crate::admin::{
    applicants, authorities, backup, bundles, charts, clusters, diff, images, labels, lists,
    manifests, operators, pins, rollouts, tokens, unblock,
};
use crate::error::Result;
use crate::hub::Hub;

/// The hub's implementation of `AdminService`.
pub struct AdminApi {
    hub: Arc<Hub>,
    tunnels: Arc<Tunnels>,
    calls: Arc<OpenCalls>,
}

impl AdminApi {
    pub fn new(hub: Arc<Hub>, tunnels: Arc<Tunnels>, calls: Arc<OpenCalls>) -> Self {
        Self {
            hub,
            tunnels,
            calls,
        }
    }
}

fn operator_certificate<T>(request: &Request<T>) -> Result<Peer> {
    client_certificate(request.extensions(), PeerRole::Operator)
}

fn reply_list<T: Send + 'static>(items: Vec<T>) -> Reply<ReplyStream<T>> {
    reply_stream(stream::iter(items).map(Ok))
}

#[tonic::async_trait]
impl AdminService for AdminApi {
    type BackupStream = ReplyStream<BackupResponse>;
    type ListApplicantsStream = ReplyStream<ListApplicantsResponse>;
    type ListAuditStream = ReplyStream<ListAuditResponse>;
    type ListCensusesStream = ReplyStream<ListCensusesResponse>;
    type ListChartsStream = ReplyStream<ListChartsResponse>;
    type ListClustersStream = ReplyStream<ListClustersResponse>;
    type ListEventsStream = ReplyStream<ListEventsResponse>;
    type ListHealthRulesStream = ReplyStream<ListHealthRulesResponse>;
    type ListObjectsStream = ReplyStream<ListObjectsResponse>;
    type ListOperatorsStream = ReplyStream<ListOperatorsResponse>;
    type ListProfilesStream = ReplyStream<ListProfilesResponse>;
    type ListReleasesStream = ReplyStream<ListReleasesResponse>;
    type ListSecretsStream = ReplyStream<ListSecretsResponse>;
    type ListTokensStream = ReplyStream<ListTokensResponse>;
    type ListWorkloadsStream = ReplyStream<ListWorkloadsResponse>;
    type ListPushedImagesStream = ReplyStream<ListPushedImagesResponse>;
    type PullImagesStream = ReplyStream<PullImagesResponse>;
    type PullChartStream = ReplyStream<PullChartResponse>;
    type TunnelStream = ReplyStream<TunnelResponse>;
    type WatchCallStream = ReplyStream<WatchCallResponse>;

    // Manifests and rollouts

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyResponse> {
        let operator = calling_operator(&request)?;
        reply(manifests::apply(&self.hub, &operator, request.into_inner()).await)
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Reply<DeleteResponse> {
        let operator = calling_operator(&request)?;
        reply(manifests::delete(&self.hub, &operator, request.into_inner()).await)
    }

    async fn diff(&self, request: Request<DiffRequest>) -> Reply<DiffResponse> {
        reply(diff::diff(&self.hub, request.into_inner()).await)
    }

    async fn get_rollout(&self, request: Request<GetRolloutRequest>) -> Reply<GetRolloutResponse> {
        reply(rollouts::status(&self.hub, request.into_inner()).await)
    }

    async fn steer_rollout(
        &self,
        request: Request<SteerRolloutRequest>,
    ) -> Reply<SteerRolloutResponse> {
        let operator = calling_operator(&request)?;
        reply(rollouts::steer(&self.hub, &operator, request.into_inner()).await)
    }

    async fn watch_call(&self, request: Request<WatchCallRequest>) -> Reply<Self::WatchCallStream> {
        let operator = calling_operator(&request)?;
        reply_stream(self.calls.watch(&operator, request.into_inner().id).map(Ok))
    }

    // Clusters

    async fn create_cluster(
        &self,
        request: Request<CreateClusterRequest>,
    ) -> Reply<CreateClusterResponse> {
        let operator = calling_operator(&request)?;
        reply(clusters::create(&self.hub, &operator, request.into_inner()).await)
    }

    async fn reset_cluster(
        &self,
        request: Request<ResetClusterRequest>,
    ) -> Reply<ResetClusterResponse> {
        let operator = calling_operator(&request)?;
        reply(clusters::reset(&self.hub, &operator, request.into_inner()).await)
    }

    async fn label_cluster(
        &self,
        request: Request<LabelClusterRequest>,
    ) -> Reply<LabelClusterResponse> {
        let operator = calling_operator(&request)?;
        reply(labels::label(&self.hub, &operator, request.into_inner()).await)
    }

    async fn preview_labels(
        &self,
        request: Request<PreviewLabelsRequest>,
    ) -> Reply<PreviewLabelsResponse> {
        reply(labels::preview(&self.hub, request.into_inner()).await)
    }

    async fn confirm_removals(
        &self,
        request: Request<ConfirmRemovalsRequest>,
    ) -> Reply<ConfirmRemovalsResponse> {
        let operator = calling_operator(&request)?;
        reply(clusters::confirm_removals(&self.hub, &operator, request.into_inner()).await)
    }

    async fn unblock_release(
        &self,
        request: Request<UnblockReleaseRequest>,
    ) -> Reply<UnblockReleaseResponse> {
        let operator = calling_operator(&request)?;
        reply(unblock::unblock(&self.hub, &operator, request.into_inner()).await)
    }

    async fn pause_clusters(
        &self,
        request: Request<PauseClustersRequest>,
    ) -> Reply<PauseClustersResponse> {
        let operator = calling_operator(&request)?;
        reply(clusters::pause(&self.hub, &operator, request.into_inner()).await)
    }

    async fn pin_profile(&self, request: Request<PinProfileRequest>) -> Reply<PinProfileResponse> {
        let operator = calling_operator(&request)?;
        reply(pins::pin(&self.hub, &operator, request.into_inner()).await)
    }

    async fn resume_clusters(
        &self,
        request: Request<ResumeClustersRequest>,
    ) -> Reply<ResumeClustersResponse> {
        let operator = calling_operator(&request)?;
        reply(clusters::resume(&self.hub, &operator, request.into_inner()).await)
    }

    async fn tunnel(
        &self,
        request: Request<Streaming<TunnelRequest>>,
    ) -> Reply<Self::TunnelStream> {
        let operator = calling_operator(&request)?;
        let certificate = operator_certificate(&request)?;
        let mut messages = request.into_inner();
        let cluster = first_message(&mut messages).await?.cluster;

        let from_operator = messages.map_ok(|message| message.data).boxed();
        let from_agent = self
            .tunnels
            .open(&operator, certificate, &cluster, from_operator)
            .await?;
        let responses = from_agent.map_ok(|data| TunnelResponse { data });
        Ok(Response::new(responses.boxed()))
    }

    // Lists that can be watched

    async fn list_clusters(
        &self,
        request: Request<ListClustersRequest>,
    ) -> Reply<Self::ListClustersStream> {
        let operator = calling_operator(&request)?;
        let certificate = operator_certificate(&request)?;
        let listing = lists::ClusterListing::new(request.into_inner())?;
        let items = lists::stream(&self.hub, certificate, listing).await?;
        reply_stream(lists::redacted_for(&operator, items))
    }

    async fn list_profiles(
        &self,
        request: Request<ListProfilesRequest>,
    ) -> Reply<Self::ListProfilesStream> {
        let operator = calling_operator(&request)?;
        let certificate = operator_certificate(&request)?;
        let listing = lists::ProfileListing::new(request.into_inner())?;
        let items = lists::stream(&self.hub, certificate, listing).await?;
        reply_stream(lists::redacted_for(&operator, items))
    }

    async fn list_releases(
        &self,
        request: Request<ListReleasesRequest>,
    ) -> Reply<Self::ListReleasesStream> {
        let operator = calling_operator(&request)?;
        let certificate = operator_certificate(&request)?;
        let listing = lists::ReleaseListing::new(request.into_inner(), &operator)?;
        let items = lists::stream(&self.hub, certificate, listing).await?;
        reply_stream(items)
    }

    async fn list_events(
        &self,
        request: Request<ListEventsRequest>,
    ) -> Reply<Self::ListEventsStream> {
        let certificate = operator_certificate(&request)?;
        let listing = lists::EventListing::new(request.into_inner());
        let items = lists::stream(&self.hub, certificate, listing).await?;
        reply_stream(items)
    }

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> Reply<Self::ListAuditStream> {
        let certificate = operator_certificate(&request)?;
        let listing = lists::AuditListing::new(request.into_inner());
        let items = lists::stream(&self.hub, certificate, listing).await?;
        reply_stream(items)
    }

    // Other lists

    async fn list_objects(
        &self,
        request: Request<ListObjectsRequest>,
    ) -> Reply<Self::ListObjectsStream> {
        let operator = calling_operator(&request)?;
        let objects = lists::objects(&self.hub, request.into_inner()).await?;
        let items = stream::iter(objects).map(Ok).boxed();
        reply_stream(lists::redacted_for(&operator, items))
    }

    async fn list_secrets(
        &self,
        request: Request<ListSecretsRequest>,
    ) -> Reply<Self::ListSecretsStream> {
        reply_list(lists::secrets(&self.hub, request.into_inner()).await?)
    }

    async fn list_health_rules(
        &self,
        request: Request<ListHealthRulesRequest>,
    ) -> Reply<Self::ListHealthRulesStream> {
        reply_list(lists::health_rules(&self.hub, request.into_inner()).await?)
    }

    async fn list_censuses(
        &self,
        request: Request<ListCensusesRequest>,
    ) -> Reply<Self::ListCensusesStream> {
        reply_stream(lists::censuses(&self.hub, request.into_inner()).await?)
    }

    // Charts

    async fn list_charts(
        &self,
        request: Request<ListChartsRequest>,
    ) -> Reply<Self::ListChartsStream> {
        reply_list(charts::list(&self.hub, request.into_inner()).await?)
    }

    async fn push_chart(
        &self,
        request: Request<Streaming<PushChartRequest>>,
    ) -> Reply<PushChartResponse> {
        let operator = calling_operator(&request)?;
        let mut parts = request.into_inner();
        let mut upload = charts::ChartUpload::new(parts.message().await?.unwrap_or_default())?;
        while let Some(part) = parts.message().await? {
            upload.append(&part.data)?;
        }
        reply(charts::push(&self.hub, &operator, upload).await)
    }

    async fn pull_chart(&self, request: Request<PullChartRequest>) -> Reply<Self::PullChartStream> {
        reply_stream(charts::pull(&self.hub, request.into_inner())?)
    }

    // Images

    async fn push_image_blob(
        &self,
        request: Request<PushImageBlobRequest>,
    ) -> Reply<PushImageBlobResponse> {
        reply(images::push_blob(&self.hub, request.into_inner()).await)
    }

    async fn push_image(&self, request: Request<PushImageRequest>) -> Reply<PushImageResponse> {
        let operator = calling_operator(&request)?;
        reply(images::push(&self.hub, &operator, request.into_inner()).await)
    }

    async fn list_pushed_images(
        &self,
        _: Request<ListPushedImagesRequest>,
    ) -> Reply<Self::ListPushedImagesStream> {
        reply_list(images::list(&self.hub).await?)
    }

    async fn delete_pushed_image(
        &self,
        request: Request<DeletePushedImageRequest>,
    ) -> Reply<DeletePushedImageResponse> {
        let operator = calling_operator(&request)?;
        reply(images::delete(&self.hub, &operator, request.into_inner()).await)
    }

    async fn pull_images(
        &self,
        request: Request<Streaming<PullImagesRequest>>,
    ) -> Reply<Self::PullImagesStream> {
        let mut messages = request.into_inner();
        let first = first_message(&mut messages).await?;
        let caller = images::caller_for_bundle(&first.cluster)?;
        let messages = stream::iter([Ok(first)]).chain(messages);
        let steps = messages.map(|message| message.ok()?.request?.step);
        let replies = self.hub.images.clone().transfer(caller, steps.boxed());
        reply_stream(replies.map_ok(|reply| PullImagesResponse { reply: Some(reply) }))
    }

    // Enrolment

    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Reply<CreateTokenResponse> {
        let operator = calling_operator(&request)?;
        reply(tokens::create(&self.hub, &operator, request.into_inner()).await)
    }

    async fn list_tokens(&self, _: Request<ListTokensRequest>) -> Reply<Self::ListTokensStream> {
        reply_list(tokens::list(&self.hub).await?)
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Reply<RevokeTokenResponse> {
        let operator = calling_operator(&request)?;
        reply(tokens::revoke(&self.hub, &operator, request.into_inner()).await)
    }

    async fn list_applicants(
        &self,
        request: Request<ListApplicantsRequest>,
    ) -> Reply<Self::ListApplicantsStream> {
        reply_list(applicants::list(&self.hub, request.into_inner()).await?)
    }

    async fn judge_applicants(
        &self,
        request: Request<JudgeApplicantsRequest>,
    ) -> Reply<JudgeApplicantsResponse> {
        let operator = calling_operator(&request)?;
        reply(applicants::judge(&self.hub, &operator, request.into_inner()).await)
    }

    // Bundles

    async fn get_bundle_key(
        &self,
        request: Request<GetBundleKeyRequest>,
    ) -> Reply<GetBundleKeyResponse> {
        let operator = calling_operator(&request)?;
        reply(bundles::get_or_rotate_key(&self.hub, &operator, request.into_inner()).await)
    }

    async fn list_workloads(
        &self,
        request: Request<ListWorkloadsRequest>,
    ) -> Reply<Self::ListWorkloadsStream> {
        reply_list(bundles::list_workloads(&self.hub, request.into_inner()).await?)
    }

    async fn sign_bundle(&self, request: Request<SignBundleRequest>) -> Reply<SignBundleResponse> {
        let operator = calling_operator(&request)?;
        reply(bundles::sign(&self.hub, &operator, request.into_inner()).await)
    }

    async fn acknowledge_receipt(
        &self,
        request: Request<AcknowledgeReceiptRequest>,
    ) -> Reply<AcknowledgeReceiptResponse> {
        let operator = calling_operator(&request)?;
        reply(bundles::acknowledge_receipt(&self.hub, &operator, request.into_inner()).await)
    }

    // The hub itself

    async fn create_operator(
        &self,
        request: Request<CreateOperatorRequest>,
    ) -> Reply<CreateOperatorResponse> {
        let operator = calling_operator(&request)?;
        reply(operators::create(&self.hub, &operator, request.into_inner()).await)
    }

    async fn list_operators(
        &self,
        _: Request<ListOperatorsRequest>,
    ) -> Reply<Self::ListOperatorsStream> {
        reply_list(operators::list(&self.hub).await?)
    }

    async fn revoke_operator(
        &self,
        request: Request<RevokeOperatorRequest>,
    ) -> Reply<RevokeOperatorResponse> {
        let operator = calling_operator(&request)?;
        reply(operators::revoke(&self.hub, &operator, request.into_inner()).await)
    }

    async fn manage_authorities(
        &self,
        request: Request<ManageAuthoritiesRequest>,
    ) -> Reply<ManageAuthoritiesResponse> {
        let operator = calling_operator(&request)?;
        let certificate = operator_certificate(&request)?;
        reply(authorities::manage(&self.hub, &operator, &certificate, request.into_inner()).await)
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let operator = calling_operator(&request)?;
        reply_stream(backup::backup(&self.hub, &operator).await?)
    }
}

//! The operators' service. This file only routes; the guard has already checked the caller.

mod bundles;
mod charts;
mod clusters;
mod diff;
mod lists;
mod manifests;
mod objects;
mod operators;
mod receipts;
mod roles;
mod rollouts;
mod rows;
mod sets;
mod tokens;
mod upkeep;
mod watch;

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
pub use roles::check_call;
use roles::{Redact, caller};
use tonic::{Request, Response, Status, Streaming};
use towline_link::wire::v1::admin_service_server::AdminService;
use towline_link::wire::v1::*;
use towline_model::{Labels, OperatorRole, text};

use super::{Hub, applicants, tunnels};
use crate::store::{Row, Tx};

pub struct Service(pub Arc<Hub>);

type Reply<T> = Result<Response<T>, Status>;
type List<T> = BoxStream<'static, Result<T, Status>>;

fn listed<T, R: Send + 'static>(items: Vec<T>, wrap: impl FnMut(T) -> R) -> Reply<List<R>> {
    Ok(Response::new(
        stream::iter(items.into_iter().map(wrap).map(Ok).collect::<Vec<_>>()).boxed(),
    ))
}

fn shown_to<T: Redact + 'static>(
    caller: towline_model::Operator,
    list: Response<List<T>>,
) -> Reply<List<T>> {
    let redacted = |mut item: T| {
        item.redact();
        item
    };
    Ok(if caller.rank == OperatorRole::Viewer {
        list.map(|items| items.map_ok(redacted).boxed())
    } else {
        list
    })
}

fn spelt(labels: &Labels) -> String {
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
}

fn not_found(kind: &str, name: &str) -> Status {
    Status::not_found(text::not_found(kind, name, []))
}

pub fn find_cluster(tx: &Tx, name: &str) -> Result<Arc<Row>, Status> {
    let unknown = || {
        text::not_found(
            "cluster",
            name,
            tx.rows().iter().map(|row| row.cluster.name.as_str()),
        )
    };
    tx.find(name).ok_or_else(|| Status::not_found(unknown()))
}

#[tonic::async_trait]
impl AdminService for Service {
    type ListClustersStream = List<ListClustersResponse>;
    type ListProfilesStream = List<ListProfilesResponse>;
    type ListReleasesStream = List<ListReleasesResponse>;
    type ListChartsStream = List<ListChartsResponse>;
    type ListSecretsStream = List<ListSecretsResponse>;
    type ListHealthRulesStream = List<ListHealthRulesResponse>;
    type ListObjectsStream = List<ListObjectsResponse>;
    type ListEventsStream = List<ListEventsResponse>;
    type ListTokensStream = List<ListTokensResponse>;
    type ListWorkloadsStream = List<ListWorkloadsResponse>;
    type ListOperatorsStream = List<ListOperatorsResponse>;
    type ListAuditStream = List<ListAuditResponse>;
    type ListApplicantsStream = List<ListApplicantsResponse>;
    type ListCensusesStream = List<ListCensusesResponse>;
    type TunnelStream = List<TunnelResponse>;
    type BackupStream = List<BackupResponse>;
    type PullChartStream = List<PullChartResponse>;

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyResponse> {
        manifests::apply(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn diff(&self, request: Request<DiffRequest>) -> Reply<DiffResponse> {
        diff::diff(&self.0, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn get_rollout(&self, request: Request<GetRolloutRequest>) -> Reply<GetRolloutResponse> {
        rollouts::get(&self.0, &request.get_ref().profile)
            .await
            .map(Response::new)
    }

    async fn steer_rollout(
        &self,
        request: Request<SteerRolloutRequest>,
    ) -> Reply<SteerRolloutResponse> {
        rollouts::steer(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn pause_clusters(
        &self,
        request: Request<PauseClustersRequest>,
    ) -> Reply<PauseClustersResponse> {
        clusters::pause(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn list_objects(
        &self,
        request: Request<ListObjectsRequest>,
    ) -> Reply<Self::ListObjectsStream> {
        shown_to(
            caller(&request)?,
            listed(
                objects::list(&self.0, request.into_inner()).await?,
                |item| item,
            )?,
        )
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Reply<DeleteResponse> {
        manifests::delete(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn label_cluster(
        &self,
        request: Request<LabelClusterRequest>,
    ) -> Reply<LabelClusterResponse> {
        clusters::label(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn preview_labels(
        &self,
        request: Request<PreviewLabelsRequest>,
    ) -> Reply<PreviewLabelsResponse> {
        clusters::preview_labels(&self.0, request.into_inner().change.unwrap_or_default())
            .await
            .map(Response::new)
    }

    async fn confirm_removals(
        &self,
        request: Request<ConfirmRemovalsRequest>,
    ) -> Reply<ConfirmRemovalsResponse> {
        clusters::confirm_removals(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn create_cluster(
        &self,
        request: Request<CreateClusterRequest>,
    ) -> Reply<CreateClusterResponse> {
        clusters::create(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(|()| Response::new(CreateClusterResponse {}))
    }

    async fn reset_cluster(
        &self,
        request: Request<ResetClusterRequest>,
    ) -> Reply<ResetClusterResponse> {
        clusters::reset(&self.0, &caller(&request)?, &request.get_ref().name)
            .await
            .map(|()| Response::new(ResetClusterResponse {}))
    }

    async fn list_applicants(
        &self,
        request: Request<ListApplicantsRequest>,
    ) -> Reply<Self::ListApplicantsStream> {
        listed(
            applicants::list(&self.0, &request.get_ref().name).await?,
            |item| ListApplicantsResponse {
                applicant: Some(item),
            },
        )
    }

    async fn judge_applicants(
        &self,
        request: Request<JudgeApplicantsRequest>,
    ) -> Reply<JudgeApplicantsResponse> {
        applicants::judge(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn list_censuses(
        &self,
        request: Request<ListCensusesRequest>,
    ) -> Reply<Self::ListCensusesStream> {
        rows::censuses(&self.0, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn resume_clusters(
        &self,
        request: Request<ResumeClustersRequest>,
    ) -> Reply<ResumeClustersResponse> {
        clusters::resume(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn tunnel(
        &self,
        request: Request<Streaming<TunnelRequest>>,
    ) -> Reply<Self::TunnelStream> {
        let by = caller(&request)?;
        let peer = watch::peer(&request)?;
        let mut parts = request.into_inner();
        let cluster = tunnels::first(&mut parts).await?.cluster;
        let from_agent = tunnels::open(
            &self.0,
            &by,
            peer,
            &cluster,
            parts.map_ok(|part| part.data).boxed(),
        )
        .await?;
        Ok(Response::new(
            from_agent.map_ok(|data| TunnelResponse { data }).boxed(),
        ))
    }

    async fn list_clusters(
        &self,
        request: Request<ListClustersRequest>,
    ) -> Reply<Self::ListClustersStream> {
        shown_to(
            caller(&request)?,
            watch::list(
                &self.0,
                watch::peer(&request)?,
                request.get_ref().watch,
                rows::Clusters::new(request.get_ref())?,
            )
            .await?,
        )
    }

    async fn list_profiles(
        &self,
        request: Request<ListProfilesRequest>,
    ) -> Reply<Self::ListProfilesStream> {
        shown_to(
            caller(&request)?,
            watch::list(
                &self.0,
                watch::peer(&request)?,
                request.get_ref().watch,
                lists::Profiles(request.into_inner(), [].into()),
            )
            .await?,
        )
    }

    async fn list_releases(
        &self,
        request: Request<ListReleasesRequest>,
    ) -> Reply<Self::ListReleasesStream> {
        let rank = caller(&request)?.rank;
        watch::list(
            &self.0,
            watch::peer(&request)?,
            request.get_ref().watch,
            rows::Releases::new(request.into_inner(), rank)?,
        )
        .await
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        upkeep::backup(&self.0, &caller(&request)?)
            .await
            .map(Response::new)
    }

    async fn manage_authorities(
        &self,
        request: Request<ManageAuthoritiesRequest>,
    ) -> Reply<ManageAuthoritiesResponse> {
        upkeep::authorities(
            &self.0,
            &caller(&request)?,
            &watch::peer(&request)?,
            request.into_inner(),
        )
        .await
        .map(Response::new)
    }

    async fn list_charts(
        &self,
        request: Request<ListChartsRequest>,
    ) -> Reply<Self::ListChartsStream> {
        listed(
            charts::list(&self.0, &request.get_ref().name).await?,
            |item| ListChartsResponse { chart: Some(item) },
        )
    }

    async fn list_secrets(
        &self,
        request: Request<ListSecretsRequest>,
    ) -> Reply<Self::ListSecretsStream> {
        listed(
            lists::secrets(&self.0, &request.get_ref().name).await?,
            |item| item,
        )
    }

    async fn list_health_rules(
        &self,
        request: Request<ListHealthRulesRequest>,
    ) -> Reply<Self::ListHealthRulesStream> {
        listed(
            lists::rules(&self.0, &request.get_ref().name).await?,
            |item| item,
        )
    }

    async fn list_events(
        &self,
        request: Request<ListEventsRequest>,
    ) -> Reply<Self::ListEventsStream> {
        watch::list(
            &self.0,
            watch::peer(&request)?,
            request.get_ref().watch,
            lists::Events(request.into_inner()),
        )
        .await
    }

    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Reply<CreateTokenResponse> {
        tokens::create(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn list_tokens(&self, _: Request<ListTokensRequest>) -> Reply<Self::ListTokensStream> {
        listed(tokens::list(&self.0).await?, |item| ListTokensResponse {
            token: Some(item),
        })
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Reply<RevokeTokenResponse> {
        tokens::revoke(&self.0, &caller(&request)?, &request.get_ref().id)
            .await
            .map(|()| Response::new(RevokeTokenResponse {}))
    }

    async fn create_operator(
        &self,
        request: Request<CreateOperatorRequest>,
    ) -> Reply<CreateOperatorResponse> {
        operators::create(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn list_operators(
        &self,
        _: Request<ListOperatorsRequest>,
    ) -> Reply<Self::ListOperatorsStream> {
        listed(operators::list(&self.0).await?, |item| {
            ListOperatorsResponse {
                operator: Some(item),
            }
        })
    }

    async fn revoke_operator(
        &self,
        request: Request<RevokeOperatorRequest>,
    ) -> Reply<RevokeOperatorResponse> {
        operators::revoke(
            &self.0,
            &caller(&request)?,
            request.get_ref().name.parse().map_err(crate::invalid)?,
        )
        .await?;
        Ok(Response::new(RevokeOperatorResponse {}))
    }

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> Reply<Self::ListAuditStream> {
        watch::list(
            &self.0,
            watch::peer(&request)?,
            request.get_ref().watch,
            operators::Audit(request.into_inner()),
        )
        .await
    }

    async fn push_chart(
        &self,
        request: Request<Streaming<PushChartRequest>>,
    ) -> Reply<PushChartResponse> {
        charts::push(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn pull_chart(&self, request: Request<PullChartRequest>) -> Reply<Self::PullChartStream> {
        let parts = self
            .0
            .clone()
            .chart_parts(request.get_ref().digest.parse().map_err(crate::invalid)?, 0);
        Ok(Response::new(
            parts.map_ok(|data| PullChartResponse { data }).boxed(),
        ))
    }

    async fn get_bundle_key(
        &self,
        request: Request<GetBundleKeyRequest>,
    ) -> Reply<GetBundleKeyResponse> {
        bundles::key(&self.0, &caller(&request)?, request.get_ref().rotate)
            .await
            .map(Response::new)
    }

    async fn list_workloads(
        &self,
        request: Request<ListWorkloadsRequest>,
    ) -> Reply<Self::ListWorkloadsStream> {
        listed(
            bundles::workloads(&self.0, request.into_inner()).await?,
            |item| ListWorkloadsResponse {
                workload: Some(item),
            },
        )
    }

    async fn sign_bundle(&self, request: Request<SignBundleRequest>) -> Reply<SignBundleResponse> {
        bundles::sign(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn acknowledge_receipt(
        &self,
        request: Request<AcknowledgeReceiptRequest>,
    ) -> Reply<AcknowledgeReceiptResponse> {
        receipts::acknowledge(&self.0, &caller(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }
}
